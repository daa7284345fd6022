"""Creates environments by name."""

import dataclasses
from collections.abc import Mapping
from typing import Any

from offline_rep.envs.base import Environment
from offline_rep.envs.dmc import DeepMindControl
from offline_rep.envs.gym import Gym
from offline_rep.envs.procgen import GAMES, Procgen
from offline_rep.utils.checks import check_choice
from offline_rep.utils.errors import InputError

_CLASSES_BY_PREFIX: dict[str, Any] = {"procgen": Procgen, "dmc": DeepMindControl, "gym": Gym}


def make_environment(name: str, **options: Any) -> Environment:
    """Returns an environment by name.

    Args:
        name: 'procgen/GAME', 'dmc/DOMAIN-TASK' or 'gym/ID'.
        **options: Attributes of `Procgen` or `DeepMindControl`. None selects the default.

    Raises:
        InputError: If the name is unknown, or an option does not apply to it.
    """
    prefix, _, task = name.partition("/")
    if prefix not in ("dmc", "gym") or not task:
        names = [*(f"procgen/{game}" for game in GAMES), "dmc/DOMAIN-TASK", "gym/ID"]
        check_choice("environment", name, names)
    environment_class = _CLASSES_BY_PREFIX[prefix]
    options = {option: value for option, value in options.items() if value is not None}
    if unknown := options.keys() - {field.name for field in dataclasses.fields(environment_class)}:
        raise InputError(f"{name} has no setting `{min(unknown)}`.")
    return environment_class(name, **options)


def load_environment(metadata: Mapping[str, Any]) -> Environment | None:
    """Returns the environment that a dataset's or run's metadata records, or None."""
    return make_environment(**metadata["environment"]) if metadata.get("environment") else None
