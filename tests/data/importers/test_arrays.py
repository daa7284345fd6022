"""Splitting flat arrays into episodes, from Python and from D4RL files."""

import hypothesis
import numpy as np
import pytest
from hypothesis import strategies

from offline_rep.core.specs import ActionSpace
from offline_rep.data.importers.arrays import FlatArrays, dataset_from_arrays, read_flat_arrays
from offline_rep.data.importers.options import ImportOptions
from offline_rep.data.loading import open_source
from offline_rep.utils.errors import InputError
from tests.support.layouts import (
    MAZE,
    assert_imported_episodes,
    make_episodes,
    make_flat_arrays,
    read_episodes,
    write_hdf5,
)

LENGTHS = (4, 2, 1, 4, 3)
ROW_COUNT = sum(LENGTHS)


@pytest.fixture
def episodes():
    return make_episodes(LENGTHS, (False, True, True, True, False), shape=(5,), width=2)


@pytest.fixture
def arrays(episodes):
    return make_flat_arrays(episodes)


@hypothesis.settings(max_examples=40, deadline=None, derandomize=True, database=None)
@hypothesis.given(
    strategies.lists(
        strategies.tuples(strategies.integers(1, 5), strategies.booleans()), min_size=1, max_size=5
    ),
    strategies.booleans(),
)
def test_splitting_inverts_flattening(lengths_and_terminals, has_next_observations):
    episodes = make_episodes(*zip(*lengths_and_terminals, strict=True), shape=(3,), width=2)
    arrays = make_flat_arrays(episodes)
    arrays["observations"] = {"observation": arrays["observations"]}
    arrays["next_observations"] = (
        {"observation": arrays["next_observations"]} if has_next_observations else None
    )
    source = read_flat_arrays(FlatArrays("test", **arrays), ImportOptions())
    assert_imported_episodes(source.episodes, episodes, last_frames=has_next_observations)


def test_arrays_support_fields_levels_and_hybrid_actions(tmp_path, episodes, arrays):
    action_space = ActionSpace(branches=(4,), low=(-1, -1), high=(1, 1))
    camera = np.random.default_rng(0).integers(256, size=(ROW_COUNT, 32, 32), dtype=np.uint8)
    clock = np.arange(ROW_COUNT)
    output = dataset_from_arrays(
        tmp_path / "rlds",
        observations={"state": arrays["observations"], "camera": camera, "clock": clock},
        actions=np.column_stack([arrays["actions"], np.full(ROW_COUNT, 2)]),
        rewards=arrays["rewards"].tolist(),
        terminals=arrays["terminals"],
        timeouts=arrays["timeouts"],
        levels=np.repeat([episode.level for episode in episodes], LENGTHS),
        action_space=action_space,
    )
    source = open_source(output)
    actual = list(source.episodes)
    assert source.action_space == action_space
    assert [(len(episode), episode.level, episode.terminated) for episode in actual] == [
        (len(episode), episode.level, episode.terminated) for episode in episodes
    ]
    assert np.array_equal(actual[1].observations["camera"], camera[4:6, ..., None])
    assert actual[1].observations["clock"].tolist() == [[4], [5]]
    assert np.array_equal(actual[1].actions, np.c_[episodes[1].actions, [2, 2]])


def test_time_limit_is_required_without_timeouts(tmp_path, episodes, arrays):
    columns = {name: arrays[name][:, None].astype(float) for name in ("rewards", "terminals")}
    path = write_hdf5(
        tmp_path / "old.hdf5", arrays, timeouts=None, next_observations=None, **columns
    )
    with pytest.raises(InputError, match=r"old.hdf5.*`time_limit`"):
        read_episodes(path)
    assert_imported_episodes(read_episodes(path, time_limit=4), episodes, last_frames=False)
    assert [len(episode) for episode in read_episodes(path, time_limit=0)] == [6, 1, 4, 3]


def test_procgen_done_at_time_limit_is_timeout():
    frames = np.broadcast_to(np.uint8(1), (1002, 64, 64, 3))
    dones = np.isin(np.arange(1002), [499, 998, 1001])
    arrays = FlatArrays("test", {"observation": frames}, np.zeros(1002), np.zeros(1002), dones)
    episodes = read_flat_arrays(arrays, ImportOptions(env=MAZE)).episodes
    actual = [(len(episode), episode.terminated) for episode in episodes]
    assert actual == [(500, False), (499, True), (3, True)]


def test_d3rlpy_boundaries_ignore_repeated_terminals(tmp_path, episodes, arrays):
    is_last = arrays["terminals"] | arrays["timeouts"]
    arrays["terminals"][[4, 9]] = True
    path = write_hdf5(
        tmp_path / "d3rlpy.h5",
        arrays,
        episode_terminals=is_last,
        timeouts=None,
        next_observations=None,
    )
    assert_imported_episodes(read_episodes(path), episodes, last_frames=False)


@pytest.mark.parametrize("false_frame", ["next episode", "zeros"])
def test_false_last_frames_are_dropped(tmp_path, episodes, arrays, false_frame):
    next_observations = np.roll(arrays["observations"], -1, axis=0)
    if false_frame == "zeros":
        next_observations[arrays["terminals"] | arrays["timeouts"]] = 0
    path = write_hdf5(tmp_path / "data.h5", arrays, next_observations=next_observations)
    assert_imported_episodes(read_episodes(path), episodes, last_frames=False)


def test_observation_discontinuity_ends_episode(tmp_path, episodes, arrays):
    path = write_hdf5(tmp_path / "data.h5", arrays, timeouts=np.zeros(ROW_COUNT))
    assert_imported_episodes(read_episodes(path), episodes)


def test_action_bounds_are_not_inferred_from_data(tmp_path, arrays):
    arrays["actions"][8] = 1.5
    with pytest.raises(InputError, match=r"episode 3 \(rows 7 to 10\).*1.5.*`action_high`"):
        dataset_from_arrays(tmp_path / "rlds", **arrays)
    output = dataset_from_arrays(tmp_path / "rlds", **arrays, action_low=-2, action_high="2,3")
    assert open_source(output).action_space == ActionSpace.continuous([-2, -2], [2, 3])


def test_zero_bound_marks_integer_actions_as_continuous(tmp_path, arrays):
    arrays["actions"] = np.ones(ROW_COUNT)
    output = dataset_from_arrays(tmp_path / "rlds", **arrays, action_low=0)
    assert open_source(output).action_space == ActionSpace.continuous([0], [1])


@pytest.mark.parametrize(
    ("overrides", "pattern"),
    [
        ({"actions": np.ones(ROW_COUNT, np.float32)}, "`num_actions`"),
        ({"actions": np.zeros((13, 2))}, r"actions has shape \(13, 2\), for 14 rewards"),
        ({"rewards": np.zeros((ROW_COUNT, 2))}, r"rewards has shape \(14, 2\)"),
        ({"terminals": np.full(ROW_COUNT, np.nan)}, "terminals is nan in row 0"),
        ({"next_observations": np.zeros((ROW_COUNT, 4))}, "next_observations has shape"),
        ({"levels": np.full(ROW_COUNT, 0.5)}, "levels must be integers"),
        ({"env": MAZE}, "not those of procgen/maze"),
        ({"env": MAZE, "num_actions": 3}, "`env` defines the action space"),
        ({"num_actions": 0}, "`num_actions` must be an integer"),
        ({"num_actions": "2,3,4"}, "`num_actions='2,3,4'` does not fit"),
        ({"action_high": "1,2,3"}, "`action_high='1,2,3'` has 3 numbers, not 1 or 2"),
        ({"action_low": 2}, "bounds must be finite with low <= high"),
        ({"action_space": ActionSpace.discrete(2, 2), "action_low": 0}, "Leave out `action_low`"),
        ({"difficulty": "hard"}, "No `env` is given"),
        ({"final_row": "step"}, "Leave out `final_row`"),
        ({"time_limit": -1}, "`time_limit` must be"),
    ],
)
def test_invalid_arguments_are_rejected(tmp_path, arrays, overrides, pattern):
    with pytest.raises(InputError, match=pattern):
        dataset_from_arrays(tmp_path / "rlds", **arrays | overrides)
    assert not list(tmp_path.iterdir())
