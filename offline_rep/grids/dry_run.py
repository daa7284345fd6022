"""Checks each cell of a grid, and estimates its cost from a few real updates."""

import dataclasses
import json
import os
import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path

from offline_rep.grids import local
from offline_rep.grids.config import read_grid
from offline_rep.grids.directory import GridDirectory
from offline_rep.utils.errors import InputError
from offline_rep.utils.files import PathLike, read_json
from offline_rep.utils.runtime import make_module_command


@dataclasses.dataclass(frozen=True)
class Estimate:
    """The remaining cost of a grid.

    Attributes:
        num_cells: The number of cells, finished or not.
        num_done: The number of finished cells, which the other attributes omit.
        errors: The error message of each cell that would fail, by the cell's name.
        workers: The number of cells that would run concurrently on this machine.
        seconds: The time that one worker would take, with shared work counted once.
        output_bytes: An upper bound on the growth of the output directory.
        frame_bytes: An upper bound on the size of the datasets in the cache.
    """

    num_cells: int
    num_done: int
    errors: dict[str, str]
    workers: int
    seconds: float
    output_bytes: float
    frame_bytes: float


def estimate_grid(
    grid_file: PathLike,
    output_dir: PathLike | None = None,
    gin_params: Sequence[str] = (),
    workers: int | None = None,
    device: str | None = None,
) -> Estimate:
    """Checks every unfinished cell of a grid, and estimates their time and disk space.

    It writes nothing to `output_dir`, and neither downloads nor caches any data.

    Args:
        grid_file: A gin file, or the name of a shipped grid.
        output_dir: A grid directory whose finished cells are skipped.
        gin_params: Further bindings, for every cell.
        workers: As for `grid`.
        device: As for `grid`.

    Raises:
        InputError: If the grid file is invalid.
    """
    cells, _ = read_grid(grid_file, gin_params)
    missing_cells = cells
    if output_dir:
        directory = GridDirectory(output_dir)
        missing_cells = [
            cell for cell in directory.apply_stored_names(cells) if not directory.is_done(cell)
        ]
    worker_environments = local.plan_workers(cells, workers, device)
    cores = sorted(os.sched_getaffinity(0))
    worker_count = max(min(len(worker_environments), len(missing_cells), len(cores)), 1)
    worker_cores = map(str, cores[: len(cores) // worker_count])
    with tempfile.TemporaryDirectory() as scratch:
        costs_path = Path(scratch, "costs.json")
        # A subprocess can be limited to the cores and GPUs of one worker.
        process = subprocess.run(
            [*make_module_command("offline_rep.grids.profiling"), costs_path, *worker_cores],
            input=json.dumps([cell.to_json() for cell in missing_cells]),
            # With TMPDIR, its temporary files are deleted even if it is killed.
            env=os.environ | worker_environments[0] | {"TMPDIR": scratch},
            text=True,
        )
        if process.returncode:
            raise InputError(f"The dry run of {grid_file} ended with status {process.returncode}.")
        costs = read_json(costs_path)
    return Estimate(len(cells), len(cells) - len(missing_cells), workers=worker_count, **costs)
