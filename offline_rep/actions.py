"""Tensor operations on actions.

An action is [..., width]: its continuous dimensions, then one index for each discrete branch.
Scores, such as logits or Q-values, are [..., sum(branches)]: one for each choice of each branch.
"""

import numpy as np
import tensorflow as tf

from offline_rep.core.specs import ActionSpace


def to_unit(space: ActionSpace, action: tf.Tensor) -> tf.Tensor:
    """Scales the continuous dimensions to [-1, 1]: [..., width] -> [..., num_continuous]."""
    center, half_range = _compute_center_and_half_range(space)
    return tf.math.divide_no_nan(action[..., : space.num_continuous] - center, half_range)


def from_unit(space: ActionSpace, unit_action: tf.Tensor) -> tf.Tensor:
    """Scales `unit_action`, [..., num_continuous], from [-1, 1] to the bounds of `space`."""
    center, half_range = _compute_center_and_half_range(space)
    return unit_action * half_range + center


def to_one_hots(space: ActionSpace, action: tf.Tensor) -> list[tf.Tensor]:
    """Returns a one-hot tensor, [..., branch size], for each branch of `action`, [..., width]."""
    indices = tf.cast(action[..., space.num_continuous :], tf.int32)
    return [tf.one_hot(indices[..., branch], size) for branch, size in enumerate(space.branches)]


def encode(space: ActionSpace, action: tf.Tensor) -> tf.Tensor:
    """Converts an action to a network input.

    Args:
        space: The action space.
        action: [..., width].

    Returns:
        [..., encoded_width]: the continuous dimensions in [-1, 1], then a one-hot for each branch.
    """
    return tf.concat([to_unit(space, action), *to_one_hots(space, action)], axis=-1)


def split_branches(space: ActionSpace, scores: tf.Tensor) -> list[tf.Tensor]:
    """Splits `scores`, [..., sum(branches)], into one [..., branch size] tensor per branch."""
    return tf.split(scores, space.branches, axis=-1) if space.branches else []


def gather_scores(space: ActionSpace, scores: tf.Tensor, action: tf.Tensor) -> tf.Tensor:
    """Returns the score of `action`, [..., width], averaged over the branches: [...]."""
    action_mask = tf.concat(to_one_hots(space, action), axis=-1)
    return tf.reduce_sum(scores * action_mask, axis=-1) / len(space.branches)


def select_greedy(space: ActionSpace, scores: tf.Tensor) -> tf.Tensor:
    """Returns the argmax of `scores` in each branch, as float32 [..., len(branches)]."""
    indices = [tf.argmax(branch, axis=-1) for branch in split_branches(space, scores)]
    return tf.cast(tf.stack(indices, axis=-1), tf.float32)


def _compute_center_and_half_range(space: ActionSpace) -> tuple[np.ndarray, np.ndarray]:
    low, high = np.array([space.low, space.high], np.float32)
    return (high + low) / 2, (high - low) / 2
