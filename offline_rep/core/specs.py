"""Specs of observations and actions."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Self

import numpy as np

DEFAULT_FIELD = "observation"


def as_fields(observation: Any) -> dict[str, Any]:
    """Returns an observation as a flat dictionary. A single array becomes `DEFAULT_FIELD`."""
    return dict(observation) if isinstance(observation, Mapping) else {DEFAULT_FIELD: observation}


def from_fields(fields: dict[str, Any]) -> Any:
    """Inverts `as_fields`."""
    return fields[DEFAULT_FIELD] if set(fields) == {DEFAULT_FIELD} else fields


def stack_frames(frames: Sequence[np.ndarray]) -> np.ndarray:
    """Concatenates one field of consecutive frames, each [B, ...], on the last axis."""
    if len(frames) == 1:
        return frames[0]
    return np.stack(frames, axis=1) if frames[0].ndim == 1 else np.concatenate(frames, axis=-1)


class Field(NamedTuple):
    """The spec of one entry of an observation. A field of shape [H, W, C] is an image."""

    shape: tuple[int, ...]
    dtype: str

    @property
    def is_image(self) -> bool:
        return len(self.shape) == 3


@dataclasses.dataclass(frozen=True)
class ActionSpace:
    """Discrete, branched, continuous or hybrid actions.

    An action of any kind is float32 [..., width]: the continuous dimensions in the environment's
    units, then one index for each discrete branch.

    Attributes:
        branches: The number of choices in each discrete branch.
        low: The lower bound of each continuous dimension.
        high: The upper bound of each continuous dimension.
        mirrored: For a single branch, the image of each action under a horizontal flip, if known.
    """

    branches: tuple[int, ...] = ()
    low: tuple[float, ...] = ()
    high: tuple[float, ...] = ()
    mirrored: tuple[int, ...] = ()

    @classmethod
    def discrete(cls, *branches: int) -> Self:
        """Returns a discrete space, given the number of choices in each branch."""
        return cls(branches=tuple(map(int, branches)))

    @classmethod
    def continuous(cls, low: Sequence[float], high: Sequence[float]) -> Self:
        """Returns a continuous space, given the bounds of each dimension."""
        return cls(low=tuple(map(float, low)), high=tuple(map(float, high)))

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> Self:
        return cls(*(tuple(stored.get(key, ())) for key in ("branches", "low", "high", "mirrored")))

    def to_json(self) -> dict[str, Any]:
        return {
            "branches": list(self.branches),
            "low": list(self.low),
            "high": list(self.high),
            "mirrored": list(self.mirrored),
        }

    @property
    def kind(self) -> str:
        """One of 'discrete', 'branched', 'continuous' and 'hybrid'."""
        if self.low:
            return "hybrid" if self.branches else "continuous"
        return "branched" if len(self.branches) > 1 else "discrete"

    @property
    def num_continuous(self) -> int:
        return len(self.low)

    @property
    def width(self) -> int:
        """The size of an action as stored, with one index for each branch."""
        return self.num_continuous + len(self.branches)

    @property
    def encoded_width(self) -> int:
        """The size of an action as a network's input, with each branch one-hot."""
        return self.num_continuous + sum(self.branches)

    def sample(self, generator: np.random.Generator, count: int) -> np.ndarray:
        """Returns uniformly random actions, [count, width]."""
        continuous = generator.uniform(self.low, self.high, (count, self.num_continuous))
        choices = [generator.integers(size, size=count) for size in self.branches]
        return np.column_stack([continuous, *choices]).astype(np.float32)


@dataclasses.dataclass(frozen=True)
class DataSpec:
    """The shapes that an agent is built for.

    Attributes:
        observation: The spec of each observation field, by name.
        action_space: The environment's action space.
        num_levels: The number of distinct levels in the data.
    """

    observation: dict[str, Field]
    action_space: ActionSpace
    num_levels: int = 1

    def with_frame_stack(self, num_frames: int) -> Self:
        """Returns the spec of `num_frames` consecutive frames, concatenated on the last axis."""
        observation = {
            name: field._replace(
                shape=stack_frames([np.empty((0, *field.shape))] * num_frames).shape[1:]
            )
            for name, field in self.observation.items()
        }
        return dataclasses.replace(self, observation=observation)

    def matches(self, other: DataSpec) -> bool:
        """Returns whether the observations and actions are equal, ignoring `mirrored`."""
        action_space = dataclasses.replace(other.action_space, mirrored=self.action_space.mirrored)
        return self.observation == other.observation and self.action_space == action_space

    def to_json(self) -> dict[str, Any]:
        return {
            "observation": {
                name: [list(field.shape), field.dtype] for name, field in self.observation.items()
            },
            "action_space": self.action_space.to_json(),
            "num_levels": self.num_levels,
        }

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> Self:
        return cls(
            {
                name: Field(tuple(shape), dtype)
                for name, (shape, dtype) in stored["observation"].items()
            },
            ActionSpace.from_json(stored["action_space"]),
            stored["num_levels"],
        )
