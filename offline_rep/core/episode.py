"""The episode, which every source yields and every writer accepts."""

import dataclasses
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Self

import numpy as np

from offline_rep.core.specs import ActionSpace
from offline_rep.core.transitions import TransitionTable

FIRST_STEP, MID_STEP, LAST_STEP = range(3)  # The step types of dm_env and TF-Agents.


@dataclasses.dataclass(frozen=True)
class Episode:
    """A sequence of T transitions.

    Attributes:
        observations: Fields of [T + 1, ...], or of [T, ...] if the final frame is unknown.
        actions: [T, width] float32; see `ActionSpace`.
        rewards: [T] float32, unscaled.
        terminated: Whether the last action reached a terminal state. False means truncated.
        level: The environment's level number.
        origin: The file and position that it was read from, for error messages.
    """

    observations: dict[str, np.ndarray]
    actions: np.ndarray
    rewards: np.ndarray
    terminated: bool
    level: int = TransitionTable.NO_LEVEL
    origin: str = ""

    def __len__(self) -> int:
        return len(self.rewards)

    @property
    def num_frames(self) -> int:
        return len(next(iter(self.observations.values())))

    def truncate(self, length: int) -> Self:
        """Returns the episode with at most its first `length` transitions."""
        if length >= len(self):
            return self
        observations = {name: frames[: length + 1] for name, frames in self.observations.items()}
        return dataclasses.replace(
            self,
            observations=observations,
            actions=self.actions[:length],
            rewards=self.rewards[:length],
            terminated=False,
        )


@dataclasses.dataclass(frozen=True)
class EpisodeSource:
    """A stream of episodes, which can be read once.

    Attributes:
        episodes: In their stored order.
        action_space: The environment's action space, which the episodes need not cover.
        metadata: JSON values: `environment` and `behavior_policy` where known, and `lossy_images`
            if the frames were JPEG-compressed.
        num_transitions: The total, if it is known before the episodes are read.
    """

    episodes: Iterable[Episode]
    action_space: ActionSpace
    metadata: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    num_transitions: int | None = None


def build_transition_table(episodes: Sequence[Episode]) -> TransitionTable:
    """Concatenates all of `episodes` except their observations."""
    return TransitionTable(
        action=np.concatenate([episode.actions for episode in episodes], dtype=np.float32),
        reward=np.concatenate([episode.rewards for episode in episodes], dtype=np.float32),
        length=np.array([len(episode) for episode in episodes]),
        num_frames=np.array([episode.num_frames for episode in episodes]),
        terminated=np.array([episode.terminated for episode in episodes], bool),
        level=np.array([episode.level for episode in episodes], np.int64),
    )
