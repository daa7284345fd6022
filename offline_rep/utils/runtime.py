"""Process-wide TensorFlow settings. Importing the package applies none of them."""

import contextlib
import importlib.machinery
import os
import sys
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

# TensorFlow reads the first two on import, and the others when it runs its first operation.
_ENVIRONMENT_DEFAULTS = {
    "TF_CPP_MIN_LOG_LEVEL": "3",
    "TF_ENABLE_ONEDNN_OPTS": "1",  # It is off by default on AMD processors.
    "TF_NUM_INTRAOP_THREADS": "1",  # One shard of a batch per core is faster than shared kernels.
    "TF_FORCE_GPU_ALLOW_GROWTH": "true",  # Otherwise one run reserves all of a GPU's memory.
}


def configure_runtime() -> None:
    """Gives this process the fast, quiet TensorFlow settings that the command line uses.

    It turns oneDNN on, gives each operation one thread, lets GPU memory grow on demand, hides
    TensorFlow's C++ log and selects Keras's TensorFlow backend. TensorFlow variables that are
    already in the environment keep their values. Call it before anything imports TensorFlow.
    """
    if "tensorflow" in sys.modules and _ENVIRONMENT_DEFAULTS.keys() - os.environ.keys():
        warnings.warn(
            "configure_runtime() was called after TensorFlow was imported, so some settings have "
            "no effect and training may be several times slower. Call it first.",
            stacklevel=2,
        )
    os.environ.update(get_runtime_environment())
    if os.environ["TF_CPP_MIN_LOG_LEVEL"] == "3" and _QuietTensorFlowFinder not in sys.meta_path:
        sys.meta_path.insert(0, _QuietTensorFlowFinder)


def get_runtime_environment() -> dict[str, str]:
    """Returns the environment variables that give a worker process the same settings."""
    variables = {name: os.environ.get(name, value) for name, value in _ENVIRONMENT_DEFAULTS.items()}
    return variables | {"KERAS_BACKEND": "tensorflow"}


def make_module_command(module_name: str) -> list[str]:
    """Returns a command like `python -m module_name`, which first calls `configure_runtime`."""
    program = (
        "import offline_rep, runpy; offline_rep.configure_runtime(); "
        f"runpy.run_module({module_name!r}, run_name='__main__')"
    )
    return [sys.executable, "-c", program]


class _QuietTensorFlowFinder:
    """Discards the oneDNN notices that TensorFlow prints on import whatever its log level.

    It is an import hook so that commands which never need TensorFlow do not import it.
    """

    @staticmethod
    def find_spec(name: str, path: Any = None, target: Any = None) -> Any:
        spec: Any = name == "tensorflow" and importlib.machinery.PathFinder.find_spec(name)
        if not spec:
            return None
        spec.loader.exec_module = _discard_stderr()(spec.loader.exec_module)
        return spec


@contextlib.contextmanager
def _discard_stderr() -> Iterator[None]:
    """Redirects the file descriptor, which C++ code writes to directly."""
    saved_descriptor = os.dup(2)
    try:
        with Path(os.devnull).open("wb") as null_device:
            os.dup2(null_device.fileno(), 2)
        yield
    finally:
        os.dup2(saved_descriptor, 2)
        os.close(saved_descriptor)
