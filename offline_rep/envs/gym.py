"""Gymnasium environments. The standard tasks run on EnvPool's faster implementations."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from offline_rep.core.specs import DataSpec, Field
from offline_rep.envs.base import TimeStep, VectorEnv, sample_training_seeds
from offline_rep.envs.envpool_loader import import_envpool
from offline_rep.envs.pool import ControlVectorEnv, make_pool
from offline_rep.utils.errors import InputError

# The classic control, Box2D and MuJoCo tasks that observe a state vector, without their versions.
_ENVPOOL_TASKS = (
    *("Acrobot", "CartPole", "MountainCar", "MountainCarContinuous", "Pendulum"),
    *("phys2d/CartPole", "phys2d/Pendulum"),
    *("BipedalWalker", "BipedalWalkerHardcore", "LunarLander", "LunarLanderContinuous"),
    *("Ant", "HalfCheetah", "Hopper", "Humanoid", "HumanoidStandup", "InvertedDoublePendulum"),
    *("InvertedPendulum", "Pusher", "Reacher", "Swimmer", "Walker2d"),
)


@dataclasses.dataclass(frozen=True)
class Gym:
    """A registered Gymnasium environment with a time limit. `name` is 'gym/ID'."""

    name: str

    has_levels = False
    frame_stack = 1

    def __post_init__(self) -> None:
        # Gymnasium imports the module in 'MODULE:ID', and a dataset must not be able to cause that.
        if ":" in self.name:
            raise InputError(
                f"The environment name {self.name!r} must not include a module. "
                "Import the module first, such as with the gin statement 'import MODULE'."
            )
        if not self.time_limit:
            raise InputError(f"{self.name} has no time limit. Register it with max_episode_steps.")

    @property
    def _task_id(self) -> str:
        return self.name.removeprefix("gym/")

    @functools.cached_property
    def _uses_envpool(self) -> bool:
        task = self._task_id.rpartition("-v")[0]
        return task in _ENVPOOL_TASKS and self._task_id in import_envpool().list_all_envs()

    def _make_instance(self) -> Any:
        if self._uses_envpool:
            return make_pool(self._task_id, [0])
        import gymnasium

        try:
            return gymnasium.make(self._task_id, disable_env_checker=True)
        except (gymnasium.error.Error, ImportError) as error:
            raise InputError(f"Cannot create {self.name}: {error}") from None

    @functools.cached_property
    def time_limit(self) -> int:
        spec = self._make_instance().spec
        return (spec.config if self._uses_envpool else spec).max_episode_steps

    @functools.cached_property
    def spec(self) -> DataSpec:
        from offline_rep.envs.gym_spaces import ActionConverter

        observation = self.make_vector_env([0]).reset(np.arange(1)).observation
        fields = {
            name: Field(frames.shape[1:], frames.dtype.name) for name, frames in observation.items()
        }
        converter = ActionConverter(self._make_instance().action_space, self.name)
        return DataSpec(fields, converter.action_space)

    def make_training_env(self, num_envs: int, seed: int) -> VectorEnv:
        return self.make_vector_env(sample_training_seeds(num_envs, seed))

    def make_vector_env(self, levels: Sequence[int]) -> VectorEnv:
        if self._uses_envpool:
            return ControlVectorEnv(make_pool(self._task_id, levels))
        return _SequentialVectorEnv([self._make_instance() for _ in levels], levels, self.name)

    def normalize(self, mean_return: float) -> None:
        return None

    def to_json(self) -> dict[str, Any]:
        return {"name": self.name}


class _SequentialVectorEnv:
    """Steps Gymnasium instances one at a time. Each is seeded on its first reset."""

    def __init__(self, instances: Sequence[Any], seeds: Sequence[int], name: str):
        from offline_rep.envs.gym_spaces import ActionConverter, convert_observation

        self._instances = instances
        self._unused_seeds = dict(enumerate(seeds))
        self._action_converter = ActionConverter(instances[0].action_space, name)
        self._convert_observation = functools.partial(
            convert_observation, instances[0].observation_space
        )

    def reset(self, env_ids: np.ndarray) -> TimeStep:
        observations = [
            self._instances[env_id].reset(seed=self._unused_seeds.pop(env_id, None))[0]
            for env_id in env_ids
        ]
        return self._make_time_step(observations)

    def step(self, env_ids: np.ndarray, actions: np.ndarray) -> TimeStep:
        results = [
            self._instances[env_id].step(self._action_converter.to_gymnasium(action))
            for env_id, action in zip(env_ids, actions, strict=True)
        ]
        observations, rewards, terminated, truncated, _ = zip(*results, strict=True)
        return self._make_time_step(observations)._replace(
            reward=np.array(rewards, np.float32),
            terminated=np.array(terminated, bool),
            done=np.logical_or(terminated, truncated),
        )

    def _make_time_step(self, observations: Sequence[Any]) -> TimeStep:
        rows = [self._convert_observation(observation) for observation in observations]
        return TimeStep.from_observation(
            {name: np.stack([row[name] for row in rows]) for name in rows[0]}
        )
