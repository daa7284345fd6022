"""The horizontal flip."""

import dataclasses

import tensorflow as tf

from offline_rep.augmentations.base import AUGMENTATIONS, Augmentation, select_images
from offline_rep.core.batch import Batch
from offline_rep.core.specs import DataSpec
from offline_rep.nn.rng import RandomStream
from offline_rep.utils.checks import check_number
from offline_rep.utils.errors import InputError


@AUGMENTATIONS.register("flip")
@dataclasses.dataclass(frozen=True)
class Flip(Augmentation):
    """Mirrors all frames of a window horizontally, together with its actions.

    Attributes:
        probability: The probability that a window is mirrored.
        images_only: Whether to leave actions and vector fields unchanged. Set it if they do not
            distinguish left from right.
    """

    probability: float = 0.5
    images_only: bool = False

    varies_views = False

    def __post_init__(self) -> None:
        check_number("flip.probability", self.probability, 0.0, 1.0)

    def select_fields(self, spec: DataSpec) -> list[str]:
        image_names = super().select_fields(spec)
        can_mirror = spec.action_space.mirrored and len(image_names) == len(spec.observation)
        if not (can_mirror or self.images_only):
            raise InputError(
                "flip cannot mirror this dataset's actions or vector fields. If they do not "
                "distinguish left from right, set `flip.images_only = True`."
            )
        return image_names

    def augment_sequences(self, batch: Batch, spec: DataSpec, random: RandomStream) -> Batch:
        is_flipped = random.uniform(tf.shape(batch.level)) < self.probability  # [B]

        def flip_field(name: str, frames: tf.Tensor) -> tf.Tensor:
            if not spec.observation[name].is_image:
                return frames
            return select_images(is_flipped, tf.reverse(frames, [2]), frames)

        action = batch.action
        if not self.images_only:
            mirror_table = tf.constant(spec.action_space.mirrored, tf.float32)
            mirrored = tf.gather(mirror_table, tf.cast(action, tf.int32)) * batch.valid[..., None]
            action = tf.where(is_flipped[:, None, None], mirrored, action)
        observation = {
            offset: {name: flip_field(name, frames) for name, frames in fields.items()}
            for offset, fields in batch.observation.items()
        }
        return batch._replace(observation=observation, action=action)
