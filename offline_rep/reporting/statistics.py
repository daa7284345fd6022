"""Aggregates over seeds and tasks, with rliable's stratified bootstrap (Agarwal et al. 2021).

Every score matrix is [seeds, tasks]. Seeds are resampled within each task.
"""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
from rliable import library, metrics

BOOTSTRAP_SAMPLES = 2000


class Interval(NamedTuple):
    """A point estimate and its 95% confidence interval, whose bounds are None for a single seed."""

    value: Any
    low: Any = None
    high: Any = None


def estimate_iqm(scores: np.ndarray) -> Interval:
    """Estimates the interquartile mean: that of the middle half of all runs."""
    return _bootstrap(metrics.aggregate_iqm, scores)


def estimate_mean(scores: np.ndarray) -> Interval:
    return _bootstrap(metrics.aggregate_mean, scores)


def estimate_performance_profile(scores: np.ndarray, thresholds: np.ndarray) -> Interval:
    """Estimates the fraction of runs, [N], that score above each of `thresholds`, [N]."""

    # rliable's default loops over the thresholds in Python, which doubles a report's time.
    def compute_fractions(sample: np.ndarray, thresholds: np.ndarray) -> np.ndarray:
        return np.mean(sample.reshape(-1, 1) > thresholds, axis=0)

    if len(scores) < 2:
        return Interval(compute_fractions(scores, thresholds))
    with _fix_global_seed():
        profiles, bounds = library.create_performance_profile(
            {"": scores}, thresholds, custom_profile_func=compute_fractions, reps=BOOTSTRAP_SAMPLES
        )
    return Interval(profiles[""], *bounds[""])


def estimate_improvement_probability(scores: np.ndarray, baseline_scores: np.ndarray) -> Interval:
    """Estimates P(a run beats a baseline run on a random task). A tie counts as half."""

    # Equal to rliable's function, which runs a full Mann-Whitney test for each task and sample.
    def compute_probability(sample: np.ndarray, baseline_sample: np.ndarray) -> float:
        return np.mean(np.sign(sample[:, None] - baseline_sample) + 1) / 2

    return _bootstrap(compute_probability, scores, baseline_scores)


def _bootstrap(statistic: Callable[..., float], *scores: np.ndarray) -> Interval:
    value = statistic(*scores)
    if min(map(len, scores)) < 2:
        return Interval(value)
    with _fix_global_seed():
        _, bounds = library.get_interval_estimates(
            {"": scores[0] if len(scores) == 1 else scores},
            lambda *samples: np.atleast_1d(statistic(*samples)),
            reps=BOOTSTRAP_SAMPLES,
        )
    return Interval(value, *bounds[""].ravel())


@contextlib.contextmanager
def _fix_global_seed() -> Iterator[None]:
    """rliable resamples with NumPy's global generator, whatever its `random_state`."""
    state = np.random.get_state()
    np.random.seed(0)
    try:
        yield
    finally:
        np.random.set_state(state)
