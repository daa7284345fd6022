"""Minari's episode order, nested spaces and older format."""

import dataclasses
import json
import shutil

import h5py
import numpy as np
import pytest
from gymnasium import spaces

from offline_rep.core.specs import ActionSpace
from offline_rep.data.loading import open_dataset
from offline_rep.workflows.importing import import_dataset, read_source
from tests.support.layouts import (
    assert_import_fails,
    assert_imported_episodes,
    get_frames,
    make_episodes,
    read_episodes,
    write_minari,
)


@pytest.mark.parametrize("data_format", ["hdf5", "arrow"])
def test_episodes_keep_numeric_order_and_levels(tmp_path, data_format):
    episodes = make_episodes([2] * 12, [True, False] * 6, shape=(5,))
    actual = read_episodes(write_minari(tmp_path / "data", episodes, data_format))
    assert_imported_episodes(actual, episodes)
    assert [episode.level for episode in actual] == list(range(10, 22))


@pytest.mark.parametrize("data_format", ["hdf5", "arrow"])
def test_nested_spaces_are_flattened(tmp_path, data_format):
    episodes = make_episodes(shape=(6,), width=2)
    arm_space = spaces.Tuple([spaces.Box(-9, 9, (2, 2)), spaces.Box(-9, 9, (2,))])
    observation_space = spaces.Dict(arm=arm_space, mission=spaces.Text(9))
    action_space = spaces.Tuple([spaces.Discrete(3, start=-1), spaces.Box(-2, 3, (2,))])

    def split_frames(episode):
        return get_frames(episode)[:, :4].reshape(-1, 2, 2), get_frames(episode)[:, 4:]

    def to_nested(episode):
        observations = {"arm": split_frames(episode), "mission": ["go"] * episode.num_frames}
        return observations, (np.full(len(episode), -1), episode.actions)

    path = tmp_path / "data"
    write_minari(path, episodes, data_format, (observation_space, action_space), to_nested)
    source = read_source(path)

    assert source.action_space == ActionSpace(branches=(3,), low=(-2, -2), high=(3, 3))
    expected = [
        dataclasses.replace(
            episode,
            observations=dict(zip(["arm_0", "arm_1"], split_frames(episode), strict=True)),
            actions=np.pad(episode.actions, [(0, 0), (0, 1)]),
        )
        for episode in episodes
    ]
    assert_imported_episodes(source.episodes, expected)
    # An option overrides one recorded bound, and keeps the other.
    assert read_source(path, action_high=5).action_space == ActionSpace((3,), (-2, -2), (5, 5))


def test_version_0_4_metadata_is_read_from_hdf5_attributes(tmp_path):
    episodes = make_episodes(shape=(5,))
    directory = write_minari(tmp_path / "old", episodes) / "data"
    with h5py.File(directory / "main_data.hdf5", "a") as file:
        file.attrs.update(json.loads((directory / "metadata.json").read_text()))
    (directory / "metadata.json").unlink()
    assert_imported_episodes(read_episodes(directory / "main_data.hdf5"), episodes)


def test_action_outside_space_names_bound_options(tmp_path):
    episodes = make_episodes(shape=(5,), width=2)
    episodes[2].actions[1, 0] = 1.25  # A policy's output, before the environment clips it.
    source = write_minari(tmp_path / "data", episodes)
    assert_import_fails(source, "episode_2: action 1.25 at step 1 .*`action_low` and `action_high`")
    assert_imported_episodes(read_episodes(source, action_high=2), episodes)


def test_missing_episode_is_rejected(tmp_path):
    source = write_minari(tmp_path / "arrow", make_episodes(width=2), "arrow")
    shutil.rmtree(source / "data" / "1")
    assert_import_fails(source, "2 episodes, and its metadata says 3")


def test_published_door_dataset_imports(real_data, tmp_path):
    dataset = open_dataset(import_dataset(real_data / "minari_door_human", tmp_path / "rlds"))
    steps = dataset.steps
    assert (len(steps.length), len(steps), steps.terminated.sum()) == (25, 6729, 0)
    assert steps.reward.sum(dtype=np.float64) == pytest.approx(20070.33, abs=0.01)
    assert (steps.num_frames == steps.length + 1).all()
    assert dataset.spec.observation["observation"].shape == (39,)
    assert dataset.action_space == ActionSpace.continuous([-1] * 28, [1] * 28)
