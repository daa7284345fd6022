"""A PNG encoder that is several times faster than Pillow's, because it applies no row filter."""

import struct
import zlib

import numpy as np

COLOR_TYPES = {1: 0, 3: 2, 4: 6}  # By channel count.
_SIGNATURE = b"\x89PNG\r\n\x1a\n"


def encode_png(frames: np.ndarray) -> list[bytes]:
    """Encodes uint8 frames [T, H, W, C] as T PNG images. C is 1, 3 or 4."""
    frame_count, height, width, channels = frames.shape
    header = struct.pack(">IIBBBBB", width, height, 8, COLOR_TYPES[channels], 0, 0, 0)
    prefix, suffix = _SIGNATURE + _encode_chunk(b"IHDR", header), _encode_chunk(b"IEND", b"")
    # Each scanline starts with its filter type, and 0 means none.
    scanlines = np.zeros((frame_count, height, 1 + width * channels), np.uint8)
    scanlines[:, :, 1:] = frames.reshape(frame_count, height, width * channels)
    return [
        prefix + _encode_chunk(b"IDAT", zlib.compress(image, 1)) + suffix for image in scanlines
    ]


def _encode_chunk(chunk_type: bytes, data: bytes) -> bytes:
    body = chunk_type + data
    return struct.pack(">I", len(data)) + body + struct.pack(">I", zlib.crc32(body))
