"""Dense layers and multilayer perceptrons (MLPs), with orthogonal initialisation."""

import math
from collections.abc import Sequence
from typing import Any

import keras
import tensorflow as tf

from offline_rep.utils.checks import check_integer

HIDDEN = (256, 256)
RELU_GAIN = math.sqrt(2)
OUTPUT_GAIN = 0.01  # A new head's outputs are near zero.


def make_dense(
    size: int, activation: str | None = None, gain: float = RELU_GAIN
) -> keras.layers.Layer:
    """Returns a dense layer of `size` units, whose initial kernel is orthogonal times `gain`."""
    check_integer("A layer's width", size, 1)
    return keras.layers.Dense(
        size, activation, kernel_initializer=keras.initializers.Orthogonal(gain)
    )


def make_mlp(
    input_size: int,
    hidden: Sequence[int],
    output_size: int,
    activation: str = "relu",
    output_gain: float = OUTPUT_GAIN,
) -> keras.Model:
    """Returns an MLP with a linear output layer: [N, input_size] -> [N, output_size]."""
    return keras.Sequential(
        [
            keras.Input((input_size,)),
            *(make_dense(size, activation) for size in hidden),
            make_dense(output_size, gain=output_gain),
        ]
    )


def make_twin_mlp(input_size: int, hidden: Sequence[int], output_size: int) -> keras.Model:
    """Returns two independent MLPs as one model: [N, input_size] -> [N, 2, output_size]."""
    inputs = keras.Input((input_size,))
    outputs = [make_mlp(input_size, hidden, output_size)(inputs) for _ in range(2)]
    return keras.Model(inputs, keras.ops.stack(outputs, axis=1))


class StateActionMlp(keras.layers.Layer):
    """An MLP on the concatenation of a state's features and each of several actions.

    It maps `(features, actions)`, of shapes [N, feature_size] and [..., N, action_size], to
    [..., N, output_size]. Its weights are those of `make_mlp(feature_size + action_size, ...)`, but
    it multiplies the features by the first kernel once per state instead of once per action, which
    about halves the cost of scoring many actions.
    """

    def __init__(
        self, feature_size: int, action_size: int, hidden: Sequence[int], output_size: int
    ):
        super().__init__()
        self.feature_size, self.action_size = feature_size, action_size
        self.hidden, self.output_size = tuple(hidden), output_size
        width, gain = (hidden[0], RELU_GAIN) if hidden else (output_size, OUTPUT_GAIN)
        self.kernel = self.add_weight(
            shape=(feature_size + action_size, width),
            initializer=keras.initializers.Orthogonal(gain),
        )
        self.bias = self.add_weight(shape=(width,), initializer="zeros")
        self.later_layers = make_mlp(width, hidden[1:], output_size) if hidden else None
        self.built = True

    def call(self, inputs: tuple[tf.Tensor, tf.Tensor]) -> tf.Tensor:
        features, actions = inputs
        leading_shape, width = actions.shape[:-2], self.kernel.shape[1]
        feature_kernel, action_kernel = tf.split(self.kernel, [self.feature_size, self.action_size])
        action_term = tf.reshape(actions, [-1, self.action_size]) @ action_kernel
        outputs = tf.reshape(action_term, [*leading_shape, -1, width])
        outputs += features @ feature_kernel + self.bias
        if self.later_layers is not None:
            outputs = self.later_layers(tf.reshape(tf.nn.relu(outputs), [-1, width]))
        return tf.reshape(outputs, [*leading_shape, -1, self.output_size])

    def get_config(self) -> dict[str, Any]:
        names = ("feature_size", "action_size", "hidden", "output_size")
        return {name: getattr(self, name) for name in names}


def get_named_weights(name: str, model: keras.layers.Layer) -> dict[str, tf.Variable]:
    """Returns the weights as `name/INDEX`, since Keras's names depend on what was built earlier."""
    return {f"{name}/{index}": weight.value for index, weight in enumerate(model.weights)}
