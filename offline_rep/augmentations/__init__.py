"""Image augmentations. Each draws its parameters per sample, inside the graph."""

from offline_rep.augmentations.base import AUGMENTATIONS, Augmentation, AugmentationPipeline
from offline_rep.utils.registry import import_modules

import_modules(__name__)

__all__ = ["AUGMENTATIONS", "Augmentation", "AugmentationPipeline", "make_default_augmentations"]


def make_default_augmentations() -> list[Augmentation]:
    """Returns the default of `Agent.augmentations`: `image_aug`, with its gin bindings."""
    return [AUGMENTATIONS["image_aug"]()]
