"""Policy similarity embeddings (Agarwal et al. 2021)."""

from collections.abc import Sequence

import tensorflow as tf

from offline_rep import actions
from offline_rep.core.batch import Batch
from offline_rep.core.sampling_strategies import SegmentPairs
from offline_rep.nn.layers import make_mlp
from offline_rep.nn.method import Features, Loss, MethodSpec, Metric, View
from offline_rep.nn.rng import RandomStream
from offline_rep.objectives.base import OBJECTIVES, Objective
from offline_rep.objectives.common.pairwise import add_log_weights, compute_cosines
from offline_rep.utils.checks import check_integer, check_number


@OBJECTIVES.register("pse")
class PolicySimilarity(Objective):
    """Matches each frame with the frame of another level whose next actions are most similar.

    Args:
        setup: The feature size and action space.
        weight: The factor on the loss.
        segment_length: The maximum number of steps in each of the two compared segments.
        discount: The discount of the policy similarity metric. It is low because, with a long
            horizon, action-sampling noise dominates the distance.
        distance_scale: The distance over which the similarity falls by a factor of e.
        temperature: The softmax temperature of the cosine similarities.
        hidden: The hidden widths of the projection.
        embedding_size: The size of the projection.
    """

    def __init__(
        self,
        setup: MethodSpec,
        weight: float = 1.0,
        segment_length: int = 16,
        discount: float = 0.5,
        distance_scale: float = 0.1,
        temperature: float = 0.5,
        hidden: Sequence[int] = (256,),
        embedding_size: int = 256,
    ):
        check_number("pse.weight", weight, 0.0)
        check_integer("pse.segment_length", segment_length, 2, 256)
        check_number("pse.discount", discount, 0.0, 1.0)
        check_number("pse.distance_scale", distance_scale, 1e-4)
        check_number("pse.temperature", temperature, 1e-4)
        check_integer("pse.embedding_size", embedding_size, 1)
        self.action_space = setup.action_space
        self.weight, self.segment_length = weight, segment_length
        self.discount, self.distance_scale, self.temperature = discount, distance_scale, temperature
        self.sampling = SegmentPairs(segment_length)
        self.projection = make_mlp(setup.feature_size, hidden, embedding_size, output_gain=1.0)

    def losses(self, batch: Batch, features: Features, random: RandomStream) -> dict[str, Metric]:
        # The batch holds P pairs of segments of T steps. Every frame is an anchor, and its
        # candidates are the frames of the other segment in its pair.
        valid, action, embedding = (
            tf.reshape(rows, (-1, 2, self.segment_length, *rows.shape[1:]))
            for rows in (batch.valid[:, 0], batch.action[:, 0], self.projection(features[View()]))
        )
        candidate_mask = _swap_segments(valid)[:, :, None]  # [P, 2, 1, T]
        distance = self._compute_policy_distances(action, valid) / self.distance_scale
        nearest = tf.argmin(tf.where(candidate_mask > 0, distance, float("inf")), axis=3)
        labels = tf.one_hot(nearest, self.segment_length)  # [P, 2, T, T]
        logits = compute_cosines(embedding, _swap_segments(embedding)) / self.temperature
        # The positive has the weight exp(-distance), applied in log space to avoid underflow.
        # Each negative has the weight 1 - exp(-distance).
        weighted_logits = tf.where(
            labels > 0,
            logits - distance,
            add_log_weights(logits, -tf.math.expm1(-distance) * candidate_mask),
        )
        loss = tf.nn.softmax_cross_entropy_with_logits(labels, weighted_logits)
        is_correct = tf.equal(tf.argmax(add_log_weights(logits, candidate_mask), axis=3), nearest)
        chance_accuracy = valid / tf.maximum(tf.reduce_sum(candidate_mask, axis=3), 1.0)
        return {
            "embedding_loss": Loss(loss, valid),
            "accuracy": Metric(tf.cast(is_correct, tf.float32), valid),
            "chance": Metric(chance_accuracy, valid),
        }

    def _compute_policy_distances(self, action: tf.Tensor, valid: tf.Tensor) -> tf.Tensor:
        """Computes the policy similarity metric between the steps of paired segments.

        Entry (i, j) is the discounted sum over k of the cost between actions i + k and j + k.
        A segment that has ended repeats its last action until the other segment ends too.

        Args:
            action: [P, 2, T, width].
            valid: [P, 2, T].

        Returns:
            [P, 2, T, T].
        """
        space, length = self.action_space, self.segment_length
        step_count = tf.cast(tf.reduce_sum(valid, axis=2, keepdims=True), tf.int32)
        times = tf.range(2 * length - 1)
        padded = tf.gather(action, tf.maximum(tf.minimum(times, step_count - 1), 0), batch_dims=2)
        continuous_difference, discrete_difference = (
            tf.abs(part[:, :, :, None] - _swap_segments(part)[:, :, None])
            for part in (actions.to_unit(space, padded), padded[..., space.num_continuous :])
        )
        cost = tf.reduce_mean(
            tf.concat([continuous_difference, tf.sign(discrete_difference)], axis=4), axis=4
        )
        in_segment = tf.cast(times < step_count, tf.float32)
        cost *= tf.maximum(in_segment[..., None], _swap_segments(in_segment)[:, :, None])
        return sum(
            self.discount**step * cost[..., step : step + length, step : step + length]
            for step in range(length)
        )


def _swap_segments(segments: tf.Tensor) -> tf.Tensor:
    """Swaps the two segments of each pair, [P, 2, ...]."""
    return tf.reverse(segments, [1])
