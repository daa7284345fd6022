"""Starts the side process, and sends it requests."""

import contextlib
import os
import subprocess
import tempfile
import threading
import weakref
from pathlib import Path
from typing import IO, Any

import numpy as np

from offline_rep.data.reverb.environment import prepare_environment
from offline_rep.data.reverb.python311.messages import Message, read_message, write_message
from offline_rep.utils.errors import InputError

_SCRIPT = Path(__file__).with_name("python311") / "main.py"


class SideProcess:
    """A child that exits on `stop()`, on garbage collection, or when this process dies."""

    def __init__(self) -> None:
        python = prepare_environment()
        self._log = tempfile.TemporaryFile()  # noqa: SIM115 - Closed by `stop`.
        self._lock = threading.Lock()
        self._process: Any = subprocess.Popen(
            [python, "-E", "-s", _SCRIPT],  # The flags keep out this interpreter's packages.
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._log,
            env=os.environ | {"CUDA_VISIBLE_DEVICES": "-1", "TF_CPP_MIN_LOG_LEVEL": "3"},
            process_group=0,  # Ctrl-C must let the parent finish its update before it stops.
        )
        self.stop = weakref.finalize(self, _kill_process, self._process, self._log)

    def send_request(self, command: str, *arrays: np.ndarray, **arguments: Any) -> Message:
        """Calls a method of the side process's `RequestHandler`, and returns its reply."""
        try:
            with self._lock:
                write_message(self._process.stdin, {"command": command, **arguments}, arrays)
                header, columns = read_message(self._process.stdout)
        except EOFError, BrokenPipeError:
            raise self._make_exit_error() from None
        if "error" in header:
            raise InputError(f"Reverb failed: {' '.join(header['error'].split())}")
        return header, columns

    def wait(self) -> None:
        """Blocks until `stop` is called. Raises `InputError` if the process exits before that."""
        self._process.wait()
        if self.stop.alive:
            raise self._make_exit_error()

    def _make_exit_error(self) -> InputError:
        status = self._process.wait()
        self._log.seek(0)
        last_line = self._log.read().decode(errors="replace").strip().rpartition("\n")[2]
        return InputError(f"The Reverb process exited with status {status}. {last_line}".strip())


def _kill_process(process: Any, log: IO[bytes]) -> None:
    process.kill()
    process.wait()
    for file in (process.stdin, process.stdout, log):
        with contextlib.suppress(BrokenPipeError):
            file.close()
