"""The on-policy loop: advantages for each rollout, and epochs of minibatches over it."""

from collections.abc import Callable

import numpy as np
import tensorflow as tf

from offline_rep.agent.agent import Agent
from offline_rep.core.batch import Batch, SequenceSpec
from offline_rep.data.dataset import Dataset
from offline_rep.data.sampler import Sampler, gather_sequences
from offline_rep.learners.base import DEMONSTRATIONS, OnPolicyLearner
from offline_rep.nn.method import compute_sequence_spec
from offline_rep.nn.returns import compute_gae
from offline_rep.runs.online_settings import OnlineSettings
from offline_rep.training.online.loop import OnlineLoop
from offline_rep.training.online.reward_scaler import RewardScaler
from offline_rep.training.online.rollouts import RolloutCollector
from offline_rep.training.state import TrainingState
from offline_rep.utils.errors import InputError

type Rollout = dict[str, np.ndarray]  # Columns [num_envs, T, ...].


def check_on_policy_settings(settings: OnlineSettings, learner: OnPolicyLearner) -> None:
    """Raises `InputError` unless `learner` can train on the minibatches that `settings` give."""
    if settings.num_augmentations > 1:
        raise InputError(
            f"{settings.learner} reads no augmented frames. Leave out `num_augmentations`."
        )
    if settings.steps_per_iteration % settings.minibatches:
        raise InputError(
            f"`minibatches={settings.minibatches}` must divide `num_envs` * `rollout_length`, "
            f"which is {settings.steps_per_iteration}."
        )
    length = learner.unroll_length
    sequence_count = settings.steps_per_iteration // length
    if settings.rollout_length % length or sequence_count % settings.minibatches:
        raise InputError(
            f"Recurrent minibatches hold whole sequences of {length} steps, so {length} must "
            f"divide `rollout_length={settings.rollout_length}`, and "
            f"`minibatches={settings.minibatches}` must divide the {sequence_count} sequences."
        )


class OnPolicyLoop(OnlineLoop):
    """The loop of PPO."""

    def __init__(
        self,
        agent: Agent,
        settings: OnlineSettings,
        collector: RolloutCollector,
        state: TrainingState,
        demonstrations: Dataset | None = None,
    ):
        super().__init__(agent, settings, collector, state)
        assert isinstance(agent.learner, OnPolicyLearner)
        self._learner, self._demonstrations = agent.learner, demonstrations
        self._reward_scaler = RewardScaler(settings.num_envs, agent.discount, state.return_moments)
        self._bonus_objectives = {
            name: objective
            for name, objective in agent.objectives.items()
            if objective.bonus_weight
        }

    def collect_batches(self, seed: int) -> tuple[int, Callable[[int], Batch]]:
        rollout = self.collect_rollout()
        dataset, end_rows = self.collector.replay_buffer.to_dataset()
        rows = (end_rows[:, None] + np.arange(-self.settings.rollout_length, 0)).ravel()
        rollout["advantage"] = self._compute_advantages(rollout, dataset, rows)
        columns = {
            name: column.reshape(len(rows), *column.shape[2:]) for name, column in rollout.items()
        }
        minibatches = self._shuffle_minibatches(seed)
        batch_size = minibatches.shape[1]
        sampler = Sampler(dataset, self.sequence_spec, batch_size, seed)
        auxiliary_samplers = {}
        if self._demonstrations:
            sequence_spec = SequenceSpec(1, (0,), self.agent.frame_stack)
            auxiliary_samplers[DEMONSTRATIONS] = Sampler(
                self._demonstrations, sequence_spec, batch_size, seed
            )

        def get_batch(index: int) -> Batch:
            indices = minibatches[index % len(minibatches)]
            batch = sampler(index, rows[indices])
            auxiliary_batches = {name: sample(index) for name, sample in auxiliary_samplers.items()}
            return batch._replace(
                annotations={name: column[indices] for name, column in columns.items()},
                auxiliary_batches=batch.auxiliary_batches | auxiliary_batches,
            )

        return len(minibatches), get_batch

    def collect_rollout(self) -> Rollout:
        """Returns `reward`, `first`, `done`, the learner's extras, and `next_value`.

        `next_value` is the value of each step's true next frame, or 0 if that is terminal.
        """
        length = self.settings.rollout_length
        steps: list[dict[str, np.ndarray]] = []
        for is_first, output, time_step in self.collector.collect(length, self.state.step_count):
            # Elsewhere the next step's value serves, which saves a forward pass.
            needs_value = (time_step.done | (len(steps) == length - 1)) & ~time_step.terminated
            next_value = np.zeros(len(is_first), np.float32)
            if needs_value.any():
                next_output = self.collector.peek_policy(time_step)
                next_value = next_output.extras[OnPolicyLearner.VALUE_KEY].numpy() * needs_value
            step = {
                "reward": time_step.reward,
                "first": is_first,
                "done": time_step.done,
                "next_value": next_value,
            }
            steps.append(step | {name: extra.numpy() for name, extra in output.extras.items()})
        rollout = {name: np.stack([step[name] for step in steps], axis=1) for name in steps[0]}
        continues = ~rollout["done"][:, :-1]
        values = rollout[OnPolicyLearner.VALUE_KEY]
        rollout["next_value"][:, :-1][continues] = values[:, 1:][continues]
        return rollout

    def _shuffle_minibatches(self, seed: int) -> np.ndarray:
        """Returns indices [epochs * minibatches, batch size]. Each epoch has every step once."""
        settings, generator = self.settings, np.random.default_rng(seed)
        sequences = np.arange(settings.steps_per_iteration).reshape(-1, self._learner.unroll_length)
        epochs = [generator.permutation(sequences) for _ in range(settings.epochs)]
        return np.reshape(epochs, (settings.epochs * settings.minibatches, -1))

    def _compute_advantages(
        self, rollout: Rollout, dataset: Dataset, rows: np.ndarray
    ) -> np.ndarray:
        """Returns GAE advantages, [num_envs, T]."""
        rewards, discount = rollout["reward"], self.agent.discount
        if self.settings.scale_rewards:
            rewards = self._reward_scaler(rewards, rollout["done"])
            self.state.return_moments = self._reward_scaler.moments
        if self._bonus_objectives:
            sequence_spec = compute_sequence_spec(
                self._bonus_objectives, {}, self.agent.frame_stack
            )
            bonuses = [
                self._compute_bonus(gather_sequences(dataset, chunk, sequence_spec))
                for chunk in np.split(rows, self.settings.minibatches)
            ]
            rewards = rewards + np.reshape(bonuses, rewards.shape)
        td_errors = rewards + discount * rollout["next_value"] - rollout[OnPolicyLearner.VALUE_KEY]
        return compute_gae(td_errors, rollout["done"], discount * self._learner.gae_lambda)

    @tf.function(autograph=False)
    def _compute_bonus(self, batch: Batch) -> tf.Tensor:
        bonuses = []
        for objective in self._bonus_objectives.values():
            features = {
                view: self.agent.encode(batch.observation[view.offset]) for view in objective.views
            }
            bonuses.append(objective.compute_bonus(batch, features))
        return tf.add_n(bonuses)
