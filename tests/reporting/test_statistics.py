import numpy as np
import pytest
from rliable import metrics

from offline_rep.reporting import statistics


@pytest.fixture
def scores():
    return np.random.default_rng(0).integers(4, size=(5, 3))


def test_improvement_probability_equals_rliable_and_is_reproducible(scores):
    baseline = np.random.default_rng(1).integers(3, size=(4, 3))
    actual = statistics.estimate_improvement_probability(scores, baseline)
    assert actual.value == pytest.approx(metrics.probability_of_improvement(scores, baseline))
    assert actual.low < actual.value < actual.high
    assert actual == statistics.estimate_improvement_probability(scores, baseline)


def test_performance_profile_is_fraction_above_threshold(scores):
    profile = statistics.estimate_performance_profile(scores, np.array([-1, 1, 3]))
    assert profile.value.tolist() == [1, np.mean(scores > 1), 0]
    assert profile.low[1] < profile.value[1] < profile.high[1]


def test_single_seed_has_no_interval(scores):
    assert statistics.estimate_iqm(scores[:1]).low is None
    assert statistics.estimate_performance_profile(scores[:1], np.array([1])).low is None
