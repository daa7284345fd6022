"""Encodes many frames, and summarises their features."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import tensorflow as tf

from offline_rep.utils.progress import show_progress

CHUNK_SIZE = 256


def map_in_chunks(
    function: Callable[[Any], Any],
    load_rows: Callable[[np.ndarray], Any],
    row_count: int,
    title: str,
) -> Iterator[Any]:
    """Yields `function(load_rows(rows))` as NumPy arrays, for all rows in order."""
    starts = range(0, row_count, CHUNK_SIZE)
    # The last chunk wraps around, so that `function` is traced for one shape only.
    chunks = ((start + np.arange(CHUNK_SIZE)) % row_count for start in starts)
    with ThreadPoolExecutor(1) as executor, show_progress(title, row_count, "frames") as bar:
        for start, inputs in zip(
            starts, executor.map(load_rows, chunks, buffersize=2), strict=True
        ):
            size = min(CHUNK_SIZE, row_count - start)
            yield tf.nest.map_structure(
                lambda column, size=size: column.numpy()[:size], function(inputs)
            )
            bar.update(size)


def compute_effective_rank(features: np.ndarray) -> float:
    """Returns exp(entropy) of the normalised singular values of centred `features`, [N, D]."""
    singular_values = tf.linalg.svd(features - features.mean(axis=0), compute_uv=False).numpy()
    probabilities = singular_values[singular_values > 0] / (singular_values.sum() or 1)
    return float(np.exp(-probabilities @ np.log(probabilities))) if probabilities.size else 0.0


def summarize_features(features: np.ndarray) -> dict[str, float]:
    """Returns the metrics that reveal a collapse of `features` [N, D]."""
    if not np.isfinite(features).all():
        return {}
    return {
        "features/std": float(features.std(axis=0).mean()),
        "features/effective_rank": compute_effective_rank(features),
    }
