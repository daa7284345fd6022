import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given, settings
from hypothesis import strategies as st

from offline_rep.core.batch import SequenceSpec
from offline_rep.data.dataset import Dataset
from offline_rep.data.prefetch import sample_batches
from offline_rep.data.sampler import Sampler, gather_sequences
from offline_rep.nn.returns import compute_gae, compute_n_step_return
from tests.support.agents import SPACES, make_random_dataset, make_random_episodes

deterministic = settings(max_examples=25, deadline=None, derandomize=True, database=None)
seeds = st.integers(0, 1000)


def gather_all_windows(seed, sequence_spec):
    """Returns each transition's episode and time, and the batch of windows that start there."""
    episodes = make_random_episodes(SPACES["hybrid"], seed=seed)
    dataset = Dataset.from_episodes(episodes, SPACES["hybrid"])
    starts = [(episode, time) for episode in episodes for time in range(len(episode))]
    return starts, gather_sequences(dataset, np.arange(len(starts)), sequence_spec)


@deterministic
@given(seeds, st.integers(1, 6), st.integers(1, 3))
def test_window_is_padded_at_episode_boundaries(seed, length, frame_stack):
    starts, batch = gather_all_windows(
        seed, SequenceSpec(length, tuple(range(length + 1)), frame_stack)
    )
    for row, (episode, start) in enumerate(starts):
        frames = episode.observations["observation"]
        for offset in range(length + 1):
            time = start + offset
            newest = min(time, len(frames) - 1)
            expected = frames[np.arange(newest - frame_stack + 1, newest + 1).clip(min=0)]
            assert np.array_equal(batch.observation[offset]["observation"][row], np.ravel(expected))
            assert batch.observed[row, offset] == (time < len(frames))
            if offset < length:
                is_valid = time < len(episode)
                is_terminal = episode.terminated and time == len(episode) - 1
                assert batch.valid[row, offset] == is_valid
                assert batch.discount[row, offset] == (is_valid and not is_terminal)
                assert batch.reward[row, offset] == (episode.rewards[time] if is_valid else 0)
                assert np.all(
                    batch.action[row, offset] == (episode.actions[time] if is_valid else 0)
                )


@deterministic
@given(seeds, st.integers(1, 6), st.integers(0, 2), st.floats(0.1, 1.0))
def test_n_step_targets_match_reference_loop(seed, num_steps, extra_steps, discount):
    starts, batch = gather_all_windows(seed, SequenceSpec(num_steps + extra_steps, (num_steps,)))
    n_step_return = compute_n_step_return(
        tf.nest.map_structure(tf.constant, batch), num_steps, discount
    )
    value = batch.observation[num_steps]["observation"].sum(axis=1)
    targets, mask = (
        (n_step_return.reward + n_step_return.discount * value).numpy(),
        n_step_return.mask.numpy(),
    )
    for row, (episode, start) in enumerate(starts):
        frames = episode.observations["observation"]
        # A truncated episode's last step is usable only if the frame after it is known.
        stop = min(start + num_steps, len(episode) if episode.terminated else len(frames) - 1)
        expected = 0.0 if episode.terminated and stop == len(episode) else frames[stop].sum()
        for reward in reversed(episode.rewards[start:stop]):
            expected = reward + discount * expected
        assert mask[row] == (stop > start)
        if stop > start:
            assert targets[row] == pytest.approx(expected, abs=1e-4)


@deterministic
@given(seeds, st.integers(1, 8))
def test_gae_is_discounted_sum_of_td_errors(seed, length):
    generator = np.random.default_rng(seed)
    td_errors, done = generator.normal(size=(3, length)), generator.random((3, length)) < 0.3
    advantages = compute_gae(td_errors, done, 0.6)
    for env_id, time in np.ndindex(3, length):
        count = np.append(done[env_id, time:-1], True).argmax() + 1
        expected = td_errors[env_id, time : time + count] @ 0.6 ** np.arange(count)
        assert advantages[env_id, time] == pytest.approx(expected)


def test_uniform_sampling_covers_transitions_equally():
    dataset = make_random_dataset()
    rewards = Sampler(dataset, SequenceSpec(3, ()), 60_000)(0).reward[:, 0]
    values, counts = np.unique(rewards, return_counts=True)
    np.testing.assert_array_equal(values, np.sort(dataset.steps.reward))
    np.testing.assert_allclose(counts, counts.mean(), rtol=0.15)


def test_batch_depends_only_on_seed_and_index():
    dataset = make_random_dataset(shape=(4, 4, 3))
    batches = sample_batches(dataset, SequenceSpec(), 8, seed=1)
    first, _, third = (next(batches) for _ in range(3))
    resumed = next(sample_batches(dataset, SequenceSpec(), 8, seed=1, start=2))
    tf.nest.map_structure(np.testing.assert_array_equal, resumed, third)
    assert resumed.observation[0]["observation"].dtype == tf.uint8
    assert not np.array_equal(first.reward, third.reward)
    reseeded = next(sample_batches(dataset, SequenceSpec(), 8, seed=2))
    assert not np.array_equal(first.reward, reseeded.reward)
