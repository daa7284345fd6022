import itertools

import numpy as np
import pytest
import tensorflow as tf
from scipy import special

from offline_rep.nn.distributions import ActionDistribution
from offline_rep.nn.rng import RandomStream
from tests.support.agents import SPACES
from tests.support.learner_references import NumpyDistribution, split_action

NUM_SAMPLES = 20_000


def make_random_parameters(space, num_components, row_count=1):
    shape = (row_count, ActionDistribution.count_parameters(space, num_components))
    return np.random.default_rng(0).normal(-0.3, 0.5, shape).astype(np.float32)


@pytest.mark.parametrize("num_components", [1, 3])
@pytest.mark.parametrize("kind", SPACES)
def test_log_prob_matches_numpy(kind, num_components):
    space = SPACES[kind]
    parameters = make_random_parameters(space, num_components, 50)
    action = space.sample(np.random.default_rng(1), 50)
    np.testing.assert_allclose(
        ActionDistribution(space, parameters, num_components).log_prob(tf.constant(action)),
        NumpyDistribution(space, parameters, num_components).log_prob(*split_action(space, action)),
        rtol=1e-3,
        atol=1e-4,
    )


@pytest.mark.parametrize("num_components", [1, 3])
def test_samples_and_entropy_match_integrated_density(num_components):
    space = SPACES["hybrid"]  # One dimension in [-2, 2], and one branch of three choices.
    parameters = make_random_parameters(space, num_components)
    distribution = ActionDistribution(space, parameters, num_components)
    bin_centers = np.linspace(-1, 1, 8001)[1::2]
    bin_width = bin_centers[1] - bin_centers[0]
    grid = tf.constant(list(itertools.product(range(3), 2 * bin_centers)), tf.float32)
    density = np.exp(distribution.log_prob(grid[:, None, ::-1])).reshape(3, -1)  # [choice, bin]
    assert density.sum() * bin_width == pytest.approx(1, abs=2e-3)

    repeated = distribution.repeat(NUM_SAMPLES)
    action, log_prob = (values.numpy()[:, 0] for values in repeated.sample(RandomStream(0)))
    cdf = np.cumsum(density.sum(axis=0)) * bin_width
    quantiles = np.interp(np.sort(action[:, 0] / 2), bin_centers, cdf)
    distance = np.abs(quantiles - (np.arange(NUM_SAMPLES) + 0.5) / NUM_SAMPLES).max()
    assert distance + 0.5 / NUM_SAMPLES < 1.62 / np.sqrt(NUM_SAMPLES)  # Kolmogorov-Smirnov, at 1%.
    frequencies = np.bincount(action[:, 1].astype(int)) / NUM_SAMPLES
    np.testing.assert_allclose(frequencies, density.sum(axis=1) * bin_width, atol=0.015)
    np.testing.assert_allclose(log_prob, distribution.log_prob(action[:, None])[:, 0], atol=0.02)
    entropy = special.entr(density).sum() * bin_width
    assert np.mean(repeated.entropy(RandomStream(1))) == pytest.approx(entropy, abs=0.02)


def test_mode_uses_likeliest_component_of_each_dimension():
    means, log_scales, mixture_logits = [0.5, 0.2, -0.3, -0.1], [0] * 4, [2, 0, 0, 2]
    parameters = tf.constant([means + log_scales + mixture_logits])
    mode = ActionDistribution(SPACES["continuous"], parameters, num_components=2).mode()
    np.testing.assert_allclose(mode, [[np.tanh(0.5 - 1), 2 + 2 * np.tanh(-0.1 + 1)]], rtol=1e-5)


@pytest.mark.parametrize("num_components", [1, 3])
def test_log_prob_is_finite_for_extreme_parameters_and_boundary_actions(num_components):
    space = SPACES["continuous"]
    parameters = tf.constant(100 * make_random_parameters(space, num_components, 20))
    with tf.GradientTape() as tape:
        tape.watch(parameters)
        distribution = ActionDistribution(space, parameters, num_components)
        action, log_prob = distribution.sample(RandomStream(0))
        total = log_prob + distribution.log_prob(tf.constant([[-1.0, 4.0]]))
    assert np.isfinite(total).all() and np.isfinite(tape.gradient(total, parameters)).all()
    assert (action.numpy() >= space.low).all() and (action.numpy() <= space.high).all()
