"""Finds and reads the finished runs in a directory tree."""

import dataclasses
import functools
import hashlib
import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from offline_rep.grids.directory import MANIFEST_FILENAME, GridDirectory
from offline_rep.runs.directory import RunDirectory
from offline_rep.runs.gin_config import shorten_binding_name
from offline_rep.runs.result import RunResult
from offline_rep.utils.errors import InputError
from offline_rep.utils.files import read_json

# These define the comparison, already appear in a method's name, or are pooled over.
_NON_METHOD_SETTINGS = re.compile(
    r"rlds\..*|dataset.*|reverb|env|difficulty|pixels|action_repeat|image_size|learner|objective"
    r"|num_updates|num_steps|eval_.*|seed|device|num_devices"
)
_REQUIRED_FIELDS = {
    "settings": ("learner", "objective", "seed"),
    "environment": ("name",),
    "returns": ("test",),
}


@dataclasses.dataclass(frozen=True)
class Run:
    """A finished run that has scores.

    Attributes:
        name: Its path, relative to the report's directory.
        result: The content of result.json.
        probes: The content of probes.json, if that describes the final weights.
    """

    name: str
    result: RunResult
    probes: Mapping[str, Any] | None = None

    @property
    def settings(self) -> Mapping[str, Any]:
        return self.result["settings"]

    @property
    def task(self) -> str:
        """The environment's name without its family, such as 'maze'."""
        return self.result["environment"]["name"].partition("/")[2]

    @property
    def dataset(self) -> str:
        """The dataset's name or Reverb address. It is empty for an online run."""
        return self.settings.get("dataset") or self.settings.get("reverb") or ""

    @functools.cached_property
    def method_settings(self) -> dict[str, str]:
        """The settings that can distinguish two methods with the same learner and objective."""
        bindings = _shorten_bindings(self.result.get("bindings", {}))
        for name in ("encoder_from", "agent_from"):
            if bindings.get(name):
                bindings[name] = self._describe_ancestry()
        if "demonstrations" in bindings:
            bindings["demonstrations"] = bindings["demonstrations"].replace(self.task, "*")
        return {
            name: value
            for name, value in bindings.items()
            if not _NON_METHOD_SETTINGS.fullmatch(name)
        }

    def _describe_ancestry(self) -> str:
        """Identifies the warm-start runs by their settings, ignoring seed, path and task."""
        ancestry = [
            {
                name: value
                for name, value in _shorten_bindings(bindings).items()
                if not name.endswith(("seed", "_from", "device"))
            }
            for bindings in self.result["ancestry"] or [{}]
        ]
        digest = hashlib.sha256(repr(ancestry).replace(self.task, "*").encode()).hexdigest()
        return f"{ancestry[0].get('learner')}+{ancestry[0].get('objective')} {digest[:6]}"


def _shorten_bindings(bindings: Mapping[str, str]) -> dict[str, str]:
    return {shorten_binding_name(name): value.strip("'") for name, value in bindings.items()}


def read_runs(directory: Path) -> tuple[list[Run], list[str]]:
    """Returns the runs below `directory` that have scores, and a warning for each other run.

    Raises:
        InputError: If no run has scores, or a result.json is damaged.
    """
    if not directory.is_dir():
        raise InputError(f"{directory} is not a directory.")
    runs, warnings = [], []
    for path in _find_run_paths(directory):
        name, run_directory = str(path.relative_to(directory)), RunDirectory(path)
        if not run_directory.is_finished:
            warnings.append(f"{name} has not finished.")
        elif (result := run_directory.read_result()).get("returns") == {}:
            warnings.append(f"{name} was not evaluated in an environment, so it has no score.")
        else:
            _check_required_fields(result, run_directory.result_path)
            runs.append(Run(name, result, _read_final_probes(run_directory, result)))
    if not runs:
        raise InputError(f"{directory} contains no finished run with scores.")
    return runs, warnings


def _find_run_paths(directory: Path) -> list[Path]:
    """Includes the grid cells that have not started."""
    paths = set()
    for parent, _, file_names in os.walk(directory):
        if {"run.json", "result.json"} & set(file_names):
            paths.add(Path(parent))
        if MANIFEST_FILENAME in file_names:
            grid = GridDirectory(parent)
            paths |= {grid.get_run_directory(name).path for name in grid.read_cell_names()}
    return sorted(paths)


def _check_required_fields(result: Mapping[str, Any], path: Path) -> None:
    for key, fields in _REQUIRED_FIELDS.items():
        section = result[key] if isinstance(result.get(key), dict) else {}
        if missing := [field for field in fields if field not in section]:
            raise InputError(
                f"{path} is damaged: {key!r} is missing the required fields {missing}."
            )


def _read_final_probes(directory: RunDirectory, result: RunResult) -> dict[str, Any] | None:
    probes = read_json(directory.probes_path) if directory.probes_path.exists() else None
    return probes if probes and probes["weights_sha256"] == result["weights_sha256"] else None
