"""Procgen (Cobbe et al. 2020), through EnvPool."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np

from offline_rep.core.specs import DEFAULT_FIELD, ActionSpace, DataSpec, Field
from offline_rep.envs.base import LEVELS, TimeStep, VectorEnv
from offline_rep.envs.envpool_loader import import_envpool, load_qt
from offline_rep.utils.checks import check_choice

# The returns that normalise to 0 and 1, from constants.py in openai/train-procgen.
GAMES: dict[str, dict[str, tuple[float, float]]] = {
    "bigfish": {"easy": (1, 40), "hard": (0, 40)},
    "bossfight": {"easy": (0.5, 13), "hard": (0.5, 13)},
    "caveflyer": {"easy": (3.5, 12), "hard": (2, 13.4)},
    "chaser": {"easy": (0.5, 13), "hard": (0.5, 14.2)},
    "climber": {"easy": (2, 12.6), "hard": (1, 12.6)},
    "coinrun": {"easy": (5, 10), "hard": (5, 10)},
    "dodgeball": {"easy": (1.5, 19), "hard": (1.5, 19)},
    "fruitbot": {"easy": (-1.5, 32.4), "hard": (-0.5, 27.2)},
    "heist": {"easy": (3.5, 10), "hard": (2, 10)},
    "jumper": {"easy": (1, 10), "hard": (1, 10)},
    "leaper": {"easy": (1.5, 10), "hard": (1.5, 10)},
    "maze": {"easy": (5, 10), "hard": (4, 10)},
    "miner": {"easy": (1.5, 13), "hard": (1.5, 20)},
    "ninja": {"easy": (3.5, 10), "hard": (2, 10)},
    "plunder": {"easy": (4.5, 30), "hard": (3, 30)},
    "starpilot": {"easy": (2.5, 64), "hard": (1.5, 35)},
}
_TIME_LIMITS = {"bigfish": 6000, "bossfight": 4000, "leaper": 500, "maze": 500, "plunder": 4000}
ACTIONS = ActionSpace(branches=(15,), mirrored=(6, 7, 8, 3, 4, 5, 0, 1, 2, *range(9, 15)))
# In starpilot, action 9 fires to the right, and 10 to the left.
_STARPILOT_ACTIONS = ActionSpace((15,), mirrored=(*ACTIONS.mirrored[:9], 10, 9, *range(11, 15)))


@dataclasses.dataclass(frozen=True)
class Procgen:
    """One game, as an `Environment`.

    Attributes:
        name: 'procgen/GAME'.
        difficulty: 'easy' or 'hard'.
        backgrounds: Whether to render background images, rather than black.
        single_theme: Whether to restrict the game to one set of sprites.
    """

    name: str
    difficulty: str = "easy"
    backgrounds: bool = True
    single_theme: bool = False

    has_levels = True
    frame_stack = 1

    def __post_init__(self) -> None:
        check_choice("difficulty", self.difficulty, GAMES[self.game])

    @property
    def game(self) -> str:
        return self.name.removeprefix("procgen/")

    @property
    def spec(self) -> DataSpec:
        action_space = _STARPILOT_ACTIONS if self.game == "starpilot" else ACTIONS
        fields = {DEFAULT_FIELD: Field((64, 64, 3), "uint8")}
        return DataSpec(fields, action_space, len(LEVELS["train"]))

    @property
    def time_limit(self) -> int:
        return _TIME_LIMITS.get(self.game, 1000)

    def make_training_env(self, num_envs: int, seed: int) -> VectorEnv:
        return _SinglePoolVectorEnv(self._make_pool(LEVELS["train"], num_envs, seed % 2**30))

    def make_vector_env(self, levels: Sequence[int]) -> VectorEnv:
        # A pool takes one range of levels, and dodgeball's frames depend on the previous
        # episode. Creating a pool takes under a millisecond, so each episode gets a new one.
        pools = [self._make_pool(range(level, level + 1), 1, seed=0) for level in levels]
        return _MultiPoolVectorEnv(pools)

    def _make_pool(self, levels: range, num_envs: int, seed: int) -> Any:
        load_qt()
        return import_envpool().make_gymnasium(
            f"{self.game.capitalize()}{self.difficulty.capitalize()}-v0",
            num_envs=num_envs,
            seed=seed,
            start_level=levels.start,
            num_levels=len(levels),
            channel_first=False,
            use_backgrounds=self.backgrounds,
            restrict_themes=self.single_theme,
        )

    def normalize(self, mean_return: float) -> float:
        low, high = GAMES[self.game][self.difficulty]
        return (mean_return - low) / (high - low)

    def to_json(self) -> dict[str, Any]:
        return {
            "name": self.name,
            "difficulty": self.difficulty,
            "backgrounds": self.backgrounds,
            "single_theme": self.single_theme,
        }


def _concat_results(results: Sequence[tuple]) -> TimeStep:
    frames, rewards, terminated, truncated, infos = zip(*results, strict=True)
    return TimeStep(
        observation={DEFAULT_FIELD: np.concatenate(frames)},
        reward=np.concatenate(rewards),
        terminated=np.concatenate(terminated),
        done=np.concatenate(terminated) | np.concatenate(truncated),
        level=np.concatenate([info["level_seed"] for info in infos]),
    )


class _SinglePoolVectorEnv:
    """The instances of one pool."""

    def __init__(self, pool: Any):
        self._pool = pool

    def reset(self, env_ids: np.ndarray) -> TimeStep:
        frames, info = self._pool.reset(env_ids.astype(np.int32))
        return TimeStep.from_observation({DEFAULT_FIELD: frames})._replace(level=info["level_seed"])

    def step(self, env_ids: np.ndarray, actions: np.ndarray) -> TimeStep:
        result = self._pool.step(actions[:, 0].astype(np.int32), env_ids.astype(np.int32))
        return _concat_results([result])


class _MultiPoolVectorEnv:
    """Pools of one instance each, which step concurrently."""

    def __init__(self, pools: Sequence[Any]):
        self._pools = pools

    def reset(self, env_ids: np.ndarray) -> TimeStep:
        for env_id in env_ids:
            self._pools[env_id].async_reset()
        return _concat_results([self._pools[env_id].recv() for env_id in env_ids])

    def step(self, env_ids: np.ndarray, actions: np.ndarray) -> TimeStep:
        for env_id, action in zip(env_ids, actions.astype(np.int32), strict=True):
            self._pools[env_id].send(action)
        return _concat_results([self._pools[env_id].recv() for env_id in env_ids])
