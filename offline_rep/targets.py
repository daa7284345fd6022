"""Target networks: copies whose weights are a moving average of an online network's."""

import dataclasses
from typing import Any

import keras
import tensorflow as tf

from offline_rep.utils.checks import check_integer, check_number
from offline_rep.utils.keras_warnings import ignore_input_name_warning


@dataclasses.dataclass(frozen=True)
class TargetUpdate:
    """The update rule `target = (1 - rate) * target + rate * online`.

    Attributes:
        rate: The soft-update coefficient, from 0 to 1. A rate of 1 is a hard update.
        period: The number of training updates per target update.
    """

    rate: float = 0.005
    period: int = 1

    def __post_init__(self) -> None:
        check_number("target_rate", self.rate, 0.0, 1.0)
        check_integer("target_period", self.period, 1)


class TargetNetwork:
    """A copy of a network that gets no gradient. The agent updates it after each training update.

    Args:
        online: A functional or sequential model, or a layer whose constructor creates its weights.
            Layers that set `shared_with_targets = True` are shared instead of copied.
        update: The rule that `soft_update` applies.

    Attributes:
        model: The copy.
    """

    def __init__(self, online: keras.layers.Layer, update: TargetUpdate):
        self.model = (
            _clone_model(online) if isinstance(online, keras.Model) else _clone_layer(online)
        )
        self._online = online
        self._update = update
        self.hard_update()

    def __call__(self, inputs: Any) -> tf.Tensor:
        return tf.stop_gradient(self.model(inputs, training=False))

    def hard_update(self) -> None:
        """Overwrites the target's weights with the online network's."""
        self.model.set_weights(self._online.get_weights())

    def soft_update(self, step: tf.Tensor) -> None:
        """Applies the update rule to all float weights, including normalisation statistics.

        Args:
            step: The zero-based index of the training update that has just finished.
        """
        rate = self._update.rate * tf.cast((step + 1) % self._update.period == 0, tf.float32)
        for target, online in zip(self.model.weights, self._online.weights, strict=True):
            # Keras's Normalization layer has a constant integer weight, `count`.
            if target is not online and target.value.dtype.is_floating:
                target.assign((1 - rate) * target + rate * online)


def _clone_model(model: keras.Model) -> keras.Model:
    with ignore_input_name_warning():
        return keras.models.clone_model(model, clone_function=_clone_layer, recursive=True)


def _clone_layer(layer: keras.layers.Layer) -> keras.layers.Layer:
    # A layer with no weights needs no copy, and some, such as a Lambda, cannot be serialised.
    is_shared = getattr(layer, "shared_with_targets", False) or not getattr(layer, "weights", None)
    return layer if is_shared else type(layer).from_config(layer.get_config())
