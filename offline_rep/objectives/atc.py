"""Augmented temporal contrast (Stooke et al. 2021)."""

from collections.abc import Sequence

from offline_rep.core.batch import Batch
from offline_rep.nn.layers import make_mlp
from offline_rep.nn.method import Features, MethodSpec, Metric
from offline_rep.nn.rng import RandomStream
from offline_rep.objectives.base import OBJECTIVES, Objective
from offline_rep.objectives.common.matching import (
    FramePairProjection,
    compute_info_nce,
    make_bilinear_matrix,
)
from offline_rep.targets import TargetUpdate
from offline_rep.utils.checks import check_integer, check_number


@OBJECTIVES.register("atc")
class AugmentedTemporalContrast(Objective):
    """Contrasts the frame `offset` steps later with the batch's other frames, by InfoNCE.

    Args:
        setup: The feature size and action space.
        weight: The factor on the loss.
        offset: The number of steps from the anchor frame to its positive.
        size: The size of the projection.
        hidden: The hidden widths of the residual predictor.
        target_rate: The soft update rate of the target encoder and target projection.
    """

    def __init__(
        self,
        setup: MethodSpec,
        weight: float = 0.1,
        offset: int = 3,
        size: int = 256,
        hidden: Sequence[int] = (512,),
        target_rate: float = 0.01,
    ):
        check_number("atc.weight", weight, 0.0)
        check_integer("atc.offset", offset, 1, 1000)
        check_integer("atc.size", size, 1, 8192)
        self.weight = weight
        self.projection = FramePairProjection(setup, offset, size, TargetUpdate(target_rate))
        self.predictor = make_mlp(size, hidden, size)
        self.bilinear = make_bilinear_matrix(size)
        self.views = self.projection.views

    def losses(self, batch: Batch, features: Features, random: RandomStream) -> dict[str, Metric]:
        anchors, keys, mask = self.projection(batch, features)
        return compute_info_nce((anchors + self.predictor(anchors)) @ self.bilinear, keys, mask)
