"""The offline training loop."""

import functools
import time
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from offline_rep.core.batch import Observation, SequenceSpec
from offline_rep.data.batch_source import BatchSource, LocalBatchSource
from offline_rep.data.loading import open_dataset
from offline_rep.data.options import RLDS_OPTION_NAMES, RldsFields
from offline_rep.data.prefetch import BatchPrefetcher
from offline_rep.data.reverb.batch_source import ReverbBatchSource
from offline_rep.envs.factory import load_environment
from offline_rep.evaluation.features import summarize_features
from offline_rep.evaluation.policies import AgentPolicy
from offline_rep.evaluation.scoring import (
    EVALUATION_SEED,
    choose_curve_levels,
    choose_final_levels,
    score_policy,
    score_splits,
)
from offline_rep.runs.directory import RunDirectory
from offline_rep.runs.manifest import Manifest
from offline_rep.runs.result import Evaluation, RunResult
from offline_rep.runs.settings import OfflineSettings
from offline_rep.training.monitor import LOG_EVERY, TrainingMonitor, wrap_resource_errors
from offline_rep.training.offline.held_out import compute_held_out_losses
from offline_rep.training.offline.phase_cache import PhaseCache
from offline_rep.training.offline.phases import Phase, plan_phases
from offline_rep.training.offline.precompute import compute_annotations, make_feature_sampler
from offline_rep.training.offline.traced_function import TracedFunction
from offline_rep.training.setup import build_configured_agent, prepare_run
from offline_rep.training.warm_start import load_pretrained_weights, trace_lineage
from offline_rep.utils.errors import InputError
from offline_rep.utils.files import PathLike
from offline_rep.utils.progress import show_progress

DIAGNOSTIC_FRAME_COUNT = 256


def train(run_dir: PathLike, shared_dir: PathLike | None = None, **options: Any) -> RunResult:
    """Trains an agent on a dataset and scores it. The same call resumes an unfinished run.

    Args:
        run_dir: A new or empty directory, or one that holds the same run.
        shared_dir: Where runs cache pre-training, labels and features for each other.
        **options: The flags of `offline-rep train`, such as `dataset`, `learner` and `objective`.

    Returns:
        The content of result.json.

    Raises:
        InputError: If a setting or file is invalid, or `run_dir` holds a different run.
    """
    rlds_fields = RldsFields(
        **{name: options.pop(name) for name in RLDS_OPTION_NAMES if name in options}
    )
    settings = OfflineSettings.from_options(options)
    device = prepare_run(settings)
    source = open_batch_source(settings, rlds_fields)
    with wrap_resource_errors():
        trainer = OfflineTrainer(RunDirectory(run_dir), settings, rlds_fields, source, shared_dir)
        return trainer.run(device)


def open_batch_source(settings: OfflineSettings, rlds_fields: RldsFields) -> BatchSource:
    """Opens the run's dataset, or connects to its Reverb server."""
    if not settings.reverb:
        return LocalBatchSource(open_dataset(settings.dataset, settings.dataset_size, rlds_fields))
    rlds_fields.reject_options(RLDS_OPTION_NAMES, "With `reverb`, the server reads the dataset")
    if settings.dataset_size:
        raise InputError("With `reverb`, pass `dataset_size` to serve instead.")
    return ReverbBatchSource(settings.reverb)


class PhaseTiming(NamedTuple):
    """A finished phase's training time, and its key if it is in the phase cache."""

    seconds: float
    cache_key: str | None


class OfflineTrainer:
    """Checks everything on construction, and writes to the run directory only in `run`.

    Attributes:
        phase_timings: Of each phase that `run` has finished.
    """

    def __init__(
        self,
        directory: RunDirectory,
        settings: OfflineSettings,
        rlds_fields: RldsFields,
        source: BatchSource,
        shared_dir: PathLike | None = None,
    ):
        self._directory, self._settings, self._source = directory, settings, source
        self._cache_directory = Path(shared_dir or directory.work_path).expanduser()
        # Reverb's batches are not reproducible, so phases that train on them cannot be shared.
        self._phase_cache = (
            PhaseCache(self._cache_directory) if shared_dir and source.dataset else None
        )
        self.environment = environment = load_environment(source.metadata)
        self.agent, config = build_configured_agent(
            source.spec, settings, environment, settings.encoder_from, rlds_fields
        )
        self.phases = plan_phases(self.agent, settings)
        self.phase_timings: list[PhaseTiming] = []
        self._total_updates = sum(phase.num_updates for phase in self.phases)
        for phase in self.phases:
            source.check_sequence_spec(self.agent.window(phase.train_target, phase.frozen))
        if settings.encoder_from:
            load_pretrained_weights(self.agent, settings.encoder_from)
        lineage = trace_lineage(settings.encoder_from, [source.levels])
        self._manifest = Manifest(
            config,
            source.spec,
            environment.to_json() if environment else None,
            source.fingerprint,
            lineage,
        )
        self.final_levels = choose_final_levels(environment, lineage, settings.eval_episodes)
        self.curve_levels = choose_curve_levels(environment, lineage, settings.eval_episodes)
        if settings.eval_every and not self.curve_levels:
            raise InputError(
                f"`eval_every={settings.eval_every}` needs an environment, and validation levels "
                "that the data is known not to hold."
            )

    def run(self, device: str) -> RunResult:
        """Finishes the run, and returns its result. `device` describes where it trains."""
        with self._directory.claim(self._manifest):
            if not self._directory.is_finished:
                monitor = TrainingMonitor(self._directory, self.agent, device)
                self._run_phases(monitor)
                self._directory.finish(self._settings, monitor.get_summary(), self._evaluate())
            return self._directory.read_result()

    def _run_phases(self, monitor: TrainingMonitor) -> None:
        state = monitor.state
        if self._settings.reverb and 0 < state.update_count < self._total_updates:
            raise InputError(
                f"Reverb cannot repeat its batches, so {self._directory.path} cannot be resumed "
                "exactly. Choose another `run_dir`; evaluate still reads this one."
            )
        end = 0
        for phase in self.phases:
            start, end = end, end + phase.num_updates
            if state.update_count < end:
                self._run_phase(phase, state.update_count - start, monitor)
                state.update_count = end
                monitor.checkpoint_if_due(end / self._total_updates, force=True)
                seconds = state.training_seconds - state.phase_start_seconds
                self.phase_timings.append(PhaseTiming(seconds, state.phase_cache_key))

    def _run_phase(self, phase: Phase, completed_updates: int, monitor: TrainingMonitor) -> None:
        state = monitor.state
        if not completed_updates:
            self.agent.start_phase()
            state.phase_start_seconds, state.phase_cache_key = state.training_seconds, None
        batches = self._prefetch_batches(phase, completed_updates)
        train_phase = functools.partial(
            self._train_phase, phase, completed_updates, batches, monitor
        )
        # The key hashes the variables at the phase's start, so it cannot be computed later.
        has_key = state.phase_cache_key or not completed_updates
        if not (self._phase_cache and has_key) or phase is self.phases[-1]:
            train_phase()
            return
        arguments = (phase.train_target, phase.frozen)
        update = TracedFunction(
            self.agent.update_on_batch,
            batches.iterator.element_spec,
            *arguments,
            state=self.agent.get_state().values(),
        )
        state.phase_cache_key = state.phase_cache_key or update.compute_cache_key(
            self._source.fingerprint,
            self.agent.window(*arguments),
            self._settings.seed,
            phase.num_updates,
            columns=self._annotations if phase.annotated else {},
        )
        self._phase_cache.load_or_train(
            phase, update.variables, state, train_phase, is_resumed=completed_updates > 0
        )

    def _prefetch_batches(self, phase: Phase, start: int) -> BatchPrefetcher:
        """Each phase starts at batch 0, so a learner gets the same batches under any objective."""
        settings, dataset = self._settings, self._source.dataset
        sequence_spec = self.agent.window(phase.train_target, phase.frozen)
        sampling = (sequence_spec, settings.batch_size, settings.seed)
        if phase.stored_encoders and dataset:
            sampler = make_feature_sampler(
                self.agent, dataset, phase.stored_encoders, self._cache_directory, *sampling
            )
        else:
            annotations = self._annotations if phase.annotated else {}
            sampler = self._source.make_sampler(*sampling, annotations)
        return BatchPrefetcher(sampler, start)

    @functools.cached_property
    def _annotations(self) -> dict[str, np.ndarray]:
        assert self._source.dataset
        return compute_annotations(self.agent, self._source.dataset, self._cache_directory)

    def _train_phase(
        self,
        phase: Phase,
        completed_updates: int,
        batches: BatchPrefetcher,
        monitor: TrainingMonitor,
    ) -> dict[str, float]:
        """Makes the phase's remaining updates, and returns its last metrics."""
        agent, state, is_last_phase = self.agent, monitor.state, phase is self.phases[-1]
        eval_every = self._settings.eval_every if is_last_phase else 0
        with (
            monitor.guard_updates(),
            batches.reraise_errors(),
            show_progress(
                f"Fitting the {phase.title}", phase.num_updates, "updates", completed_updates
            ) as bar,
        ):
            for update in range(completed_updates + 1, phase.num_updates + 1):
                start_time = time.perf_counter()
                monitor.record_metrics(
                    agent.update_step(batches.iterator, phase.train_target, phase.frozen)
                )
                state.update_count += 1
                if should_log := update % LOG_EVERY == 0 or update == phase.num_updates:
                    monitor.check_finite()  # It waits for a GPU, so that the timing is complete.
                if update > completed_updates + 1:  # The first update traces the graph.
                    monitor.record_time(1, time.perf_counter() - start_time, is_last_phase)
                if should_log:
                    metrics = monitor.log_metrics(state.update_count)
                if should_log and (phase.trains_encoder or update == phase.num_updates):
                    features = agent.encode(self.diagnostic_frames).numpy()
                    monitor.log_metrics(state.update_count, summarize_features(features))
                if eval_every and update % eval_every == 0:
                    self._extend_curve(update, monitor)
                bar.update()
                monitor.checkpoint_if_due(state.update_count / self._total_updates)
        return metrics

    @functools.cached_property
    def diagnostic_frames(self) -> Observation:
        """A fixed sample of observations, whose features reveal a collapse."""
        sequence_spec = SequenceSpec(1, (0,), self.agent.frame_stack)
        return self._source.make_sampler(sequence_spec, DIAGNOSTIC_FRAME_COUNT)(0).observation[0]

    def _extend_curve(self, update: int, monitor: TrainingMonitor) -> None:
        assert self.environment
        policy = AgentPolicy(self.agent, EVALUATION_SEED)
        mean_return = score_policy(self.environment, policy, self.curve_levels)["mean"]
        monitor.state.curve.append({"update": update, "validation": mean_return})
        monitor.log_metrics(monitor.state.update_count, {"returns/validation": mean_return})

    def _evaluate(self) -> Evaluation:
        settings, held_out = self._settings, self._source.held_out
        evaluation: Evaluation = {"data": self._source.summary, "returns": {}}
        if self.environment:
            policy = AgentPolicy(self.agent, EVALUATION_SEED)
            evaluation["returns"] = score_splits(self.environment, policy, self.final_levels)
        elif held_out and settings.eval_episodes:
            # After fine-tuning, the objectives' heads no longer match the encoder.
            train_target = "rl" if settings.mode == "finetune" else "both"
            evaluation["held_out_losses"] = compute_held_out_losses(
                self.agent, held_out, train_target, settings.batch_size
            )
        return evaluation
