"""NumPy references for the learners' components. Arrays have N = NUM_VIEWS * B rows."""

import numpy as np
import tensorflow as tf
from scipy import special, stats

from offline_rep.nn.method import View
from offline_rep.targets import TargetUpdate
from tests.support.agents import apply_numpy_mlp, compute_masked_mean
from tests.support.learners import DISCOUNT, N_STEP, NUM_VIEWS


class NumpyBatch:
    """A batch and its features as NumPy arrays.

    Attributes:
        unit_action: [N, num_continuous]; the logged actions' continuous dimensions, in [-1, 1].
        action_indices: [N, len(branches)]; their discrete choices.
    """

    def __init__(self, space, batch, features):
        self.space = space
        self._batch = tf.nest.map_structure(np.asarray, batch)
        self._features = features
        action = np.tile(self._batch.action[:, 0], (NUM_VIEWS, 1)).astype(np.float64)
        self.unit_action, self.action_indices = split_action(space, action)

    def get_features(self, offset=0, target=False, **options):
        target_update = TargetUpdate() if target else None
        views = [View(offset, crop, target_update, **options) for crop in range(NUM_VIEWS)]
        return np.concatenate([self._features[view] for view in views]).astype(np.float64)

    def compute_critic_terms(self, q_values, next_value, huber=None, reward_bonus=0.0):
        """Returns the n-step TD terms for `q_values`, [N, 2], and `next_value`, [N]."""
        batch, td_targets, mask = self._batch, [], []
        for row, bootstrap_value in enumerate(next_value.reshape(NUM_VIEWS, -1).mean(axis=0)):
            reward_sum, discount, step_count = 0.0, 1.0, 0
            for step in range(N_STEP):
                is_terminal = batch.discount[row, step] == 0
                if not (batch.valid[row, step] and (is_terminal or batch.observed[row, step + 1])):
                    break
                reward_sum += discount * (batch.reward[row, step] + reward_bonus)
                discount *= 0.0 if is_terminal else DISCOUNT
                step_count += 1
            td_targets.append(reward_sum + discount * bootstrap_value)
            mask.append(step_count > 0)
        assert 0 < sum(mask) < len(mask)
        td_error = q_values - np.tile(td_targets, NUM_VIEWS)[:, None]
        huber = bool(self.space.branches) if huber is None else huber
        td_loss = special.huber(1, td_error) if huber else td_error**2
        critic_loss = compute_masked_mean(td_loss.sum(axis=1), np.tile(mask, NUM_VIEWS))
        return {"critic_loss": critic_loss, "q1": q_values[:, 0], "q2": q_values[:, 1]}


def split_action(space, action):
    """Returns the continuous dimensions of `action`, scaled to [-1, 1], and its branch indices."""
    low, high = np.array(space.low), np.array(space.high)
    unit_action = 2 * (action[:, : len(low)] - low) / (high - low) - 1
    return unit_action, action[:, len(low) :].astype(int)


def apply_twin_mlp(model, features):
    """Applies a `make_twin_mlp` model: [N, feature_size] -> [N, 2, output_size]."""
    twins = [layer for layer in model.layers if isinstance(layer, tf.keras.Sequential)]
    return np.stack([apply_numpy_mlp(twin, features) for twin in twins], axis=-2)


def apply_state_action_mlp(layer, features, actions):
    """Applies a `StateActionMlp`'s weights as a plain MLP on the concatenated inputs."""
    features = np.broadcast_to(features, (*actions.shape[:-1], features.shape[-1]))
    return apply_numpy_mlp(layer, np.concatenate([features, actions], axis=-1))


def apply_continuous_critic(network, features, unit_action):
    """Applies a `TwinContinuousQ`: [N, feature_size], [..., N, width] -> [..., N, 2]."""
    outputs = [apply_state_action_mlp(twin, features, unit_action) for twin in network.twins]
    return np.concatenate(outputs, axis=-1)


def split_branches(space, scores):
    return np.split(scores, np.cumsum(space.branches)[:-1], axis=-1)


def gather_scores(space, scores, action_indices):
    """Averages over branches: [N, ..., sum(branches)], [N, len(branches)] -> [N, ...]."""
    branches = zip(split_branches(space, scores), action_indices.T, strict=True)
    return np.mean([branch[np.arange(len(branch)), ..., index] for branch, index in branches], 0)


class NumpyDistribution:
    """The reference for `ActionDistribution`, with `parameters` of shape [N, size]."""

    def __init__(self, space, parameters, num_components=1):
        self.space = space
        gaussian_count = num_components * space.num_continuous
        mean, log_scale, self.logits, mixture_logits = np.split(
            parameters, np.cumsum([gaussian_count, gaussian_count, sum(space.branches)]), axis=-1
        )
        shape = (len(parameters), num_components, space.num_continuous)
        self.mean = mean.reshape(shape)
        self.scale = np.exp(log_scale.clip(-5, 2)).reshape(shape)
        self.log_weights = np.zeros(shape)
        if num_components > 1:
            self.mean = self.mean + np.linspace(-1, 1, num_components)[:, None]
            self.log_weights = special.log_softmax(mixture_logits.reshape(shape), axis=1)

    @classmethod
    def from_policy(cls, policy, features):
        return cls(policy.space, apply_numpy_mlp(policy.network, features), policy.num_components)

    def log_prob(self, unit_action, action_indices=None):
        log_prob = self._compute_log_density(np.arctanh(unit_action.clip(-1 + 1e-6, 1 - 1e-6)))
        if self.space.branches:
            branches = split_branches(self.space, self.logits)
            for logits, index in zip(branches, action_indices.T, strict=True):
                log_prob = log_prob + special.log_softmax(logits, -1)[np.arange(len(logits)), index]
        return log_prob

    def sample(self, random, sample_shape=()):
        """Returns an action in [-1, 1] and its log density. It supports only one component."""
        noise = random.normal([*sample_shape, *self.mean[:, 0].shape]).numpy()
        pre_tanh = self.mean[:, 0] + self.scale[:, 0] * noise
        return np.tanh(pre_tanh), self._compute_log_density(pre_tanh)

    def _compute_log_density(self, pre_tanh):
        component_log_densities = stats.norm.logpdf(pre_tanh[..., None, :], self.mean, self.scale)
        log_density = special.logsumexp(self.log_weights + component_log_densities, axis=-2)
        return np.sum(log_density + 2 * np.log(np.cosh(pre_tanh)), axis=-1)
