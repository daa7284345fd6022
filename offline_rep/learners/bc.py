"""Behavioural cloning (Pomerleau 1988)."""

from collections.abc import Sequence

import keras
import tensorflow as tf

from offline_rep import actions
from offline_rep.core.batch import Batch
from offline_rep.learners.base import LEARNERS, Learner, check_hidden_widths, resolve_action_rule
from offline_rep.learners.common.cloning import MAX_MIXTURE_COMPONENTS, compute_cloning_losses
from offline_rep.learners.common.views import (
    concat_features,
    make_augmented_views,
    tile_logged_action,
)
from offline_rep.nn.distributions import Policy
from offline_rep.nn.layers import HIDDEN
from offline_rep.nn.method import Features, Loss, MethodSpec, Metric
from offline_rep.nn.rng import RandomStream
from offline_rep.utils.checks import check_integer
from offline_rep.utils.errors import InputError


@LEARNERS.register("bc")
class BehaviorCloning(Learner):
    """Maximises the log-likelihood of the logged actions.

    Args:
        hidden: The widths of the policy's hidden layers.
        mixture_components: The number of Gaussians for each continuous dimension.
        mse: Whether to fit a deterministic policy by mean squared error instead. Only for
            continuous actions.
        action_rule: How evaluation acts: 'greedy' or 'sample'. The default is 'sample' if the
            action space has a discrete branch, and otherwise 'greedy'.
    """

    def __init__(
        self,
        setup: MethodSpec,
        hidden: Sequence[int] = HIDDEN,
        mixture_components: int = 1,
        mse: bool = False,
        action_rule: str | None = None,
    ):
        self.space = space = setup.action_space
        check_hidden_widths("bc", hidden)
        check_integer("bc.mixture_components", mixture_components, 1, MAX_MIXTURE_COMPONENTS)
        self.action_rule = resolve_action_rule("bc", setup, action_rule)
        if mixture_components > 1 and not space.num_continuous:
            raise InputError(
                f"bc.mixture_components = {mixture_components} needs continuous or hybrid actions, "
                f"but the action space is {space.kind}."
            )
        if mse and (space.branches or mixture_components > 1 or self.action_rule != "greedy"):
            raise InputError(
                "bc.mse needs continuous actions, mixture_components = 1 and action_rule = "
                f"'greedy', but they are {space.kind}, {mixture_components} and "
                f"{self.action_rule!r}."
            )
        if mse:
            self.action_rules = ("greedy",)
        self.mse = mse
        self.policy = Policy(space, setup.feature_size, hidden, mixture_components)
        self.views = make_augmented_views(setup)

    def losses(self, batch: Batch, features: Features, random: RandomStream) -> dict[str, Metric]:
        distribution = self.policy(concat_features(features, self.views))
        logged_action = tile_logged_action(batch, self.views)
        if self.mse:
            error = tf.tanh(distribution.mean) - actions.to_unit(self.space, logged_action)
            return {"actor_loss": Loss(tf.square(error))}
        return compute_cloning_losses(distribution, logged_action, random)

    def act(self, features: tf.Tensor, random: RandomStream, greedy: bool) -> tf.Tensor:
        return self.policy.act(features, random, greedy)

    def get_transferable_heads(self) -> dict[str, keras.layers.Layer]:
        return {"policy": self.policy.network}
