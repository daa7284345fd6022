"""Runs one cell of a grid. As a program, it reads the cell from standard input."""

import json
import os
import sys
import threading

from offline_rep.grids.cell import Cell
from offline_rep.grids.directory import GridDirectory
from offline_rep.training.offline.trainer import train
from offline_rep.training.online.trainer import train_online
from offline_rep.utils.errors import describe_failure
from offline_rep.workflows.configuration import configure


def run_cell(directory: GridDirectory, cell: Cell, device: str | None = None) -> None:
    """Runs `cell`, and records its outcome unless interrupted. `device` overrides its binding."""
    options = {"device": device} if device else {}
    run_directory = directory.get_run_directory(cell.name)
    try:
        configure([directory.get_cell_path(cell, "gin")])
        if cell.is_online:
            train_online(run_directory.path, **options)
        else:
            result = train(run_directory.path, directory.shared_path, **options)
            should_probe = cell.probe and result["settings"]["dataset"]
            if should_probe and not run_directory.probes_path.exists():
                from offline_rep.evaluation.probes import probe  # scikit-learn is slow to import.

                probe(run_directory.path)
    except Exception as error:
        directory.write_outcome(cell, describe_failure(error))
    else:
        directory.write_outcome(cell, None)


def _exit_with_parent() -> None:
    """Even a killed parent closes its pipe. An orphan would keep its run directory locked."""
    os.read(sys.stdin.fileno(), 1)
    os._exit(1)


if __name__ == "__main__":
    requested_cell = Cell.from_json(json.loads(sys.stdin.readline()))
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    try:
        run_cell(GridDirectory(sys.argv[1]), requested_cell, sys.argv[2])
    except KeyboardInterrupt:
        sys.exit(130)
