"""Checked reads of files that may be damaged, shared by the importers."""

import contextlib
import math
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from more_itertools import peekable

from offline_rep.utils.errors import InputError

MAX_EPISODE_BYTES = 2 * 2**30

type LazyArray = np.ndarray | h5py.Dataset  # It may still be on disk.


@contextlib.contextmanager
def wrap_read_errors(origin: object) -> Iterator[None]:
    """Converts any exception to an `InputError` that names `origin`. The innermost use wins."""
    try:
        yield
    except InputError:
        raise
    except Exception as error:  # Parsers raise almost any type for damaged input.
        cause = str(getattr(error, "message", error)).partition("\n")[0] or type(error).__name__
        raise InputError(f"Cannot read {origin}: {cause.rstrip('.')}.") from error


def check_episode_size(byte_count: int) -> None:
    """Rejects a size over `MAX_EPISODE_BYTES`. Call it with the declared size, before decoding."""
    if byte_count > MAX_EPISODE_BYTES:
        raise ValueError(
            f"its decoded size is {byte_count / 2**30:,.1f} GiB, "
            f"and the limit for an episode is {MAX_EPISODE_BYTES / 2**30:g} GiB"
        )


def get_required(container: Any, *names: str) -> list[Any]:
    """Returns `container[name]` for each name, or raises a ValueError that lists those missing."""
    if missing := [name for name in names if name not in container]:
        raise ValueError(f"it lacks {', '.join(missing)}")
    return [container[name] for name in names]


def read_rows(array: LazyArray, start: int = 0, stop: int | None = None) -> np.ndarray:
    """Returns `array[start:stop]` in memory, after checking its size."""
    row_count = len(range(len(array))[start:stop])
    check_episode_size(row_count * math.prod(array.shape[1:]) * array.dtype.itemsize)
    return np.asarray(array[start:stop])


def read_scalars(name: str, array: LazyArray, length: int) -> np.ndarray:
    """Reads an array of shape [length] or [length, 1] as [length]."""
    if array.shape not in ((length,), (length, 1)):
        raise ValueError(f"{name} has shape {array.shape}, not ({length},)")
    return read_rows(array).reshape(length)


def read_booleans(name: str, array: LazyArray, length: int) -> np.ndarray:
    """Reads zeros and ones of any dtype as [length] bool."""
    values = read_scalars(name, array, length)
    if len(invalid_rows := np.flatnonzero((values != 0) & (values != 1))):
        row = invalid_rows[0]
        raise ValueError(f"{name} is {values[row]} in row {row}, not 0 or 1")
    return values.astype(bool)


def open_hdf5(path: Path) -> h5py.File:
    """Opens a file read-only and without a lock, which some cluster file systems do not support."""
    return h5py.File(path, "r", locking=False)


def require_nonempty[Item](items: Iterable[Item], origin: object) -> peekable[Item]:
    """Returns a peekable iterator over `items`, or raises an `InputError` if there are none."""
    iterator = peekable(items)
    if not iterator:
        raise InputError(f"{origin} holds no episodes.")
    return iterator
