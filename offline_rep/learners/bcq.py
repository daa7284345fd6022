"""Batch-constrained Q-learning (Fujimoto et al. 2019)."""

from collections.abc import Sequence

import tensorflow as tf

from offline_rep.core.batch import Batch
from offline_rep.learners.base import LEARNERS, Learner, check_action_kind, check_hidden_widths
from offline_rep.learners.common.action_generator import ActionGenerator
from offline_rep.learners.common.critic import (
    CURRENT_ACTION_STREAM,
    NEXT_ACTION_STREAM,
    QFunction,
    TwinCritic,
)
from offline_rep.learners.common.views import concat_features, tile_logged_action
from offline_rep.nn.distributions import ActionDistribution, Policy
from offline_rep.nn.layers import HIDDEN
from offline_rep.nn.method import Features, Loss, MethodSpec, Metric
from offline_rep.nn.rng import RandomStream
from offline_rep.targets import TargetUpdate
from offline_rep.utils.checks import check_number

LOGIT_PENALTY_WEIGHT = 0.01
MIN_Q_WEIGHT = 0.75
NUM_TARGET_CANDIDATES = 10
NUM_ACTING_CANDIDATES = 100


@LEARNERS.register("bcq")
class BatchConstrainedQLearning(Learner):
    """Q-learning that maximises only over actions that are likely under a model of the data.

    Args:
        threshold: A discrete action is allowed if its probability is at least this fraction of the
            likeliest action's. 0 is Q-learning, and 1 is behavioural cloning.
        max_perturbation: The maximum change to a continuous candidate action, scaled to [-1, 1].
        hidden: The widths of the hidden layers of every head.
        target_rate: The soft-update coefficient of the target networks. 1 is a hard update.
        target_period: The number of training updates per target update.
        huber: Whether the TD loss is the Huber loss instead of the squared error. By default it is,
            except for continuous actions.
        bilinear: Whether Q is the dot product of a state embedding and an action embedding, whose
            size is the last width in `hidden`. Not for continuous actions.
    """

    action_rules = ("greedy",)

    def __init__(
        self,
        setup: MethodSpec,
        threshold: float = 0.5,
        max_perturbation: float = 0.05,
        hidden: Sequence[int] = HIDDEN,
        target_rate: float = 0.005,
        target_period: int = 1,
        huber: bool | None = None,
        bilinear: bool = False,
    ):
        check_action_kind("bcq", setup, "discrete", "continuous")
        check_number("bcq.threshold", threshold, 0.0, 1.0)
        check_number("bcq.max_perturbation", max_perturbation, 0.0, 2.0)
        check_hidden_widths("bcq", hidden)
        self.is_discrete = setup.action_space.kind == "discrete"
        self.threshold = threshold
        target_update = TargetUpdate(target_rate, target_period)
        self.critic = TwinCritic(setup, hidden, target_update, huber, bilinear)
        self.views = self.critic.views
        if self.is_discrete:
            self.imitation = Policy(setup.action_space, setup.feature_size, hidden)
        else:
            self.generator = ActionGenerator(setup, hidden, target_update, max_perturbation)

    def losses(self, batch: Batch, features: Features, random: RandomStream) -> dict[str, Metric]:
        critic = self.critic
        q_function = critic(concat_features(features, critic.current_views))
        logged_action = tile_logged_action(batch, critic.current_views)
        if self.is_discrete:
            model_losses = self._compute_imitation_losses(q_function.features, logged_action)
            next_distribution = self.imitation(concat_features(features, critic.next_views))
            next_action_mask = self._compute_action_mask(next_distribution)
            next_value = critic.compute_double_q(features, next_action_mask)
        else:
            model_losses = self._compute_generator_losses(q_function, logged_action, random)
            next_value = self._estimate_next_value(features, random.fork(NEXT_ACTION_STREAM))
        logged_q = q_function.get_q_values(logged_action)
        return critic.compute_losses(batch, logged_q, next_value) | model_losses

    def _compute_action_mask(self, distribution: ActionDistribution) -> tf.Tensor:
        """Returns which discrete actions `threshold` allows: [N, num_actions] bool."""
        max_logit = tf.reduce_max(distribution.logits, axis=1, keepdims=True)
        return tf.exp(distribution.logits - max_logit) >= self.threshold

    def _compute_imitation_losses(
        self, features: tf.Tensor, logged_action: tf.Tensor
    ) -> dict[str, Metric]:
        distribution = self.imitation(features)
        action_mask = self._compute_action_mask(distribution)
        return {
            "imitation_loss": Loss(-distribution.log_prob(logged_action)),
            "logit_loss": Loss(tf.square(distribution.logits), weight=LOGIT_PENALTY_WEIGHT),
            "allowed_actions": Metric(tf.reduce_sum(tf.cast(action_mask, tf.float32), axis=1)),
        }

    def _compute_generator_losses(
        self, q_function: QFunction, logged_action: tf.Tensor, random: RandomStream
    ) -> dict[str, Metric]:
        generator, features = self.generator, q_function.features
        candidate = generator.sample_candidates(features, 1, random.fork(CURRENT_ACTION_STREAM))[0]
        candidate_q = q_function.get_q_values(candidate)[:, 0]
        actor_loss = Loss(-candidate_q, trains=("generator/perturbation",))
        vae_losses = generator.compute_losses(features, logged_action, random.fork("posterior"))
        return vae_losses | {"actor_loss": actor_loss}

    def _estimate_next_value(self, features: Features, random: RandomStream) -> tf.Tensor:
        """Returns the maximum over candidates of a weighted mean of the target twins: [N]."""
        target_q = self.critic.make_next_target_q(features)
        next_features = concat_features(features, self.critic.next_views)
        candidates = self.generator.sample_candidates(
            next_features, NUM_TARGET_CANDIDATES, random, target_q.features
        )
        q_values = target_q.get_q_values(candidates)  # [NUM_TARGET_CANDIDATES, N, 2]
        min_q, max_q = tf.reduce_min(q_values, axis=-1), tf.reduce_max(q_values, axis=-1)
        return tf.reduce_max(MIN_Q_WEIGHT * min_q + (1 - MIN_Q_WEIGHT) * max_q, axis=0)

    def act(self, features: tf.Tensor, random: RandomStream, greedy: bool) -> tf.Tensor:
        q_function = self.critic(features)
        if self.is_discrete:
            action_mask = self._compute_action_mask(self.imitation(features))
            return q_function.select_greedy_action(action_mask)
        candidates = self.generator.sample_candidates(features, NUM_ACTING_CANDIDATES, random)
        best_index = tf.argmax(q_function.get_q_values(candidates)[..., 0], axis=0)
        return tf.gather(tf.transpose(candidates, [1, 0, 2]), best_index, batch_dims=1)
