import dataclasses
import shutil
import signal
import subprocess
import sys
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import numpy as np
import pytest

from offline_rep.core.batch import SequenceSpec
from offline_rep.core.episode import Episode, EpisodeSource
from offline_rep.core.specs import ActionSpace
from offline_rep.data.dataset import Dataset
from offline_rep.data.sampler import gather_sequences
from offline_rep.data.store import cache, compression, frame_store
from offline_rep.data.store.cache import open_cached_dataset
from offline_rep.data.store.compression import CompressedFrames
from offline_rep.utils.errors import InputError
from tests.support.agents import SPACES, make_random_dataset, make_random_episodes
from tests.support.storage import assert_same_episodes, list_episodes, simulate_full_disk

SPACE = SPACES["discrete"]
EPISODES = make_random_episodes(shape=(6, 5, 3), count=30, max_length=20)
TRANSITION_COUNT = sum(map(len, EPISODES))
FRAME_COUNT = sum(episode.num_frames for episode in EPISODES)
FRAME_BYTES = 6 * 5 * 3
parametrize_compression = pytest.mark.parametrize("compress", [False, True])


@pytest.fixture(autouse=True)
def stores_directory(tmp_path, monkeypatch):
    monkeypatch.setenv("OFFLINE_REP_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache" / "stores"


class CountingReader:
    def __init__(self, episodes=EPISODES, metadata=None, transition_count=None):
        self.call_count = 0
        self._source = EpisodeSource(episodes, SPACE, metadata or {}, transition_count)

    def __call__(self):
        self.call_count += 1
        return self._source


@parametrize_compression
@pytest.mark.parametrize("shape", [(6, 5, 3), (3,)])
def test_stored_dataset_equals_in_memory_dataset(compress, shape, monkeypatch):
    monkeypatch.setattr(compression, "DICTIONARY_SOURCE_BYTES", 9000)
    episodes = make_random_episodes(shape=shape, count=30, max_length=20)
    stored = open_cached_dataset("key", CountingReader(episodes), compress)
    in_memory = Dataset.from_episodes(episodes, SPACE)
    assert (stored.fingerprint, stored.spec) == (in_memory.fingerprint, in_memory.spec)
    assert_same_episodes(list_episodes(stored), episodes)
    rows = np.random.default_rng(0).integers(len(stored.steps), size=500)
    sequence_spec = SequenceSpec(3, (0, 1, 3), frame_stack=2)
    np.testing.assert_equal(
        gather_sequences(stored, rows, sequence_spec),
        gather_sequences(in_memory, rows, sequence_spec),
    )


def test_fingerprint_differs_for_any_changed_field():
    first, second = EPISODES[0], EPISODES[3]
    frames = first.observations["observation"]
    changes = [
        {},
        {"observations": {"observation": frames ^ np.uint8(1)}},
        {"observations": {"observation": frames[:-1]}},
        {"observations": {"observation": frames.reshape(-1, 5, 6, 3)}},
        {"observations": {"other": frames}},
        {"actions": (first.actions + 1) % 4},
        {"rewards": first.rewards + 1},
        {"terminated": not first.terminated},
        {"level": 7},
    ]
    datasets = [
        Dataset.from_episodes([dataclasses.replace(first, **change)], SPACE) for change in changes
    ]
    datasets.append(Dataset.from_episodes([first], ActionSpace.discrete(5)))
    datasets += [Dataset.from_episodes(pair, SPACE) for pair in ([first, second], [second, first])]
    assert len({dataset.fingerprint for dataset in datasets}) == len(datasets)


def test_equal_content_shares_store_but_not_metadata(stores_directory):
    first = open_cached_dataset("first", CountingReader(metadata={"behavior_policy": "a"}))
    second = open_cached_dataset("second", CountingReader(metadata={"behavior_policy": "b"}))
    assert (first.metadata, second.metadata) == ({"behavior_policy": "a"}, {"behavior_policy": "b"})
    assert len([path for path in stores_directory.iterdir() if path.is_dir()]) == 1


def test_concurrent_opens_build_store_once():
    reader = CountingReader()
    with ThreadPoolExecutor(4) as executor:
        datasets = list(executor.map(lambda _: open_cached_dataset("key", reader), range(4)))
    assert reader.call_count == 1
    for dataset in datasets:
        assert_same_episodes(list_episodes(dataset), EPISODES)


@parametrize_compression
def test_store_is_rebuilt_after_file_is_truncated_or_deleted(stores_directory, compress):
    reader = CountingReader()
    open_cached_dataset("key", reader, compress)
    files = [*stores_directory.glob("*/*"), *stores_directory.parent.glob("lookups/*.json")]
    assert len(files) == 4
    for path in files:
        path.write_bytes(path.read_bytes()[:-10])
        assert_same_episodes(list_episodes(open_cached_dataset("key", reader, compress)), EPISODES)
        path.unlink()
        assert_same_episodes(list_episodes(open_cached_dataset("key", reader, compress)), EPISODES)
    assert reader.call_count == 1 + 2 * len(files)


@parametrize_compression
def test_open_dataset_survives_cache_deletion(stores_directory, compress):
    dataset = open_cached_dataset("key", CountingReader(), compress)
    shutil.rmtree(stores_directory.parent)
    assert_same_episodes(list_episodes(dataset), EPISODES)


@pytest.mark.parametrize(
    ("transition_count", "limit_name", "byte_count"),
    [
        (TRANSITION_COUNT, "MAX_RAW_BYTES", TRANSITION_COUNT * FRAME_BYTES),
        (None, "MAX_LOOKAHEAD_BYTES", FRAME_COUNT * FRAME_BYTES),
    ],
    ids=["known_size", "unknown_size"],
)
@pytest.mark.parametrize("excess_bytes", [0, 1, 5000])
def test_store_is_written_once_and_compressed_above_limit(
    monkeypatch, transition_count, limit_name, byte_count, excess_bytes
):
    monkeypatch.setattr(cache, limit_name, byte_count - excess_bytes)
    write_store = mock.Mock(wraps=frame_store.write_store)
    monkeypatch.setattr(frame_store, "write_store", write_store)
    dataset = open_cached_dataset("key", CountingReader(transition_count=transition_count))
    assert isinstance(dataset.frames["observation"], CompressedFrames) == (excess_bytes > 0)
    write_store.assert_called_once()
    assert_same_episodes(list_episodes(dataset), EPISODES)


def test_source_of_unknown_size_may_reuse_its_buffer():
    def generate_episodes():
        frames = np.zeros((2, 1))
        for value in range(3):
            frames[:] = value
            yield Episode({"observation": frames}, np.zeros((1, 1)), np.zeros(1), True)

    dataset = open_cached_dataset("key", CountingReader(generate_episodes()))
    assert dataset.frames["observation"].ravel().tolist() == [0, 0, 1, 1, 2, 2]


def test_scrolling_background_compresses_tenfold(stores_directory):
    background = np.random.default_rng(0).integers(256, size=(96, 32, 3), dtype=np.uint8)
    frames = np.stack([np.roll(background, 11 * time, 0)[:32] for time in range(201)])
    episode = Episode({"observation": frames}, np.zeros((200, 1)), np.zeros(200), True)
    open_cached_dataset("key", CountingReader([episode] * 5), compress=True)
    # Blocks alone would halve the size: only the dictionary has the rows that scroll into view.
    assert (
        sum(path.stat().st_size for path in stores_directory.glob("*/*")) < 5 * frames.nbytes / 10
    )


@parametrize_compression
def test_build_memory_is_small_fraction_of_dataset(compress, monkeypatch):
    monkeypatch.setattr(compression, "DICTIONARY_SOURCE_BYTES", 2**20)

    def generate_episodes():
        for _ in range(100):
            frames = np.zeros((41, 64, 64, 3), np.uint8)
            yield Episode({"observation": frames}, np.zeros((40, 1)), np.zeros(40), True)

    tracemalloc.start()
    open_cached_dataset("key", CountingReader(generate_episodes()), compress)
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak_bytes < 100 * 41 * 64 * 64 * 3 / 8


def test_full_disk_error_names_cache_and_leaves_no_store(stores_directory):
    reader = CountingReader(make_random_episodes(shape=(128, 128, 3), count=20))
    with (
        pytest.raises(InputError, match=r"Not enough disk space .* OFFLINE_REP_CACHE"),
        simulate_full_disk(1_000_000),
    ):
        open_cached_dataset("key", reader)
    assert not list(stores_directory.iterdir())


KILLED_BUILD_SCRIPT = """
import os
import signal

import numpy as np

from offline_rep.core.episode import Episode, EpisodeSource
from offline_rep.core.specs import ActionSpace
from offline_rep.data.store.cache import open_cached_dataset

def generate_episodes():
    yield Episode({"observation": np.zeros((3, 9999))}, np.zeros((2, 1)), np.zeros(2), True)
    os.kill(os.getpid(), signal.SIGKILL)

source = EpisodeSource(generate_episodes(), ActionSpace.discrete(4), num_transitions=9)
open_cached_dataset("key", lambda: source)
"""


def test_killed_build_is_restarted(stores_directory):
    process = subprocess.run([sys.executable, "-c", KILLED_BUILD_SCRIPT], check=False)
    assert process.returncode == -signal.SIGKILL
    assert list(stores_directory.glob(".*.partial"))
    assert_same_episodes(list_episodes(open_cached_dataset("key", CountingReader())), EPISODES)
    assert not list(stores_directory.glob(".*.partial"))


def test_selection_shares_frames_and_keeps_level_indices():
    dataset = make_random_dataset()
    subset = dataset.select(np.array([6, 1, 5, 2])).select(np.array([True, True, False, True]))
    assert_same_episodes(list_episodes(subset), [dataset.get_episode(index) for index in (6, 1, 2)])
    assert subset.frames is dataset.frames
    assert subset.spec == dataset.spec
    assert subset.steps.level_index.tolist() == [2, 1, 2]
    assert subset.fingerprint != dataset.fingerprint
    with pytest.raises(InputError, match="at least one episode"):
        dataset.select(np.zeros(12, bool))
