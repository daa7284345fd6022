"""Proximal policy optimisation (Schulman et al. 2017)."""

import math
from collections.abc import Sequence

import keras
import tensorflow as tf

from offline_rep.core.batch import Batch
from offline_rep.learners.base import (
    DEMONSTRATIONS,
    LEARNERS,
    OnPolicyLearner,
    PolicyOutput,
    check_hidden_widths,
)
from offline_rep.learners.common.recurrent_core import RecurrentCore
from offline_rep.nn.distributions import Policy
from offline_rep.nn.layers import make_mlp
from offline_rep.nn.method import Features, Loss, MethodSpec, Metric, View
from offline_rep.nn.rng import RandomStream
from offline_rep.utils.checks import check_integer, check_number
from offline_rep.utils.errors import InputError

DEMONSTRATION_VIEW = View(batch=DEMONSTRATIONS)
RECURRENT_STATE_KEY = "memory"  # The annotation that holds the recurrent state before each step.


@LEARNERS.register("ppo")
class ProximalPolicyOptimization(OnPolicyLearner):
    """An on-policy actor-critic with a clipped surrogate objective. It trains only online.

    A batch's annotations are the extras of `compute_policy_output`, plus `advantage` and `first`.

    Args:
        clip_range: The objective clips the probability ratio to within this distance of 1.
        value_clip_range: The value loss clips the value to within this distance of its value during
            the rollout. None disables that clipping.
        value_weight: The weight of the value loss.
        entropy_weight: The weight of the entropy bonus.
        gae_lambda: The lambda of generalised advantage estimation.
        normalize_advantages: Whether to standardise the advantages in each minibatch.
        hidden: The widths of the hidden layers of the policy and value heads.
        recurrent_size: The size of a GRU between the encoder and the heads, or 0 for no GRU.
        unroll_length: The length of the sequences on which the GRU is trained. `train_online` sets
            it to `rollout_length` by default.
        cloning_weight: The weight of a behavioural cloning loss on `demonstrations`.
    """

    action_rule = "sample"
    augmented = False  # Otherwise probability ratios would differ from 1 before any update.

    def __init__(
        self,
        setup: MethodSpec,
        clip_range: float = 0.2,
        value_clip_range: float | None = None,
        value_weight: float = 0.5,
        entropy_weight: float = 0.01,
        gae_lambda: float = 0.95,
        normalize_advantages: bool = True,
        hidden: Sequence[int] = (),
        recurrent_size: int = 0,
        unroll_length: int = 1,
        cloning_weight: float = 0.0,
    ):
        self.value_clip_range = math.inf if value_clip_range is None else value_clip_range
        check_number("ppo.clip_range", clip_range, 0.0)
        check_number("ppo.value_clip_range", self.value_clip_range, 0.0)
        check_number("ppo.value_weight", value_weight, 0.0)
        check_number("ppo.entropy_weight", entropy_weight, 0.0)
        check_number("ppo.gae_lambda", gae_lambda, 0.0, 1.0)
        check_hidden_widths("ppo", hidden)
        check_integer("ppo.recurrent_size", recurrent_size, 0, 8192)
        check_integer("ppo.unroll_length", unroll_length, 1)
        check_number("ppo.cloning_weight", cloning_weight, 0.0)
        if recurrent_size and cloning_weight:
            raise InputError(
                f"A recurrent policy (ppo.recurrent_size = {recurrent_size}) cannot clone "
                f"demonstrations (ppo.cloning_weight = {cloning_weight}), since they have no "
                "recurrent states."
            )
        self.clip_range, self.gae_lambda = clip_range, gae_lambda
        self.value_weight, self.entropy_weight = value_weight, entropy_weight
        self.normalize_advantages, self.cloning_weight = normalize_advantages, cloning_weight
        head_input_size = recurrent_size or setup.feature_size
        self.policy = Policy(setup.action_space, head_input_size, hidden)
        self.value = make_mlp(head_input_size, hidden, 1)
        if recurrent_size:
            self.recurrence = RecurrentCore(setup, recurrent_size)
            self.recurrent_state_size = self.recurrence.state_size
            self.unroll_length = unroll_length
        if cloning_weight:
            self.views = (View(), DEMONSTRATION_VIEW)

    def losses(self, batch: Batch, features: Features, random: RandomStream) -> dict[str, Metric]:
        annotations, head_inputs = batch.annotations, features[View()]
        if self.recurrent_state_size:
            head_inputs = self.recurrence.unroll_sequence(
                head_inputs,
                annotations[RECURRENT_STATE_KEY],
                annotations["first"],
                self.unroll_length,
            )
        distribution = self.policy(head_inputs)
        log_ratio = distribution.log_prob(batch.action[:, 0]) - annotations["log_prob"]
        ratio = tf.exp(log_ratio)
        clipped_ratio = tf.clip_by_value(ratio, 1 - self.clip_range, 1 + self.clip_range)
        advantage = annotations["advantage"]
        if self.normalize_advantages:
            advantage -= tf.reduce_mean(advantage)
            advantage /= tf.math.reduce_std(advantage) + 1e-8
        value_error = self._compute_value_error(self.value(head_inputs)[:, 0], annotations)
        terms = {
            "policy_loss": Loss(-tf.minimum(ratio * advantage, clipped_ratio * advantage)),
            "value_loss": Loss(value_error / 2, weight=self.value_weight),
            "entropy": Loss(distribution.entropy(random), weight=-self.entropy_weight),
            "approximate_kl": Metric(ratio - 1 - log_ratio),
            "clip_fraction": Metric(tf.cast(ratio != clipped_ratio, tf.float32)),
        }
        if self.cloning_weight:
            demonstrated_action = batch.auxiliary_batches[DEMONSTRATIONS].action[:, 0]
            log_prob = self.policy(features[DEMONSTRATION_VIEW]).log_prob(demonstrated_action)
            terms["cloning_loss"] = Loss(-log_prob, weight=self.cloning_weight)
        return terms

    def _compute_value_error(
        self, value: tf.Tensor, annotations: dict[str, tf.Tensor]
    ) -> tf.Tensor:
        """Returns the larger of the squared errors of `value`, [B], and of its clipped version."""
        # The return is the old value plus the advantage, so the change's target is the advantage.
        change, advantage = value - annotations[self.VALUE_KEY], annotations["advantage"]
        clipped_change = tf.clip_by_value(change, -self.value_clip_range, self.value_clip_range)
        return tf.maximum(tf.square(change - advantage), tf.square(clipped_change - advantage))

    def compute_policy_output(
        self,
        features: tf.Tensor,
        recurrent_state: tf.Tensor | None,
        random: RandomStream,
        greedy: bool,
    ) -> PolicyOutput:
        head_inputs = features
        if recurrent_state is not None:
            head_inputs = self.recurrence.step(features, recurrent_state)
        distribution = self.policy(head_inputs)
        action = distribution.mode() if greedy else distribution.sample(random)[0]
        extras = {
            # Recomputed as in `losses`, since `sample` gives another value where tanh saturates.
            "log_prob": distribution.log_prob(action),
            self.VALUE_KEY: self.value(head_inputs)[:, 0],
        }
        if recurrent_state is None:
            return PolicyOutput(action, None, extras)
        next_state = self.recurrence.pack_state(head_inputs, action)
        return PolicyOutput(action, next_state, extras | {RECURRENT_STATE_KEY: recurrent_state})

    def get_transferable_heads(self) -> dict[str, keras.layers.Layer]:
        heads = {"policy": self.policy.network, "value": self.value}
        if self.recurrent_state_size:
            heads["recurrence"] = self.recurrence.cell
        return heads
