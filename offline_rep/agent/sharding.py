"""Shards the encoders' passes, which are nearly all of an update's work, over GPUs or cores.

Heads and losses see the concatenated features, so contrastive negatives and batch statistics are
those of the unsharded batch.
"""

import contextlib
import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import keras
import tensorflow as tf

from offline_rep.core.batch import Observation
from offline_rep.encoders.inputs import RunningNormalization
from offline_rep.utils.checks import check_integer
from offline_rep.utils.errors import InputError

# On a CPU, a core that takes one shard through every layer keeps its activations in cache and needs
# no synchronisation. The shard count ignores the core count, so sums have one order on any machine.
SHARD_ACTIVATIONS = 4_000_000
MIN_SHARDS = 2
MAX_SHARDS = 16
MAX_GRAPH_LAYERS = 800  # Each shard repeats the layers in the graph, which slows tracing.
MIN_SHARD_ROWS = 2  # oneDNN convolves a batch of one image about 25 times slower.


class Encoding(NamedTuple):
    """The result of one encoder pass.

    Attributes:
        features: [B, D].
        backward: From the features' gradient [B, D] and some variables to those variables'
            gradients. It is valid only if the pass had `training=True`.
    """

    features: tf.Tensor
    backward: Callable[[tf.Tensor, Sequence[tf.Variable]], list[tf.Tensor]]


class Sharder:
    """Runs an encoder on shards of a batch: one for each device, or several on a single CPU.

    The devices are the first `num_devices` GPUs or, with no GPU, logical CPUs. Variables stay on
    the first.

    Attributes:
        uses_xla: Whether updates are compiled with XLA.
    """

    def __init__(self, num_devices: int = 1, jit_compile: bool | None = None):
        check_integer("num_devices", num_devices, 1)
        gpus = tf.config.list_logical_devices("GPU")
        devices = [device.name for device in gpus or tf.config.list_logical_devices("CPU")]
        if num_devices > len(devices):
            raise InputError(f"num_devices is {num_devices}, but TensorFlow sees {len(gpus)} GPUs.")
        if jit_compile and num_devices > 1:
            raise InputError(
                f"Agent.jit_compile cannot be True with `num_devices={num_devices}`: one XLA "
                "program cannot span devices."
            )
        self._num_devices = num_devices
        self.uses_xla = bool(gpus and num_devices == 1) if jit_compile is None else jit_compile
        self._shards_over_cores = not (gpus or self.uses_xla or num_devices > 1)
        self._strategy = (
            tf.distribute.experimental.CentralStorageStrategy(devices[:num_devices], devices[0])
            if num_devices > 1
            else None
        )

    def check_model(self, model: keras.Model) -> None:
        """Raises `InputError` if sharding over the devices would change `model`'s outputs."""
        if self._num_devices > 1 and _uses_batch_statistics(model):
            raise InputError(
                "An encoder that uses batch statistics, as inputs.normalize and a fine-tuned "
                f"efficientnet do, needs `num_devices=1`, not {self._num_devices}."
            )

    def encode(self, model: keras.Model, inputs: Observation, training: bool = False) -> Encoding:
        """Applies `model` to the fields `inputs`, each [B, ...], one shard at a time."""
        shard_count = self.count_shards(model, inputs, training)
        pads_shards = self._shards_over_cores and _has_images(inputs) and not training
        inputs, batch_size, padded_size = _pad_batch(
            inputs, shard_count * (MIN_SHARD_ROWS if pads_shards else 1)
        )
        shard_sizes = [(padded_size + index) // shard_count for index in range(shard_count)]
        field_shards = {name: tf.split(values, shard_sizes) for name, values in inputs.items()}
        tapes = [tf.GradientTape() for _ in shard_sizes]
        network = functools.partial(model, training=training)
        if self._shards_over_cores and shard_count > MIN_SHARDS:
            network = tf.function(network, autograph=False)  # Keras is slow to trace; do it once.

        def encode_shard(index: int) -> tf.Tensor:
            with tapes[index] if training else contextlib.nullcontext():
                return network({name: shards[index] for name, shards in field_shards.items()})

        outputs = self._map_shards(encode_shard, shard_count)

        def backpropagate(gradient: tf.Tensor, variables: Sequence[tf.Variable]) -> list[tf.Tensor]:
            output_gradients = tf.split(gradient, shard_sizes)

            def differentiate_shard(index: int) -> list[tf.Tensor]:
                return tapes[index].gradient(outputs[index], variables, output_gradients[index])

            return add_gradients(self._map_shards(differentiate_shard, shard_count))

        return Encoding(tf.concat(outputs, axis=0)[:batch_size], backpropagate)

    def count_shards(self, model: keras.Model, inputs: Observation, training: bool) -> int:
        """Returns the number of shards into which `encode` splits `inputs`."""
        batch_size = next(iter(inputs.values())).shape[0]  # None if it is unknown while tracing.
        uses_cores = self._shards_over_cores and _has_images(inputs)
        if not uses_cores or (training and _uses_batch_statistics(model)):
            return min(self._num_devices, batch_size or self._num_devices)
        outputs = tf.nest.flatten([layer.output for layer in model.layers])
        activation_count = (batch_size or 1) * sum(
            math.prod(output.shape[1:]) for output in outputs
        )
        # A power of two divides evenly among most core counts.
        count = 2 ** math.ceil(math.log2(activation_count / SHARD_ACTIVATIONS))
        count = max(min(count, MAX_SHARDS, MAX_GRAPH_LAYERS // len(model.layers)), MIN_SHARDS)
        return count if batch_size is None else max(min(count, batch_size // MIN_SHARD_ROWS), 1)

    def _map_shards(self, function: Callable[[int], Any], shard_count: int) -> Sequence[Any]:
        """Calls `function` with each shard's index, on that shard's device."""
        if not (strategy := self._strategy) or shard_count < self._num_devices:
            return [function(index) for index in range(shard_count)]
        indices = strategy.experimental_distribute_values_from_function(
            lambda context: context.replica_id_in_sync_group
        )
        return strategy.experimental_local_results(strategy.run(function, (indices,)))


def add_gradients(gradient_lists: Sequence[Sequence[tf.Tensor]]) -> list[tf.Tensor]:
    """Sums, for each variable, lists that hold one gradient per variable."""
    return [tf.add_n(list(gradients)) for gradients in zip(*gradient_lists, strict=True)]


def _pad_batch(inputs: Observation, min_size: int) -> tuple[Observation, Any, Any]:
    """Repeats rows to reach `min_size`. Returns the inputs, and their size before and after."""
    first_field = next(iter(inputs.values()))
    static_size = first_field.shape[0]
    size = static_size or tf.shape(first_field)[0]
    if min_size <= (static_size or 1):
        return inputs, size, size
    padded_size = min_size if static_size else tf.maximum(size, min_size)
    rows = tf.range(padded_size) % size
    return {name: tf.gather(values, rows) for name, values in inputs.items()}, size, padded_size


def _has_images(inputs: Observation) -> bool:
    return any(values.shape.rank == 4 for values in inputs.values())


def _uses_batch_statistics(model: keras.Model) -> bool:
    """Whether, in training, an example's features depend on the other examples of its batch."""
    layer_types = (keras.layers.BatchNormalization, RunningNormalization)
    # Keras has no public traversal of the layers that are nested in a custom layer.
    layers = model._flatten_layers()
    return any(isinstance(layer, layer_types) and layer.trainable for layer in layers)
