"""Reads a local RLDS dataset as a stream of episodes.

TFDS only decodes the records. Its builders would treat paths as glob patterns or URLs, interleave
the shards, and not report which shard is damaged.
"""

import contextlib
import dataclasses
import logging
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np
import tensorflow as tf
import tensorflow_datasets as tfds

from offline_rep.core.episode import Episode, EpisodeSource
from offline_rep.core.specs import ActionSpace
from offline_rep.core.transitions import TransitionTable
from offline_rep.data.options import RldsFields
from offline_rep.data.rlds.action_space import check_action_range, infer_action_space
from offline_rep.data.rlds.directory import (
    FEATURES_FILENAME,
    HAS_LAST_OBSERVATION,
    INFO_FILENAME,
    RldsDirectory,
)
from offline_rep.data.rlds.jpeg import contains_jpeg
from offline_rep.data.rlds.schema import STEP_PREFIX, Schema
from offline_rep.data.validation import standardize_fields
from offline_rep.envs.base import Environment
from offline_rep.utils.errors import InputError

type _Arrays = Mapping[str, np.ndarray]


def read_rlds(directory: RldsDirectory, fields: RldsFields) -> EpisodeSource:
    """Streams the episodes of a split in their stored order.

    Raises:
        InputError: If `fields` does not fit the dataset or, on iteration, a record is invalid.
    """
    metadata = directory.read_native_metadata()
    num_transitions = metadata.pop("num_transitions", None)
    environment = None
    if metadata.get("environment"):
        fields.check_environment(metadata["environment"], directory.path)
    elif environment := fields.environment:
        metadata["environment"] = environment.to_json()
    with _prefix_errors(directory.path):
        schema = Schema.from_file(directory.path / FEATURES_FILENAME, fields)
        action_space = _choose_action_space(metadata.pop("action_space", None), schema, fields)
        if HAS_LAST_OBSERVATION in schema.features:
            fields.reject_options(["final_row"], "it records what each final row holds")
        if environment and len(schema.observation_keys) > len(environment.spec.observation):
            raise InputError(
                f"it has the observation fields {', '.join(schema.observation_keys)}, which is "
                f"more than {fields.env} has. Choose among them with `observation_fields`."
            )
    _, first_record = next(_read_records(directory))
    if contains_jpeg(first_record.numpy(), schema.image_keys):
        metadata["lossy_images"] = True
    # TFDS's D4RL builders append zeros, or the last observation of the whole file.
    final_row = fields.final_row or ("dummy" if directory.name.startswith("d4rl") else None)
    episodes = _read_episodes(directory, schema, action_space, final_row, environment)
    return EpisodeSource(episodes, action_space, metadata, num_transitions)


@contextlib.contextmanager
def _prefix_errors(origin: object) -> Iterator[None]:
    try:
        yield
    except tf.errors.OpError as error:
        raise InputError(f"{origin} does not match its features: {_get_cause(error)}") from None
    except ValueError as error:
        raise InputError(f"{origin}: {str(error).rstrip('.')}.") from None


def _get_cause(error: tf.errors.OpError) -> str:
    """Returns the error's message without the graph's stack traces and node names."""
    lines = [line for line in error.message.splitlines() if line.strip() and "[[" not in line[:8]]
    return lines[-1].rpartition("}} ")[2].strip()


def _choose_action_space(
    stored: Mapping[str, Any] | None, schema: Schema, fields: RldsFields
) -> ActionSpace:
    if stored and not fields.overrides_action_space and fields.action_field in (None, "action"):
        return ActionSpace.from_json(stored)
    return infer_action_space(schema.action_components, fields)


def _read_records(directory: RldsDirectory) -> Iterator[tuple[str, tf.Tensor]]:
    """Yields (origin, serialized episode). TensorFlow verifies each record's checksum."""
    for shard, expected_count in directory.shards.items():
        count = 0
        try:
            for record in tf.data.TFRecordDataset(str(shard)):
                yield f"{shard}, record {count}", record
                count += 1
        except tf.errors.DataLossError:
            raise InputError(f"{shard} is cut short or damaged, at episode {count}.") from None
        except tf.errors.OpError as error:
            raise InputError(f"{shard} cannot be read: {_get_cause(error)}") from None
        if count != expected_count:
            raise InputError(
                f"{shard} is cut short or damaged: it holds {count} episodes, and "
                f"{INFO_FILENAME} lists {expected_count}."
            )


@contextlib.contextmanager
def _suppress_logged_warnings() -> Iterator[None]:
    previous_level = logging.root.manager.disable
    logging.disable(logging.WARNING)
    try:
        yield
    finally:
        logging.disable(previous_level)


def _make_decoder(schema: Schema) -> Callable[[tf.Tensor], _Arrays]:
    # A Sequence has the same encoding as the Dataset of steps, but decodes to dense arrays.
    features = tfds.features.FeaturesDict(
        {
            key: tfds.features.Sequence(feature) if key.startswith(STEP_PREFIX) else feature
            for key, feature in schema.features.items()
        }
    )
    # While tracing, TFDS logs deprecation warnings about its internal calls.
    with tf.device("CPU"), _suppress_logged_warnings():
        function = tf.function(features.deserialize_example, autograph=False)
        deserialize = function.get_concrete_function(tf.TensorSpec((), tf.string))

    def decode_record(record: tf.Tensor) -> _Arrays:
        with tf.device("CPU"):
            return {key: tensor.numpy() for key, tensor in deserialize(record).items()}

    return decode_record


def _read_episodes(
    directory: RldsDirectory,
    schema: Schema,
    action_space: ActionSpace,
    final_row: str | None,
    environment: Environment | None,
) -> Iterator[Episode]:
    decode_record = _make_decoder(schema)
    has_episodes = False
    for origin, record in _read_records(directory):
        with _prefix_errors(origin):
            arrays = decode_record(record)
            if any(arrays[key].any() for key in schema.invalid_keys):
                continue
            if (episode := _to_episode(arrays, schema, action_space, final_row)) is None:
                continue
            observations = episode.observations
            # The observations of a native dataset were standardized before they were written.
            if environment or HAS_LAST_OBSERVATION not in arrays:
                observations = standardize_fields(observations, environment)
        has_episodes = True
        yield dataclasses.replace(episode, observations=observations, origin=origin)
    if not has_episodes:
        raise InputError(f"{directory.path} holds no valid episode with a transition.")


def _to_episode(
    arrays: _Arrays, schema: Schema, action_space: ActionSpace, final_row: str | None
) -> Episode | None:
    """Converts a decoded record. Returns None if it has no transition."""
    steps, row_count = _extract_steps(arrays)
    if not row_count:
        return None
    observations = {name: steps[key] for name, key in schema.observation_keys.items()}
    actions = np.hstack([steps[key].reshape(row_count, -1) for key in schema.action_keys])
    rewards = steps[schema.reward_key].ravel() if schema.reward_key else np.zeros(row_count)
    terminated = _is_set_in_final_row(steps, "is_terminal")

    if HAS_LAST_OBSERVATION not in arrays:
        final_row = final_row or _infer_final_row(steps, observations, actions[-1], rewards[-1])
    elif arrays[HAS_LAST_OBSERVATION]:
        final_row = "observation"
    else:
        final_row = "dummy" if terminated else "step"
    length = row_count if final_row == "step" else row_count - 1
    frame_count = row_count - 1 if final_row == "dummy" else row_count
    if not length:
        return None
    if "steps/is_terminal" not in steps and "steps/discount" in steps:
        terminated = not steps["steps/discount"][length - 1].any()
    if actions.shape[1] == action_space.width:  # `validate_episodes` reports any other width.
        check_action_range(actions[:length], action_space)
    return Episode(
        {name: frames[:frame_count] for name, frames in observations.items()},
        actions[:length].astype(np.float32),
        rewards[:length].astype(np.float32),
        terminated,
        int(arrays[schema.level_key].flat[0]) if schema.level_key else TransitionTable.NO_LEVEL,
    )


def _extract_steps(arrays: _Arrays) -> tuple[_Arrays, int]:
    """Returns the step features without the padding after a terminal row, and their row count."""
    steps = {key: column for key, column in arrays.items() if key.startswith(STEP_PREFIX)}
    row_counts = {len(column) for column in steps.values()}
    if len(row_counts) > 1:
        raise ValueError(f"its fields have different numbers of steps: {sorted(row_counts)}")
    [row_count] = row_counts
    if "steps/is_first" in steps and steps["steps/is_first"][1:].any():
        raise ValueError("`is_first` is set after its first row, so it holds several episodes")
    if "steps/is_terminal" in steps and steps["steps/is_terminal"][:-1].any():
        row_count = int(steps["steps/is_terminal"].argmax()) + 1
    return {key: column[:row_count] for key, column in steps.items()}, row_count


def _is_set_in_final_row(steps: _Arrays, name: str) -> bool:
    key = STEP_PREFIX + name
    return key in steps and bool(steps[key][-1].any())


def _infer_final_row(
    steps: _Arrays, observations: _Arrays, final_action: np.ndarray, final_reward: np.ndarray
) -> str:
    """Returns the value of `final_row` for one episode, distrusting a doubtful last observation."""
    is_terminal = _is_set_in_final_row(steps, "is_terminal")
    if not (is_terminal or _is_set_in_final_row(steps, "is_last")):
        # The episode is unfinished. EnvLogger still pads its final row with zeros.
        if final_action.any() or final_reward or _is_set_in_final_row(steps, "discount"):
            return "step"
    elif final_reward and np.isfinite(final_reward):
        raise ValueError(
            f"its final row has a reward of {final_reward:g}, where RLDS expects padding. Pass "
            "`final_row='step'` if that row's action and reward are real, or "
            "`final_row='observation'` if they are not"
        )
    # RLDS allows any terminal observation. Procgen's is the next episode's first frame.
    has_zero_discount = "steps/discount" in steps and not steps["steps/discount"][-2:-1].all()
    is_blank = not any(frames[-1].any() for frames in observations.values())
    return "dummy" if is_terminal or has_zero_discount or is_blank else "observation"
