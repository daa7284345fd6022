"""Stacks a batch's augmented views into N = num_augmentations * B rows, in view-major order."""

from collections.abc import Sequence
from typing import Any

import tensorflow as tf

from offline_rep.core.batch import Batch
from offline_rep.nn.method import Features, MethodSpec, View


def make_augmented_views(setup: MethodSpec, offset: int = 0, **options: Any) -> tuple[View, ...]:
    """Returns `setup.num_augmentations` independently augmented views of the frame at `offset`."""
    return tuple(View(offset, crop, **options) for crop in range(setup.num_augmentations))


def concat_features(features: Features, views: Sequence[View]) -> tf.Tensor:
    """Concatenates the features of `views` along the batch axis: [N, feature_size]."""
    return tf.concat([features[view] for view in views], axis=0)


def tile_logged_action(batch: Batch, views: Sequence[View]) -> tf.Tensor:
    """Returns each window's first action once for each of `views`: [N, width]."""
    return tf.tile(batch.action[:, 0], [len(views), 1])
