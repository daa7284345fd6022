"""The cross-state self-constraint (Liu et al. 2020)."""

import tensorflow as tf

from offline_rep import actions
from offline_rep.core.batch import Batch
from offline_rep.nn.method import Features, Loss, MethodSpec, Metric, View
from offline_rep.nn.rng import RandomStream
from offline_rep.objectives.base import OBJECTIVES, Objective
from offline_rep.objectives.common.pairwise import add_log_weights, compute_cosines
from offline_rep.utils.checks import check_integer, check_number


@OBJECTIVES.register("cssc")
class CrossStateSelfConstraint(Objective):
    """Treats the frames of a batch from which the same actions were taken as positives.

    Args:
        setup: The feature size and action space.
        weight: The factor on the loss.
        temperature: The softmax temperature of the cosine similarities.
        num_steps: The number of consecutive actions that must match.
    """

    def __init__(
        self, setup: MethodSpec, weight: float = 0.1, temperature: float = 0.1, num_steps: int = 1
    ):
        check_number("cssc.weight", weight, 0.0)
        check_number("cssc.temperature", temperature, 1e-4)
        check_integer("cssc.num_steps", num_steps, 1, 100)
        self.action_space = setup.action_space
        self.weight, self.temperature, self.num_steps = weight, temperature, num_steps

    def losses(self, batch: Batch, features: Features, random: RandomStream) -> dict[str, Metric]:
        valid = batch.valid[:, self.num_steps - 1]
        pair_mask = valid[:, None] * valid * (1 - tf.eye(valid.shape[0]))  # [B, B]
        positives = self._find_positives(batch.action[:, : self.num_steps], pair_mask)
        cosines = compute_cosines(features[View()], features[View()])
        logits = add_log_weights(cosines / self.temperature, pair_mask)
        positive_count = tf.reduce_sum(positives, axis=1)
        loss_sum = -tf.reduce_sum(positives * tf.nn.log_softmax(logits), axis=1)
        loss = loss_sum / tf.maximum(positive_count, 1.0)
        accuracy = tf.gather(positives, tf.argmax(logits, axis=1), batch_dims=1)
        chance_accuracy = positive_count / tf.maximum(tf.reduce_sum(pair_mask, axis=1), 1.0)
        has_positive = tf.minimum(positive_count, 1.0)
        return {
            "embedding_loss": Loss(loss, has_positive),
            "accuracy": Metric(accuracy, has_positive),
            "chance": Metric(chance_accuracy, has_positive),
        }

    def _find_positives(self, action: tf.Tensor, pair_mask: tf.Tensor) -> tf.Tensor:
        """Returns a mask, [B, B], of each row's positives, given actions [B, num_steps, width].

        Among the rows in `pair_mask` with equal discrete actions, the positives are those with the
        nearest continuous actions, since continuous actions are almost never equal.
        """
        discrete = action[..., self.action_space.num_continuous :]
        continuous = actions.to_unit(self.action_space, action)
        is_equal = tf.reduce_all(tf.equal(discrete[:, None], discrete), axis=(2, 3))
        is_candidate = (pair_mask > 0) & is_equal
        distance = tf.reduce_sum(tf.abs(continuous[:, None] - continuous), axis=(2, 3))
        min_distance = tf.reduce_min(
            tf.where(is_candidate, distance, float("inf")), axis=1, keepdims=True
        )
        # The tolerance keeps ties that rounding would break.
        return tf.cast(is_candidate & (distance <= min_distance + 1e-5), tf.float32)
