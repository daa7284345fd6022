"""Reads Minari datasets in HDF5, Arrow or Parquet format, without importing Minari."""

import collections
import functools
import json
import math
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import h5py
import numpy as np
import pyarrow.dataset
from natsort import natsorted

from offline_rep.core.episode import Episode, EpisodeSource
from offline_rep.core.transitions import TransitionTable
from offline_rep.data.importers.actions import ActionConverter
from offline_rep.data.importers.frames import make_field_name, make_source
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
from offline_rep.data.rlds.jpeg import decode_jpeg, is_jpeg
from offline_rep.utils.checks import check_choice
from offline_rep.utils.files import read_json

HDF5_NAME = "main_data.hdf5"
METADATA_NAME = "metadata.json"
_LEVEL_KEY = ("infos", "level_seed")  # Procgen's name for the level.

type _Key = tuple[str | int, ...]  # The path to an array within an episode.


class _LeafSpace(NamedTuple):
    """A space that is neither a Dict nor a Tuple, with Minari's JSON `description` of it."""

    key: _Key
    shape: tuple[int, ...]
    description: Mapping[str, Any]

    @property
    def byte_count(self) -> int:
        return math.prod(self.shape) * np.dtype(self.description.get("dtype", "int8")).itemsize


class _Hdf5Episode:
    def __init__(self, path: Path, file: h5py.File, group_name: str):
        self.origin = f"{path}, {group_name}"
        self._file, self._group_name = file, group_name

    def _to_hdf5_path(self, key: _Key) -> str:
        names = (f"_index_{part}" if isinstance(part, int) else part for part in key)
        return "/".join([self._group_name, *names])

    def __contains__(self, key: _Key) -> bool:
        return self._to_hdf5_path(key) in self._file

    @property
    def length(self) -> int:
        [rewards] = get_required(self._file, self._to_hdf5_path(("rewards",)))
        return len(rewards)

    def read_column(self, key: _Key) -> np.ndarray:
        [array] = get_required(self._file, self._to_hdf5_path(key))
        return read_rows(array)

    def read_transition_column(self, key: _Key) -> np.ndarray:
        return self.read_column(key)


class _ArrowEpisode:
    def __init__(self, directory: Path, data_format: str):
        self.origin = str(directory)
        self._directory, self._data_format = directory, data_format

    @functools.cached_property
    def _dataset(self) -> pyarrow.dataset.Dataset:
        return pyarrow.dataset.dataset(
            self._directory, format=self._data_format, ignore_prefixes=["_", ".", METADATA_NAME]
        )

    def __contains__(self, key: _Key) -> bool:
        column, field = key
        schema = self._dataset.schema
        return column in schema.names and schema.field(column).type.get_field_index(field) >= 0

    @functools.cached_property
    def length(self) -> int:
        [length] = get_required(read_json(self._directory / METADATA_NAME), "total_steps")
        if (row_count := self._dataset.count_rows()) not in (length, length + 1):
            raise ValueError(f"it has {row_count} rows for {length} steps")
        return length

    def read_column(self, key: _Key) -> np.ndarray:
        column, *fields = key
        if column not in self._dataset.schema.names:
            raise ValueError(f"it lacks {column}")
        values = self._dataset.to_table(columns=[column], use_threads=False)[0].combine_chunks()
        for field in fields:
            values = values.field(str(field))
        if pyarrow.types.is_fixed_size_list(values.type):
            return values.flatten().to_numpy(zero_copy_only=False).reshape(len(values), -1)
        return values.to_numpy(zero_copy_only=False)

    def read_transition_column(self, key: _Key) -> np.ndarray:
        """Drops the row of zeros that pads the column to the length of the observations."""
        return self.read_column(key)[: self.length]


type _StoredEpisode = _Hdf5Episode | _ArrowEpisode


def read_dataset(directory: Path, options: ImportOptions) -> EpisodeSource:
    """Streams the episodes in a Minari dataset's `data` directory."""
    metadata, stored_episodes = _open_dataset(directory)
    observation_json, action_json = get_required(metadata, "observation_space", "action_space")
    observation_leaves = list(_flatten_space(json.loads(observation_json), ("observations",)))
    action_leaves = list(_flatten_space(json.loads(action_json), ("actions",)))
    episode_count = len(stored_episodes)
    if episode_count != (expected_count := metadata.get("total_episodes", episode_count)):
        raise ValueError(f"it has {episode_count} episodes, and its metadata says {expected_count}")
    converter = ActionConverter([_to_action_component(leaf) for leaf in action_leaves], options)
    queue = collections.deque(stored_episodes)  # Dequeuing an episode releases its open files.
    results = require_nonempty(
        (
            _read_episode(queue.popleft(), observation_leaves, action_leaves, converter)
            for _ in range(episode_count)
        ),
        directory,
    )
    _, lossy_images = results.peek()
    episodes = (episode for episode, _ in results)
    num_transitions = int(metadata.get("total_steps", 0)) or None
    return make_source(episodes, converter.action_space, options, num_transitions, lossy_images)


def _open_dataset(directory: Path) -> tuple[dict[str, Any], Sequence[_StoredEpisode]]:
    metadata_path = directory / METADATA_NAME
    metadata = read_json(metadata_path) if metadata_path.exists() else {}
    data_format = metadata.get("data_format", "hdf5")
    check_choice(f"data_format in {directory}:", data_format, ("hdf5", "arrow", "parquet"))
    if data_format != "hdf5":
        names = natsorted(path.name for path in directory.iterdir() if path.name.isdigit())
        return metadata, [_ArrowEpisode(directory / name, data_format) for name in names]
    with wrap_read_errors(path := directory / HDF5_NAME):
        file = open_hdf5(path)
        names = natsorted(name for name in file if name.startswith("episode_"))
        # Minari 0.4 stored the metadata as attributes of the file.
        return {**file.attrs, **metadata}, [_Hdf5Episode(path, file, name) for name in names]


def _flatten_space(space: Mapping[str, Any], key: _Key) -> Iterator[_LeafSpace]:
    match space["type"]:
        case "Dict":
            for name, subspace in space["subspaces"].items():
                yield from _flatten_space(subspace, (*key, name))
        case "Tuple":
            for index, subspace in enumerate(space["subspaces"]):
                yield from _flatten_space(subspace, (*key, index))
        case "Box":
            yield _LeafSpace(key, tuple(space["shape"]), space)
        case "Discrete":
            yield _LeafSpace(key, (), space)
        case "MultiDiscrete":
            yield _LeafSpace(key, np.shape(space["nvec"]), space)
        case "MultiBinary":
            yield _LeafSpace(key, tuple(np.atleast_1d(space["n"]).tolist()), {"n": 2})
        case "Text" if key[0] == "observations":
            pass  # No encoder reads text.
        case space_type:
            raise ValueError(f"{space_type} spaces are not supported in {key[0]}")


def _to_action_component(leaf: _LeafSpace) -> ActionComponent:
    space = leaf.description
    if "low" in space:
        is_discrete = np.dtype(space["dtype"]).kind != "f"
        return ActionComponent.from_bounds(is_discrete, leaf.shape, space["low"], space["high"])
    start, choice_count = np.array(space.get("start", 0)), space.get("nvec", space.get("n"))
    return ActionComponent.from_bounds(True, leaf.shape, start, start + choice_count - 1)


def _read_episode(
    stored: _StoredEpisode,
    observation_leaves: Sequence[_LeafSpace],
    action_leaves: Sequence[_LeafSpace],
    converter: ActionConverter,
) -> tuple[Episode, bool]:
    """Returns the episode, and whether any of its observations were JPEG."""
    with wrap_read_errors(stored.origin):
        length, read_column = stored.length, stored.read_transition_column
        check_episode_size(length * sum(leaf.byte_count for leaf in observation_leaves))
        columns = [stored.read_column(leaf.key) for leaf in observation_leaves]
        terminations = read_booleans("terminations", read_column(("terminations",)), length)
        if not length or terminations[:-1].any():
            raise ValueError("it does not hold exactly one episode")
        level = TransitionTable.NO_LEVEL
        if _LEVEL_KEY in stored:
            level = int(stored.read_column(_LEVEL_KEY).flat[0])
        episode = Episode(
            {
                make_field_name(leaf.key[1:]): _decode_frames(column, leaf.shape)
                for leaf, column in zip(observation_leaves, columns, strict=True)
            },
            converter.convert_actions([read_column(leaf.key) for leaf in action_leaves], length),
            read_scalars("rewards", read_column(("rewards",)), length).astype(np.float32),
            terminated=bool(terminations[-1]),
            level=level,
            origin=stored.origin,
        )
        return episode, any(map(_is_jpeg_column, columns))


def _is_jpeg_column(column: np.ndarray) -> bool:
    # JPEG images of equal length are stored as a uint8 matrix.
    holds_bytes = column.dtype == object or (column.dtype == np.uint8 and column.ndim == 2)
    return holds_bytes and is_jpeg(bytes(column[0]))


def _decode_frames(column: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    if _is_jpeg_column(column):
        return np.stack([decode_jpeg(bytes(payload), shape) for payload in column])
    if column.shape[1:] not in (shape, (math.prod(shape),)):
        raise ValueError(f"observations have shape {column.shape[1:]}, not their space's {shape}")
    return column.reshape(len(column), *shape)
