"""Runs the command line in a subprocess."""

import contextlib
import subprocess
import sys
import time


def format_flags(**options):
    return [f"--{name}={value}" for name, value in options.items()]


@contextlib.contextmanager
def start_cli(*arguments, checkpoint_seconds=20, stderr=subprocess.PIPE):
    """Yields the process, and kills it on exit. `checkpoint_seconds` is its checkpoint interval."""
    program = (
        "import sys, offline_rep; offline_rep.configure_runtime();"
        "import offline_rep.cli.main as cli, offline_rep.training.monitor as monitor;"
        f"monitor.CHECKPOINT_SECONDS = {checkpoint_seconds}; sys.exit(cli.main())"
    )
    with subprocess.Popen(
        [sys.executable, "-c", program, *map(str, arguments)],
        stdout=subprocess.PIPE,
        stderr=stderr,
        text=True,
    ) as process:
        try:
            yield process
        finally:
            process.kill()


def wait_until(condition, process, timeout_seconds=180):
    """Polls `condition`, and fails if `process` exits first."""
    deadline = time.monotonic() + timeout_seconds
    while not condition():
        assert process.poll() is None, process.stderr and process.stderr.read()
        assert time.monotonic() < deadline, f"Timed out after {timeout_seconds} seconds."
        time.sleep(0.01)
