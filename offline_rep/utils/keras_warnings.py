"""Keras warnings that do not apply to this package."""

import contextlib
import warnings
from collections.abc import Iterator


@contextlib.contextmanager
def ignore_input_name_warning() -> Iterator[None]:
    """Keras expects inputs to be named after their keys, but forbids the "/" of nested fields."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "When providing `inputs` as a dict")
        yield
