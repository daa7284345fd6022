"""Augmented temporal similarity (Stooke et al. 2021), after BYOL (Grill et al. 2020)."""

from collections.abc import Sequence

import tensorflow as tf

from offline_rep.core.batch import Batch
from offline_rep.nn.layers import make_mlp
from offline_rep.nn.method import Features, MethodSpec, Metric, View
from offline_rep.nn.rng import RandomStream
from offline_rep.objectives.base import OBJECTIVES, Objective
from offline_rep.objectives.common.matching import FramePairProjection, compute_cosine_loss
from offline_rep.targets import TargetUpdate
from offline_rep.utils.checks import check_integer, check_number


@OBJECTIVES.register("ats")
class AugmentedTemporalSimilarity(Objective):
    """Predicts the target projection of the frame `offset` steps later, with no negatives.

    Args:
        setup: The feature size and action space.
        weight: The factor on the loss.
        offset: The number of steps from the anchor frame to its positive.
        size: The size of the projection.
        hidden: The hidden widths of the predictor.
        target_rate: The soft update rate of the target encoder and target projection.
    """

    def __init__(
        self,
        setup: MethodSpec,
        weight: float = 1.0,
        offset: int = 3,
        size: int = 256,
        hidden: Sequence[int] = (512,),
        target_rate: float = 0.01,
    ):
        check_number("ats.weight", weight, 0.0)
        check_integer("ats.offset", offset, 1, 1000)
        check_integer("ats.size", size, 2, 8192)
        self.weight = weight
        self.projection = FramePairProjection(setup, offset, size, TargetUpdate(target_rate))
        self.predictor = make_mlp(size, hidden, size, output_gain=1.0)
        self.views = self.projection.views

    def losses(self, batch: Batch, features: Features, random: RandomStream) -> dict[str, Metric]:
        anchors, keys, mask = self.projection(batch, features)
        terms = compute_cosine_loss(self.predictor(anchors), keys, mask)
        return terms | {"feature_std": Metric(tf.math.reduce_std(features[View()], axis=0))}
