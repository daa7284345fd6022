"""IMPALA's residual network (Espeholt et al. 2018), and two variants."""

from collections.abc import Sequence

import keras
from keras import KerasTensor, layers

from offline_rep.encoders.base import ENCODERS
from offline_rep.nn.layers import make_dense


@ENCODERS.register("impala")
def impala(
    images: KerasTensor, channels: Sequence[int] = (16, 32, 32), feature_size: int = 256
) -> KerasTensor:
    """Procgen's standard encoder: three stages of two residual blocks.

    Args:
        images: [B, H, W, C].
        channels: The number of channels in each stage. Each stage halves the resolution.
        feature_size: The size of the output.
    """
    return make_dense(feature_size, "relu")(layers.Flatten()(_apply_trunk(images, channels)))


@ENCODERS.register("impoola")
def impoola(
    images: KerasTensor, channels: Sequence[int] = (16, 32, 32), feature_size: int = 256
) -> KerasTensor:
    """IMPALA with global average pooling instead of flattening (Trumpp et al. 2025).

    Args:
        images: [B, H, W, C].
        channels: The number of channels in each stage. Each stage halves the resolution.
        feature_size: The size of the output.
    """
    return make_dense(feature_size, "relu")(
        layers.GlobalAveragePooling2D()(_apply_trunk(images, channels))
    )


@ENCODERS.register("impala_small")
def impala_small(images: KerasTensor, feature_size: int = 256) -> KerasTensor:
    """A strided IMPALA with one block per stage, which learns Procgen on a CPU.

    Args:
        images: [B, H, W, C].
        feature_size: The size of the output.
    """
    centered = layers.Rescaling(1.0, offset=-0.5)(images)
    maps = _apply_stage(centered, 16, block_count=1, kernel_size=4, stride=2)
    for _ in range(2):
        maps = _apply_stage(maps, 32, block_count=1)
    normalized = layers.LayerNormalization(epsilon=1e-5)(layers.Flatten()(maps))
    return make_dense(feature_size, "relu")(layers.ReLU()(normalized))


def _apply_trunk(maps: KerasTensor, channels: Sequence[int]) -> KerasTensor:
    for stage_channels in channels:
        maps = _apply_stage(maps, stage_channels, block_count=2)
    return layers.ReLU()(maps)


def _apply_stage(
    inputs: KerasTensor, channels: int, block_count: int, kernel_size: int = 3, stride: int = 1
) -> KerasTensor:
    """Applies a convolution, a max-pool that halves the resolution, and residual blocks."""
    maps = _make_convolution(channels, kernel_size, stride)(inputs)
    maps = layers.MaxPool2D(3, strides=2, padding="same")(maps)
    for _ in range(block_count):
        hidden = _make_convolution(channels, activation="relu")(layers.ReLU()(maps))
        maps = layers.Add()([maps, _make_convolution(channels)(hidden)])
    return maps


def _make_convolution(
    channels: int, kernel_size: int = 3, stride: int = 1, activation: str | None = None
) -> layers.Layer:
    # PyTorch's default scale. With Keras's larger one, learning on Procgen starts later.
    initializer = keras.initializers.VarianceScaling(1 / 3, distribution="uniform")
    return layers.Conv2D(
        channels, kernel_size, stride, "same", activation=activation, kernel_initializer=initializer
    )
