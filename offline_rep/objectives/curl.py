"""Contrastive unsupervised representations (Srinivas et al. 2020)."""

from offline_rep.core.batch import Batch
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


@OBJECTIVES.register("curl")
class Curl(Objective):
    """Contrasts another augmentation of a frame with the batch's other frames, by InfoNCE.

    Args:
        setup: The feature size and action space.
        weight: The factor on the loss.
        size: The size of the projection.
        target_rate: The soft update rate of the target encoder and target projection.
    """

    needs_augmentation = True

    def __init__(
        self, setup: MethodSpec, weight: float = 0.1, size: int = 50, target_rate: float = 0.05
    ):
        check_number("curl.weight", weight, 0.0)
        check_integer("curl.size", size, 1, 8192)
        self.weight = weight
        self.projection = FramePairProjection(setup, 0, size, TargetUpdate(target_rate))
        self.bilinear = make_bilinear_matrix(size)
        self.views = self.projection.views

    def losses(self, batch: Batch, features: Features, random: RandomStream) -> dict[str, Metric]:
        anchors, keys, mask = self.projection(batch, features)
        return compute_info_nce(anchors @ self.bilinear, keys, mask)
