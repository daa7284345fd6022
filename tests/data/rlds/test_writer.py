"""Writing RLDS datasets, and reading them back with this package and with TFDS."""

import dataclasses
import io
import json
import signal
import subprocess
import sys

import numpy as np
import pytest
import tensorflow_datasets as tfds
from PIL import Image

from offline_rep.core.episode import Episode, EpisodeSource
from offline_rep.core.specs import ActionSpace
from offline_rep.data.loading import open_source
from offline_rep.data.rlds import writer
from offline_rep.data.rlds.png import encode_png
from offline_rep.data.rlds.writer import write_rlds
from offline_rep.utils.errors import InputError
from tests.support.agents import SPACES, make_random_episodes
from tests.support.storage import assert_same_episodes, simulate_full_disk

DISCRETE = SPACES["discrete"]


@pytest.mark.parametrize("kind", SPACES)
def test_episodes_and_metadata_round_trip(tmp_path, kind):
    episodes = make_random_episodes(SPACES[kind], shape=(6, 5, 3))
    metadata = {"environment": None, "behavior_policy": {"name": "random"}}
    output = tmp_path / "my [best] data*"
    write_rlds(EpisodeSource(iter(episodes), SPACES[kind], metadata), output)
    source = open_source(output)
    assert (source.action_space, source.metadata) == (SPACES[kind], metadata)
    assert source.num_transitions == sum(map(len, episodes))
    assert_same_episodes(source.episodes, episodes)


def test_every_dtype_round_trips_losslessly(tmp_path):
    rng = np.random.default_rng(0)
    observations = {
        f"pixels/{channels}": rng.integers(256, size=(41, 4, 5, channels), dtype=np.uint8)
        for channels in range(1, 6)
    }
    for dtype in ("int8", "uint8", "uint16", "int32", "uint32", "int64", "uint64"):
        limits = np.iinfo(dtype)
        observations[dtype] = rng.integers(limits.min, limits.max, (41, 2), dtype)
    for dtype in ("float16", "float32", "float64"):
        observations[dtype] = rng.normal(size=(41, 2, 2, 3)).astype(dtype)
    observations["observation"] = rng.random((41, 3)) < 0.5
    episodes = [Episode(observations, DISCRETE.sample(rng, 40), np.ones(40, "f"), False)]
    write_rlds(EpisodeSource(episodes, DISCRETE), tmp_path)
    assert_same_episodes(open_source(tmp_path).episodes, episodes)


@pytest.mark.parametrize("channels", [1, 3, 4])
def test_pillow_decodes_encoded_png(channels):
    frames = np.random.default_rng(0).integers(256, size=(2, 7, 5, channels), dtype=np.uint8)
    for frame, encoded in zip(frames, encode_png(frames), strict=True):
        Image.open(io.BytesIO(encoded)).verify()
        np.testing.assert_array_equal(np.atleast_3d(Image.open(io.BytesIO(encoded))), frame)


def test_tfds_reads_output_as_valid_rlds(tmp_path, monkeypatch):
    monkeypatch.setattr(writer, "SHARD_BYTES", 3000)
    episodes = make_random_episodes(shape=(6, 5, 3))
    write_rlds(EpisodeSource(episodes, DISCRETE, {"behavior_policy": {"name": "random"}}), tmp_path)
    builder = tfds.builder_from_directory(tmp_path)
    assert builder.info.splits["train"].num_shards > 2
    assert builder.info.metadata["format_version"] == 1
    assert builder.info.metadata["action_space"]["branches"] == [4]
    read_config = tfds.ReadConfig(interleave_cycle_length=1)
    records = builder.as_dataset(split="train", read_config=read_config)
    for record, episode in zip(records, episodes, strict=True):
        steps = next(record["steps"].batch(100).as_numpy_iterator())
        length, row_count = len(episode), len(steps["reward"])
        # A truncated episode has no padding frame that a reader could bootstrap from.
        assert row_count == (length + 1 if episode.terminated else episode.num_frames)
        assert record["level"] == episode.level
        frames = episode.observations["observation"]
        np.testing.assert_array_equal(steps["observation"][: len(frames)], frames)
        indices = episode.actions[:, 0].astype(np.int64)
        np.testing.assert_array_equal(steps["action"][:length], indices, strict=True)
        np.testing.assert_array_equal(steps["reward"][:length], episode.rewards)
        assert steps["discount"][:length].tolist() == [1] * (length - 1) + [not episode.terminated]
        assert steps["is_first"].tolist() == [True] + [False] * (row_count - 1)
        assert steps["is_last"].tolist() == [False] * (row_count - 1) + [True]
        assert steps["is_terminal"].tolist() == [False] * (row_count - 1) + [episode.terminated]


def make_observation_override(*shape, dtype=np.float32, value=0):
    return {"observations": {"observation": np.full(shape, value, dtype)}}


@pytest.mark.parametrize(
    ("overrides", "pattern"),
    [
        ({"actions": np.array([[0], [4]])}, "action 4 at step 1 is not a whole number in the ran"),
        ({"actions": np.array([[-1], [0]])}, "action -1 at step 0"),
        ({"actions": np.array([[0.5], [0]])}, "action 0.5 at step 0"),
        ({"actions": np.zeros((3, 1))}, r"actions have shape \(3, 1\)"),
        ({"actions": np.array([[0], [np.nan]])}, "NaN or infinity in the actions, at step 1"),
        ({"rewards": np.array([0, 1e300])}, "NaN or infinity in the rewards, at step 1"),
        ({"rewards": np.zeros((2, 1))}, r"rewards have shape \(2, 1\)"),
        ({"rewards": np.zeros(0)}, "no transitions"),
        ({"level": 1.5}, "level must be"),
        ({"observations": {}}, "no observations"),
        ({"observations": {"other": np.zeros((3, 5))}}, r"has fields \['other'\]"),
        (make_observation_override(3, 5, value=np.inf), "NaN or infinity in field 'observation'"),
        (make_observation_override(3, 6), r"has shape \(6,\)"),
        (make_observation_override(3, 5, dtype=np.uint8), "type uint8"),
        (make_observation_override(3, 5, dtype=str), "array of numbers"),
        (make_observation_override(4, 5), "need 3 frames"),
    ],
)
def test_invalid_episode_is_named_and_nothing_is_written(tmp_path, overrides, pattern):
    valid = Episode(
        {"observation": np.zeros((3, 5), np.float32)}, np.zeros((2, 1)), np.zeros(2), True
    )
    invalid = dataclasses.replace(valid, origin="b.npz", **overrides)
    with pytest.raises(InputError, match=rf"^b.npz \(episode 1\): .*{pattern}"):
        write_rlds(EpisodeSource([valid, invalid], DISCRETE), tmp_path / "out")
    assert not list(tmp_path.iterdir())


def test_continuous_action_bounds_are_inclusive(tmp_path):
    space = ActionSpace.continuous([-0.1], [0.1])

    def make_source(action):
        actions = np.array([[action]], np.float32)
        return EpisodeSource([Episode({"x": np.zeros(2)}, actions, np.zeros(1), True)], space)

    write_rlds(make_source(0.1), tmp_path / "inside")
    with pytest.raises(InputError, match=r"action 0\.101 at step 0 is outside"):
        write_rlds(make_source(0.101), tmp_path / "outside")


def test_empty_source_and_unbounded_actions_are_rejected(tmp_path):
    with pytest.raises(InputError, match="no episodes"):
        write_rlds(EpisodeSource([], DISCRETE), tmp_path / "out")
    with pytest.raises(InputError, match="must be finite"):
        write_rlds(EpisodeSource([], ActionSpace.continuous([0], [np.inf])), tmp_path / "out")
    assert not list(tmp_path.iterdir())


def test_nonempty_output_is_not_overwritten(tmp_path):
    (tmp_path / "notes.txt").write_text("Notes")
    with pytest.raises(InputError, match="already exists"):
        write_rlds(EpisodeSource(make_random_episodes(), DISCRETE), tmp_path)
    assert [path.name for path in tmp_path.iterdir()] == ["notes.txt"]


def test_full_disk_error_names_file_and_episode(tmp_path):
    episodes = make_random_episodes(shape=(128, 128, 3), count=20)
    episodes = [dataclasses.replace(episode, origin="a.hdf5") for episode in episodes]
    pattern = r"a.hdf5 \(episode \d+\): could not write it to .*out: File too large"
    with pytest.raises(InputError, match=pattern), simulate_full_disk(1_000_000):
        write_rlds(EpisodeSource(episodes, DISCRETE), tmp_path / "out")
    assert not list(tmp_path.iterdir())


def test_keyboard_interrupt_leaves_no_output(tmp_path):
    def generate_episodes():
        yield from make_random_episodes()
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        write_rlds(EpisodeSource(generate_episodes(), DISCRETE), tmp_path / "out")
    assert not list(tmp_path.iterdir())


KILLED_WRITER_SCRIPT = """
import os, signal, sys
from offline_rep.core.episode import EpisodeSource
from offline_rep.data.rlds.writer import write_rlds
from tests.support.agents import SPACES, make_random_episodes

def generate_episodes():
    yield from make_random_episodes()
    os.kill(os.getpid(), signal.SIGKILL)

write_rlds(EpisodeSource(generate_episodes(), SPACES["discrete"]), sys.argv[1])
"""


@pytest.mark.slow
def test_killed_writer_leaves_no_dataset_and_can_be_rerun(tmp_path):
    command = [sys.executable, "-c", KILLED_WRITER_SCRIPT, tmp_path / "out"]
    assert subprocess.run(command, check=False).returncode == -signal.SIGKILL
    assert not (tmp_path / "out").exists()
    assert not list(tmp_path.rglob("dataset_info.json"))
    write_rlds(EpisodeSource(make_random_episodes(), DISCRETE), tmp_path / "out")
    assert [path.name for path in tmp_path.iterdir()] == ["out"]


def test_newer_format_version_is_rejected(tmp_path):
    write_rlds(EpisodeSource(make_random_episodes(), DISCRETE), tmp_path)
    (tmp_path / "metadata.json").write_text(json.dumps({"format_version": 2}))
    with pytest.raises(InputError, match="format version 2"):
        open_source(tmp_path)
