"""The phases of an offline run."""

from typing import NamedTuple

from offline_rep.agent.agent import Agent
from offline_rep.nn.method import SHARED_ENCODER
from offline_rep.runs.settings import OfflineSettings
from offline_rep.utils.errors import InputError


class Phase(NamedTuple):
    """Consecutive calls of `Agent.update_step` with the same arguments.

    Attributes:
        name: 'learner', 'objective', or the name of a pretrained method.
        num_updates: The number of calls.
        train_target: The argument of `update_step`.
        frozen: The argument of `update_step`.
        annotated: Whether batches have the columns that objectives compute over the whole dataset.
        stored_encoders: The encoders whose precomputed features replace the frames in each batch.
    """

    name: str
    num_updates: int
    train_target: str
    frozen: tuple[str, ...]
    annotated: bool = False
    stored_encoders: tuple[str, ...] = ()

    @property
    def title(self) -> str:
        return self.name.replace("_", " ")

    @property
    def trains_encoder(self) -> bool:
        return SHARED_ENCODER not in self.frozen


def plan_phases(agent: Agent, settings: OfflineSettings) -> list[Phase]:
    """Returns the phases: pretrained methods, objectives unless the mode is joint, the learner.

    Raises:
        InputError: If `settings` cannot train this agent.
    """
    if agent.learner.on_policy:
        raise InputError(
            f"{settings.learner} learns online only: use train_online, or the command train-online."
        )
    pretrain_updates = settings.pretrain_updates
    # With pretrain_updates=0, these methods train jointly with the methods that depend on them.
    pretrained = agent.pretrained_method_names if pretrain_updates else ()
    components = (SHARED_ENCODER, *agent.heads)
    phases = [
        Phase(name, pretrain_updates, "both", tuple(other for other in components if other != name))
        for name in pretrained
    ]
    annotates = any(objective.annotates for objective in agent.objectives.values())
    annotated = bool(pretrain_updates) and annotates and not settings.running_labels
    if annotated and settings.reverb:
        raise InputError(
            f"{settings.objective} labels the whole dataset, which Reverb cannot read in order. "
            "Pass `dataset` instead of `reverb`, or pass `running_labels=True`."
        )
    if settings.mode == "joint":
        return [*phases, Phase("learner", settings.num_updates, "both", pretrained, annotated)]
    if agent.objectives:
        if not pretrain_updates:
            raise InputError(
                f"With `mode={settings.mode!r}`, the objective trains only during "
                "`pretrain_updates`, which is 0."
            )
        phases.append(Phase("objective", pretrain_updates, "encoder", pretrained, annotated))
    if settings.mode == "finetune":
        return [*phases, Phase("learner", settings.num_updates, "rl", pretrained)]
    frozen = (*pretrained, SHARED_ENCODER)
    encoders = _select_stored_encoders(agent, settings, frozen) if settings.store_features else ()
    return [*phases, Phase("learner", settings.num_updates, "rl", frozen, stored_encoders=encoders)]


def _select_stored_encoders(
    agent: Agent, settings: OfflineSettings, frozen: tuple[str, ...]
) -> tuple[str, ...]:
    """Returns the encoders that the learner reads, if their features can be precomputed."""
    encoders = tuple(sorted({view.encoder for view in agent.learner.views}))
    if settings.reverb:
        reason = "Reverb cannot read the dataset in order"
    elif settings.num_augmentations > 1:
        reason = f"`num_augmentations={settings.num_augmentations}` needs frames"
    elif set(encoders) - set(frozen):
        reason = f"With `pretrain_updates=0`, {settings.learner} trains a separate encoder"
    else:
        return encoders
    raise InputError(f"{reason}, so a frozen run needs `store_features=False`.")
