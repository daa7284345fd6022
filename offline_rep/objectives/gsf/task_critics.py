"""GSF's task critics: for each level, the behaviour policy's discounted sum of a cumulant."""

from collections.abc import Sequence

import keras
import tensorflow as tf

from offline_rep import actions
from offline_rep.core.batch import Batch
from offline_rep.nn.layers import make_dense
from offline_rep.nn.method import Features, Loss, Method, MethodSpec, Metric, View
from offline_rep.nn.returns import compute_n_step_return
from offline_rep.nn.rng import RandomStream
from offline_rep.objectives.gsf.popart import PopArt
from offline_rep.targets import TargetNetwork, TargetUpdate
from offline_rep.utils.checks import check_choice, check_number

# Successor features are summed into this many groups, since every level has weights per output.
FEATURE_GROUP_COUNT = 16
_RANDOM_FEATURE_VIEW = View(1, encoder="random_features")  # No method trains this encoder.


class TaskCritics(Method):
    """Twin critics on a separate encoder. Levels share all but the last layer.

    With the cumulant 'reward' they learn action values by SARSA, and otherwise state values.
    """

    encoder = "task_critics"

    def __init__(
        self,
        setup: MethodSpec,
        cumulant: str,
        hidden: Sequence[int],
        popart_rate: float,
        update: TargetUpdate,
    ):
        action_size = setup.action_space.encoded_width
        cumulant_sizes = {
            "reward": 1,
            "successor_features": min(FEATURE_GROUP_COUNT, setup.feature_size),
            "termination": 1,
            "action_count": action_size,
        }
        check_choice("gsf.cumulant", cumulant, cumulant_sizes)
        check_number("gsf.popart_rate", popart_rate, 0.0, 1.0)
        self.setup, self.cumulant, self.cumulant_size = setup, cumulant, cumulant_sizes[cumulant]
        self.uses_sarsa = cumulant == "reward"
        self.num_steps = 2 if self.uses_sarsa else 1
        self.current_view = View(0, encoder=self.encoder)
        self.next_view = View(1, target=update, encoder=self.encoder)
        self.views = (self.current_view, self.next_view)
        if cumulant == "successor_features":
            self.views += (_RANDOM_FEATURE_VIEW,)

        inputs = keras.Input((setup.feature_size + (action_size if self.uses_sarsa else 0),))
        twins = [inputs, inputs]
        for size in hidden:
            twins = [make_dense(size, "relu")(twin) for twin in twins]
        self.trunk = keras.Model(inputs, keras.ops.stack(twins, axis=1))
        self.trunk_target = TargetNetwork(self.trunk, update)
        self.popart = PopArt(
            setup.num_levels, twins[0].shape[-1], self.cumulant_size, popart_rate, update
        )

    def compute_normalized_values(self, batch: Batch, features: tf.Tensor) -> tf.Tensor:
        """Returns the twins' minimum, [B, cumulant_size], for the first frames' features [B, D]."""
        return tf.stop_gradient(tf.reduce_min(self._predict_twin_values(batch, features), axis=1))

    def compute_score(self, batch: Batch, features: tf.Tensor) -> tf.Tensor:
        """Returns the score, [B], that ranks each first step within its level."""
        normalized_values = self.compute_normalized_values(batch, features)
        values = self.popart.denormalize(normalized_values, batch.level)
        if self.cumulant == "reward":
            return values[:, 0]
        if self.cumulant == "action_count":
            return tf.reduce_sum(values * self._encode_action(batch, 0), axis=1)
        return tf.reduce_sum(tf.abs(values), axis=1)

    def losses(self, batch: Batch, features: Features, random: RandomStream) -> dict[str, Metric]:
        one_step = compute_n_step_return(batch, 1, self.setup.discount)
        mask = one_step.mask
        if self.uses_sarsa:  # A truncated episode has no next action to bootstrap from.
            mask *= tf.maximum(batch.valid[:, 1], 1 - batch.discount[:, 0])
        next_hidden = self.trunk_target(self._make_inputs(batch, features[self.next_view], 1))
        next_values = tf.reduce_min(self.popart(next_hidden, batch.level, target=True), axis=1)
        td_target = tf.stop_gradient(
            self._compute_cumulant(batch, features)
            + one_step.discount[:, None] * self.popart.denormalize(next_values, batch.level)
        )
        # Updating the statistics first bounds the normalised target, however rare a reward is.
        self.popart.update_statistics(td_target, batch.level, mask)
        twin_values = self._predict_twin_values(batch, features[self.current_view])
        errors = tf.square(twin_values - self.popart.normalize(td_target, batch.level)[:, None])
        values = self.popart.denormalize(tf.reduce_min(twin_values, axis=1), batch.level)
        return {
            "critic_loss": Loss(tf.reduce_sum(tf.reduce_mean(errors, axis=2), axis=1), mask),
            "value": Metric(tf.reduce_mean(values, axis=1), batch.valid[:, 0]),
        }

    def _compute_cumulant(self, batch: Batch, features: Features) -> tf.Tensor:
        """Returns the first step's cumulant, [B, cumulant_size]."""
        if self.cumulant == "reward":
            return batch.reward[:, :1]
        if self.cumulant == "termination":
            return 1 - batch.discount[:, :1]
        if self.cumulant == "action_count":
            return self._encode_action(batch, 0)
        group_indices = tf.range(self.setup.feature_size) % self.cumulant_size
        groups = tf.one_hot(group_indices, self.cumulant_size)
        return batch.observed[:, 1:2] * tf.matmul(features[_RANDOM_FEATURE_VIEW], groups)

    def _predict_twin_values(self, batch: Batch, features: tf.Tensor) -> tf.Tensor:
        """Returns the first step's normalised values, [B, 2, cumulant_size]."""
        return self.popart(self.trunk(self._make_inputs(batch, features, 0)), batch.level)

    def _make_inputs(self, batch: Batch, features: tf.Tensor, offset: int) -> tf.Tensor:
        if self.uses_sarsa:
            return tf.concat([features, self._encode_action(batch, offset)], axis=1)
        return features

    def _encode_action(self, batch: Batch, offset: int) -> tf.Tensor:
        return actions.encode(self.setup.action_space, batch.action[:, offset])
