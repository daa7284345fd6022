"""SAC's actor and temperature (Haarnoja et al. 2018), which CQL and Fisher-BRC also use."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import tensorflow as tf

from offline_rep.nn.distributions import Policy
from offline_rep.nn.method import Component, Loss, MethodSpec, Metric
from offline_rep.nn.rng import RandomStream
from offline_rep.utils.checks import check_number

# The paths of the heads, in a learner whose `actor` attribute is a `SoftActor`.
POLICY_HEAD = "actor/policy"
TEMPERATURE_HEAD = "actor/log_temperature"

# The default target entropy of discrete actions, as a fraction of the maximum. A higher target
# would force a policy that acts by sampling to take bad actions.
_DISCRETE_ENTROPY_FRACTION = 0.1


class WeightedActions(NamedTuple):
    """M actions in each of N states, weighted so that sums are expectations under a policy."""

    action: tf.Tensor  # [M, N, width]
    log_prob: tf.Tensor  # [M, N]
    weight: tf.Tensor  # [M, N]

    def compute_expectation(self, values: tf.Tensor) -> tf.Tensor:
        """Returns the expectation of `values` over the actions: [M, N] -> [N]."""
        return tf.reduce_sum(self.weight * values, axis=0)


class SoftActor(Component):
    """A policy that maximises Q plus entropy, with a temperature tuned to a target entropy."""

    def __init__(
        self,
        setup: MethodSpec,
        hidden: Sequence[int],
        initial_temperature: float,
        target_entropy: float | None,
    ):
        self.space = space = setup.action_space
        max_discrete_entropy = math.log(math.prod(space.branches))
        if target_entropy is None:
            target_entropy = (
                _DISCRETE_ENTROPY_FRACTION * max_discrete_entropy - space.num_continuous
            )
        # With a target above the uniform policy's entropy, the temperature would diverge.
        max_entropy = max_discrete_entropy + space.num_continuous * math.log(2)
        check_number("target_entropy", target_entropy, 0.0 if space.branches else -1e6, max_entropy)
        check_number("initial_temperature", initial_temperature, 1e-9, 1e9)
        self.target_entropy = target_entropy
        self.policy = Policy(space, setup.feature_size, hidden)
        self.log_temperature = tf.Variable(math.log(initial_temperature))

    @property
    def temperature(self) -> tf.Tensor:
        """The coefficient of the entropy, a scalar."""
        return tf.exp(self.log_temperature)

    def propose_actions(self, features: tf.Tensor, random: RandomStream) -> WeightedActions:
        """Returns every discrete action, or one reparameterised continuous sample, for each state.

        `features` is [N, feature_size].
        """
        distribution = self.policy(features)
        if self.space.branches:
            log_prob = tf.transpose(distribution.branch_log_probs[0])
            indices = tf.range(self.space.branches[0], dtype=tf.float32)[:, None, None]
            action = tf.tile(indices, [1, features.shape[0], 1])
            return WeightedActions(action, log_prob, tf.exp(log_prob))
        action, log_prob = distribution.sample(random)
        return WeightedActions(action[None], log_prob[None], tf.ones_like(log_prob[None]))

    def compute_losses(
        self, proposals: WeightedActions, q_values: tf.Tensor, trains_encoder: bool = False
    ) -> dict[str, Metric]:
        """Returns the actor's and the temperature's losses. Neither trains the critic.

        Args:
            proposals: The result of `propose_actions`.
            q_values: [M, N]; the Q-values of `proposals`.
            trains_encoder: Whether the actor's loss also trains the encoder. This stops the
                gradient through `q_values`, so it is valid only for discrete actions.
        """
        if trains_encoder:
            q_values = tf.stop_gradient(q_values)
        entropy = proposals.compute_expectation(-proposals.log_prob)
        expected_q = proposals.compute_expectation(q_values)
        soft_value = expected_q + tf.stop_gradient(self.temperature) * entropy
        excess_entropy = entropy - self.target_entropy
        return {
            "actor_loss": Loss(-soft_value, trains=None if trains_encoder else (POLICY_HEAD,)),
            "temperature_loss": Loss(self.temperature * excess_entropy, trains=(TEMPERATURE_HEAD,)),
            "temperature": Metric(self.temperature),
            "entropy": Metric(entropy),
        }
