"""Lets runs share the result of a phase that they would compute identically."""

from collections.abc import Callable
from pathlib import Path

from offline_rep.runs.checkpoint import Variables, restore_checkpoint, save_checkpoint
from offline_rep.training.offline.phases import Phase
from offline_rep.training.state import TrainingState
from offline_rep.utils.files import lock_for_creation


class PhaseCache:
    """A directory with the final variables of phases, by their `TracedFunction` cache keys."""

    def __init__(self, directory: Path):
        self._directory = directory

    def load_or_train(
        self,
        phase: Phase,
        variables: Variables,
        state: TrainingState,
        train: Callable[[], dict[str, float]],
        is_resumed: bool,
    ) -> None:
        """Sets `variables` to their values after the phase whose key is `state.phase_cache_key`.

        Args:
            phase: The phase.
            variables: Every variable that the phase reads or changes.
            state: Gains the metrics and training time of a phase that is loaded.
            train: Finishes the phase, and returns its last metrics.
            is_resumed: Whether the key comes from a checkpoint. Another release may have computed
                it and ordered the variables differently, so the phase is then trained, not loaded.
        """
        path = self._directory / f"{phase.name}-{state.phase_cache_key}.npz"
        with lock_for_creation(path, f"fit the {phase.title}"):
            if path.exists() and not is_resumed:
                record = restore_checkpoint(path, variables)
                state.metrics |= record["metrics"]
                state.add_training_time(record["seconds"], record["devices"])
                return
            metrics = train()
            if not path.exists():
                seconds = state.training_seconds - state.phase_start_seconds
                record = {"metrics": metrics, "seconds": seconds, "devices": state.devices}
                save_checkpoint(path, variables, record)
