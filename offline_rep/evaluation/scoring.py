"""Chooses evaluation levels, and scores a policy on them."""

import itertools
from collections.abc import Collection, Iterable, Mapping, Sequence

import numpy as np

from offline_rep.envs.base import LEVELS, Environment
from offline_rep.envs.episode_runner import Policy, run_episodes
from offline_rep.runs.manifest import Lineage
from offline_rep.runs.result import SplitScores
from offline_rep.utils.progress import show_progress

EVALUATION_SEED = "evaluation"
CURVE_EPISODES = 50
# The test levels for a dataset whose levels are unknown, which is very unlikely to contain them.
_DISTANT_TEST_LEVELS = range(2**30, LEVELS["test"].stop)


def choose_levels(
    seen: Collection[int] | None, num_episodes: int, training: Collection[int] | None = None
) -> dict[str, list[int]]:
    """Chooses a level for each episode of each split, the same for every method and seed.

    Args:
        seen: The levels to exclude from 'validation' and 'test'. If None, they are unknown, and
            'test' is the only split.
        num_episodes: The length of each list. A split with fewer levels cycles through them.
        training: The levels of 'train'. The default is `seen`.

    Returns:
        The levels of each split that has any.
    """
    candidates: dict[str, Iterable[int]]
    if seen is None:
        candidates = {"test": _DISTANT_TEST_LEVELS}
    else:
        candidates = {"train": sorted(training or seen)}
        for split in ("validation", "test"):
            candidates[split] = itertools.filterfalse(set(seen).__contains__, LEVELS[split])
    splits = {
        split: list(itertools.islice(itertools.cycle(levels), num_episodes))
        for split, levels in candidates.items()
    }
    return {split: levels for split, levels in splits.items() if levels}


def choose_final_levels(
    environment: Environment | None, lineage: Lineage, num_episodes: int
) -> dict[str, list[int]]:
    """Chooses the final evaluation's levels, or 'test' seeds for an environment without levels."""
    if not environment:
        return {}
    if environment.has_levels:
        return choose_levels(lineage.seen_levels, num_episodes, lineage.training_levels)
    return {"test": list(LEVELS["test"][:num_episodes])} if num_episodes else {}


def choose_curve_levels(
    environment: Environment | None, lineage: Lineage, final_episodes: int
) -> list[int]:
    """Chooses the validation levels, if there are any, for every point of a learning curve."""
    if not environment:
        return []
    episode_count = min(CURVE_EPISODES, final_episodes or CURVE_EPISODES)
    seen_levels = lineage.seen_levels if environment.has_levels else []
    return choose_levels(seen_levels, episode_count).get("validation", [])


def score_policy(environment: Environment, policy: Policy, levels: Sequence[int]) -> SplitScores:
    """Scores one complete episode on each of `levels`."""
    episodes = [
        {
            "level": episode.level,
            "return": float(episode.rewards.sum(dtype=np.float64)),
            "length": len(episode.rewards),
        }
        for episode in run_episodes(environment, policy, levels, keep_frames=False)
    ]
    mean = float(np.mean([episode["return"] for episode in episodes]))
    return {"mean": mean, "normalized": environment.normalize(mean), "episodes": episodes}


def score_splits(
    environment: Environment, policy: Policy, splits: Mapping[str, Sequence[int]]
) -> dict[str, SplitScores]:
    """Scores `policy` on the levels of each split, which gives the `returns` of result.json."""
    returns = {}
    if splits:
        with show_progress("Evaluating", sum(map(len, splits.values())), "episodes") as bar:
            for split, levels in splits.items():
                returns[split] = score_policy(environment, policy, levels)
                bar.update(len(levels))
    return returns
