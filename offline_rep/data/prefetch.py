"""Feeds batches to `Agent.update_step` through `tf.data`, ahead of their use."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

import tensorflow as tf

from offline_rep.core.batch import SequenceSpec
from offline_rep.data.dataset import Dataset
from offline_rep.data.sampler import Annotations, Sampler
from offline_rep.utils.py_function import call_in_graph

_PREFETCH_BATCHES = 2


class BatchPrefetcher:
    """Calls `make_batch(start)`, `make_batch(start + 1)` and so on in the background.

    Attributes:
        iterator: The batches, on the GPU if there is one.
    """

    def __init__(self, make_batch: Callable[[int], Any], start: int = 0):
        # The graph must not refer to this object, or the cycle would keep the iterator alive.
        errors: list[Exception] = []
        example = make_batch(start)

        def load_batch(index: int) -> Any:
            try:
                return make_batch(int(index))
            except Exception as error:
                errors.append(error)
                raise

        @tf.autograph.experimental.do_not_convert
        def load_batch_in_graph(index: tf.Tensor) -> Any:
            return call_in_graph(load_batch, example, index)

        indices = tf.data.Dataset.range(start, 2**62)
        batches = indices.map(load_batch_in_graph).prefetch(_PREFETCH_BATCHES)
        if gpus := tf.config.list_logical_devices("GPU"):
            batches = batches.apply(
                tf.data.experimental.prefetch_to_device(gpus[0].name, _PREFETCH_BATCHES)
            )
        self.iterator: tf.data.Iterator = iter(batches)
        self._errors = errors

    @contextlib.contextmanager
    def reraise_errors(self) -> Iterator[None]:
        """Raises the original error of `make_batch`, which TensorFlow wraps in an `OpError`."""
        try:
            yield
        except tf.errors.OpError:
            if self._errors:
                raise self._errors[0] from None
            raise


def sample_batches(
    dataset: Dataset,
    window: SequenceSpec,
    batch_size: int = 256,
    seed: int = 0,
    start: int = 0,
    annotations: Annotations | None = None,
) -> tf.data.Iterator:
    """Returns an endless iterator of `Batch` for `Agent.update_step`.

    Args:
        dataset: From `open_dataset`.
        window: What each window must hold, from `Agent.window()`.
        batch_size: The number of windows in each batch, B.
        seed: Each batch is a function of this seed and its index.
        start: The index of the first batch.
        annotations: Columns [N, ...], with a row for each transition, to add to each batch.
    """
    return BatchPrefetcher(Sampler(dataset, window, batch_size, seed, annotations), start).iterator
