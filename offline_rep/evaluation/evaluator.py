"""Scores a stored run on training, validation and test levels."""

from pathlib import Path
from typing import Any

from offline_rep.envs.factory import make_environment
from offline_rep.evaluation.agent_loader import load_agent
from offline_rep.evaluation.gif import find_image_field, write_episode_gif
from offline_rep.evaluation.policies import AgentPolicy
from offline_rep.evaluation.scoring import EVALUATION_SEED, choose_final_levels, score_splits
from offline_rep.runs.directory import RunDirectory
from offline_rep.runs.settings import MAX_EVAL_EPISODES, RunSettings
from offline_rep.utils.checks import check_integer
from offline_rep.utils.errors import InputError
from offline_rep.utils.files import PathLike

GIFS_PER_SPLIT = 3


def evaluate(
    run_dir: PathLike,
    eval_episodes: int = RunSettings.eval_episodes,
    action_rule: str | None = None,
    gif_dir: PathLike | None = None,
    **environment_options: Any,
) -> dict[str, Any]:
    """Scores a run's latest checkpoint.

    Args:
        run_dir: The run directory, which is not modified.
        eval_episodes: The number of episodes on each split.
        action_rule: 'greedy' or 'sample'. The default is the learner's.
        gif_dir: A directory for GIFs of new episodes on the first three levels of each split.
        **environment_options: Overrides of the run's environment settings, such as `difficulty`.

    Returns:
        `returns`, `environment` and `action_rule`, as in result.json.

    Raises:
        InputError: If the run has no environment, or its agent expects other observations.
    """
    check_integer("eval_episodes", eval_episodes, 1, MAX_EVAL_EPISODES)
    manifest = RunDirectory(run_dir).read_manifest()
    if not manifest.environment:
        raise InputError(
            f"{run_dir} has no environment to evaluate in. Its result.json has held-out losses."
        )
    agent = load_agent(run_dir)  # This comes first, since its gin file may import the environment.
    environment = make_environment(**manifest.environment | environment_options)
    if agent.spec.observation != environment.spec.observation:
        raise InputError(
            f"The agent in {run_dir} expects the observations {agent.spec.observation}, "
            f"but {environment.name} gives {environment.spec.observation}."
        )
    policy = AgentPolicy(agent, EVALUATION_SEED, action_rule)
    if gif_dir:
        find_image_field(environment)  # Fails before the slow evaluation, if there are no images.
    splits = choose_final_levels(environment, manifest.lineage, eval_episodes)
    returns = score_splits(environment, policy, splits)
    if gif_dir:
        for split, levels in splits.items():
            for level in dict.fromkeys(levels[:GIFS_PER_SPLIT]):
                path = Path(gif_dir, f"{split}_{level}.gif").expanduser()
                write_episode_gif(environment, policy, level, path)
    return {
        "environment": environment.to_json(),
        "action_rule": agent.actor.resolve_action_rule(action_rule),
        "returns": returns,
    }
