"""Imports EnvPool, and loads the shared libraries that its environments need."""

import contextlib
import ctypes
import functools
import importlib.metadata
from typing import Any

from offline_rep.utils.errors import InputError


def _load_library(path: object, requirement: str, apt_packages: str) -> None:
    try:
        ctypes.CDLL(str(path), ctypes.RTLD_GLOBAL)
    except OSError as error:
        raise InputError(
            f"{requirement} ({error}). On Debian or Ubuntu: apt-get install {apt_packages}"
        ) from None


@functools.cache
def load_qt() -> None:
    """Loads Qt, which EnvPool's Procgen links against, from the PyQt5-Qt5 wheel."""
    wheel = importlib.metadata.distribution("PyQt5-Qt5")
    for name in ("libQt5Core.so.5", "libQt5Gui.so.5"):
        path = wheel.locate_file(f"PyQt5/Qt5/lib/{name}")
        _load_library(path, "Procgen needs libGL and GLib", "libgl1 libglib2.0-0")


@functools.cache
def load_egl() -> None:
    """Loads EGL. MuJoCo aborts the process if it renders before this library is loaded."""
    _load_library("libEGL.so.1", "Rendering DeepMind Control needs EGL", "libegl1 libgl1-mesa-dri")


@functools.cache
def import_envpool() -> Any:
    """Returns the `envpool` module."""
    # EnvPool looks for Qt only once, on import, though only Procgen needs it.
    with contextlib.suppress(InputError):
        load_qt()
    import envpool.mujoco.dmc.registration

    return envpool
