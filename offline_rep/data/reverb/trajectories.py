"""Batches for `Agent.update_step` from a user's Reverb table of TF-Agents trajectories."""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf
import tree

from offline_rep.core.episode import FIRST_STEP, LAST_STEP
from offline_rep.core.sampling_strategies import MAX_BATCH_SIZE
from offline_rep.data.prefetch import BatchPrefetcher
from offline_rep.data.reverb.client import ReverbClient
from offline_rep.utils.checks import check_choice, check_integer
from offline_rep.utils.errors import InputError

# Bounds the correlation within a batch when items are long, such as complete episodes.
_WINDOWS_PER_ITEM = 16


class Trajectory(NamedTuple):
    """The fields of TF-Agents' `Trajectory`, each [B, T, ...]. TF-Agents need not be installed."""

    step_type: Any
    observation: Any
    action: Any
    policy_info: Any
    next_step_type: Any
    reward: Any
    discount: Any


def sample_reverb_batches(
    address: str,
    table: str,
    batch_size: int = 256,
    num_steps: int = 2,
    data_spec: Any = None,
    timeout_seconds: float = 60.0,
) -> tf.data.Iterator:
    """Returns an endless iterator of trajectories, [batch_size, num_steps, ...].

    Args:
        address: The server's HOST:PORT.
        table: A table whose items are consecutive TF-Agents `Trajectory` rows: windows of at least
            `num_steps` rows, or complete episodes.
        batch_size: The number of windows in each batch.
        num_steps: The rows per window. An agent needs `agent.window().length + 1`.
        data_spec: A `Trajectory` with the rows' structure. It is needed only if the table has no
            signature and the rows have nested fields or a `policy_info`.
        timeout_seconds: How long to wait for a batch from an empty or rate-limited table.

    Raises:
        InputError: If the server does not answer, or the table holds no such trajectories.
    """
    check_integer("batch_size", batch_size, 1, MAX_BATCH_SIZE)
    check_integer("num_steps", num_steps, 2)
    client = ReverbClient(address)
    tables = client.list_tables()
    check_choice("table", table, tables)
    paths = tables[table]["paths"]
    if data_spec is not None:
        paths = [path for path, _ in tree.flatten_with_path(data_spec)]
    paths = paths or [[name] for name in Trajectory._fields if name != "policy_info"]
    if {path[0] for path in paths} | {"policy_info"} != set(Trajectory._fields):
        raise InputError(f"The table {table!r} must hold a Trajectory, not the columns {paths}.")

    def sample_items(count: int) -> list[np.ndarray]:
        columns = client.sample_items(table, count, timeout_seconds)
        if len(columns) - 1 != len(paths):
            raise InputError(
                f"The items of the table {table!r} have {len(columns) - 1} columns, not "
                f"{len(paths)}. Describe them with `data_spec`, or give the table a signature."
            )
        return columns

    step_type_index = [path[0] for path in paths].index("step_type")
    batches = _batch_windows(sample_items, step_type_index, batch_size, num_steps)
    return BatchPrefetcher(lambda _: _pack_trajectory(paths, next(batches))).iterator


def _batch_windows(
    sample_items: Callable[[int], list[np.ndarray]],
    step_type_index: int,
    batch_size: int,
    num_steps: int,
) -> Iterator[list[np.ndarray]]:
    """Yields columns [batch_size, num_steps, ...], in which every window is equally likely."""
    generator = np.random.default_rng()
    max_item_length = int(sample_items(1)[0][0])
    windows_per_item = np.clip(max_item_length - num_steps + 1, 1, _WINDOWS_PER_ITEM)
    item_count = math.ceil(batch_size / windows_per_item)
    backlog: list[np.ndarray] = []
    while True:
        lengths, *columns = sample_items(item_count)
        max_item_length = max(max_item_length, lengths.max())
        window_counts = _count_windows(lengths, columns[step_type_index], num_steps)
        is_window = np.arange(window_counts.max()) < window_counts[:, None]
        is_sampled = generator.random(is_window.shape) < _WINDOWS_PER_ITEM / max_item_length
        items, starts = generator.permutation(np.argwhere(is_window & is_sampled)).T[..., None]
        rows = np.minimum(starts + np.arange(num_steps), lengths[items] - 1)
        windows = [column[items, rows] for column in columns]
        backlog = [*map(np.concatenate, zip(backlog, windows, strict=True))] if backlog else windows
        while len(backlog[0]) >= batch_size:
            yield [column[:batch_size] for column in backlog]
            backlog = [column[batch_size:] for column in backlog]


def _count_windows(lengths: np.ndarray, step_type: np.ndarray, num_steps: int) -> np.ndarray:
    """Returns each item's window count. In a complete episode, every transition starts a window."""
    final_step_type = step_type[np.arange(len(lengths)), lengths - 1]
    is_episode = (step_type[:, 0] == FIRST_STEP) & (final_step_type == LAST_STEP)
    counts = np.where(is_episode & (lengths != num_steps), lengths - 1, lengths - num_steps + 1)
    if counts.min() < 1:
        raise InputError(
            f"num_steps is {num_steps}, but the table has items of {lengths[counts.argmin()]} rows."
        )
    return counts


def _pack_trajectory(paths: Sequence[Sequence[Any]], columns: Sequence[np.ndarray]) -> Trajectory:
    """Groups `columns` by field. A nested field becomes a flat dictionary with keys like 'a/b'."""
    fields: dict[str, Any] = {"policy_info": {}}
    for (name, *keys), column in zip(paths, columns, strict=True):
        if keys:
            fields.setdefault(name, {})["/".join(map(str, keys))] = column
        else:
            fields[name] = column
    return Trajectory(**fields)
