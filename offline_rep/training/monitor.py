"""Logging, checkpointing and signal handling for both training loops."""

import collections
import contextlib
import signal
import threading
import time
from collections.abc import Iterator, Mapping

import tensorflow as tf

from offline_rep.agent.agent import Agent
from offline_rep.agent.head_trainer import Metrics
from offline_rep.runs.checkpoint import hash_weights, save_checkpoint
from offline_rep.runs.directory import RunDirectory
from offline_rep.runs.result import TrainingSummary
from offline_rep.training.state import TrainingState
from offline_rep.utils.errors import InputError

CHECKPOINT_SECONDS = 20.0
LOG_EVERY = 100  # Updates.


@contextlib.contextmanager
def wrap_resource_errors() -> Iterator[None]:
    """Turns TensorFlow's out-of-memory and full-disk errors into an `InputError`."""
    try:
        yield
    except tf.errors.ResourceExhaustedError as error:
        if "OOM" in error.message or "memory" in error.message:
            raise InputError("The device is out of memory. Try a smaller `batch_size`.") from None
        raise InputError(error.message) from None


class TrainingMonitor:
    """Restores a run's latest checkpoint, and saves new ones as it trains.

    Attributes:
        state: The loop's progress, which is saved with the agent.
    """

    def __init__(self, directory: RunDirectory, agent: Agent, device: str):
        self._directory, self._agent, self._device = directory, agent, device
        self._writer = tf.summary.create_file_writer(str(directory.path.resolve() / "tensorboard"))
        self._unlogged_metrics: dict[str, list[tf.Tensor]] = collections.defaultdict(list)
        self._is_stop_requested = False
        self._last_save_time = time.monotonic()
        self.state = TrainingState()
        if directory.checkpoint_path.exists():
            self.state = TrainingState.from_json(directory.restore_checkpoint(agent.get_state()))
        else:
            self.save_checkpoint()

    @contextlib.contextmanager
    def guard_updates(self) -> Iterator[None]:
        """Defers SIGINT and SIGTERM to the next `checkpoint_if_due`, and saves on a normal exit."""

        def request_stop(*_: object) -> None:
            self._is_stop_requested = True

        with contextlib.ExitStack() as handlers:
            if threading.current_thread() is threading.main_thread():
                for number in (signal.SIGINT, signal.SIGTERM):
                    handlers.callback(signal.signal, number, signal.signal(number, request_stop))
            yield
            self.checkpoint_if_due(self.state.completed_fraction, force=True)

    def checkpoint_if_due(self, completed_fraction: float, force: bool = False) -> None:
        """Saves on schedule or on a signal. Call it only when `state` agrees with the agent."""
        self.state.completed_fraction = completed_fraction
        should_stop = self._is_stop_requested
        if force or should_stop or time.monotonic() - self._last_save_time >= CHECKPOINT_SECONDS:
            self.save_checkpoint()
        if should_stop:
            raise KeyboardInterrupt(f"The run is saved in {self._directory.path}.")

    def save_checkpoint(self) -> None:
        self.check_finite()
        self._last_save_time = time.monotonic()
        save_checkpoint(
            self._directory.checkpoint_path, self._agent.get_state(), self.state.to_json()
        )
        self._writer.flush()

    def check_finite(self) -> None:
        """Waits for the device, and raises `InputError` if any update has diverged."""
        if not self._agent.finite.numpy():
            raise InputError(
                "A loss or gradient is no longer finite, so the run has stopped. "
                f"{self._directory.checkpoint_path} is the last good checkpoint. "
                "Try a lower adam.learning_rate, or adam.clip_norm."
            )

    def record_metrics(self, metrics: Metrics) -> None:
        """Buffers an update's metrics, still on the device, for the next `log_metrics`."""
        for name, value in metrics.items():
            self._unlogged_metrics[name].append(value)

    def log_metrics(
        self, step: int, scalars: Mapping[str, float] | None = None
    ) -> dict[str, float]:
        """Logs and returns `scalars`, and the mean of each metric recorded since the last call."""
        self.check_finite()
        recorded, self._unlogged_metrics = self._unlogged_metrics, collections.defaultdict(list)
        logged = {name: float(tf.add_n(values)) / len(values) for name, values in recorded.items()}
        logged |= scalars or {}
        self.state.metrics |= logged
        with self._writer.as_default():
            for name, value in logged.items():
                tf.summary.scalar(name, value, step)
        return logged

    def record_time(self, update_count: int, seconds: float, is_last_phase: bool = True) -> None:
        """Adds to the run's cost and, in its last phase, to its steady-state speed."""
        self.state.add_training_time(seconds, [self._device])
        if is_last_phase:
            self.state.timed_updates += update_count
            self.state.timed_seconds += seconds

    def get_summary(self) -> TrainingSummary:
        """Returns the entries of result.json that describe training."""
        state = self.state
        speed = state.timed_updates / state.timed_seconds if state.timed_seconds else None
        return {
            "weights_sha256": hash_weights(self._agent.get_weights()),
            "action_rule": self._agent.learner.action_rule,
            "device": " + ".join(state.devices) or self._device,
            "updates_per_second": speed,
            "training_seconds": state.training_seconds,
            "metrics": state.metrics,
            "curve": state.curve,
        }
