"""Declares a setting once, for Python, gin and the command line."""

import dataclasses
from typing import Any


def declare_option(description: str, default: Any = None) -> Any:
    """Returns a dataclass field that is also a flag, with `description` as its help text."""
    return dataclasses.field(default=default, metadata={"help": description})
