"""Groups runs into comparisons, within which seeds and tasks may be pooled."""

import collections
import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

from more_itertools import map_reduce

from offline_rep.reporting.results import Run

# These only control how an objective is trained, so a baseline may differ in them.
_OBJECTIVE_SETTINGS = {
    "mode",
    "pretrain_updates",
    "running_labels",
    "objective_ratio",
    "objective_decay",
    "adam.decay_updates",
    "Agent.objective_sampling",
    "Agent.learner_trains_encoder",
}
_OFFLINE_BUDGET_LABELS = {"num_updates": "{:,} updates", "batch_size": "batch {:,}"}
_ONLINE_BUDGET_LABELS = {"num_steps": "{:,} steps"}
_ENVIRONMENT_LABELS = {
    ("backgrounds", False): "no backgrounds",
    ("single_theme", True): "one theme",
    ("pixels", True): "pixels",
    ("pixels", False): "states",
}


@dataclasses.dataclass(frozen=True)
class Method:
    """A learner, its objectives, and those of its settings that vary within the comparison."""

    learner: str
    objective: str
    settings: tuple[tuple[str, str], ...]

    def __str__(self) -> str:
        name = self.learner if self.objective == "none" else f"{self.learner} + {self.objective}"
        settings = ", ".join(f"{setting}={value or 'none'}" for setting, value in self.settings)
        return f"{name} ({settings})" if settings else name


@dataclasses.dataclass(frozen=True)
class Comparison:
    """Runs with the same kind of data, budget, environment settings and evaluation.

    Attributes:
        title: What the runs have in common.
        tasks: Every task that has a run, sorted.
        runs: The runs of each method and task, sorted by seed.
        warnings: Missing, duplicate and inconsistently evaluated runs.
    """

    title: str
    tasks: list[str]
    runs: dict[Method, dict[str, list[Run]]]
    warnings: tuple[str, ...]

    @property
    def is_normalized(self) -> bool:
        """Whether the tasks' returns have a common scale."""
        return self.get_first_run(self.tasks[0]).result["returns"]["test"]["normalized"] is not None

    @property
    def is_online(self) -> bool:
        return not self.get_first_run(self.tasks[0]).dataset

    def get_first_run(self, task: str) -> Run:
        return next(by_task[task][0] for by_task in self.runs.values() if task in by_task)

    def list_runs(self, method: Method) -> list[Run]:
        return [run for runs in self.runs[method].values() for run in runs]

    def find_baseline(self, method: Method) -> Method | None:
        """Returns the method with the same learner and settings, but no objective.

        If there is none, the baseline may differ in the settings that control how objectives are
        trained, unless that freezes its encoder.
        """
        if method.objective == "none":
            return None
        candidates = [
            other
            for other in self.runs
            if other.learner == method.learner and other.objective == "none"
        ]
        for ignored in (set(), _OBJECTIVE_SETTINGS):
            for candidate in candidates:
                differences = dict(set(candidate.settings) - set(method.settings))
                if differences.keys() <= ignored and differences.get("mode") != "frozen":
                    return candidate
        return None


def group_runs(runs: Sequence[Run]) -> list[Comparison]:
    """Returns the comparisons that `runs` form, the largest first."""
    dataset_labels = _label_datasets(runs)
    groups = map_reduce(
        runs, lambda run: (*dataset_labels[_get_dataset_key(run)], *_label_conditions(run))
    )
    comparisons = [_build_comparison(", ".join(labels), group) for labels, group in groups.items()]
    return sorted(comparisons, key=lambda comparison: -sum(map(len, comparison.runs.values())))


def _get_dataset_key(run: Run) -> tuple[str, str | None]:
    return run.task, run.result.get("dataset_fingerprint") if run.dataset else None


def _label_datasets(runs: Sequence[Run]) -> dict[tuple[str, str | None], tuple[str, ...]]:
    """Returns labels by task and fingerprint. They are unique within a task, and omit its name."""
    labels: dict[tuple[str, str | None], tuple[str, ...]] = {}
    for run in runs:
        name, size = (
            run.dataset.replace(run.task, "*") or "online",
            run.settings.get("dataset_size"),
        )
        # Copies of one dataset may have several paths, of which the first is used.
        labels.setdefault(
            _get_dataset_key(run), (name, f"{size:,} transitions") if size else (name,)
        )
    counts = collections.Counter((task, label) for (task, _), label in labels.items())
    for (task, fingerprint), label in labels.items():
        if counts[task, label] > 1:
            labels[task, fingerprint] = (*label, f"fingerprint {fingerprint!s:.8}")
    return labels


def _label_conditions(run: Run) -> list[str]:
    """Returns labels for the run's environment settings, budget and evaluation."""
    environment, returns = run.result["environment"], run.result["returns"]
    # Tasks with no common scale are never pooled.
    labels = [environment["name"]] if returns["test"]["normalized"] is None else []
    labels += _label_environment(environment)
    for name, label in (_OFFLINE_BUDGET_LABELS if run.dataset else _ONLINE_BUDGET_LABELS).items():
        if run.settings.get(name) is not None:
            labels.append(label.format(run.settings[name]))
    labels.append(f"{len(returns['test']['episodes']):,} episodes")
    if "train" not in returns:
        labels.append("no train split")
    return labels


def _label_environment(environment: Mapping[str, Any]) -> list[str]:
    labels = [environment["difficulty"]] if environment.get("difficulty") else []
    for (name, value), label in _ENVIRONMENT_LABELS.items():
        if environment.get(name) == value:
            labels.append(label)
    if environment.get("action_repeat"):
        labels.append(f"action repeat {environment['action_repeat']}")
    if environment.get("pixels"):
        labels.append(f"{environment['image_size']} pixels wide")
    return labels


def _build_comparison(title: str, runs: Sequence[Run]) -> Comparison:
    tasks = sorted({run.task for run in runs})
    table: dict[Method, dict[str, list[Run]]] = {}
    warnings = []
    for method, method_runs in _group_by_method(runs).items():
        cells = map_reduce(method_runs, lambda run: (run.task, run.settings["seed"]))
        table[method] = {}
        for (task, _), (first, *duplicates) in sorted(cells.items()):
            table[method].setdefault(task, []).append(first)
            warnings += [f"{run.name} repeats {first.name}, and is left out." for run in duplicates]
    warnings += _find_missing_runs(table, tasks) + _find_evaluation_mismatches(runs)
    if len(tasks) == 1:
        title = title.replace("*", tasks[0])
    return Comparison(title, tasks, table, tuple(warnings))


def _group_by_method(runs: Sequence[Run]) -> dict[Method, list[Run]]:
    """Sorts the methods by learner, with each learner's baselines first."""
    distinct_settings = {setting for run in runs for setting in run.method_settings.items()}
    value_counts = collections.Counter(name for name, _ in distinct_settings)

    def identify_method(run: Run) -> Method:
        objective = ",".join(sorted(map(str.strip, run.settings["objective"].split(","))))
        settings = [
            (name, value) for name, value in run.method_settings.items() if value_counts[name] > 1
        ]
        return Method(run.settings["learner"], objective, tuple(sorted(settings)))

    groups = map_reduce(runs, identify_method)
    methods = sorted(
        groups, key=lambda method: (method.learner, method.objective != "none", str(method))
    )
    return {method: groups[method] for method in methods}


def _find_evaluation_mismatches(runs: Sequence[Run]) -> list[str]:
    # Each warning applies if the runs disagree on the value that it is about.
    values_by_warning = collections.defaultdict(set)
    for run in runs:
        for split, scores in run.result["returns"].items():
            warning = f"On {run.task}, runs were scored on different {split} levels."
            values_by_warning[warning].add(
                tuple(episode["level"] for episode in scores["episodes"])
            )
        if run.probes:
            warning = f"On {run.task}, runs were probed on different data."
            values_by_warning[warning].add(run.probes["dataset_fingerprint"])
    return [warning for warning, values in values_by_warning.items() if len(values) > 1]


def _find_missing_runs(
    table: Mapping[Method, Mapping[str, list[Run]]], tasks: Sequence[str]
) -> list[str]:
    max_seeds = max(len(runs) for by_task in table.values() for runs in by_task.values())
    warnings, single_seed_methods = [], []
    for method, by_task in table.items():
        seed_counts = {task: len(by_task.get(task, ())) for task in tasks}
        min_seeds = min(seed_counts.values())
        if min_seeds == 0:
            missing_tasks = ", ".join(task for task in tasks if task not in by_task)
            warnings.append(f"{method} has no run on {missing_tasks}, and so no aggregate.")
        elif min_seeds < max_seeds:
            incomplete_tasks = ", ".join(
                f"{count} on {task}" for task, count in seed_counts.items() if count < max_seeds
            )
            warnings.append(
                f"{method} has fewer than {max_seeds} seeds: {incomplete_tasks}. "
                f"Its aggregates use the first {min_seeds} on every task."
            )
        if min_seeds == 1:
            single_seed_methods.append(str(method))
    if single_seed_methods:
        warnings.append(f"A single seed gives no interval: {'; '.join(single_seed_methods)}.")
    if 1 < max_seeds < 5:
        warnings.append(f"With only {max_seeds} seeds, bootstrap intervals tend to be too narrow.")
    return warnings
