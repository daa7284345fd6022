"""The progress of a run. A checkpoint stores it beside the agent's variables."""

import dataclasses
from collections.abc import Iterable, Mapping
from typing import Any, Self

from offline_rep.runs.result import UNKNOWN_DEVICE

# The key under which each field is stored. A field may be renamed, but its key may not.
_STORED_KEYS = {
    "update_count": "updates",
    "step_count": "steps",
    "completed_fraction": "fraction",
    "training_seconds": "training_seconds",
    "timed_updates": "timed_updates",
    "timed_seconds": "timed_seconds",
    "devices": "devices",
    "metrics": "metrics",
    "curve": "curve",
    "phase_start_seconds": "phase_start_seconds",
    "phase_cache_key": "phase_cache_key",
    "learner_update_budget": "updates_owed",
    "objective_update_budget": "objective_updates_owed",
    "return_moments": "reward_moments",
}


@dataclasses.dataclass
class TrainingState:
    """The progress of a training loop.

    Attributes:
        update_count: Offline, the updates of all phases so far.
        step_count: Online, the environment steps so far.
        completed_fraction: From 0 to 1.
        training_seconds: The time in updates, without tracing.
        timed_updates: The updates of the last phase that `timed_seconds` covers.
        timed_seconds: The time in those updates.
        devices: The devices on which `training_seconds` was spent.
        metrics: The latest value of each logged metric.
        curve: The points of the learning curve.
        phase_start_seconds: `training_seconds` when the current offline phase started.
        phase_cache_key: That phase's key in the phase cache, if it is cached.
        learner_update_budget: Online, the fraction of a learner update that is carried over.
        objective_update_budget: The same for the objectives.
        return_moments: Online, the count and sum of squares of the discounted returns.
    """

    update_count: int = 0
    step_count: int = 0
    completed_fraction: float = 0.0
    training_seconds: float = 0.0
    timed_updates: int = 0
    timed_seconds: float = 0.0
    devices: list[str] = dataclasses.field(default_factory=list)
    metrics: dict[str, float] = dataclasses.field(default_factory=dict)
    curve: list[dict[str, float]] = dataclasses.field(default_factory=list)
    phase_start_seconds: float = 0.0
    phase_cache_key: str | None = None
    learner_update_budget: float = 0.0
    objective_update_budget: float = 0.0
    return_moments: tuple[float, float] = (1.0, 1.0)

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> Self:
        values = {field: stored[key] for field, key in _STORED_KEYS.items() if key in stored}
        values.setdefault("devices", [UNKNOWN_DEVICE])
        return cls(**values)

    def to_json(self) -> dict[str, Any]:
        return {key: getattr(self, field) for field, key in _STORED_KEYS.items()}

    def add_training_time(self, seconds: float, devices: Iterable[str]) -> None:
        self.training_seconds += seconds
        self.devices = sorted({*self.devices, *devices})
