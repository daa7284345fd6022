"""The settings of `train_online`. Each learner's defaults are a gin file in `configs/online`."""

import dataclasses
import math
from collections.abc import Callable, Mapping
from typing import Any, Self

import gin

from offline_rep.core.sampling_strategies import MAX_BATCH_SIZE
from offline_rep.envs.options import EnvironmentOptions
from offline_rep.runs.gin_config import ONLINE_DEFAULTS_DIRECTORY, GinConfig
from offline_rep.runs.settings import RunSettings
from offline_rep.utils.checks import check_choice, check_integer, check_number
from offline_rep.utils.errors import InputError
from offline_rep.utils.options import declare_option

_COMMAND = "train_online"
_LEARNER_CONFIGS = {
    path.stem: GinConfig.from_file(path) for path in sorted(ONLINE_DEFAULTS_DIRECTORY.glob("*.gin"))
}
_LEARNER_SETTINGS = {
    learner: config.get_parameters(_COMMAND) for learner, config in _LEARNER_CONFIGS.items()
}
# From the completed fraction of the run to a factor on `objective_ratio`.
OBJECTIVE_DECAYS: dict[str, Callable[[float], float]] = {
    "constant": lambda fraction: 1.0,
    "linear": lambda fraction: 1 - fraction,
    "quadratic": lambda fraction: (1 - fraction) ** 2,
    "cosine": lambda fraction: (1 + math.cos(math.pi * fraction)) / 2,
}
_BOUNDS: dict[str, tuple[Callable[..., None], float, float]] = {
    "num_steps": (check_integer, 1, math.inf),
    "num_envs": (check_integer, 1, 4096),
    "rollout_length": (check_integer, 1, 4096),
    "replay_size": (check_integer, 1, 10**8),
    "objective_ratio": (check_number, 0.0, 1000.0),
    "epochs": (check_integer, 1, 1000),
    "minibatches": (check_integer, 1, math.inf),
    "batch_size": (check_integer, 1, MAX_BATCH_SIZE),
    "updates_per_step": (check_number, 0.0, 1000.0),
    "warmup_steps": (check_integer, 0, math.inf),
    "final_epsilon": (check_number, 0.0, 1.0),
    "exploration_fraction": (check_number, 0.0, 1.0),
}


def _declare_learner_option(name: str, description: str) -> Any:
    """Declares a setting that applies only to the learners whose gin files give it a default."""
    defaults = [
        f"{values[name]} for {learner}"
        for learner, values in _LEARNER_SETTINGS.items()
        if name in values
    ]
    return declare_option(f"{description} Default: {', '.join(defaults)}.")


@gin.register(_COMMAND)
@dataclasses.dataclass(frozen=True, kw_only=True)
class OnlineSettings(RunSettings, EnvironmentOptions):
    """The settings of `train_online`. Create them with `from_options` or `from_values`."""

    COMMAND = _COMMAND

    learner: str = declare_option(f"One of: {', '.join(_LEARNER_CONFIGS)}.", "ppo")
    agent_from: str = declare_option("A run directory whose whole agent is the starting point.", "")
    num_steps: int = _declare_learner_option(
        "num_steps", "Environment steps, rounded up to whole rollouts."
    )
    n_step: int = _declare_learner_option("n_step", "Rewards summed in a Q-learner's TD target.")
    num_envs: int = _declare_learner_option("num_envs", "Environments that step together.")
    rollout_length: int = _declare_learner_option(
        "rollout_length", "Steps of each environment in one iteration."
    )
    replay_size: int = declare_option("The capacity of the replay buffer, in frames.", 100_000)
    objective_ratio: float = declare_option("Objective updates for each learner update.", 1.0)
    objective_decay: str = declare_option(
        f"How that ratio falls to 0 over the run: {', '.join(OBJECTIVE_DECAYS)}.", "constant"
    )

    epochs: int = _declare_learner_option("epochs", "Passes over each rollout.")
    minibatches: int = _declare_learner_option("minibatches", "Updates in each epoch.")
    scale_rewards: bool = _declare_learner_option(
        "scale_rewards", "Divide rewards by the running root mean square of returns."
    )
    demonstrations: str = declare_option("For ppo: a dataset whose actions it also clones.", "")

    batch_size: int = _declare_learner_option("batch_size", "Windows in each update.")
    updates_per_step: float = _declare_learner_option(
        "updates_per_step", "Updates for each environment step."
    )
    warmup_steps: int = _declare_learner_option("warmup_steps", "Steps before the first update.")
    final_epsilon: float = _declare_learner_option(
        "final_epsilon", "The final probability of a uniform action."
    )
    exploration_fraction: float = _declare_learner_option(
        "exploration_fraction", "The fraction of the run over which that probability falls from 1."
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.env:
            raise InputError("Pass an environment, such as `env='procgen/coinrun'`.")
        check_choice("online learner", self.learner, _LEARNER_SETTINGS)
        unused = set().union(*_LEARNER_SETTINGS.values()) - _LEARNER_SETTINGS[self.learner].keys()
        self.reject_options(sorted(unused), f"The learner is {self.learner}")
        for name, (check_bounds, low, high) in _BOUNDS.items():
            if name not in unused:
                check_bounds(name, getattr(self, name), low, high)
        check_choice("objective_decay", self.objective_decay, OBJECTIVE_DECAYS)
        if self.agent_from and self.encoder_from:
            raise InputError("Pass `agent_from` or `encoder_from`, not both.")

    @classmethod
    def from_values(cls, values: Mapping[str, Any]) -> Self:
        values = {name: value for name, value in values.items() if value is not None}
        return cls(**_LEARNER_SETTINGS.get(values.get("learner", cls.learner), {}) | values)

    @property
    def steps_per_iteration(self) -> int:
        return self.num_envs * self.rollout_length

    def get_default_bindings(self) -> GinConfig:
        updates_per_batch = max(self.objective_ratio, 1) if self.objective != "none" else 1
        max_steps = self.num_steps + self.steps_per_iteration
        max_updates = int(max_steps * (self.updates_per_step or 0) * updates_per_batch) + 1
        macros = GinConfig(
            {
                "ROLLOUT_LENGTH": self.rollout_length,
                "DEMONSTRATION_WEIGHT": float(bool(self.demonstrations)),
                "MAX_UPDATES": max_updates,
                "USES_MLP_ON_ONE_DEVICE": self.encoder == "mlp" and self.num_devices == 1,
            }
        )
        config = _LEARNER_CONFIGS[self.learner].drop_parameters(_COMMAND)
        return GinConfig(macros.expand_macros(config.bindings))
