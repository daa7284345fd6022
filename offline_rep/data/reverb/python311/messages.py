"""The messages on the side process's pipes: a line of JSON, then the bytes of each array.

NumPy's pickles are not portable between the two processes' major versions.
"""

import json
from collections.abc import Mapping, Sequence
from typing import IO, Any

import numpy as np

Message = tuple[dict[str, Any], list[np.ndarray]]


def write_message(
    pipe: IO[bytes], header: Mapping[str, Any], arrays: Sequence[np.ndarray] = ()
) -> None:
    layouts = [(array.shape, array.dtype.str) for array in arrays]
    pipe.write(json.dumps([header, layouts]).encode() + b"\n")
    for array in arrays:
        pipe.write(np.ravel(array).view(np.uint8).data)
    pipe.flush()


def read_message(pipe: Any) -> Message:
    """Returns the header and the arrays. Raises `EOFError` if the other process has exited."""
    line = pipe.readline()
    if not line.endswith(b"\n"):
        raise EOFError
    header, layouts = json.loads(line)
    arrays = [np.empty(shape, dtype) for shape, dtype in layouts]
    for array in arrays:
        if pipe.readinto(array.reshape(-1).view(np.uint8)) != array.nbytes:
            raise EOFError
    return header, arrays
