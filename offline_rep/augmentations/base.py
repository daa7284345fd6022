"""The interface of an augmentation, and the pipeline from stored frames to an encoder's input."""

from collections.abc import Callable, Sequence

import tensorflow as tf

from offline_rep.core.batch import Batch, Observation
from offline_rep.core.specs import DataSpec
from offline_rep.nn.rng import RandomStream
from offline_rep.utils.errors import InputError
from offline_rep.utils.registry import Registry


class Augmentation:
    """A random image transformation. Every method defaults to the identity.

    Attributes:
        varies_views: Whether two views of the same frame can differ.
    """

    varies_views = True

    def select_fields(self, spec: DataSpec) -> list[str]:
        """Returns the names of the fields to augment; by default, all images.

        Args:
            spec: The data before frame stacking.

        Raises:
            InputError: If the augmentation does not support the data.
        """
        return [name for name, field in spec.observation.items() if field.is_image]

    def __call__(self, images: tf.Tensor, random: RandomStream) -> tf.Tensor:
        """Augments one view, [B, H, W, C], in its stored units: 0 to 255 for a uint8 field."""
        return images

    def apply_for_evaluation(self, images: tf.Tensor) -> tf.Tensor:
        """Applies the deterministic counterpart of `__call__`, with the same output shape."""
        return images

    def augment_sequences(self, batch: Batch, spec: DataSpec, random: RandomStream) -> Batch:
        """Applies a transformation that all frames and actions of a window must share."""
        return batch


AUGMENTATIONS: Registry[Augmentation] = Registry("augmentation")


def sample_mask(images: tf.Tensor, probability: float, random: RandomStream) -> tf.Tensor:
    """Returns a bool mask, [B], that is true with `probability` for each of `images`."""
    return random.uniform(tf.shape(images)[:1]) < probability


def select_images(mask: tf.Tensor, augmented: tf.Tensor, original: tf.Tensor) -> tf.Tensor:
    """Returns `augmented` where `mask`, [B], is true and `original` elsewhere; [B, H, W, C]."""
    # Select copies an image at a time, whereas tf.where would test each pixel.
    return tf.raw_ops.Select(condition=mask, x=augmented, y=original)


class AugmentationPipeline:
    """Augments an observation's images, and converts every field to float32.

    Images stored as uint8 are scaled to [0, 1].

    Args:
        augmentations: Applied in order.
        spec: The data before frame stacking.
        frame_stack: The number of consecutive frames in one observation.

    Attributes:
        has_identical_views: Whether the data has images, but no augmentation varies their views.
        is_identity: Whether no augmentation applies to any field.
        output_fields: The fields, with their shapes after stacking and augmentation.

    Raises:
        InputError: If `augmentations` is not a list of augmentations that support `spec`.
    """

    def __init__(self, augmentations: Sequence[Augmentation], spec: DataSpec, frame_stack: int = 1):
        if not (
            isinstance(augmentations, Sequence)
            and all(isinstance(augmentation, Augmentation) for augmentation in augmentations)
        ):
            raise InputError(
                "`Agent.augmentations` takes a list such as [@image_aug(), @flip()], "
                f"not {augmentations!r}."
            )
        self._augmentations = augmentations
        self._field_names = [augmentation.select_fields(spec) for augmentation in augmentations]
        has_images = any(field.is_image for field in spec.observation.values())
        varies_views = any(augmentation.varies_views for augmentation in augmentations)
        self.has_identical_views = has_images and not varies_views
        self.is_identity = not any(self._field_names)
        self._spec = spec.with_frame_stack(frame_stack)
        fields = self._spec.observation
        zeros = {name: tf.zeros((1, *field.shape), field.dtype) for name, field in fields.items()}
        self.output_fields = {
            name: fields[name]._replace(shape=tuple(values.shape[1:]))
            for name, values in self.apply_for_evaluation(zeros).items()
        }

    def augment_sequences(self, batch: Batch, random: RandomStream) -> Batch:
        """Applies the transformations that all frames and actions of a window share."""
        for index, augmentation in enumerate(self._augmentations):
            batch = augmentation.augment_sequences(batch, self._spec, random.fork(index))
        return batch

    def __call__(self, observation: Observation, random: RandomStream) -> Observation:
        """Returns one randomly augmented view of `observation`, whose fields are [B, ...]."""
        # Every field forks the same stream, so that colour and depth stay aligned.
        return self._transform_fields(
            observation,
            lambda index, images: self._augmentations[index](images, random.fork(index)),
        )

    def apply_for_evaluation(self, observation: Observation) -> Observation:
        """Returns the deterministic view of `observation`, whose fields are [B, ...]."""
        return self._transform_fields(
            observation,
            lambda index, images: self._augmentations[index].apply_for_evaluation(images),
        )

    def _transform_fields(
        self, observation: Observation, apply_augmentation: Callable[[int, tf.Tensor], tf.Tensor]
    ) -> Observation:
        outputs = {}
        for name, field in self._spec.observation.items():
            values = observation[name]
            for index, field_names in enumerate(self._field_names):
                if name in field_names:
                    values = apply_augmentation(index, values)
            values = tf.cast(values, tf.float32)
            if field.is_image and field.dtype == "uint8":
                values *= 1 / 255
            outputs[name] = values
        return outputs
