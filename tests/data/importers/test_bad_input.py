"""A bad source raises an error that names the file, and leaves no dataset."""

import functools
import re
import shutil
import subprocess
import sys

import h5py
import numpy as np
import pytest

from offline_rep.data.importers import reading
from offline_rep.workflows.importing import import_dataset
from tests.support import layouts
from tests.support.layouts import MAZE, assert_import_fails, make_episodes
from tests.support.storage import simulate_full_disk

WRITERS = {
    **layouts.LAYOUT_WRITERS,
    "gen_dgrl_npz": layouts.write_gen_dgrl,
    "gen_dgrl_npy": functools.partial(layouts.write_gen_dgrl, pickled=True),
}
# For each layout: a glob for the last episode's file, and a regex for that episode in an error.
LAST_EPISODE = {
    "d4rl": ("data", r"data, episode 2"),
    "minari_hdf5": ("data/data/main_data.hdf5", r"main_data.hdf5, episode_2"),
    "minari_arrow": ("data/data/2/part-0.arrow", r"data/2"),
    "minari_parquet": ("data/data/2/part-0.parquet", r"data/2"),
    "trajectory": ("data", r"data, (episode at )?record \d"),
    "v_d4rl_npz": ("data/20220102*", r"20220102T.*npz"),
    "v_d4rl_one_shard": ("data/shard_0*", r"shard_0.*hdf5, episode at row 6"),
    "gen_dgrl_npz": ("data/*_2_4_12_*", r"_2_4_12_.*npz"),
    "gen_dgrl_npy": ("data/*_2_4_12_*", r"_2_4_12_.*npy"),
}


@pytest.mark.parametrize("layout", LAST_EPISODE)
@pytest.mark.parametrize("kept_fraction", [0, 0.6], ids=["empty", "truncated"])
def test_truncated_file_error_names_file(tmp_path, layout, kept_fraction):
    source = WRITERS[layout](tmp_path / "data", make_episodes())
    file_glob, _ = LAST_EPISODE[layout]
    [path] = tmp_path.glob(file_glob)
    content = path.read_bytes()
    path.write_bytes(content[: int(len(content) * kept_fraction)])
    expected_path = path.parent if path.name.startswith("part") else path
    assert_import_fails(source, re.escape(str(expected_path)), env=MAZE)


@pytest.mark.parametrize("layout", LAST_EPISODE)
@pytest.mark.parametrize(
    ("field", "value", "pattern"), [("rewards", np.nan, "NaN|finite"), ("actions", 15, "action 15")]
)
def test_invalid_value_error_names_episode(tmp_path, layout, field, value, pattern):
    episodes = make_episodes()
    getattr(episodes[2], field)[1] = value
    source = WRITERS[layout](tmp_path / "data", episodes)
    _, episode_pattern = LAST_EPISODE[layout]
    assert_import_fails(source, f"{episode_pattern}.*({pattern})", env=MAZE)


@pytest.mark.parametrize("layout", LAST_EPISODE)
def test_episode_over_size_limit_is_rejected(tmp_path, monkeypatch, layout):
    source = WRITERS[layout](tmp_path / "data", make_episodes((1, 1, 20)))
    monkeypatch.setattr(reading, "MAX_EPISODE_BYTES", 200_000)
    assert_import_fails(source, "the limit for an episode", env=MAZE)


@pytest.mark.parametrize("layout", LAST_EPISODE)
def test_full_disk_error_names_episode(tmp_path, layout):
    source = WRITERS[layout](tmp_path / "data", make_episodes())
    _, episode_pattern = LAST_EPISODE[layout]
    pattern = f"{episode_pattern}.*could not write it to .*rlds: File too large"
    with simulate_full_disk(100_000):  # The first two episodes fit.
        assert_import_fails(source, pattern, env=MAZE)


@pytest.mark.slow
def test_import_command_prints_no_traceback_for_truncated_file(tmp_path):
    path = WRITERS["trajectory"](tmp_path / "my data", make_episodes())
    path.write_bytes(path.read_bytes()[:-50])
    command = [sys.executable, "-m", "offline_rep", "import", path, f"--output={tmp_path}/rlds"]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    assert result.returncode == 1
    expected = f"offline-rep: Cannot read {path}: it is damaged or truncated."
    assert result.stderr.splitlines()[-1] == expected
    assert "Traceback" not in result.stderr
    assert not (tmp_path / "rlds").exists()


def test_oversized_array_is_rejected_before_reading(tmp_path):
    arrays = layouts.make_flat_arrays(make_episodes())
    path = layouts.write_hdf5(tmp_path / "a.h5", arrays, observations=None, next_observations=None)
    with h5py.File(path, "a") as file:
        file.create_dataset("observations", (8, 10**5, 10**5, 3), np.uint8, chunks=(1, 8, 8, 3))
    pattern = r"a.h5, episode 0.*83.8 GiB.*limit for an episode is 2 GiB"
    assert_import_fails(path, pattern, num_actions=15)


def test_missing_v_d4rl_shard_is_rejected(tmp_path):
    source = layouts.write_v_d4rl_hdf5(tmp_path / "shards", make_episodes(width=2))
    next(source.glob("shard_2_*")).unlink()
    assert_import_fails(source, "shard_3_.*shard before it is missing")


def test_unrecognized_or_ambiguous_source_is_rejected(tmp_path):
    assert_import_fails(tmp_path / "absent", "absent")
    (tmp_path / "notes.txt").write_text("Nothing to import")
    assert_import_fails(tmp_path, "not gen_dgrl, TF-Agents, Minari, D4RL or V-D4RL")
    for name in ("a.h5", "b.h5"):
        layouts.write_d4rl(tmp_path / name, make_episodes())
    assert_import_fails(tmp_path, "several datasets, such as .*a.h5 and .*b.h5")
    directory = layouts.write_gen_dgrl(tmp_path / "maze", make_episodes())
    assert_import_fails(tmp_path, "it mixes")
    assert_import_fails(shutil.make_archive(directory, "zip", directory), "Unpack it first")


def test_source_that_contains_earlier_import_is_rejected(tmp_path):
    source = layouts.write_gen_dgrl(tmp_path / "maze", make_episodes())
    output = import_dataset(source, source / "rlds")
    assert_import_fails(source, "it mixes NumPy .* and RLDS")
    shard = next(output.glob("*.tfrecord*"))
    assert_import_fails(shard, "part of an RLDS dataset. Pass its directory")
