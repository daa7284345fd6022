"""Runs the unfinished cells of a grid."""

import contextlib
from collections.abc import Callable, Iterator, Sequence

from offline_rep.grids import local
from offline_rep.grids import slurm as slurm_backend
from offline_rep.grids.cell import Cell
from offline_rep.grids.config import read_grid
from offline_rep.grids.directory import GridDirectory
from offline_rep.utils.files import PathLike
from offline_rep.utils.progress import show_progress


def grid(
    grid_file: PathLike,
    output_dir: PathLike,
    gin_params: Sequence[str] = (),
    workers: int | None = None,
    slurm: bool = False,
    device: str | None = None,
) -> dict[str, str | None]:
    """Runs each cell of a grid that is not yet done. A failed cell does not stop the others.

    Args:
        grid_file: A gin file, or the name of a shipped grid.
        output_dir: A new or empty directory, or one that holds this grid.
        gin_params: Further bindings, for every cell.
        workers: The number of concurrent cells on this machine. The default is one for each GPU
            or, without GPUs, for each core.
        slurm: Whether to submit the cells to Slurm.
        device: 'auto', 'cpu' or 'gpu', for every cell. It overrides the grid's binding.

    Returns:
        Each cell's error message, or None if it succeeded, by the cell's name.

    Raises:
        InputError: If the grid file is invalid, or `output_dir` holds other files or is in use.
    """
    directory = GridDirectory(output_dir)
    cells, slurm_settings = read_grid(grid_file, gin_params)
    cells = directory.apply_stored_names(cells)
    worker_environments = local.plan_workers(cells, workers, device)
    if slurm:
        slurm_backend.check_slurm(directory)
    with directory.claim(cells), _show_grid_progress(directory, cells) as refresh_progress:
        if slurm:  # An earlier command may have left jobs in the queue.
            slurm_backend.wait_for_jobs(directory, refresh_progress)
        missing_cells = [cell for cell in cells if not directory.is_done(cell)]
        for cell in missing_cells:
            directory.prepare_cell(cell)
        if slurm:
            slurm_backend.submit_jobs(directory, missing_cells, slurm_settings, device)
            slurm_backend.wait_for_jobs(directory, refresh_progress)
        else:
            local.run_cells(directory, missing_cells, worker_environments, device, refresh_progress)
        errors = {cell.name: _get_error(directory, cell, slurm) for cell in cells}
        if not any(errors.values()):
            for path in directory.shared_path.glob("features-*"):  # Large, and quick to recompute.
                path.unlink()
    return errors


@contextlib.contextmanager
def _show_grid_progress(
    directory: GridDirectory, cells: Sequence[Cell]
) -> Iterator[Callable[[], None]]:
    """Yields a function that refreshes the bar. A running cell adds its completed fraction."""
    remaining = [cell for cell in cells if not directory.is_done(cell)]
    with show_progress("Grid", len(cells), "cells", len(cells) - len(remaining)) as bar:
        bar.bar_format = "{l_bar}{bar}| {n:.1f}/{total} cells [{elapsed}<{remaining}{postfix}]"

        def refresh_progress() -> None:
            remaining[:] = [cell for cell in remaining if not directory.is_done(cell)]
            active = [cell for cell in remaining if not directory.read_error(cell)]
            bar.n = len(cells) - len(active) + sum(map(directory.read_completed_fraction, active))
            bar.set_postfix(
                {"done": len(cells) - len(remaining), "failed": len(remaining) - len(active)}
            )

        yield refresh_progress
        refresh_progress()


def _get_error(directory: GridDirectory, cell: Cell, slurm: bool) -> str | None:
    if directory.is_done(cell):
        return None
    log_path = directory.path / "slurm" if slurm else directory.get_cell_path(cell, "log")
    return directory.read_error(cell) or f"Its process ended early. See {log_path}."
