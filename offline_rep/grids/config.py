"""Expands a grid file into cells, each with the gin configuration of one run."""

import dataclasses
import hashlib
import itertools
import math
import re
from collections.abc import Mapping, Sequence
from typing import Any

import gin

from offline_rep.grids.cell import Cell
from offline_rep.runs.gin_config import (
    GRID_DIRECTORY,
    GinConfig,
    find_gin_file,
    shorten_binding_name,
)
from offline_rep.runs.gin_state import (
    apply_config,
    capture_config,
    check_bindings,
    isolate_bindings,
)
from offline_rep.utils.checks import check_choice, check_integer
from offline_rep.utils.errors import InputError
from offline_rep.utils.files import PathLike
from offline_rep.workflows.configuration import apply_gin_sources

MAX_CELLS = 100_000
_MAX_NAME_LENGTH = 180
# These vary fastest, so that concurrent cells seldom wait for the same pre-training.
_INNER_AXES = ("train.encoder", "train.objective", "train.dataset", "train.seed")
_SLURM_MINIMUMS = {"minutes": 5, "cpus": 1, "gpus": 0, "memory_gb": 1, "parallel": 1}

type Axes = Mapping[str, Sequence[Any]]


@gin.register("grid")
@dataclasses.dataclass(frozen=True)
class GridSettings:
    """The `grid.*` bindings of a grid file.

    Attributes:
        axes: The list of values to try for each binding, by its name.
        exclude: Dictionaries from axis names to a value, or to a list of values. A cell that
            matches every entry of one dictionary is omitted.
        probe: Whether each offline cell's encoder is probed after training.
    """

    axes: Mapping[str, Sequence[Any]] | None = None
    exclude: Sequence[Mapping[str, Any]] = ()
    probe: bool = True


@gin.configurable("slurm")
@dataclasses.dataclass(frozen=True)
class SlurmSettings:
    """The resources that each cell requests from Slurm.

    Attributes:
        partition: The partition, or '' for the cluster's default.
        minutes: The time limit, after which a cell is requeued and resumes.
        cpus: The number of cores.
        gpus: The number of GPUs.
        memory_gb: The memory, in gigabytes.
        parallel: The maximum number of concurrent cells in each job array of 1,000.
        options: Any other options of `sbatch`, by their long names.
    """

    partition: str = ""
    minutes: int = 1440
    cpus: int = 1
    gpus: int = 0
    memory_gb: int = 16
    parallel: int = 256
    options: Mapping[str, Any] | None = None

    def __post_init__(self) -> None:
        for name, minimum in _SLURM_MINIMUMS.items():
            check_integer(f"slurm.{name}", getattr(self, name), minimum)
        if not isinstance(self.options or {}, dict):
            raise InputError(
                "slurm.options takes a dictionary, such as {'account': 'lab'}, "
                f"not {self.options!r}."
            )

    @property
    def requests_gpu(self) -> bool:
        options = self.options or {}
        has_gpu_option = any(name.startswith("gpus") and options[name] for name in options)
        return bool(self.gpus or has_gpu_option or "gpu" in str(options.get("gres", "")))


def read_grid(
    grid_file: PathLike, gin_params: Sequence[str] = ()
) -> tuple[list[Cell], SlurmSettings]:
    """Expands a grid file.

    Args:
        grid_file: A gin file, or the name of a shipped grid.
        gin_params: Further bindings, for every cell.

    Returns:
        The cells, in the order in which to run them, and the grid's Slurm settings.

    Raises:
        InputError: If a binding, axis or exclusion is invalid.
    """
    path = find_gin_file(grid_file, GRID_DIRECTORY)
    with isolate_bindings():
        written = apply_gin_sources([path], gin_params)
        check_bindings()
        slurm_settings = SlurmSettings()
        # Gin normalises names, but it also sorts dictionaries, and the order of the axes matters.
        normalized = capture_config()
        merged = normalized | written
        settings = GridSettings(**merged.expand_macros(merged.get_parameters("grid")))
        shared = normalized.drop_parameters("grid", "slurm").drop_unused_macros()
        try:
            axes = _validate_axes(settings.axes, gin_params)
            combinations = _list_combinations(axes, settings.exclude)
        except InputError as error:
            raise InputError(f"In {path}: {error}") from None
    cells = [
        Cell(_format_cell_name(values), shared | GinConfig(values), settings.probe)
        for values in combinations
    ]
    return cells, slurm_settings


def _validate_axes(axes: Any, gin_params: Sequence[str]) -> Axes:
    """Returns `axes`, with `_INNER_AXES` last."""
    if not (isinstance(axes, dict) and axes):
        raise InputError("A grid needs axes, such as grid.axes = {'train.seed': [0, 1, 2]}.")
    overridden_names = {binding.partition("=")[0].strip() for binding in gin_params}
    for name, values in axes.items():
        if not (isinstance(values, list | tuple) and values):
            raise InputError(f"The axis {name} needs a list of values, not {values!r}.")
        if len(set(map(repr, values))) < len(values):
            raise InputError(f"The axis {name} lists a value twice.")
        if name in overridden_names:
            raise InputError(f"{name} is an axis, so no further binding can set it.")
        apply_config(GinConfig({name: values[0]}), f"the axis {name}")
    if (cell_count := math.prod(map(len, axes.values()))) > MAX_CELLS:
        raise InputError(f"The axes give {cell_count:,} cells; the maximum is {MAX_CELLS:,}.")
    outer_axes = {name: values for name, values in axes.items() if name not in _INNER_AXES}
    return outer_axes | {name: axes[name] for name in _INNER_AXES if name in axes}


def _list_combinations(axes: Axes, exclude: Any) -> list[dict[str, Any]]:
    """Returns the product of `axes` without the excluded combinations, each sorted by name."""
    if not all(isinstance(rule, dict) and rule for rule in exclude):
        raise InputError("grid.exclude takes a list such as [{'train.learner': 'bc'}].")
    rules = [
        {name: _list_excluded_values(axes, name, entry) for name, entry in rule.items()}
        for rule in exclude
    ]
    product = (
        dict(sorted(zip(axes, values, strict=True))) for values in itertools.product(*axes.values())
    )
    combinations = [
        values
        for values in product
        if not any(all(values[name] in rule[name] for name in rule) for rule in rules)
    ]
    if not combinations:
        raise InputError("grid.exclude leaves no cell.")
    return combinations


def _list_excluded_values(axes: Axes, name: str, entry: Any) -> Sequence[Any]:
    """`entry` is a value of the axis `name`, which may itself be a list, or a list of values."""
    check_choice("axis in grid.exclude", name, axes)
    values = entry if isinstance(entry, list | tuple) and entry not in axes[name] else [entry]
    for value in values:
        if value not in axes[name]:
            raise InputError(f"grid.exclude names {value!r}, which the axis {name} lacks.")
    return values


def _format_cell_name(values: Mapping[str, Any]) -> str:
    """Returns a file name such as 'learner=cql,seed=0', with a hash if it had to be sanitised."""
    full_name = ",".join(f"{shorten_binding_name(name)}={value}" for name, value in values.items())
    safe_name = re.sub(r"[^\w.,=+-]+", "_", full_name, flags=re.ASCII)[:_MAX_NAME_LENGTH]
    if safe_name == full_name:
        return full_name
    return f"{safe_name}-{hashlib.sha256(full_name.encode()).hexdigest()[:8]}"
