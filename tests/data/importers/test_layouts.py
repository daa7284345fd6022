"""The same episodes import to the same transitions, whatever their layout."""

import dataclasses
import gzip

import h5py
import numpy as np
import pytest

from offline_rep.cli.main import main
from offline_rep.core.specs import ActionSpace
from offline_rep.data.loading import open_source
from offline_rep.envs.factory import make_environment
from offline_rep.workflows.importing import import_dataset, read_source
from tests.support import layouts
from tests.support.layouts import (
    LAYOUT_WRITERS,
    MAZE,
    assert_imported_episodes,
    get_frames,
    make_episodes,
    read_episodes,
)


def read_all_files(directory):
    return {path: path.read_bytes() for path in directory.rglob("*") if path.is_file()}


@pytest.mark.parametrize("layout", LAYOUT_WRITERS)
@pytest.mark.parametrize("width", [None, 2], ids=["procgen", "continuous"])
def test_every_layout_imports_same_episodes(tmp_path, layout, width):
    episodes = make_episodes(width=width)
    directory = tmp_path / "my data [é]"
    directory.mkdir()
    source = LAYOUT_WRITERS[layout](directory / "run (1)", episodes)
    original_files = read_all_files(directory)

    output = import_dataset(source, tmp_path / "rlds", **({} if width else {"env": MAZE}))

    imported = open_source(output)
    assert_imported_episodes(imported.episodes, episodes)
    assert not imported.metadata.get("lossy_images")
    if width:
        assert imported.action_space == ActionSpace.continuous([-1, -1], [1, 1])
    else:
        assert imported.action_space == make_environment(MAZE).spec.action_space
        assert imported.metadata["environment"] == make_environment(MAZE).to_json()
    assert read_all_files(directory) == original_files


@pytest.mark.parametrize(
    "convert_frames",
    [np.asarray, lambda frames: frames.transpose(0, 3, 1, 2).astype(np.float32)],
    ids=["unchanged", "float_channels_first"],
)
def test_foreign_rlds_imports_same_episodes(tmp_path, convert_frames):
    episodes = make_episodes()
    source = layouts.write_foreign_rlds(tmp_path / "foreign", episodes, convert_frames)
    flags = [f"--output={tmp_path / 'rlds'}", f"--env={MAZE}", "--final_row=observation"]
    assert main(["import", str(source), *flags]) == 0
    assert_imported_episodes(open_source(tmp_path / "rlds").episodes, episodes)


def test_unrelated_files_are_ignored(tmp_path):
    episodes = make_episodes(width=2)
    layouts.write_d4rl(tmp_path / "data.h5", episodes)
    (tmp_path / "policy.pt").write_bytes(b"PK\x03\x04, the signature of a PyTorch checkpoint")
    (tmp_path / "log.txt.gz").write_bytes(gzip.compress(b"A log"))
    (tmp_path / "latest.log").symlink_to("missing")
    assert_imported_episodes(read_episodes(tmp_path), episodes)


def test_symlinked_directory_is_read_once(tmp_path):
    layouts.write_gen_dgrl(tmp_path / "maze" / "run", make_episodes())
    (tmp_path / "maze" / "latest").symlink_to("run")
    assert len(read_episodes(tmp_path / "maze")) == 3


def test_directories_are_read_in_natural_order(tmp_path):
    for name, episode in zip(["run", "run2", "run10"], make_episodes(), strict=True):
        layouts.write_gen_dgrl(tmp_path / "maze" / name, [episode])
    assert [episode.level for episode in read_episodes(tmp_path / "maze")] == [10, 11, 12]


@pytest.mark.parametrize("layout", ["minari_hdf5", "minari_arrow", "trajectory"])
def test_action_count_comes_from_spec(tmp_path, layout):
    source = LAYOUT_WRITERS[layout](tmp_path / "data", make_episodes(shape=(5,)))
    assert read_source(source).action_space == ActionSpace.discrete(15)


@pytest.mark.parametrize("layout", ["d4rl", "minari_hdf5", "trajectory", "v_d4rl_npz"])
def test_action_bound_options_apply_to_layout(tmp_path, layout):
    source = LAYOUT_WRITERS[layout](tmp_path / "data", make_episodes(shape=(5,), width=2))
    actual = read_source(source, action_low=-2, action_high="3,4").action_space
    assert actual == ActionSpace.continuous([-2, -2], [3, 4])


def make_smooth_episodes(is_uniform):
    """Returns frames that JPEG barely changes. Uniform ones all compress to the same size."""
    gradient = np.zeros((64, 64, 3)) if is_uniform else np.indices((64, 64, 3))[1]
    episodes = []
    for index, episode in enumerate(make_episodes()):
        frames = [90 + gradient * step / 2 + 8 * index + step for step in range(len(episode) + 1)]
        observations = {"observation": np.stack(frames).astype(np.uint8)}
        episodes.append(dataclasses.replace(episode, observations=observations))
    return episodes


@pytest.mark.parametrize("layout", ["hdf5", "hdf5_equal_lengths", "arrow", "tf_agents"])
def test_jpeg_frames_are_decoded_and_marked_lossy(tmp_path, layout):
    episodes = make_smooth_episodes(is_uniform=layout == "hdf5_equal_lengths")
    path = tmp_path / "data"
    if layout == "tf_agents":
        layouts.write_tf_agents_episodes(path, episodes, compress_image=True)
    else:
        layouts.write_minari(path, episodes, layout.partition("_")[0], jpeg=True)
    if layout.startswith("hdf5"):
        with h5py.File(path / "data" / "main_data.hdf5") as file:
            assert file["episode_0/observations"].ndim == (1 if layout == "hdf5" else 2)

    imported = open_source(import_dataset(path, tmp_path / "rlds"))

    assert imported.metadata["lossy_images"] is True
    for actual, expected in zip(imported.episodes, episodes, strict=True):
        np.testing.assert_allclose(get_frames(actual).astype(int), get_frames(expected), atol=3)


def test_import_command_converts_hdf5_and_copies_rlds(tmp_path, capsys):
    episodes = make_episodes(shape=(5,))
    source = layouts.write_d4rl(tmp_path / "DATA.HDF5", episodes)
    converted, copy = tmp_path / "converted", tmp_path / "copy"

    assert main(["import", str(source), f"--output={converted}"]) == 1
    assert "--num_actions" in capsys.readouterr().err
    assert main(["import", str(source), f"--output={converted}", "--num_actions=12"]) == 0
    assert main(["import", str(converted), f"--output={copy}", f"--env={MAZE}"]) == 1
    assert f"but {MAZE} has" in capsys.readouterr().err
    assert main(["import", str(converted), f"--output={copy}"]) == 0

    imported = open_source(copy)
    assert imported.action_space == ActionSpace.discrete(12)
    assert_imported_episodes(imported.episodes, episodes)
