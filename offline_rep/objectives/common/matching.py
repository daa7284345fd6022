"""Losses and heads that match a prediction with the target encoder's features of a frame."""

import tensorflow as tf

from offline_rep.core.batch import Batch
from offline_rep.nn.layers import make_mlp
from offline_rep.nn.method import Component, Features, Loss, MethodSpec, Metric, View
from offline_rep.objectives.common.pairwise import add_log_weights, l2_normalize
from offline_rep.targets import TargetNetwork, TargetUpdate


def compute_info_nce(queries: tf.Tensor, keys: tf.Tensor, mask: tf.Tensor) -> dict[str, Metric]:
    """Computes InfoNCE on dot products. Key i is query i's positive, and the others are negatives.

    Args:
        queries: [..., B, D].
        keys: [..., B, D].
        mask: [..., B]; a row with 0 is neither a query nor a negative.

    Returns:
        'contrastive_loss' and 'accuracy', each [..., B].
    """
    logits = tf.matmul(queries, keys, transpose_b=True)  # [..., query, key]
    logits = add_log_weights(logits, mask[..., None, :])
    labels = tf.eye(tf.shape(mask)[-1])
    is_correct = tf.argmax(logits, axis=-1) == tf.argmax(labels, axis=-1)
    return {
        "contrastive_loss": Loss(-tf.reduce_sum(labels * tf.nn.log_softmax(logits), axis=-1), mask),
        "accuracy": Metric(tf.cast(is_correct, tf.float32), mask),
    }


def compute_cosine_loss(
    predictions: tf.Tensor, keys: tf.Tensor, mask: tf.Tensor, weight: float = 1.0
) -> dict[str, Metric]:
    """Computes BYOL's loss, 2 - 2 cos(prediction, key).

    Args:
        predictions: [..., B, D].
        keys: [..., B, D].
        mask: [..., B].
        weight: The factor on the loss.

    Returns:
        'cosine_loss' and 'key_spread', each [..., B]. The latter is each normalised key's distance
        from their mean. It reveals collapsed keys, which would give a loss of 0.
    """
    keys = l2_normalize(keys)
    cosine = tf.reduce_sum(l2_normalize(predictions) * keys, axis=-1)
    row_weights = mask / tf.maximum(tf.reduce_sum(mask, axis=-1, keepdims=True), 1.0)
    mean_key = tf.matmul(row_weights[..., None, :], keys)  # [..., 1, D]
    return {
        "cosine_loss": Loss(2 - 2 * cosine, mask, weight),
        "key_spread": Metric(tf.norm(keys - mean_key, axis=-1), mask),
    }


def make_bilinear_matrix(size: int) -> tf.Variable:
    """Returns W, [size, size], for the logit `query @ W @ key`."""
    return tf.Variable(0.01 * tf.eye(size))  # Small, since the features' scale is unknown.


class Projection(Component):
    """A linear map from features [B, D] to [B, size], `online`, and its target network."""

    def __init__(self, setup: MethodSpec, size: int, update: TargetUpdate):
        self.online = make_mlp(setup.feature_size, (), size, output_gain=1.0)
        self.target = TargetNetwork(self.online, update)


class FramePairProjection(Projection):
    """Projects the first frame's online features, and the target features at `offset`."""

    def __init__(self, setup: MethodSpec, offset: int, size: int, update: TargetUpdate):
        super().__init__(setup, size, update)
        # Two views of one frame must be augmented independently.
        self.views = (View(), View(offset, crop=0 if offset else 1, target=update))

    def __call__(self, batch: Batch, features: Features) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
        """Returns the anchors [B, size], the keys [B, size] and the mask [B]."""
        anchor_view, key_view = self.views
        mask = batch.observed[:, key_view.offset]
        return self.online(features[anchor_view]), self.target(features[key_view]), mask
