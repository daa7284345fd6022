import itertools

import gin
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from offline_rep.core.sampling_strategies import PADDING, Prioritized, SegmentPairs, Uniform
from offline_rep.core.transitions import TransitionTable
from offline_rep.utils.errors import InputError
from tests.support.agents import make_random_dataset, make_small_agent, train_agent

deterministic = settings(max_examples=30, deadline=None, derandomize=True)


def make_transition_table(lengths, rewards=None, levels=None):
    length = np.array(lengths)
    reward = np.zeros(length.sum()) if rewards is None else rewards
    level = np.zeros_like(length) if levels is None else np.array(levels)
    action = np.zeros((length.sum(), 1), np.float32)
    return TransitionTable(
        action, np.array(reward, np.float32), length, length + 1, length > 2, level
    )


@deterministic
@given(st.lists(st.integers(1, 6), min_size=1, max_size=5), st.integers(1, 8))
def test_priorities_sum_absolute_rewards_within_episode(lengths, num_steps):
    steps = make_transition_table(lengths, np.random.default_rng(0).normal(size=sum(lengths)))
    expected = []
    for rewards in np.split(np.abs(steps.reward, dtype=float), steps.first_step[1:]):
        for time in range(len(rewards)):
            window = rewards[time : time + num_steps]
            expected.append(1 + 3 * (window @ 0.9 ** np.arange(len(window))) ** 0.5)
    strategy = Prioritized(strength=3, exponent=0.5, num_steps=num_steps, discount=0.9)
    np.testing.assert_allclose(strategy.compute_priorities(steps), expected)


def test_prioritized_batches_match_sampling_without_replacement():
    priorities = np.array([1, 9, 2, 5, 1])
    sample_rows = Prioritized().prepare(make_transition_table([5], 1 - priorities))
    expected = np.zeros(5)
    for rows in map(list, itertools.permutations(range(5), 3)):
        weights = priorities[rows]
        expected[rows] += np.prod(weights / (priorities.sum() - np.cumsum(weights) + weights))
    generator = np.random.default_rng(0)
    batches = np.array([sample_rows(generator, 3) for _ in range(3000)])
    np.testing.assert_allclose(np.bincount(batches.ravel()) / 3000, expected, atol=0.03)
    frequencies = np.bincount(sample_rows(generator, 20_000)) / 20_000
    np.testing.assert_allclose(frequencies, priorities / priorities.sum(), atol=0.015)


@pytest.mark.parametrize("batch_size", [1, 50, 200])
def test_prioritized_rows_are_distinct_for_extreme_rewards(batch_size):
    rewards = np.zeros(200)
    rewards[::20] = np.logspace(0, 36, 10)
    rows = Prioritized().prepare(make_transition_table([200], rewards))(
        np.random.default_rng(0), batch_size
    )
    assert len(rows) == len(set(rows) & set(range(200))) == batch_size
    assert 180 in rows


def test_objective_sampling_does_not_affect_learner_batch():
    gin.parse_config("Agent.objective_sampling = @prioritized()\nprioritized.strength = 10")
    dataset = make_random_dataset()
    agent = make_small_agent(dataset, learner="bc", objective="cssc")
    assert agent.window().sampling == Uniform()
    assert agent.window().auxiliary_specs["cssc"].sampling.strength == 10
    assert train_agent(agent, dataset, 1, 16)["cssc/loss"] > 0


def test_prioritized_rejects_negative_strength():
    with pytest.raises(InputError, match=r"prioritized\.strength"):
        Prioritized(strength=-1)


@deterministic
@given(st.lists(st.tuples(st.integers(1, 6), st.integers(5, 7)), min_size=1, max_size=5))
def test_segment_pairs_are_consecutive_padded_and_from_different_levels(episodes):
    lengths, levels = zip(*episodes, strict=True)
    steps = make_transition_table(lengths, levels=levels)
    rows = SegmentPairs(4).prepare(steps)(np.random.default_rng(0), 8003).reshape(1000, 2, 4)
    for segment in np.unique(rows.reshape(-1, 4), axis=0):
        episode_rows = np.flatnonzero(steps.episode == steps.episode[segment[0]])
        assert list(segment) == [*episode_rows[episode_rows >= segment[0]], *[PADDING] * 3][:4]
    episode = steps.episode[rows[:, :, 0]]
    group = steps.level[episode] if len(set(levels)) > 1 else episode
    assert len(episodes) == 1 or (group[:, 0] != group[:, 1]).all()
    assert set(rows[:, 0, 0]) == set(rows[:, 1, 0]) == set(range(len(steps)))


def test_segment_pairs_give_one_pair_for_small_batch():
    sample_rows = SegmentPairs(4).prepare(make_transition_table([9]))
    assert len(sample_rows(np.random.default_rng(0), 1)) == 8
