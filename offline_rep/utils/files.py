"""Atomic writes, file locks, and JSON and NumPy file I/O."""

import contextlib
import json
import logging
import os
import shutil
import zipfile
import zlib
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from typing import IO, Any

import filelock
import numpy as np

from offline_rep.utils.errors import InputError

PathLike = str | os.PathLike[str]

# absl's logging functions would install a handler on the user's root logger.
_logger = logging.getLogger(__name__)


def get_cache_directory() -> Path:
    """Returns the directory for files that can be rebuilt, which is safe to delete."""
    return Path(os.environ.get("OFFLINE_REP_CACHE", "~/.cache/offline_rep")).expanduser()


@contextlib.contextmanager
def write_atomically(path: Path) -> Iterator[IO[bytes]]:
    """Yields a temporary binary file, which replaces `path` if the block succeeds."""
    partial_path = path.with_name(f".{path.name}.{os.getpid()}.partial")
    try:
        with partial_path.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial_path.replace(path)
    finally:
        partial_path.unlink(missing_ok=True)


def _delete_partial_files(directory: Path, name_pattern: str) -> None:
    """Deletes the temporary files of processes that were killed in `write_atomically`."""
    for partial_path in directory.glob(f".{name_pattern}.[0-9]*.partial"):
        partial_path.unlink()


@contextlib.contextmanager
def lock_for_creation(path: Path, task: str) -> Iterator[None]:
    """Blocks until no other process is creating `path`, so check inside whether it now exists.

    Args:
        path: The file or directory to create.
        task: Completes the message "Waiting for another process to ...".
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    lock = filelock.FileLock(path.with_suffix(".lock"))
    try:
        acquired_lock = lock.acquire(timeout=1)
    except filelock.Timeout:
        _logger.warning("Waiting for another process to %s.", task)
        acquired_lock = lock.acquire()
    with acquired_lock:
        _delete_partial_files(path.parent, path.name)
        yield


@contextlib.contextmanager
def lock_output_directory(manifest_path: Path, parameter: str) -> Iterator[None]:
    """Creates and locks the directory of `manifest_path`, which the user set with `parameter`.

    Raises:
        InputError: If the directory has files but no manifest, or another process has locked it.
    """
    directory = manifest_path.parent
    directory.mkdir(parents=True, exist_ok=True)
    if not manifest_path.exists() and any(directory.glob("[!.]*")):
        raise InputError(f"{directory} holds other files. Choose a new or empty `{parameter}`.")
    with _lock_without_waiting(directory / ".lock", directory):
        _delete_partial_files(directory, "*")
        yield


@contextlib.contextmanager
def _lock_without_waiting(lock_path: Path, guarded_path: Path) -> Iterator[None]:
    try:
        acquired_lock = filelock.FileLock(lock_path).acquire(blocking=False)
    except filelock.Timeout:
        raise InputError(f"Another process is using {guarded_path}.") from None
    with acquired_lock:
        yield


@contextlib.contextmanager
def create_directory_atomically(path: Path) -> Iterator[Path]:
    """Yields an empty temporary directory, which is renamed to `path` if the block succeeds.

    Raises:
        InputError: If `path` is a file or a non-empty directory, or another process is creating it.
    """
    path = path.resolve()
    if path.exists() and (path.is_file() or any(path.iterdir())):
        raise InputError(f"{path} already exists. Choose a new or empty directory.")
    staging_directory = path.with_name(f".{path.name}.partial")
    staging_directory.mkdir(parents=True, exist_ok=True)
    content_directory = staging_directory / "files"
    with _lock_without_waiting(staging_directory / "lock", path):
        try:
            shutil.rmtree(content_directory, ignore_errors=True)  # Left by a killed process.
            content_directory.mkdir()
            yield content_directory
            content_directory.replace(path)
        finally:
            shutil.rmtree(staging_directory)


def save_arrays(path: Path, arrays: Mapping[str, Any], compress: bool = False) -> None:
    """Writes an .npz file atomically."""
    with write_atomically(path) as file:
        (np.savez_compressed if compress else np.savez)(file, **arrays)


def load_arrays(path: Path, names: Collection[str] = ()) -> dict[str, np.ndarray]:
    """Reads the arrays with these `names` from an .npz file, or by default all of them."""
    try:
        with np.lib.npyio.NpzFile(path) as archive:  # type: ignore[arg-type]
            return {name: archive[name] for name in names or archive}
    except (zipfile.BadZipFile, zlib.error, ValueError, EOFError) as error:
        raise InputError(f"{path} is damaged: {error}.") from None


def write_json(path: Path, content: Mapping[str, Any]) -> None:
    """Writes a JSON object atomically."""
    with write_atomically(path) as file:
        file.write(json.dumps(content, indent=1).encode() + b"\n")


def read_json(path: Path) -> dict[str, Any]:
    """Reads a JSON object, and raises `InputError` if the file holds anything else."""
    try:
        content = json.loads(path.read_bytes())
    except ValueError as error:
        raise InputError(f"{path} is damaged: {error}.") from None
    if not isinstance(content, dict):
        raise InputError(f"{path} is damaged: it should hold a JSON object.")
    return content


def check_format_version(path: Path, content: Mapping[str, Any], latest_version: int) -> None:
    """Rejects `content`, read from `path`, unless its version is from 1 to `latest_version`."""
    if (version := content.get("format_version")) not in range(1, latest_version + 1):
        raise InputError(
            f"{path} has format version {version}, and this release reads up to version "
            f"{latest_version}. Upgrade offline_rep."
        )
