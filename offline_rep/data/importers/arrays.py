"""Splits flat arrays, with one row for each transition, into episodes."""

import dataclasses
import itertools
import math
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from offline_rep.core.episode import Episode, EpisodeSource
from offline_rep.core.specs import ActionSpace, as_fields
from offline_rep.core.transitions import TransitionTable
from offline_rep.data.importers.actions import ActionConverter
from offline_rep.data.importers.frames import make_source
from offline_rep.data.importers.options import ImportOptions
from offline_rep.data.importers.reading import (
    LazyArray,
    read_booleans,
    read_rows,
    read_scalars,
    wrap_read_errors,
)
from offline_rep.data.options import ACTION_OPTION_NAMES
from offline_rep.data.rlds.action_space import ActionComponent
from offline_rep.data.rlds.writer import write_rlds
from offline_rep.envs.procgen import Procgen
from offline_rep.utils.files import PathLike

_ACTION_SAMPLE_SIZE = 100_000
_COMPARISON_CHUNK_BYTES = 2**23


def dataset_from_arrays(
    output: PathLike,
    *,
    observations: ArrayLike | Mapping[str, ArrayLike],
    actions: ArrayLike,
    rewards: ArrayLike,
    terminals: ArrayLike,
    timeouts: ArrayLike | None = None,
    next_observations: ArrayLike | Mapping[str, ArrayLike] | None = None,
    levels: ArrayLike | None = None,
    action_space: ActionSpace | None = None,
    **options: Any,
) -> Path:
    """Writes N transitions, in time order, as an RLDS dataset.

    Args:
        output: A new or empty directory.
        observations: [N, ...], or a dictionary of such arrays. Memory maps are read in chunks.
        actions: [N] or [N, width].
        rewards: [N].
        terminals: [N]; whether the row's action reached a terminal state.
        timeouts: [N]; whether the episode was truncated after the row's action. Without it, pass
            `time_limit` or `env`.
        next_observations: Shaped like `observations`. It gives each episode its last frame.
        levels: [N]; the environment's level numbers. A change of level ends an episode.
        action_space: An alternative to `env`, `num_actions`, `action_low` and `action_high`, which
            can also describe hybrid actions.
        **options: `env` and its settings, `num_actions`, `action_low`, `action_high` and
            `time_limit`, as for `import_dataset`.

    Returns:
        The path of `output`.

    Raises:
        InputError: If an array is invalid, or a required option is missing.
    """
    import_options = ImportOptions(**options)
    import_options.reject_unused_options("flat arrays", "time_limit")
    if action_space:
        import_options.reject_options(["env", *ACTION_OPTION_NAMES], "`action_space` is set")
    origin = "the arrays"
    with wrap_read_errors(origin):
        arrays = FlatArrays(
            origin,
            _to_arrays(observations),
            np.asarray(actions),
            np.asarray(rewards),
            np.asarray(terminals),
            timeouts=None if timeouts is None else np.asarray(timeouts),
            next_observations=None if next_observations is None else _to_arrays(next_observations),
            levels=None if levels is None else np.asarray(levels),
        )
        source = read_flat_arrays(arrays, import_options, action_space)
    write_rlds(source, output)
    return Path(output).expanduser()


@dataclasses.dataclass(frozen=True)
class FlatArrays:
    """The arrays of `dataset_from_arrays`, each in memory or in an HDF5 file.

    Attributes:
        origin: Names the arrays in error messages.
        episode_terminals: [N]; d3rlpy's episode boundaries. If it is set, `terminals` and
            `timeouts` do not end episodes.
    """

    origin: str
    observations: Mapping[str, LazyArray]
    actions: LazyArray
    rewards: LazyArray
    terminals: LazyArray
    timeouts: LazyArray | None = None
    next_observations: Mapping[str, LazyArray] | None = None
    levels: LazyArray | None = None
    episode_terminals: LazyArray | None = None

    def __post_init__(self) -> None:
        for name, array in {"actions": self.actions, **self.observations}.items():
            if array.shape[:1] != (len(self),):
                raise ValueError(f"{name} has shape {array.shape}, for {len(self)} rewards")
        if not len(self):
            raise ValueError("there are no transitions")
        shapes = _get_shapes(self.observations)
        if self.next_observations and (actual := _get_shapes(self.next_observations)) != shapes:
            raise ValueError(f"next_observations has shape {actual}, not {shapes}")

    def __len__(self) -> int:
        return len(self.rewards)


def read_flat_arrays(
    arrays: FlatArrays, options: ImportOptions, action_space: ActionSpace | None = None
) -> EpisodeSource:
    """Streams the episodes in `arrays`, whose actions are in `action_space` if that is given."""
    if action_space:
        # The columns are already in order, and a continuous component leaves them unchanged.
        component = ActionComponent.from_bounds(False, [action_space.width])
    else:
        component = _describe_actions(read_rows(arrays.actions, 0, _ACTION_SAMPLE_SIZE), options)
    converter = ActionConverter([component], options, action_space)
    episodes = _read_episodes(arrays, converter, _choose_time_limit(arrays, options))
    if arrays.timeouts is None and isinstance(options.environment, Procgen):
        # Procgen has one done flag, so only the length distinguishes a timeout.
        episodes = (
            dataclasses.replace(episode, terminated=False)
            if len(episode) == options.environment.time_limit
            else episode
            for episode in episodes
        )
    return make_source(episodes, converter.action_space, options, len(arrays))


def _to_arrays(observations: ArrayLike | Mapping[str, ArrayLike]) -> dict[str, np.ndarray]:
    return {name: np.asarray(array) for name, array in as_fields(observations).items()}


def _get_shapes(fields: Mapping[str, LazyArray]) -> dict[str, tuple[int, ...]]:
    return {name: array.shape for name, array in fields.items()}


def _describe_actions(sample: np.ndarray, options: ImportOptions) -> ActionComponent:
    # The dtype does not show whether actions are discrete, as indices are often stored as floats.
    if not options.overrides_action_space and np.array_equal(sample, np.round(sample)):
        raise ValueError(
            "its actions are integers, and it does not record their range. Pass `env` or "
            "`num_actions`, or `action_low` and `action_high` if they are continuous"
        )
    return ActionComponent.from_bounds(bool(options.branches), sample.shape[1:])


def _choose_time_limit(arrays: FlatArrays, options: ImportOptions) -> int:
    """Returns the length at which to truncate episodes, or 0 for no limit."""
    if options.time_limit is not None:
        return options.time_limit
    if arrays.timeouts is not None or arrays.episode_terminals is not None:
        return 0
    if options.environment:
        return options.environment.time_limit
    raise ValueError(
        "it has no timeouts to show where episodes were truncated. "
        "Pass `env` or `time_limit` (0 if there is no limit)"
    )


def _read_episodes(
    arrays: FlatArrays, converter: ActionConverter, time_limit: int
) -> Iterator[Episode]:
    with wrap_read_errors(arrays.origin):
        rewards = read_scalars("rewards", arrays.rewards, len(arrays))
        terminals = read_booleans("terminals", arrays.terminals, len(arrays))
        levels = _read_levels(arrays)
        is_last = _find_episode_ends(arrays, terminals, levels)
    for index, (start, stop) in enumerate(_split_rows(is_last, time_limit)):
        origin = f"{arrays.origin}, episode {index} (rows {start} to {stop - 1})"
        with wrap_read_errors(origin):
            observations = {
                name: read_rows(frames, start, stop) for name, frames in arrays.observations.items()
            }
            for name, frames in (arrays.next_observations or {}).items():
                observations[name] = np.concatenate([observations[name], frames[stop - 1 : stop]])
            yield Episode(
                observations,
                converter.convert_actions([read_rows(arrays.actions, start, stop)], stop - start),
                rewards[start:stop].astype(np.float32),
                terminated=bool(terminals[stop - 1]),
                level=int(levels[start]),
                origin=origin,
            )


def _read_levels(arrays: FlatArrays) -> np.ndarray:
    if arrays.levels is None:
        return np.broadcast_to(TransitionTable.NO_LEVEL, len(arrays))
    levels = read_scalars("levels", arrays.levels, len(arrays))
    if (levels != np.round(levels)).any():
        raise ValueError("levels must be integers")
    return levels


def _find_episode_ends(arrays: FlatArrays, terminals: np.ndarray, levels: np.ndarray) -> np.ndarray:
    """Returns [N] bool: whether each row ends an episode, regardless of the time limit."""
    if arrays.episode_terminals is not None:
        is_last = read_booleans("episode_terminals", arrays.episode_terminals, len(arrays))
    elif arrays.timeouts is not None:
        is_last = terminals | read_booleans("timeouts", arrays.timeouts, len(arrays))
    else:
        is_last = terminals.copy()
    is_last[:-1] |= levels[:-1] != levels[1:]
    for name, next_frames in (arrays.next_observations or {}).items():
        is_last[:-1] |= _find_discontinuities(arrays.observations[name], next_frames)
    is_last[-1] = True
    return is_last


def _find_discontinuities(frames: LazyArray, next_frames: LazyArray) -> np.ndarray:
    """Returns [N - 1] bool: whether `next_frames[t]` differs from `frames[t + 1]`."""
    row_bytes = math.prod(frames.shape[1:]) * frames.dtype.itemsize
    chunk_rows = max(_COMPARISON_CHUNK_BYTES // row_bytes, 1)
    differs = np.zeros(len(frames) - 1, bool)
    for start in range(0, len(differs), chunk_rows):
        stop = min(start + chunk_rows, len(differs))
        # The two arrays may be stored at different precisions.
        actual = read_rows(frames, start + 1, stop + 1).astype(np.float32)
        expected = read_rows(next_frames, start, stop).astype(np.float32)
        differs[start:stop] = (actual != expected).reshape(stop - start, -1).any(axis=1)
    return differs


def _split_rows(is_last: np.ndarray, time_limit: int) -> Iterator[tuple[int, int]]:
    """Yields each episode's (start, stop)."""
    for start, stop in itertools.pairwise([0, *(np.flatnonzero(is_last) + 1).tolist()]):
        yield from itertools.pairwise([*range(start, stop, time_limit or len(is_last)), stop])
