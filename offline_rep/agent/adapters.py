"""Converts other libraries' experience to a `Batch`, inside the graph."""

import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np
import tensorflow as tf

from offline_rep.core.batch import Batch, Observation
from offline_rep.core.episode import FIRST_STEP, LAST_STEP
from offline_rep.core.specs import ActionSpace, DataSpec, as_fields
from offline_rep.utils.errors import InputError
from offline_rep.utils.py_function import call_in_graph

_TRANSITION_LENGTHS = (5, 6)  # The last entry, the level, is optional.


def get_next_in_graph(iterator: Iterator[Any], action_space: ActionSpace) -> Any:
    """Returns tensors that advance `iterator` on every run of the graph, not only while tracing."""
    if isinstance(iterator, tf.data.Iterator):
        return next(iterator)
    checked_iterator = (_check_actions(experience, action_space) for experience in iterator)
    with tf.init_scope():
        example = next(checked_iterator)
    return call_in_graph(itertools.chain([example], checked_iterator).__next__, example)


def as_batch(experience: Any, spec: DataSpec, num_steps: int) -> Batch:
    """Converts `experience` to a `Batch`, and checks it against an agent's requirements.

    Args:
        experience: A `Batch`; a TF-Agents `Trajectory` of [B, T + 1, ...], alone or paired with
            its replay buffer's sample info; or a tuple of [B, ...] arrays: observation, action,
            reward, discount, next observation and, optionally, level.
        spec: The agent's spec, with any frames already stacked.
        num_steps: The minimum T.

    Raises:
        InputError: If the type, window length or observation shapes are not those expected.
    """
    entries = experience if isinstance(experience, tuple | list) else ()
    trajectory = entries[0] if len(entries) == 2 else experience
    if isinstance(experience, Batch):
        batch = experience
    elif hasattr(trajectory, "next_step_type"):
        batch = _convert_trajectory(trajectory, spec)
    elif len(entries) in _TRANSITION_LENGTHS:
        batch = _convert_transitions(spec, *entries)
    else:
        raise InputError(
            "Experience must be a Batch, a Trajectory, or a tuple "
            "(observation, action, reward, discount, next_observation)."
        )
    if batch.reward.shape[1] < num_steps:
        raise InputError(
            f"This agent needs windows of {num_steps} transitions, not {batch.reward.shape[1]}."
        )
    for observation in batch.observation.values():
        _check_observation(observation, spec)
    return batch


def _check_actions(experience: Any, action_space: ActionSpace) -> Any:
    """Returns `experience`. In the graph, an out-of-range index would be a one-hot of zeros."""
    if type(experience) is tuple and len(experience) in _TRANSITION_LENGTHS:
        actions = np.reshape(experience[1], (-1, action_space.width))
        indices = actions[:, action_space.num_continuous :]
        if np.any(is_invalid := (indices < 0) | (indices >= action_space.branches)):
            raise InputError(
                f"The action index {indices[is_invalid][0]} is outside the agent's action space, "
                f"whose branches have sizes {action_space.branches}."
            )
    return experience


def _check_observation(observation: Observation, spec: DataSpec) -> None:
    # Only uint8 is scaled to [0, 1], so all other dtypes are interchangeable.
    actual = {
        name: (tuple(values.shape[1:]), values.dtype.name) for name, values in observation.items()
    }
    actual_layout, expected_layout = (
        {name: (shape, dtype == "uint8") for name, (shape, dtype) in fields.items()}
        for fields in (actual, spec.observation)
    )
    if actual_layout != expected_layout:
        raise InputError(
            f"The observations are {actual}, but the agent was built for {spec.observation}."
        )


def _convert_transitions(
    spec: DataSpec,
    observation: Any,
    action: Any,
    reward: Any,
    discount: Any,
    next_observation: Any,
    level: Any = None,
) -> Batch:
    if discount.dtype == tf.bool:
        raise InputError(
            "A transition's fourth entry is its discount, not a boolean: 0.0 at a terminal state, "
            "and 1.0 elsewhere."
        )
    batch_size = reward.shape[0]
    return Batch(
        observation={0: _as_observation(observation), 1: _as_observation(next_observation)},
        action=_as_float32(action, batch_size, 1, spec.action_space.width),
        reward=_as_float32(reward, batch_size, 1),
        discount=_as_float32(discount, batch_size, 1),
        valid=tf.ones((batch_size, 1)),
        observed=tf.ones((batch_size, 2)),
        level=_as_levels(level, batch_size, spec),
        annotations={},
        auxiliary_batches={},
    )


def _convert_trajectory(trajectory: Any, spec: DataSpec) -> Batch:
    """Truncates each window, which may cross episodes, at the end of its first episode."""
    step_type = trajectory.step_type
    if step_type.shape.rank != 2 or step_type.shape[1] < 2:
        raise InputError(
            f"A Trajectory must be [batch, time] with time at least 2, not {step_type.shape}. "
            "Sample it with num_steps=2."
        )
    batch_size, frame_count = step_type.shape
    reward = _as_float32(trajectory.reward, batch_size, frame_count)
    action = _as_float32(trajectory.action, batch_size, frame_count, spec.action_space.width)
    valid, observed = _compute_masks(step_type)
    last_offset = tf.cast(tf.reduce_sum(observed, axis=1), tf.int32) - 1
    policy_info = trajectory.policy_info
    has_levels = isinstance(policy_info, dict) and "level" in policy_info
    batch = Batch(
        observation={
            offset: {
                name: tf.gather(frames, tf.minimum(offset, last_offset), batch_dims=1)
                for name, frames in _as_observation(trajectory.observation).items()
            }
            for offset in range(frame_count)
        },
        action=action[:, :-1] * valid[..., None],
        reward=reward[:, :-1] * valid,
        discount=tf.cast(trajectory.discount[:, :-1], tf.float32) * valid,
        valid=valid,
        observed=observed,
        level=_as_levels(policy_info["level"][:, 0] if has_levels else None, batch_size, spec),
        annotations={},
        auxiliary_batches={},
    )
    return _replace_empty_windows(batch)


def _compute_masks(step_type: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """Returns `Batch.valid` [B, T] and `Batch.observed` [B, T + 1] for step types [B, T + 1]."""
    # A LAST row holds an episode's final frame and no action. Some writers omit it.
    first_column = tf.ones((step_type.shape[0], 1))
    next_is_same_episode = tf.math.cumprod(tf.cast(step_type[:, 1:] != FIRST_STEP, tf.float32), 1)
    is_unfinished = tf.math.cumprod(tf.cast(step_type[:, :-1] != LAST_STEP, tf.float32), 1)
    valid = tf.concat([first_column, next_is_same_episode[:, :-1]], axis=1) * is_unfinished
    return valid, tf.concat([first_column, next_is_same_episode * valid], axis=1)


def _replace_empty_windows(batch: Batch) -> Batch:
    """Replaces windows that start on a LAST row, and so hold no transition, with other windows."""
    is_usable = tf.cast(batch.valid[:, 0], tf.int32)
    usable_count = tf.maximum(tf.reduce_sum(is_usable), 1)
    usable_rows_first = tf.argsort(1 - is_usable, stable=True)
    rows = tf.gather(usable_rows_first, tf.range(is_usable.shape[0]) % usable_count)
    return tf.nest.map_structure(lambda values: tf.gather(values, rows), batch)


def _as_float32(values: Any, *shape: int) -> tf.Tensor:
    if None in shape:
        raise InputError("Batches need a fixed size: batch them with drop_remainder=True.")
    return tf.reshape(tf.cast(values, tf.float32), shape)


def _as_observation(values: Any) -> Observation:
    return {name: tf.convert_to_tensor(field) for name, field in as_fields(values).items()}


def _as_levels(level: Any, batch_size: int, spec: DataSpec) -> tf.Tensor:
    if level is not None:
        return tf.reshape(tf.cast(level, tf.int32), [batch_size])
    if spec.num_levels > 1:
        raise InputError(
            f"The agent expects {spec.num_levels} levels, but the experience has no level entry."
        )
    return tf.zeros(batch_size, tf.int32)
