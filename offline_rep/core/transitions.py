"""A dataset's actions, rewards and episode boundaries, as columns."""

import dataclasses
import functools

import numpy as np


@dataclasses.dataclass(frozen=True)
class TransitionTable:
    """N transitions, stored as E consecutive episodes.

    Attributes:
        action: [N, width] float32.
        reward: [N] float32.
        length: [E]; the number of transitions in each episode.
        num_frames: [E]; `length` + 1, or `length` if the final frame is unknown.
        terminated: [E] bool; false where the episode was truncated.
        level: [E]; the environment's level number, or `NO_LEVEL`.
    """

    action: np.ndarray
    reward: np.ndarray
    length: np.ndarray
    num_frames: np.ndarray
    terminated: np.ndarray
    level: np.ndarray

    NO_LEVEL = -1

    def __len__(self) -> int:
        return len(self.reward)

    @functools.cached_property
    def first_step(self) -> np.ndarray:
        """[E]; the row of each episode's first transition."""
        return np.cumsum(self.length) - self.length

    @functools.cached_property
    def first_frame(self) -> np.ndarray:
        """[E]; the row of each episode's first frame, if frames are stored contiguously."""
        return np.cumsum(self.num_frames) - self.num_frames

    @functools.cached_property
    def episode(self) -> np.ndarray:
        """[N]; the index of each transition's episode."""
        return np.repeat(np.arange(len(self.length), dtype=np.int32), self.length)

    @functools.cached_property
    def level_index(self) -> np.ndarray:
        """[E]; the rank of each episode's level among the distinct levels."""
        return np.unique(self.level, return_inverse=True)[1].astype(np.int32)

    @property
    def known_levels(self) -> list[int] | None:
        """The distinct levels, or None if some episode's is unknown."""
        return None if self.NO_LEVEL in self.level else np.unique(self.level).tolist()

    @functools.cached_property
    def returns(self) -> np.ndarray:
        """[E]; the undiscounted return of each episode."""
        return np.add.reduceat(self.reward, self.first_step, dtype=np.float64)


@dataclasses.dataclass(frozen=True)
class IndexedTransitionTable(TransitionTable):
    """A table with an explicit `level_index`, [E], such as that of the dataset it is a part of."""

    explicit_level_index: np.ndarray

    @functools.cached_property
    def level_index(self) -> np.ndarray:
        return self.explicit_level_index
