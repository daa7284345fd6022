"""Runs a behaviour policy on the training levels, and stores the episodes."""

import dataclasses
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from offline_rep.agent.agent import Agent
from offline_rep.core.episode import Episode, EpisodeSource
from offline_rep.core.transitions import TransitionTable
from offline_rep.data.rlds.writer import write_rlds
from offline_rep.data.traces.trace import is_trace, write_trace
from offline_rep.envs.base import Environment, get_level_range
from offline_rep.envs.episode_runner import EPISODE_BATCH_SIZE, Policy, PolicyInput, run_episodes
from offline_rep.envs.factory import make_environment
from offline_rep.evaluation.agent_loader import load_agent
from offline_rep.evaluation.policies import AgentPolicy
from offline_rep.evaluation.random_policy import make_random_policy, mix_uniform_actions
from offline_rep.runs.checkpoint import hash_weights
from offline_rep.runs.directory import RunDirectory
from offline_rep.utils.errors import InputError
from offline_rep.utils.files import PathLike
from offline_rep.utils.seeds import derive_seed
from offline_rep.workflows.options import RANDOM_POLICY, CollectOptions


def collect(
    env: str,
    output: PathLike,
    policy: PathLike = CollectOptions.policy,
    num_steps: int = CollectOptions.num_steps,
    seed: int = CollectOptions.seed,
    initial_epsilon: float = CollectOptions.initial_epsilon,
    final_epsilon: float = CollectOptions.final_epsilon,
    checkpoints: Sequence[int | str] = CollectOptions.checkpoints,
    **environment_options: Any,
) -> None:
    """Stores exactly `num_steps` transitions, so each policy's last episode may be truncated.

    Args:
        env: The environment's name.
        output: A new directory for RLDS, or a new file ending in `.trace`.
        policy: 'random', or a run directory.
        num_steps: The number of transitions.
        seed: Fixes the levels and the actions.
        initial_epsilon: The probability of a uniform action at each policy's first step.
        final_epsilon: That probability at its last step. The decay is linear.
        checkpoints: Percentages of the online run `policy`, or 'random'. Each of these policies
            collects an equal part of the transitions.
        **environment_options: Such as `difficulty`. The defaults are those of the run `policy`.

    Raises:
        InputError: If `output` exists, or `policy` does not fit the environment.
    """
    options = CollectOptions(policy, num_steps, seed, initial_epsilon, final_epsilon, checkpoints)
    agents = _load_agents(options)  # This comes first, since a gin file may import the environment.
    environment = _make_collection_environment(env, policy, environment_options)
    if is_trace(output) and not environment.has_levels:
        raise InputError(
            f"Only Procgen can be stored as a trace, so `output` must be a directory, not {output}."
        )
    if not all(agent.spec.matches(environment.spec) for agent in agents if agent):
        raise InputError(f"The agent in {policy} has other observations or actions than {env}.")
    metadata = {
        "environment": environment.to_json(),
        "behavior_policy": _describe_behavior_policy(environment, agents, options),
    }
    episodes = _generate_episodes(environment, agents, options)
    source = EpisodeSource(episodes, environment.spec.action_space, metadata, num_steps)
    write_dataset = write_trace if is_trace(output) else write_rlds
    write_dataset(source, output)


def explore_environment(
    environment: Environment,
    policy: Policy,
    num_steps: int,
    epsilon: tuple[float, float],
    seed: object,
) -> Iterator[Episode]:
    """Yields epsilon-greedy episodes on random training levels.

    Args:
        environment: The environment to act in.
        policy: Selects the actions that are not uniformly random.
        num_steps: The total number of transitions. The last episode is truncated to fit.
        epsilon: The initial and final probability of a uniform action. The decay is linear.
        seed: Fixes the levels and the uniform actions.
    """
    generator = np.random.default_rng(derive_seed("explore", seed))
    level_range = get_level_range(environment, "train")
    step_count = episode_count = 0

    def select_actions(inputs: PolicyInput) -> np.ndarray:
        # Episodes run concurrently, so a step's index is estimated from the mean episode length.
        index = step_count + inputs.episodes * step_count / max(episode_count, 1) + inputs.time
        probability = np.interp(index, (0, num_steps), epsilon)
        space = environment.spec.action_space
        return mix_uniform_actions(policy(inputs), probability, space, generator)

    while step_count < num_steps:
        remaining_episodes = (
            math.ceil((num_steps - step_count) * episode_count / step_count) if step_count else 1
        )
        batch_size = min(remaining_episodes, EPISODE_BATCH_SIZE)
        levels = generator.integers(level_range.start, level_range.stop, batch_size).tolist()
        for episode in run_episodes(environment, select_actions, levels):
            level = episode.level if environment.has_levels else TransitionTable.NO_LEVEL
            episode = dataclasses.replace(episode, level=level, origin=environment.name)
            episode = episode.truncate(num_steps - step_count)
            yield episode
            step_count += len(episode)
            episode_count += 1
            if step_count == num_steps:
                return


def _load_agents(options: CollectOptions) -> list[Agent | None]:
    """None represents the random policy."""
    if not options.checkpoints:
        return [None if options.policy == RANDOM_POLICY else load_agent(options.policy)]
    return [
        None if checkpoint == RANDOM_POLICY else load_agent(options.policy, int(checkpoint))
        for checkpoint in options.checkpoints
    ]


def _make_collection_environment(
    name: str, policy: PathLike, options: Mapping[str, Any]
) -> Environment:
    """Unset `options` come from the run `policy`, if that used the same family of environments."""
    defaults = {}
    if policy != RANDOM_POLICY:
        trained_in = RunDirectory(policy).read_manifest().environment
        if trained_in and trained_in["name"].split("/")[0] == name.split("/")[0]:
            defaults = dict(trained_in)
    overrides = {option: value for option, value in options.items() if value is not None}
    return make_environment(**defaults | overrides | {"name": name})


def _generate_episodes(
    environment: Environment, agents: Sequence[Agent | None], options: CollectOptions
) -> Iterator[Episode]:
    for index, agent in enumerate(agents):
        seed = f"{options.seed}/{index}" if index else options.seed
        policy = (
            AgentPolicy(agent, derive_seed("collect", seed))
            if agent
            else make_random_policy(environment.spec.action_space, seed)
        )
        step_count = len(range(index, options.num_steps, len(agents)))  # Splits any remainder.
        yield from explore_environment(environment, policy, step_count, options.epsilon, seed)


def _describe_behavior_policy(
    environment: Environment, agents: Sequence[Agent | None], options: CollectOptions
) -> dict[str, Any]:
    """Returns the `behavior_policy` entry of the dataset's metadata."""
    description: dict[str, Any]
    if options.checkpoints:
        parts = [
            _describe_agent(agent) | {"checkpoint": str(checkpoint)}
            for agent, checkpoint in zip(agents, options.checkpoints, strict=True)
        ]
        description = {"name": "mixture", "parts": parts}
    else:
        description = _describe_agent(agents[0]) | _describe_returns(options.policy, environment)
    return description | {"seed": int(options.seed), "epsilon": list(options.epsilon)}


def _describe_agent(agent: Agent | None) -> dict[str, Any]:
    if not agent:
        return {"name": RANDOM_POLICY}
    return {
        "name": agent.learner_name,
        "action_rule": agent.learner.action_rule,
        "weights_sha256": hash_weights(agent.get_weights()),
    }


def _describe_returns(policy: PathLike, environment: Environment) -> dict[str, Any]:
    """Returns the policy's mean returns, if its run measured them in `environment`."""
    if policy == RANDOM_POLICY or not RunDirectory(policy).is_finished:
        return {}
    result = RunDirectory(policy).read_result()
    means = {split: scores["mean"] for split, scores in result["returns"].items()}
    return {"returns": means} if result["environment"] == environment.to_json() else {}
