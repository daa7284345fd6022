"""One forward and one backward pass through the encoders, for all the methods of an update."""

import collections
import dataclasses
import functools
from collections.abc import Callable, Collection, Mapping
from typing import NamedTuple

import tensorflow as tf

from offline_rep.agent.encoder_trainer import EncoderTrainer
from offline_rep.agent.sharding import Encoding, Sharder, add_gradients
from offline_rep.augmentations import AugmentationPipeline
from offline_rep.core.batch import Batch, Observation
from offline_rep.nn.method import Features, View
from offline_rep.nn.rng import RandomStream
from offline_rep.targets import TargetUpdate
from offline_rep.utils.errors import InputError

MAIN_BATCH = ""


class BatchKey(NamedTuple):
    """Names the main batch or an auxiliary one, and whether it is augmented."""

    name: str = MAIN_BATCH
    augmented: bool = True


class ViewRequest(NamedTuple):
    """The views that a method reads, their batch, and the encoder that its gradients train."""

    views: tuple[View, ...]
    batch_key: BatchKey
    trained_encoder: str | None


class EncodedViews(NamedTuple):
    """The result of the forward pass.

    Attributes:
        batches: The batch that each method reads, by the method's name.
        features: The features [B, D] of each method's views, by the method's name.
        backward: From each method's feature gradients to each encoder's weight gradients.
        target_updates: For each encoder, the target networks that the pass read.
    """

    batches: dict[str, Batch]
    features: dict[str, Features]
    backward: Callable[[Mapping[str, Features]], dict[str, list[tf.Tensor]]]
    target_updates: dict[str, set[TargetUpdate]]


# Requests with equal keys give equal features.
type _EncodingKey = tuple[BatchKey, View]


@dataclasses.dataclass(frozen=True)
class ViewEncoder:
    """Augments and encodes each distinct view once. It holds no state between calls."""

    encoders: Mapping[str, EncoderTrainer]
    augmentations: AugmentationPipeline
    sharder: Sharder

    def encode_views(
        self,
        batch: Batch,
        requests: Mapping[str, ViewRequest],
        frozen: Collection[str],
        random: RandomStream,
        training: bool,
    ) -> EncodedViews:
        """Computes the features that `requests` ask for.

        Args:
            batch: The main batch, with its auxiliary batches.
            requests: Each method's request, by the method's name.
            frozen: Encoders that must not be trained.
            random: The update's random stream.
            training: Whether to record a backward pass, and to update running statistics.
        """
        trained_encoders = {request.trained_encoder for request in requests.values()} - {*frozen}
        get_batch = functools.cache(functools.partial(self._get_batch, batch, random))
        encodings: dict[_EncodingKey, Encoding] = {}

        @functools.cache
        def augment_frames(batch_key: BatchKey, offset: int, crop: int) -> Observation:
            frames = _get_at_offset(get_batch(batch_key).observation, offset)
            if not batch_key.augmented:
                return self.augmentations.apply_for_evaluation(frames)
            return self.augmentations(frames, random.fork(batch_key.name, offset, crop))

        def encode_view(batch_key: BatchKey, view: View) -> tf.Tensor:
            if stored_features := get_batch(batch_key).features:
                if training and view.encoder in trained_encoders:
                    raise InputError(f"A batch of stored features cannot train the {view.encoder}.")
                return _get_at_offset(stored_features, view.offset)[view.encoder]
            if (batch_key, view) not in encodings:
                encodings[batch_key, view] = self.sharder.encode(
                    self.encoders[view.encoder].get_model(view.target),
                    augment_frames(batch_key, view.offset, view.crop),
                    training=training and view.encoder in trained_encoders and not view.target,
                )
            return encodings[batch_key, view].features

        keys = {
            name: {
                view: self._make_key(request.batch_key, view, trained_encoders)
                for view in request.views
            }
            for name, request in requests.items()
        }
        # Separate tensors, so that two views with one encoding get separate gradients.
        features: dict[str, Features] = {
            name: {view: tf.identity(encode_view(*key)) for view, key in keys[name].items()}
            for name in requests
        }

        def backpropagate(feature_gradients: Mapping[str, Features]) -> dict[str, list[tf.Tensor]]:
            gradients_by_key = collections.defaultdict(list)
            for name, gradients in feature_gradients.items():
                for view, gradient in gradients.items():
                    is_trained = view.encoder in trained_encoders and not view.target
                    if is_trained and view.encoder == requests[name].trained_encoder:
                        gradients_by_key[keys[name][view]].append(gradient)
            return self._sum_weight_gradients(encodings, gradients_by_key)

        batches = {name: get_batch(request.batch_key) for name, request in requests.items()}
        target_updates = {
            name: {view.target for _, view in encodings if view.encoder == name and view.target}
            for name in self.encoders
        }
        return EncodedViews(batches, features, backpropagate, target_updates)

    def _get_batch(self, main_batch: Batch, random: RandomStream, key: BatchKey) -> Batch:
        batch = main_batch if key.name == MAIN_BATCH else main_batch.auxiliary_batches.get(key.name)
        if batch is None:
            raise InputError(
                f"{key.name} does its own sampling, so its batches must come from sample_batches."
            )
        if batch.features or not key.augmented:
            return batch
        return self.augmentations.augment_sequences(batch, random.fork("windows", key.name))

    def _make_key(
        self, batch_key: BatchKey, view: View, trained_encoders: Collection[str | None]
    ) -> _EncodingKey:
        """Drops the attributes of a request that cannot affect its features."""
        augmented = batch_key.augmented and not self.augmentations.is_identity
        canonical_view = dataclasses.replace(
            view,
            batch=None,
            crop=view.crop if augmented else 0,
            # For a frozen encoder, target views use the online weights.
            target=view.target if view.encoder in trained_encoders else None,
        )
        return BatchKey(view.batch or batch_key.name, augmented), canonical_view

    def _sum_weight_gradients(
        self,
        encodings: Mapping[_EncodingKey, Encoding],
        feature_gradients: Mapping[_EncodingKey, list[tf.Tensor]],
    ) -> dict[str, list[tf.Tensor]]:
        weight_gradients = collections.defaultdict(list)
        for (batch_key, view), gradients in feature_gradients.items():
            variables = self.encoders[view.encoder].optimizer.variables
            encoding = encodings[batch_key, view]
            weight_gradients[view.encoder].append(encoding.backward(tf.add_n(gradients), variables))
        return {
            name: add_gradients(weight_gradients[name])
            for name in self.encoders
            if name in weight_gradients
        }


def _get_at_offset(values: Mapping[int, Observation], offset: int) -> Observation:
    if offset not in values:
        raise InputError(
            f"The batch has frames at offsets {sorted(values)}, but a view needs offset {offset}."
        )
    return values[offset]
