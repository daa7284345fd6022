"""Conservative Q-learning (Kumar et al. 2020)."""

import math
from collections.abc import Sequence

import keras
import tensorflow as tf

from offline_rep import actions
from offline_rep.core.batch import Batch
from offline_rep.learners.base import LEARNERS, Learner, check_action_kind, check_hidden_widths
from offline_rep.learners.common.critic import (
    CURRENT_ACTION_STREAM,
    NEXT_ACTION_STREAM,
    QFunction,
    TwinCritic,
)
from offline_rep.learners.common.soft_actor import POLICY_HEAD, SoftActor
from offline_rep.learners.common.views import concat_features, tile_logged_action
from offline_rep.nn.layers import HIDDEN
from offline_rep.nn.method import Features, Loss, MethodSpec, Metric
from offline_rep.nn.rng import RandomStream
from offline_rep.targets import TargetUpdate
from offline_rep.utils.checks import check_integer, check_number

DISCRETE_ALPHA = 4.0
CONTINUOUS_ALPHA = 10.0


@LEARNERS.register("cql")
class ConservativeQLearning(Learner):
    """Q-learning with a penalty on the Q-values of actions that are not in the data.

    Continuous actions add SAC's actor. The arguments from `num_samples` on apply only to them.

    Args:
        alpha: The weight of the conservative penalty. The default is 10 for continuous actions, and
            otherwise 4.
        hidden: The widths of the hidden layers of every head.
        target_rate: The soft-update coefficient of the target networks. 1 is a hard update.
        target_period: The number of training updates per target update.
        huber: Whether the TD loss is the Huber loss instead of the squared error. By default it is,
            except for continuous actions.
        bilinear: Whether Q is the dot product of a state embedding and an action embedding, whose
            size is the last width in `hidden`. Not for continuous actions.
        num_samples: The penalty samples this many uniform actions, and as many from the actor.
        actor_learning_rate: The peak learning rate of the actor.
        initial_temperature: The initial coefficient of the actor's entropy.
        target_entropy: The entropy that the temperature is tuned to maintain. The default is minus
            the number of continuous dimensions.
    """

    def __init__(
        self,
        setup: MethodSpec,
        alpha: float | None = None,
        hidden: Sequence[int] = HIDDEN,
        target_rate: float = 0.005,
        target_period: int = 1,
        huber: bool | None = None,
        bilinear: bool = False,
        num_samples: int = 10,
        actor_learning_rate: float = 1e-4,
        initial_temperature: float = 1.0,
        target_entropy: float | None = None,
    ):
        check_action_kind("cql", setup, "discrete", "branched", "continuous")
        self.space = setup.action_space
        if alpha is None:
            alpha = DISCRETE_ALPHA if self.space.branches else CONTINUOUS_ALPHA
        check_number("cql.alpha", alpha, 0.0)
        check_hidden_widths("cql", hidden)
        check_integer("cql.num_samples", num_samples, 1, 1000)
        check_number("cql.actor_learning_rate", actor_learning_rate, 0.0)
        self.alpha, self.num_samples = alpha, num_samples
        target_update = TargetUpdate(target_rate, target_period)
        self.critic = TwinCritic(setup, hidden, target_update, huber, bilinear)
        self.views = self.critic.views
        if self.space.branches:
            self.action_rules = ("greedy",)
        else:
            self.actor = SoftActor(setup, hidden, initial_temperature, target_entropy)
            self.learning_rates = {POLICY_HEAD: actor_learning_rate}

    def losses(self, batch: Batch, features: Features, random: RandomStream) -> dict[str, Metric]:
        critic = self.critic
        q_function = critic(concat_features(features, critic.current_views))
        if self.space.branches:
            actor_losses = {}
            next_value = critic.compute_double_q(features)
            branches = actions.split_branches(self.space, q_function.table)
            logsumexp_q = tf.reduce_mean([tf.reduce_logsumexp(q, -1) for q in branches], axis=0)
        else:
            actor_losses = self._compute_actor_losses(q_function, random)
            next_value = self._estimate_next_value(features, random)
            logsumexp_q = self._estimate_logsumexp_q(q_function, random)
        logged_q = q_function.get_q_values(tile_logged_action(batch, critic.current_views))
        penalty = tf.reduce_sum(logsumexp_q - logged_q, axis=1)  # [N, 2] -> [N]
        return (
            critic.compute_losses(batch, logged_q, next_value)
            | actor_losses
            | {"cql_loss": Loss(penalty, weight=self.alpha)}
        )

    def _compute_actor_losses(
        self, q_function: QFunction, random: RandomStream
    ) -> dict[str, Metric]:
        proposals = self.actor.propose_actions(
            q_function.features, random.fork(CURRENT_ACTION_STREAM)
        )
        return self.actor.compute_losses(proposals, q_function.get_min_q(proposals.action))

    def _estimate_next_value(self, features: Features, random: RandomStream) -> tf.Tensor:
        """Returns the target Q-value, [N], of the actor's next action, with no entropy term."""
        proposals = self.actor.propose_actions(
            concat_features(features, self.critic.next_views), random.fork(NEXT_ACTION_STREAM)
        )
        next_q = self.critic.make_next_target_q(features).get_min_q(proposals.action)
        return proposals.compute_expectation(next_q)

    def _estimate_logsumexp_q(self, q_function: QFunction, random: RandomStream) -> tf.Tensor:
        """Estimates log(integral of exp(Q)), up to a constant, by importance sampling: [N, 2]."""
        shape = [self.num_samples, q_function.features.shape[0], self.space.width]
        unit_action = random.fork("uniform").uniform(shape, -1.0, 1.0)
        uniform_action = actions.from_unit(self.space, unit_action)
        uniform_log_prob = tf.fill(shape[:2], -self.space.width * math.log(2))
        distribution = self.actor.policy(q_function.features).repeat(self.num_samples)
        policy_action, policy_log_prob = distribution.sample(random.fork("policy"))
        action = tf.stop_gradient(tf.concat([uniform_action, policy_action], axis=0))
        log_prob = tf.stop_gradient(tf.concat([uniform_log_prob, policy_log_prob], axis=0))
        return tf.reduce_logsumexp(q_function.get_q_values(action) - log_prob[..., None], axis=0)

    def act(self, features: tf.Tensor, random: RandomStream, greedy: bool) -> tf.Tensor:
        if self.space.branches:
            return self.critic(features).select_greedy_action()
        return self.actor.policy.act(features, random, greedy)

    def get_transferable_heads(self) -> dict[str, keras.layers.Layer]:
        policy = {} if self.space.branches else {"policy": self.actor.policy.network}
        return policy | {"critic": self.critic.network}
