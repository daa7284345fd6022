"""Reads the output of TF-Agents' TFRecordObserver, without importing TF-Agents.

Each TFRecord file holds one Example for each step, and has a `.spec` file beside it.
"""

import dataclasses
import itertools
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
import tensorflow as tf
import tree
from tensorflow.core.protobuf import struct_pb2

# TensorFlow has no public decoder for a StructuredValue, which is what a `.spec` file holds.
from tensorflow.python.saved_model import nested_structure_coder

from offline_rep.core.episode import FIRST_STEP, LAST_STEP, Episode, EpisodeSource
from offline_rep.data.importers.actions import ActionConverter
from offline_rep.data.importers.frames import is_same_frame, make_field_name, make_source
from offline_rep.data.importers.options import ImportOptions
from offline_rep.data.importers.reading import (
    check_episode_size,
    require_nonempty,
    wrap_read_errors,
)
from offline_rep.data.rlds.action_space import ActionComponent
from offline_rep.data.rlds.jpeg import contains_jpeg, decode_jpeg, is_jpeg

_RECORD_BATCH_SIZE = 32


class _Row(NamedTuple):
    """One record. `reward`, `discount` and `next_step_type` are the results of `action`."""

    step_type: int
    observation: dict[str, np.ndarray]
    action: list[np.ndarray]
    reward: float
    discount: float
    next_step_type: int
    next_observation: dict[str, np.ndarray]  # Empty in a Trajectory.


class _Feature(NamedTuple):
    key: str  # In the Example.
    spec: tf.TensorSpec


@dataclasses.dataclass(frozen=True)
class _RowSpec:
    """The content of a `.spec` file: for each field of `_Row`, its features by name."""

    fields: dict[str, dict[str, _Feature]]

    @classmethod
    def from_file(cls, path: Path) -> Self:
        with wrap_read_errors(path):
            if not path.is_file():
                raise ValueError("it is missing. TF-Agents writes one beside each TFRecord file")
            if (record := next(_read_records(path), None)) is None:
                raise ValueError("it is empty")
            proto = struct_pb2.StructuredValue.FromString(record)
            nest = nested_structure_coder.decode_proto(proto)
            leaves = [(tuple(map(str, key)), spec) for key, spec in tree.flatten_with_path(nest)]
            check_episode_size(
                sum(spec.shape.num_elements() * spec.dtype.size for _, spec in leaves)
            )
            fields = {
                field: {
                    make_field_name(key[len(prefix) :]): _Feature("/".join(key), spec)
                    for key, spec in leaves
                    if key[: len(prefix)] == prefix
                }
                for field, prefix in zip(_Row._fields, _get_field_prefixes(nest), strict=True)
            }
            if not all(fields[field] for field in fields if field != "next_observation"):
                raise ValueError("it describes neither a Trajectory nor a Transition")
            return cls(fields)

    @property
    def action_components(self) -> list[ActionComponent]:
        return [
            ActionComponent.from_bounds(
                spec.dtype.is_integer,
                tuple(spec.shape),
                getattr(spec, "minimum", -np.inf),  # Only a BoundedTensorSpec has bounds.
                getattr(spec, "maximum", np.inf),
            )
            for _, spec in self.fields["action"].values()
        ]

    @property
    def observation_keys(self) -> list[str]:
        return [feature.key for feature in self.fields["observation"].values()]

    def parse_record(self, record: bytes) -> _Row:
        example = tf.train.Example.FromString(record).features.feature
        row: dict[str, Any] = {
            field: {name: _decode_feature(example, feature) for name, feature in features.items()}
            for field, features in self.fields.items()
        }
        row["action"] = list(row["action"].values())
        for field in ("step_type", "reward", "discount", "next_step_type"):
            values = list(row[field].values())
            if len(values) != 1 or values[0].size != 1 or not np.isfinite(values[0]):
                raise ValueError(f"its {field} is not a finite scalar")
            row[field] = values[0].item()
        return _Row(**row)


def get_spec_path(path: Path) -> Path:
    """Returns the path of the spec that belongs to the TFRecord file at `path`."""
    return path.with_name(f"{path.name}.spec")


def read_dataset(source: Path, paths: Sequence[Path], options: ImportOptions) -> EpisodeSource:
    """Streams episodes without joining files, which different actors may have written."""
    spec, *other_specs = (_RowSpec.from_file(get_spec_path(path)) for path in paths)
    for path, other_spec in zip(paths[1:], other_specs, strict=True):
        if other_spec != spec:
            raise ValueError(f"{path.name} and {paths[0].name} have different specs")
    converter = ActionConverter(spec.action_components, options)
    lossy_images = False
    for path in paths:
        with wrap_read_errors(path):
            first_record = require_nonempty(_read_records(path), path).peek()
            lossy_images |= contains_jpeg(first_record, spec.observation_keys)
    episodes: Iterator[Episode] = itertools.chain.from_iterable(
        _read_episodes(path, spec, converter, options.final_row) for path in paths
    )
    episodes = require_nonempty(episodes, source)
    return make_source(episodes, converter.action_space, options, lossy_images=lossy_images)


def _read_records(path: Path) -> Iterator[bytes]:
    try:
        for records in tf.data.TFRecordDataset(str(path)).batch(_RECORD_BATCH_SIZE):
            yield from records.numpy()
    except tf.errors.DataLossError:
        raise ValueError("it is damaged or truncated") from None


def _get_field_prefixes(nest: Any) -> list[tuple[str, ...]]:
    """Returns the path of each field of `_Row` within a Trajectory or a Transition."""
    is_transition = isinstance(nest, Sequence) and len(nest) == 3
    if not is_transition:
        return [(field,) for field in _Row._fields]
    # A Transition may also be a plain tuple.
    time_step, action_step, next_time_step = getattr(nest, "_fields", ("0", "1", "2"))
    return [
        (time_step, "step_type"),
        (time_step, "observation"),
        (action_step, "action"),
        *((next_time_step, name) for name in ("reward", "discount", "step_type", "observation")),
    ]


def _decode_feature(example: Mapping[str, tf.train.Feature], feature: _Feature) -> np.ndarray:
    key, spec = feature
    if key not in example:
        raise ValueError(f"it lacks {key}")
    stored, dtype, shape = example[key], spec.dtype.as_numpy_dtype, tuple(spec.shape)
    if stored.HasField("bytes_list"):
        [payload] = stored.bytes_list.value
        if len(shape) == 3 and is_jpeg(payload):
            return decode_jpeg(payload, shape)
        return np.frombuffer(payload, dtype).reshape(shape)
    return np.array(stored.float_list.value or stored.int64_list.value, dtype).reshape(shape)


def _read_episodes(
    path: Path, spec: _RowSpec, converter: ActionConverter, final_row: str | None
) -> Iterator[Episode]:
    for start, episode_rows in _group_rows(path, spec):
        origin = f"{path}, episode at record {start}"
        with wrap_read_errors(origin):
            rows, last_frame = _split_final_row(episode_rows, final_row)
            if not rows:
                continue
            frames = [row.observation for row in rows] + ([last_frame] if last_frame else [])
            actions = [np.stack(item) for item in zip(*(row.action for row in rows), strict=True)]
            yield Episode(
                {name: np.stack([frame[name] for frame in frames]) for name in frames[0]},
                converter.convert_actions(actions, len(rows)),
                np.array([row.reward for row in rows], np.float32),
                terminated=rows[-1].discount == 0,
                origin=origin,
            )


def _split_final_row(
    rows: Sequence[_Row], final_row: str | None
) -> tuple[Sequence[_Row], dict[str, np.ndarray]]:
    """Returns the rows that are transitions, and the last frame, which is empty if unknown."""
    final = rows[-1]
    if final.step_type != LAST_STEP:
        is_dummy = final_row == "dummy" and final.next_step_type == LAST_STEP
        return rows, {} if is_dummy else final.next_observation
    match final_row:
        case "step":  # The observation after a LAST row is a dummy, or starts another episode.
            return rows, {}
        case "dummy":
            return rows[:-1], {}
        case None:
            _check_final_row_is_padding(rows)
    return rows[:-1], final.observation


def _check_final_row_is_padding(rows: Sequence[_Row]) -> None:
    """Drivers store only a frame in a LAST row, but converters from D4RL store a transition."""
    is_terminal = len(rows) > 1 and rows[-2].discount != 0 and rows[-1].discount == 0
    if rows[-1].reward != 0 or is_terminal:
        raise ValueError(
            "its LAST row has a reward or a terminal discount. Pass `final_row='step'` to keep "
            "such rows as transitions, or `final_row='observation'` to keep only their frames"
        )


def _group_rows(path: Path, spec: _RowSpec) -> Iterator[tuple[int, list[_Row]]]:
    """Yields the index of each episode's first record, and its rows."""
    start, rows = 0, list[_Row]()
    with wrap_read_errors(path):
        for index, record in enumerate(_read_records(path)):
            with wrap_read_errors(f"{path}, record {index}"):
                row = spec.parse_record(record)
                if rows and not _is_same_episode(rows[-1], row):
                    yield start, rows
                    start, rows = index, []
                rows.append(row)
                frame_bytes = sum(value.nbytes for value in row.observation.values())
                check_episode_size(len(rows) * frame_bytes)
    yield start, rows


def _is_same_episode(previous: _Row, row: _Row) -> bool:
    return (
        previous.step_type != LAST_STEP
        and row.step_type == previous.next_step_type != FIRST_STEP
        # A zero discount in mid-episode, as for a lost life, also stops bootstrapping.
        and (previous.discount != 0 or row.step_type == LAST_STEP)
        and is_same_frame(previous.next_observation, row.observation)
    )
