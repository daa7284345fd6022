"""Colour and sharpness augmentations, for RGB frames and stacks of them."""

import dataclasses

import tensorflow as tf

from offline_rep.augmentations.base import AUGMENTATIONS, Augmentation, sample_mask, select_images
from offline_rep.core.specs import DataSpec
from offline_rep.nn.rng import RandomStream
from offline_rep.utils.checks import check_number
from offline_rep.utils.errors import InputError

LUMA_WEIGHTS = (0.299, 0.587, 0.114)
_CONTRAST, _SATURATION = 1, 2  # Kinds of colour adjustment; 0 is brightness.


class _ColorAugmentation(Augmentation):
    """Transforms each sample's uint8 RGB fields with `probability`, and no other field."""

    probability: float

    def select_fields(self, spec: DataSpec) -> list[str]:
        names = [
            name
            for name, field in spec.observation.items()
            if field.is_image and field.dtype == "uint8" and field.shape[-1] % 3 == 0
        ]
        if not names:
            raise InputError(
                "Colour augmentations need an RGB field of type uint8, and none of the fields "
                f"{list(spec.observation)} is one. Remove them from `Agent.augmentations`."
            )
        return names

    def __call__(self, images: tf.Tensor, random: RandomStream) -> tf.Tensor:
        images = tf.cast(images, tf.float32)
        mask = sample_mask(images, self.probability, random)
        return select_images(mask, self.transform_images(images, random), images)

    def transform_images(self, images: tf.Tensor, random: RandomStream) -> tf.Tensor:
        """Transforms all of `images`: [B, H, W, C] float32, from 0 to 255."""
        raise NotImplementedError


@AUGMENTATIONS.register("color_jitter")
@dataclasses.dataclass(frozen=True)
class ColorJitter(_ColorAugmentation):
    """Scales brightness, contrast and saturation, in a random order.

    Attributes:
        probability: The probability that an image is augmented.
        brightness: The brightness factor is uniform in [1 - `brightness`, 1 + `brightness`].
        contrast: The contrast factor is uniform in [1 - `contrast`, 1 + `contrast`].
        saturation: The saturation factor is uniform in [1 - `saturation`, 1 + `saturation`].
    """

    probability: float = 0.8
    brightness: float = 0.4
    contrast: float = 0.4
    saturation: float = 0.4

    def __post_init__(self) -> None:
        for name in ("probability", "brightness", "contrast", "saturation"):
            check_number(f"color_jitter.{name}", getattr(self, name), 0.0, 1.0)

    def transform_images(self, images: tf.Tensor, random: RandomStream) -> tf.Tensor:
        shape = [tf.shape(images)[0], 1, 1, 1, 3]
        kinds = tf.argsort(random.uniform(shape))  # A permutation of the three adjustments.
        max_deltas = tf.constant([self.brightness, self.contrast, self.saturation], tf.float32)
        deltas = tf.gather(max_deltas, kinds) * random.uniform(shape, -1.0, 1.0)
        # One plane, [B, frames, pixels, 1], per colour: broadcasting over three channels is slow.
        _, height, width, channels = images.shape
        pixels = tf.reshape(images, [-1, height * width, channels // 3, 3])
        planes = tf.unstack(tf.transpose(pixels, [3, 0, 2, 1])[..., None])
        for kind, delta in zip(tf.unstack(kinds, 3, -1), tf.unstack(deltas, 3, -1), strict=True):
            # Each adjustment scales the distance from a reference by 1 + delta. The reference is
            # 0 for brightness, the mean luma for contrast, and the pixel's luma for saturation.
            luma = tf.add_n(
                [weight * plane for weight, plane in zip(LUMA_WEIGHTS, planes, strict=True)]
            )
            mean_luma = tf.reduce_mean(luma, axis=2, keepdims=True)
            offset = tf.where(kind == _SATURATION, delta, 0.0) * luma
            offset += tf.where(kind == _CONTRAST, delta * mean_luma, 0.0)
            planes = [
                tf.clip_by_value((1 + delta) * plane - offset, 0.0, 255.0) for plane in planes
            ]
        pixels = tf.transpose(tf.stack(planes)[..., 0], [1, 3, 2, 0])
        return tf.reshape(pixels, [-1, height, width, channels])


@AUGMENTATIONS.register("grayscale")
@dataclasses.dataclass(frozen=True)
class Grayscale(_ColorAugmentation):
    """Replaces all three channels of each frame with its luma.

    Attributes:
        probability: The probability that an image is augmented.
    """

    probability: float = 0.2

    def __post_init__(self) -> None:
        check_number("grayscale.probability", self.probability, 0.0, 1.0)

    def transform_images(self, images: tf.Tensor, random: RandomStream) -> tf.Tensor:
        rgb_to_gray = tf.constant([[weight] * 3 for weight in LUMA_WEIGHTS])
        pixels = tf.matmul(tf.reshape(images, [-1, 3]), rgb_to_gray)
        return tf.reshape(pixels, [-1, *images.shape[1:]])


@AUGMENTATIONS.register("sharpness")
@dataclasses.dataclass(frozen=True)
class Sharpness(_ColorAugmentation):
    """Doubles each pixel's difference from a blurred image.

    Attributes:
        probability: The probability that an image is augmented.
    """

    probability: float = 0.5

    def __post_init__(self) -> None:
        check_number("sharpness.probability", self.probability, 0.0, 1.0)

    def transform_images(self, images: tf.Tensor, random: RandomStream) -> tf.Tensor:
        # 2 * images - blur, where the 3x3 blur kernel is 5/13 in the centre and 1/13 around it.
        local_mean = tf.nn.avg_pool2d(images, 3, 1, "SAME")
        return tf.clip_by_value((2 - 4 / 13) * images - 9 / 13 * local_mean, 0.0, 255.0)
