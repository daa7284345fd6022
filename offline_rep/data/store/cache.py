"""Builds each frame store once, and caches it.

A store is named by a hash of its content. A lookup file, named by a hash of the source, points to
it. A dataset that is copied, touched or saved in two formats therefore has only one store.
"""

import contextlib
import copy
import dataclasses
import errno
import hashlib
import itertools
import json
import shutil
from collections.abc import Callable, Generator, Iterable, Iterator
from pathlib import Path
from typing import Any

from offline_rep import __version__
from offline_rep.core.episode import Episode, EpisodeSource
from offline_rep.core.specs import ActionSpace
from offline_rep.data.dataset import Dataset
from offline_rep.data.store import frame_store
from offline_rep.data.validation import validate_episodes
from offline_rep.utils.errors import InputError
from offline_rep.utils.files import get_cache_directory, lock_for_creation, read_json, write_json
from offline_rep.utils.progress import show_progress

# By default, more raw frames than this are compressed. 500,000 Procgen frames take 6.1 GB.
MAX_RAW_BYTES = 8 * 10**9
# The limit for a source of unknown size, which is read this far into memory before it is written.
MAX_LOOKAHEAD_BYTES = 10**9

_DISK_FULL_ERRNOS = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


def get_file_stamps(paths: Iterable[Path]) -> list[Any]:
    """Returns JSON values that change with any of the files, even if its mtime is restored."""
    stats = {str(path.resolve()): path.stat() for path in paths}
    return [
        (path, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns) for path, stat in stats.items()
    ]


def open_cached_dataset(
    key: Any, read_source: Callable[[], EpisodeSource], compress: bool | None = None
) -> Dataset:
    """Returns a dataset from the cache, after building its store if necessary.

    Args:
        key: JSON values that change whenever the episodes might.
        read_source: Opens the episodes. It is called only on a cache miss.
        compress: Whether to compress the frames. By default, only if they exceed `MAX_RAW_BYTES`,
            or `MAX_LOOKAHEAD_BYTES` if the source has no `num_transitions`.

    Raises:
        InputError: If an episode is invalid, or the cache's disk is full.
    """
    versions = [__version__, frame_store.FORMAT_VERSION]
    digest = hashlib.sha256(json.dumps([key, compress, versions]).encode()).hexdigest()[:32]
    lookup_path = get_cache_directory() / "lookups" / f"{digest}.json"
    if dataset := _load_cached_dataset(lookup_path):
        return dataset
    with lock_for_creation(lookup_path, "build the frame store"):
        if dataset := _load_cached_dataset(lookup_path):  # The lock's last holder built it.
            return dataset
        _add_to_cache(read_source(), lookup_path, compress)
        if dataset := _load_cached_dataset(lookup_path):
            return dataset
    raise InputError(f"{get_cache_directory()} was cleared while a store was built. Try again.")


def _get_store_directory(name: str) -> Path:
    return get_cache_directory() / "stores" / name


def _load_cached_dataset(lookup_path: Path) -> Dataset | None:
    try:
        lookup = read_json(lookup_path)
    except FileNotFoundError, InputError:
        return None
    dataset = frame_store.open_store(_get_store_directory(lookup["store"]))
    if dataset is None:
        return None
    action_space = ActionSpace.from_json(lookup["action_space"])
    return dataclasses.replace(dataset, action_space=action_space, metadata=lookup["metadata"])


def _add_to_cache(source: EpisodeSource, lookup_path: Path, compress: bool | None) -> None:
    staging_directory = _get_store_directory(f".{lookup_path.stem}.partial")
    shutil.rmtree(staging_directory, ignore_errors=True)  # Left by a killed process.
    try:
        staging_directory.mkdir(parents=True)
        store_name = _build_store(staging_directory, source, compress)
        _publish_store(staging_directory, _get_store_directory(store_name))
        lookup = {
            "store": store_name,
            "action_space": source.action_space.to_json(),
            "metadata": dict(source.metadata),
        }
        write_json(lookup_path, lookup)
    except OSError as error:
        if error.errno not in _DISK_FULL_ERRNOS:
            raise
        raise InputError(
            f"Not enough disk space for the frame store in {get_cache_directory()}: "
            f"{error.strerror}. Free some space, or set OFFLINE_REP_CACHE to another disk."
        ) from None
    finally:
        shutil.rmtree(staging_directory, ignore_errors=True)


def _build_store(directory: Path, source: EpisodeSource, compress: bool | None) -> str:
    """Writes a store into `directory`, and returns the name that it has in the cache."""
    with contextlib.closing(_read_with_progress(source)) as stream:
        episodes: Iterator[Episode] = stream
        if compress is None:
            compress, episodes = _choose_compression(episodes, source.num_transitions)
        fingerprint = frame_store.write_store(directory, episodes, source.action_space, compress)
    return f"{fingerprint[:32]}-{'zstd' if compress else 'raw'}"


def _read_with_progress(source: EpisodeSource) -> Generator[Episode]:
    with show_progress("Storing frames", source.num_transitions, "transitions") as bar:
        for episode in validate_episodes(source):
            yield episode
            bar.update(len(episode))


def _choose_compression(
    episodes: Iterator[Episode], transition_count: int | None
) -> tuple[bool, Iterator[Episode]]:
    """Returns whether to compress, and an iterator that replaces the partly consumed `episodes`."""
    if transition_count is not None:
        first_episode = next(episodes)
        frame_bytes = sum(frames[0].nbytes for frames in first_episode.observations.values())
        compress = transition_count * frame_bytes > MAX_RAW_BYTES
        return compress, itertools.chain([first_episode], episodes)
    lookahead, byte_count = [], 0
    for episode in episodes:
        lookahead.append(copy.deepcopy(episode))  # The source may reuse its buffers.
        byte_count += sum(frames.nbytes for frames in episode.observations.values())
        if byte_count > MAX_LOOKAHEAD_BYTES:
            break
    # An exhausted list iterator frees the list, which `chain` alone would keep alive.
    return byte_count > MAX_LOOKAHEAD_BYTES, itertools.chain(iter(lookahead), episodes)


def _publish_store(staging_directory: Path, store_directory: Path) -> None:
    """Renames a new store, unless an intact one with the same content exists."""
    with lock_for_creation(store_directory, "build the frame store"):
        if frame_store.open_store(store_directory) is None:
            shutil.rmtree(store_directory, ignore_errors=True)
            staging_directory.rename(store_directory)
