"""Scores an agent on held-out data, for datasets that have no environment."""

import numpy as np

from offline_rep.agent.agent import Agent
from offline_rep.data.batch_source import BatchSource

BATCH_COUNT = 20


def compute_held_out_losses(
    agent: Agent, source: BatchSource, train_target: str, batch_size: int
) -> dict[str, float]:
    """Returns the mean of each metric over `BATCH_COUNT` batches from `source`."""
    # Task critics have no weights for a held-out level, so labels from them would be noise.
    labeled = (name for name, objective in agent.objectives.items() if objective.pretrained_method)
    excluded = (*agent.pretrained_method_names, *labeled)
    sampler = source.make_sampler(agent.window(train_target, excluded), batch_size)
    metrics = [agent.losses(sampler(index), train_target, excluded) for index in range(BATCH_COUNT)]
    return {name: float(np.mean([values[name] for values in metrics])) for name in metrics[0]}
