"""The generator of candidate actions in continuous BCQ (Fujimoto et al. 2019)."""

from collections.abc import Sequence

import tensorflow as tf

from offline_rep import actions
from offline_rep.nn.layers import StateActionMlp
from offline_rep.nn.method import Component, Loss, MethodSpec, Metric
from offline_rep.nn.rng import RandomStream
from offline_rep.targets import TargetNetwork, TargetUpdate

KL_WEIGHT = 0.5
MAX_LATENT = 0.5
LOG_SCALE_RANGE = (-4.0, 15.0)


class ActionGenerator(Component):
    """A conditional VAE of the logged actions, and a network that perturbs its samples.

    Both operate on actions scaled to [-1, 1].
    """

    def __init__(
        self,
        setup: MethodSpec,
        hidden: Sequence[int],
        target_update: TargetUpdate,
        max_perturbation: float,
    ):
        self.space = setup.action_space
        self.max_perturbation = max_perturbation
        feature_size, action_size = setup.feature_size, self.space.width
        self.latent_size = 2 * action_size
        self.posterior = StateActionMlp(feature_size, action_size, hidden, 2 * self.latent_size)
        self.decoder = StateActionMlp(feature_size, self.latent_size, hidden, action_size)
        self.perturbation = StateActionMlp(feature_size, action_size, hidden, action_size)
        self.perturbation_target = TargetNetwork(self.perturbation, target_update)

    def compute_losses(
        self, features: tf.Tensor, logged_action: tf.Tensor, random: RandomStream
    ) -> dict[str, Metric]:
        """Returns the VAE's losses for features [N, feature_size] and actions [N, width]."""
        unit_action = actions.to_unit(self.space, logged_action)
        mean, log_scale = tf.split(self.posterior((features, unit_action)), 2, axis=-1)
        log_scale = tf.clip_by_value(log_scale, *LOG_SCALE_RANGE)
        latent = mean + tf.exp(log_scale) * random.normal(tf.shape(mean))
        kl_divergence = (tf.square(mean) + tf.exp(2 * log_scale) - 1) / 2 - log_scale
        return {
            "mse_loss": Loss(tf.square(self._decode_action(features, latent) - unit_action)),
            "kl_loss": Loss(kl_divergence, weight=KL_WEIGHT),
        }

    def sample_candidates(
        self,
        features: tf.Tensor,
        count: int,
        random: RandomStream,
        target_features: tf.Tensor | None = None,
    ) -> tf.Tensor:
        """Samples actions from the VAE and perturbs them.

        Args:
            features: [N, feature_size].
            count: The number of candidates for each state.
            random: The source of the latents.
            target_features: [N, feature_size]. If set, the target perturbation network is applied
                to these, instead of the online one to `features`.

        Returns:
            Actions, [count, N, width].
        """
        latent = random.normal([count, tf.shape(features)[0], self.latent_size])
        latent = tf.clip_by_value(latent, -MAX_LATENT, MAX_LATENT)
        unit_action = self._decode_action(features, latent)
        if target_features is None:
            perturbation = self.perturbation((features, unit_action))
        else:
            perturbation = self.perturbation_target((target_features, unit_action))
        unit_action += self.max_perturbation * tf.tanh(perturbation)
        return actions.from_unit(self.space, tf.clip_by_value(unit_action, -1.0, 1.0))

    def _decode_action(self, features: tf.Tensor, latent: tf.Tensor) -> tf.Tensor:
        return tf.tanh(self.decoder((features, latent)))
