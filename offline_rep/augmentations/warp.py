"""Geometric augmentations that interpolate between pixels."""

import dataclasses
import math

import numpy as np
import tensorflow as tf

from offline_rep.augmentations.base import AUGMENTATIONS, Augmentation, sample_mask
from offline_rep.augmentations.crop import crop_images
from offline_rep.nn.rng import RandomStream
from offline_rep.utils.checks import check_number


def warp_images(images: tf.Tensor, homographies: tf.Tensor) -> tf.Tensor:
    """Applies a projective transformation to each image, with bilinear sampling and zero fill.

    TensorFlow's equivalent operation has no XLA kernel.

    Args:
        images: [B, H, W, C].
        homographies: [B, 3, 3]; each maps an output pixel's (x, y, 1) to its source coordinates,
            both in pixels from the image's centre.

    Returns:
        [B, H, W, C] float32.
    """
    _, height, width, channels = images.shape
    center = np.array([width - 1, height - 1], np.float32) / 2
    x, y = np.meshgrid(np.arange(width) - center[0], np.arange(height) - center[1])
    grid = tf.constant(np.stack([x, y, np.ones_like(x)]).reshape(3, -1), tf.float32)
    source = tf.matmul(homographies, grid)  # [B, 3, H * W]

    def split_coordinate(axis: int, size: int) -> tuple[tf.Tensor, tf.Tensor]:
        """Returns the integer and fractional parts of a coordinate in the padded image."""
        coordinate = tf.math.divide_no_nan(source[:, axis], source[:, 2]) + center[axis]
        coordinate = tf.clip_by_value(coordinate + 1, 0.0, size + 1.0)
        return tf.cast(coordinate, tf.int32), (coordinate - tf.floor(coordinate))[..., None]

    column, x_fraction = split_coordinate(0, width)
    row, y_fraction = split_coordinate(1, height)
    pixels = tf.reshape(tf.pad(images, [[0, 0], [1, 2], [1, 2], [0, 0]]), [-1, channels])
    padded_height, padded_width = height + 3, width + 3
    image_index = tf.range(tf.shape(images)[0])[:, None]
    top_left_index = (image_index * padded_height + row) * padded_width + column

    def interpolate_row(index: tf.Tensor) -> tf.Tensor:
        left, right = (tf.cast(tf.gather(pixels, index + step), tf.float32) for step in (0, 1))
        return left + x_fraction * (right - left)

    top, bottom = interpolate_row(top_left_index), interpolate_row(top_left_index + padded_width)
    return tf.reshape(top + y_fraction * (bottom - top), [-1, height, width, channels])


@AUGMENTATIONS.register("rotation")
@dataclasses.dataclass(frozen=True)
class Rotation(Augmentation):
    """Rotates each image about its centre, and fills with zeros.

    Attributes:
        degrees: The angle is uniform in [-`degrees`, `degrees`].
    """

    degrees: float = 15.0

    def __post_init__(self) -> None:
        check_number("rotation.degrees", self.degrees, 0.0, 180.0)

    def __call__(self, images: tf.Tensor, random: RandomStream) -> tf.Tensor:
        angle = math.radians(self.degrees) * random.uniform(tf.shape(images)[:1], -1.0, 1.0)
        cos, sin, zero = tf.cos(angle), tf.sin(angle), tf.zeros_like(angle)
        entries = [cos, -sin, zero, sin, cos, zero, zero, zero, zero + 1]
        return warp_images(images, tf.reshape(tf.stack(entries, axis=1), [-1, 3, 3]))


@AUGMENTATIONS.register("perspective")
@dataclasses.dataclass(frozen=True)
class Perspective(Augmentation):
    """Moves each corner of an image inwards, and fills with zeros.

    Attributes:
        probability: The probability that an image is augmented.
        distortion: A corner's largest displacement along each axis, as a fraction of half the
            image's side.
    """

    probability: float = 0.5
    distortion: float = 0.2

    def __post_init__(self) -> None:
        check_number("perspective.probability", self.probability, 0.0, 1.0)
        check_number("perspective.distortion", self.distortion, 0.0, 0.5)

    def __call__(self, images: tf.Tensor, random: RandomStream) -> tf.Tensor:
        height, width = images.shape[1:3]
        signs = np.array([[-1, -1, 1], [1, -1, 1], [1, 1, 1], [-1, 1, 1]], np.float32)
        corners = signs * np.array([width / 2, height / 2, 1], np.float32)  # Homogeneous.
        insets = random.uniform([tf.shape(images)[0], 4, 2], high=self.distortion)
        insets = tf.where(sample_mask(images, self.probability, random)[:, None, None], insets, 0.0)
        a, b, c, d = tf.unstack(corners * (1 - tf.pad(insets, [[0, 0], [0, 0], [0, 1]])), 4, axis=1)
        # `to_basis` maps the displaced corners a, b, c and d to the three axes and (1, 1, 1).
        # `from_basis` maps those to the original corners, for which d = a - b + c.
        to_basis = tf.stack([tf.linalg.cross(*pair) for pair in ((b, c), (c, a), (a, b))], axis=1)
        to_basis /= tf.matmul(to_basis, d[:, :, None])
        from_basis = corners[:3].T * np.array([1, -1, 1], np.float32)
        return warp_images(images, tf.matmul(from_basis, to_basis))


@AUGMENTATIONS.register("subpixel_shift")
@dataclasses.dataclass(frozen=True)
class SubpixelShift(Augmentation):
    """Shifts each image by a fraction of a pixel, bilinearly, and repeats its edges.

    Attributes:
        max_shift: The largest shift along each axis, in pixels; at most 1.
    """

    max_shift: float = 1.0

    def __post_init__(self) -> None:
        check_number("subpixel_shift.max_shift", self.max_shift, 0.0, 1.0)

    def __call__(self, images: tf.Tensor, random: RandomStream) -> tf.Tensor:
        _, height, width, channels = images.shape
        shifts = random.uniform([tf.shape(images)[0], 2], -self.max_shift, self.max_shift)
        corners = tf.floor(shifts)
        y_fraction, x_fraction = tf.unstack((shifts - corners)[:, None, None], axis=-1)
        patch_size = (height + 1, width + 1)
        patches = crop_images(images, tf.cast(corners, tf.int32), patch_size, mirror=False)
        rows = tf.cast(tf.reshape(patches, [-1, height + 1, (width + 1) * channels]), tf.float32)
        rows = (1 - y_fraction) * rows[:, :-1] + y_fraction * rows[:, 1:]
        rows = (1 - x_fraction) * rows[..., :-channels] + x_fraction * rows[..., channels:]
        return tf.reshape(rows, [-1, height, width, channels])
