"""Builds a comparison's tables as plain text, which each output format then escapes."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from offline_rep.reporting import statistics
from offline_rep.reporting.comparisons import Comparison
from offline_rep.reporting.results import Run
from offline_rep.reporting.scores import Row, list_splits
from offline_rep.runs.result import PROBE_TITLES

MISSING = "n/a"
# Three runs all beat three others of the same method once in twenty, with an interval of [1, 1].
_MIN_VERDICT_SEEDS, _MIN_VERDICT_RUNS = 3, 5


class Table(NamedTuple):
    """`rows` are the methods, and `references` the reference policies. Each starts with a name."""

    title: str
    caption: str
    header: list[str]
    rows: list[list[str]]
    references: list[list[str]]


def build_aggregate_table(comparison: Comparison, rows: Sequence[Row]) -> Table:
    """Tabulates each row's IQM on every split, and its mean on test levels."""
    splits, digits = list_splits(rows), 3 if comparison.is_normalized else 1

    def format_cells(row: Row) -> list[str]:
        scores = row.scores.get("test")
        seed_count = 0 if scores is None else len(scores)
        return [
            str(seed_count) if row.method else "",
            *(_format_interval(row.interquartile_means.get(split), digits) for split in splits),
            _format_interval(None if scores is None else statistics.estimate_mean(scores), digits),
        ]

    caption = (
        f"The interquartile mean (IQM) of {'normalised' if comparison.is_normalized else 'raw'} "
        "returns over seeds and tasks, with 95% stratified bootstrap intervals."
    )
    if "gap" in splits:
        caption += " The gap is each run's train score minus its test score."
    return _build_table(
        "Aggregate scores",
        caption,
        ["Seeds", *(f"{split.capitalize()} IQM" for split in splits), "Test mean"],
        [(row, format_cells(row)) for row in rows],
    )


def build_improvement_table(comparison: Comparison, rows: Sequence[Row]) -> Table:
    """Tabulates the probability that each method with an objective beats its baseline."""
    scored_rows = {row.method: row for row in rows if row.method and "test" in row.scores}
    entries = []
    for method, row in scored_rows.items():
        if (baseline := comparison.find_baseline(method)) in scored_rows:
            scores = (row.scores["test"], scored_rows[baseline].scores["test"])
            probability = statistics.estimate_improvement_probability(*scores)
            verdict = _choose_verdict(probability, scores)
            entries.append((row, [str(baseline), _format_interval(probability, 2), verdict]))
    return _build_table(
        "Does the objective help?",
        "The probability that a run beats, on test levels, a run of the same learner with no "
        "objective. A verdict needs an interval that excludes 0.5, "
        f"and at least {_MIN_VERDICT_SEEDS} seeds and {_MIN_VERDICT_RUNS} runs of each.",
        ["Against", "Probability of improvement", "Verdict"],
        entries,
    )


def _choose_verdict(probability: statistics.Interval, matrices: Sequence[np.ndarray]) -> str:
    if any(
        len(scores) < _MIN_VERDICT_SEEDS or scores.size < _MIN_VERDICT_RUNS for scores in matrices
    ):
        return "too few seeds"
    if probability.low > 0.5:
        return "better"
    return "worse" if probability.high < 0.5 else "not shown"


def build_task_table(comparison: Comparison, rows: Sequence[Row], split: str) -> Table:
    """Tabulates each row's raw return on each task, for 'train', 'test' or 'gap'."""

    def format_cell(row: Row, task: str) -> str:
        if (returns := row.returns[split].get(task)) is None:
            return MISSING
        mean = _format_number(returns.mean(), 1)
        if len(returns) > 1:
            return f"{mean} ± {returns.std(ddof=1):.1f}"
        return f"{mean}*" if row.method else mean

    entries = [(row, [format_cell(row, task) for task in comparison.tasks]) for row in rows]
    caption = "The mean and standard deviation of raw returns over seeds."
    if any(cell.endswith("*") for _, cells in entries for cell in cells):
        caption += " * A single seed."
    title = "Train minus test returns" if split == "gap" else f"{split.capitalize()} returns"
    return _build_table(title, caption, comparison.tasks, entries)


def build_probe_table(comparison: Comparison, rows: Sequence[Row]) -> Table:
    """Tabulates the probe scores of each method that has a probed run."""
    measured_names = {
        name
        for row in rows
        for run in _list_runs(comparison, row)
        if run.probes
        for name in run.probes["encoder"]
    }
    names = [name for name in PROBE_TITLES if name in measured_names]
    entries = []
    for row in rows:
        runs, iqm = _list_runs(comparison, row), row.interquartile_means.get("test")
        if probed_runs := [run for run in runs if run.probes]:
            cells = [
                _format_number(iqm.value, 3) if iqm else MISSING,
                f"{len(probed_runs)} of {len(runs)}",
                *(_format_probe(probed_runs, name) for name in names),
            ]
            entries.append((row, cells))
    return _build_table(
        "Probes",
        "Means over runs. The score of the same encoder with its initial weights is in brackets. "
        "Linear probes are scored on held-out levels, and the level probe on held-out episodes. "
        "Background sensitivity is the feature distance caused by removing backgrounds, divided by "
        "that between two states of an episode: 0 is invariant.",
        ["Test IQM", "Runs", *(PROBE_TITLES[name] for name in names)],
        entries,
    )


def _format_probe(runs: Sequence[Run], name: str) -> str:
    pairs = [
        (run.probes["encoder"][name], run.probes["random_encoder"][name])
        for run in runs
        if run.probes and name in run.probes["encoder"] and name in run.probes["random_encoder"]
    ]
    if not pairs:
        return MISSING
    digits = 0 if name == "effective_rank" else 2
    trained, initial = np.mean(pairs, axis=0)
    return f"{_format_number(trained, digits)} ({_format_number(initial, digits)})"


def build_cost_table(comparison: Comparison, rows: Sequence[Row]) -> Table:
    """Tabulates training time by method and device, since devices' times are not comparable."""
    entries = []
    for row in rows:
        results = [run.result for run in _list_runs(comparison, row)]
        timed_results = [result for result in results if result.get("training_seconds")]
        for device in sorted({result["device"] for result in timed_results}):
            results = [result for result in timed_results if result["device"] == device]
            minutes = _format_mean([result["training_seconds"] / 60 for result in results])
            rate = _format_mean([result.get("updates_per_second") for result in results])
            entries.append((row, [device, str(len(results)), minutes, rate]))
    return _build_table(
        "Training cost",
        "Means over the runs on each device. Each run counts the updates of every phase, even "
        "those that it reused. The rate is that of its last phase.",
        ["Device", "Runs", "Minutes", "Updates per second"],
        entries,
    )


def _build_table(
    title: str, caption: str, header: list[str], entries: list[tuple[Row, list[str]]]
) -> Table:
    """Omits the reference policies that have no value in any column."""
    methods = [[row.name, *cells] for row, cells in entries if row.method]
    references = [
        [row.name, *cells]
        for row, cells in entries
        if not row.method and set(cells) - {MISSING, ""}
    ]
    return Table(title, caption, ["Method", *header], methods, references)


def _list_runs(comparison: Comparison, row: Row) -> list[Run]:
    return comparison.list_runs(row.method) if row.method else []


def _format_number(value: float, digits: int) -> str:
    return f"{value:z.{digits}f}"


def _format_mean(values: Sequence[float | None]) -> str:
    recorded = [value for value in values if value]
    return f"{np.mean(recorded):,.1f}" if recorded else MISSING


def _format_interval(interval: statistics.Interval | None, digits: int) -> str:
    if interval is None:
        return MISSING
    if interval.low is None:
        return _format_number(interval.value, digits)
    value, low, high = (_format_number(number, digits) for number in interval)
    return f"{value} [{low}, {high}]"
