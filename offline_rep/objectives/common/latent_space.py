"""The latent space in which DeepMDP and VPN model the environment."""

from collections.abc import Sequence

import tensorflow as tf

from offline_rep import actions
from offline_rep.nn.layers import make_mlp
from offline_rep.nn.method import Component, MethodSpec

ACTIVATION = "swish"


class LatentSpace(Component):
    """Embeds features and actions.

    Attributes:
        state: Maps features [B, D] to latents [B, size].
        action: Maps encoded actions [B, encoded_width] to embeddings [B, size].
    """

    def __init__(self, setup: MethodSpec, size: int, hidden: Sequence[int]):
        self.action_space = setup.action_space
        self.state = make_mlp(setup.feature_size, hidden, size, ACTIVATION, output_gain=1.0)
        self.action = make_mlp(
            self.action_space.encoded_width, (size,), size, ACTIVATION, output_gain=1.0
        )

    def concat_action(self, latent: tf.Tensor, action: tf.Tensor) -> tf.Tensor:
        """Appends the embedding of `action`, [B, width], to `latent`, giving [B, 2 * size]."""
        return tf.concat([latent, self.action(actions.encode(self.action_space, action))], axis=-1)
