"""The files of a grid directory: its cells, their runs, and the work that they share."""

import contextlib
import dataclasses
from collections.abc import Iterator, Sequence
from pathlib import Path

from offline_rep.grids.cell import Cell
from offline_rep.runs.checkpoint import read_progress
from offline_rep.runs.directory import RunDirectory
from offline_rep.runs.gin_config import GinConfig
from offline_rep.runs.migration import has_renamed_parameter, migrate_config
from offline_rep.utils.errors import InputError
from offline_rep.utils.files import (
    PathLike,
    check_format_version,
    lock_output_directory,
    read_json,
    write_atomically,
    write_json,
)

FORMAT_VERSION = 1
MANIFEST_FILENAME = "grid.json"


class GridDirectory:
    """The paths of a grid's files, and the functions that read and write them."""

    def __init__(self, path: PathLike):
        self.path = Path(path).expanduser()
        self.manifest_path = self.path / MANIFEST_FILENAME
        self.shared_path = self.path / "shared"

    def get_run_directory(self, name: str) -> RunDirectory:
        return RunDirectory(self.path / "runs" / name)

    def get_cell_path(self, cell: Cell, suffix: str) -> Path:
        """Returns the path of the cell's 'gin' config, 'json' outcome or 'log'."""
        return self.path / "cells" / f"{cell.name}.{suffix}"

    def read_cell_names(self) -> list[str]:
        """Returns the cells that the grid had when it last ran."""
        stored = read_json(self.manifest_path)
        check_format_version(self.manifest_path, stored, FORMAT_VERSION)
        return stored["cells"]

    def apply_stored_names(self, cells: Sequence[Cell]) -> list[Cell]:
        """Returns `cells`. One that is stored under an axis's earlier name gets its stored name."""
        stored_cells = [
            Cell(path.stem, migrate_config(GinConfig.from_file(path)), probe=False)
            for path in self.path.glob("cells/*.gin")
            if has_renamed_parameter(path.stem)
        ]
        names = {cell.config_key: cell.name for cell in stored_cells}
        return [
            dataclasses.replace(cell, name=names.get(cell.config_key, cell.name)) for cell in cells
        ]

    @contextlib.contextmanager
    def claim(self, cells: Sequence[Cell]) -> Iterator[None]:
        """Locks the directory, and records `cells` as its current ones."""
        with lock_output_directory(self.manifest_path, "output_dir"):
            if self.manifest_path.exists():
                self.read_cell_names()  # It rejects a later format version.
            names = [cell.name for cell in cells]
            write_json(self.manifest_path, {"format_version": FORMAT_VERSION, "cells": names})
            (self.path / "cells").mkdir(exist_ok=True)
            yield

    def prepare_cell(self, cell: Cell) -> None:
        """Deletes the cell's previous outcome, and writes its gin file."""
        self.get_cell_path(cell, "json").unlink(missing_ok=True)
        with write_atomically(self.get_cell_path(cell, "gin")) as file:
            file.write(cell.config.to_text().encode())

    def write_outcome(self, cell: Cell, error: str | None) -> None:
        write_json(self.get_cell_path(cell, "json"), cell.to_json() | {"error": error})

    def read_error(self, cell: Cell) -> str | None:
        """Returns the error that the cell recorded, if any."""
        path = self.get_cell_path(cell, "json")
        return read_json(path)["error"] if path.exists() else None

    def is_done(self, cell: Cell) -> bool:
        """Whether the cell succeeded with its current configuration."""
        path = self.get_cell_path(cell, "json")
        if not (path.exists() and self.get_run_directory(cell.name).is_finished):
            return False
        outcome = read_json(path)
        if outcome["error"] is not None or outcome["probe"] != cell.probe:
            return False
        return Cell.from_json(outcome).config_key == cell.config_key

    def read_completed_fraction(self, cell: Cell) -> float:
        """Returns the fraction of the cell's training that is in its checkpoint."""
        with contextlib.suppress(FileNotFoundError, InputError):
            return read_progress(self.get_run_directory(cell.name).checkpoint_path)["fraction"]
        return 0.0
