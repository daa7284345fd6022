"""Pairwise similarities between the rows of a batch."""

import tensorflow as tf

# Finite, so that the softmax of a fully masked row is finite too.
_MASKED_LOGIT = -1e9


def l2_normalize(vectors: tf.Tensor) -> tf.Tensor:
    """Normalises the last axis. A floor on the norm bounds the gradient near zero."""
    return tf.math.l2_normalize(vectors, axis=-1, epsilon=1e-6)


def compute_cosines(queries: tf.Tensor, keys: tf.Tensor) -> tf.Tensor:
    """Returns the cosine similarities [..., N, M] of queries [..., N, D] and keys [..., M, D]."""
    return tf.matmul(l2_normalize(queries), l2_normalize(keys), transpose_b=True)


def add_log_weights(logits: tf.Tensor, weights: tf.Tensor) -> tf.Tensor:
    """Returns `logits + log(weights)`, broadcast. A weight of 0 masks an entry out of a softmax."""
    return tf.where(weights > 0, logits + tf.math.log(tf.stop_gradient(weights)), _MASKED_LOGIT)
