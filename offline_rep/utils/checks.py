"""Checks of argument values, which raise `InputError`."""

import difflib
import math
import numbers
from collections.abc import Collection
from typing import Any

from offline_rep.utils.errors import InputError


def check_choice(kind: str, name: object, choices: Collection[str]) -> None:
    """Rejects a `name` that is not in `choices`, and suggests the closest one."""
    if name not in choices:
        matches = difflib.get_close_matches(str(name).lower(), choices, n=1)
        hint = f" Did you mean {matches[0]!r}?" if matches else ""
        raise InputError(f"Unknown {kind} {name!r}.{hint} Choose from: {', '.join(choices)}.")


def check_type(name: str, value: object, expected_type: type, example: str) -> None:
    """Rejects a `value` that is neither None nor of `expected_type`."""
    if not (value is None or isinstance(value, expected_type)):
        raise InputError(f"{name} takes a value such as {example}, not {value!r}.")


def check_integer(name: str, value: object, low: int, high: float = math.inf) -> None:
    """Rejects a `value` that is not an integer in [low, high]."""
    _check_bounds(name, value, low, high, numbers.Integral, "an integer")


def check_number(name: str, value: object, low: float, high: float = math.inf) -> None:
    """Rejects a `value` that is not a real number in [low, high]."""
    _check_bounds(name, value, low, high, numbers.Real, "a number")


def _check_bounds(
    name: str, value: Any, low: float, high: float, expected_type: type, type_name: str
) -> None:
    if not isinstance(value, expected_type) or not low <= value <= high:  # type: ignore[operator]
        bounds = f"at least {low:,}" if high == math.inf else f"from {low:,} to {high:,}"
        raise InputError(f"{name} must be {type_name}, {bounds}, not {value!r}.")
