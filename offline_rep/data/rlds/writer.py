"""Writes episodes as an RLDS dataset that `tfds.builder_from_directory` can open."""

import contextlib
import itertools
import os
import zlib
from collections.abc import Iterator, Mapping
from concurrent.futures import Executor, ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf
import tensorflow_datasets as tfds

from offline_rep.core.episode import Episode, EpisodeSource
from offline_rep.core.specs import DEFAULT_FIELD, ActionSpace
from offline_rep.data.rlds.directory import (
    DEFAULT_SHARD_TEMPLATE,
    FEATURES_FILENAME,
    FORMAT_VERSION,
    HAS_LAST_OBSERVATION,
    INFO_FILENAME,
    METADATA_FILENAME,
    NATIVE_DATASET_NAME,
    format_shard_name,
)
from offline_rep.data.rlds.png import COLOR_TYPES, encode_png
from offline_rep.data.store.compression import NUM_THREADS
from offline_rep.data.validation import describe_episode, validate_episodes
from offline_rep.utils.errors import InputError
from offline_rep.utils.files import PathLike, create_directory_atomically, write_json
from offline_rep.utils.progress import show_progress

SHARD_BYTES = 2**28
_MAX_RECORD_BYTES = 2_000_000_000  # A protocol buffer must be under 2 GiB.
_MAX_VARINT_BYTES = 10
_FRAMES_PER_TASK = 16

type _Columns = dict[tuple[str, ...], np.ndarray]  # Arrays [rows, ...], by path within a step.


def write_rlds(source: EpisodeSource, output: PathLike) -> None:
    """Validates and writes one episode at a time.

    Args:
        source: The episodes, with their action space and metadata.
        output: A new or empty directory, which is filled atomically.

    Raises:
        InputError: If an episode is invalid, `output` is not empty, or writing fails.
    """
    num_transitions = 0
    with (
        create_directory_atomically(Path(output).expanduser()) as directory,
        contextlib.closing(_ShardWriter(directory)) as shard_writer,
        ThreadPoolExecutor(NUM_THREADS) as executor,
        show_progress("Writing", source.num_transitions, "transitions") as bar,
    ):
        for index, episode in enumerate(validate_episodes(source)):
            columns = _to_columns(episode, source.action_space)
            label = describe_episode(episode, index)
            record = _serialize_episode(episode, columns, executor, label)
            with _wrap_write_errors(f"{label}: could not write it to {output}"):
                shard_writer.write(record)
            num_transitions += len(episode)
            bar.update(len(episode))
        metadata = {
            **source.metadata,
            "action_space": source.action_space.to_json(),
            "num_transitions": num_transitions,
            "format_version": FORMAT_VERSION,
        }
        with _wrap_write_errors(f"{label}: could not finish {output} after it"):
            write_json(directory / METADATA_FILENAME, metadata)
            write_json(directory / FEATURES_FILENAME, _describe_features(columns))
            write_json(directory / INFO_FILENAME, shard_writer.finalize_shards())


@contextlib.contextmanager
def _wrap_write_errors(prefix: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(f"{prefix}: {error.strerror}.") from None
    except tf.errors.OpError as error:  # Its message is "PATH; REASON".
        raise InputError(f"{prefix}: {error.message.rpartition('; ')[2]}.") from None


def _to_columns(episode: Episode, action_space: ActionSpace) -> _Columns:
    """Returns the RLDS steps, whose final row holds the last observation and zero padding.

    If the last observation is unknown, a terminated episode ends with a row of zeros. A truncated
    episode then ends with its last transition, since other readers would bootstrap from the zeros.
    """
    row_count = len(episode) + 1 if episode.terminated else episode.num_frames
    discount = np.ones(len(episode), np.float32)
    discount[-1] = not episode.terminated
    is_last = np.arange(row_count) == row_count - 1
    columns: _Columns = {
        ("reward",): episode.rewards,
        ("discount",): discount,
        ("is_first",): np.arange(row_count) == 0,
        ("is_last",): is_last,
        ("is_terminal",): is_last & episode.terminated,
    }
    continuous, discrete = np.split(episode.actions, [action_space.num_continuous], axis=1)
    discrete = (discrete[:, 0] if len(action_space.branches) == 1 else discrete).astype(np.int64)
    if action_space.kind == "hybrid":
        columns["action", "continuous"], columns["action", "discrete"] = continuous, discrete
    else:
        columns["action",] = discrete if action_space.branches else continuous
    is_nested = list(episode.observations) != [DEFAULT_FIELD]
    for name, frames in episode.observations.items():
        columns[("observation", name) if is_nested else ("observation",)] = frames
    return {path: _pad_rows(column, row_count) for path, column in columns.items()}


def _pad_rows(column: np.ndarray, row_count: int) -> np.ndarray:
    padding = np.zeros((row_count - len(column), *column.shape[1:]), column.dtype)
    return np.concatenate([column, padding]) if len(padding) else column


def _choose_encoding(column: np.ndarray) -> str:
    if column.dtype == np.uint8 and column.ndim == 4 and column.shape[-1] in COLOR_TYPES:
        return "png"
    # An Example's numeric lists would round float64, and use two bytes for half of all uint8s.
    return "zlib" if column.dtype.name in ("uint8", "float16", "float64") else "none"


def _serialize_episode(
    episode: Episode, columns: _Columns, executor: Executor, label: str
) -> bytes:
    example = tf.train.Example()
    features = example.features.feature
    features["level"].int64_list.value.append(episode.level)
    features[HAS_LAST_OBSERVATION].int64_list.value.append(int(episode.num_frames > len(episode)))
    byte_count = 0
    for path, column in columns.items():
        feature = features["/".join(("steps", *path))]
        if (encoding := _choose_encoding(column)) != "none":
            chunks = np.split(column, range(_FRAMES_PER_TASK, len(column), _FRAMES_PER_TASK))
            encode = encode_png if encoding == "png" else _encode_zlib
            payloads = list(itertools.chain.from_iterable(executor.map(encode, chunks)))
            feature.bytes_list.value.extend(payloads)
            byte_count += sum(map(len, payloads))
        elif column.dtype == np.float32:
            feature.float_list.value.extend(column.ravel().tolist())
            byte_count += column.nbytes
        else:
            feature.int64_list.value.extend(column.astype(np.int64).ravel().tolist())
            byte_count += _MAX_VARINT_BYTES * column.size
    if byte_count > _MAX_RECORD_BYTES:
        raise InputError(f"{label}: it exceeds 2 GB, the limit for an RLDS record.")
    return example.SerializeToString(deterministic=True)


def _encode_zlib(rows: np.ndarray) -> list[bytes]:
    return [zlib.compress(row, 1) for row in rows]


def _describe_features(columns: _Columns) -> Mapping[str, Any]:
    """Returns the content of features.json."""
    step: dict[str, Any] = {}
    for (*parents, name), column in columns.items():
        parent = step.setdefault(parents[0], {}) if parents else step
        shape, dtype, encoding = column.shape[1:], column.dtype.type, _choose_encoding(column)
        if encoding == "png":
            parent[name] = tfds.features.Image(shape=shape, dtype=dtype, encoding_format="png")
        else:
            parent[name] = tfds.features.Tensor(shape=shape, dtype=dtype, encoding=encoding)
    episode = {
        "steps": tfds.features.Dataset(step),
        "level": np.int64,
        HAS_LAST_OBSERVATION: np.bool_,
    }
    return tfds.features.FeaturesDict(episode).to_json()


class _ShardWriter:
    """Writes TFRecord files of about `SHARD_BYTES`, named by index until their count is known."""

    def __init__(self, directory: Path):
        self._directory = directory
        self._writer: tf.io.TFRecordWriter | None = None
        self._record_counts: list[int] = []
        self._byte_counts: list[int] = []

    def write(self, record: bytes) -> None:
        if self._writer is None or self._byte_counts[-1] >= SHARD_BYTES:
            self.close()
            path = self._directory / str(len(self._record_counts))
            self._writer = tf.io.TFRecordWriter(str(path))
            self._record_counts.append(0)
            self._byte_counts.append(0)
        self._writer.write(record)
        self._writer.flush()
        self._record_counts[-1] += 1
        self._byte_counts[-1] += len(record)

    def close(self) -> None:
        if self._writer is not None:
            # Each record was flushed, so this can only repeat an error that `write` has raised.
            with contextlib.suppress(tf.errors.OpError):
                self._writer.close()
            self._writer = None

    def finalize_shards(self) -> dict[str, Any]:
        """Gives the shards their TFDS names, and returns the content of dataset_info.json."""
        self.close()
        shard_count = len(self._record_counts)
        for index in range(shard_count):
            name = format_shard_name(
                DEFAULT_SHARD_TEMPLATE, NATIVE_DATASET_NAME, "train", index, shard_count
            )
            with (self._directory / str(index)).rename(self._directory / name).open("rb") as file:
                os.fsync(file.fileno())
        split = {
            "name": "train",
            "filepathTemplate": DEFAULT_SHARD_TEMPLATE,
            "numBytes": str(sum(self._byte_counts)),
            "shardLengths": [str(count) for count in self._record_counts],
        }
        return {
            "name": NATIVE_DATASET_NAME,
            "version": "1.0.0",
            "fileFormat": "tfrecord",
            "splits": [split],
        }
