"""GSF's quantile labels."""

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given, settings
from hypothesis import strategies as st

from offline_rep.objectives.gsf.labels import RunningQuantiles, compute_exact_labels


def compute_reference_label(score, population, num_bins):
    """Repeats each score `num_bins` times, so that the sorted scores divide evenly into bins."""
    bins = np.repeat(np.sort(population), num_bins).reshape(num_bins, -1)
    return (bins == score).sum(axis=1) / (bins == score).sum()


@settings(max_examples=40, deadline=None, derandomize=True)
@given(
    st.lists(st.tuples(st.integers(-3, 6), st.integers(0, 3)), min_size=1, max_size=40),
    st.integers(2, 7),
)
def test_exact_labels_fill_bins_equally_per_level_with_ties(rows, num_bins):
    score, level = np.array(rows).T
    labels = compute_exact_labels(score.astype(np.float32), level, num_bins)
    expected = [
        compute_reference_label(value, score[level == index], num_bins) for value, index in rows
    ]
    np.testing.assert_allclose(labels, expected, atol=1e-6)
    for index in set(level):
        np.testing.assert_allclose(labels[level == index].mean(axis=0), 1 / num_bins, atol=1e-6)


def test_exact_labels_are_one_hot_for_distinct_scores():
    labels = compute_exact_labels(np.array([0.3, 900, 0.1, 700, 0.2, 800]), np.array([0, 1] * 3), 3)
    np.testing.assert_array_equal(labels, np.eye(3)[[2, 2, 0, 0, 1, 1]])


@pytest.mark.parametrize("jit_compile", [False, True], ids=["graph", "xla"])
def test_running_labels_rank_among_batch_and_buffered_scores(jit_compile):
    generator = np.random.default_rng(0)
    quantiles = RunningQuantiles(num_levels=4, num_bins=3, buffer_size=5)
    compute_labels = tf.function(quantiles, jit_compile=jit_compile, autograph=False)
    history = [[] for _ in range(4)]
    for _ in range(8):
        level = generator.choice(4, 12, p=[0.7, 0.2, 0.1, 0]).astype(np.int32)
        score = generator.integers(6, size=12).astype(np.float32)
        mask = generator.random(12) < 0.85
        labels = compute_labels(score, level, mask.astype(np.float32)).numpy()
        assert np.isfinite(labels).all()
        for index, past_scores in enumerate(history):
            rows = mask & (level == index)
            for value, actual in zip(score[rows], labels[rows], strict=True):
                expected = compute_reference_label(value, [*past_scores[-5:], *score[rows]], 3)
                np.testing.assert_allclose(actual, expected, atol=1e-6)
            past_scores.extend(score[rows][:5])


def test_running_labels_converge_with_about_one_row_per_level():
    generator = np.random.default_rng(0)
    compute_labels = tf.function(RunningQuantiles(num_levels=200, num_bins=5), autograph=False)
    scales = np.logspace(-3, 3, 200)
    for _ in range(120):
        level, rank = generator.integers(200, size=256, dtype=np.int32), generator.random(256)
        score = (scales[level] * (rank**3 + level % 3)).astype(np.float32)
        labels = compute_labels(score, level, np.ones(256, np.float32)).numpy()
    assert labels[np.arange(256), (5 * rank).astype(int)].mean() > 0.8
