"""Statistics of a dataset, and warnings about properties that could bias an experiment."""

import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from offline_rep.core.transitions import TransitionTable
from offline_rep.data.contact_sheet import write_contact_sheet
from offline_rep.data.dataset import Dataset
from offline_rep.data.loading import open_dataset
from offline_rep.data.options import RldsFields
from offline_rep.envs.base import LEVELS
from offline_rep.utils.files import PathLike

_HISTOGRAM_BIN_COUNT = 10
_SPARKLINE_CHARACTERS = " ▁▂▃▄▅▆▇█"
_MAX_BAR_CHART_ROWS = 32  # A branch with more actions is shown as a sparkline.


def inspect(
    dataset: Dataset | PathLike,
    size: int | None = None,
    fields: RldsFields | None = None,
    contact_sheet: PathLike | None = None,
) -> dict[str, Any]:
    """Audits a dataset.

    Args:
        dataset: A dataset, or a name or path for `open_dataset`.
        size: Passed to `open_dataset`.
        fields: Passed to `open_dataset`.
        contact_sheet: A PNG or JPEG file in which to save a grid of frames.

    Returns:
        JSON values: counts, statistics of returns, lengths, levels and actions, and `warnings`.
    """
    if not isinstance(dataset, Dataset):
        dataset = open_dataset(dataset, size, fields)
    if contact_sheet is not None:
        write_contact_sheet(dataset, Path(contact_sheet).expanduser())
    steps = dataset.steps
    report = {
        "episodes": len(steps.length),
        "transitions": len(steps),
        "terminated": int(steps.terminated.sum()),
        "truncated": int((~steps.terminated).sum()),
        "reward_sum": float(steps.returns.sum()),
        "fingerprint": dataset.fingerprint,
        "returns": _compute_statistics(steps.returns),
        "lengths": _compute_statistics(steps.length),
        "levels": _summarize_levels(steps),
        "observation": {
            name: {"shape": list(field.shape), "dtype": field.dtype}
            for name, field in dataset.spec.observation.items()
        },
        "actions": _summarize_actions(dataset),
        "metadata": dict(dataset.metadata),
        "lossy_images": bool(dataset.metadata.get("lossy_images")),
        "unusable_last_frames": int((steps.num_frames == steps.length).sum()),
    }
    return {**report, "warnings": _list_warnings(report)}


def _compute_statistics(values: np.ndarray) -> dict[str, float]:
    return {
        "mean": float(values.mean()),
        "std": float(values.std()),
        "min": float(values.min()),
        "median": float(np.median(values)),
        "max": float(values.max()),
    }


def _summarize_levels(steps: TransitionTable) -> dict[str, Any]:
    levels = np.unique(steps.level[steps.level != TransitionTable.NO_LEVEL])
    return {
        "count": len(levels),
        "min": int(levels[0]) if len(levels) else None,
        "max": int(levels[-1]) if len(levels) else None,
        "shared_with_evaluation": {
            split: int(((levels >= LEVELS[split].start) & (levels < LEVELS[split].stop)).sum())
            for split in ("validation", "test")
        },
    }


def _summarize_actions(dataset: Dataset) -> dict[str, Any]:
    """Returns a histogram of each continuous dimension, over its bounds, and of each branch."""
    space, columns = dataset.action_space, dataset.steps.action.T
    continuous = []
    for column, low, high in zip(columns, space.low, space.high, strict=False):
        values = column.astype(np.float64).clip(low, high)  # Rounding can exceed a bound.
        counts = np.histogram(values, _HISTOGRAM_BIN_COUNT, (low, high))[0]
        continuous.append({"low": float(low), "high": float(high), "counts": counts.tolist()})
    discrete = [
        np.bincount(column.astype(np.int64), minlength=size).tolist()
        for column, size in zip(columns[space.num_continuous :], space.branches, strict=True)
    ]
    return {"kind": space.kind, "continuous": continuous, "discrete": discrete}


def _list_warnings(report: Mapping[str, Any]) -> list[str]:
    warnings = []
    if report["lossy_images"]:
        warnings.append("The images were JPEG-compressed, unlike an environment's frames.")
    if missing_count := report["unusable_last_frames"]:
        warnings.append(
            f"{missing_count:,} of {report['episodes']:,} episodes have no usable last frame. "
            "Their last transitions have no next frame to predict or to bootstrap from."
        )
    for split, count in report["levels"]["shared_with_evaluation"].items():
        if count:
            warnings.append(f"{count:,} of its levels are {split} levels, so they are not unseen.")
    if report["metadata"].get("environment") and not report["levels"]["count"]:
        warnings.append("It records no levels, so agents can be scored only on test levels.")
    if report["returns"]["min"] == report["returns"]["max"] == 0:
        warnings.append("Every return is 0, so returns cannot rank the episodes.")
    return warnings


def format_report(report: Mapping[str, Any]) -> str:
    """Formats the result of `inspect` for a terminal."""
    levels = report["levels"]
    rows = [
        ("Transitions", f"{report['transitions']:,}"),
        (
            "Episodes",
            "{episodes:,}: {terminated:,} terminated, {truncated:,} truncated".format(**report),
        ),
        ("Reward sum", f"{report['reward_sum']:,.2f}"),
        ("Returns", _format_statistics(report["returns"])),
        ("Lengths", _format_statistics(report["lengths"])),
        (
            "Levels",
            "{count:,}, from {min} to {max}".format(**levels) if levels["count"] else "none",
        ),
        *(
            ("Field", f"{name}: {field['dtype']} {field['shape']}")
            for name, field in report["observation"].items()
        ),
        *_format_actions(report["actions"]),
        *(("Metadata", f"{name}: {value}") for name, value in report["metadata"].items()),
        ("Fingerprint", report["fingerprint"]),
        *(("Warning", warning) for warning in report["warnings"]),
    ]
    return "\n".join(f"{label:<13}{text}" for label, text in rows)


def _format_statistics(statistics: Mapping[str, float]) -> str:
    return ", ".join(f"{name} {value:,.2f}" for name, value in statistics.items())


def _format_actions(actions: Mapping[str, Any]) -> list[tuple[str, str]]:
    rows = [
        (
            f"Action [{index}]",
            f"{entry['low']:g} |{_format_sparkline(entry['counts'])}| {entry['high']:g}",
        )
        for index, entry in enumerate(actions["continuous"])
    ]
    for index, counts in enumerate(actions["discrete"], len(rows)):
        label = "Action" if actions["kind"] == "discrete" else f"Action [{index}]"
        if len(counts) > _MAX_BAR_CHART_ROWS:
            rows.append((label, f"0 |{_format_sparkline(counts)}| {len(counts) - 1}"))
            continue
        for choice, count in enumerate(counts):
            bar = "█" * round(30 * count / max(counts))
            rows.append(("" if choice else label, f"{choice:>2} {count / sum(counts):6.1%} {bar}"))
    return rows


def _format_sparkline(counts: list[int]) -> str:
    max_height = len(_SPARKLINE_CHARACTERS) - 1
    return "".join(
        _SPARKLINE_CHARACTERS[math.ceil(max_height * count / max(counts))] for count in counts
    )
