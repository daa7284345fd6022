"""The checks that every episode passes before it is stored."""

import dataclasses
from collections.abc import Iterator, Mapping

import numpy as np

from offline_rep.core.episode import Episode, EpisodeSource
from offline_rep.core.specs import ActionSpace, Field
from offline_rep.envs.base import Environment
from offline_rep.utils.errors import InputError

# Relative to an action's range. Float32 rounds a bound such as 0.1 outwards.
_BOUND_TOLERANCE = 1e-5
_MIN_GRAYSCALE_IMAGE_SIZE = 32


def describe_episode(episode: Episode, index: int) -> str:
    """Returns the episode's origin and index, for an error message."""
    return f"{episode.origin} (episode {index})" if episode.origin else f"Episode {index}"


def get_observation_fields(episode: Episode) -> dict[str, Field]:
    return {
        name: Field(frames.shape[1:], frames.dtype.name)
        for name, frames in episode.observations.items()
    }


def standardize_fields(
    observations: Mapping[str, np.ndarray], environment: Environment | None
) -> dict[str, np.ndarray]:
    """Converts imported observations, so that images are [F, H, W, C] and scalars are [F, 1].

    With an `environment`, the fields get its names and dtypes, so that an agent can act there.

    Raises:
        ValueError: If they do not match `environment`. The caller adds the file's name.
    """
    fields = {name: _standardize_shape(frames) for name, frames in observations.items()}
    if not fields:
        raise ValueError("it has no numeric observations")
    if environment is None:
        return fields
    expected = environment.spec.observation
    if len(fields) == len(expected) == 1:
        fields = dict(zip(expected, fields.values(), strict=True))
    shapes = {name: frames.shape[1:] for name, frames in fields.items()}
    expected_shapes = {name: field.shape for name, field in expected.items()}
    if shapes != expected_shapes:
        raise ValueError(
            f"it has frames of shape {shapes}, but {environment.name} has {expected_shapes}"
        )
    with np.errstate(invalid="ignore"):
        cast_fields = {
            name: fields[name].astype(expected[name].dtype, copy=False) for name in fields
        }
    for name, frames in cast_fields.items():
        if frames.dtype == np.uint8 and not np.array_equal(frames, fields[name]):
            raise ValueError("its pixels are not all whole numbers from 0 to 255")
    return cast_fields


def _standardize_shape(frames: np.ndarray) -> np.ndarray:
    shape = frames.shape[1:]
    is_grayscale = (
        len(shape) == 2 and frames.dtype == np.uint8 and min(shape) >= _MIN_GRAYSCALE_IMAGE_SIZE
    )
    if is_grayscale or not shape:
        return frames[..., None]
    is_channels_first = len(shape) == 3 and shape[0] < min(shape[1:]) and shape[2] > 4
    if is_channels_first:
        return np.ascontiguousarray(frames.transpose(0, 2, 3, 1))
    return frames


def validate_episodes(source: EpisodeSource) -> Iterator[Episode]:
    """Yields the source's episodes in canonical form.

    Fields are sorted by name and contiguous, a scalar field has shape [1], and actions and
    rewards are float32.

    Raises:
        InputError: If there is no episode, or one is malformed or inconsistent with the first.
    """
    _check_action_space(source.action_space)
    expected = None
    for index, raw_episode in enumerate(source.episodes):
        try:
            episode = _canonicalize_episode(raw_episode)
            expected = expected or get_observation_fields(episode)
            _check_observations(episode, expected)
            _check_actions(episode, source.action_space)
        except InputError as error:
            raise InputError(f"{describe_episode(raw_episode, index)}: {error}") from None
        yield episode
    if expected is None:
        raise InputError("The source holds no episodes.")


def _check_action_space(space: ActionSpace) -> None:
    low, high = np.array(space.low), np.array(space.high)
    if not space.width or min(space.branches, default=1) < 1:
        raise InputError(f"The action space has no actions: {space}.")
    if low.shape != high.shape or not (np.isfinite([low, high]).all() and (low <= high).all()):
        raise InputError(
            f"Action bounds must be finite with low <= high, not {space.low} and {space.high}."
        )


def _to_finite_array(name: str, values: np.ndarray, dtype: type | None = None) -> np.ndarray:
    """Returns `values` as a contiguous array in native byte order. `name` is for errors."""
    array = np.asarray(values)
    if array.dtype.kind not in "biuf" or not array.ndim:
        raise InputError(f"{name} must be an array of numbers, not {array.dtype} {array.shape}.")
    with np.errstate(over="ignore"):  # An overflow is reported below.
        array = np.ascontiguousarray(array, dtype or array.dtype.newbyteorder("="))
    if array.dtype.kind == "f" and not np.isfinite(array).all():
        step = np.argwhere(~np.isfinite(array))[0, 0]
        raise InputError(f"NaN or infinity in {name}, at step {step}.")
    return array


def _canonicalize_episode(episode: Episode) -> Episode:
    rewards = _to_finite_array("the rewards", episode.rewards, np.float32)
    if rewards.ndim != 1:
        raise InputError(f"the rewards have shape {rewards.shape}, but must have one dimension.")
    if not len(rewards):
        raise InputError("it has no transitions.")
    if not episode.observations:
        raise InputError("it has no observations.")
    if not (isinstance(episode.level, int | np.integer) and abs(int(episode.level)) < 2**63):
        raise InputError(f"its level must be a 64-bit integer, not {episode.level!r}.")
    observations = {}
    for name in sorted(episode.observations):
        frames = _to_finite_array(f"field {name!r}", episode.observations[name])
        observations[name] = frames[:, None] if frames.ndim == 1 else frames
    return dataclasses.replace(
        episode,
        observations=observations,
        actions=_to_finite_array("the actions", episode.actions, np.float32),
        rewards=rewards,
        terminated=bool(episode.terminated),
        level=int(episode.level),
    )


def _check_observations(episode: Episode, expected: dict[str, Field]) -> None:
    fields = get_observation_fields(episode)
    if fields.keys() != expected.keys():
        raise InputError(
            f"it has fields {list(fields)}, but earlier episodes have {list(expected)}."
        )
    for name, field in fields.items():
        if 0 in field.shape:
            raise InputError(f"field {name!r} is empty, with shape {field.shape}.")
        if field != expected[name]:
            raise InputError(
                f"field {name!r} has shape {field.shape} and dtype {field.dtype}, but earlier "
                f"episodes have {expected[name].shape} and {expected[name].dtype}."
            )
    frame_counts = {name: len(frames) for name, frames in episode.observations.items()}
    if set(frame_counts.values()) not in ({len(episode)}, {len(episode) + 1}):
        raise InputError(
            f"its {len(episode)} rewards need {len(episode) + 1} frames of every field, or "
            f"{len(episode)} without the last, but it has {frame_counts}."
        )


def _check_actions(episode: Episode, space: ActionSpace) -> None:
    actions = episode.actions
    if actions.shape != (len(episode), space.width):
        raise InputError(
            f"the actions have shape {actions.shape}, but {len(episode)} steps in this action "
            f"space need {(len(episode), space.width)}."
        )
    if error := find_action_error(actions, space):
        raise InputError(f"{error}.")


def find_action_error(actions: np.ndarray, space: ActionSpace) -> str | None:
    """Describes the first of `actions`, [T, width], that is outside `space`, or returns None."""
    is_discrete = np.arange(space.width) >= space.num_continuous
    low = np.array([*space.low, *(0 for _ in space.branches)])
    high = np.array([*space.high, *(size - 1 for size in space.branches)])
    tolerance = np.where(is_discrete, 0, _BOUND_TOLERANCE * (high - low))
    is_invalid = (actions < low - tolerance) | (actions > high + tolerance)
    is_invalid |= is_discrete & (actions != np.floor(actions))
    if not is_invalid.any():
        return None
    step, column = np.argwhere(is_invalid)[0]
    violation = "not a whole number in the range" if is_discrete[column] else "outside the range"
    return (
        f"action {actions[step, column]:g} at step {step} is {violation} "
        f"from {low[column]:g} to {high[column]:g}"
    )
