"""The behavioural cloning loss, and Fisher-BRC's model of the behaviour policy."""

from collections.abc import Sequence

import tensorflow as tf

from offline_rep.core.batch import Batch
from offline_rep.learners.common.views import (
    concat_features,
    make_augmented_views,
    tile_logged_action,
)
from offline_rep.nn.distributions import ActionDistribution, Policy
from offline_rep.nn.method import Features, Loss, Method, MethodSpec, Metric
from offline_rep.nn.rng import RandomStream

MAX_MIXTURE_COMPONENTS = 100


def compute_cloning_losses(
    distribution: ActionDistribution, logged_action: tf.Tensor, random: RandomStream
) -> dict[str, Metric]:
    """Returns the negative log-likelihood of `logged_action`, [N, width], and the entropy."""
    return {
        "actor_loss": Loss(-distribution.log_prob(logged_action)),
        "entropy": Metric(distribution.entropy(random)),
    }


class BehaviorModel(Method):
    """Clones the policy that collected the data, on a separate encoder so that it can be frozen."""

    encoder = "behavior_model"

    def __init__(self, setup: MethodSpec, hidden: Sequence[int], mixture_components: int):
        space = setup.action_space
        num_components = mixture_components if space.num_continuous else 1
        self.policy = Policy(space, setup.feature_size, hidden, num_components)
        self.views = make_augmented_views(setup, encoder=self.encoder)

    def losses(self, batch: Batch, features: Features, random: RandomStream) -> dict[str, Metric]:
        distribution = self.policy(concat_features(features, self.views))
        return compute_cloning_losses(distribution, tile_logged_action(batch, self.views), random)
