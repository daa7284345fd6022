"""Labels that give the quantile of a score within its level.

A label, [num_bins], is a distribution over quantile bins. It is one-hot unless the score's range of
ranks crosses a bin edge, as that of tied scores may. Equal scores thus get equal labels, and each
bin holds the same fraction of every level, so a frame's level carries no information on its label.
"""

import numpy as np
import tensorflow as tf

from offline_rep.nn.method import Component


def compute_exact_labels(score: np.ndarray, level: np.ndarray, num_bins: int) -> np.ndarray:
    """Ranks each of a dataset's scores among all those of its level.

    Args:
        score: [N].
        level: [N]; level indices.
        num_bins: The number of quantile bins.

    Returns:
        Labels, [N, num_bins].
    """
    # One integer key sorts by level, and then by score.
    level_key = level.astype(np.int64) * len(score)
    key = level_key + np.unique(score, return_inverse=True)[1]
    level_start, tie_start, tie_end = np.searchsorted(np.sort(key), [level_key, key, key + 1])
    with tf.device("CPU"):
        return _convert_ranks_to_labels(
            tie_start - level_start, tie_end - tie_start, np.bincount(level)[level], num_bins
        ).numpy()


def _convert_ranks_to_labels(
    lower_count: tf.Tensor, tie_count: tf.Tensor, total_count: tf.Tensor, num_bins: int
) -> tf.Tensor:
    """Returns the fraction, [B, num_bins], of each score's range of ranks that is in each bin.

    The range starts at `lower_count` and holds `tie_count` of `total_count` ranks; each is [B].
    """
    lower_count, tie_count, total_count = (
        tf.cast(count, tf.float64)[:, None] for count in (lower_count, tie_count, total_count)
    )
    edges = total_count * np.arange(num_bins + 1.0) / num_bins
    cumulative = tf.clip_by_value((edges - lower_count) / tf.maximum(tie_count, 1.0), 0.0, 1.0)
    return tf.cast(cumulative[:, 1:] - cumulative[:, :-1], tf.float32)


class RunningQuantiles(Component):
    """Ranks scores against a ring buffer of each level's latest scores.

    A uniform batch has too few rows of any one level to rank them among themselves.

    Attributes:
        scores: The ring buffers, [num_levels, buffer_size].
        count: The number of scores written for each level, [num_levels].
    """

    def __init__(self, num_levels: int, num_bins: int, buffer_size: int = 128):
        self._num_bins = num_bins
        self.scores = tf.Variable(tf.zeros((num_levels, buffer_size)), trainable=False)
        self.count = tf.Variable(tf.zeros(num_levels, tf.int64), trainable=False)

    def __call__(self, score: tf.Tensor, level: tf.Tensor, mask: tf.Tensor) -> tf.Tensor:
        """Returns labels [B, num_bins] for `score`, [B], and stores the rows where `mask` is 1."""
        num_levels, buffer_size = self.scores.shape
        count = tf.gather(self.count, level)
        same_level = tf.equal(level[:, None], level) & (mask > 0)  # [B, B]
        is_filled = tf.range(buffer_size, dtype=tf.int64) < count[:, None]  # [B, buffer_size]
        in_population = tf.concat([same_level, is_filled], axis=1)
        population = tf.concat(
            [tf.broadcast_to(score, tf.shape(same_level)), tf.gather(self.scores, level)], axis=1
        )
        labels = _convert_ranks_to_labels(
            tf.math.count_nonzero(in_population & (population < score[:, None]), axis=1),
            tf.math.count_nonzero(in_population & tf.equal(population, score[:, None]), axis=1),
            tf.math.count_nonzero(in_population, axis=1),
            self._num_bins,
        )

        rows = tf.range(tf.size(level))
        index_in_level = tf.math.count_nonzero(same_level & (rows < rows[:, None]), axis=1)
        should_store = (mask > 0) & (index_in_level < buffer_size)  # At most one row per slot.
        slot = level * buffer_size + tf.cast((count + index_in_level) % buffer_size, tf.int32)

        def scatter_to_slots(values: tf.Tensor) -> tf.Tensor:
            flat_buffers = tf.math.unsorted_segment_sum(
                tf.where(should_store, values, 0.0), slot, num_levels * buffer_size
            )
            return tf.reshape(flat_buffers, (num_levels, buffer_size))

        is_written = scatter_to_slots(1.0) > 0
        self.scores.assign(tf.where(is_written, scatter_to_slots(score), self.scores))
        self.count.assign_add(tf.math.count_nonzero(is_written, axis=1))
        return labels
