"""EnvPool's control tasks, as a `VectorEnv`."""

import warnings
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from offline_rep.core.specs import DEFAULT_FIELD
from offline_rep.envs.base import TimeStep
from offline_rep.envs.envpool_loader import import_envpool


def make_pool(task_id: str, seeds: Sequence[int], **options: Any) -> Any:
    """Returns an EnvPool with one instance for each seed."""
    with warnings.catch_warnings(action="ignore"):
        pool = import_envpool().make_gymnasium(
            task_id, num_envs=len(seeds), env_seed=list(seeds), **options
        )
        # The spaces are built on first access, when Gymnasium warns about their float64 bounds.
        _ = pool.action_space, pool.observation_space
    return pool


def _flatten_states(states: Any) -> np.ndarray:
    """Converts an array [N, ...], or a dictionary of them, to float32 [N, D]."""
    parts = [states[name] for name in sorted(states)] if isinstance(states, dict) else [states]
    return np.hstack([part.reshape(len(part), -1) for part in parts], dtype=np.float32)


class ControlVectorEnv:
    """Wraps a pool from `make_pool`.

    Args:
        pool: The EnvPool.
        action_repeat: The number of steps for which each action is applied. Rewards are summed.
        render: Maps `env_ids` to frames [N, H, W, 3], which replace the state vectors.
    """

    def __init__(
        self,
        pool: Any,
        action_repeat: int = 1,
        render: Callable[[np.ndarray], np.ndarray] | None = None,
    ):
        self._pool, self._action_repeat, self._render = pool, action_repeat, render

    def reset(self, env_ids: np.ndarray) -> TimeStep:
        env_ids = env_ids.astype(np.int32)
        return self._make_time_step(_flatten_states(self._pool.reset(env_ids)[0]), env_ids)

    def step(self, env_ids: np.ndarray, actions: np.ndarray) -> TimeStep:
        env_ids, space = env_ids.astype(np.int32), self._pool.action_space
        actions = actions.reshape(-1, *space.shape).astype(space.dtype)
        states, reward, terminated, truncated = self._step_once(env_ids, actions)
        for _ in range(self._action_repeat - 1):
            # EnvPool would reset a finished instance if it were stepped again.
            if (running := ~(terminated | truncated)).any():
                states[running], step_reward, terminated[running], truncated[running] = (
                    self._step_once(env_ids[running], actions[running])
                )
                reward[running] += step_reward
        return self._make_time_step(states, env_ids)._replace(
            reward=reward, terminated=terminated, done=terminated | truncated
        )

    def _step_once(self, env_ids: np.ndarray, actions: np.ndarray) -> tuple[np.ndarray, ...]:
        states, reward, terminated, truncated, _ = self._pool.step(actions, env_ids)
        return _flatten_states(states), reward.copy(), terminated.copy(), truncated.copy()

    def _make_time_step(self, states: np.ndarray, env_ids: np.ndarray) -> TimeStep:
        observation = self._render(env_ids) if self._render else states
        return TimeStep.from_observation({DEFAULT_FIELD: observation})
