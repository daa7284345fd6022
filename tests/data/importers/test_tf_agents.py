"""Episode boundaries and specs in the files of TF-Agents' TFRecordObserver."""

import numpy as np
import pytest

from offline_rep.utils.errors import InputError
from tests.support.layouts import (
    assert_import_fails,
    assert_imported_episodes,
    get_frames,
    make_driver_steps,
    make_episodes,
    make_flat_arrays,
    read_episodes,
    write_tf_agents,
    write_tf_agents_episodes,
)
from tests.support.python311 import call_python311


@pytest.mark.parametrize("use_trajectories", [True, False])
def test_last_row_with_reward_requires_final_row(tmp_path, use_trajectories):
    """TF-Agents' converter from D4RL puts rewards on LAST rows, even in one-row episodes."""
    episodes, path = make_episodes(shape=(5,), width=2), tmp_path / "antmaze.tfrecord"
    arrays = make_flat_arrays(episodes)
    options = {"names": list(arrays), "path": str(path), "use_trajectories": use_trajectories}
    call_python311("convert_d4rl", *arrays.values(), **options)

    with pytest.raises(InputError, match=r"antmaze.tfrecord, episode at record 0.*`final_row="):
        read_episodes(path)
    assert_imported_episodes(read_episodes(path, final_row="step"), episodes, last_frames=False)
    assert [len(episode) for episode in read_episodes(path, final_row="observation")] == [2, 3]


@pytest.mark.parametrize("kind", ["trajectory", "transition"])
def test_dummy_final_row_drops_last_frames(tmp_path, kind):
    episodes = make_episodes(shape=(5,))
    steps = make_driver_steps(episodes)[:-1]  # The last episode has no LAST row.
    path = write_tf_agents(tmp_path / "data", steps, kind)
    assert_imported_episodes(read_episodes(path, final_row="dummy"), episodes, last_frames=False)


def test_files_are_read_in_natural_order_and_never_joined(tmp_path):
    episodes = make_episodes(shape=(5,))
    steps = make_driver_steps(episodes)
    write_tf_agents(tmp_path / "actor_2", steps[:2])
    write_tf_agents(tmp_path / "actor_10", steps[4:])
    actual = read_episodes(tmp_path)
    assert_imported_episodes(actual[:1], [episodes[0].truncate(2)], last_frames=False)
    assert_imported_episodes(actual[1:], episodes[1:])


def test_shuffled_transitions_keep_their_next_frames(tmp_path):
    [episode] = make_episodes([5], [True], shape=(5,))
    steps, frames = make_driver_steps([episode]), get_frames(episode)
    path = write_tf_agents(tmp_path / "replay", [steps[3], steps[1]], "transition")
    assert np.array_equal(list(map(get_frames, read_episodes(path))), [frames[3:5], frames[1:3]])


def test_missing_spec_is_rejected(tmp_path):
    path = write_tf_agents_episodes(tmp_path / "a.tfrecord", make_episodes(width=2))
    (tmp_path / "a.tfrecord.spec").unlink()
    assert_import_fails(path, "a.tfrecord.spec: it is missing")


def test_unbounded_discrete_spec_requires_num_actions(tmp_path):
    path = write_tf_agents_episodes(tmp_path / "data", make_episodes(shape=(5,)), bounded=False)
    assert_import_fails(path, "`num_actions`")
