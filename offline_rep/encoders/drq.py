"""DrQ's network (Kostrikov et al. 2020)."""

from keras import KerasTensor, layers, ops

from offline_rep.encoders.base import ENCODERS, check_image_size
from offline_rep.nn.layers import make_dense


@ENCODERS.register("drq")
def drq(images: KerasTensor, feature_size: int = 50) -> KerasTensor:
    """Four unpadded convolutions, then a dense layer with LayerNorm and tanh.

    Args:
        images: [B, H, W, C], at least 15 pixels a side.
        feature_size: The size of the output.
    """
    check_image_size("drq", images, 15)
    maps = images
    for stride in (2, 1, 1, 1):
        maps = layers.Conv2D(32, 3, stride, activation="relu")(maps)
    features = make_dense(feature_size, gain=1.0)(layers.Flatten()(maps))
    return ops.tanh(layers.LayerNormalization(epsilon=1e-5)(features))
