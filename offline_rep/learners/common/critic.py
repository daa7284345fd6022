"""The twin critics that every Q-learner uses, and their n-step TD loss."""

import dataclasses
import functools
from collections.abc import Sequence

import keras
import tensorflow as tf

from offline_rep import actions
from offline_rep.core.batch import Batch
from offline_rep.core.specs import ActionSpace
from offline_rep.learners.common.q_networks import make_twin_q_network
from offline_rep.learners.common.views import concat_features, make_augmented_views
from offline_rep.nn.method import Component, Features, Loss, MethodSpec, Metric
from offline_rep.nn.returns import compute_n_step_return
from offline_rep.targets import TargetNetwork, TargetUpdate

# Labels of the random streams that sample actions. They are hashed into the seeds, so changing
# either string changes the results of a run.
CURRENT_ACTION_STREAM = "current"
NEXT_ACTION_STREAM = "following"


@dataclasses.dataclass
class QFunction:
    """A twin Q-network at N fixed states, as a function of the action.

    Attributes:
        space: The action space.
        network: The online or the target network.
        features: The states, [N, feature_size].
    """

    space: ActionSpace
    network: keras.layers.Layer | TargetNetwork
    features: tf.Tensor

    @functools.cached_property
    def table(self) -> tf.Tensor:
        """The Q-values of every discrete choice, [N, 2, sum(branches)]."""
        return self.network(self.features)

    def get_q_values(self, action: tf.Tensor) -> tf.Tensor:
        """Returns both twins' Q-values: [..., N, width] -> [..., N, 2]."""
        if self.space.branches:
            return actions.gather_scores(self.space, self.table, action[..., None, :])
        return self.network((self.features, actions.to_unit(self.space, action)))

    def get_min_q(self, action: tf.Tensor) -> tf.Tensor:
        """Returns the minimum over the twins: [..., N, width] -> [..., N]."""
        return tf.reduce_min(self.get_q_values(action), axis=-1)

    def select_greedy_action(self, action_mask: tf.Tensor | bool = True) -> tf.Tensor:
        """Returns the discrete action, [N, width], that maximises the minimum over the twins.

        `action_mask`, [N, sum(branches)] bool, is true for the choices that are allowed.
        """
        scores = tf.where(action_mask, tf.reduce_min(self.table, axis=1), tf.float32.min)
        return actions.select_greedy(self.space, scores)


class TwinCritic(Component):
    """A twin Q-network and its target network. Calling it on features gives the online `QFunction`.

    Attributes:
        current_views: The views of each window's first frame.
        next_views: The views of the frame at offset `n_step`, from which TD targets bootstrap.
        next_target_views: `next_views` through the target encoder.
        views: All of the above.
    """

    def __init__(
        self,
        setup: MethodSpec,
        hidden: Sequence[int],
        target_update: TargetUpdate,
        huber: bool | None = None,
        bilinear: bool = False,
    ):
        self.setup = setup
        # Under squared error, a game's rare large rewards would dominate the encoder's gradient.
        self.huber = bool(setup.action_space.branches) if huber is None else huber
        self.network = make_twin_q_network(setup, hidden, bilinear)
        self.target = TargetNetwork(self.network, target_update)
        self.current_views = make_augmented_views(setup)
        self.next_views = make_augmented_views(setup, setup.n_step)
        self.next_target_views = make_augmented_views(setup, setup.n_step, target=target_update)
        self.views = self.current_views + self.next_views + self.next_target_views

    def __call__(self, features: tf.Tensor) -> QFunction:
        return QFunction(self.setup.action_space, self.network, features)

    def make_target_q(self, features: tf.Tensor) -> QFunction:
        """Returns the target network's `QFunction` at `features`, [N, feature_size]."""
        return QFunction(self.setup.action_space, self.target, features)

    def make_next_target_q(self, features: Features) -> QFunction:
        """Returns the target network's `QFunction` at `next_target_views`."""
        return self.make_target_q(concat_features(features, self.next_target_views))

    def compute_double_q(
        self, features: Features, action_mask: tf.Tensor | bool = True
    ) -> tf.Tensor:
        """Returns the target network's value, [N], of the online network's greedy next action."""
        next_q = self(concat_features(features, self.next_views))
        next_action = next_q.select_greedy_action(action_mask)
        return self.make_next_target_q(features).get_min_q(next_action)

    def compute_losses(
        self, batch: Batch, q_values: tf.Tensor, next_value: tf.Tensor
    ) -> dict[str, Metric]:
        """Returns the n-step TD loss, summed over the twins, and each twin's Q-value.

        As in DrQ, all views of a window share one TD target, which is the mean of theirs.

        Args:
            batch: B windows.
            q_values: [N, 2]; the Q-values of the logged actions.
            next_value: [N]; the values of the states at offset `n_step`.
        """
        num_views = len(self.current_views)
        n_step_return = compute_n_step_return(batch, self.setup.n_step, self.setup.discount)
        next_value = tf.reduce_mean(tf.reshape(next_value, [num_views, -1]), axis=0)
        td_target = tf.stop_gradient(n_step_return.reward + n_step_return.discount * next_value)
        loss_function = keras.losses.huber if self.huber else keras.losses.mean_squared_error
        # Keras averages over the last axis, so add one of size 1. The result is [N, 2].
        td_loss = loss_function(tf.tile(td_target, [num_views])[:, None, None], q_values[..., None])
        mask = tf.tile(n_step_return.mask, [num_views])
        return {
            "critic_loss": Loss(tf.reduce_sum(td_loss, axis=1), mask),
            "q1": Metric(q_values[:, 0]),
            "q2": Metric(q_values[:, 1]),
        }
