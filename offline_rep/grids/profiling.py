"""Estimates a grid's cost by running each kind of cell for a few updates, with the real trainers.

As a program, it reads cells from standard input and writes the totals to a JSON file.
"""

import contextlib
import dataclasses
import functools
import io
import json
import math
import os
import sys
import tempfile
import time
from collections.abc import Hashable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import more_itertools
import numpy as np

from offline_rep.core.specs import DataSpec
from offline_rep.data.batch_source import BatchSource
from offline_rep.data.loading import check_dataset_size
from offline_rep.data.options import RldsFields
from offline_rep.envs.episode_runner import EPISODE_BATCH_SIZE, PolicyInput, run_episodes
from offline_rep.evaluation.policies import AgentPolicy
from offline_rep.evaluation.probes import PROBE_FRAME_COUNT
from offline_rep.grids.cell import Cell
from offline_rep.grids.dataset_sample import open_dataset_sample
from offline_rep.runs.directory import SNAPSHOT_PERCENTS, RunDirectory
from offline_rep.runs.gin_state import isolate_bindings
from offline_rep.runs.online_settings import OnlineSettings
from offline_rep.runs.settings import OfflineSettings
from offline_rep.training.monitor import wrap_resource_errors
from offline_rep.training.offline.trainer import (
    DIAGNOSTIC_FRAME_COUNT,
    OfflineTrainer,
    open_batch_source,
)
from offline_rep.training.online.trainer import OnlineTrainer
from offline_rep.utils.errors import describe_failure
from offline_rep.utils.files import write_json
from offline_rep.utils.progress import show_progress

_UPDATE_COUNT = 5  # In each phase. The trainers do not time the first, which traces the graph.
_ONLINE_PERIOD_COUNT = 3  # A period is the fewest iterations that include an update.
_MAX_PERIOD_ITERATIONS = 100
# One process profiles every cell, so it cannot select a device for each.
_DEVICE_DESCRIPTION = "dry run"
_EPISODE_STEPS = 4
_COST_NEUTRAL_BINDINGS = ("train.dataset", "train.seed", "train_online.seed")


class Cost(NamedTuple):
    """Time and disk space. A pass over the dataset costs this much for each transition."""

    seconds: float
    byte_count: float
    is_per_transition: bool = False


# Cells that have the same data and seed share the work under any key but None.
type Costs = dict[Hashable, Cost]


def _measure_evaluation_step(trainer: OfflineTrainer | OnlineTrainer) -> float:
    """Returns the seconds for one step of one evaluation episode, without starting episodes."""
    assert trainer.environment
    policy, call_times = AgentPolicy(trainer.agent, 0), []

    def call_policy(policy_input: PolicyInput) -> np.ndarray:
        call_times.append(time.perf_counter())
        return policy(policy_input)

    levels, lengths = range(EPISODE_BATCH_SIZE), np.full(EPISODE_BATCH_SIZE, _EPISODE_STEPS)
    episodes = run_episodes(
        trainer.environment, call_policy, levels, keep_frames=False, max_lengths=lengths
    )
    more_itertools.consume(episodes)
    return min(np.diff(call_times), default=0.0) / EPISODE_BATCH_SIZE


def _count_frame_bytes(spec: DataSpec) -> int:
    return sum(np.empty(*field).nbytes for field in spec.observation.values())


def _profile_offline(
    trainer: OfflineTrainer,
    settings: OfflineSettings,
    source: BatchSource,
    probed_frames: int,
    scratch: Path,
) -> Costs:
    """Returns the costs of `trainer`, which it does not run, from those of a shortened copy."""
    short_settings = dataclasses.replace(
        settings,
        seed=0,
        num_updates=_UPDATE_COUNT,
        pretrain_updates=_UPDATE_COUNT if settings.pretrain_updates else 0,
        eval_every=0,
        eval_episodes=0,
    )
    start_time, directory = time.perf_counter(), RunDirectory(scratch / "run")
    short = OfflineTrainer(directory, short_settings, RldsFields(), source, scratch / "shared")
    result = short.run(_DEVICE_DESCRIPTION)
    seconds = time.perf_counter() - start_time - result["training_seconds"]
    start_time = time.perf_counter()
    short.agent.encode(short.diagnostic_frames).numpy()
    frame_seconds = (time.perf_counter() - start_time) / DIAGNOSTIC_FRAME_COUNT

    costs: Costs = {}
    weight_keys: dict[str, Hashable] = {}  # By phase name.
    for phase, timing in zip(trainer.phases, short.phase_timings, strict=True):
        if phase.annotated:
            key = tuple(weight_keys.get(name) for name in short.agent.pretrained_method_names)
            costs["annotations", key] = Cost(frame_seconds, 4, is_per_transition=True)
        for name in phase.stored_encoders:
            weights_key = weight_keys.get(name, weight_keys.get("objective", settings.encoder))
            feature_bytes = 4 * short.agent.encoders[name].feature_size
            costs["features", weights_key] = Cost(
                frame_seconds, feature_bytes, is_per_transition=True
            )
        phase_seconds = timing.seconds / (_UPDATE_COUNT - 1) * phase.num_updates
        if timing.cache_key:
            (path,) = scratch.glob(f"shared/*{timing.cache_key}.npz")
            weight_keys[phase.name] = (timing.cache_key, phase.num_updates)
            costs[weight_keys[phase.name]] = Cost(phase_seconds, path.stat().st_size)
        else:
            seconds += phase_seconds

    episode_count = sum(map(len, trainer.final_levels.values()))
    if settings.eval_every:
        episode_count += settings.num_updates // settings.eval_every * len(trainer.curve_levels)
    if episode_count and trainer.environment:
        time_limit = trainer.environment.time_limit
        length = source.dataset.steps.length.mean() if source.dataset else time_limit
        seconds += episode_count * length * _measure_evaluation_step(short)
    seconds += 2 * probed_frames * frame_seconds  # The trained encoder and a random one.
    return costs | {None: Cost(seconds, directory.checkpoint_path.stat().st_size)}


def _profile_online(settings: OnlineSettings, scratch: Path) -> Costs:
    """Returns the costs of an online run, from those of a shortened copy."""
    directory = RunDirectory(scratch / "run")
    trainer = OnlineTrainer(directory, settings)
    period_steps = settings.steps_per_iteration
    if settings.updates_per_step:
        iteration_count = math.ceil(1 / (settings.updates_per_step * period_steps))
        period_steps *= min(iteration_count, _MAX_PERIOD_ITERATIONS)
    short_settings = dataclasses.replace(
        settings,
        num_steps=_ONLINE_PERIOD_COUNT * period_steps,
        warmup_steps=0 if settings.warmup_steps else settings.warmup_steps,
        eval_episodes=0,
    )
    start_time = time.perf_counter()
    result = OnlineTrainer(directory, short_settings).run(_DEVICE_DESCRIPTION)
    seconds = time.perf_counter() - start_time - result["training_seconds"]
    timed_steps = (_ONLINE_PERIOD_COUNT - 1) * period_steps  # The first period traces the graph.
    seconds += result["training_seconds"] / timed_steps * settings.num_steps
    if episode_count := sum(map(len, trainer.final_levels.values())):
        evaluation_steps = episode_count * trainer.environment.time_limit
        seconds += evaluation_steps * _measure_evaluation_step(trainer)
    paths = [directory.checkpoint_path, *map(directory.get_snapshot_path, SNAPSHOT_PERCENTS)]
    replay_frames = settings.replay_size if trainer.keeps_replay else 0
    replay_bytes = replay_frames * _count_frame_bytes(trainer.agent.spec)
    return {None: Cost(seconds, sum(path.stat().st_size for path in paths) + replay_bytes)}


class GridProfiler:
    """Adds up the costs of cells. Those that differ only in seed or dataset are profiled once.

    Attributes:
        costs: Each distinct piece of work.
        frame_bytes: The size of each distinct dataset's frames.
    """

    def __init__(self) -> None:
        self._startup_seconds = time.process_time()
        self._costs_by_kind: dict[Hashable, Costs] = {}
        self._checked: set[Hashable] = set()
        self._open_sample = functools.cache(open_dataset_sample)
        self.costs: Costs = {}
        self.frame_bytes: dict[Hashable, int] = {}

    def add_cell(self, cell: Cell, scratch: Path) -> None:
        """Checks and adds `cell`, whose gin bindings must be the current ones."""
        names = [name for name in cell.config.bindings if name not in _COST_NEUTRAL_BINDINGS]
        kind = repr({name: cell.config.bindings[name] for name in names})
        if cell.is_online:
            self._add_online_cell(cell, kind, scratch)
        else:
            self._add_offline_cell(cell, kind, scratch)

    def _add_online_cell(self, cell: Cell, kind: Hashable, scratch: Path) -> None:
        settings = OnlineSettings.from_options({})
        if kind not in self._costs_by_kind:
            self._costs_by_kind[kind] = _profile_online(settings, scratch)
        self._add_costs(cell, self._costs_by_kind[kind])

    def _add_offline_cell(self, cell: Cell, kind: Hashable, scratch: Path) -> None:
        settings, rlds_fields = OfflineSettings.from_options({}), RldsFields()
        if settings.reverb:
            source = open_batch_source(settings, rlds_fields)
            size = source.summary["transitions"]
        else:
            source, available = self._open_sample(settings.dataset, rlds_fields)
            size = available if settings.dataset_size is None else settings.dataset_size
            check_dataset_size(size, available)
        data_key = (settings.dataset, size, rlds_fields)
        self.frame_bytes[data_key] = size * _count_frame_bytes(source.spec) if source.dataset else 0
        kind = (kind, repr(source.spec.observation), source.spec.action_space.encoded_width)
        if (kind, data_key) not in self._checked:
            trainer = OfflineTrainer(RunDirectory(scratch), settings, rlds_fields, source)
            if kind not in self._costs_by_kind:
                probed_frames = min(size, PROBE_FRAME_COUNT) if cell.probe else 0
                self._costs_by_kind[kind] = _profile_offline(
                    trainer, settings, source, probed_frames, scratch
                )
            self._checked.add((kind, data_key))
        self._add_costs(cell, self._costs_by_kind[kind], (data_key, settings.seed), size)

    def _add_costs(
        self, cell: Cell, costs: Costs, sharing_key: Hashable = None, size: int = 1
    ) -> None:
        self.costs["startup", cell.name] = Cost(self._startup_seconds, 0)
        for key, cost in costs.items():
            scale = size if cost.is_per_transition else 1
            scaled_cost = Cost(cost.seconds * scale, cost.byte_count * scale)
            self.costs.setdefault((key, sharing_key) if key else cell.name, scaled_cost)


def estimate_costs(cells: Sequence[Cell]) -> dict[str, Any]:
    """Returns the fields of `Estimate` that need measuring."""
    profiler, errors = GridProfiler(), {}
    with show_progress("Checking", len(cells), "cells") as bar:
        for cell in cells:
            try:
                with (
                    tempfile.TemporaryDirectory() as scratch,
                    wrap_resource_errors(),
                    isolate_bindings(cell.config, origin=f"the cell {cell.name}", inherit=False),
                    contextlib.redirect_stderr(io.StringIO()),  # Hides the cell's progress bars.
                ):
                    profiler.add_cell(cell, Path(scratch))
            except Exception as error:
                errors[cell.name] = describe_failure(error)
            bar.update()
    return {
        "errors": errors,
        "seconds": sum(cost.seconds for cost in profiler.costs.values()),
        "output_bytes": sum(cost.byte_count for cost in profiler.costs.values()),
        "frame_bytes": sum(profiler.frame_bytes.values()),
    }


if __name__ == "__main__":
    output_path, *cores = sys.argv[1:]
    os.sched_setaffinity(0, map(int, cores))
    with contextlib.suppress(KeyboardInterrupt):
        requested_cells = [Cell.from_json(stored) for stored in json.load(sys.stdin)]
        write_json(Path(output_path), estimate_costs(requested_cells))
