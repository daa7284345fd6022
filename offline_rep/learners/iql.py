"""Implicit Q-learning (Kostrikov et al. 2022)."""

import math
from collections.abc import Sequence

import keras
import tensorflow as tf

from offline_rep.core.batch import Batch
from offline_rep.learners.base import (
    LEARNERS,
    Learner,
    check_action_kind,
    check_hidden_widths,
    resolve_action_rule,
)
from offline_rep.learners.common.critic import TwinCritic
from offline_rep.learners.common.views import (
    concat_features,
    make_augmented_views,
    tile_logged_action,
)
from offline_rep.nn.distributions import Policy
from offline_rep.nn.layers import HIDDEN, make_mlp
from offline_rep.nn.method import Features, Loss, MethodSpec, Metric
from offline_rep.nn.rng import RandomStream
from offline_rep.targets import TargetUpdate
from offline_rep.utils.checks import check_number

MAX_ACTOR_WEIGHT = 100.0


@LEARNERS.register("iql")
class ImplicitQLearning(Learner):
    """Evaluates only logged actions, and extracts a policy by advantage-weighted regression.

    Args:
        expectile: The expectile of the logged actions' Q-values that the state value is fitted to.
            0.5 is their mean, and values near 1 approach their maximum.
        beta: The inverse temperature in the cloning weight, exp(beta * advantage). 0 is plain
            behavioural cloning.
        hidden: The widths of the hidden layers of every head.
        target_rate: The soft-update coefficient of the target networks. 1 is a hard update.
        target_period: The number of training updates per target update.
        huber: Whether the TD loss is the Huber loss instead of the squared error. By default it is,
            except for continuous actions.
        bilinear: Whether Q is the dot product of a state embedding and an action embedding, whose
            size is the last width in `hidden`. Not for continuous actions.
        action_rule: How evaluation acts: 'greedy' or 'sample'.
    """

    def __init__(
        self,
        setup: MethodSpec,
        expectile: float = 0.8,
        beta: float = 3.0,
        hidden: Sequence[int] = HIDDEN,
        target_rate: float = 0.005,
        target_period: int = 1,
        huber: bool | None = None,
        bilinear: bool = False,
        action_rule: str = "greedy",
    ):
        check_action_kind("iql", setup, "discrete", "branched", "continuous")
        check_number("iql.expectile", expectile, 0.001, 0.999)
        check_number("iql.beta", beta, 0.0)
        check_hidden_widths("iql", hidden)
        self.expectile, self.beta = expectile, beta
        self.action_rule = resolve_action_rule("iql", setup, action_rule)
        target_update = TargetUpdate(target_rate, target_period)
        self.critic = TwinCritic(setup, hidden, target_update, huber, bilinear)
        self.value = make_mlp(setup.feature_size, hidden, 1)
        self.policy = Policy(setup.action_space, setup.feature_size, hidden)
        self._current_target_views = make_augmented_views(setup, target=target_update)
        self.views = self.critic.current_views + self.critic.next_views + self._current_target_views
        # Discrete actions often differ too little in value for the critic's features to separate
        # them, so their actor loss also trains the encoder.
        self._actor_loss_heads = None if setup.action_space.branches else ("policy",)

    def losses(self, batch: Batch, features: Features, random: RandomStream) -> dict[str, Metric]:
        critic = self.critic
        current_features = concat_features(features, critic.current_views)
        logged_action = tile_logged_action(batch, critic.current_views)
        value = self.value(current_features)[:, 0]
        next_value = self.value(concat_features(features, critic.next_views))[:, 0]
        target_q = critic.make_target_q(concat_features(features, self._current_target_views))
        advantage = target_q.get_min_q(logged_action) - value
        expectile_weight = tf.where(advantage < 0, 1 - self.expectile, self.expectile)
        log_actor_weight = tf.minimum(self.beta * advantage, math.log(MAX_ACTOR_WEIGHT))
        actor_weight = tf.stop_gradient(tf.exp(log_actor_weight))
        log_prob = self.policy(current_features).log_prob(logged_action)
        logged_q = critic(current_features).get_q_values(logged_action)
        return critic.compute_losses(batch, logged_q, next_value) | {
            "value_loss": Loss(expectile_weight * tf.square(advantage)),
            "actor_loss": Loss(-actor_weight * log_prob, trains=self._actor_loss_heads),
            "value": Metric(value),
            "actor_weight": Metric(actor_weight),
        }

    def act(self, features: tf.Tensor, random: RandomStream, greedy: bool) -> tf.Tensor:
        return self.policy.act(features, random, greedy)

    def get_transferable_heads(self) -> dict[str, keras.layers.Layer]:
        return {"policy": self.policy.network, "critic": self.critic.network}
