"""Loads a dataset into a Reverb server, so that many runs share one copy of it.

Each transition starts one item: `window` + 1 frames, and a float vector of the other columns.
"""

import json
import socket
from typing import Any

import numpy as np
import tqdm

from offline_rep.core.batch import Batch, SequenceSpec
from offline_rep.data.batch_source import summarize_dataset
from offline_rep.data.dataset import Dataset
from offline_rep.data.holdout import split_held_out
from offline_rep.data.reverb.process import SideProcess
from offline_rep.data.sampler import gather_sequences
from offline_rep.utils.checks import check_integer
from offline_rep.utils.errors import InputError
from offline_rep.utils.progress import show_progress

PROTOCOL_VERSION = 1
TRAIN_TABLE, HELD_OUT_TABLE, DESCRIPTION_TABLE = "train", "held_out", "description"
STEP_COLUMNS = ("action", "reward", "discount", "valid", "observed", "level")


class ReverbServer(SideProcess):
    """A running server on `port`. Call `wait()` to block on it, or `stop()`."""

    def __init__(self, port: int, table_sizes: dict[str, int]):
        super().__init__()
        self.port = port
        self.send_request("start_server", port=port, table_sizes=table_sizes)


def serve(dataset: Dataset, port: int, window: int = 5) -> ReverbServer:
    """Starts a Reverb server, and loads a dataset into it.

    Reverb listens on every network interface, and has no authentication.

    Args:
        dataset: The dataset to serve.
        port: A free port.
        window: The maximum number of transitions in a client's windows.

    Returns:
        The running server. Call its `wait` or `stop`.

    Raises:
        InputError: If `port` is in use, or Reverb cannot be installed.
    """
    check_integer("port", port, 1, 65_535)
    check_integer("window", window, 1, 100)
    try:
        # Reverb would bind to a port that another server uses, and clients would reach either.
        socket.create_server(("", port)).close()
    except OSError as error:
        raise InputError(f"Cannot listen on port {port}: {error.strerror}.") from None
    training_data, held_out = split_held_out(dataset)
    splits = {TRAIN_TABLE: training_data} | ({HELD_OUT_TABLE: held_out} if held_out else {})
    table_sizes = {table: len(split.steps) for table, split in splits.items()}
    server = ReverbServer(port, table_sizes | {DESCRIPTION_TABLE: 1})
    with show_progress("Loading Reverb", len(dataset.steps), "transitions") as bar:
        for table, split in splits.items():
            _insert_episodes(server, table, split, window, bar)
    description = {
        "summary": summarize_dataset(dataset),
        "format_version": PROTOCOL_VERSION,
        "spec": dataset.spec.to_json(),
        "metadata": dict(dataset.metadata),
        "fingerprint": dataset.fingerprint,
        "levels": dataset.steps.known_levels,
        "window": window,
        "tables": list(splits),
    }
    # The description is inserted last, so that no client trains on a partial dataset.
    json_bytes = np.frombuffer(json.dumps(description).encode(), np.uint8)
    server.send_request("insert_windows", json_bytes[None], table=DESCRIPTION_TABLE, length=1)
    return server


def _insert_episodes(
    server: ReverbServer, table: str, dataset: Dataset, window: int, bar: tqdm.tqdm
) -> None:
    steps = dataset.steps
    for index, (start, length) in enumerate(zip(steps.first_step, steps.length, strict=True)):
        observations = dataset.get_episode(index).observations
        rows = start + np.arange(length)
        packed = _pack_steps(gather_sequences(dataset, rows, SequenceSpec(window, offsets=())))
        # Repeating the last frame lets the episode's last transitions start windows too.
        columns = [
            column.take(np.arange(length + window), axis=0, mode="clip")
            for column in (*(observations[name] for name in sorted(observations)), packed)
        ]
        server.send_request("insert_windows", *columns, table=table, length=window + 1)
        bar.update(length)


def _pack_steps(batch: Batch) -> np.ndarray:
    """Concatenates the `STEP_COLUMNS` of `batch` into float32 [B, D]."""
    columns = [getattr(batch, name) for name in STEP_COLUMNS]
    return np.concatenate(
        [column.reshape(len(column), -1) for column in columns], axis=1, dtype=np.float32
    )


def unpack_steps(packed: np.ndarray, window: int, action_width: int, length: int) -> dict[str, Any]:
    """Inverts `_pack_steps` for `window` transitions, and keeps the first `length` of them."""
    widths = [window * action_width, window, window, window, window + 1]
    action, reward, discount, valid, observed, level = np.hsplit(packed, np.cumsum(widths))
    return {
        "action": action.reshape(-1, window, action_width)[:, :length],
        "reward": reward[:, :length],
        "discount": discount[:, :length],
        "valid": valid[:, :length],
        "observed": observed[:, : length + 1],
        "level": level[:, 0].astype(np.int32),
    }
