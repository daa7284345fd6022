"""Adapts environments and specs to TF-Agents' interfaces."""

from typing import Any

import numpy as np

from offline_rep.core.specs import ActionSpace, DataSpec, from_fields
from offline_rep.envs.base import LEVELS, TimeStep, get_level_range
from offline_rep.envs.factory import make_environment
from offline_rep.envs.tf_agents_loader import import_tf_agents
from offline_rep.utils.checks import check_choice

import_tf_agents()

from tf_agents.environments.py_environment import PyEnvironment  # noqa: E402
from tf_agents.specs import ArraySpec, BoundedArraySpec  # noqa: E402
from tf_agents.trajectories import time_step  # noqa: E402


def make_observation_spec(spec: DataSpec) -> Any:
    """Returns an `ArraySpec`, or a dictionary of them if the fields are named."""
    return from_fields({name: ArraySpec(*field, name) for name, field in spec.observation.items()})


def make_action_spec(space: ActionSpace) -> BoundedArraySpec:
    """Returns int32 [] if discrete, int32 [width] if branched, and otherwise float32 [width]."""
    low = [*space.low, *[0] * len(space.branches)]
    high = [*space.high, *np.subtract(space.branches, 1)]
    if space.kind == "discrete":
        return BoundedArraySpec((), np.int32, 0, high[0], "action")
    return BoundedArraySpec([space.width], "float32" if space.low else "int32", low, high, "action")


class TfAgentsEnvironment(PyEnvironment):
    """One instance of an environment, as a `PyEnvironment`. A time limit has a discount of 1.

    Args:
        name: The environment's name, such as 'procgen/coinrun'.
        split: Each episode is on a random level of 'train', 'validation' or 'test'.
        seed: The seed of that sequence of levels.
        **options: The environment's settings, such as `difficulty`.
    """

    def __init__(self, name: str, split: str = "train", seed: int = 0, **options: Any):
        super().__init__(handle_auto_reset=True)
        check_choice("split", split, LEVELS)
        self._environment = make_environment(name, **options)
        self._levels = get_level_range(self._environment, split)
        self._generator = np.random.default_rng(seed)
        self._level = -1

    def observation_spec(self) -> Any:
        return make_observation_spec(self._environment.spec)

    def action_spec(self) -> BoundedArraySpec:
        return make_action_spec(self._environment.spec.action_space)

    def get_info(self) -> dict[str, int]:
        return {"level": self._level}

    def _reset(self) -> time_step.TimeStep:
        self._level = int(self._generator.integers(self._levels.start, self._levels.stop))
        self._vector_env = self._environment.make_vector_env([self._level])
        return time_step.restart(_get_observation(self._vector_env.reset(np.arange(1))))

    def _step(self, action: np.ndarray) -> time_step.TimeStep:
        step = self._vector_env.step(np.arange(1), np.reshape(action, (1, -1)))
        if step.terminated[0]:
            return time_step.termination(_get_observation(step), step.reward[0])
        make_time_step = time_step.truncation if step.done[0] else time_step.transition
        return make_time_step(_get_observation(step), step.reward[0])


def _get_observation(step: TimeStep) -> Any:
    return from_fields({name: frames[0] for name, frames in step.observation.items()})
