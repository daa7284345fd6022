"""A narrow ResNet with GroupNorm and a compression head (Wijmans et al. 2020)."""

from keras import KerasTensor, layers

from offline_rep.encoders.base import ENCODERS
from offline_rep.utils.checks import check_integer
from offline_rep.utils.errors import InputError

_BLOCK_COUNTS = {18: (2, 2, 2, 2), 50: (3, 4, 6, 3)}
_STAGE_WIDTHS = (32, 64, 128, 256)


@ENCODERS.register("resnet")
def resnet(
    images: KerasTensor, depth: int = 18, feature_size: int = 2048, halve_input: bool = False
) -> KerasTensor:
    """ResNet-18 or ResNet-50 with GroupNorm.

    Args:
        images: [B, H, W, C].
        depth: The number of layers: 18 or 50.
        feature_size: The approximate size of the output, which is the last feature map flattened.
            That map gets the number of channels that comes closest.
        halve_input: Whether to start with 2x2 average pooling, for images of 128 pixels or more.
    """
    if depth not in _BLOCK_COUNTS:
        raise InputError(f"`resnet.depth` must be 18 or 50, not {depth!r}.")
    check_integer("resnet.feature_size", feature_size, 1)
    maps = layers.AveragePooling2D(padding="same")(images) if halve_input else images
    maps = layers.ReLU()(_apply_conv_norm(maps, _STAGE_WIDTHS[0], 7, 2))
    maps = layers.MaxPool2D(3, 2, "same")(maps)
    for stage, width in enumerate(_STAGE_WIDTHS):
        for block in range(_BLOCK_COUNTS[depth][stage]):
            stride = 2 if stage > 0 and block == 0 else 1
            maps = _apply_residual_block(maps, width, stride, bottleneck=depth == 50)
    channels = max(round(feature_size / (maps.shape[1] * maps.shape[2])), 1)
    return layers.Flatten()(layers.ReLU()(_apply_conv_norm(maps, channels, 3, groups=1)))


def _apply_residual_block(
    inputs: KerasTensor, width: int, stride: int, bottleneck: bool
) -> KerasTensor:
    if bottleneck:
        hidden = layers.ReLU()(_apply_conv_norm(inputs, width, 1))
        hidden = layers.ReLU()(_apply_conv_norm(hidden, width, 3, stride))
        hidden = _apply_conv_norm(hidden, 4 * width, 1)
    else:
        hidden = layers.ReLU()(_apply_conv_norm(inputs, width, 3, stride))
        hidden = _apply_conv_norm(hidden, width, 3)
    shortcut = inputs
    if stride > 1 or hidden.shape[-1] != inputs.shape[-1]:
        shortcut = _apply_conv_norm(inputs, hidden.shape[-1], 1, stride)
    return layers.ReLU()(layers.Add()([shortcut, hidden]))


def _apply_conv_norm(
    maps: KerasTensor, channels: int, kernel_size: int, stride: int = 1, groups: int = 32
) -> KerasTensor:
    convolution = layers.Conv2D(
        channels, kernel_size, stride, "same", use_bias=False, kernel_initializer="he_normal"
    )
    return layers.GroupNormalization(groups, epsilon=1e-5)(convolution(maps))
