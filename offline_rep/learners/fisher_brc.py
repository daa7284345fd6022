"""Fisher behaviour-regularised critic (Kostrikov et al. 2021)."""

from collections.abc import Callable, Sequence

import keras
import tensorflow as tf

from offline_rep import actions
from offline_rep.core.batch import Batch
from offline_rep.learners.base import (
    LEARNERS,
    Learner,
    check_action_kind,
    check_hidden_widths,
    resolve_action_rule,
)
from offline_rep.learners.common.cloning import MAX_MIXTURE_COMPONENTS, BehaviorModel
from offline_rep.learners.common.critic import (
    CURRENT_ACTION_STREAM,
    NEXT_ACTION_STREAM,
    QFunction,
    TwinCritic,
)
from offline_rep.learners.common.soft_actor import SoftActor, WeightedActions
from offline_rep.learners.common.views import (
    concat_features,
    make_augmented_views,
    tile_logged_action,
)
from offline_rep.nn.layers import HIDDEN
from offline_rep.nn.method import Features, Loss, MethodSpec, Metric
from offline_rep.nn.rng import RandomStream
from offline_rep.targets import TargetUpdate
from offline_rep.utils.checks import check_integer, check_number

DISCRETE_PENALTY_WEIGHT = 0.5
CONTINUOUS_PENALTY_WEIGHT = 0.1


@LEARNERS.register("fisher_brc")
class FisherBehaviorRegularizedCritic(Learner):
    """Models Q as the behaviour policy's log probability plus a regularised offset.

    The critic predicts the offset, and a penalty keeps it nearly constant across actions. The
    behaviour model is cloned first, on a separate encoder, and then frozen.

    Args:
        penalty_weight: The weight of the offset's squared gradient with respect to a continuous
            action (default 0.1), or of its variance over discrete actions (default 0.5).
        reward_bonus: A constant added to every reward. If episodes can terminate, a positive bonus
            favours longer episodes.
        mixture_components: The behaviour model's number of Gaussians for each continuous dimension.
        hidden: The widths of the hidden layers of every head.
        target_rate: The soft-update coefficient of the target networks. 1 is a hard update.
        target_period: The number of training updates per target update.
        huber: Whether the TD loss is the Huber loss instead of the squared error. By default it is,
            except for continuous actions.
        bilinear: Whether Q is the dot product of a state embedding and an action embedding, whose
            size is the last width in `hidden`. Not for continuous actions.
        initial_temperature: The initial coefficient of the actor's entropy.
        target_entropy: The entropy that the temperature is tuned to maintain. The default is minus
            the number of continuous dimensions, or 0.1 log A for A discrete actions.
        action_rule: How evaluation acts: 'greedy' or 'sample'. The default is 'sample' if the
            action space has a discrete branch, and otherwise 'greedy'.
    """

    def __init__(
        self,
        setup: MethodSpec,
        penalty_weight: float | None = None,
        reward_bonus: float = 0.0,
        mixture_components: int = 5,
        hidden: Sequence[int] = HIDDEN,
        target_rate: float = 0.005,
        target_period: int = 1,
        huber: bool | None = None,
        bilinear: bool = False,
        initial_temperature: float = 0.5,
        target_entropy: float | None = None,
        action_rule: str | None = None,
    ):
        check_action_kind("fisher_brc", setup, "discrete", "continuous")
        self.space = space = setup.action_space
        if penalty_weight is None:
            penalty_weight = (
                DISCRETE_PENALTY_WEIGHT if space.branches else CONTINUOUS_PENALTY_WEIGHT
            )
        check_number("fisher_brc.penalty_weight", penalty_weight, 0.0)
        check_number("fisher_brc.reward_bonus", reward_bonus, -1e6, 1e6)
        check_integer(
            "fisher_brc.mixture_components", mixture_components, 1, MAX_MIXTURE_COMPONENTS
        )
        check_hidden_widths("fisher_brc", hidden)
        self.penalty_weight, self.reward_bonus = penalty_weight, reward_bonus
        self.action_rule = resolve_action_rule("fisher_brc", setup, action_rule)
        target_update = TargetUpdate(target_rate, target_period)
        self.critic = TwinCritic(setup, hidden, target_update, huber, bilinear)
        self.actor = SoftActor(setup, hidden, initial_temperature, target_entropy)
        self.pretrained_method = BehaviorModel(setup, hidden, mixture_components)
        self._next_behavior_views = make_augmented_views(
            setup, setup.n_step, encoder=BehaviorModel.encoder
        )
        self.views = self.critic.views + self.pretrained_method.views + self._next_behavior_views

    def losses(self, batch: Batch, features: Features, random: RandomStream) -> dict[str, Metric]:
        critic, actor = self.critic, self.actor
        next_value = self._estimate_next_value(features, random)

        offset = critic(concat_features(features, critic.current_views))
        log_prior = self._make_log_prior(
            concat_features(features, self.pretrained_method.views), random
        )
        logged_action = tile_logged_action(batch, critic.current_views)
        logged_q = offset.get_q_values(logged_action) + log_prior(logged_action)[:, None]

        proposals = actor.propose_actions(offset.features, random.fork(CURRENT_ACTION_STREAM))
        detached_proposals = WeightedActions(*map(tf.stop_gradient, proposals))
        penalty = self._compute_offset_penalty(offset, detached_proposals)
        proposal_q = offset.get_min_q(proposals.action) + log_prior(proposals.action)

        batch = batch._replace(reward=batch.reward + self.reward_bonus)
        return (
            critic.compute_losses(batch, logged_q, next_value)
            # A nearly constant offset does not train the encoder to separate discrete actions.
            | actor.compute_losses(proposals, proposal_q, trains_encoder=bool(self.space.branches))
            | {"offset_loss": Loss(penalty, weight=self.penalty_weight)}
        )

    def _estimate_next_value(self, features: Features, random: RandomStream) -> tf.Tensor:
        """Returns the expected target Q-value, [N], of the actor's next action."""
        proposals = self.actor.propose_actions(
            concat_features(features, self.critic.next_views), random.fork(NEXT_ACTION_STREAM)
        )
        log_prior = self._make_log_prior(
            concat_features(features, self._next_behavior_views), random
        )
        target_offset = self.critic.make_next_target_q(features).get_min_q(proposals.action)
        return proposals.compute_expectation(target_offset + log_prior(proposals.action))

    def _make_log_prior(
        self, behavior_features: tf.Tensor, random: RandomStream
    ) -> Callable[[tf.Tensor], tf.Tensor]:
        """Returns the behaviour model's term of Q, as a function [..., N, width] -> [..., N]."""
        distribution = self.pretrained_method.policy(tf.stop_gradient(behavior_features))
        # Adding the entropy centres the term on zero, and leaves the fixed point of Q unchanged.
        # Otherwise Q starts well below zero, and early training favours ending the episode.
        baseline = distribution.entropy(random) if self.space.branches else 0.0
        return lambda action: distribution.log_prob(action) + baseline

    def _compute_offset_penalty(self, offset: QFunction, proposals: WeightedActions) -> tf.Tensor:
        """Returns the offset's variance if discrete, or else its squared gradient norm: [N]."""
        if self.space.branches:
            compute_mean = proposals.compute_expectation
            twins = tf.unstack(offset.get_q_values(proposals.action), axis=-1)
            return sum(compute_mean(tf.square(twin - compute_mean(twin))) for twin in twins)
        unit_action = actions.to_unit(self.space, proposals.action[0])
        with tf.GradientTape(persistent=True) as tape:
            tape.watch(unit_action)
            action = actions.from_unit(self.space, unit_action)
            twins = tf.unstack(offset.get_q_values(action), axis=-1)
        gradients = (tape.gradient(twin, unit_action) for twin in twins)
        return sum(tf.reduce_sum(tf.square(gradient), axis=1) for gradient in gradients)

    def act(self, features: tf.Tensor, random: RandomStream, greedy: bool) -> tf.Tensor:
        return self.actor.policy.act(features, random, greedy)

    def get_transferable_heads(self) -> dict[str, keras.layers.Layer]:
        # The critic predicts offsets, which other learners cannot use as Q-values.
        return {"policy": self.actor.policy.network}
