"""Translates the names that earlier releases stored into the current ones, on reading."""

import dataclasses
from collections.abc import Mapping
from typing import Any

from offline_rep.runs.gin_config import GinConfig

# The renamed parameters of format version 1, by configurable.
_RENAMED_PARAMETERS = {
    "ppo": {"trace_decay": "gae_lambda"},
    "train_online": {"whiten_rewards": "scale_rewards"},
}


def migrate_bindings[Value](bindings: Mapping[str, Value]) -> dict[str, Value]:
    """Returns `bindings` with each 'configurable.parameter' key under its current name."""

    def rename_binding(name: str) -> str:
        selector, separator, parameter = name.rpartition(".")
        renamed = _RENAMED_PARAMETERS.get(selector.rpartition(".")[2], {})
        return selector + separator + renamed.get(parameter, parameter)

    return {rename_binding(name): value for name, value in bindings.items()}


def has_renamed_parameter(text: str) -> bool:
    """Whether `text` contains the earlier name of any parameter."""
    return any(name in text for renamed in _RENAMED_PARAMETERS.values() for name in renamed)


def migrate_config(config: GinConfig) -> GinConfig:
    return dataclasses.replace(config, bindings=migrate_bindings(config.bindings))


def migrate_result(result: Mapping[str, Any]) -> dict[str, Any]:
    """Returns the content of result.json with current names in its settings and bindings."""
    migrated = dict(result)
    if isinstance(settings := result.get("settings"), dict):
        renamed = _RENAMED_PARAMETERS["train_online"]
        migrated["settings"] = {renamed.get(name, name): value for name, value in settings.items()}
    if bindings := result.get("bindings"):
        migrated["bindings"] = migrate_bindings(bindings)
    if ancestry := result.get("ancestry"):
        migrated["ancestry"] = list(map(migrate_bindings, ancestry))
    return migrated
