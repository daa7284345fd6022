"""The reference policies that a finished run's returns are compared with."""

import hashlib
import json
from collections.abc import Callable

from offline_rep import __version__
from offline_rep.envs.factory import make_environment
from offline_rep.evaluation.random_policy import make_random_policy
from offline_rep.evaluation.scoring import EVALUATION_SEED, score_policy
from offline_rep.runs.result import RunResult
from offline_rep.utils.files import get_cache_directory, read_json, write_json

SPLITS = ("train", "test")
RANDOM_PLAY = "Random play"
BEHAVIOR_POLICY = "Behaviour policy"
LOGGED_EPISODES = "Logged episodes"


def _score_random_policy(result: RunResult) -> dict[str, float]:
    """Scores uniform actions on the run's evaluation levels, and caches the scores."""
    options = result["environment"]
    levels = {
        split: [episode["level"] for episode in result["returns"][split]["episodes"]]
        for split in SPLITS
        if split in result["returns"]
    }
    key = hashlib.sha256(json.dumps([__version__, options, levels]).encode()).hexdigest()[:32]
    path = get_cache_directory() / "random_play" / f"{key}.json"
    if not path.exists():
        if "pixels" in options:
            options = options | {"pixels": False}  # Rendering is slow, and does not affect returns.
        environment = make_environment(**options)
        policy = make_random_policy(environment.spec.action_space, EVALUATION_SEED)
        path.parent.mkdir(parents=True, exist_ok=True)
        write_json(
            path,
            {split: score_policy(environment, policy, levels[split])["mean"] for split in levels},
        )
    return read_json(path)


def _get_behavior_policy_returns(result: RunResult) -> dict[str, float]:
    """Returns the scores that the dataset records, which exclude the collector's exploration."""
    policy = result.get("data", {}).get("behavior_policy")
    return policy.get("returns", {}) if isinstance(policy, dict) else {}


def _get_logged_returns(result: RunResult) -> dict[str, float]:
    """Returns the dataset's mean return. An environment without levels has only a test split."""
    if not (data := result.get("data")):
        return {}
    has_levels = make_environment(**result["environment"]).has_levels
    return {"train" if has_levels else "test": data["mean_return"]}


# Each function returns the mean return on every split for which that is known.
BASELINES: dict[str, Callable[[RunResult], dict[str, float]]] = {
    RANDOM_PLAY: _score_random_policy,
    BEHAVIOR_POLICY: _get_behavior_policy_returns,
    LOGGED_EPISODES: _get_logged_returns,
}
