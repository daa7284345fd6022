"""The environment interfaces, and the split of levels."""

from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np

from offline_rep.core.specs import DataSpec
from offline_rep.core.transitions import TransitionTable

LEVELS = {"train": range(200), "validation": range(200, 250), "test": range(250, 2**31 - 1)}
# In an environment without levels, a seed fixes the initial state. Evaluation uses `LEVELS`.
TRAINING_SEEDS = range(2**20, 2**30)


class TimeStep(NamedTuple):
    """The result of resetting or stepping N environments.

    Attributes:
        observation: Fields [N, ...]. Where `done`, it is the episode's final observation.
        reward: [N] float32.
        terminated: [N] bool; whether the step reached a terminal state.
        done: [N] bool; whether it terminated or reached the time limit.
        level: [N]; the level number, or `TransitionTable.NO_LEVEL`.
    """

    observation: dict[str, np.ndarray]
    reward: np.ndarray
    terminated: np.ndarray
    done: np.ndarray
    level: np.ndarray

    @classmethod
    def from_observation(cls, observation: dict[str, np.ndarray]) -> TimeStep:
        """Returns a step with zero reward and no level, in which no episode is done."""
        env_count = len(next(iter(observation.values())))
        return cls(
            observation,
            reward=np.zeros(env_count, np.float32),
            terminated=np.zeros(env_count, bool),
            done=np.zeros(env_count, bool),
            level=np.full(env_count, TransitionTable.NO_LEVEL),
        )


class VectorEnv(Protocol):
    """Instances of an environment. A call addresses `env_ids`, [N], and answers in that order."""

    def reset(self, env_ids: np.ndarray) -> TimeStep:
        """Starts new episodes. An instance that is done must be reset before its next step."""

    def step(self, env_ids: np.ndarray, actions: np.ndarray) -> TimeStep:
        """Applies `actions`, [N, width]."""


class Environment(Protocol):
    """An environment's configuration, and a factory of its vector environments."""

    @property
    def name(self) -> str: ...

    @property
    def spec(self) -> DataSpec: ...

    @property
    def time_limit(self) -> int:
        """The maximum number of steps in an episode."""

    @property
    def has_levels(self) -> bool:
        """If false, the `levels` of `make_vector_env` are seeds."""

    @property
    def frame_stack(self) -> int:
        """The default number of frames in an agent's observation."""

    def make_training_env(self, num_envs: int, seed: int) -> VectorEnv:
        """Returns `num_envs` instances, which sample a training level for each episode."""

    def make_vector_env(self, levels: Sequence[int]) -> VectorEnv:
        """Returns an instance for each level. Its first episode is deterministic."""

    def normalize(self, mean_return: float) -> float | None:
        """Returns the score on the environment's published scale, or None if it has none."""

    def to_json(self) -> dict[str, Any]:
        """Returns the arguments of `make_environment`, which datasets and runs store."""


def get_level_range(environment: Environment, split: str) -> range:
    """Returns the levels of `split`, or its seeds if the environment has no levels."""
    return TRAINING_SEEDS if split == "train" and not environment.has_levels else LEVELS[split]


def sample_training_seeds(count: int, seed: int) -> list[int]:
    generator = np.random.default_rng(seed)
    return generator.integers(TRAINING_SEEDS.start, TRAINING_SEEDS.stop, count).tolist()
