"""Gin's process-wide state: applying, checking, isolating and capturing bindings.

Gin has no public way to save and restore its bindings. This is the only module that accesses its
private stores.
"""

import contextlib
import inspect
import math
import re
import sys
from collections.abc import Iterator
from typing import Any

import gin
from gin.config import _CONFIG, _OPERATIVE_CONFIG, ConfigurableReference

from offline_rep.runs.gin_config import GinConfig
from offline_rep.utils.errors import InputError

_MACRO_SELECTOR = "gin.macro"
_TYPE_NAMES = {
    bool: "True or False",
    int | float: "a number",
    str: "a quoted string",
    list | tuple: "a list",
}


def apply_config(config: GinConfig, origin: object) -> None:
    """Adds `config` to gin's bindings. Its configurables must have been imported."""
    with contextlib.ExitStack() as stack:
        if "" not in sys.path:  # Lets `import my_objective` find a file in the working directory.
            sys.path.append("")
            stack.callback(sys.path.remove, "")
        try:
            gin.parse_config(config.to_text())
            _check_types()
        except (SyntaxError, ValueError, ImportError) as error:
            # The line number refers to `to_text`, not to the user's file.
            message = re.sub(r"In bindings string line \d+", "In:", " ".join(str(error).split()))
            raise InputError(f"In {origin}: {message}") from None


def capture_config(operative: bool = False) -> GinConfig:
    """Returns the current bindings or, if `operative`, every value that was used, with defaults."""
    text = gin.operative_config_str() if operative else gin.config_str()
    return GinConfig.from_text(text, "gin's bindings")


@contextlib.contextmanager
def isolate_bindings(
    defaults: GinConfig | None = None, origin: object = "the defaults", inherit: bool = True
) -> Iterator[None]:
    """Starts a new operative config, and undoes any change to gin on exit.

    Args:
        defaults: Bindings that apply inside, unless an inherited one overrides them.
        origin: Names `defaults` in any error.
        inherit: Whether the caller's bindings apply inside.
    """
    saved_config, saved_operative_config = dict(_CONFIG), dict(_OPERATIVE_CONFIG)
    _CONFIG.clear()
    _OPERATIVE_CONFIG.clear()
    try:
        if defaults:
            apply_config(defaults, origin)
        if inherit:
            for key, parameters in saved_config.items():
                _CONFIG.setdefault(key, {}).update(parameters)
        check_bindings()
        yield
    finally:
        for store, saved in ((_CONFIG, saved_config), (_OPERATIVE_CONFIG, saved_operative_config)):
            store.clear()
            store.update(saved)


def get_parameter_default(selector: str, name: str) -> Any:
    """Returns the default in a configurable's signature, or `inspect.Parameter.empty`."""
    parameter = inspect.signature(gin.get_configurable(selector)).parameters.get(name)
    return parameter.default if parameter else inspect.Parameter.empty


def check_bindings() -> None:
    """Rejects bindings that gin would ignore, or fail on with an obscure message."""
    _check_types()
    references = list(gin.config.iterate_references(_CONFIG))
    for reference in references:
        scope, selector = reference.config_key
        if selector == _MACRO_SELECTOR and reference.config_key not in _CONFIG:
            raise InputError(f"The gin macro %{scope} is not defined.")
        if not reference.evaluate:
            raise InputError(f"The gin reference {reference} needs brackets: {reference}().")
    entered_scopes = {"", *(reference.config_key[0] for reference in references)}
    for scope, selector in _CONFIG:
        if selector != _MACRO_SELECTOR and scope not in entered_scopes:
            raise InputError(f"Nothing enters the gin scope of {scope}/{selector}.")


def _check_types() -> None:
    for (_, selector), parameters in _CONFIG.items():
        for name, value in parameters.items():
            if not _is_literal(value):
                raise InputError(
                    f"{selector}.{name} is a Python object, which a run cannot record."
                )
            expected = _get_type_name(get_parameter_default(selector, name))
            is_computed = isinstance(value, ConfigurableReference)
            if expected and not is_computed and _get_type_name(value) != expected:
                raise InputError(f"{selector}.{name} takes {expected}, not {value!r}.")


def _get_type_name(value: Any) -> str | None:
    return next((name for types, name in _TYPE_NAMES.items() if isinstance(value, types)), None)


def _is_literal(value: Any) -> bool:
    if type(value) in (list, tuple, dict):
        return all(map(_is_literal, value.items() if isinstance(value, dict) else value))
    if type(value) is float:
        return math.isfinite(value)
    return value is None or type(value) in (bool, int, str, bytes, ConfigurableReference)
