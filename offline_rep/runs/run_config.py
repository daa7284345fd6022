"""Everything that configures a run, as one typed value."""

import dataclasses
from typing import Any, Self

from offline_rep.data.options import RldsFields
from offline_rep.runs.gin_config import GinConfig
from offline_rep.runs.gin_state import get_parameter_default
from offline_rep.runs.online_settings import OnlineSettings
from offline_rep.runs.settings import OfflineSettings, RunSettings

SETTINGS_CLASSES = {settings.COMMAND: settings for settings in (OfflineSettings, OnlineSettings)}
# Files are identified by their content, so they may move. Devices change only the rounding.
_IGNORED_SETTINGS = (
    "dataset",
    "encoder_from",
    "agent_from",
    "demonstrations",
    "device",
    "num_devices",
)
IGNORED_BINDINGS = {
    f"{command}.{name}" for command in SETTINGS_CLASSES for name in _IGNORED_SETTINGS
}
_RLDS = "rlds"


@dataclasses.dataclass(frozen=True)
class RunConfig:
    """A run's configuration. As a gin file, it repeats the run.

    Attributes:
        settings: The values of the command's flags.
        agent_bindings: Every gin value that building the agent used, defaults included.
        rlds_fields: How an offline run reads its dataset.
    """

    settings: RunSettings
    agent_bindings: GinConfig
    rlds_fields: RldsFields | None = None

    @classmethod
    def from_gin(cls, command: str, config: GinConfig) -> Self:
        """The inverse of `to_gin`. A setting that `config` lacks gets its default."""
        rlds_values = config.get_parameters(_RLDS)
        return cls(
            SETTINGS_CLASSES[command].from_values(config.get_parameters(command)),
            config.drop_parameters(command, _RLDS),
            RldsFields(**rlds_values) if rlds_values else None,
        )

    def to_gin(self) -> GinConfig:
        """Returns every binding that is needed to repeat the run."""
        sections: dict[str, Any] = {self.settings.COMMAND: self.settings, _RLDS: self.rlds_fields}
        bindings = {
            f"{section}.{name}": value
            for section, values in sections.items()
            if values
            for name, value in dataclasses.asdict(values).items()
        }
        return GinConfig(bindings) | self.agent_bindings

    def format_bindings(self) -> dict[str, str]:
        """Returns each binding's value in gin's syntax, as result.json stores it."""
        return {name: repr(value) for name, value in self.to_gin().bindings.items()}

    def find_difference(self, new: Self) -> str | None:
        """Describes the first binding that makes `new` a different run, if there is one."""
        if new.settings.COMMAND != self.settings.COMMAND:
            return f"it was made by {self.settings.COMMAND.replace('_', '-')}"
        before, after = self.format_bindings(), new.format_bindings()
        for name in before | after:
            # A hyperparameter that was added after the run was stored is equal at its default.
            is_new_default = name not in before and after[name] == repr(new._get_default(name))
            old_value, new_value = before.get(name, "unset"), after.get(name, "unset")
            if old_value != new_value and not (is_new_default or name in IGNORED_BINDINGS):
                return f"{name} was {old_value}, and is now {new_value}"
        return None

    def _get_default(self, binding: str) -> Any:
        selector, _, name = binding.rpartition("/")[2].rpartition(".")
        signature_default = get_parameter_default(selector, name) if selector else None
        return self.settings.get_default_bindings().bindings.get(binding, signature_default)
