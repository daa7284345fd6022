"""Calls Python from a TensorFlow graph."""

from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf


def call_in_graph(function: Callable[..., Any], example: Any, *arguments: tf.Tensor) -> Any:
    """Calls `function` on each graph run. Its result must have the structure of `example`."""
    arrays = [np.asarray(array) for array in tf.nest.flatten(example)]
    tensors = tf.numpy_function(
        lambda *values: [np.asarray(array) for array in tf.nest.flatten(function(*values))],
        arguments,
        [array.dtype for array in arrays],
    )
    shaped = [
        tf.ensure_shape(tensor, array.shape) for tensor, array in zip(tensors, arrays, strict=True)
    ]
    return tf.nest.pack_sequence_as(example, shaped)
