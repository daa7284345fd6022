"""The side process: answers requests on standard input with Reverb's server and client.

No request blocks for more than a few seconds, and the process exits when its input closes. It
therefore never outlives its parent.
"""

import concurrent.futures
import contextlib
import os
import sys
from collections.abc import Iterator
from typing import Any

import numpy as np
import reverb
import tensorflow as tf
import tree
from messages import Message, read_message, write_message
from reverb import rate_limiters, selectors, structured_writer

POLL_SECONDS = 1


class RequestHandler:
    """Each public method is a command. It takes the request's arrays and header fields."""

    def __init__(self) -> None:
        self._server: Any = None
        self._streams: dict[tuple[str, str, int], Iterator[list[np.ndarray]]] = {}
        self._pending: dict[tuple[str, str, int], concurrent.futures.Future] = {}
        self._executor = concurrent.futures.ThreadPoolExecutor()

    def start_server(self, port: int, table_sizes: dict[str, int]) -> Message:
        tables = [
            reverb.Table(
                name, selectors.Uniform(), selectors.Fifo(), size, rate_limiters.MinSize(1)
            )
            for name, size in table_sizes.items()
        ]
        self._server = reverb.Server(tables, port)
        self._client = self._server.localhost_client()
        return {}, []

    def insert_windows(self, *columns: np.ndarray, table: str, length: int) -> Message:
        """Inserts each `length` consecutive rows as an item, with one row of the last column."""
        *frames, packed = structured_writer.create_reference_step([None] * len(columns))
        pattern = [*(column[-length:] for column in frames), packed[-length]]
        writer = self._client.structured_writer([structured_writer.create_config(pattern, table)])
        for row in zip(*columns, strict=True):
            writer.append(list(row))
        writer.end_episode()
        return {}, []

    def list_tables(self, address: str, timeout_seconds: int) -> Message:
        try:
            tables = reverb.Client(address).server_info(timeout_seconds)
        except (reverb.errors.ReverbError, RuntimeError):
            return {"tables": None}, []
        descriptions = {
            name: {"size": table.current_size, "paths": _list_paths(table.signature)}
            for name, table in tables.items()
        }
        return {"tables": descriptions}, []

    def sample_items(self, address: str, table: str, count: int, prefetch: bool) -> Message:
        """Returns no arrays if the items are not ready, since Reverb would block indefinitely."""
        key = (address, table, count)
        if key not in self._streams:
            self._streams[key] = _stream_items(*key)
        if key not in self._pending:
            self._pending[key] = self._executor.submit(next, self._streams[key])
        if not concurrent.futures.wait([self._pending[key]], POLL_SECONDS).done:
            return {}, []
        columns = self._pending.pop(key).result()
        if not prefetch:
            del self._streams[key]
        return {}, columns


def _list_paths(signature: Any) -> list[tuple] | None:
    return None if signature is None else [path for path, _ in tree.flatten_with_path(signature)]


def _stream_items(address: str, table: str, count: int) -> Iterator[list[np.ndarray]]:
    """Yields the lengths [count] of items, then their columns [count, T, ...], zero-padded."""
    (first_item,) = reverb.Client(address).sample(table, emit_timesteps=False)
    example = [np.asarray(column) for column in first_item.data]
    if count == 1:
        yield [np.array([len(example[0])]), *(_zero_strings(column[None]) for column in example)]
    samples = reverb.TrajectoryDataset(
        address,
        table,
        dtypes=tuple(tf.as_dtype(column.dtype) for column in example),
        shapes=tuple(tf.TensorShape([None, *column.shape[1:]]) for column in example),
        max_in_flight_samples_per_worker=2 * count,
    )
    items = samples.map(lambda sample: (tf.shape(sample.data[0])[0], *sample.data))
    batches = items.padded_batch(count, drop_remainder=True).prefetch(1)
    for columns in batches.as_numpy_iterator():
        yield list(map(_zero_strings, columns))


def _zero_strings(column: np.ndarray) -> np.ndarray:
    """Replaces a column of strings, which a message cannot hold, with zeros."""
    return column if column.dtype.kind in "biuf" else np.zeros(column.shape, np.uint8)


def main() -> None:
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # Keeps the libraries' output out of the replies.
    handler = RequestHandler()
    with contextlib.suppress(EOFError, BrokenPipeError):
        while True:
            request, arrays = read_message(sys.stdin.buffer)
            try:
                reply = getattr(handler, request.pop("command"))(*arrays, **request)
            except Exception as error:
                reply = {"error": str(error)}, []
            write_message(replies, *reply)
    os._exit(0)  # Threads may still be waiting for a server.


if __name__ == "__main__":
    main()
