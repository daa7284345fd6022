"""Twin Q-networks: two independent estimates of Q, stacked along one axis."""

from collections.abc import Sequence
from typing import Any

import keras
import tensorflow as tf

from offline_rep.nn.layers import StateActionMlp, make_mlp, make_twin_mlp
from offline_rep.nn.method import MethodSpec
from offline_rep.utils.errors import InputError


def make_twin_q_network(
    setup: MethodSpec, hidden: Sequence[int], bilinear: bool
) -> keras.layers.Layer:
    """Builds the twin Q-network for `setup.action_space`.

    Returns:
        For discrete actions, a layer from features, [N, feature_size], to [N, 2, sum(branches)].
        For continuous actions, a `TwinContinuousQ`.

    Raises:
        InputError: If `bilinear` is set, and the actions are continuous or `hidden` is empty.
    """
    space = setup.action_space
    if bilinear and not (space.branches and hidden):
        raise InputError(
            "bilinear = True needs discrete actions and at least one hidden width, but the actions "
            f"are {space.kind} and hidden = {hidden!r}."
        )
    if bilinear:
        head = TwinBilinearQ(setup.feature_size, sum(space.branches), hidden)
        return keras.Sequential([keras.Input((setup.feature_size,)), head])
    if space.branches:
        return make_twin_mlp(setup.feature_size, hidden, sum(space.branches))
    return TwinContinuousQ(setup.feature_size, space.num_continuous, hidden)


class TwinContinuousQ(keras.layers.Layer):
    """Maps `(features, actions)`, [N, feature_size] and [..., N, action_size], to [..., N, 2]."""

    def __init__(self, feature_size: int, action_size: int, hidden: Sequence[int]):
        super().__init__()
        self.feature_size, self.action_size, self.hidden = feature_size, action_size, tuple(hidden)
        self.twins = [StateActionMlp(feature_size, action_size, hidden, 1) for _ in range(2)]
        self.built = True

    def call(self, inputs: tuple[tf.Tensor, tf.Tensor]) -> tf.Tensor:
        return tf.concat([twin(inputs) for twin in self.twins], axis=-1)

    def get_config(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in ("feature_size", "action_size", "hidden")}


class TwinBilinearQ(keras.layers.Layer):
    """GSF's head (Mazoure et al. 2022): Q_i(z, a) = f_i(z) . g_i(one_hot(a)).

    It maps features, [N, feature_size], to [N, 2, num_actions]. The last of `widths` is the size of
    both embeddings, and the others are the hidden layers of f and g.
    """

    def __init__(self, feature_size: int, num_actions: int, widths: Sequence[int]):
        super().__init__()
        self.feature_size, self.num_actions, self.widths = feature_size, num_actions, tuple(widths)
        *hidden, embedding_size = widths
        self.state_network = make_twin_mlp(feature_size, hidden, embedding_size)
        # Each embedding scales the other's gradient, so they must not both start near zero.
        self.action_networks = [
            make_mlp(num_actions, hidden, embedding_size, output_gain=1.0) for _ in range(2)
        ]
        self.built = True

    def call(self, features: tf.Tensor) -> tf.Tensor:
        one_hots = tf.eye(self.num_actions)
        action_embeddings = tf.stack([network(one_hots) for network in self.action_networks])
        return tf.einsum("ntd,tad->nta", self.state_network(features), action_embeddings)

    def get_config(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in ("feature_size", "num_actions", "widths")}
