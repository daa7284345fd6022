import contextlib

import numpy as np
import pytest
import tensorflow as tf
from tf_agents.replay_buffers import TFUniformReplayBuffer
from tf_agents.trajectories import Trajectory

from offline_rep import sample_reverb_batches
from offline_rep.agent.adapters import as_batch
from offline_rep.agent.agent import Agent
from offline_rep.core.specs import ActionSpace, DataSpec, Field
from offline_rep.utils.errors import InputError
from tests.support.python311 import call_python311

SPEC = DataSpec({"observation": Field((1,), "float32")}, ActionSpace.discrete(2))
FIRST, MID, LAST = range(3)
# A terminated episode, then one that timed out, as a TF-Agents driver records them.
ROWS = Trajectory(
    step_type=np.int32([FIRST, MID, LAST, FIRST, LAST, FIRST]),
    observation=np.float32([[10], [11], [12], [20], [21], [30]]),
    action=np.int64([1, 0, 1, 1, 1, 0]),
    policy_info=(),
    next_step_type=np.int32([MID, LAST, FIRST, LAST, FIRST, MID]),
    reward=np.float32([1, 2, 0, 3, 0, 4]),
    discount=np.float32([1, 0, 1, 1, 1, 1]),
)


def test_trajectory_is_truncated_at_end_of_first_episode():
    rows = np.arange(4)[:, None] + np.arange(3)
    batch = as_batch(tf.nest.map_structure(lambda values: tf.constant(values[rows]), ROWS), SPEC, 2)
    frames = np.hstack([batch.observation[offset]["observation"] for offset in range(3)])
    # The window that starts on a LAST row is replaced by another.
    assert frames.tolist() == [[10, 11, 12], [11, 12, 12], [20, 21, 21], [10, 11, 12]]
    assert batch.reward.numpy()[:3].tolist() == [[1, 2], [2, 0], [3, 0]]
    assert batch.discount.numpy()[:3].tolist() == [[1, 0], [0, 0], [1, 0]]
    assert batch.observed.numpy()[:3].tolist() == [[1, 1, 1], [1, 1, 0], [1, 1, 0]]


def sample_bandit_transitions(generator, size):
    """The action that matches the observation's sign has reward 1, and ends the episode."""
    observation = generator.choice(np.float32([-1, 1]), (size, 1))
    action = generator.integers(2, size=size)
    reward = np.float32(action == (observation[:, 0] > 0))
    return observation, action, reward, np.zeros(size, np.float32), 0 * observation


def make_bandit_rows(size):
    """Returns `size` one-step episodes as a Trajectory of alternating FIRST and LAST rows."""
    transitions = sample_bandit_transitions(np.random.default_rng(0), size)
    observation, action, reward, discount, next_observation = transitions

    def interleave(first_rows, last_rows):
        rows = np.stack([first_rows, np.full_like(first_rows, last_rows)], axis=1)
        return rows.reshape(-1, *first_rows.shape[1:])

    return Trajectory(
        step_type=interleave(np.full(size, FIRST, np.int32), LAST),
        observation=interleave(observation, next_observation),
        action=interleave(action, 0),
        policy_info=(),
        next_step_type=interleave(np.full(size, LAST, np.int32), FIRST),
        reward=interleave(reward, 0),
        discount=interleave(discount, 1),
    )


def make_row_spec(rows):
    return tf.nest.map_structure(lambda values: tf.TensorSpec(values.shape[1:], values.dtype), rows)


def assert_dqn_learns(iterator):
    agent = Agent(SPEC, "dqn", encoder="mlp")
    losses = [float(agent.update_step(iterator)["dqn/loss"]) for _ in range(150)]
    assert losses[-1] < 0.05 * losses[0]
    assert agent.act(np.float32([[-1], [1]])).numpy().tolist() == [[0], [1]]


def test_python_iterator_advances_once_per_update():
    generator, batches = np.random.default_rng(0), []

    def generate_batches():
        while True:
            batches.append(sample_bandit_transitions(generator, 16))
            yield batches[-1]

    assert_dqn_learns(generate_batches())
    assert len(batches) == 150


def test_uniform_replay_buffer_feeds_update_step():
    rows = make_bandit_rows(32)
    buffer = TFUniformReplayBuffer(make_row_spec(rows), batch_size=1, max_length=64)
    for index in range(64):
        buffer.add_batch(
            tf.nest.map_structure(lambda values, row=index: values[row : row + 1], rows)
        )
    assert_dqn_learns(iter(buffer.as_dataset(sample_batch_size=16, num_steps=2)))


@contextlib.contextmanager
def serve_rows(rows, **options):
    port = call_python311("serve_trajectories", *tf.nest.flatten(rows), **options)
    yield f"localhost:{port}"
    call_python311("stop_server", port=port)


def test_reverb_table_without_signature_feeds_update_step():
    with serve_rows(make_bandit_rows(32), item_length=2, has_signature=False) as address:
        assert_dqn_learns(sample_reverb_batches(address, "rows", batch_size=16))


@pytest.mark.slow
def test_reverb_episode_items_give_every_transition_equal_weight():
    lengths = (1, 3, 40)
    step_type = np.int32(np.hstack([(FIRST, *[MID] * (length - 1), LAST) for length in lengths]))
    index = np.arange(len(step_type), dtype=np.float32)
    rows = Trajectory(
        step_type, index[:, None], 0 * step_type, (), np.roll(step_type, -1), index, 0 * index + 1
    )
    with serve_rows(rows, item_length=None, is_nested=True) as address:
        trajectory = next(sample_reverb_batches(address, "rows", batch_size=8800, num_steps=3))
    positions = trajectory.observation["position"].numpy()[..., 0].astype(int)
    counts = np.bincount(positions[:, 0], minlength=len(index))
    assert not counts[step_type == LAST].any()
    np.testing.assert_allclose(counts[step_type != LAST], 200, atol=90)  # Over 5 sigma.
    final_rows = np.flatnonzero(step_type == LAST)
    episode_ends = final_rows[np.searchsorted(final_rows, positions[:, :1])]
    assert np.array_equal(positions, np.minimum(positions[:, :1] + np.arange(3), episode_ends))
    assert trajectory.policy_info["level"].shape == (8800, 3)


@pytest.mark.slow
def test_incompatible_reverb_table_is_rejected():
    rows = make_bandit_rows(8)
    rows = rows._replace(
        step_type=0 * rows.step_type + MID, next_step_type=0 * rows.step_type + MID
    )
    with serve_rows(rows, item_length=3, has_signature=False, is_nested=True) as address:
        with pytest.raises(InputError, match="Did you mean 'rows'"):
            sample_reverb_batches(address, "row")
        with pytest.raises(InputError, match="data_spec"):
            sample_reverb_batches(address, "rows")
        spec = make_row_spec(rows._replace(policy_info={"level": rows.step_type}))
        trajectory = next(sample_reverb_batches(address, "rows", 4, data_spec=spec))
        assert trajectory.reward.shape == (4, 2)
        with pytest.raises(InputError, match="num_steps is 4"):
            sample_reverb_batches(address, "rows", num_steps=4, data_spec=spec)
    empty_rows = tf.nest.map_structure(lambda column: column[:0], rows)
    with serve_rows(empty_rows, item_length=2) as address, pytest.raises(InputError, match="empty"):
        sample_reverb_batches(address, "rows", timeout_seconds=1)


@pytest.mark.parametrize(
    ("options", "corrupt", "message"),
    [
        ({"n_step": 3}, lambda batch: batch, "windows of 3"),
        ({}, lambda batch: (batch[0], batch[1] + 2, *batch[2:]), "outside"),
        ({}, lambda batch: batch[:4], "must be a Batch"),
        ({}, lambda batch: (*batch[:3], batch[3] == 0, batch[4]), "discount"),
        ({}, lambda batch: (np.zeros((4, 2), np.float32), *batch[1:]), "built for"),
    ],
)
def test_incompatible_experience_is_rejected(options, corrupt, message):
    agent = Agent(SPEC, "dqn", encoder="mlp", **options)
    with pytest.raises(InputError, match=message):
        agent.update_step(iter([corrupt(sample_bandit_transitions(np.random.default_rng(0), 4))]))
