"""A first run on a built-in dataset, which produces a score table, a learning curve and a GIF."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import matplotlib.figure

from offline_rep.envs.factory import make_environment
from offline_rep.evaluation.agent_loader import load_agent
from offline_rep.evaluation.baselines import BASELINES, BEHAVIOR_POLICY, RANDOM_PLAY, SPLITS
from offline_rep.evaluation.gif import write_episode_gif
from offline_rep.evaluation.policies import AgentPolicy
from offline_rep.evaluation.scoring import EVALUATION_SEED
from offline_rep.training.offline.trainer import train
from offline_rep.utils.files import PathLike
from offline_rep.workflows.options import QUICKSTART_DIRECTORY

METHOD_NAME = "CQL + GSF"
SETTINGS: dict[str, Any] = {
    "dataset": "fruitbot-medium",
    "dataset_size": 100_000,
    "learner": "cql",
    "objective": "gsf",
    "encoder": "impala_small",
    "pretrain_updates": 250,
    "num_updates": 1500,
    "eval_every": 250,
}


def quickstart(
    output_dir: PathLike = QUICKSTART_DIRECTORY, **options: Any
) -> dict[str, dict[str, float]]:
    """Trains CQL + GSF on fruitbot, and compares it with the random and behaviour policies.

    Args:
        output_dir: The directory for `run/`, `learning_curve.png` and `unseen_level.gif`.
        **options: Keyword arguments of `train`, which override the quickstart's.

    Returns:
        Each policy's mean return on the 'train' and 'test' splits.
    """
    output_directory = Path(output_dir).expanduser()
    result = train(output_directory / "run", **SETTINGS | options)
    returns = {name: BASELINES[name](result) for name in (RANDOM_PLAY, BEHAVIOR_POLICY)}
    returns[METHOD_NAME] = {split: scores["mean"] for split, scores in result["returns"].items()}
    table = {name: {split: means[split] for split in SPLITS} for name, means in returns.items()}
    _plot_learning_curve(result["curve"], table, output_directory / "learning_curve.png")
    best_episode = max(result["returns"]["test"]["episodes"], key=lambda episode: episode["return"])
    write_episode_gif(
        make_environment(**result["environment"]),
        AgentPolicy(load_agent(output_directory / "run"), EVALUATION_SEED),
        best_episode["level"],
        output_directory / "unseen_level.gif",
    )
    return table


def _plot_learning_curve(
    curve: Sequence[Mapping[str, float]],
    mean_returns: Mapping[str, Mapping[str, float]],
    path: Path,
) -> None:
    figure = matplotlib.figure.Figure(figsize=(6, 3.6), layout="constrained")
    axes = figure.subplots()
    axes.plot(
        [point["update"] for point in curve],
        [point["validation"] for point in curve],
        "o-",
        label=f"{METHOD_NAME}, validation levels",
    )
    for name, style in ((BEHAVIOR_POLICY, "--"), (RANDOM_PLAY, ":")):
        axes.axhline(
            mean_returns[name]["test"], color="grey", linestyle=style, label=f"{name}, test levels"
        )
    axes.set(
        xlabel="Updates", ylabel="Mean return", title="Fruitbot, on levels that the agent never saw"
    )
    axes.legend(frameon=False)
    figure.savefig(path, dpi=150)
