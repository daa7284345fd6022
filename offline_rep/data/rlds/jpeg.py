"""Detects JPEG frames by their bytes, since no layout reliably records its image encoding."""

import io
from collections.abc import Iterable

import numpy as np
import tensorflow as tf
from PIL import Image

_START_MARKER = b"\xff\xd8\xff"
_END_MARKER = b"\xff\xd9"


def is_jpeg(payload: bytes) -> bool:
    """Checks both markers, since raw pixels may start with the first. Allows zero padding."""
    return payload.startswith(_START_MARKER) and payload.rstrip(b"\0").endswith(_END_MARKER)


def contains_jpeg(record: bytes, keys: Iterable[str]) -> bool:
    """Returns whether any of the features `keys` of a serialized Example starts with a JPEG."""
    features = tf.train.Example.FromString(record).features.feature
    return any(is_jpeg(payload) for key in keys for payload in features[key].bytes_list.value[:1])


def decode_jpeg(payload: bytes, shape: tuple[int, ...]) -> np.ndarray:
    """Decodes a uint8 image, whose header must match `shape`: [H, W, C] or [H, W]."""
    with Image.open(io.BytesIO(payload), formats=["JPEG"]) as image:
        actual_shape = (image.height, image.width, len(image.getbands()))
        if actual_shape != (*shape, 1, 1)[:3]:
            raise ValueError(f"an image has shape {actual_shape}, not {shape}")
        return np.asarray(image).reshape(shape)
