"""Imports TF-Agents, which pip cannot install as an ordinary dependency on Python 3.14."""

import contextlib
import importlib
import importlib.util
import io

from offline_rep.utils.errors import InputError

INSTALL_COMMAND = 'pip install ".[tf-agents]" && pip install --no-deps tf-agents==0.19.0'


def has_tf_agents() -> bool:
    return importlib.util.find_spec("tf_agents") is not None


def import_tf_agents() -> None:
    """Raises `InputError`, with the install command, if TF-Agents or its imports are absent."""
    try:
        with contextlib.redirect_stderr(io.StringIO()):  # Gym prints a deprecation notice.
            importlib.import_module("tf_agents")
    except ImportError as error:
        raise InputError(
            f"Cannot import TF-Agents: {error}. In offline_rep's source directory, "
            f"run: {INSTALL_COMMAND}"
        ) from None
