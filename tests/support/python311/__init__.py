"""Runs `worker.py` on Python 3.11, the last on which Reverb, rlds and all of TF-Agents work."""

import functools
import subprocess
from pathlib import Path

from offline_rep.data.reverb.environment import REQUIREMENTS, prepare_environment
from offline_rep.data.reverb.python311.messages import read_message, write_message

TEST_REQUIREMENTS = (
    *REQUIREMENTS,
    "rlds==0.1.8",
    "tensorflow-datasets==4.9.10",
    "tensorflow-metadata<1.17",  # Later releases need a newer protobuf than TensorFlow 2.15 allows.
    "tf-agents==0.19.0",
)
_ENVIRONMENTS = Path(__file__).parents[3] / ".venv-python311"


def make_cache(directory):
    """Returns an empty cache that shares its Python 3.11 environments with other test runs."""
    _ENVIRONMENTS.mkdir(exist_ok=True)
    directory.mkdir(exist_ok=True)
    (directory / "environments").symlink_to(_ENVIRONMENTS)
    return directory


@functools.cache
def _start_worker():
    command = [prepare_environment(TEST_REQUIREMENTS), Path(__file__).with_name("worker.py")]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    return subprocess.Popen(command, **pipes)


def call_python311(function, *arrays, **arguments):
    """Returns the result of a function of `worker.py`, whose process ends with this one."""
    worker = _start_worker()
    write_message(worker.stdin, {"function": function, **arguments}, arrays)
    reply, _ = read_message(worker.stdout)
    assert "error" not in reply, reply["error"]
    return reply["result"]
