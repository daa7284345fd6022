"""Selects the features of an RLDS dataset to decode."""

import dataclasses
import math
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, Self

import numpy as np
import tensorflow_datasets as tfds

from offline_rep.data.options import RldsFields, split_list
from offline_rep.data.rlds.action_space import ActionComponent
from offline_rep.data.rlds.directory import HAS_LAST_OBSERVATION
from offline_rep.utils.checks import check_choice
from offline_rep.utils.errors import InputError
from offline_rep.utils.files import read_json

STEP_PREFIX = "steps/"
_OBSERVATION_PREFIX = "steps/observation/"
_BOUNDARY_KEYS = ("steps/is_first", "steps/is_last", "steps/is_terminal", "steps/discount")
_INVALID_KEYS = ("invalid", "episode_metadata/invalid")

type _Features = Mapping[str, Any]


@dataclasses.dataclass(frozen=True)
class Schema:
    """The features to decode. A key joins nested names with '/', as in 'steps/action/grip'.

    Attributes:
        features: The TFDS feature of each key. A step feature describes one row.
        observation_keys: The key of each observation field, by field name.
        action_keys: The keys whose columns form an action, float features first.
        reward_key: None if the dataset has no rewards.
        level_key: None if the dataset has no levels.
        invalid_keys: The keys of the flags that mark an episode as invalid.
    """

    features: dict[str, Any]
    observation_keys: dict[str, str]
    action_keys: list[str]
    reward_key: str | None
    level_key: str | None
    invalid_keys: list[str]

    @classmethod
    def from_file(cls, path: Path, fields: RldsFields) -> Self:
        """Selects from the features.json at `path`."""
        features = _read_numeric_features(path)
        observation_keys = _select_observations(features, fields.observation_fields)
        action_keys = [
            key
            for name in split_list(fields.action_field or "action")
            for key in _select_keys(features, STEP_PREFIX, name, "action_field")
        ]
        action_keys.sort(key=lambda key: not _is_float(features[key]))
        reward_key = _select_scalar(features, STEP_PREFIX, fields.reward_field, "reward")
        level_key = _select_scalar(features, "", fields.level_field, "level")
        if level_key and _is_float(features[level_key]):
            raise InputError(f"{level_key} holds floats. Pass an integer field as `level_field`.")
        invalid_keys = [key for key in features if key in _INVALID_KEYS]
        selected_keys = {*observation_keys.values(), *action_keys, reward_key, level_key}
        selected_keys |= {*invalid_keys, *_BOUNDARY_KEYS, HAS_LAST_OBSERVATION}
        selected = {key: feature for key, feature in features.items() if key in selected_keys}
        return cls(selected, observation_keys, action_keys, reward_key, level_key, invalid_keys)

    @property
    def action_components(self) -> list[ActionComponent]:
        return [_to_action_component(self.features[key]) for key in self.action_keys]

    @property
    def image_keys(self) -> list[str]:
        return [key for key in self.observation_keys.values() if len(self.features[key].shape) == 3]


def _read_numeric_features(path: Path) -> dict[str, Any]:
    description = read_json(path)
    try:
        root = tfds.features.FeatureConnector.from_json(description)
    except Exception as error:  # TFDS propagates whatever its parsers raise.
        raise InputError(f"TFDS cannot read {path.name}: {str(error).splitlines()[0]}") from None
    features = dict(_flatten_features(root))
    if not any(key.startswith(STEP_PREFIX) for key in features):
        raise InputError("it is a TFDS dataset, but not RLDS: its records have no `steps`.")
    return features


def _flatten_features(feature: Any, key: str = "") -> Iterator[tuple[str, Any]]:
    """Yields each leaf that can be batched, which excludes text and variable-length tensors."""
    if key == "steps" and isinstance(feature, tfds.features.Sequence):
        feature = feature.feature
    if isinstance(feature, tfds.features.FeaturesDict):
        for name in sorted(feature.keys()):
            yield from _flatten_features(feature[name], f"{key}/{name}" if key else name)
    # An image often has an unspecified size that is in fact constant.
    elif isinstance(feature, tfds.features.Image) or (
        isinstance(feature, tfds.features.Tensor)
        and np.dtype(feature.np_dtype).kind in "biuf"
        and None not in feature.shape
    ):
        yield key, feature


def _find_keys(features: _Features, parent: str) -> list[str]:
    """Returns the keys that equal `parent` or are nested in it."""
    return [key for key in features if f"{key}/".startswith(f"{parent}/")]


def _select_keys(features: _Features, prefix: str, name: str, option_name: str) -> list[str]:
    keys = _find_keys(features, prefix + name)
    if not keys:
        choices = [key.removeprefix(prefix) for key in features if key.startswith(prefix)]
        check_choice(f"`{option_name}`", name, choices)
    return keys


def _select_observations(features: _Features, observation_fields: str | None) -> dict[str, str]:
    """Looks up each name in the observation first, and then in the step."""
    keys = []
    for name in split_list(observation_fields or "observation"):
        is_nested = observation_fields and _find_keys(features, _OBSERVATION_PREFIX + name)
        prefix = _OBSERVATION_PREFIX if is_nested else STEP_PREFIX
        keys += _select_keys(features, prefix, name, "observation_fields")
    return {key.removeprefix(_OBSERVATION_PREFIX).removeprefix(STEP_PREFIX): key for key in keys}


def _select_scalar(features: _Features, prefix: str, name: str | None, default: str) -> str | None:
    """Returns the key of the scalar field `name`, or else of `default` if that exists."""
    if name is None and not _find_keys(features, prefix + default):
        return None
    choices = [
        key.removeprefix(prefix)
        for key, feature in features.items()
        if key.startswith(prefix) and _count_elements(feature) == 1
    ]
    check_choice(f"`{default}_field`", name or default, choices)
    return prefix + (name or default)


def _to_action_component(feature: Any) -> ActionComponent:
    shape = [_count_elements(feature)]
    if isinstance(feature, tfds.features.ClassLabel) and feature.num_classes:
        return ActionComponent.from_bounds(True, shape, 0, feature.num_classes - 1)
    return ActionComponent.from_bounds(not _is_float(feature), shape)


def _is_float(feature: Any) -> bool:
    return np.dtype(feature.np_dtype).kind == "f"


def _count_elements(feature: Any) -> int:
    return math.prod(size or 0 for size in feature.shape)
