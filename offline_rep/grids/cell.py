"""One run of a grid."""

import dataclasses
from collections.abc import Hashable, Mapping
from typing import Any, Self

from offline_rep.runs.gin_config import GinConfig
from offline_rep.runs.migration import migrate_config


@dataclasses.dataclass(frozen=True)
class Cell:
    """A run's name, its whole configuration, and whether its encoder is probed after training."""

    name: str
    config: GinConfig
    probe: bool

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> Self:
        config = GinConfig.from_text(stored["gin"], f"the cell {stored['name']}")
        return cls(stored["name"], migrate_config(config), stored["probe"])

    def to_json(self) -> dict[str, Any]:
        return {"name": self.name, "gin": self.config.to_text(), "probe": self.probe}

    @property
    def is_online(self) -> bool:
        return "env" in self.config.get_parameters("train_online")

    def get_setting(self, name: str, default: Any) -> Any:
        """Returns the value that the cell binds to one of its run's settings, or `default`."""
        settings = self.config.get_parameters("train_online" if self.is_online else "train")
        return self.config.expand_macros(settings.get(name, default))

    @property
    def config_key(self) -> Hashable:
        """Equal for cells with the same bindings and imports. Reprs tell 1 from True and 1.0."""
        bindings = frozenset((name, repr(value)) for name, value in self.config.bindings.items())
        return bindings, frozenset(self.config.imports)
