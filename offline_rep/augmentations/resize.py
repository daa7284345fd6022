"""A deterministic resize, for both training and evaluation."""

import dataclasses

import tensorflow as tf

from offline_rep.augmentations.base import AUGMENTATIONS, Augmentation
from offline_rep.nn.rng import RandomStream
from offline_rep.utils.checks import check_integer


@AUGMENTATIONS.register("resize_and_crop")
@dataclasses.dataclass(frozen=True)
class ResizeAndCrop(Augmentation):
    """Scales the shorter side to `size`, and keeps the central square. It is deterministic.

    Attributes:
        size: The side length of the output, in pixels.
    """

    size: int = 256

    varies_views = False

    def __post_init__(self) -> None:
        check_integer("resize_and_crop.size", self.size, 1, 4096)

    def __call__(self, images: tf.Tensor, random: RandomStream) -> tf.Tensor:
        return self.apply_for_evaluation(images)

    def apply_for_evaluation(self, images: tf.Tensor) -> tf.Tensor:
        sides = images.shape[1:3]
        row_matrix, column_matrix = (self._make_resize_matrix(side, min(sides)) for side in sides)
        resized_rows = tf.einsum("yh,bhwc->bywc", row_matrix, tf.cast(images, tf.float32))
        return tf.einsum("xw,bywc->byxc", column_matrix, resized_rows)

    def _make_resize_matrix(self, side: int, shorter_side: int) -> tf.Tensor:
        """Returns the matrix, [size, side], that resizes and crops one axis.

        XLA has no antialiased resize, so the matrix is computed outside the graph.
        """
        resized_side = round(side * self.size / shorter_side)
        with tf.init_scope():
            matrix = tf.image.resize(tf.eye(side)[..., None], (resized_side, side), antialias=True)
            start = (resized_side - self.size) // 2
            return matrix[start : start + self.size, :, 0]
