"""Runs an online loop to its end, with logs and checkpoints."""

import time
from typing import Any

import numpy as np

from offline_rep.data.dataset import Dataset
from offline_rep.data.loading import open_dataset
from offline_rep.data.replay.buffer import ReplayBuffer
from offline_rep.envs.base import LEVELS
from offline_rep.evaluation.policies import AgentPolicy
from offline_rep.evaluation.scoring import EVALUATION_SEED, choose_final_levels, score_splits
from offline_rep.learners.base import OnPolicyLearner
from offline_rep.runs.checkpoint import save_checkpoint
from offline_rep.runs.directory import SNAPSHOT_PERCENTS, RunDirectory
from offline_rep.runs.manifest import Manifest
from offline_rep.runs.online_settings import OnlineSettings
from offline_rep.runs.result import RunResult
from offline_rep.training.monitor import LOG_EVERY, TrainingMonitor, wrap_resource_errors
from offline_rep.training.online.loop import OnlineLoop
from offline_rep.training.online.off_policy import OffPolicyLoop
from offline_rep.training.online.on_policy import OnPolicyLoop, check_on_policy_settings
from offline_rep.training.online.rollouts import RolloutCollector
from offline_rep.training.setup import build_configured_agent, prepare_run
from offline_rep.training.state import TrainingState
from offline_rep.training.warm_start import load_pretrained_weights, trace_lineage
from offline_rep.utils.errors import InputError
from offline_rep.utils.files import PathLike
from offline_rep.utils.progress import show_progress
from offline_rep.utils.seeds import derive_seed


def train_online(run_dir: PathLike, **options: Any) -> RunResult:
    """Trains an agent in an environment and scores it. The same call resumes an unfinished run.

    Args:
        run_dir: A new or empty directory, or one that holds the same run.
        **options: The flags of `offline-rep train-online`, such as `env` and `learner`.

    Returns:
        The content of result.json.

    Raises:
        InputError: If a setting or file is invalid, or `run_dir` holds a different run.
    """
    settings = OnlineSettings.from_options(options)
    device = prepare_run(settings)
    with wrap_resource_errors():
        return OnlineTrainer(RunDirectory(run_dir), settings).run(device)


class OnlineTrainer:
    """Checks everything on construction, and writes to the run directory only in `run`."""

    def __init__(self, directory: RunDirectory, settings: OnlineSettings):
        assert settings.environment
        self._directory, self._settings = directory, settings
        self.environment = settings.environment
        parent_run_dir = settings.agent_from or settings.encoder_from
        self.agent, config = build_configured_agent(
            self.environment.spec, settings, self.environment, parent_run_dir
        )
        self._check_learner()
        self._demonstrations = demonstrations = self._open_demonstrations()
        if parent_run_dir:
            load_pretrained_weights(
                self.agent, parent_run_dir, include_heads=bool(settings.agent_from)
            )
        level_lists = [list(LEVELS["train"]) if self.environment.has_levels else None]
        if demonstrations:
            level_lists.append(demonstrations.steps.known_levels)
        lineage = trace_lineage(parent_run_dir, level_lists)
        fingerprint = demonstrations.fingerprint if demonstrations else None
        self._manifest = Manifest(
            config, self.agent.spec, self.environment.to_json(), fingerprint, lineage
        )
        self.final_levels = choose_final_levels(self.environment, lineage, settings.eval_episodes)

    def _check_learner(self) -> None:
        learner, clones_demonstrations = self.agent.learner, False
        if isinstance(learner, OnPolicyLearner):
            check_on_policy_settings(self._settings, learner)
            clones_demonstrations = bool(learner.cloning_weight)
        if bool(self._settings.demonstrations) != clones_demonstrations:
            raise InputError(
                "Set both `demonstrations` and a nonzero ppo.cloning_weight, or neither."
            )

    def _open_demonstrations(self) -> Dataset | None:
        if not (name := self._settings.demonstrations):
            return None
        dataset = open_dataset(name)
        if not self.environment.spec.matches(dataset.spec):
            raise InputError(f"{name} has other observations or actions than {self._settings.env}.")
        return dataset

    @property
    def keeps_replay(self) -> bool:
        """Whether any method samples from before the last rollout."""
        return not self.agent.learner.on_policy or bool(self.agent.window().auxiliary_specs)

    def make_loop(self, state: TrainingState) -> OnlineLoop:
        """Starts new episodes, and returns the loop that continues from `state`."""
        settings, agent = self._settings, self.agent
        # At worst every step ends an episode, and so stores two frames.
        capacity, replay_path = 2 * (settings.rollout_length + agent.frame_stack), None
        if self.keeps_replay:
            capacity = max(capacity, settings.replay_size // settings.num_envs)
            replay_path = self._directory.work_path / "replay"
        replay_buffer = ReplayBuffer(agent.spec, settings.num_envs, capacity, replay_path)
        seed = derive_seed(settings.seed, state.step_count)
        vector_env = self.environment.make_training_env(settings.num_envs, seed)
        collector = RolloutCollector(agent, vector_env, replay_buffer, settings.num_envs)
        if agent.learner.on_policy:
            return OnPolicyLoop(agent, settings, collector, state, self._demonstrations)
        return OffPolicyLoop(agent, settings, collector, state)

    def run(self, device: str) -> RunResult:
        """Finishes the run, and returns its result. `device` describes where it trains."""
        with self._directory.claim(self._manifest):
            if not self._directory.is_finished:
                monitor = TrainingMonitor(self._directory, self.agent, device)
                self._train(monitor)
                policy = AgentPolicy(self.agent, EVALUATION_SEED)
                returns = score_splits(self.environment, policy, self.final_levels)
                self._directory.finish(self._settings, monitor.get_summary(), {"returns": returns})
            return self._directory.read_result()

    def _train(self, monitor: TrainingMonitor) -> None:
        total_steps, state = self._settings.num_steps, monitor.state
        loop, unlogged_updates, is_traced = self.make_loop(state), 0, False
        title = self._settings.learner.upper()
        with (
            monitor.guard_updates(),
            show_progress(title, total_steps, "steps", state.step_count) as bar,
        ):
            while (previous_steps := state.step_count) < total_steps:
                start_time, update_count = time.perf_counter(), 0
                for metrics in loop.run_iteration():
                    monitor.record_metrics(metrics)
                    update_count += 1
                steps = min(state.step_count, total_steps)
                unlogged_updates += update_count
                if unlogged_updates >= LOG_EVERY or steps == total_steps:
                    monitor.log_metrics(state.step_count)
                    unlogged_updates = 0
                if is_traced:
                    monitor.record_time(update_count, time.perf_counter() - start_time)
                is_traced = is_traced or update_count > 0
                new_percents = range(
                    100 * previous_steps // total_steps + 1, 100 * steps // total_steps + 1
                )
                if new_percents and loop.collector.episode_returns:
                    mean_return = self._extend_curve(loop.collector, monitor)
                    bar.set_postfix({"return": mean_return}, refresh=False)
                for percent in set(new_percents) & set(SNAPSHOT_PERCENTS):
                    monitor.check_finite()
                    self._save_snapshot(percent)
                bar.update(steps - previous_steps)
                monitor.checkpoint_if_due(steps / total_steps)

    def _extend_curve(self, collector: RolloutCollector, monitor: TrainingMonitor) -> float:
        """Logs and returns the mean return of the episodes that have ended since the last call."""
        mean_return = float(np.mean(collector.episode_returns))
        collector.episode_returns.clear()
        monitor.state.curve.append({"step": monitor.state.step_count, "train": mean_return})
        monitor.log_metrics(monitor.state.step_count, {"return": mean_return})
        return mean_return

    def _save_snapshot(self, percent: int) -> None:
        path = self._directory.get_snapshot_path(percent)
        path.parent.mkdir(exist_ok=True)
        save_checkpoint(path, self.agent.get_weights(), {})
