"""A checkpoint: named variables and a JSON progress record, in one atomically replaced file."""

import hashlib
import json
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from offline_rep.utils.errors import InputError
from offline_rep.utils.files import load_arrays, save_arrays

if TYPE_CHECKING:
    import tensorflow as tf

type Variables = Mapping[str, tf.Variable]

_PROGRESS_KEY = "progress"


def save_checkpoint(path: Path, variables: Variables, progress: Mapping[str, Any]) -> None:
    """Writes `variables` and the JSON-serialisable `progress` record to an .npz file."""
    arrays = {name: variable.numpy() for name, variable in variables.items()}
    save_arrays(path, arrays | {_PROGRESS_KEY: json.dumps(progress)})


def restore_checkpoint(path: Path, variables: Variables) -> dict[str, Any]:
    """Assigns the stored values to `variables`, and returns the progress record.

    Raises:
        InputError: If the file is damaged, lacks a variable, or has it in another shape.
    """
    arrays = load_arrays(path)
    for name, variable in variables.items():
        if name not in arrays or arrays[name].shape != tuple(variable.shape):
            raise InputError(
                f"{path} has another architecture: it has no {name} of shape {variable.shape}."
            )
        variable.assign(arrays[name])
    return json.loads(str(arrays[_PROGRESS_KEY]))


def read_progress(path: Path) -> dict[str, Any]:
    """Returns the progress record without reading the variables."""
    return json.loads(str(load_arrays(path, [_PROGRESS_KEY])[_PROGRESS_KEY]))


def hash_weights(variables: Variables) -> str:
    """Returns the SHA-256 of the variables' names and values."""
    digest = hashlib.sha256()
    for name in sorted(variables):
        digest.update(name.encode() + variables[name].numpy().tobytes())
    return digest.hexdigest()
