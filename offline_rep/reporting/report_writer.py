"""Writes an HTML page, a CSV file and LaTeX tables about a directory of runs."""

import dataclasses
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from offline_rep import __version__
from offline_rep.reporting import figures, formats, scores, tables
from offline_rep.reporting.comparisons import Comparison, group_runs
from offline_rep.reporting.results import read_runs
from offline_rep.utils.files import PathLike, write_atomically


@dataclasses.dataclass(frozen=True)
class Section:
    """The tables and figures of one comparison.

    `warnings` has the comparison's, and one for each reference policy that could not be scored.
    """

    comparison: Comparison
    rows: list[scores.Row]
    warnings: list[str]
    aggregates: tables.Table
    improvements: tables.Table
    per_task: list[tables.Table]
    probes: tables.Table
    costs: tables.Table
    intervals: figures.SvgFigure | None
    profiles: figures.SvgFigure | None
    curves: figures.SvgFigure | None


@dataclasses.dataclass(frozen=True)
class Report:
    """The content of a report.

    Attributes:
        sections: One for each comparison, the largest first.
        warnings: One for each run that is in no section.
        files: The paths that were written.
    """

    sections: list[Section]
    warnings: list[str]
    files: list[Path]


def report(directory: PathLike) -> Report:
    """Writes report.html, results.csv and table.tex in `directory`, about every run below it.

    Raises:
        InputError: If `directory` has no finished run with scores, or a result.json is damaged.
    """
    directory = Path(directory).expanduser()
    runs, warnings = read_runs(directory)
    comparisons = group_runs(runs)
    sections = list(map(_build_section, comparisons))
    values = {"sections": sections, "warnings": warnings, "version": __version__}
    contents = {
        "report.html": formats.render_html(
            "report.html", name=directory.resolve().name, run_count=len(runs), **values
        ),
        "results.csv": formats.render_csv(
            [row for comparison in comparisons for row in _generate_csv_rows(comparison)]
        ),
        "table.tex": formats.render_latex("table.tex", **values),
    }
    for name, text in contents.items():
        with write_atomically(directory / name) as file:
            file.write(text.encode(errors="replace"))
    return Report(sections, warnings, [directory / name for name in contents])


def _build_section(comparison: Comparison) -> Section:
    reference_rows, reference_warnings = scores.build_reference_rows(comparison)
    rows = scores.build_method_rows(comparison) + reference_rows
    splits = scores.list_splits(rows, ("test", "train", "gap"))
    return Section(
        comparison=comparison,
        rows=rows,
        warnings=[*comparison.warnings, *reference_warnings],
        aggregates=tables.build_aggregate_table(comparison, rows),
        improvements=tables.build_improvement_table(comparison, rows),
        per_task=[tables.build_task_table(comparison, rows, split) for split in splits],
        probes=tables.build_probe_table(comparison, rows),
        costs=tables.build_cost_table(comparison, rows),
        intervals=figures.plot_intervals(comparison, rows),
        profiles=figures.plot_performance_profiles(comparison, rows),
        curves=figures.plot_learning_curves(comparison, rows),
    )


def _generate_csv_rows(comparison: Comparison) -> Iterator[dict[str, Any]]:
    """Yields a row for each run and split."""
    for method in comparison.runs:
        for run in comparison.list_runs(method):
            for split, returns in run.result["returns"].items():
                yield {
                    "run": run.name,
                    "comparison": comparison.title,
                    "method": str(method),
                    "learner": method.learner,
                    "objective": method.objective,
                    "environment": run.result["environment"]["name"],
                    "dataset": run.dataset,
                    "seed": run.settings["seed"],
                    "split": split,
                    "mean_return": returns["mean"],
                    "normalized": returns["normalized"],
                    "episodes": len(returns["episodes"]),
                    "device": run.result["device"],
                    "training_seconds": run.result.get("training_seconds"),
                    "dataset_fingerprint": run.result.get("dataset_fingerprint"),
                }
