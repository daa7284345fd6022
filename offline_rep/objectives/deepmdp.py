"""DeepMDP (Gelada et al. 2019)."""

import math
from collections.abc import Sequence

import tensorflow as tf

from offline_rep.core.batch import Batch
from offline_rep.nn.layers import HIDDEN, make_mlp
from offline_rep.nn.method import Features, Loss, MethodSpec, Metric, View
from offline_rep.nn.rng import RandomStream
from offline_rep.objectives.base import OBJECTIVES, Objective
from offline_rep.objectives.common.latent_space import ACTIVATION, LatentSpace
from offline_rep.utils.checks import check_integer, check_number

MIN_LOG_VARIANCE = -4.0


@OBJECTIVES.register("deepmdp")
class DeepMdp(Objective):
    """Predicts the reward, and a diagonal Gaussian over the next latent.

    Args:
        setup: The feature size and action space.
        weight: The factor on the loss.
        size: The size of the latent, and of the action embedding.
        hidden: The hidden widths of the state embedding, reward model and transition model.
    """

    views = (View(0), View(1))

    def __init__(
        self,
        setup: MethodSpec,
        weight: float = 0.1,
        size: int = 512,
        hidden: Sequence[int] = HIDDEN,
    ):
        check_number("deepmdp.weight", weight, 0.0)
        check_integer("deepmdp.size", size, 1, 8192)
        self.weight = weight
        self.embedding = LatentSpace(setup, size, hidden)
        self.reward = make_mlp(2 * size, hidden, 1, ACTIVATION)
        self.transition = make_mlp(2 * size, hidden, 2 * size, ACTIVATION)

    def losses(self, batch: Batch, features: Features, random: RandomStream) -> dict[str, Metric]:
        latent, next_latent = (self.embedding.state(features[view]) for view in self.views)
        inputs = self.embedding.concat_action(latent, batch.action[:, 0])
        reward_error = tf.square(self.reward(inputs)[:, 0] - batch.reward[:, 0])
        mean, raw_log_variance = tf.split(self.transition(inputs), 2, axis=-1)
        # The floor bounds the gradient. It is soft, so that a variance at the floor can increase.
        log_variance = MIN_LOG_VARIANCE + tf.nn.softplus(raw_log_variance - MIN_LOG_VARIANCE)
        scaled_error = tf.square(tf.stop_gradient(next_latent) - mean) * tf.exp(-log_variance)
        negative_log_likelihood = (scaled_error + log_variance + math.log(2 * math.pi)) / 2
        forward_loss = tf.reduce_mean(negative_log_likelihood, axis=-1)
        return {
            "reward_loss": Loss(reward_error, batch.valid[:, 0]),
            "forward_loss": Loss(forward_loss, batch.observed[:, 1]),
        }
