"""Frames in lossless zstd blocks, for large datasets.

Reading a frame decodes its whole block, so blocks must be short. They still compress well,
because they share a dictionary: a sample of frames, which holds the backgrounds and sprites.
"""

import array
import itertools
import os
import weakref
from concurrent.futures import Executor
from pathlib import Path
from typing import IO

import numpy as np
import zstandard

from offline_rep.core.specs import Field
from offline_rep.utils.errors import InputError

FRAMES_PER_BLOCK = 4
DICTIONARY_SOURCE_BYTES = 2**27  # The dictionary is sampled from this prefix of the dataset.
_DICTIONARY_SAMPLING_PERIOD = 32  # It holds one in this many frames of that prefix.
# zstd's default hash table is too small to index a dictionary of megabytes. The table is copied
# for each block, so a `hash_log` above 18 costs much time and saves little space.
_PARAMETERS = zstandard.ZstdCompressionParameters.from_level(
    1, window_log=23, hash_log=18, min_match=6
)
NUM_THREADS = min(len(os.sched_getaffinity(0)), 8)


def _load_dictionary(content: np.ndarray) -> zstandard.ZstdCompressionDict:
    return zstandard.ZstdCompressionDict(content.tobytes(), zstandard.DICT_TYPE_RAWCONTENT)


class BlockWriter:
    """Compresses one field's frames on the threads of `executor`, and appends them to `file`."""

    def __init__(self, file: IO[bytes], executor: Executor):
        self._file, self._executor = file, executor
        self._buffered_episodes: list[np.ndarray] = []  # Until the dictionary is built.
        self._buffered_bytes = 0
        self._dictionary = np.empty(0, np.uint8)
        self._compressors: list[zstandard.ZstdCompressor] = []  # One for each thread.
        self._index = array.array("q", [0, 0])  # The flattened index that `finish` returns.

    def write(self, frames: np.ndarray) -> None:
        """Appends an episode's frames, [T, ...] and contiguous. No block spans two episodes."""
        if not self._compressors:
            self._buffered_episodes.append(frames.copy())
            self._buffered_bytes += frames.nbytes
            if self._buffered_bytes >= DICTIONARY_SOURCE_BYTES:
                self._start_compression()
            return

        def compress_blocks(
            compressor: zstandard.ZstdCompressor, starts: np.ndarray
        ) -> list[bytes]:
            blocks = (frames[start : start + FRAMES_PER_BLOCK] for start in starts)
            return [compressor.compress(block.data) for block in blocks]

        starts = np.arange(0, len(frames), FRAMES_PER_BLOCK)
        shards = self._executor.map(
            compress_blocks, self._compressors, np.array_split(starts, NUM_THREADS)
        )
        first_frame = self._index[-2]
        blocks = itertools.chain.from_iterable(shards)
        for start, block in zip(starts.tolist(), blocks, strict=True):
            end_frame = first_frame + min(start + FRAMES_PER_BLOCK, len(frames))
            self._index.extend([end_frame, self._index[-1] + self._file.write(block)])

    def finish(self) -> tuple[np.ndarray, np.ndarray]:
        """Returns the dictionary, and each block's first frame and first byte, [blocks + 1, 2]."""
        if not self._compressors:
            self._start_compression()
        return self._dictionary, np.array(self._index).reshape(-1, 2)

    def _start_compression(self) -> None:
        """Builds the dictionary from the buffered episodes, and then writes them."""
        # The sample is random, since a fixed stride could alias with a scrolling background.
        generator = np.random.default_rng(0)
        sample = b"".join(
            frames[generator.random(len(frames)) < 1 / _DICTIONARY_SAMPLING_PERIOD].tobytes()
            for frames in self._buffered_episodes
        )
        max_bytes = DICTIONARY_SOURCE_BYTES // _DICTIONARY_SAMPLING_PERIOD
        self._dictionary = np.frombuffer(sample[:max_bytes], np.uint8)
        dictionary = _load_dictionary(self._dictionary)
        dictionary.precompute_compress(compression_params=_PARAMETERS)
        self._compressors = [
            zstandard.ZstdCompressor(dict_data=dictionary) for _ in range(NUM_THREADS)
        ]
        for frames in self._buffered_episodes:
            self.write(frames)
        self._buffered_episodes.clear()


class CompressedFrames:
    """The thread-safe `Frames` of a file that `BlockWriter` wrote.

    The file is read rather than mapped, so that a process's resident memory does not grow.
    """

    def __init__(self, path: Path, field: Field, dictionary: np.ndarray, index: np.ndarray):
        self._path = path
        self._dictionary = _load_dictionary(dictionary)
        self._first_frame, self._first_byte = np.ascontiguousarray(index.T)
        self._descriptor = os.open(path, os.O_RDONLY)
        weakref.finalize(self, os.close, self._descriptor)
        self.shape = (int(self._first_frame[-1]), *field.shape)
        self.dtype = np.dtype(field.dtype)

    def __getitem__(self, rows: np.ndarray, /) -> np.ndarray:
        frames = np.empty((*np.shape(rows), *self.shape[1:]), self.dtype)
        rows = np.ravel(rows)
        frame_bytes = self.dtype.itemsize * int(np.prod(self.shape[1:]))
        blocks = np.searchsorted(self._first_frame, rows, "right") - 1
        starts, stops = self._first_byte[blocks].tolist(), self._first_byte[blocks + 1].tolist()
        offsets = ((rows - self._first_frame[blocks]) * frame_bytes).tolist()
        decompress = zstandard.ZstdDecompressor(self._dictionary).decompress
        output = frames.reshape(-1).view(np.uint8).data
        block, block_start = memoryview(b""), None
        try:
            for index, (start, stop, offset) in enumerate(zip(starts, stops, offsets, strict=True)):
                if start != block_start:  # Consecutive rows usually share a block.
                    compressed = os.pread(self._descriptor, stop - start, start)
                    block, block_start = memoryview(decompress(compressed)), start
                position = index * frame_bytes
                output[position : position + frame_bytes] = block[offset : offset + frame_bytes]
        except zstandard.ZstdError:
            raise InputError(f"{self._path} is damaged. Delete it to have it rebuilt.") from None
        return frames
