"""Checks and times the programs of xla_export.py under JAX, which bundles a newer XLA.

python benchmarks/xla_replay.py DIRECTORY/PART...

It runs on Python 3.12 without TensorFlow, and needs JAX 0.11.2. The part `peer` also needs d3rlpy
and PyTorch with CUDA.
"""

import contextlib
import io
import os
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import jax
import numpy as np
from jax._src.lib import _jax, xla_client  # JAX has no public API to load an HLO program.
from timing import Timer, make_timer, run_interleaved

os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"  # Leaves memory for the peer.
jax.config.update("jax_enable_x64", True)


class ExportedUpdate:
    """An exported update, with its batch and variables on the device.

    Attributes:
        largest_error: The largest relative error in the first update's losses and gradient norms,
            against the uncompiled graph, and its metric's name.
    """

    def __init__(self, path: Path):
        device = jax.devices()[0]
        self._program = device.client.compile_and_load(
            _jax.mlir.hlo_to_stablehlo(path.read_bytes()),
            xla_client.DeviceList((device,)),
            xla_client.CompileOptions(),
        )
        arrays = dict(np.load(path.with_suffix(".npz")))
        names, expected = arrays.pop("names"), arrays.pop("metrics")
        self._inputs = jax.device_put(list(arrays.values()))
        # The outputs are the metrics, then the new values of the variables, which are donated.
        outputs = self._program.execute(self._inputs)
        self._variable_indices = [
            index for index, array in enumerate(self._inputs) if array.is_deleted()
        ]
        self._num_metrics = len(names)
        self._store_variables(outputs)
        errors = np.abs(np.array(outputs[: len(names)]) - expected) / (np.abs(expected) + 1e-6)
        errors = np.where([name.endswith(("loss", "norm")) for name in names], errors, 0.0)
        self.largest_error = f"{errors.max():.1e} in {names[errors.argmax()]}"

    def _store_variables(self, outputs: list[jax.Array]) -> None:
        for index, value in zip(self._variable_indices, outputs[self._num_metrics :], strict=True):
            self._inputs[index] = value

    def __call__(self) -> jax.Array:
        self._store_variables(outputs := self._program.execute(self._inputs))
        return outputs[0]


def make_peer_timers(directory: Path, case: str) -> dict[str, Timer]:
    import peer  # The other parts need no PyTorch.

    with contextlib.redirect_stdout(io.StringIO()):  # Discards d3rlpy's log.
        return {
            "d3rlpy": make_timer(peer.make_device_update(directory, case, compiled=False)),
            "d3rlpy compiled": make_timer(peer.make_device_update(directory, case, compiled=True)),
        }


def main(directory: Path) -> None:
    print(f"\n## {directory.name}, on {jax.devices()[0].device_kind}")
    paths = sorted(directory.glob("*.pb"))
    with ThreadPoolExecutor() as pool:  # Compiling takes longer than timing.
        updates = dict(
            zip((path.stem for path in paths), pool.map(ExportedUpdate, paths), strict=True)
        )
    for name, update in updates.items():
        timers = {"ours": make_timer(update)}
        if directory.name == "peer" and "mixed" not in name:
            timers |= make_peer_timers(directory, name)
        for timer in timers.values():
            timer(5)  # Warms up.
        seconds = run_interleaved(timers, seconds=0.2)
        times = ", ".join(f"{label} {1000 * value:.3f} ms" for label, value in seconds.items())
        print(f"{name}: {times}; error {update.largest_error}", flush=True)


if __name__ == "__main__":
    for part in sys.argv[1:]:
        main(Path(part))
