"""gen_dgrl's NumPy files, in directories and in tar archives."""

import dataclasses
import io
import pickle
import tarfile

import numpy as np
import pytest

from offline_rep.data.loading import open_source
from offline_rep.workflows.importing import import_dataset
from tests.support.layouts import (
    MAZE,
    assert_import_fails,
    assert_imported_episodes,
    make_episodes,
    make_gen_dgrl_arrays,
    read_episodes,
    write_archive,
    write_gen_dgrl,
)

FILE_STEM = "t_0_3_10_1.00"  # TIME_INDEX_LENGTH_LEVEL_RETURN


@pytest.mark.parametrize("archive_name", [None, "maze.tar", "maze.tar.xz", "renamed"])
@pytest.mark.parametrize("pickled", [False, True])
def test_import_keeps_levels_and_drops_reset_frames(tmp_path, archive_name, pickled):
    episodes = make_episodes(terminated=[True] * 3)
    source = write_gen_dgrl(tmp_path / "Maze", episodes, pickled)
    (source / "._20230329T085223_0_3_10_0.00.npz").write_bytes(b"macOS metadata")
    (source / "README.txt").write_text("Notes")
    if archive_name:
        source = write_archive(tmp_path / archive_name, source)

    imported = open_source(import_dataset(source, tmp_path / "rlds"))

    actual = list(imported.episodes)
    assert_imported_episodes(actual, episodes, last_frames=False)
    assert [episode.level for episode in actual] == [10, 11, 12]
    assert imported.action_space.branches == (15,)
    assert imported.metadata["environment"]["name"] == MAZE


def test_timeouts_depend_on_game_time_limit(tmp_path):
    episodes = make_episodes((499, 500), (True, False))
    source = write_gen_dgrl(tmp_path / "data", episodes, pickled=True)
    assert_imported_episodes(read_episodes(source, env=MAZE), episodes, last_frames=False)
    coinrun_episodes = read_episodes(source, env="procgen/coinrun")
    assert [episode.terminated for episode in coinrun_episodes] == [True, True]


@pytest.mark.parametrize("module", [b"numpy.core.", b"numpy._core."])
def test_pickles_of_numpy_1_and_2_are_read(module, tmp_path):
    [episode] = make_episodes([2], [True])
    arrays = {**make_gen_dgrl_arrays(episode), "return": np.float32(1)}
    arrays["observations"] = np.asfortranarray(arrays["observations"])
    header = io.BytesIO()
    np.lib.format.write_array_header_1_0(
        header, {"descr": "|O", "fortran_order": False, "shape": ()}
    )
    body = pickle.dumps(np.array(arrays), protocol=3)
    assert b"numpy._core." in body
    path = tmp_path / "t_0_2_5_-1.50.npy"
    path.write_bytes(header.getvalue() + body.replace(b"numpy._core.", module))
    assert_imported_episodes(read_episodes(path, env=MAZE), [episode], last_frames=False)


@pytest.mark.parametrize(
    ("overrides", "pattern"),
    [
        ({"observations": np.zeros((3, 3, 64, 64))}, "3 frames for 3 steps"),
        ({"observations": np.zeros((4, 3, 32, 32))}, "frames of shape"),
        ({"observations": np.full((4, 3, 64, 64), 0.5)}, "pixels are not all whole"),
        ({"observations": np.full((4, 3, 64, 64), np.nan)}, "pixels are not all whole"),
        ({"actions": np.zeros((3, 2))}, "actions has shape"),
        ({"dones": np.ones(3)}, "exactly one episode"),
        ({"dones": None}, "lacks dones"),
    ],
)
def test_invalid_arrays_are_rejected(tmp_path, overrides, pattern):
    arrays = make_gen_dgrl_arrays(make_episodes()[0]) | overrides
    path = tmp_path / f"{FILE_STEM}.npz"
    np.savez(path, **{name: array for name, array in arrays.items() if array is not None})
    assert_import_fails(path, f"{FILE_STEM}.npz.*{pattern}", env=MAZE)


def test_import_requires_one_game_and_levels(tmp_path):
    directory = write_gen_dgrl(tmp_path / "data", make_episodes())
    assert_import_fails(directory, "`env='procgen/GAME'`")
    directory = directory.rename(tmp_path / "coinrun")
    assert_import_fails(directory, "its path names procgen/coinrun", env=MAZE)
    write_gen_dgrl(tmp_path / "maze", make_episodes())
    assert_import_fails(tmp_path, "its path names procgen/maze")
    min(directory.iterdir()).rename(directory / "episode.npz")
    assert_import_fails(directory, "episode.npz.*no level")


@pytest.mark.parametrize(
    ("name", "value"), [("time_limit", 5), ("split", "val"), ("num_actions", 9), ("action_low", 0)]
)
def test_unused_option_is_rejected(tmp_path, name, value):
    source = write_gen_dgrl(tmp_path / "maze", make_episodes())
    assert_import_fails(source, f"Leave out `{name}`", **{name: value})


@dataclasses.dataclass
class FileCreator:
    """Creates the file at `path` when it is unpickled."""

    path: str

    def __reduce__(self):
        return open, (self.path, "w")


@pytest.mark.parametrize("suffix", ["npy", "npz"])
def test_pickled_code_is_not_run(tmp_path, suffix):
    marker, path = tmp_path / "marker", tmp_path / f"{FILE_STEM}.{suffix}"
    arrays = make_gen_dgrl_arrays(make_episodes()[0]) | {"dones": FileCreator(str(marker))}
    if suffix == "npy":
        np.save(path, arrays)
    else:
        np.savez(path, **arrays)
    pattern = "only NumPy arrays are allowed|Object arrays cannot be loaded"
    assert_import_fails(path, pattern, env=MAZE)
    assert not marker.exists()


def test_archive_is_not_extracted(tmp_path):
    directory = write_gen_dgrl(tmp_path / "maze", make_episodes())
    archive = write_archive(tmp_path / "maze.tar", directory, prefix=f"{tmp_path}/a/../escaped")
    import_dataset(archive, tmp_path / "rlds")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["maze", "maze.tar", "rlds"]


def test_truncated_archive_is_rejected(tmp_path):
    directory = write_gen_dgrl(tmp_path / "maze", make_episodes(), pickled=True)
    path = write_archive(tmp_path / "maze.tar", directory)
    with tarfile.open(path) as archive:
        last_member_offset = archive.getmembers()[-1].offset
    content = path.read_bytes()
    for extra_bytes in (0, 100, 5000):
        path.write_bytes(content[: last_member_offset + extra_bytes])
        assert_import_fails(path, "maze.tar")


def test_damaged_compressed_archive_is_rejected(tmp_path):
    directory = write_gen_dgrl(tmp_path / "maze", make_episodes(), pickled=True)
    path = write_archive(tmp_path / "maze.tar.xz", directory)
    content = path.read_bytes()
    bit_flipped = bytearray(content)
    bit_flipped[-9000] ^= 1
    for damaged in (content[:40], content[: len(content) // 2], content[:-8], bit_flipped):
        path.write_bytes(damaged)
        assert_import_fails(path, "maze.tar.xz")
