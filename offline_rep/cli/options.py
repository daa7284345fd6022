"""Defines flags from option dataclasses, and the flags that several commands share."""

import dataclasses
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from absl import flags

from offline_rep.runs.settings import DEVICE_HELP, RunSettings

# A field of any other type is a string flag.
_DEFINE_BY_TYPE: dict[object, Callable[..., object]] = {
    int: flags.DEFINE_integer,
    int | None: flags.DEFINE_integer,
    float: flags.DEFINE_float,
    float | None: flags.DEFINE_float,
    bool: flags.DEFINE_boolean,
    bool | None: flags.DEFINE_boolean,
    Sequence[int | str]: flags.DEFINE_list,
}


def define_fields(values: flags.FlagValues, options_type: Any) -> None:
    """Defines a flag for each field of a dataclass that was made by `declare_option`."""
    for field in dataclasses.fields(options_type):
        if "help" in field.metadata:
            define_flag = _DEFINE_BY_TYPE.get(field.type, flags.DEFINE_string)
            define_flag(field.name, field.default, field.metadata["help"], flag_values=values)


def get_passed_fields(values: flags.FlagValues, options_type: Any) -> dict[str, Any]:
    """Returns the fields of a dataclass that were passed as flags, so gin can supply the others."""
    return get_passed_flags(values, (field.name for field in dataclasses.fields(options_type)))


def get_passed_flags(values: flags.FlagValues, names: Iterable[str]) -> dict[str, Any]:
    """Returns the values of those `names` that appear on the command line."""
    return {name: values[name].value for name in names if name in values and values[name].present}


def require_flag(values: flags.FlagValues, name: str) -> None:
    flags.register_validator(name, bool, f"--{name} is required.", flag_values=values)


def define_required_string(values: flags.FlagValues, name: str, description: str) -> None:
    flags.DEFINE_string(name, None, f"{description} Required.", flag_values=values)
    require_flag(values, name)


def define_action_rule(values: flags.FlagValues) -> None:
    flags.DEFINE_string(
        "action_rule", None, "greedy or sample. Default: the learner's.", flag_values=values
    )


def define_device(values: flags.FlagValues) -> None:
    description = f"{DEVICE_HELP} Default: {RunSettings.device}."
    flags.DEFINE_string("device", None, description, flag_values=values)


def define_gin(values: flags.FlagValues) -> None:
    flags.DEFINE_multi_string(
        "gin_file", [], "A gin file, or the name of a preset.", flag_values=values
    )
    define_gin_params(values)


def define_gin_params(values: flags.FlagValues) -> None:
    flags.DEFINE_multi_string(
        "gin_param", [], "A gin binding, such as cql.alpha=1.", flag_values=values
    )


def apply_gin(values: flags.FlagValues) -> None:
    """Applies the flags of `define_gin`."""
    if not (values.gin_file or values.gin_param):
        return  # Registering the configurables imports TensorFlow.
    from offline_rep.workflows.configuration import configure

    configure(values.gin_file, values.gin_param)
