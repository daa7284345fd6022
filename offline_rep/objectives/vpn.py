"""The value prediction network (Oh et al. 2017), as a loss along the logged actions."""

from collections.abc import Sequence

import tensorflow as tf

from offline_rep.core.batch import Batch
from offline_rep.nn.layers import HIDDEN, make_mlp
from offline_rep.nn.method import Features, Loss, MethodSpec, Metric, View
from offline_rep.nn.returns import compute_n_step_return
from offline_rep.nn.rng import RandomStream
from offline_rep.objectives.base import OBJECTIVES, Objective
from offline_rep.objectives.common.latent_space import ACTIVATION, LatentSpace
from offline_rep.targets import TargetNetwork, TargetUpdate
from offline_rep.utils.checks import check_integer, check_number
from offline_rep.utils.errors import InputError


@OBJECTIVES.register("vpn")
class ValuePredictionNetwork(Objective):
    """Unrolls a latent model, and predicts each step's reward, discount and value.

    Args:
        setup: The feature size, action space and discount.
        weight: The factor on the loss.
        num_steps: The number of steps to predict; at least 2.
        size: The size of the latent, and of the action embedding.
        hidden: The hidden widths of the state embedding and of each prediction head.
        value_scale: The factor from returns to predicted values. None means 1 - discount.
        target_rate: The soft update rate of the target encoder, state embedding and value head.
    """

    def __init__(
        self,
        setup: MethodSpec,
        weight: float = 1.0,
        num_steps: int = 2,
        size: int = 512,
        hidden: Sequence[int] = HIDDEN,
        value_scale: float | None = None,
        target_rate: float = 0.005,
    ):
        check_number("vpn.weight", weight, 0.0)
        check_integer("vpn.num_steps", num_steps, 2, 64)  # One step would make no transition.
        check_integer("vpn.size", size, 1, 8192)
        if value_scale is not None:
            check_number("vpn.value_scale", value_scale, 1e-9)
        elif setup.discount == 1:
            raise InputError(
                "vpn scales values by 1 - discount, which is 0 with `Agent.discount = 1`. "
                "Set `vpn.value_scale`."
            )
        self.weight, self.num_steps, self.discount = weight, num_steps, setup.discount
        self.value_scale = value_scale or 1 - setup.discount
        update = TargetUpdate(target_rate)
        self.embedding = LatentSpace(setup, size, hidden)
        self.transition = make_mlp(2 * size, hidden, size, ACTIVATION)
        self.outcome = make_mlp(2 * size, hidden, 2, ACTIVATION)  # The reward and the discount.
        self.value = make_mlp(size, hidden, 1, ACTIVATION)
        self.target_embedding = TargetNetwork(self.embedding.state, update)
        self.target_value = TargetNetwork(self.value, update)
        self.views = (View(), View(num_steps, target=update))

    def losses(self, batch: Batch, features: Features, random: RandomStream) -> dict[str, Metric]:
        first_features, last_features = (features[view] for view in self.views)
        num_steps = self.num_steps
        rewards, discounts, values = self.unroll_model(first_features, batch.action)
        value_targets, value_mask = self._compute_value_targets(batch, last_features)
        valid = batch.valid[:, :num_steps]
        return {
            "reward_loss": Loss(tf.square(rewards - batch.reward[:, :num_steps]), valid),
            "discount_loss": Loss(tf.square(discounts - batch.discount[:, :num_steps]), valid),
            "value_loss": Loss(tf.square(values - value_targets), value_mask),
        }

    def unroll_model(self, features: tf.Tensor, action: tf.Tensor) -> list[tf.Tensor]:
        """Unrolls the latent model for K = `num_steps` steps.

        Args:
            features: [B, D]; the first frame.
            action: [B, K, width].

        Returns:
            The predicted rewards, discounts and scaled values, each [B, K].
        """
        latent, predictions = self.embedding.state(features), []
        for step in range(self.num_steps):
            inputs = self.embedding.concat_action(latent, action[:, step])
            predictions.append(tf.concat([self.outcome(inputs), self.value(latent)], axis=-1))
            if step + 1 < self.num_steps:
                latent += self.transition(inputs)
        return tf.unstack(tf.stack(predictions, axis=1), axis=-1)

    def _compute_value_targets(
        self, batch: Batch, last_features: tf.Tensor
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """Returns each step's scaled, bootstrapped return and its mask, both [B, K]."""
        bootstrap_value = self.target_value(self.target_embedding(last_features))[:, 0]
        targets, masks = [], []
        for start in range(self.num_steps):
            suffix = batch._replace(
                reward=batch.reward[:, start:],
                discount=batch.discount[:, start:],
                valid=batch.valid[:, start:],
                observed=batch.observed[:, start:],
            )
            n_step = compute_n_step_return(suffix, self.num_steps - start, self.discount)
            targets.append(self.value_scale * n_step.reward + n_step.discount * bootstrap_value)
            masks.append(n_step.mask)
        return tf.stack(targets, axis=1), tf.stack(masks, axis=1)
