"""Lists the methods, datasets, environments and gin files that can be selected by name."""

import inspect
from pathlib import Path

from offline_rep.augmentations import AUGMENTATIONS
from offline_rep.data.download import GEN_DGRL_SETS
from offline_rep.data.traces.trace import list_built_in_traces, read_trace
from offline_rep.encoders import ENCODERS
from offline_rep.envs import dmc
from offline_rep.envs.procgen import GAMES
from offline_rep.learners import LEARNERS
from offline_rep.objectives import OBJECTIVES
from offline_rep.runs.gin_config import GRID_DIRECTORY, PRESET_DIRECTORY
from offline_rep.utils.registry import Registry


def build_catalog() -> dict[str, dict[str, str]]:
    """Returns a one-line description of each name, by category."""
    return {
        "Learners": _summarize_registry(LEARNERS),
        "Objectives": {"none": "The learner alone trains the encoder."}
        | _summarize_registry(OBJECTIVES),
        "Encoders": _summarize_registry(ENCODERS),
        "Augmentations": _summarize_registry(AUGMENTATIONS),
        "Datasets": {name: _summarize_trace(path) for name, path in list_built_in_traces().items()}
        | {
            "gen_dgrl/SET/GAME": "Published, and downloaded on first use. "
            f"SET: {', '.join(GEN_DGRL_SETS)}."
        },
        "Environments": {
            "procgen/GAME": ", ".join(GAMES),
            "dmc/DOMAIN-TASK": ", ".join(dmc.list_tasks()),
            "gym/ID": "Any Gymnasium environment with a time limit, such as CartPole-v1.",
        },
        "Presets": _summarize_gin_files(PRESET_DIRECTORY),
        "Grids": _summarize_gin_files(GRID_DIRECTORY),
    }


def _summarize_registry(registry: Registry) -> dict[str, str]:
    """Returns the first line of each entry's docstring."""
    return {
        name: (inspect.getdoc(registry[name]) or "").split("\n")[0]
        for name in registry.list_names()
    }


def _summarize_trace(path: Path) -> str:
    steps = read_trace(path).steps
    return f"{len(steps):,} transitions, mean return {steps.returns.mean():.1f}."


def _summarize_gin_files(directory: Path) -> dict[str, str]:
    """Returns the comment on each file's first line."""
    paths = sorted(directory.glob("*.gin"))
    return {path.stem: path.read_text().split("\n")[0].lstrip("# ") for path in paths}
