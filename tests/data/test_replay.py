import itertools

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from offline_rep.core.specs import ActionSpace, DataSpec, Field
from offline_rep.data.replay.buffer import ReplayBuffer
from offline_rep.envs.base import TimeStep

SPEC = DataSpec({"observation": Field((1,), "float32")}, ActionSpace.discrete(9), num_levels=200)
ENV_IDS = np.arange(3)


def add_random_steps(buffer, step_count, generator):
    """Returns each instance's (frame, action, reward, next frame, terminated, level) tuples."""
    frame_ids = itertools.count(generator.integers(10**6))
    levels = generator.integers(200, size=3)

    def make_frames(count):
        return np.float32([next(frame_ids) for _ in range(count)])

    def reset_envs(env_ids):
        frames = make_frames(len(env_ids))
        step = TimeStep.from_observation({"observation": frames[:, None]})
        buffer.add_frames(env_ids, step._replace(level=levels[env_ids]))
        return frames

    frames, histories = reset_envs(ENV_IDS), [[], [], []]
    for _ in range(step_count):
        actions, done = generator.integers(9, size=(3, 1)), generator.random(3) < 0.3
        terminated = done & (generator.random(3) < 0.5)
        rewards, next_frames = generator.integers(9, size=3), make_frames(3)
        observation = {"observation": next_frames[:, None]}
        buffer.add_step(actions, TimeStep(observation, rewards, terminated, done, levels))
        rows = zip(frames, actions[:, 0], rewards, next_frames, terminated, levels, strict=True)
        for history, row in zip(histories, rows, strict=True):
            history.append(row)
        frames = next_frames
        if done.any():
            levels[done] = generator.integers(200, size=done.sum())
            frames[done] = reset_envs(ENV_IDS[done])
    return histories


def read_transitions(buffer):
    """Returns the buffer's content in the format of `add_random_steps`."""
    dataset, end_rows = buffer.to_dataset()
    rows = []
    for index, level in enumerate(dataset.steps.level_index):
        episode = dataset.get_episode(index)
        frames, actions = episode.observations["observation"][:, 0], episode.actions[:, 0]
        for time, reward in enumerate(episode.rewards):
            terminated = episode.terminated and time == len(episode) - 1
            rows.append((frames[time], actions[time], reward, frames[time + 1], terminated, level))
    return [rows[start:end] for start, end in itertools.pairwise([0, *end_rows])]


@settings(max_examples=60, deadline=None, derandomize=True)
@given(st.integers(0, 2**32), st.integers(4, 20), st.integers(1, 40))
def test_buffer_keeps_latest_transitions_of_each_env(seed, capacity, step_count):
    buffer = ReplayBuffer(SPEC, 3, capacity)
    histories = add_random_steps(buffer, step_count, np.random.default_rng(seed))
    for stored, history in zip(read_transitions(buffer), histories, strict=True):
        assert len(stored) >= min(step_count, capacity // 2 - 1)
        assert stored == history[-len(stored) :]


def test_reopened_buffer_keeps_transitions_and_starts_new_episodes(tmp_path):
    generator = np.random.default_rng(0)
    before = add_random_steps(ReplayBuffer(SPEC, 3, 50, tmp_path / "replay"), 7, generator)
    reopened = ReplayBuffer(SPEC, 3, 50, tmp_path / "replay")
    after = add_random_steps(reopened, 5, generator)
    assert read_transitions(reopened) == [old + new for old, new in zip(before, after, strict=True)]
