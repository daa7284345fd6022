"""An encoder with its optimiser and target networks."""

from collections.abc import Collection, Mapping, Sequence

import keras
import tensorflow as tf

from offline_rep.core.specs import Field
from offline_rep.encoders.base import build_model
from offline_rep.nn.layers import get_named_weights
from offline_rep.nn.optimizer import Adam, Optimizer
from offline_rep.targets import TargetNetwork, TargetUpdate


class EncoderTrainer:
    """Builds the registered `architecture` for observations with these `fields`, and trains it.

    Attributes:
        model: From a dictionary of float32 fields [B, ...] to features [B, feature_size].
        weights: The variables of the model and of its targets, by checkpoint key.
    """

    def __init__(self, architecture: str, fields: Mapping[str, Field], settings: Adam):
        self.model = build_model(architecture, fields)
        self.feature_size: int = self.model.output_shape[-1]
        self.targets: dict[TargetUpdate, TargetNetwork] = {}
        self.weights = get_named_weights("online", self.model)
        trainable_ids = {id(weight.value) for weight in self.model.trainable_weights}
        self.optimizer = Optimizer(
            {key: weight for key, weight in self.weights.items() if id(weight) in trainable_ids},
            settings,
        )

    def add_target(self, update: TargetUpdate) -> None:
        """Adds a target network, unless one with an equal `update` rule exists."""
        if update not in self.targets:
            self.targets[update] = target = TargetNetwork(self.model, update)
            self.weights |= get_named_weights(
                f"target_{update.rate:g}_{update.period}", target.model
            )

    def get_model(self, target: TargetUpdate | None) -> keras.Model:
        """Returns the target network with this update rule, or the online model for None."""
        return self.targets[target].model if target else self.model

    def update_targets(self, updates: Collection[TargetUpdate], step: tf.Tensor) -> None:
        """Soft-updates only the target networks whose rules are in `updates`."""
        for update, target in self.targets.items():
            if update in updates:
                target.soft_update(step)

    def apply_gradients(self, gradients: Sequence[tf.Tensor], step: tf.Tensor) -> tf.Tensor:
        """Takes an optimiser step, and returns the norm of the gradients before clipping."""
        return self.optimizer.apply(gradients, step)
