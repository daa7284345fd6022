"""The settings of a run. Each is a flag, a keyword argument and a gin binding."""

import dataclasses
import os
from collections.abc import Mapping
from typing import Any, ClassVar, Self

import gin
import numpy as np

from offline_rep.core.sampling_strategies import MAX_BATCH_SIZE
from offline_rep.runs.gin_config import GinConfig
from offline_rep.runs.gin_state import check_bindings
from offline_rep.utils.checks import check_choice, check_integer
from offline_rep.utils.errors import InputError
from offline_rep.utils.options import declare_option

MODES = ("joint", "finetune", "frozen")
DEVICES = ("auto", "cpu", "gpu")
DEVICE_HELP = "auto, cpu or gpu. auto requires a GPU if an NVIDIA driver is installed."
MAX_EVAL_EPISODES = 100_000


@dataclasses.dataclass(frozen=True, kw_only=True)
class RunSettings:
    """The settings that offline and online runs share."""

    COMMAND: ClassVar[str]  # Also the name that gin binds them by.

    learner: str = declare_option("The learner; `offline-rep list` has the names.", "cql")
    objective: str = declare_option("The objective, or several joined by commas.", "none")
    encoder: str = declare_option("The encoder; impala_small suits a CPU.", "impala")
    encoder_from: str = declare_option("A run directory whose encoder is the starting point.", "")
    n_step: int = declare_option("Rewards summed in a Q-learner's TD target.", 1)
    num_augmentations: int = declare_option("Views of each frame that the learner averages.", 1)
    eval_episodes: int = declare_option("Final episodes on each split of levels; 0 for none.", 100)
    seed: int = declare_option("Fixes initial weights, batches and augmentations.", 0)
    device: str = declare_option(DEVICE_HELP, "auto")
    num_devices: int = declare_option("The GPUs that share each batch.", 1)

    def __post_init__(self) -> None:
        check_integer("eval_episodes", self.eval_episodes, 0, MAX_EVAL_EPISODES)
        check_integer("seed", self.seed, 0)
        check_choice("device", self.device, DEVICES)

    @classmethod
    def from_options(cls, options: Mapping[str, Any]) -> Self:
        """Takes each setting from `options`, or else from gin, or else from its default."""
        check_bindings()
        values = {name: _to_literal(value) for name, value in options.items()}
        return cls.from_values(gin.get_bindings(cls.COMMAND) | values)

    @classmethod
    def from_values(cls, values: Mapping[str, Any]) -> Self:
        """Takes each setting from `values`, or else from its default."""
        return cls(**values)

    def get_default_bindings(self) -> GinConfig:
        """Returns the bindings that replace the defaults in the methods' signatures."""
        return GinConfig()


def _to_literal(value: Any) -> Any:
    """Gin and JSON hold neither paths nor NumPy scalars."""
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    return value.item() if isinstance(value, np.generic) else value


@gin.register("train")
@dataclasses.dataclass(frozen=True, kw_only=True)
class OfflineSettings(RunSettings):
    """The settings of `train`."""

    COMMAND = "train"

    dataset: str = declare_option("A built-in or published name, an RLDS directory or a trace.", "")
    dataset_size: int | None = declare_option("Use a random subset of this many transitions.")
    reverb: str = declare_option("HOST:PORT of `offline-rep serve`, instead of a dataset.", "")
    mode: str = declare_option(f"One of: {', '.join(MODES)}.", "joint")
    num_updates: int = declare_option("Updates of the learner.", 100_000)
    pretrain_updates: int = declare_option("Updates in each phase before the learner's.", 20_000)
    batch_size: int = declare_option("Windows in each update.", 256)
    running_labels: bool = declare_option(
        "Compute GSF's labels from running quantiles, with no pass over the dataset.", False
    )
    store_features: bool = declare_option(
        "In frozen mode, encode the dataset once, without augmentation, and train on that.", True
    )
    eval_every: int = declare_option("Updates between points of a validation curve; 0 for none.", 0)

    def __post_init__(self) -> None:
        super().__post_init__()
        if bool(self.dataset) == bool(self.reverb):
            raise InputError("Pass either `dataset` or `reverb`.")
        check_choice("mode", self.mode, MODES)
        check_integer("num_updates", self.num_updates, 0)
        check_integer("pretrain_updates", self.pretrain_updates, 0)
        check_integer("batch_size", self.batch_size, 1, MAX_BATCH_SIZE)
        check_integer("eval_every", self.eval_every, 0)
