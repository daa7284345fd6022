"""Reads V-D4RL: one NPZ file for each episode, or HDF5 shards that ignore episode boundaries.

In both layouts, row t holds frame t with the action and reward that led to it.
"""

import itertools
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from offline_rep.core.episode import FIRST_STEP, LAST_STEP, MID_STEP, Episode, EpisodeSource
from offline_rep.core.specs import DEFAULT_FIELD
from offline_rep.data.importers.actions import ActionConverter
from offline_rep.data.importers.frames import make_source
from offline_rep.data.importers.numpy_files import NumpyFile
from offline_rep.data.importers.options import ImportOptions
from offline_rep.data.importers.reading import (
    check_episode_size,
    get_required,
    open_hdf5,
    read_booleans,
    read_rows,
    read_scalars,
    require_nonempty,
    wrap_read_errors,
)
from offline_rep.data.rlds.action_space import ActionComponent


class _Segment(NamedTuple):
    """Consecutive rows of one episode. A complete episode of T transitions has T + 1 rows."""

    origin: str
    starts_episode: bool
    frames: np.ndarray
    actions: np.ndarray
    rewards: np.ndarray
    discounts: np.ndarray

    @property
    def columns(self) -> tuple[np.ndarray, ...]:
        return self.frames, self.actions, self.rewards, self.discounts


def read_npz_dataset(
    source: Path, files: Iterable[NumpyFile], options: ImportOptions
) -> EpisodeSource:
    """Streams an episode for each file."""
    return _to_source(source, map(_read_npz_episode, files), options)


def read_hdf5_dataset(
    source: Path, shards: Sequence[Path], options: ImportOptions
) -> EpisodeSource:
    """Streams the episodes of `shards`, and joins those that span several."""
    segments = _join_segments(_read_segments(shards))
    # A single row has no transition.
    return _to_source(source, (segment for segment in segments if len(segment.frames) > 1), options)


def _to_source(source: Path, segments: Iterable[_Segment], options: ImportOptions) -> EpisodeSource:
    stream = require_nonempty(segments, source)
    action_shape = stream.peek().actions.shape[1:]
    component = ActionComponent.from_bounds(bool(options.branches), action_shape)
    converter = ActionConverter([component], options)
    episodes = (_to_episode(segment, converter) for segment in stream)
    return make_source(episodes, converter.action_space, options)


def _to_episode(segment: _Segment, converter: ActionConverter) -> Episode:
    with wrap_read_errors(segment.origin):
        if not np.isfinite(segment.discounts[1:]).all():
            raise ValueError("a discount is not finite")
        return Episode(
            {DEFAULT_FIELD: segment.frames},
            converter.convert_actions([segment.actions[1:]], len(segment.frames) - 1),
            segment.rewards[1:].astype(np.float32),
            terminated=bool(segment.discounts[-1] == 0),
            origin=segment.origin,
        )


def _read_npz_episode(file: NumpyFile) -> _Segment:
    with wrap_read_errors(file.path):
        frames, actions, rewards = get_required(file.arrays, "image", "action", "reward")
        if "is_terminal" in file.arrays:
            discounts = ~read_booleans("is_terminal", file.arrays["is_terminal"], len(frames))
        else:
            [discounts] = get_required(file.arrays, "discount")
            discounts = read_scalars("discount", discounts, len(frames))
        rewards = read_scalars("reward", rewards, len(frames))
        return _Segment(str(file.path), True, frames, actions, rewards, discounts)


def _read_segments(shards: Sequence[Path]) -> Iterator[_Segment]:
    """Splits each shard at its episode boundaries."""
    for previous_path, path in zip([None, *shards], shards, strict=False):
        with wrap_read_errors(path), open_hdf5(path) as file:
            frames, actions = get_required(file, "observation", "action")
            names = ("reward", "discount", "step_type")
            rewards, discounts, step_types = (
                read_scalars(name, array, len(frames))
                for name, array in zip(names, get_required(file, *names), strict=True)
            )
            if len(actions) != len(frames) or not len(frames):
                raise ValueError(f"it has {len(frames)} frames and {len(actions)} actions")
            if not np.isin(step_types, (FIRST_STEP, MID_STEP, LAST_STEP)).all():
                raise ValueError("a step_type is not 0, 1 or 2")
            is_first = (step_types == FIRST_STEP) | np.r_[False, step_types[:-1] == LAST_STEP]
            if previous_path and not is_first[0] and not _are_consecutive(previous_path, path):
                raise ValueError("it starts within an episode, and the shard before it is missing")
            boundaries = [0, *(np.flatnonzero(is_first[1:]) + 1), len(frames)]
            for start, stop in itertools.pairwise(boundaries):
                origin = f"{path}, episode at row {start}"
                with wrap_read_errors(origin):
                    columns = [
                        read_rows(column, start, stop)
                        for column in (frames, actions, rewards, discounts)
                    ]
                yield _Segment(origin, bool(is_first[start]), *columns)


def _are_consecutive(first: Path, second: Path) -> bool:
    """Returns whether the first number that differs between the file names increases by one."""
    first_numbers, second_numbers = (
        map(int, re.findall(r"\d+", path.name)) for path in (first, second)
    )
    pairs = zip(first_numbers, second_numbers, strict=False)
    increment = next((after - before for before, after in pairs if after != before), 0)
    return first.parent == second.parent and increment == 1


def _join_segments(segments: Iterable[_Segment]) -> Iterator[_Segment]:
    """Concatenates the segments of each episode."""
    episode = None
    for segment in segments:
        if episode and not segment.starts_episode:
            with wrap_read_errors(episode.origin):
                check_episode_size(episode.frames.nbytes + segment.frames.nbytes)
                columns = map(np.concatenate, zip(episode.columns, segment.columns, strict=True))
                episode = _Segment(episode.origin, episode.starts_episode, *columns)
        else:
            if episode:
                yield episode
            episode = segment
    if episode:
        yield episode
