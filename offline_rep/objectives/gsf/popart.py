"""PopArt (van Hasselt et al. 2016), with a separate output layer and statistics per level."""

import keras
import tensorflow as tf

from offline_rep.nn.method import Component
from offline_rep.targets import TargetNetwork, TargetUpdate

# Constant targets have zero variance, so without a floor the rescaled weights would diverge.
_MIN_SCALE = 1e-4
_MIN_RELATIVE_SCALE = 1e-2


class PopArt(Component):
    """Twin linear layers per level, which predict in that level's normalised units.

    Attributes:
        layers: Maps level indices [B] to the flattened weights of both twins.
        target: The target network of `layers`.
        mean: The running mean of the regression targets, [num_levels, output_size].
        variance: Their running variance, [num_levels, output_size].
        updates: The number of updates of each level's statistics, [num_levels, 1].
    """

    def __init__(
        self, num_levels: int, input_size: int, output_size: int, rate: float, update: TargetUpdate
    ):
        self._rate = rate
        self._weight_shape = (2, input_size + 1, output_size)  # The last input row is the bias.
        # An embedding table, so that a forward pass costs the same for any number of levels.
        table = keras.layers.Embedding(
            num_levels,
            2 * (input_size + 1) * output_size,
            keras.initializers.RandomUniform(-1e-3, 1e-3),
        )
        self.layers = keras.Sequential([keras.Input((), dtype="int32"), table])
        self.target = TargetNetwork(self.layers, update)
        self.mean = tf.Variable(tf.zeros((num_levels, output_size)), trainable=False)
        self.variance = tf.Variable(tf.ones((num_levels, output_size)), trainable=False)
        # The initial statistics count as one update, so one sample cannot make the variance 0.
        self.updates = tf.Variable(tf.ones((num_levels, 1)), trainable=False)

    def __call__(self, inputs: tf.Tensor, level: tf.Tensor, target: bool = False) -> tf.Tensor:
        """Maps the twins' `inputs`, [B, 2, input_size], to normalised [B, 2, output_size]."""
        table = self.target if target else self.layers
        weights = tf.reshape(table(level), (-1, *self._weight_shape))
        return tf.einsum("bti,btio->bto", inputs, weights[:, :, :-1]) + weights[:, :, -1]

    def normalize(self, values: tf.Tensor, level: tf.Tensor) -> tf.Tensor:
        """Converts `values`, [B, output_size], to the normalised units of `level`, [B]."""
        return (values - tf.gather(self.mean, level)) / tf.gather(self._compute_scale(), level)

    def denormalize(self, values: tf.Tensor, level: tf.Tensor) -> tf.Tensor:
        """Inverts `normalize`."""
        return values * tf.gather(self._compute_scale(), level) + tf.gather(self.mean, level)

    def update_statistics(self, targets: tf.Tensor, level: tf.Tensor, mask: tf.Tensor) -> None:
        """Updates the statistics, and rescales the layers to preserve denormalised predictions.

        Args:
            targets: [B, output_size]; regression targets, not normalised.
            level: [B].
            mask: [B]; rows with 0 are ignored.
        """

        def sum_by_level(values: tf.Tensor) -> tf.Tensor:
            return tf.math.unsorted_segment_sum(values * mask[:, None], level, self.mean.shape[0])

        row_count = sum_by_level(1.0)  # [num_levels, 1]
        in_batch = tf.minimum(row_count, 1.0)
        rate = in_batch * tf.maximum(1 / self.updates.assign_add(in_batch), self._rate)
        old_mean, old_scale = self.mean.read_value(), self._compute_scale()
        # Moments about the old mean, since raw moments lose a small variance to rounding.
        deviation = targets - tf.gather(old_mean, level)
        mean_shift = rate * sum_by_level(deviation) / tf.maximum(row_count, 1.0)
        second_moment = rate * sum_by_level(tf.square(deviation)) / tf.maximum(row_count, 1.0)
        self.variance.assign((1 - rate) * self.variance + second_moment - tf.square(mean_shift))
        self.mean.assign(old_mean + mean_shift)

        new_scale = self._compute_scale()
        ratio = tf.where(row_count > 0, old_scale / new_scale, 1.0)[:, None, None]
        bias_shift = ((old_mean - self.mean) / new_scale)[:, None, None]
        is_bias = tf.one_hot(self._weight_shape[1] - 1, self._weight_shape[1])[:, None]
        for (table,) in (self.layers.weights, self.target.model.weights):
            weights = tf.reshape(table, (-1, *self._weight_shape))
            table.assign(tf.reshape(weights * ratio + is_bias * bias_shift, table.shape))

    def _compute_scale(self) -> tf.Tensor:
        floor = tf.maximum(_MIN_RELATIVE_SCALE * tf.abs(self.mean), _MIN_SCALE)
        return tf.sqrt(tf.maximum(self.variance, tf.square(floor)))
