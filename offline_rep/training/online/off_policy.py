"""The off-policy loop: epsilon-greedy rollouts, and batches from the replay buffer."""

import functools
from collections.abc import Callable

import more_itertools
import numpy as np

from offline_rep.core.batch import Batch
from offline_rep.data.sampler import Sampler
from offline_rep.training.online.loop import OnlineLoop


class OffPolicyLoop(OnlineLoop):
    """The loop of DQN and SAC."""

    def collect_batches(self, seed: int) -> tuple[int, Callable[[int], Batch]]:
        settings, state = self.settings, self.state
        is_warming_up = state.step_count < settings.warmup_steps
        epsilon = self._compute_epsilon(is_warming_up)
        more_itertools.consume(
            self.collector.collect(settings.rollout_length, state.step_count, epsilon)
        )
        budget = 0.0 if is_warming_up else settings.updates_per_step * settings.steps_per_iteration
        update_count, state.learner_update_budget = divmod(state.learner_update_budget + budget, 1)

        @functools.cache
        def make_sampler() -> Sampler:  # It scans the replay buffer, which warm-up can skip.
            dataset, _ = self.collector.replay_buffer.to_dataset()
            return Sampler(dataset, self.sequence_spec, settings.batch_size, seed)

        return int(update_count), lambda index: make_sampler()(index)

    def _compute_epsilon(self, is_warming_up: bool) -> float:
        settings = self.settings
        if settings.agent_from:  # A pretrained policy explores better than random actions do.
            return settings.final_epsilon
        if is_warming_up:
            return 1.0
        decay_steps = max(settings.exploration_fraction * settings.num_steps, 1)
        return float(
            np.interp(self.state.step_count, (0, decay_steps), (1.0, settings.final_epsilon))
        )
