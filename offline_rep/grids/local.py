"""Runs cells on this machine's cores or GPUs, each in a separate process."""

import concurrent.futures
import json
import os
import queue
import subprocess
import threading
from collections.abc import Callable, Sequence

import more_itertools
import tensorflow as tf

from offline_rep.grids.cell import Cell
from offline_rep.grids.directory import GridDirectory
from offline_rep.runs.settings import DEVICES
from offline_rep.utils.checks import check_choice, check_integer
from offline_rep.utils.runtime import make_module_command

POLL_SECONDS = 1
# Otherwise NumPy and scikit-learn would each start a thread for every core in every worker.
_CPU_WORKER_VARIABLES = {"OMP_NUM_THREADS": "1"}


def plan_workers(
    cells: Sequence[Cell], workers: int | None = None, device: str | None = None
) -> list[dict[str, str]]:
    """Returns the environment variables of each concurrent worker process."""
    if workers is not None:
        check_integer("workers", workers, 1, 1024)
    if device is not None:
        check_choice("device", device, DEVICES)
    gpu_count = len(tf.config.list_physical_devices("GPU"))
    uses_gpu = any((device or cell.get_setting("device", "auto")) != "cpu" for cell in cells)
    if not (gpu_count and uses_gpu):
        hidden_gpus = {"CUDA_VISIBLE_DEVICES": "-1"} if gpu_count else {}
        return [_CPU_WORKER_VARIABLES | hidden_gpus] * (workers or len(os.sched_getaffinity(0)))
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    gpus = visible.split(",")[:gpu_count] if visible else [*map(str, range(gpu_count))]
    group_size = min(max(1, *(cell.get_setting("num_devices", 1) for cell in cells)), gpu_count)
    groups = [",".join(group) for group in more_itertools.grouper(gpus, group_size, "ignore")]
    return [
        {"CUDA_VISIBLE_DEVICES": groups[index % len(groups)]}
        for index in range(workers or len(groups))
    ]


def run_cells(
    directory: GridDirectory,
    cells: Sequence[Cell],
    worker_environments: Sequence[dict[str, str]],
    device: str | None,
    on_poll: Callable[[], None],
) -> None:
    """Blocks until every cell has ended. On an exception, running cells save and stop first."""
    idle_environments: queue.SimpleQueue[dict[str, str]] = queue.SimpleQueue()
    for variables in worker_environments:
        idle_environments.put(variables)
    processes: list[subprocess.Popen] = []
    start_lock, is_stopping = threading.Lock(), threading.Event()

    def run_cell(cell: Cell) -> None:
        variables = idle_environments.get()
        try:
            with start_lock:
                if is_stopping.is_set():
                    return
                processes.append(process := _start_worker(directory, cell, variables, device))
            process.wait()  # A worker exits if its stdin closes, so `communicate` must come last.
            process.communicate()
        finally:
            idle_environments.put(variables)

    with concurrent.futures.ThreadPoolExecutor(len(worker_environments)) as executor:
        try:
            futures = [executor.submit(run_cell, cell) for cell in cells]
            while concurrent.futures.wait(futures, POLL_SECONDS).not_done:
                on_poll()
            for future in futures:
                future.result()
        finally:
            with start_lock:
                is_stopping.set()
                for process in processes:
                    process.terminate()


def _start_worker(
    directory: GridDirectory, cell: Cell, variables: dict[str, str], device: str | None
) -> subprocess.Popen:
    with directory.get_cell_path(cell, "log").open("ab") as log:
        process = subprocess.Popen(
            [*make_module_command("offline_rep.grids.worker"), directory.path, device or ""],
            stdin=subprocess.PIPE,
            stdout=log,
            stderr=log,
            env=os.environ | variables,
            text=True,
        )
    print(json.dumps(cell.to_json()), file=process.stdin, flush=True)
    return process
