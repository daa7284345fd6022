"""Plots a comparison's figures as SVG. Each function returns None if it has nothing to plot."""

import base64
import collections
import io
import math
import warnings
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import matplotlib
import numpy as np
from matplotlib.figure import Figure

from offline_rep.evaluation.baselines import BEHAVIOR_POLICY, LOGGED_EPISODES, RANDOM_PLAY, SPLITS
from offline_rep.reporting import statistics
from offline_rep.reporting.comparisons import Comparison
from offline_rep.reporting.scores import Row, list_splits

_WIDTH_INCHES = 9.0
_PROFILE_THRESHOLD_COUNT = 150
_REFERENCE_LINE_STYLES = {RANDOM_PLAY: ":", BEHAVIOR_POLICY: "--", LOGGED_EPISODES: "-."}
_INTERVAL_BAR_STYLE: dict[str, Any] = {"lw": 7, "alpha": 0.4, "solid_capstyle": "butt"}
_BAND_STYLE: dict[str, Any] = {"lw": 0, "alpha": 0.12}
_RC_PARAMS = {
    "text.parse_math": False,  # Names may contain a dollar sign.
    "svg.fonttype": "none",  # The browser has more glyphs than Matplotlib.
    "svg.hashsalt": "",  # Makes the element IDs reproducible.
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "grid.color": "0.92",
    "legend.frameon": False,
    "figure.constrained_layout.use": True,
}


class SvgFigure(NamedTuple):
    """A figure that an HTML page can embed."""

    title: str
    caption: str
    data_uri: str


def plot_intervals(comparison: Comparison, rows: Sequence[Row]) -> SvgFigure | None:
    """Plots each method's IQM and confidence interval, with one panel for each split."""
    method_rows, styles = _select_scored_methods(rows), _assign_line_styles(rows)
    if not method_rows:
        return None
    splits = list_splits(rows, SPLITS)

    def draw_panels(figure: Figure) -> None:
        panels = figure.subplots(1, len(splits), sharex=True, sharey=True, squeeze=False)[0]
        for axes, split in zip(panels, splits, strict=True):
            for index, row in enumerate(method_rows):
                value, low, high = row.interquartile_means[split]
                color = styles[row.name]["color"]
                if low is not None:
                    axes.plot([low, high], [index, index], color=color, **_INTERVAL_BAR_STYLE)
                axes.plot(value, index, "o", color=color)
            for row in rows:
                if not row.method and split in row.scores:
                    value = row.interquartile_means[split].value
                    axes.axvline(value, label=row.name, **styles[row.name])
            axes.set(title=split.capitalize(), xlabel=f"IQM of {_get_score_label(comparison)}")
        panels[0].set_yticks(range(len(method_rows)), [row.name for row in method_rows])
        panels[0].set_ylim(len(method_rows) - 0.5, -0.5)

    caption = "Each point is an IQM, and each bar its 95% interval."
    return SvgFigure("", caption, _render_svg(draw_panels, 1.1 + 0.28 * len(method_rows)))


def plot_performance_profiles(comparison: Comparison, rows: Sequence[Row]) -> SvgFigure | None:
    """Plots the fraction of each method's runs that exceed each test score."""
    method_rows, styles = _select_scored_methods(rows), _assign_line_styles(rows)
    if not method_rows:
        return None
    scores = np.concatenate([row.scores["test"].ravel() for row in method_rows])
    margin = 0.03 * (np.ptp(scores) or 1)
    thresholds = np.linspace(scores.min() - margin, scores.max() + margin, _PROFILE_THRESHOLD_COUNT)

    def draw_profiles(figure: Figure) -> None:
        axes = figure.subplots()
        for row in method_rows:
            profile = statistics.estimate_performance_profile(row.scores["test"], thresholds)
            style = styles[row.name]
            axes.plot(thresholds, profile.value, label=row.name, **style)
            if profile.low is not None:
                axes.fill_between(
                    thresholds, profile.low, profile.high, color=style["color"], **_BAND_STYLE
                )
        axes.set(xlabel=f"Test {_get_score_label(comparison)}", ylabel="Fraction of runs above it")

    return SvgFigure(
        "Performance profiles",
        "A higher curve is better. Bands are pointwise 95% intervals.",
        _render_svg(draw_profiles, max(3.2, 0.2 * len(method_rows))),
    )


def plot_learning_curves(comparison: Comparison, rows: Sequence[Row]) -> SvgFigure | None:
    """Plots each method's return during training, with one panel for each task."""
    x_key, y_key = ("step", "train") if comparison.is_online else ("update", "validation")
    curves, styles = _gather_curves(comparison, x_key, y_key), _assign_line_styles(rows)
    if not curves:
        return None
    column_count = min(len(curves), 3 if len(curves) < 10 else 4)
    row_count = math.ceil(len(curves) / column_count)

    def draw_panels(figure: Figure) -> None:
        for index, task in enumerate(sorted(curves), start=1):
            axes = figure.add_subplot(row_count, column_count, index, title=task)
            for name, returns in curves[task].items():
                times = sorted(returns)
                mean, low, high = (
                    [reduce(returns[time]) for time in times] for reduce in (np.mean, min, max)
                )
                marker = "." if len(times) < 15 else None
                axes.plot(times, mean, label=name, marker=marker, **styles[name])
                axes.fill_between(times, low, high, color=styles[name]["color"], **_BAND_STYLE)
        figure.supxlabel(f"{x_key.capitalize()}s", size="medium")
        figure.supylabel(f"Mean {y_key} return", size="medium")

    return SvgFigure(
        "Learning curves",
        "Each line is the mean over seeds, and each band their range.",
        _render_svg(draw_panels, max(0.9 + 2 * row_count, 0.2 * len(rows))),
    )


def _gather_curves(comparison: Comparison, x_key: str, y_key: str) -> dict[str, Any]:
    """Returns the list of all seeds' returns, by task, method name and time."""
    curves: dict[str, Any] = collections.defaultdict(lambda: collections.defaultdict(dict))
    for method in comparison.runs:
        for run in comparison.list_runs(method):
            for point in run.result.get("curve", ()):
                curves[run.task][str(method)].setdefault(point[x_key], []).append(point[y_key])
    return curves


def _select_scored_methods(rows: Sequence[Row]) -> list[Row]:
    return [row for row in rows if row.method and row.scores]


def _assign_line_styles(rows: Sequence[Row]) -> dict[str, dict[str, Any]]:
    """Gives each row the same style in every figure."""
    return {
        row.name: {"color": f"C{index % 10}", "linestyle": ("-", "--", "-.")[index // 10 % 3]}
        if row.method
        else {"color": "0.35", "linestyle": _REFERENCE_LINE_STYLES[row.name], "lw": 1}
        for index, row in enumerate(rows)
    }


def _get_score_label(comparison: Comparison) -> str:
    return "normalised return" if comparison.is_normalized else "return"


def _render_svg(draw: Callable[[Figure], None], height_inches: float) -> str:
    """Returns the data URI of a figure that `draw` fills, with one legend for all its panels."""
    with matplotlib.rc_context(_RC_PARAMS), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")
        figure, svg = Figure(figsize=(_WIDTH_INCHES, height_inches)), io.BytesIO()
        draw(figure)
        _add_legend(figure)
        figure.savefig(svg, format="svg", metadata={"Date": None})
    return f"data:image/svg+xml;base64,{base64.b64encode(svg.getvalue()).decode()}"


def _add_legend(figure: Figure) -> None:
    lines = {str(line.get_label()): line for axes in figure.axes for line in axes.lines}
    # Matplotlib gives unlabelled lines a label that starts with an underscore.
    if labelled := {label: line for label, line in lines.items() if not label.startswith("_")}:
        figure.legend(labelled.values(), labelled, loc="outside right upper")
