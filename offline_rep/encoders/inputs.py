"""Routes an observation's fields to an encoder architecture."""

import collections
import contextlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence

import gin
import keras
import tensorflow as tf
from keras import KerasTensor, ops

from offline_rep.nn.layers import make_dense
from offline_rep.utils.errors import InputError

type Inputs = Mapping[str, KerasTensor]

MIN_VARIANCE = 0.01


def reads_fields[Architecture: Callable[..., KerasTensor]](
    padded: bool = False,
) -> Callable[[Architecture], Architecture]:
    """Returns a decorator for an architecture that takes the dictionary of fields, not an image.

    Args:
        padded: Whether the fields contain padding, which rules out `inputs.normalize`.
    """

    def mark_architecture(architecture: Architecture) -> Architecture:
        vars(architecture).update(reads_fields=True, reads_padding=padded)
        return architecture

    return mark_architecture


def flatten_fields(fields: Iterable[KerasTensor]) -> KerasTensor:
    """Flattens each of `fields`, [B, ...], and concatenates them to [B, total size]."""
    return ops.concatenate([keras.layers.Flatten()(values) for values in fields], axis=1)


class RunningNormalization(keras.layers.Layer):
    """Standardises the last axis by the mean and variance of all training batches so far."""

    # With soft-updated statistics, a target would get nearly raw inputs for hundreds of updates.
    shared_with_targets = True

    def build(self, shape: tuple[int | None, ...]) -> None:
        statistics_shape = shape[1:][-1:]  # () for a scalar field.
        self.count = self.add_weight((), "zeros", trainable=False, name="count")
        self.mean = self.add_weight(statistics_shape, "zeros", trainable=False, name="mean")
        self.variance = self.add_weight(statistics_shape, "ones", trainable=False, name="variance")

    def call(self, values: tf.Tensor, training: bool = False) -> tf.Tensor:
        if training:
            mean, variance = tf.nn.moments(values, list(range(values.shape.rank - self.mean.ndim)))
            batch_size = tf.cast(tf.shape(values)[0], tf.float32)
            rate, delta = batch_size / self.count.assign_add(batch_size), mean - self.mean
            self.mean.assign_add(rate * delta)
            self.variance.assign((1 - rate) * (self.variance + rate * delta**2) + rate * variance)
        return (values - self.mean) * tf.math.rsqrt(tf.maximum(self.variance, MIN_VARIANCE))


@contextlib.contextmanager
def _use_dtype_policy(name: str) -> Iterator[None]:
    previous_policy = keras.mixed_precision.global_policy()
    keras.mixed_precision.set_global_policy(name)
    try:
        yield
    finally:
        keras.mixed_precision.set_global_policy(previous_policy)


@gin.configurable("inputs", allowlist=["normalize", "vector_hidden", "mixed_precision"])
def apply_encoder(
    architecture: Callable[..., KerasTensor],
    fields: Inputs,
    normalize: bool = False,
    vector_hidden: Sequence[int] = (128,),
    mixed_precision: bool = False,
) -> KerasTensor:
    """Applies an encoder architecture to the fields of an observation.

    Images of one size, such as colour and depth, are concatenated on the channel axis. Each size
    gets a separate instance of an image architecture.

    Args:
        architecture: An entry of `ENCODERS`.
        fields: Keras inputs, each [B, ...].
        normalize: Whether to standardise each channel or vector entry by running statistics.
        vector_hidden: The widths of the dense layers that encode the vector fields, whose output
            is concatenated with an image architecture's features.
        mixed_precision: Whether image architectures compute in bfloat16. Weights stay float32.

    Returns:
        Features, [B, D] float32.

    Raises:
        InputError: If `architecture` does not support `normalize` or `mixed_precision`.
    """
    if normalize:
        if getattr(architecture, "reads_padding", False):
            raise InputError(
                "`inputs.normalize = True` would include this encoder's padding in the statistics."
            )
        fields = {name: RunningNormalization()(values) for name, values in fields.items()}
    if hasattr(architecture, "reads_fields"):
        if mixed_precision:
            raise InputError("`inputs.mixed_precision = True` is only for image encoders.")
        return architecture(fields)

    images_by_size = collections.defaultdict(list)
    vectors = []
    for values in fields.values():
        if values.ndim == 4:
            images_by_size[tuple(values.shape[1:3])].append(values)
        else:
            vectors.append(values)
    with _use_dtype_policy("mixed_bfloat16" if mixed_precision else "float32"):
        image_features = [
            architecture(ops.concatenate(images, axis=-1)) for images in images_by_size.values()
        ]
    features = [ops.cast(values, "float32") for values in image_features]
    if vectors:
        vector_features = flatten_fields(vectors)
        for size in vector_hidden:
            vector_features = make_dense(size, "relu")(vector_features)
        features.append(vector_features)
    return ops.concatenate(features, axis=1)
