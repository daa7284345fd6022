"""DQN's network (Mnih et al. 2015)."""

from keras import KerasTensor, layers

from offline_rep.encoders.base import ENCODERS, check_image_size
from offline_rep.nn.layers import make_dense


@ENCODERS.register("nature")
def nature(images: KerasTensor, feature_size: int = 512) -> KerasTensor:
    """Three unpadded convolutions, then a dense layer.

    Args:
        images: [B, H, W, C], at least 36 pixels a side.
        feature_size: The size of the output.
    """
    check_image_size("nature", images, 36)
    maps = images
    for channels, kernel_size, stride in ((32, 8, 4), (64, 4, 2), (64, 3, 1)):
        maps = layers.Conv2D(channels, kernel_size, stride, activation="relu")(maps)
    return make_dense(feature_size, "relu")(layers.Flatten()(maps))
