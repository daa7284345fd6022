"""Double Q-learning (Mnih et al. 2015; van Hasselt et al. 2016), with no offline regulariser."""

from collections.abc import Sequence

import keras
import tensorflow as tf

from offline_rep.core.batch import Batch
from offline_rep.learners.base import LEARNERS, Learner, check_action_kind, check_hidden_widths
from offline_rep.learners.common.critic import TwinCritic
from offline_rep.learners.common.views import concat_features, tile_logged_action
from offline_rep.nn.layers import HIDDEN
from offline_rep.nn.method import Features, MethodSpec, Metric
from offline_rep.nn.rng import RandomStream
from offline_rep.targets import TargetUpdate


@LEARNERS.register("dqn")
class DeepQLearning(Learner):
    """Bootstraps from the greedy next action, whether or not the data contains it.

    Args:
        hidden: The widths of the hidden layers of every head.
        target_rate: The soft-update coefficient of the target networks. 1 is a hard update.
        target_period: The number of training updates per target update.
        huber: Whether the TD loss is the Huber loss instead of the squared error. By default it is.
        bilinear: Whether Q is the dot product of a state embedding and an action embedding, whose
            size is the last width in `hidden`.
    """

    action_rules = ("greedy",)

    def __init__(
        self,
        setup: MethodSpec,
        hidden: Sequence[int] = HIDDEN,
        target_rate: float = 0.005,
        target_period: int = 1,
        huber: bool | None = None,
        bilinear: bool = False,
    ):
        check_action_kind("dqn", setup, "discrete", "branched")
        check_hidden_widths("dqn", hidden)
        target_update = TargetUpdate(target_rate, target_period)
        self.critic = TwinCritic(setup, hidden, target_update, huber, bilinear)
        self.views = self.critic.views

    def losses(self, batch: Batch, features: Features, random: RandomStream) -> dict[str, Metric]:
        critic = self.critic
        q_function = critic(concat_features(features, critic.current_views))
        logged_q = q_function.get_q_values(tile_logged_action(batch, critic.current_views))
        return critic.compute_losses(batch, logged_q, critic.compute_double_q(features))

    def act(self, features: tf.Tensor, random: RandomStream, greedy: bool) -> tf.Tensor:
        return self.critic(features).select_greedy_action()

    def get_transferable_heads(self) -> dict[str, keras.layers.Layer]:
        return {"critic": self.critic.network}
