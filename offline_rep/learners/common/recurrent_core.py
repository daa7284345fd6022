"""The recurrent network between the encoder and the heads of a recurrent policy."""

import keras
import tensorflow as tf

from offline_rep import actions
from offline_rep.nn.method import Component, MethodSpec


class RecurrentCore(Component):
    """A GRU whose input is the features and the previous action.

    A recurrent state, [B, state_size], is the GRU's hidden state concatenated with the encoded
    previous action. It is zero at the start of an episode.
    """

    def __init__(self, setup: MethodSpec, hidden_size: int):
        self._space, self._hidden_size = setup.action_space, hidden_size
        self.state_size = hidden_size + self._space.encoded_width
        self.cell = keras.layers.GRUCell(hidden_size)
        self.cell.build((None, setup.feature_size + self._space.encoded_width))

    def step(self, features: tf.Tensor, recurrent_state: tf.Tensor) -> tf.Tensor:
        """Returns the hidden state, [B, hidden_size], after `features`, [B, feature_size]."""
        inputs = tf.concat([features, recurrent_state[:, self._hidden_size :]], axis=1)
        return self.cell(inputs, recurrent_state[:, : self._hidden_size])[0]

    def pack_state(self, hidden_state: tf.Tensor, action: tf.Tensor) -> tf.Tensor:
        """Returns the recurrent state after `action`, [B, width]."""
        return tf.concat([hidden_state, actions.encode(self._space, action)], axis=1)

    def unroll_sequence(
        self, features: tf.Tensor, recurrent_states: tf.Tensor, is_first: tf.Tensor, length: int
    ) -> tf.Tensor:
        """Recomputes the hidden states of N rows that form sequences of consecutive steps.

        Args:
            features: [N, feature_size].
            recurrent_states: [N, state_size], as recorded while acting. They supply the previous
                actions, and each sequence's initial hidden state.
            is_first: [N] bool; true where an episode starts, which resets the hidden state.
            length: The number of steps in each sequence.

        Returns:
            The hidden states, [N, hidden_size].
        """
        size = self._hidden_size

        def to_time_major(rows: tf.Tensor) -> tf.Tensor:
            return tf.transpose(tf.reshape(rows, [-1, length, rows.shape[-1]]), [1, 0, 2])

        def advance_state(hidden_state: tf.Tensor, inputs: list[tf.Tensor]) -> tf.Tensor:
            step_features, recorded_state, should_reset = inputs
            hidden_state = tf.where(should_reset, 0.0, hidden_state)
            recurrent_state = tf.concat([hidden_state, recorded_state[:, size:]], axis=1)
            return self.step(step_features, recurrent_state)

        features, recurrent_states, is_first = map(
            to_time_major, (features, recurrent_states, is_first[:, None])
        )
        hidden_states = tf.scan(
            advance_state,
            [features, recurrent_states, is_first],
            initializer=recurrent_states[0, :, :size],
        )
        return tf.reshape(tf.transpose(hidden_states, [1, 0, 2]), [-1, size])
