"""Measures the speed-up from frozen mode and from a grid's shared cache, with the default encoder.

python benchmarks/frozen.py [--parts=update,grid]
"""

import runtime_setup  # noqa: F401

# isort: split
import itertools
import os
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from absl import app, flags

import offline_rep

PARTS = flags.DEFINE_list("parts", ["update", "grid"], "What to time.")

DATA_OPTIONS = {"dataset": "fruitbot-medium", "dataset_size": 5000, "eval_episodes": 0}
# 1/500 of the default update counts, so that their ratio is the default one.
CELL_OPTIONS = DATA_OPTIONS | {"mode": "frozen", "pretrain_updates": 40, "num_updates": 200}
AXES = {"learner": ["bc", "bcq", "cql", "iql"], "objective": ["atc", "icm", "inverse"]}


def time_updates(directory: Path) -> None:
    results = (
        offline_rep.train(directory / mode, **DATA_OPTIONS, mode=mode, num_updates=count)
        for mode, count in (("joint", 30), ("frozen", 2000))
    )
    joint_rate, frozen_rate = (result["updates_per_second"] for result in results)
    print(
        f"CQL updates/s: {joint_rate:.2f} joint, {frozen_rate:.0f} frozen; "
        f"{frozen_rate / joint_rate:.0f} times as fast."
    )


def time_grids(directory: Path) -> None:
    lines = [f"train.{name} = {value!r}" for name, value in CELL_OPTIONS.items()]
    axes = {f"train.{name}": values for name, values in AXES.items()}
    (directory / "grid.gin").write_text(
        "\n".join([*lines, f"grid.axes = {axes}", "grid.probe = False"])
    )

    def train_separately(cell: tuple[str, ...]) -> None:
        options = (
            CELL_OPTIONS
            | dict(zip(AXES, cell, strict=True))
            | {"run_dir": directory / "_".join(cell)}
        )
        arguments = [f"--{name}={value}" for name, value in options.items()]
        subprocess.run(
            [sys.executable, "-m", "offline_rep", "train", "--nostore_features", *arguments],
            env=os.environ | {"OMP_NUM_THREADS": "1"},
            capture_output=True,
            check=True,
        )

    start_time = time.perf_counter()
    assert not any(offline_rep.grid(directory / "grid.gin", directory / "grid").values())
    grid_seconds = time.perf_counter() - start_time
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        list(pool.map(train_separately, itertools.product(*AXES.values())))
    separate_seconds = time.perf_counter() - start_time - grid_seconds
    print(
        f"12 cells: {grid_seconds:.0f} s as a grid, {separate_seconds:.0f} s as separate runs; "
        f"{separate_seconds / grid_seconds:.1f} times as fast."
    )


def main(_: list[str]) -> None:
    # Builds the frame store, so that no timing includes it.
    offline_rep.open_dataset(DATA_OPTIONS["dataset"], DATA_OPTIONS["dataset_size"])
    for part in PARTS.value:
        with tempfile.TemporaryDirectory() as directory:
            {"update": time_updates, "grid": time_grids}[part](Path(directory))


if __name__ == "__main__":
    app.run(main)
