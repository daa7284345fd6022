"""Starts an agent from another run's encoder, or from its whole agent."""

from collections.abc import Sequence

from offline_rep.agent.agent import Agent
from offline_rep.evaluation.agent_loader import load_agent
from offline_rep.nn.method import SHARED_ENCODER
from offline_rep.runs.directory import RunDirectory
from offline_rep.runs.gin_config import GinConfig
from offline_rep.runs.manifest import Lineage
from offline_rep.utils.errors import InputError


def get_inherited_bindings(parent_run_dir: str) -> GinConfig:
    """Returns the parent's `inputs.normalize`, on which its encoder's variables depend."""
    if not parent_run_dir:
        return GinConfig()
    bindings = RunDirectory(parent_run_dir).read_manifest().config.agent_bindings
    normalize = bindings.expand_macros(bindings.get_parameters("inputs").get("normalize", False))
    return GinConfig({"inputs.normalize": normalize})


def trace_lineage(parent_run_dir: str, level_lists: Sequence[list[int] | None]) -> Lineage:
    """Returns what an agent will have learnt from.

    Args:
        parent_run_dir: The finished run that it starts from, or ''.
        level_lists: The levels that it trains on, then any others that it sees. None is unknown.
    """
    training_levels, parent_sha256, ancestry = level_lists[0], None, None
    if parent_run_dir:
        parent = RunDirectory(parent_run_dir)
        result = parent.read_result()
        level_lists = [*level_lists, parent.read_manifest().lineage.seen_levels]
        parent_sha256 = result["weights_sha256"]
        ancestry = [result["bindings"], *(result["ancestry"] or ())]
    seen_levels = sorted({level for levels in level_lists for level in levels or ()})
    return Lineage(
        None if None in level_lists else seen_levels, training_levels, parent_sha256, ancestry
    )


def load_pretrained_weights(agent: Agent, parent_run_dir: str, include_heads: bool = False) -> None:
    """Loads the parent's encoder and, with `include_heads`, every head that `agent` shares."""
    parent = RunDirectory(parent_run_dir)
    if not parent.is_finished:
        raise InputError(f"The run in {parent.path} has not finished, so its encoder is not ready.")
    prefixes = [f"encoders/{SHARED_ENCODER}/online/"]
    _restore_weights(agent, parent, prefixes)
    if include_heads:
        source = load_agent(parent.path)
        _copy_learner(source, agent, str(parent.path))
        for name in agent.heads.keys() & source.heads.keys() - {agent.learner_name}:
            _restore_weights(agent, parent, [f"heads/{name}/", f"encoders/{name}/"])
    agent.start_phase()


def _restore_weights(agent: Agent, parent: RunDirectory, prefixes: Sequence[str]) -> None:
    weights = agent.get_weights()
    parent.restore_checkpoint(
        {key: weights[key] for key in weights if key.startswith(tuple(prefixes))}
    )


def _copy_learner(source: Agent, agent: Agent, run_dir: str) -> None:
    source_heads = source.learner.get_transferable_heads()
    heads = agent.learner.get_transferable_heads()
    acting_role = next(iter(heads))
    has_same_state = source.learner.recurrent_state_size == agent.learner.recurrent_state_size
    if acting_role not in source_heads or not has_same_state:
        raise InputError(
            f"The {source.learner_name} agent in {run_dir} has no {acting_role} that this "
            f"{agent.learner_name} can act with. Use `encoder_from`."
        )
    for role in (role for role in heads if role in source_heads):
        weights = source_heads[role].get_weights()
        expected_shapes = [weight.shape for weight in heads[role].get_weights()]
        if [weight.shape for weight in weights] != expected_shapes:
            widths = tuple(len(weight) for weight in weights if weight.ndim == 1)[:-1]
            raise InputError(
                f"The {role} in {run_dir} has another shape. The action space and the layer "
                f"widths must match: {agent.learner_name}.hidden = {widths}."
            )
        heads[role].set_weights(weights)
    for target in agent.heads[agent.learner_name].targets:
        target.hard_update()
