"""A fully connected encoder."""

from collections.abc import Sequence

from keras import KerasTensor

from offline_rep.encoders.base import ENCODERS
from offline_rep.encoders.inputs import Inputs, flatten_fields, reads_fields
from offline_rep.nn.layers import make_dense


@ENCODERS.register("mlp")
@reads_fields()
def mlp(fields: Inputs, hidden: Sequence[int] = (256,)) -> KerasTensor:
    """Dense layers with ReLU, for vector observations.

    Args:
        fields: Each [B, ...]. They are flattened and concatenated.
        hidden: The width of each layer. The last is the size of the output.
    """
    features = flatten_fields(fields.values())
    for size in hidden:
        features = make_dense(size, "relu")(features)
    return features
