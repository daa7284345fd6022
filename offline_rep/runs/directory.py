"""The files of a run directory."""

import contextlib
import shutil
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from offline_rep.runs.checkpoint import Variables, restore_checkpoint
from offline_rep.runs.manifest import Manifest
from offline_rep.runs.result import (
    Evaluation,
    RunResult,
    TrainingSummary,
    read_result,
    write_result,
)
from offline_rep.runs.settings import RunSettings
from offline_rep.utils.errors import InputError
from offline_rep.utils.files import PathLike, lock_output_directory, write_atomically

SNAPSHOT_PERCENTS = range(10, 101, 10)  # When an online run saves its weights.


class RunDirectory:
    """The paths of a run's files, and the functions that read and write them."""

    def __init__(self, path: PathLike):
        self.path = Path(path).expanduser()
        self.manifest_path = self.path / "run.json"
        self.config_path = self.path / "config.gin"
        self.checkpoint_path = self.path / "checkpoint.npz"
        # Intermediate files needed to resume; deleted on completion.
        self.work_path = self.path / "work"
        self.probes_path = self.path / "probes.json"
        self.result_path = self.path / "result.json"

    @property
    def is_finished(self) -> bool:
        return self.result_path.exists()

    def get_snapshot_path(self, percent: int) -> Path:
        return self.path / "checkpoints" / f"{percent}.npz"

    def read_manifest(self) -> Manifest:
        if not self.manifest_path.is_file():
            raise InputError(f"{self.path} is not a run directory: it has no run.json.")
        return Manifest.read(self.manifest_path)

    def read_result(self) -> RunResult:
        return read_result(self.result_path)

    @contextlib.contextmanager
    def claim(self, manifest: Manifest) -> Iterator[None]:
        """Locks the directory for a new run, or for the same run that it already holds."""
        with lock_output_directory(self.manifest_path, "run_dir"):
            if not self.manifest_path.exists():
                manifest.write(self.manifest_path)
            elif difference := self.read_manifest().find_difference(manifest):
                raise InputError(
                    f"{self.path} holds a different run: {difference}. Choose another directory."
                )
            if not self.config_path.exists():
                with write_atomically(self.config_path) as file:
                    file.write(manifest.config.to_gin().to_text().encode())
            yield

    def restore_checkpoint(self, variables: Variables) -> Mapping[str, Any]:
        """Loads `variables` from the latest checkpoint, and returns its progress record."""
        if not self.checkpoint_path.exists():
            raise InputError(f"{self.path} has no checkpoint yet.")
        return restore_checkpoint(self.checkpoint_path, variables)

    def finish(
        self, settings: RunSettings, summary: TrainingSummary, evaluation: Evaluation
    ) -> None:
        """Writes result.json, whose presence marks the run as finished."""
        write_result(self.result_path, self.read_manifest(), settings, summary, evaluation)
        shutil.rmtree(self.work_path, ignore_errors=True)
