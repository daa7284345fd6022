"""Arranges the returns of a comparison's methods and reference policies as score matrices."""

import dataclasses
import functools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from offline_rep.envs.factory import make_environment
from offline_rep.evaluation.baselines import BASELINES, SPLITS
from offline_rep.reporting import statistics
from offline_rep.reporting.comparisons import Comparison, Method
from offline_rep.reporting.results import Run
from offline_rep.utils.errors import InputError

# For each task and seed, the `mean` and `normalized` return of each split.
type _TaskReturns = Mapping[str, Sequence[Mapping[str, Any]]]


@dataclasses.dataclass(frozen=True)
class Row:
    """The scores of one method or reference policy on 'train', 'test' and their 'gap'.

    Attributes:
        name: Its label in tables and figures.
        method: None for a reference policy.
        returns: The mean returns of each split and task, [seeds].
        scores: The returns of each split that has every task, [seeds, tasks]. They are normalised
            if the environment has a scale.
    """

    name: str
    method: Method | None
    returns: dict[str, dict[str, np.ndarray]]
    scores: dict[str, np.ndarray]

    @functools.cached_property
    def interquartile_means(self) -> dict[str, statistics.Interval]:
        return {split: statistics.estimate_iqm(scores) for split, scores in self.scores.items()}


def build_method_rows(comparison: Comparison) -> list[Row]:
    rows = []
    for method, by_task in comparison.runs.items():
        returns = {task: [run.result["returns"] for run in runs] for task, runs in by_task.items()}
        rows.append(_build_row(str(method), method, returns, comparison.tasks))
    return rows


def build_reference_rows(comparison: Comparison) -> tuple[list[Row], list[str]]:
    """Returns a row for each reference policy with known returns, and a warning for each error."""
    rows, warnings = [], []
    for name, get_mean_returns in BASELINES.items():
        returns = {}
        for task in comparison.tasks:
            run = comparison.get_first_run(task)
            try:
                if scores := _normalize_returns(get_mean_returns(run.result), run):
                    returns[task] = [scores]
            except InputError as error:  # For example, a custom environment is not installed.
                warnings.append(f"{name} is unknown on {task}: {error}")
        if returns:
            rows.append(_build_row(name, None, returns, comparison.tasks))
    return rows, warnings


def list_splits(rows: Sequence[Row], candidates: Sequence[str] = (*SPLITS, "gap")) -> list[str]:
    """Returns the `candidates` for which any row has returns."""
    return [split for split in candidates if any(row.returns[split] for row in rows)]


def _build_row(
    name: str, method: Method | None, returns: _TaskReturns, tasks: Sequence[str]
) -> Row:
    seed_count = min(map(len, returns.values()))
    scores = {
        split: np.column_stack([by_task[task][:seed_count] for task in tasks])
        for split, by_task in _stack_seeds(returns, normalize=True).items()
        if len(by_task) == len(tasks)
    }
    return Row(name, method, _stack_seeds(returns, normalize=False), scores)


def _stack_seeds(returns: _TaskReturns, normalize: bool) -> dict[str, dict[str, np.ndarray]]:
    """Returns an array, [seeds], for each split and task."""

    def get_score(scores: Mapping[str, Any]) -> float:
        return scores["normalized" if normalize and scores["normalized"] is not None else "mean"]

    train, test = (
        {
            task: np.array([get_score(by_split[split]) for by_split in seeds])
            for task, seeds in returns.items()
            if split in seeds[0]
        }
        for split in SPLITS
    )
    gap = {task: train[task] - test[task] for task in train if task in test}
    return {"train": train, "test": test, "gap": gap}


def _normalize_returns(means: Mapping[str, float], run: Run) -> dict[str, dict[str, Any]]:
    """Keeps only the splits that `run` was scored on."""
    if not means:
        return {}
    environment = make_environment(**run.result["environment"])
    return {
        split: {"mean": means[split], "normalized": environment.normalize(means[split])}
        for split in SPLITS
        if split in means and split in run.result["returns"]
    }
