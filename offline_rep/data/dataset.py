"""A dataset that is ready for sampling."""

import dataclasses
import functools
import hashlib
import json
from collections.abc import Mapping, Sequence
from typing import Any, Protocol, Self

import numpy as np

from offline_rep.core.episode import Episode, build_transition_table
from offline_rep.core.specs import ActionSpace, DataSpec, Field
from offline_rep.core.transitions import IndexedTransitionTable, TransitionTable
from offline_rep.utils.errors import InputError


class Frames(Protocol):
    """One observation field of all F frames, [F, ...]. A NumPy array satisfies this."""

    @property
    def shape(self) -> tuple[int, ...]: ...

    @property
    def dtype(self) -> np.dtype: ...

    def __getitem__(self, rows: np.ndarray, /) -> np.ndarray: ...


class Fingerprint:
    """An incremental hash of episodes and their action space, independent of storage format."""

    def __init__(self, space: ActionSpace):
        bounds = [*map(float, space.low), *map(float, space.high)]
        self._hash = hashlib.sha256(json.dumps([[*map(int, space.branches)], bounds]).encode())

    def add_episode(self, episode: Episode) -> None:
        fields = sorted(episode.observations.items())
        shapes = [(name, frames.shape, frames.dtype.name) for name, frames in fields]
        header = [shapes, len(episode), bool(episode.terminated), int(episode.level)]
        self._hash.update(json.dumps(header).encode())
        for _, frames in fields:
            self._hash.update(np.ascontiguousarray(frames).data)
        for column in (episode.actions, episode.rewards):
            # Adding zero turns -0.0, which an integer format would not preserve, into 0.0.
            self._hash.update((np.asarray(column, np.float32) + np.float32(0)).tobytes())

    def __str__(self) -> str:
        return self._hash.hexdigest()


@dataclasses.dataclass(frozen=True)
class Dataset:
    """E episodes, with their transitions in memory and their frames in any storage.

    Attributes:
        steps: The actions, rewards and episode boundaries.
        frames: The storage of each observation field, by name.
        first_frame: [E]; the row in `frames` at which each episode starts.
        action_space: The environment's action space, which the data need not cover.
        fingerprint: A hash of the content, independent of its format.
        metadata: The data's provenance: `environment` and `behavior_policy`, if known.
        num_levels: The number of levels, if `steps.level_index` refers to a larger dataset.
    """

    steps: TransitionTable
    frames: Mapping[str, Frames]
    first_frame: np.ndarray
    action_space: ActionSpace
    fingerprint: str = ""
    metadata: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    num_levels: int | None = None

    @classmethod
    def from_episodes(
        cls, episodes: Sequence[Episode], action_space: ActionSpace, fingerprint: str = ""
    ) -> Self:
        """Returns an in-memory dataset. The episodes are hashed if `fingerprint` is empty."""
        steps = build_transition_table(episodes)
        frames = {
            name: np.concatenate([episode.observations[name] for episode in episodes])
            for name in episodes[0].observations
        }
        if not fingerprint:
            hasher = Fingerprint(action_space)
            for episode in episodes:
                hasher.add_episode(episode)
            fingerprint = str(hasher)
        return cls(steps, frames, steps.first_frame, action_space, fingerprint)

    @functools.cached_property
    def spec(self) -> DataSpec:
        fields = {
            name: Field(frames.shape[1:], frames.dtype.name) for name, frames in self.frames.items()
        }
        num_levels = self.num_levels or int(self.steps.level_index.max()) + 1
        return DataSpec(fields, self.action_space, num_levels)

    def get_episode(self, index: int) -> Episode:
        """Loads the episode at `index`, with its frames."""
        steps = self.steps
        rows = steps.first_step[index] + np.arange(steps.length[index])
        frame_rows = self.first_frame[index] + np.arange(steps.num_frames[index])
        return Episode(
            {name: frames[frame_rows] for name, frames in self.frames.items()},
            steps.action[rows],
            steps.reward[rows],
            bool(steps.terminated[index]),
            int(steps.level[index]),
        )

    def select(self, episodes: np.ndarray) -> Self:
        """Returns a subset that shares these frames and has the same `spec`.

        Args:
            episodes: Episode indices, or a boolean mask [E].
        """
        steps = self.steps
        if not np.size(episodes) or not len(indices := np.arange(len(steps.length))[episodes]):
            raise InputError("`episodes` must select at least one episode.")
        lengths = steps.length[indices]
        row_offsets = steps.first_step[indices] - (np.cumsum(lengths) - lengths)
        rows = np.repeat(row_offsets, lengths) + np.arange(lengths.sum())
        return dataclasses.replace(
            self,
            steps=IndexedTransitionTable(
                action=steps.action[rows],
                reward=steps.reward[rows],
                length=lengths,
                num_frames=steps.num_frames[indices],
                terminated=steps.terminated[indices],
                level=steps.level[indices],
                explicit_level_index=steps.level_index[indices],
            ),
            first_frame=self.first_frame[indices],
            fingerprint=hashlib.sha256(self.fingerprint.encode() + indices.tobytes()).hexdigest(),
            num_levels=self.spec.num_levels,
        )
