"""Stateless random numbers, which make a resumed run identical to an uninterrupted one."""

import contextlib
import itertools
import random
from collections.abc import Iterator, Sequence

import numpy as np
import tensorflow as tf
from tensorflow.python.eager import context as eager_context

from offline_rep.utils.seeds import derive_seed

type Shape = Sequence[int | tf.Tensor] | tf.Tensor


class RandomStream:
    """Random tensors that depend only on `name`, `step` and the number of earlier draws.

    Args:
        name: The seed, or any other label of the stream.
        step: The index of the update. As a tensor, it varies the draws of a traced function.
    """

    def __init__(self, name: object, step: tf.Tensor | int = 0):
        self._name = name
        self._step = step
        self._draw_indices = itertools.count()

    def fork(self, *names: object) -> RandomStream:
        """Returns an independent stream labelled by `names`. Earlier draws do not affect it."""
        return RandomStream(derive_seed(self._name, *names), self._step)

    def uniform(self, shape: Shape, low: float = 0.0, high: float = 1.0) -> tf.Tensor:
        """Samples uniform float32 values from `low` to `high`. The default excludes 0 and 1."""
        # XLA and the standard kernels differ in how they hash seeds and convert bits to floats,
        # but generate the same bits from a given key and counter.
        bits = tf.raw_ops.StatelessRandomUniformFullIntV2(
            shape=shape,
            key=tf.constant([derive_seed(self._name, next(self._draw_indices))], tf.uint64),
            counter=tf.cast(tf.stack([0, tf.cast(self._step, tf.int64)]), tf.uint64),
            alg=tf.random.Algorithm.PHILOX.value,
            dtype=tf.int32,
        )
        unit = (tf.cast(tf.bitwise.bitwise_and(bits, 2**23 - 1), tf.float32) + 0.5) / 2**23
        return low + (high - low) * unit

    def normal(self, shape: Shape) -> tf.Tensor:
        """Samples float32 values from the standard normal distribution."""
        return tf.math.ndtri(self.uniform(shape))

    def integers(self, shape: Shape, count: int) -> tf.Tensor:
        """Samples uniform int32 values from 0 to `count` - 1."""
        return tf.minimum(tf.cast(self.uniform(shape, high=count), tf.int32), count - 1)

    def gumbel(self, shape: Shape) -> tf.Tensor:
        """Samples Gumbel noise. The argmax of logits plus this noise samples their softmax."""
        return -tf.math.log(-tf.math.log(self.uniform(shape)))


@contextlib.contextmanager
def seed_initializers(*names: object) -> Iterator[None]:
    """Seeds the global generators from `names` inside the context, and restores them on exit."""
    # Keras's initialisers draw their seeds from `random`. A custom head may use any generator.
    python_state, numpy_state = random.getstate(), np.random.get_state()
    # TensorFlow has no public way to save the position in its stream of operation seeds.
    context = eager_context.context()
    tensorflow_state = context._seed, getattr(context, "_rng", None)
    for set_seed in (random.seed, np.random.seed, tf.random.set_seed):
        set_seed(derive_seed(*names) % 2**31)
    try:
        yield
    finally:
        random.setstate(python_state)
        np.random.set_state(numpy_state)
        context._seed, context._rng = tensorflow_state
