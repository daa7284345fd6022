"""Measures the data path. Each ratio compares measurements from the same invocation.

python benchmarks/data.py [--parts=sampling,writing,scaling,sharing,large]

The last three parts time subprocesses of `offline-rep`, including their start-up.
"""

import runtime_setup  # noqa: F401

# isort: split
import contextlib
import itertools
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import psutil
from absl import app, flags

from offline_rep.core.batch import SequenceSpec
from offline_rep.core.episode import Episode, EpisodeSource
from offline_rep.core.specs import DEFAULT_FIELD
from offline_rep.data.dataset import Dataset
from offline_rep.data.loading import open_dataset
from offline_rep.data.prefetch import sample_batches
from offline_rep.data.rlds.writer import write_rlds
from offline_rep.data.sampler import Sampler
from offline_rep.data.store.frame_store import open_store, write_store
from offline_rep.data.traces.trace import write_trace
from offline_rep.utils.checks import check_choice
from offline_rep.utils.files import get_cache_directory, read_json

PARTS = flags.DEFINE_list("parts", "sampling,writing,scaling,sharing,large", "What to measure.")
DATASET = flags.DEFINE_string("dataset", "fruitbot-medium", "A trace whose frames fit in memory.")
SCALE = flags.DEFINE_float("scale", 1, "Multiplies every size and duration, for a quick trial.")
RUNS = flags.DEFINE_integer("runs", 4, "The runs that share a dataset.")

BATCH_SIZE = 256
MB = 1e6


def scale_amount(amount: int) -> int:
    return max(1, round(amount * SCALE.value))


def count_bytes(directory: Path) -> int:
    return sum(path.stat().st_size for path in directory.rglob("*") if path.is_file())


def repeat_episodes(dataset: Dataset, size: int) -> EpisodeSource:
    """Cycles through the dataset's episodes until it has `size` transitions."""

    def generate_episodes() -> Iterator[Episode]:
        remaining, indices = size, itertools.cycle(range(len(dataset.first_frame)))
        while remaining > 0:
            episode = dataset.get_episode(next(indices))
            yield episode.truncate(remaining)
            remaining -= len(episode)

    return EpisodeSource(generate_episodes(), dataset.action_space, dataset.metadata, size)


def make_trace(dataset: Dataset, size: int, directory: Path) -> Path:
    write_trace(repeat_episodes(dataset, size), path := directory / f"{size}.trace")
    return path


def start_command(directory: Path, *arguments: object) -> psutil.Popen:
    """Starts `offline-rep`, with its cache in `directory`."""
    command = [sys.executable, "-m", "offline_rep", *map(str, arguments)]
    environment = os.environ | {"OFFLINE_REP_CACHE": str(directory / "cache")}
    return psutil.Popen(command, env=environment, stdout=subprocess.DEVNULL)


def start_training(directory: Path, trace: Path, seed: int, *options: str) -> psutil.Popen:
    run_flags = [f"--dataset={trace}", f"--run_dir={directory / f'run_{seed}'}", f"--seed={seed}"]
    return start_command(directory, "train", *run_flags, "--eval_episodes=0", *options)


def poll_processes(
    processes: list[psutil.Popen], measure: Callable[[psutil.Popen], Any]
) -> np.ndarray:
    """Samples the sum of `measure` over the processes, twice a second until one exits."""
    samples = []
    while all(process.poll() is None for process in processes):
        with contextlib.suppress(psutil.Error):  # A process has just exited.
            samples.append(np.sum([measure(process) for process in processes], axis=0))
        time.sleep(0.5)
    if {process.wait() for process in processes} != {0}:
        sys.exit("A command failed.")
    return np.array(samples)


def get_resident_bytes(process: psutil.Popen) -> int:
    return process.memory_info().rss


def measure_command(directory: Path, *arguments: object) -> tuple[float, float]:
    """Returns a command's seconds and peak resident bytes."""
    start_time = time.perf_counter()
    peak = poll_processes([start_command(directory, *arguments)], get_resident_bytes).max()
    return time.perf_counter() - start_time, peak


def measure_window_rate(batches: Iterator[Any]) -> float:
    count = scale_amount(1000)
    next(batches)
    start_time = time.perf_counter()
    for _ in range(count):
        next(batches)
    return count * BATCH_SIZE / (time.perf_counter() - start_time)


def measure_sampling(raw: Dataset, directory: Path) -> None:
    write_store(
        directory, repeat_episodes(raw, len(raw.steps)).episodes, raw.action_space, compress=True
    )
    compressed = open_store(directory)
    assert compressed is not None and compressed.fingerprint == raw.fingerprint
    np.asarray(raw.frames[DEFAULT_FIELD]).reshape(-1)[::4096].sum()  # Fills the page cache.
    for label, dataset, target in (("raw", raw, 100_000), ("compressed", compressed, 10_000)):
        sampler = Sampler(dataset, SequenceSpec(), BATCH_SIZE)
        sampler_rate = measure_window_rate(map(sampler, itertools.count()))
        prefetch_rate = measure_window_rate(sample_batches(dataset, SequenceSpec(), BATCH_SIZE))
        print(
            f"{label}: {sampler_rate:,.0f} two-frame windows/s, "
            f"{prefetch_rate:,.0f} through tf.data (target: {target:,})"
        )
    transition_bytes = count_bytes(directory) / len(raw.steps)
    print(f"compressed: {transition_bytes:,.0f} bytes per transition (target: 3,000)")


def write_with_stock_tfds(episodes: list[Episode], template: Path, directory: Path) -> float:
    """Returns the seconds that TFDS's `SequentialWriter` takes, with `template`'s features."""
    import tensorflow_datasets as tfds

    examples = [
        {
            "level": episode.level,
            "has_last_observation": True,
            "steps": {
                "observation": episode.observations[DEFAULT_FIELD],
                "action": np.append(episode.actions, 0).astype(np.int64),
                "reward": np.append(episode.rewards, np.float32(0)),
                "discount": np.ones(episode.num_frames, np.float32),
                **dict.fromkeys(
                    ("is_first", "is_last", "is_terminal"), np.zeros(episode.num_frames, bool)
                ),
            },
        }
        for episode in episodes
    ]
    identity = tfds.core.DatasetIdentity(
        "stock", tfds.core.Version("1.0.0"), str(directory), "stock"
    )
    features = tfds.features.FeatureConnector.from_config(str(template))
    info = tfds.core.DatasetInfo(builder=identity, features=features)
    info.set_file_format("tfrecord")
    start_time = time.perf_counter()
    writer = tfds.core.SequentialWriter(info, max_examples_per_shard=1000)
    writer.initialize_splits(["train"])
    writer.add_examples({"train": examples})
    writer.close_all()
    return time.perf_counter() - start_time


def measure_writing(dataset: Dataset, directory: Path) -> None:
    size, ours, stock = scale_amount(10_000), directory / "ours", directory / "stock"
    episodes = list(repeat_episodes(dataset, size).episodes)
    # The first call imports TFDS.
    write_rlds(EpisodeSource(episodes[:1], dataset.action_space), directory / "warm_up")
    start_time = time.perf_counter()
    write_rlds(EpisodeSource(episodes, dataset.action_space), ours)
    seconds = time.perf_counter() - start_time
    stock.mkdir()
    stock_seconds = write_with_stock_tfds(episodes, ours, stock)
    for output, duration in ((ours, seconds), (stock, stock_seconds)):
        print(
            f"{output.name}: {size / duration:,.0f} transitions/s, "
            f"{count_bytes(output) / size:,.0f} bytes per transition"
        )
    print(f"ours is {stock_seconds / seconds:.1f}x as fast (target: 3x)")


def measure_scaling(dataset: Dataset, directory: Path) -> None:
    """`import` writes RLDS, and `inspect` reads it into a frame store."""
    costs = []
    for size in (scale_amount(100_000), scale_amount(1_000_000)):
        trace, rlds = make_trace(dataset, size, directory), directory / str(size)
        size_costs = (
            measure_command(directory, "import", trace, f"--output={rlds}"),
            measure_command(directory, "inspect", rlds),
        )
        for command, (seconds, peak) in zip(("import", "inspect"), size_costs, strict=True):
            print(f"{command}, {size:,} transitions: {seconds:.1f} s, peak {peak / MB:,.0f} MB")
        costs.append(size_costs)
    for command, ratios in zip(("import", "inspect"), np.divide(costs[1], costs[0]), strict=True):
        print(f"{command}: {ratios[0]:.1f}x the time, {ratios[1]:.1f}x the memory (target: 10x)")


def measure_memory(process: psutil.Popen) -> tuple[int, int, int]:
    """Returns the RSS and PSS of the process's frame files, and the PSS of everything else."""
    maps = process.memory_maps()
    frame_maps = [entry for entry in maps if Path(entry.path).name.startswith("frames_")]
    frame_pss = sum(entry.pss for entry in frame_maps)
    total_pss = sum(entry.pss for entry in maps)
    return sum(entry.rss for entry in frame_maps), frame_pss, total_pss - frame_pss


def measure_sharing(dataset: Dataset, directory: Path) -> None:
    """The runs start concurrently, and each samples nearly every frame."""
    trace = make_trace(dataset, scale_amount(50_000), directory)
    options = ["--learner=bc", "--encoder=nature", f"--num_updates={scale_amount(600)}"]
    runs = [start_training(directory, trace, seed, *options) for seed in range(RUNS.value)]
    samples = poll_processes(runs, measure_memory)
    frame_rss, frame_pss, other_pss = samples[samples[:, 0].argmax()]
    store_bytes = count_bytes(directory / "cache" / "stores")
    print(f"{len(runs)} runs on {store_bytes / MB:,.0f} MB of frames")
    print(f"total RSS: {frame_rss / MB:,.0f} MB of frames")
    print(f"total PSS: {frame_pss / MB:,.0f} MB of frames, {other_pss / MB:,.0f} MB of other data")
    print(f"copies of the frames in memory: {frame_pss / store_bytes:.2f} (target: 1)")


def measure_large_dataset(dataset: Dataset, directory: Path) -> None:
    size, num_updates = scale_amount(5_000_000), scale_amount(1000)
    trace = make_trace(dataset, size, directory)
    seconds, peak = measure_command(directory, "inspect", trace)
    print(
        f"{size:,} transitions: {count_bytes(directory / 'cache') / MB:,.0f} MB stored in "
        f"{seconds:.0f} s, peak {peak / MB:,.0f} MB"
    )
    options = ["--learner=cql", "--encoder=impala_small", f"--num_updates={num_updates}"]
    samples = poll_processes([start_training(directory, trace, 0, *options)], get_resident_bytes)
    peaks = [part.max() for part in np.array_split(samples, 5)]
    rate = read_json(directory / "run_0" / "result.json")["updates_per_second"]
    print(f"{num_updates:,} CQL updates at {rate:.1f} a second")
    print("peak resident MB in each fifth of the run:", *(f"{peak / MB:,.0f}" for peak in peaks))
    print(f"the last is {peaks[-1] / peaks[1]:.2f}x the second (target: 1x)")


def main(_: list[str]) -> None:
    benchmarks = {
        "sampling": measure_sampling,
        "writing": measure_writing,
        "scaling": measure_scaling,
        "sharing": measure_sharing,
        "large": measure_large_dataset,
    }
    for name in PARTS.value:
        check_choice("part", name, benchmarks)
    dataset = open_dataset(DATASET.value)
    for name in PARTS.value:
        print(f"\n{name}", flush=True)
        # On the cache's disk, since the system's temporary directory may be in memory.
        with tempfile.TemporaryDirectory(dir=get_cache_directory()) as directory:
            benchmarks[name](dataset, Path(directory))


if __name__ == "__main__":
    app.run(main)
