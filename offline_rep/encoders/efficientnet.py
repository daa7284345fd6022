"""Keras's EfficientNet (Tan and Le 2019)."""

import warnings

import keras
from keras import KerasTensor

from offline_rep.encoders.base import ENCODERS, check_image_size
from offline_rep.nn.layers import make_dense
from offline_rep.utils.checks import check_choice
from offline_rep.utils.errors import InputError


@ENCODERS.register("efficientnet")
def efficientnet(
    images: KerasTensor,
    variant: str = "B0",
    pretrained: bool = False,
    finetune: bool = True,
    feature_size: int = 512,
) -> KerasTensor:
    """EfficientNet, optionally with ImageNet weights, frozen or fine-tuned.

    Args:
        images: [B, H, W, C], at least 32 pixels a side.
        variant: The size of the backbone, from 'B0' to 'B7'.
        pretrained: Whether to start from the ImageNet weights that Keras downloads. They need
            images with three channels.
        finetune: If false, the pretrained backbone is frozen and only the last layer trains.
        feature_size: The size of the output.
    """
    check_choice("efficientnet.variant", variant, [f"B{number}" for number in range(8)])
    check_image_size("efficientnet", images, 32)
    if not (pretrained or finetune):
        raise InputError("`efficientnet.finetune = False` needs `efficientnet.pretrained = True`.")
    if pretrained and images.shape[-1] != 3:
        raise InputError(
            f"`efficientnet.pretrained = True` needs 3 channels, not {images.shape[-1]}."
        )
    backbone = _build_backbone(variant, pretrained, tuple(images.shape[1:]))
    backbone.trainable = finetune
    # The backbone expects pixel values from 0 to 255.
    return make_dense(feature_size, "relu")(backbone(keras.layers.Rescaling(255.0)(images)))


def _build_backbone(variant: str, pretrained: bool, input_shape: tuple[int, ...]) -> keras.Model:
    try:
        with warnings.catch_warnings():
            # Frame stacks and depth maps give other channel counts, which the backbone supports.
            warnings.filterwarnings("ignore", "This model usually expects 1 or 3 input channels")
            backbone = getattr(keras.applications, f"EfficientNet{variant}")(
                include_top=False,
                weights="imagenet" if pretrained else None,
                input_shape=input_shape,
                pooling="avg",
            )
    except Exception as error:  # Keras reports a failed download with a plain Exception.
        raise InputError(f"Cannot build EfficientNet{variant}: {error}") from None
    for layer in backbone.layers:
        if isinstance(layer, keras.layers.Dropout):
            layer.rate = 0.0  # Stochastic depth would use a random state that no checkpoint holds.
    return backbone
