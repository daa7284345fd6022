"""Options that tell the RLDS reader and the importers what a dataset does not record."""

import dataclasses

import gin

from offline_rep.envs.options import EnvironmentOptions
from offline_rep.utils.checks import check_choice, check_integer
from offline_rep.utils.errors import InputError
from offline_rep.utils.options import declare_option

FINAL_ROW_CHOICES = ("observation", "dummy", "step")
ACTION_OPTION_NAMES = ("num_actions", "action_low", "action_high")


@gin.configurable("rlds")
@dataclasses.dataclass(frozen=True)
class RldsFields(EnvironmentOptions):
    """How to read an RLDS dataset that another program wrote. Nested names are joined with '/'."""

    env: str | None = declare_option(
        "The environment that the data came from, such as procgen/maze, if the dataset does not "
        "record it. It defines the action space and the time limit, and is used for evaluation."
    )
    split: str | None = declare_option("The RLDS split. Default: train, or the only split.")
    observation_fields: str | None = declare_option(
        "The RLDS observation fields, comma-separated. Default: all numeric fields."
    )
    action_field: str | None = declare_option(
        "The RLDS step's action field, or several, comma-separated. Default: action."
    )
    reward_field: str | None = declare_option("The RLDS step's reward field. Default: reward.")
    level_field: str | None = declare_option(
        "The RLDS episode's level field, or steps/NAME. Default: level, if there is one."
    )
    num_actions: str | int | None = declare_option(
        "The number of discrete actions, or one number for each branch, comma-separated."
    )
    action_low: str | float | None = declare_option(
        "The lower bound of continuous actions, or one bound for each dimension, comma-separated. "
        "Default: the bound that the dataset records, or else -1."
    )
    action_high: str | float | None = declare_option(
        "The upper bound of continuous actions, or one bound for each dimension, comma-separated. "
        "Default: the bound that the dataset records, or else 1."
    )
    final_row: str | None = declare_option(
        "What the final row of an RLDS or TF-Agents episode holds: only the true last "
        "'observation', only a 'dummy' observation, or a 'step' with a real action and reward."
    )

    def __post_init__(self) -> None:
        if self.final_row is not None:
            check_choice("`final_row`", self.final_row, FINAL_ROW_CHOICES)
        if self.env:
            self.reject_options(ACTION_OPTION_NAMES, "`env` defines the action space")

    @property
    def branches(self) -> list[int]:
        """The sizes in `num_actions`; empty if it is not set."""
        if self.num_actions is None:
            return []
        sizes = parse_numbers("num_actions", self.num_actions, int)
        for size in sizes:
            check_integer("`num_actions`", size, 1)
        return sizes

    @property
    def overrides_action_space(self) -> bool:
        """Whether `env`, `num_actions`, `action_low` or `action_high` is set."""
        values = [getattr(self, name) for name in ACTION_OPTION_NAMES]
        return bool(self.env) or any(value is not None for value in values)


RLDS_OPTION_NAMES = tuple(field.name for field in dataclasses.fields(RldsFields))


def split_list(value: object) -> list[str]:
    """Returns the entries of a comma-separated option."""
    return [entry.strip() for entry in str(value).split(",")]


def parse_numbers[Number: (int, float)](
    name: str, value: object, number_type: type[Number]
) -> list[Number]:
    """Parses the comma-separated `value` of the option `name`."""
    try:
        return [number_type(entry) for entry in split_list(value)]
    except ValueError:
        expected = "integers" if number_type is int else "numbers"
        raise InputError(f"`{name}` must be comma-separated {expected}, not {value!r}.") from None
