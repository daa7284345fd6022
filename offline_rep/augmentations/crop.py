"""Crops and shifts by an integer number of pixels."""

import dataclasses

import tensorflow as tf

from offline_rep.augmentations.base import AUGMENTATIONS, Augmentation, sample_mask
from offline_rep.nn.rng import RandomStream
from offline_rep.utils.checks import check_integer, check_number


def crop_images(
    images: tf.Tensor, corners: tf.Tensor, size: tuple[int, int], mirror: bool = True
) -> tf.Tensor:
    """Crops a different patch from each image.

    Args:
        images: [B, H, W, C].
        corners: [B, 2] int32; each patch's first row and column, which may lie outside the image.
        size: The height and width of the patches.
        mirror: Whether to pad by mirroring the image. Otherwise the edge pixels repeat.

    Returns:
        [B, *size, C].
    """
    _, height, width, channels = images.shape

    def compute_indices(start: tf.Tensor, count: int, axis_length: int) -> tf.Tensor:
        indices = start[:, None] + tf.range(count)
        if not mirror:
            return tf.clip_by_value(indices, 0, axis_length - 1)
        indices %= 2 * axis_length
        return tf.minimum(indices, 2 * axis_length - 1 - indices)

    # One gather of pixels, with no padded copy, is several times as fast as one gather per axis.
    first_rows = tf.range(tf.shape(images)[0])[:, None] * height
    rows = first_rows + compute_indices(corners[:, 0], size[0], height)
    columns = compute_indices(corners[:, 1], size[1], width)
    pixel_indices = (rows * width)[:, :, None] + columns[:, None, :]
    patches = tf.gather(tf.reshape(images, [-1, channels]), pixel_indices)
    return tf.ensure_shape(patches, [images.shape[0], *size, channels])


@AUGMENTATIONS.register("image_aug")
@dataclasses.dataclass(frozen=True)
class PadAndCrop(Augmentation):
    """Mirror-pads each image, and crops it at a random offset.

    Evaluation uses the centre crop.

    Attributes:
        padding: The number of pixels added on each side.
        crop_size: The side length of the square crop. None keeps the image's size.
    """

    padding: int = 4
    crop_size: int | None = None

    def __post_init__(self) -> None:
        check_integer("image_aug.padding", self.padding, 0)

    def __call__(self, images: tf.Tensor, random: RandomStream) -> tf.Tensor:
        size, max_offsets = self._compute_crop_geometry(images)
        offsets = [random.integers(tf.shape(images)[:1], maximum + 1) for maximum in max_offsets]
        return crop_images(images, tf.stack(offsets, axis=1) - self.padding, size)

    def apply_for_evaluation(self, images: tf.Tensor) -> tf.Tensor:
        if self.crop_size is None:
            return images
        size, max_offsets = self._compute_crop_geometry(images)
        corner = tf.constant([max_offsets]) // 2 - self.padding
        return crop_images(images, tf.tile(corner, [tf.shape(images)[0], 1]), size)

    def _compute_crop_geometry(self, images: tf.Tensor) -> tuple[tuple[int, int], list[int]]:
        """Returns the crop's size, and its largest row and column offsets in the padded image."""
        height, width = images.shape[1:3]
        size = (height, width)
        if self.crop_size is not None:
            check_integer("image_aug.crop_size", self.crop_size, 1, min(size) + 2 * self.padding)
            size = (self.crop_size, self.crop_size)
        return size, [height + 2 * self.padding - size[0], width + 2 * self.padding - size[1]]


@AUGMENTATIONS.register("random_shift")
@dataclasses.dataclass(frozen=True)
class RandomShift(Augmentation):
    """Shifts images by an integer number of pixels, and repeats their edges.

    Attributes:
        padding: The largest shift along each axis, in pixels.
        probability: The probability that an image is shifted.
    """

    padding: int = 4
    probability: float = 1.0

    def __post_init__(self) -> None:
        check_integer("random_shift.padding", self.padding, 0)
        check_number("random_shift.probability", self.probability, 0.0, 1.0)

    def __call__(self, images: tf.Tensor, random: RandomStream) -> tf.Tensor:
        shifts = random.integers([tf.shape(images)[0], 2], 2 * self.padding + 1) - self.padding
        shifts = tf.where(sample_mask(images, self.probability, random)[:, None], shifts, 0)
        return crop_images(images, shifts, images.shape[1:3], mirror=False)
