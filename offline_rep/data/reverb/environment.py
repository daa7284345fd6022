"""Creates the Python 3.11 environment that Reverb needs, on first use."""

import ctypes
import hashlib
import logging
import signal
import subprocess
from collections.abc import Sequence
from pathlib import Path

import uv

from offline_rep.utils.errors import InputError
from offline_rep.utils.files import get_cache_directory, lock_for_creation

# Reverb's last release has no build for a later Python, and loads only beside this TensorFlow.
PYTHON_VERSION = "3.11"
REQUIREMENTS = ("dm-reverb==0.14.0", "tensorflow==2.15.1")
_PR_SET_PDEATHSIG = 1


def prepare_environment(requirements: Sequence[str] = REQUIREMENTS) -> Path:
    """Returns the interpreter of a cached environment that has `requirements` installed."""
    digest = hashlib.sha256(" ".join(requirements).encode()).hexdigest()[:16]
    directory = get_cache_directory() / "environments" / digest
    python, marker = directory / "bin" / "python", directory / "installed"
    with lock_for_creation(directory, "install Reverb"):
        if not (marker.exists() and python.exists()):
            logging.getLogger(__name__).warning(
                "Installing Reverb for Python %s into %s. This happens once, and takes 1.6 GB.",
                PYTHON_VERSION,
                directory,
            )
            _run_uv("venv", "--clear", "--no-project", f"--python={PYTHON_VERSION}", directory)
            _run_uv("pip", "install", "--compile-bytecode", f"--python={python}", *requirements)
            marker.touch()
    return python


def _run_uv(*arguments: str | Path) -> None:
    prctl = ctypes.CDLL(None).prctl
    process = subprocess.run(
        [uv.find_uv_bin(), "--quiet", *arguments],
        capture_output=True,
        text=True,
        preexec_fn=lambda: prctl(_PR_SET_PDEATHSIG, signal.SIGKILL),
    )
    if process.returncode:
        raise InputError(
            f"Cannot install Reverb, which needs Python {PYTHON_VERSION} on Linux x86-64 and, "
            f"the first time, access to a package index. uv failed with: {process.stderr.strip()}"
        )
