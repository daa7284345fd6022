"""Soft actor-critic (Haarnoja et al. 2018), with no offline regulariser."""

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
from offline_rep.learners.common.critic import CURRENT_ACTION_STREAM, NEXT_ACTION_STREAM, TwinCritic
from offline_rep.learners.common.soft_actor import TEMPERATURE_HEAD, SoftActor
from offline_rep.learners.common.views import concat_features, tile_logged_action
from offline_rep.nn.layers import HIDDEN
from offline_rep.nn.method import Features, MethodSpec, Metric
from offline_rep.nn.rng import RandomStream
from offline_rep.targets import TargetUpdate
from offline_rep.utils.checks import check_number


@LEARNERS.register("sac")
class SoftActorCritic(Learner):
    """Maximises return plus entropy. Expectations over discrete actions are exact.

    Args:
        hidden: The widths of the hidden layers of every head.
        target_rate: The soft-update coefficient of the target networks. 1 is a hard update.
        target_period: The number of training updates per target update.
        huber: Whether the TD loss is the Huber loss instead of the squared error. By default it is,
            except for continuous actions.
        bilinear: Whether Q is the dot product of a state embedding and an action embedding, whose
            size is the last width in `hidden`. Not for continuous actions.
        initial_temperature: The initial coefficient of the policy's entropy.
        target_entropy: The entropy that the temperature is tuned to maintain. The default is minus
            the number of continuous dimensions, or 0.1 log A for A discrete actions.
        temperature_learning_rate: The peak learning rate of the log temperature.
        action_rule: How evaluation acts: 'greedy' or 'sample'. The default is 'sample' if the
            action space has a discrete branch, and otherwise 'greedy'.
    """

    def __init__(
        self,
        setup: MethodSpec,
        hidden: Sequence[int] = HIDDEN,
        target_rate: float = 0.005,
        target_period: int = 1,
        huber: bool | None = None,
        bilinear: bool = False,
        initial_temperature: float = 0.1,
        target_entropy: float | None = None,
        temperature_learning_rate: float = 3e-4,
        action_rule: str | None = None,
    ):
        check_action_kind("sac", setup, "discrete", "continuous")
        check_hidden_widths("sac", hidden)
        check_number("sac.temperature_learning_rate", temperature_learning_rate, 0.0)
        self.action_rule = resolve_action_rule("sac", setup, action_rule)
        target_update = TargetUpdate(target_rate, target_period)
        self.critic = TwinCritic(setup, hidden, target_update, huber, bilinear)
        self.actor = SoftActor(setup, hidden, initial_temperature, target_entropy)
        self.learning_rates = {TEMPERATURE_HEAD: temperature_learning_rate}
        self.views = self.critic.views

    def losses(self, batch: Batch, features: Features, random: RandomStream) -> dict[str, Metric]:
        critic, actor = self.critic, self.actor
        next_proposals = actor.propose_actions(
            concat_features(features, critic.next_views), random.fork(NEXT_ACTION_STREAM)
        )
        next_q = critic.make_next_target_q(features).get_min_q(next_proposals.action)
        next_soft_q = next_q - actor.temperature * next_proposals.log_prob
        next_value = next_proposals.compute_expectation(next_soft_q)

        q_function = critic(concat_features(features, critic.current_views))
        logged_q = q_function.get_q_values(tile_logged_action(batch, critic.current_views))
        critic_losses = critic.compute_losses(batch, logged_q, next_value)

        proposals = actor.propose_actions(q_function.features, random.fork(CURRENT_ACTION_STREAM))
        proposal_q = q_function.get_min_q(proposals.action)
        return critic_losses | actor.compute_losses(proposals, proposal_q)

    def act(self, features: tf.Tensor, random: RandomStream, greedy: bool) -> tf.Tensor:
        return self.actor.policy.act(features, random, greedy)

    def get_transferable_heads(self) -> dict[str, keras.layers.Layer]:
        return {"policy": self.actor.policy.network, "critic": self.critic.network}
