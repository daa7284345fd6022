"""Trains the heads of one method."""

import collections
from collections.abc import Iterator
from typing import Any

import keras
import tensorflow as tf

from offline_rep.core.batch import Batch
from offline_rep.nn.layers import get_named_weights
from offline_rep.nn.method import Component, Features, Loss, Method, View
from offline_rep.nn.optimizer import Adam, Optimizer
from offline_rep.nn.rng import RandomStream
from offline_rep.targets import TargetNetwork
from offline_rep.utils.errors import InputError

type Metrics = dict[str, tf.Tensor]


class HeadTrainer:
    """A method with its optimiser and target networks.

    Attributes:
        weights: The variables of every head, by checkpoint key, which is the attribute's path.
        targets: The method's target networks.
    """

    def __init__(self, name: str, method: Method, settings: Adam):
        self.name = name
        self.method = method
        self.weights: dict[str, tf.Variable] = {}
        self.targets: list[TargetNetwork] = []
        trainable: list[tf.Variable] = []
        for path, head in _find_heads(method):
            if isinstance(head, TargetNetwork):
                self.targets.append(head)
                self.weights |= get_named_weights(path, head.model)
            elif isinstance(head, tf.Variable):
                self.weights[path] = head
                if head.trainable:
                    trainable.append(head)
            else:
                self.weights |= get_named_weights(path, head)
                trainable += [weight.value for weight in head.trainable_weights]
        paths = {id(weight): path for path, weight in self.weights.items()}
        self._trainable = {paths[id(weight)]: weight for weight in trainable}
        learning_rates = {
            path: learning_rate
            for head, learning_rate in method.learning_rates.items()
            for path in self._select_weights(head)
        }
        self.optimizer = Optimizer(self._trainable, settings, learning_rates)

    def fit(
        self, batch: Batch, features: Features, random: RandomStream, step: tf.Tensor
    ) -> tuple[Metrics, dict[View, tf.Tensor]]:
        """Takes an optimiser step on the heads, and then updates their target networks.

        Returns:
            The metrics by 'method/metric' name, and the gradient [B, D] of each view's features.
        """
        metrics, weight_gradients, feature_gradients = self.compute_gradients(
            batch, features, random
        )
        if weight_gradients:
            metrics["grad_norm"] = self.optimizer.apply(list(weight_gradients.values()), step)
        if feature_gradients:
            # Comparing this between methods helps to choose their loss weights.
            metrics["feature_grad_norm"] = tf.linalg.global_norm(list(feature_gradients.values()))
        for target in self.targets:
            target.soft_update(step)
        return {f"{self.name}/{name}": value for name, value in metrics.items()}, feature_gradients

    def compute_gradients(
        self, batch: Batch, features: Features, random: RandomStream
    ) -> tuple[Metrics, dict[str, tf.Tensor], dict[View, tf.Tensor]]:
        """Differentiates the method's losses, each for only the heads that it trains.

        Returns:
            The metrics, each trainable weight's gradient by path, and the gradient [B, D] of each
            view that a loss depends on.

        Raises:
            InputError: If a trainable weight gets no gradient.
        """
        with tf.GradientTape(persistent=True) as tape:
            tape.watch(list(features.values()))
            terms = self.method.losses(batch, features, random)
            metrics = {name: term.mean() for name, term in terms.items()}
            # Losses with equal `trains` are summed, so that they share one backward pass.
            totals: dict[tuple[str, ...] | None, tf.Tensor] = collections.defaultdict(float)
            for name, term in terms.items():
                if isinstance(term, Loss):
                    totals[term.trains] += self.method.weight * term.weight * metrics[name]

        sums: dict[str | View, tf.Tensor] = {}
        for heads, total in totals.items():
            sources: dict[Any, Any] = (
                self._trainable | dict(features) if heads is None else self._select_weights(*heads)
            )
            gradients = tape.gradient(total, list(sources.values()))
            for key, gradient in zip(sources, gradients, strict=True):
                if gradient is not None:
                    gradient = tf.convert_to_tensor(gradient)  # A gather's gradient is sparse.
                    sums[key] = sums[key] + gradient if key in sums else gradient
        if missing_paths := [path for path in self._trainable if path not in sums]:
            raise InputError(f"No loss of {self.name} reaches its head {missing_paths[0]!r}.")
        return (
            metrics | {"loss": sum(totals.values())},
            {path: sums[path] for path in self._trainable},
            {view: sums[view] for view in features if view in sums},
        )

    def compute_metrics(self, batch: Batch, features: Features, random: RandomStream) -> Metrics:
        """Returns the metrics, and restores any running statistics that the losses updated."""
        saved_values = [weight.read_value() for weight in self.weights.values()]
        terms = self.method.losses(batch, features, random)
        metrics = {f"{self.name}/{name}": term.mean() for name, term in terms.items()}
        for weight, value in zip(self.weights.values(), saved_values, strict=True):
            weight.assign(value)
        return metrics

    def _select_weights(self, *heads: str) -> dict[str, tf.Variable]:
        """Returns the trainable weights of the heads with these attribute paths."""
        prefixes = tuple(f"{head}/" for head in heads)
        return {
            path: weight
            for path, weight in self._trainable.items()
            if f"{path}/".startswith(prefixes)
        }


def _find_heads(component: Component, prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Yields the attribute path and value of each head, including those of nested components."""
    for name, value in vars(component).items():
        if isinstance(value, tf.Variable | keras.layers.Layer | TargetNetwork):
            yield prefix + name, value
        elif isinstance(value, keras.Variable):
            yield prefix + name, value.value
        elif isinstance(value, Component) and not isinstance(value, Method):
            yield from _find_heads(value, f"{prefix}{name}/")
