"""The steps of building an `Agent` that follow from its methods' declarations."""

from collections.abc import Callable, Collection, Iterable, Mapping

from offline_rep.agent.encoder_trainer import EncoderTrainer
from offline_rep.agent.view_encoder import MAIN_BATCH, BatchKey, ViewRequest
from offline_rep.augmentations import AugmentationPipeline
from offline_rep.learners.base import Learner
from offline_rep.nn.method import SHARED_ENCODER, Method
from offline_rep.nn.rng import seed_initializers
from offline_rep.objectives.base import Objective
from offline_rep.utils.errors import InputError


def check_combination(
    learner: Learner,
    objectives: Mapping[str, Objective],
    augmentations: AugmentationPipeline,
    learner_trains_encoder: bool,
) -> None:
    """Raises `InputError` if the learner, objectives and augmentations are incompatible."""
    if not (learner_trains_encoder or objectives):
        raise InputError(
            "Nothing would train the encoder: Agent.learner_trains_encoder is False, with "
            "`objective='none'`. For the random-encoder control, pass `mode='frozen'` instead."
        )
    for name, objective in objectives.items():
        if objective.needs_augmentation and augmentations.has_identical_views:
            raise InputError(
                f"{name} needs an augmentation that varies each view, such as @image_aug()."
            )
        if objective.bonus_weight and not learner.on_policy:
            raise InputError(
                f"{name}.bonus_weight is {objective.bonus_weight}, but only ppo uses a bonus."
            )


def build_encoders(
    shared_encoder: EncoderTrainer,
    methods: Iterable[Method],
    build_encoder: Callable[[str], EncoderTrainer],
    seed: int,
) -> dict[str, EncoderTrainer]:
    """Returns every encoder that the methods' views read, with its target networks, by name."""
    encoders = {SHARED_ENCODER: shared_encoder}
    for view in (view for method in methods for view in method.views):
        if view.encoder not in encoders:
            encoders[view.encoder] = build_encoder(view.encoder)
        if view.target:
            with seed_initializers(seed, view.encoder):  # Cloning draws initial weights too.
                encoders[view.encoder].add_target(view.target)
    return encoders


def make_view_requests(
    methods: Mapping[str, Method], auxiliary_names: Collection[str], detached_names: Collection[str]
) -> dict[str, ViewRequest]:
    """Returns each method's request to the `ViewEncoder`.

    Args:
        methods: All of the agent's methods, by name.
        auxiliary_names: The methods that read an auxiliary batch instead of the main one.
        detached_names: The methods whose gradients must not reach any encoder.
    """
    return {
        name: ViewRequest(
            method.views,
            BatchKey(name if name in auxiliary_names else MAIN_BATCH, method.augmented),
            None if name in detached_names else method.encoder,
        )
        for name, method in methods.items()
    }
