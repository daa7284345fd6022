"""Runs cells on a Slurm cluster, through submitit."""

import hashlib
import itertools
import os
import shlex
import shutil
import signal
import subprocess
import time
from collections.abc import Callable, Sequence

import submitit

from offline_rep.grids.cell import Cell
from offline_rep.grids.config import SlurmSettings
from offline_rep.grids.directory import GridDirectory
from offline_rep.grids.worker import run_cell
from offline_rep.utils.errors import InputError
from offline_rep.utils.runtime import get_runtime_environment

POLL_SECONDS = 5
_ARRAY_SIZE = 1000  # Slurm's default MaxArraySize is 1001.
_MAX_TIMEOUTS = 100


class _Job(submitit.helpers.Checkpointable):
    """Runs a cell. Submitit requeues it on preemption or timeout, and the run then resumes."""

    def __call__(self, directory: GridDirectory, cell: Cell, device: str | None) -> None:
        try:
            run_cell(directory, cell, device)
        except KeyboardInterrupt:
            # The run has saved on SIGTERM. If the job ended now, Slurm might not requeue it.
            while True:
                signal.pause()


def choose_device(device: str, settings: SlurmSettings) -> str:
    """Resolves 'auto' from the job's GPU request, since a CPU job's node may have a driver too."""
    if device != "auto":
        return device
    return "gpu" if settings.requests_gpu else "cpu"


def _get_job_name(directory: GridDirectory) -> str:
    return f"offline-rep-{hashlib.sha256(os.fsencode(directory.path.resolve())).hexdigest()[:8]}"


def check_slurm(directory: GridDirectory) -> None:
    """Raises `InputError` if jobs for `directory` cannot be submitted from this machine."""
    if not shutil.which("sbatch"):
        raise InputError("`slurm=True` needs Slurm's commands, but there is no sbatch on the PATH.")
    if "%" in str(directory.path.resolve()):
        raise InputError(f"Slurm would expand the % in {directory.path.resolve()}.")


def wait_for_jobs(directory: GridDirectory, on_poll: Callable[[], None]) -> None:
    """Calls `on_poll` every few seconds, until none of this grid's jobs is left in the queue."""
    # Submitit reads job states from sacct, which works only on clusters with accounting.
    command = ["squeue", "--me", "--noheader", f"--name={_get_job_name(directory)}"]
    while True:
        process = subprocess.run(command, capture_output=True, text=True)
        if process.returncode:
            raise InputError(
                f"squeue failed: {process.stderr.strip()}. Submitted jobs keep running; "
                "run the grid again to wait for them."
            )
        on_poll()
        if not process.stdout:
            return
        time.sleep(POLL_SECONDS)


def submit_jobs(
    directory: GridDirectory, cells: Sequence[Cell], settings: SlurmSettings, device: str | None
) -> None:
    """Submits the cells as job arrays, which keep running if this process ends."""
    executor = submitit.SlurmExecutor(directory.path / "slurm", max_num_timeout=_MAX_TIMEOUTS)
    executor.update_parameters(
        job_name=_get_job_name(directory),
        partition=settings.partition or None,
        time=settings.minutes,
        cpus_per_task=settings.cpus,
        gpus_per_node=settings.gpus or None,
        mem=f"{settings.memory_gb}G",
        array_parallelism=settings.parallel,
        stderr_to_stdout=True,
        setup=[
            f"export {name}={shlex.quote(value)}"
            for name, value in get_runtime_environment().items()
        ],
        # Since Slurm 22.05, srun does not inherit this from sbatch.
        srun_args=[f"--cpus-per-task={settings.cpus}"],
        additional_parameters={"requeue": True, **(settings.options or {})},
    )
    for array in itertools.batched(cells, _ARRAY_SIZE, strict=False):
        devices = [
            choose_device(device or cell.get_setting("device", "auto"), settings) for cell in array
        ]
        try:
            executor.map_array(_Job(), [directory] * len(array), array, devices)
        except submitit.core.utils.FailedJobError as error:
            raise InputError(f"Slurm rejected the jobs: {' '.join(str(error).split())}") from None
