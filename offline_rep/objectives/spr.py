"""Self-predictive representations (Schwarzer et al. 2021)."""

from collections.abc import Sequence

import keras
import tensorflow as tf

from offline_rep import actions
from offline_rep.core.batch import Batch
from offline_rep.nn.layers import make_mlp
from offline_rep.nn.method import Component, Features, MethodSpec, Metric, View
from offline_rep.nn.rng import RandomStream
from offline_rep.objectives.base import OBJECTIVES, Objective
from offline_rep.objectives.common.matching import Projection, compute_cosine_loss, compute_info_nce
from offline_rep.objectives.common.pairwise import l2_normalize
from offline_rep.targets import TargetUpdate
from offline_rep.utils.checks import check_choice, check_integer, check_number


def _rescale_to_unit_range(latents: tf.Tensor) -> tf.Tensor:
    """Min-max normalises each vector, so that an unrolled latent keeps its scale."""
    shifted = latents - tf.reduce_min(latents, axis=-1, keepdims=True)
    return shifted / tf.maximum(tf.reduce_max(shifted, axis=-1, keepdims=True), 1e-3)


class CosineModel(Component):
    """An MLP transition model, trained by a cosine loss on projected latents."""

    def __init__(self, setup: MethodSpec, size: int, hidden: Sequence[int], update: TargetUpdate):
        input_size = setup.feature_size + setup.action_space.encoded_width
        self.transition = make_mlp(input_size, hidden, setup.feature_size, output_gain=1.0)
        self.projection = Projection(setup, size, update)
        self.predictor = make_mlp(size, (), size, output_gain=1.0)

    def __call__(
        self,
        first_features: tf.Tensor,
        encoded_actions: list[tf.Tensor],
        target_features: list[tf.Tensor],
        mask: tf.Tensor,
    ) -> dict[str, Metric]:
        """Unrolls the model for K steps, and returns the loss and metrics, each [K, B].

        Args:
            first_features: [B, D].
            encoded_actions: K tensors [B, encoded_width].
            target_features: K tensors [B, D]; the frame after each action.
            mask: [K, B]; 1 where that frame exists.
        """
        latent, predictions = _rescale_to_unit_range(first_features), []
        for action in encoded_actions:
            latent = tf.nn.relu(self.transition(tf.concat([latent, action], axis=-1)))
            latent = _rescale_to_unit_range(latent)
            predictions.append(self.predictor(self.projection.online(latent)))
        keys = [
            self.projection.target(_rescale_to_unit_range(features)) for features in target_features
        ]
        # SPR sums over steps, whereas a `Loss` is a mean.
        return compute_cosine_loss(tf.stack(predictions), tf.stack(keys), mask, weight=len(keys))


class RecurrentModel(Component):
    """A GRU transition model, trained by InfoNCE against the batch's target features."""

    def __init__(self, setup: MethodSpec, temperature: float):
        self.temperature = temperature
        self.transition = keras.layers.GRUCell(setup.feature_size)
        self.transition.build((None, setup.feature_size + setup.action_space.encoded_width))

    def __call__(
        self,
        first_features: tf.Tensor,
        encoded_actions: list[tf.Tensor],
        target_features: list[tf.Tensor],
        mask: tf.Tensor,
    ) -> dict[str, Metric]:
        """Unrolls the model, with the arguments and result shapes of `CosineModel.__call__`."""
        latent, predictions = first_features, []
        for action in encoded_actions:
            latent, _ = self.transition(tf.concat([latent, action], axis=-1), [latent])
            predictions.append(latent)
        queries = l2_normalize(tf.stack(predictions)) / self.temperature
        keys = l2_normalize(tf.stop_gradient(tf.stack(target_features)))
        return compute_info_nce(queries, keys, mask)


@OBJECTIVES.register("spr")
class SelfPredictiveRepresentations(Objective):
    """Predicts the target encoder's features of the next `num_steps` frames from the actions.

    Args:
        setup: The feature size and action space.
        weight: The factor on the loss.
        form: 'cosine' unrolls an MLP and minimises a cosine loss on projections. 'gru_nce' unrolls
            a GRU and minimises InfoNCE.
        num_steps: The number of steps to unroll.
        size: The size of the projection; only for 'cosine'.
        hidden: The hidden widths of the transition model; only for 'cosine'.
        temperature: The softmax temperature of the cosine similarities; only for 'gru_nce'.
        target_rate: The soft update rate of the target encoder and target projection.
    """

    def __init__(
        self,
        setup: MethodSpec,
        weight: float = 1.0,
        form: str = "cosine",
        num_steps: int = 5,
        size: int = 256,
        hidden: Sequence[int] = (256,),
        temperature: float = 0.1,
        target_rate: float = 0.01,
    ):
        check_number("spr.weight", weight, 0.0)
        check_choice("spr.form", form, ("cosine", "gru_nce"))
        check_integer("spr.num_steps", num_steps, 1, 64)
        check_integer("spr.size", size, 2, 8192)
        check_number("spr.temperature", temperature, 1e-4)
        self.weight, self.num_steps, self.action_space = weight, num_steps, setup.action_space
        update = TargetUpdate(target_rate)
        self.model = (
            CosineModel(setup, size, hidden, update)
            if form == "cosine"
            else RecurrentModel(setup, temperature)
        )
        self.views = (View(), *(View(step + 1, target=update) for step in range(num_steps)))

    def losses(self, batch: Batch, features: Features, random: RandomStream) -> dict[str, Metric]:
        first_features, *target_features = (features[view] for view in self.views)
        encoded_actions = tf.unstack(
            actions.encode(self.action_space, batch.action[:, : self.num_steps]), axis=1
        )
        mask = tf.transpose(batch.observed[:, 1 : self.num_steps + 1])
        return self.model(first_features, encoded_actions, target_features, mask)
