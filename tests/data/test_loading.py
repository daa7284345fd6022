import os
import subprocess
import sys

import numpy as np
import pytest

from offline_rep.core.episode import Episode, EpisodeSource
from offline_rep.data.dataset import Dataset
from offline_rep.data.loading import open_dataset, open_source
from offline_rep.data.options import RldsFields
from offline_rep.data.rlds import writer
from offline_rep.data.rlds.writer import write_rlds
from offline_rep.utils.errors import InputError
from offline_rep.workflows.collection import collect
from tests.support.agents import SPACES, make_random_episodes
from tests.support.storage import assert_same_episodes, list_episodes

SPACE = SPACES["discrete"]


@pytest.fixture
def rlds_directory(tmp_path, monkeypatch):
    monkeypatch.setattr(writer, "SHARD_BYTES", 1500)
    write_rlds(EpisodeSource(make_random_episodes(), SPACE), tmp_path / "data")
    return tmp_path / "data"


def flip_one_bit(shard):
    stat, content = shard.stat(), bytearray(shard.read_bytes())
    content[-20] ^= 1
    shard.write_bytes(content)
    os.utime(shard, ns=(stat.st_atime_ns, stat.st_mtime_ns))


def keep_first_record(shard):
    content = shard.read_bytes()
    shard.write_bytes(content[: int.from_bytes(content[:8], "little") + 16])


@pytest.mark.parametrize(
    "corrupt_shard",
    [
        lambda shard: shard.unlink(),
        lambda shard: shard.write_bytes(b""),
        lambda shard: shard.write_bytes(shard.read_bytes()[:-9]),
        lambda shard: shard.write_bytes(b"<html>Not found</html>"),
        keep_first_record,
        flip_one_bit,
    ],
)
def test_corrupt_shard_is_reported_despite_cached_store(rlds_directory, corrupt_shard):
    open_dataset(rlds_directory)
    open_dataset(rlds_directory, size=5)
    shard = sorted(rlds_directory.glob("*.tfrecord*"))[1]
    corrupt_shard(shard)
    for size in (None, 5):
        with pytest.raises(InputError, match=f"{shard.name} is (missing|cut short or damaged)"):
            open_dataset(rlds_directory, size)


def test_cached_dataset_opens_without_tensorflow(rlds_directory):
    expected = open_dataset(rlds_directory).fingerprint
    script = (
        "import sys, offline_rep; print(offline_rep.open_dataset(sys.argv[1]).fingerprint, "
        "*(name for name in sys.modules if name.startswith('tensorflow')))"
    )
    output = subprocess.check_output([sys.executable, "-c", script, rlds_directory], text=True)
    assert output.split() == [expected]


def test_trace_and_its_rlds_copy_open_as_equal_datasets(tmp_path):
    trace = tmp_path / "random.trace"
    collect("procgen/fruitbot", trace, num_steps=300)
    write_rlds(open_source(trace), tmp_path / "rlds")
    fingerprints = set()
    for size in (None, 130):
        from_trace = open_dataset(trace, size)
        from_rlds = open_dataset(tmp_path / "rlds", size)
        assert len(from_trace.steps) == (size or 300)
        assert (from_trace.fingerprint, from_trace.spec) == (from_rlds.fingerprint, from_rlds.spec)
        assert from_trace.metadata == from_rlds.metadata
        fingerprints.add(from_trace.fingerprint)
    assert len(fingerprints) == 2
    with pytest.raises(InputError, match=r"is a trace, not RLDS\. Leave out `split`"):
        open_dataset(trace, fields=RldsFields(split="train"))
    with pytest.raises(InputError, match="comes from procgen/fruitbot, not from procgen/maze"):
        open_dataset(trace, fields=RldsFields(env="procgen/maze"))
    assert len(open_dataset(trace, fields=RldsFields(env="procgen/fruitbot")).steps) == 300


def test_subset_has_exact_size_and_ignores_returns(tmp_path):
    episodes_by_return = [
        Episode(
            {"observation": np.full((5, 1), level, np.float32)},
            np.zeros((4, 1), np.float32),
            np.full(4, 200 - level, np.float32),
            True,
            level,
        )
        for level in range(200)
    ]
    write_rlds(EpisodeSource(episodes_by_return, SPACE), tmp_path)
    subset = open_dataset(tmp_path, size=202)
    *complete_levels, truncated_level = levels = subset.steps.level
    assert len(set(levels)) == subset.spec.num_levels == 51
    assert abs(levels.mean() - 99.5) < 20  # Three standard errors.
    expected = [
        *(episodes_by_return[level] for level in complete_levels),
        episodes_by_return[truncated_level].truncate(2),
    ]
    assert_same_episodes(list_episodes(subset), expected)
    assert subset.fingerprint == Dataset.from_episodes(expected, SPACE).fingerprint
    assert open_dataset(tmp_path, size=8).steps.level.tolist() == complete_levels[:2]
    assert open_dataset(tmp_path, size=800).fingerprint == open_dataset(tmp_path).fingerprint
    with pytest.raises(InputError, match="801, and there are 800 transitions"):
        open_dataset(tmp_path, size=801)
    with pytest.raises(InputError, match="dataset_size must be an integer"):
        open_dataset(tmp_path, size=0)


@pytest.mark.parametrize("name", ["fruitbot-medum", "", "no/such/directory", "dat*", "file://{}"])
def test_unknown_name_lists_choices(rlds_directory, monkeypatch, name):
    monkeypatch.chdir(rlds_directory.parent)
    with pytest.raises(InputError, match=r"Unknown dataset .* Choose from: .*gen_dgrl/"):
        open_dataset(name.format(rlds_directory))


def test_non_rlds_path_suggests_import_command(tmp_path):
    (tmp_path / "data.hdf5").touch()
    for path in (tmp_path, tmp_path / "data.hdf5"):
        with pytest.raises(InputError, match="offline-rep import"):
            open_dataset(path)


def test_built_in_name_is_rejected_if_local_directory_matches(rlds_directory, monkeypatch):
    monkeypatch.setattr(
        "offline_rep.data.loading.list_built_in_traces", lambda: {"data": rlds_directory / "x"}
    )
    monkeypatch.chdir(rlds_directory.parent)
    with pytest.raises(InputError, match=r"Write \./data"):
        open_dataset("data")
    assert_same_episodes(list_episodes(open_dataset("./data")), make_random_episodes())
