"""Opens a dataset by its name or path."""

import dataclasses
import hashlib
import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from offline_rep.core.episode import Episode, EpisodeSource
from offline_rep.core.transitions import TransitionTable
from offline_rep.data.dataset import Dataset
from offline_rep.data.download import fetch_published_dataset, is_published
from offline_rep.data.options import RLDS_OPTION_NAMES, RldsFields
from offline_rep.data.rlds.directory import INFO_FILENAME, RldsDirectory
from offline_rep.data.store.cache import get_file_stamps, open_cached_dataset
from offline_rep.data.traces.trace import is_trace, list_built_in_traces, read_trace
from offline_rep.envs.options import ENVIRONMENT_OPTION_NAMES
from offline_rep.utils.checks import check_choice, check_integer
from offline_rep.utils.errors import InputError
from offline_rep.utils.files import PathLike


def open_source(name_or_path: PathLike, fields: RldsFields | None = None) -> EpisodeSource:
    """Streams a dataset's episodes, with no frame store. See `open_dataset` for the arguments."""
    fields = fields or RldsFields()
    return _read_episodes(_locate_dataset(name_or_path, fields), fields)


def open_dataset(
    name_or_path: PathLike,
    size: int | None = None,
    fields: RldsFields | None = None,
    *,
    compress: bool | None = None,
) -> Dataset:
    """Opens a dataset for sampling, and builds its frame store if the cache lacks it.

    Args:
        name_or_path: A built-in dataset, a published one, a trace file or an RLDS directory.
        size: The exact number of transitions to take: random episodes, the last one truncated.
        fields: What to read from an RLDS directory.
        compress: Whether to compress the frame store. By default it is compressed if the raw
            frames exceed 8 GB, or 1 GB for an RLDS directory that does not record its size.

    Raises:
        InputError: If the dataset is unknown or damaged, or has fewer than `size` transitions.
    """
    if size is not None:
        check_integer("dataset_size", size, 1)
    fields = fields or RldsFields()
    location = _locate_dataset(name_or_path, fields)
    cache_key: Any
    if isinstance(location, RldsDirectory):
        cache_key = [get_file_stamps(location.files), dataclasses.asdict(fields)]
    else:
        cache_key = hashlib.sha256(location.read_bytes()).hexdigest()

    def open_full_dataset() -> Dataset:
        return open_cached_dataset(cache_key, lambda: _read_episodes(location, fields), compress)

    if size is None:
        return open_full_dataset()

    def read_subset() -> EpisodeSource:
        if isinstance(location, RldsDirectory):
            dataset = open_full_dataset()
            episodes = map(dataset.get_episode, _choose_episodes(dataset.steps, size))
            source = EpisodeSource(episodes, dataset.action_space, dataset.metadata)
        else:
            trace = read_trace(location)
            source = trace.render(_choose_episodes(trace.steps, size))
        return dataclasses.replace(
            source, episodes=_limit_transitions(source.episodes, size), num_transitions=size
        )

    return open_cached_dataset([cache_key, size], read_subset, compress)


def _resolve_name(name: str) -> Path:
    path = Path(name).expanduser()
    if "/" in name and path.exists():
        return path
    if is_published(name):
        return fetch_published_dataset(name)
    built_in_traces = list_built_in_traces()
    if name in built_in_traces:
        if (path / INFO_FILENAME).exists():
            raise InputError(
                f"{name} is both a built-in dataset and a local directory. "
                f"Write ./{name} to open the directory."
            )
        return built_in_traces[name]
    if not (name and path.exists()):
        try:
            check_choice("dataset", name, [*built_in_traces, "gen_dgrl/SET/GAME"])
        except InputError as error:
            raise InputError(f"{error} No local directory or trace has that path either.") from None
    return path


def _locate_dataset(name_or_path: PathLike, fields: RldsFields) -> Path | RldsDirectory:
    """Returns the path of a trace file, or an RLDS directory."""
    name = os.fspath(name_or_path)
    path = _resolve_name(name)
    if not (path.is_file() and is_trace(path)):
        return RldsDirectory.find(path, fields.split)
    rlds_options = [
        option for option in RLDS_OPTION_NAMES if option not in ENVIRONMENT_OPTION_NAMES
    ]
    fields.reject_options(rlds_options, f"{name} is a trace, not RLDS")
    if fields != RldsFields():
        fields.check_environment(read_trace(path).metadata["environment"], name)
    return path


def _read_episodes(location: Path | RldsDirectory, fields: RldsFields) -> EpisodeSource:
    if isinstance(location, RldsDirectory):
        from offline_rep.data.rlds.reader import read_rlds  # It imports TensorFlow.

        return read_rlds(location, fields)
    return read_trace(location).render()


def check_dataset_size(size: int, transition_count: int) -> None:
    """Raises `InputError` unless a subset of `size` fits in `transition_count` transitions."""
    check_integer("dataset_size", size, 1)
    if size > transition_count:
        raise InputError(
            f"`dataset_size` is {size:,}, and there are {transition_count:,} transitions."
        )


def _choose_episodes(steps: TransitionTable, size: int) -> list[int]:
    """Returns the shortest prefix of a fixed shuffle of the episodes with `size` transitions."""
    check_dataset_size(size, len(steps))
    order = np.arange(len(steps.length))
    if size < len(steps):
        np.random.RandomState(0).shuffle(order)  # NumPy never changes this generator's stream.
    episode_count = np.searchsorted(np.cumsum(steps.length[order]), size) + 1
    return order[:episode_count].tolist()


def _limit_transitions(episodes: Iterable[Episode], size: int) -> Iterator[Episode]:
    remaining_count = size
    for episode in episodes:
        yield episode.truncate(remaining_count)
        remaining_count -= len(episode)
