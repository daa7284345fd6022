"""Chooses between the CPU and a GPU, with no silent fallback from one to the other."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import tensorflow as tf

from offline_rep.utils.errors import InputError

_DIAGNOSIS_TIMEOUT_SECONDS = 120


def select_device(device: str, num_devices: int = 1) -> str:
    """Makes TensorFlow use the requested kind of device.

    Args:
        device: 'cpu', 'gpu', or 'auto', which means 'gpu' if an NVIDIA driver is installed.
        num_devices: The GPUs that the run will use.

    Returns:
        The device's description for result.json, such as 'gpu (NVIDIA H100)'.

    Raises:
        InputError: If a GPU is required and TensorFlow cannot use one.
    """
    gpus = tf.config.get_visible_devices("GPU")
    if device == "cpu" and gpus:
        try:
            tf.config.set_visible_devices([], "GPU")
        except RuntimeError:
            raise InputError(
                "device is 'cpu', but TensorFlow already uses a GPU in this process."
            ) from None
    elif gpus:
        name = tf.config.experimental.get_device_details(gpus[0]).get("device_name", "unknown")
        return f"gpu ({name})" if num_devices == 1 else f"gpu ({num_devices} x {name})"
    elif device == "gpu" or (device == "auto" and shutil.which("nvidia-smi")):
        raise InputError(
            f"device is {device!r}, but TensorFlow cannot use a GPU: {_diagnose_missing_gpu()} "
            "To train on the CPU, pass `device='cpu'`."
        )
    model = re.search(r"^model name\s*: (.*)", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    return f"cpu ({model[1] if model else 'unknown'})"


def _diagnose_missing_gpu() -> str:
    if not shutil.which("nvidia-smi"):
        return "no NVIDIA driver is installed (nvidia-smi is not on the PATH)."
    if (visible_devices := os.environ.get("CUDA_VISIBLE_DEVICES")) in ("", "-1"):
        return f"CUDA_VISIBLE_DEVICES is {visible_devices!r}, which hides every GPU."
    if tf.config.list_physical_devices("GPU"):
        return "this process has hidden its GPUs, as an earlier device='cpu' does."
    status, output = _run_command("nvidia-smi", "--list-gpus")
    if status:
        return f"nvidia-smi fails with: {' '.join(output.split())}"
    # This process may have hidden TensorFlow's explanation, so a subprocess repeats the GPU lookup.
    program = "import tensorflow as tf; tf.config.list_physical_devices('GPU')"
    _, log = _run_command(sys.executable, "-c", program)
    reasons = re.findall(r"^.*?\] (.*(?:CUDA|cuda|dlopen|cuInit).*)", log, re.MULTILINE)
    reason = reasons[-1].rstrip(".") if reasons else "its CUDA libraries did not load"
    return f'{reason}. `make install` or `pip install ".[gpu]"` installs CUDA.'


def _run_command(*command: str) -> tuple[int, str]:
    environment = os.environ | {"TF_CPP_MIN_LOG_LEVEL": "0"}
    try:
        process = subprocess.run(
            command,
            capture_output=True,
            text=True,
            env=environment,
            timeout=_DIAGNOSIS_TIMEOUT_SECONDS,
        )
    except subprocess.TimeoutExpired as error:  # A broken driver can hang.
        return 1, str(error)
    return process.returncode, process.stdout + process.stderr
