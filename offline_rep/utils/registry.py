"""Looks up learners, objectives, encoders and augmentations by name."""

import importlib
import pkgutil
from collections.abc import Callable
from typing import Any

import gin

from offline_rep.utils.checks import check_choice


class Registry[Product]:
    """Classes or functions of one kind, each gin-configurable under its registered name."""

    def __init__(self, kind: str):
        self.kind = kind
        self._factories: dict[str, Callable[..., Product]] = {}

    def register[Factory: Callable[..., Any]](self, name: str) -> Callable[[Factory], Factory]:
        """Returns a decorator that registers a class or function."""

        def decorate(factory: Factory) -> Factory:
            self._factories[name] = gin.configurable(name, module=self.kind)(factory)
            return self._factories[name]  # type: ignore[return-value]

        return decorate

    def list_names(self) -> list[str]:
        """Returns the registered names in alphabetical order."""
        return sorted(self._factories)

    def __getitem__(self, name: str) -> Callable[..., Product]:
        check_choice(self.kind, name, self.list_names())
        return self._factories[name]


def import_modules(package: str) -> None:
    """Imports every module of `package`, so that their registrations run."""
    for module in pkgutil.iter_modules(importlib.import_module(package).__path__):
        importlib.import_module(f"{package}.{module.name}")
