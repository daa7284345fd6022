"""The interface of an objective."""

from collections.abc import Mapping

import numpy as np
import tensorflow as tf

from offline_rep.core.batch import Batch
from offline_rep.core.sampling_strategies import SamplingStrategy
from offline_rep.nn.method import Features, Method, MethodSpec
from offline_rep.nn.rng import seed_initializers
from offline_rep.utils.checks import check_choice
from offline_rep.utils.errors import InputError
from offline_rep.utils.registry import Registry

NO_OBJECTIVE = "none"


class Objective(Method):
    """A method that trains the encoder, and does not choose actions.

    Attributes:
        sampling: If set, the objective gets an auxiliary batch drawn with this strategy. The
            learner's batch stays uniform.
        annotates: Whether to label the dataset once `pretrained_method` is frozen. A run then
            calls `compute_annotation_inputs` on every transition, and adds the columns that
            `annotate` returns to each later batch.
        needs_augmentation: Whether the loss is trivial unless two views of an image differ.
        bonus_weight: The factor on the exploration bonus that `compute_bonus` gives to PPO.
    """

    sampling: SamplingStrategy | None = None
    annotates: bool = False
    needs_augmentation: bool = False
    bonus_weight: float = 0.0

    def compute_bonus(self, batch: Batch, features: Features) -> tf.Tensor:
        """Returns a bonus, [B], to add to the reward of each window's first step."""
        raise NotImplementedError

    def compute_annotation_inputs(self, batch: Batch, features: tf.Tensor) -> dict[str, tf.Tensor]:
        """Returns columns, each [B, ...], for `annotate`.

        Args:
            batch: Windows of one step.
            features: [B, D]; each first frame, encoded by the encoder of `pretrained_method`.
        """
        return {}

    def annotate(
        self, inputs: Mapping[str, np.ndarray], level: np.ndarray
    ) -> dict[str, np.ndarray]:
        """Returns columns, each [N, ...], for `Batch.annotations`.

        Args:
            inputs: The columns of `compute_annotation_inputs` for all N transitions.
            level: [N]; each transition's level index.
        """
        return dict(inputs)


OBJECTIVES: Registry[Objective] = Registry("objective")


def parse_objective_names(objective: str) -> list[str]:
    """Returns the sorted names in the comma-separated list `objective`, without 'none'.

    Raises:
        InputError: If a name is unknown or repeated.
    """
    names = [name.strip() for name in objective.split(",")]
    for name in names:
        check_choice("objective", name, [NO_OBJECTIVE, *OBJECTIVES.list_names()])
        if names.count(name) > 1:
            raise InputError(
                f"{name!r} is listed twice in `objective={objective!r}`. "
                f"Set `{name}.weight` instead."
            )
    return sorted(set(names) - {NO_OBJECTIVE})


def build_objectives(objective: str, setup: MethodSpec, seed: int) -> dict[str, Objective]:
    """Builds each objective in the comma-separated list `objective`, and returns them by name.

    Each one's initial weights depend on `seed` and its name, and not on the other objectives.
    """
    objectives = {}
    for name in parse_objective_names(objective):
        with seed_initializers(seed, name):
            objectives[name] = OBJECTIVES[name](setup)
    return objectives
