"""The intrinsic curiosity module (Pathak et al. 2017)."""

from collections.abc import Sequence

import tensorflow as tf

from offline_rep import actions
from offline_rep.core.batch import Batch
from offline_rep.nn.layers import make_mlp
from offline_rep.nn.method import Features, Loss, MethodSpec, Metric, View
from offline_rep.nn.rng import RandomStream
from offline_rep.objectives.base import OBJECTIVES, Objective
from offline_rep.objectives.common.action_prediction import compute_inverse_loss
from offline_rep.utils.checks import check_number


@OBJECTIVES.register("icm")
class IntrinsicCuriosityModule(Objective):
    """Predicts the next features from the action, and the action from the next features.

    Args:
        setup: The feature size and action space.
        weight: The factor on the loss.
        forward_share: The forward loss's weight. The inverse loss gets 1 - `forward_share`.
        hidden: The hidden widths of the forward and inverse models.
        bonus_weight: The factor on the forward error in PPO's exploration bonus, which is clipped
            at 1. With 0, there is no bonus.
    """

    views = (View(0), View(1))

    def __init__(
        self,
        setup: MethodSpec,
        weight: float = 1.0,
        forward_share: float = 0.2,
        hidden: Sequence[int] = (256,),
        bonus_weight: float = 0.0,
    ):
        check_number("icm.bonus_weight", bonus_weight, 0.0)
        check_number("icm.weight", weight, 0.0)
        check_number("icm.forward_share", forward_share, 0.0, 1.0)
        self.weight, self.forward_share, self.bonus_weight = weight, forward_share, bonus_weight
        self.action_space = setup.action_space
        feature_size, action_size = setup.feature_size, setup.action_space.encoded_width
        self.forward = make_mlp(feature_size + action_size, hidden, feature_size)
        self.inverse = make_mlp(2 * feature_size, hidden, action_size)

    def losses(self, batch: Batch, features: Features, random: RandomStream) -> dict[str, Metric]:
        action, mask = batch.action[:, 0], batch.observed[:, 1]
        outputs = self.inverse(tf.concat([features[view] for view in self.views], axis=-1))
        terms = compute_inverse_loss(
            self.action_space, outputs, action, mask, random, weight=1 - self.forward_share
        )
        forward_error = self._compute_forward_error(batch, features)
        return terms | {"forward_loss": Loss(forward_error, mask, self.forward_share)}

    def compute_bonus(self, batch: Batch, features: Features) -> tf.Tensor:
        return tf.minimum(self.bonus_weight * self._compute_forward_error(batch, features), 1.0)

    def _compute_forward_error(self, batch: Batch, features: Features) -> tf.Tensor:
        """Returns half the forward model's mean squared error, [B]."""
        current_features, next_features = (features[view] for view in self.views)
        action = actions.encode(self.action_space, batch.action[:, 0])
        prediction = self.forward(tf.concat([current_features, action], axis=-1))
        # With a gradient into the next features, shrinking them would lower the loss.
        return tf.reduce_mean(tf.square(prediction - tf.stop_gradient(next_features)), axis=-1) / 2
