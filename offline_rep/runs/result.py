"""result.json and probes.json: what a finished run reports."""

import dataclasses
import importlib.metadata
import platform
from pathlib import Path
from typing import Any, NotRequired, TypedDict, cast

from offline_rep import __version__
from offline_rep.runs.manifest import FORMAT_VERSION, Manifest
from offline_rep.runs.migration import migrate_result
from offline_rep.runs.settings import RunSettings
from offline_rep.utils.files import check_format_version, read_json, write_json

UNKNOWN_DEVICE = "unknown"  # Format version 1 did not record the device.
PROBES_FORMAT_VERSION = 1
# The keys of probes.json, and their titles in tables.
PROBE_TITLES = {
    "action_accuracy": "Action accuracy",
    "action_r2": "Action R²",
    "reward_r2": "Reward R²",
    "return_r2": "Return-to-go R²",
    "level_accuracy": "Level accuracy",
    "effective_rank": "Effective rank",
    "background_sensitivity": "Background sensitivity",
}


class SplitScores(TypedDict):
    """The scores on one split of levels. Each episode has a `level`, `return` and `length`."""

    mean: float
    normalized: float | None
    episodes: list[dict[str, Any]]


class TrainingSummary(TypedDict):
    """The keys of result.json that describe training."""

    weights_sha256: str
    action_rule: str
    device: str
    updates_per_second: float | None
    training_seconds: float
    metrics: dict[str, float]
    curve: list[dict[str, float]]


class Evaluation(TypedDict):
    """The keys of result.json that describe the final agent and its data."""

    returns: dict[str, SplitScores]
    held_out_losses: NotRequired[dict[str, float]]
    data: NotRequired[dict[str, Any]]


class RunResult(TrainingSummary, Evaluation):
    """The content of result.json."""

    format_version: int
    settings: dict[str, Any]
    bindings: dict[str, str]
    ancestry: list[dict[str, str]] | None
    environment: Any  # The arguments of `make_environment`, or None.
    dataset_fingerprint: str | None
    versions: dict[str, str]


def write_result(
    path: Path,
    manifest: Manifest,
    settings: RunSettings,
    summary: TrainingSummary,
    evaluation: Evaluation,
) -> None:
    """Writes result.json. After resuming, `settings` may have newer paths than `manifest`."""
    libraries = ("tensorflow", "keras", "envpool", "numpy")
    versions = {name: importlib.metadata.version(name) for name in libraries}
    result: RunResult = {
        "format_version": FORMAT_VERSION,
        "settings": dataclasses.asdict(settings),
        "bindings": manifest.config.format_bindings(),
        "ancestry": manifest.lineage.ancestry,
        "environment": manifest.environment,
        "dataset_fingerprint": manifest.dataset_fingerprint,
        "versions": {"offline_rep": __version__, "python": platform.python_version()} | versions,
        **summary,
        **evaluation,
    }
    write_json(path, result)


def read_result(path: Path) -> RunResult:
    """Reads result.json of any format version, and returns it with the current names."""
    stored = read_json(path)
    check_format_version(path, stored, FORMAT_VERSION)
    return cast(RunResult, {"device": UNKNOWN_DEVICE} | migrate_result(stored))
