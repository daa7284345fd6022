"""Standardizes imported observations, and drops last frames that are not real."""

import dataclasses
from collections.abc import Iterable, Iterator, Mapping, Sequence

import numpy as np
from more_itertools import peekable

from offline_rep.core.episode import Episode, EpisodeSource
from offline_rep.core.specs import DEFAULT_FIELD, ActionSpace
from offline_rep.data.importers.options import ImportOptions
from offline_rep.data.importers.reading import wrap_read_errors
from offline_rep.data.validation import standardize_fields
from offline_rep.envs.base import Environment


def make_field_name(path: Sequence[object]) -> str:
    """Returns the name of the observation field at `path` in nested dictionaries and tuples."""
    return "_".join(map(str, path)) or DEFAULT_FIELD


def is_same_frame(first: Mapping[str, np.ndarray], second: Mapping[str, np.ndarray]) -> bool:
    """Returns whether `second` has the same value for every field of `first`, which may be none."""
    return all(np.array_equal(value, second.get(name, ())) for name, value in first.items())


def make_source(
    episodes: Iterable[Episode],
    action_space: ActionSpace,
    options: ImportOptions,
    num_transitions: int | None = None,
    lossy_images: bool = False,
) -> EpisodeSource:
    """Returns an importer's result: its episodes with standardized frames, and their metadata."""
    environment = options.environment
    metadata: dict[str, object] = {"environment": environment.to_json()} if environment else {}
    if lossy_images:
        metadata["lossy_images"] = True
    episodes = (_standardize_episode(episode, environment) for episode in episodes)
    return EpisodeSource(_drop_false_last_frames(episodes), action_space, metadata, num_transitions)


def _standardize_episode(episode: Episode, environment: Environment | None) -> Episode:
    with wrap_read_errors(episode.origin):
        observations = standardize_fields(episode.observations, environment)
    return dataclasses.replace(episode, observations=observations)


def _drop_false_last_frames(episodes: Iterable[Episode]) -> Iterator[Episode]:
    """Drops a last frame that is zero padding, or the next episode's first frame after auto-reset.

    Dropping a true frame by mistake loses one TD target, whereas keeping a false one corrupts it.
    """
    is_reset_frame = False
    for episode in (remaining := peekable(episodes)):
        next_episode = remaining.peek(None)
        if episode.num_frames == len(episode) + 1 > 1:
            # The final episode has no successor, so it keeps the previous episode's result.
            if next_episode is not None and next_episode.num_frames:
                is_reset_frame = is_same_frame(_get_frame(episode, -1), _get_frame(next_episode, 0))
            if is_reset_frame or (_is_blank(episode, -1) and not _is_blank(episode, -2)):
                observations = {name: frames[:-1] for name, frames in episode.observations.items()}
                episode = dataclasses.replace(episode, observations=observations)
        yield episode


def _get_frame(episode: Episode, index: int) -> dict[str, np.ndarray]:
    return {name: frames[index] for name, frames in episode.observations.items()}


def _is_blank(episode: Episode, index: int) -> bool:
    return not any(value.any() for value in _get_frame(episode, index).values())
