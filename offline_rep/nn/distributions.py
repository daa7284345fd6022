"""The action distribution, and the policy head that predicts it."""

import math
from collections.abc import Sequence

import numpy as np
import tensorflow as tf

from offline_rep import actions
from offline_rep.core.specs import ActionSpace
from offline_rep.nn.layers import HIDDEN, make_mlp
from offline_rep.nn.method import Component
from offline_rep.nn.rng import RandomStream

LOG_SCALE_RANGE = (-5.0, 2.0)
_MAX_UNIT_ACTION = 1 - 1e-6  # Keeps atanh finite for actions on the bounds.


class ActionDistribution:
    """A tanh-Gaussian mixture for each continuous dimension, and a softmax for each branch.

    Densities are of the action scaled to [-1, 1], so they do not depend on its units.

    Args:
        space: The action space.
        parameters: [..., count_parameters(space, num_components)]: the means, log scales, branch
            logits and mixture logits. Those of the Gaussians are in component-major order.
        num_components: The number of Gaussians for each continuous dimension.

    Attributes:
        mean: [..., num_components * num_continuous], before the tanh.
        log_scale: The log standard deviations, of the same shape.
        logits: [..., sum(branches)].
        branch_log_probs: One [..., branch size] tensor for each branch.
    """

    def __init__(self, space: ActionSpace, parameters: tf.Tensor, num_components: int = 1):
        self.space = space
        self.num_components = num_components
        self._parameters = parameters
        self.mean, log_scale, self.logits, self._mixture_logits = tf.split(
            parameters, _compute_split_sizes(space, num_components), axis=-1
        )
        self.log_scale = tf.clip_by_value(log_scale, *LOG_SCALE_RANGE)
        if num_components > 1:
            # Offset the mixture means to break symmetry at initialisation.
            self.mean += np.repeat(np.linspace(-1, 1, num_components), space.num_continuous)
        self.branch_log_probs = [
            tf.nn.log_softmax(logits) for logits in actions.split_branches(space, self.logits)
        ]

    @staticmethod
    def count_parameters(space: ActionSpace, num_components: int = 1) -> int:
        """Returns the size of the last axis of `parameters`."""
        return sum(_compute_split_sizes(space, num_components))

    def repeat(self, count: int) -> ActionDistribution:
        """Returns the distribution of `count` independent samples along a new first axis."""
        parameters = tf.stack([self._parameters] * count)
        return ActionDistribution(self.space, parameters, self.num_components)

    def log_prob(self, action: tf.Tensor) -> tf.Tensor:
        """Returns the log probability, [...], of `action`, [..., width]. Leading axes broadcast."""
        unit_action = tf.clip_by_value(
            actions.to_unit(self.space, action), -_MAX_UNIT_ACTION, _MAX_UNIT_ACTION
        )
        return self._compute_log_prob(tf.atanh(unit_action), action)

    def sample(self, random: RandomStream) -> tuple[tf.Tensor, tf.Tensor]:
        """Returns a reparameterised sample, [..., width], and its log probability, [...]."""
        pre_tanh = self._sample_pre_tanh(random)
        action = self._make_action(pre_tanh, self.logits + random.gumbel(tf.shape(self.logits)))
        return action, self._compute_log_prob(pre_tanh, action)

    def mode(self) -> tf.Tensor:
        """Returns [..., width]: the tanh of the likeliest component's mean, and each argmax."""
        if self.num_components == 1:
            return self._make_action(self.mean, self.logits)
        pre_tanh = self._select_component(self.mean, self._mixture_logits)
        return self._make_action(pre_tanh, self.logits)

    def entropy(self, random: RandomStream) -> tf.Tensor:
        """Returns the entropy, [...]. One sample estimates the tanh term and a mixture's term."""
        pre_tanh = self._sample_pre_tanh(random)
        if self.num_components == 1:
            pre_tanh_entropy = self.log_scale + math.log(2 * math.pi * math.e) / 2
        else:
            pre_tanh_entropy = -self._compute_log_density(pre_tanh)
        terms = [
            pre_tanh_entropy + _compute_log_tanh_derivative(pre_tanh),
            *(-tf.exp(log_probs) * log_probs for log_probs in self.branch_log_probs),
        ]
        return tf.reduce_sum(tf.concat(terms, axis=-1), axis=-1)

    def _sample_pre_tanh(self, random: RandomStream) -> tf.Tensor:
        """Samples the Gaussian mixture: [..., num_continuous]."""
        samples = self.mean + tf.exp(self.log_scale) * random.normal(tf.shape(self.mean))
        if self.num_components == 1:
            return samples
        scores = self._mixture_logits + random.gumbel(tf.shape(samples))
        return self._select_component(samples, scores)

    def _split_components(self, values: tf.Tensor) -> tf.Tensor:
        """[..., num_components * num_continuous] -> [..., num_continuous, num_components]."""
        return tf.stack(tf.split(values, self.num_components, axis=-1), axis=-1)

    def _select_component(self, values: tf.Tensor, scores: tf.Tensor) -> tf.Tensor:
        """Returns the value of each dimension's highest-scoring component."""
        mask = tf.one_hot(tf.argmax(self._split_components(scores), axis=-1), self.num_components)
        return tf.reduce_sum(self._split_components(values) * mask, axis=-1)

    def _make_action(self, pre_tanh: tf.Tensor, scores: tf.Tensor) -> tf.Tensor:
        indices = [actions.select_greedy(self.space, scores)] if self.space.branches else []
        return tf.concat([actions.from_unit(self.space, tf.tanh(pre_tanh)), *indices], axis=-1)

    def _compute_log_density(self, pre_tanh: tf.Tensor) -> tf.Tensor:
        """Returns the Gaussian mixture's log density in each dimension: [..., num_continuous]."""
        deviation = tf.concat([pre_tanh] * self.num_components, -1) - self.mean
        z_score = deviation * tf.exp(-self.log_scale)
        log_density = -(z_score**2 + math.log(2 * math.pi)) / 2 - self.log_scale
        if self.num_components == 1:
            return log_density
        log_weights = tf.nn.log_softmax(self._split_components(self._mixture_logits))
        return tf.reduce_logsumexp(log_weights + self._split_components(log_density), axis=-1)

    def _compute_log_prob(self, pre_tanh: tf.Tensor, action: tf.Tensor) -> tf.Tensor:
        branches = zip(self.branch_log_probs, actions.to_one_hots(self.space, action), strict=True)
        terms = [
            self._compute_log_density(pre_tanh) - _compute_log_tanh_derivative(pre_tanh),
            *(log_probs * one_hot for log_probs, one_hot in branches),
        ]
        return tf.reduce_sum(tf.concat(terms, axis=-1), axis=-1)


class Policy(Component):
    """An MLP head that maps features, [N, input_size], to an `ActionDistribution`."""

    def __init__(
        self,
        space: ActionSpace,
        input_size: int,
        hidden: Sequence[int] = HIDDEN,
        num_components: int = 1,
    ):
        self.space = space
        self.num_components = num_components
        output_size = ActionDistribution.count_parameters(space, num_components)
        self.network = make_mlp(input_size, hidden, output_size)

    def __call__(self, features: tf.Tensor) -> ActionDistribution:
        return ActionDistribution(self.space, self.network(features), self.num_components)

    def act(self, features: tf.Tensor, random: RandomStream, greedy: bool) -> tf.Tensor:
        """Returns actions, [N, width]: the mode if `greedy`, and otherwise a sample."""
        distribution = self(features)
        return distribution.mode() if greedy else distribution.sample(random)[0]


def _compute_split_sizes(space: ActionSpace, num_components: int) -> list[int]:
    """Returns the numbers of means, log scales, branch logits and mixture logits."""
    gaussian_count = num_components * space.num_continuous
    mixture_logit_count = gaussian_count if num_components > 1 else 0
    return [gaussian_count, gaussian_count, sum(space.branches), mixture_logit_count]


def _compute_log_tanh_derivative(pre_tanh: tf.Tensor) -> tf.Tensor:
    """Returns log(1 - tanh(pre_tanh)^2), in a form that is finite where tanh saturates."""
    return 2 * (math.log(2) - pre_tanh - tf.nn.softplus(-2 * pre_tanh))
