"""Run every cell of a grid, locally or on Slurm. Repeat the command to resume.

GRID is a gin file, or the name of a shipped one, such as smoke.
"""

import datetime
import shlex
from collections.abc import Mapping

from absl import flags

from offline_rep.cli import options
from offline_rep.utils.errors import InputError

ARGUMENTS = ("GRID",)


def define_flags(values: flags.FlagValues) -> None:
    flags.DEFINE_string("output_dir", None, "The grid directory.", flag_values=values)
    flags.DEFINE_boolean(
        "dry_run", False, "Only check every cell, and estimate time and disk.", flag_values=values
    )
    flags.DEFINE_integer(
        "workers", None, "Concurrent cells. Default: one per GPU, or per core.", flag_values=values
    )
    flags.DEFINE_boolean("slurm", False, "Submit the cells to Slurm.", flag_values=values)
    options.define_device(values)
    options.define_gin_params(values)


def run(values: flags.FlagValues, grid_file: str) -> None:
    if values.dry_run:
        _print_estimate(values, grid_file)
        return
    if not values.output_dir:
        raise InputError("--output_dir is required.")
    from offline_rep.grids.runner import grid

    errors = grid(
        grid_file, values.output_dir, values.gin_param, values.workers, values.slurm, values.device
    )
    _raise_cell_errors(errors, len(errors), "failed")
    output_directory = shlex.quote(values.output_dir)
    print(f"All {len(errors):,} cells are done. Next: offline-rep report {output_directory}")


def _print_estimate(values: flags.FlagValues, grid_file: str) -> None:
    from offline_rep.grids.dry_run import estimate_grid

    estimate = estimate_grid(
        grid_file, values.output_dir, values.gin_param, values.workers, values.device
    )
    duration = datetime.timedelta(seconds=round(estimate.seconds / estimate.workers))
    print(
        f"{estimate.num_cells:,} cells, of which {estimate.num_done:,} are done.\n"
        f"Time: about {duration} with {estimate.workers} at once on this machine "
        f"({estimate.seconds / 3600:,.2f} worker-hours), once the data is in the cache.\n"
        f"Disk: up to {estimate.output_bytes / 1e9:,.2f} GB of output, "
        f"and {estimate.frame_bytes / 1e9:,.2f} GB of frames in the cache."
    )
    _raise_cell_errors(estimate.errors, estimate.num_cells, "would fail")


def _raise_cell_errors(errors: Mapping[str, str | None], cell_count: int, outcome: str) -> None:
    if lines := [f"\n  {name}: {error}" for name, error in errors.items() if error]:
        raise InputError(f"{len(lines):,} of {cell_count:,} cells {outcome}:{''.join(lines)}")
