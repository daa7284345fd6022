"""The options that select an environment, which several commands share."""

import dataclasses
import functools
from collections.abc import Iterable, Mapping
from typing import Any

from offline_rep.envs.base import Environment
from offline_rep.envs.factory import make_environment
from offline_rep.utils.errors import InputError
from offline_rep.utils.options import declare_option


@dataclasses.dataclass(frozen=True)
class EnvironmentOptions:
    """An environment's name and settings. None means that an option is not set."""

    env: str | None = declare_option("The environment: procgen/GAME, dmc/DOMAIN-TASK or gym/ID.")
    difficulty: str | None = declare_option("For Procgen: easy (the default) or hard.")
    pixels: bool | None = declare_option("For dmc: observe pixels (the default), or else states.")
    action_repeat: int | None = declare_option("For dmc: control steps per action. Default: 2.")
    image_size: int | None = declare_option("For dmc: a frame's height and width. Default: 84.")

    def reject_options(self, names: Iterable[str], reason: str) -> None:
        """Raises `InputError`, with `reason`, if any of the options `names` is set."""
        for name in names:
            if getattr(self, name) is not None:
                raise InputError(f"{reason}. Leave out `{name}`.")

    @property
    def environment_options(self) -> dict[str, Any]:
        """The options that are set, other than `env`."""
        values = {name: getattr(self, name) for name in ENVIRONMENT_OPTION_NAMES[1:]}
        return {name: value for name, value in values.items() if value is not None}

    @functools.cached_property
    def environment(self) -> Environment | None:
        """The selected environment, or None if `env` is not set."""
        if not self.env:
            self.reject_options(ENVIRONMENT_OPTION_NAMES[1:], "No `env` is given")
            return None
        return make_environment(self.env, **self.environment_options)

    def check_environment(self, stored: Mapping[str, Any], origin: object) -> None:
        """Raises `InputError` if an option contradicts `stored`, the environment of `origin`."""
        for name, value in ({"env": self.env} | self.environment_options).items():
            stored_value = stored.get("name" if name == "env" else name)
            if value not in (None, stored_value):
                raise InputError(
                    f"{origin} comes from {stored_value}, not from {value}. Leave out `{name}`."
                )


ENVIRONMENT_OPTION_NAMES = tuple(field.name for field in dataclasses.fields(EnvironmentOptions))
