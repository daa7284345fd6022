"""What the on-policy and off-policy loops share: the schedule of updates after a rollout."""

from collections.abc import Callable, Iterator

from offline_rep.agent.agent import Agent
from offline_rep.agent.head_trainer import Metrics
from offline_rep.core.batch import Batch
from offline_rep.runs.online_settings import OBJECTIVE_DECAYS, OnlineSettings
from offline_rep.training.online.rollouts import RolloutCollector
from offline_rep.training.state import TrainingState
from offline_rep.utils.seeds import derive_seed


class OnlineLoop:
    """Alternates rollouts and updates, and advances `state`. A subclass supplies the batches."""

    def __init__(
        self,
        agent: Agent,
        settings: OnlineSettings,
        collector: RolloutCollector,
        state: TrainingState,
    ):
        self.agent, self.settings, self.collector, self.state = agent, settings, collector, state
        self.sequence_spec = agent.window()

    def collect_batches(self, seed: int) -> tuple[int, Callable[[int], Batch]]:
        """Collects a rollout.

        Returns:
            The number of learner updates to make, and a function from an index to a batch. Indices
            beyond that number serve the objectives' further updates.
        """
        raise NotImplementedError

    def run_iteration(self) -> Iterator[Metrics]:
        """Collects a rollout, and then yields the metrics of each update."""
        settings, state = self.settings, self.state
        decay = OBJECTIVE_DECAYS[settings.objective_decay](state.step_count / settings.num_steps)
        objective_ratio = settings.objective_ratio * decay if self.agent.objectives else 0.0
        update_count, get_batch = self.collect_batches(
            derive_seed(settings.seed, "batches", state.step_count)
        )
        state.step_count += settings.steps_per_iteration
        extra_index = update_count
        for index in range(update_count):
            objective_updates, state.objective_update_budget = divmod(
                state.objective_update_budget + objective_ratio, 1
            )
            yield self.agent.update_on_batch(
                get_batch(index), "both" if objective_updates else "rl"
            )
            for _ in range(int(objective_updates) - 1):
                yield self.agent.update_on_batch(get_batch(extra_index), "encoder")
                extra_index += 1
