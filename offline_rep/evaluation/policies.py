"""Adapts an agent to the `Policy` interface of `run_episodes`."""

import itertools

import numpy as np
import tensorflow as tf

from offline_rep.agent.actor import State
from offline_rep.agent.agent import Agent
from offline_rep.envs.episode_runner import PolicyInput
from offline_rep.utils.seeds import derive_seed


class AgentPolicy:
    """Selects an agent's actions, and keeps its actor state for each running episode.

    Args:
        agent: The agent that acts.
        seed: Fixes the sampled actions.
        action_rule: 'greedy' or 'sample'. The default is the learner's.
    """

    def __init__(self, agent: Agent, seed: object, action_rule: str | None = None):
        self._actor = agent.actor
        self._action_rule = agent.actor.resolve_action_rule(action_rule)
        # The actor derives its random numbers from the step. The shift avoids int64 overflow.
        self._step_counter = itertools.count(derive_seed(seed) >> 1)
        self._running_episodes = np.zeros(0, int)
        self._state: State = {}

    def __call__(self, inputs: PolicyInput) -> np.ndarray:
        """Returns actions, [N, width], for the N running episodes."""
        episode_count = len(inputs.episodes)
        if inputs.time == 0:
            self._state = self._actor.initial_state(episode_count)
        elif episode_count < len(self._running_episodes):
            rows = np.searchsorted(self._running_episodes, inputs.episodes)
            self._state = {name: tf.gather(values, rows) for name, values in self._state.items()}
        self._running_episodes = inputs.episodes
        is_first = np.full(episode_count, inputs.time == 0)
        step = np.array(next(self._step_counter))
        output, self._state = self._actor.step(
            inputs.observation, is_first, self._state, step, self._action_rule
        )
        return output.action.numpy()
