"""Steps a vector environment with an agent, and stores the transitions."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from offline_rep.agent.actor import State
from offline_rep.agent.agent import Agent
from offline_rep.data.replay.buffer import ReplayBuffer
from offline_rep.envs.base import TimeStep, VectorEnv
from offline_rep.evaluation.random_policy import mix_uniform_actions
from offline_rep.learners.base import PolicyOutput
from offline_rep.utils.seeds import derive_seed


class RolloutStep(NamedTuple):
    """One step of N environments.

    Attributes:
        is_first: [N] bool; whether the step starts an episode.
        output: The policy's output for the frames before the step.
        time_step: What the step led to. Its frames are valid until the next step is requested.
    """

    is_first: np.ndarray
    output: PolicyOutput
    time_step: TimeStep


class RolloutCollector:
    """Collects rollouts. Episodes continue from one rollout into the next.

    Attributes:
        episode_returns: The raw return of each episode that has ended since the caller cleared it.
    """

    def __init__(
        self, agent: Agent, vector_env: VectorEnv, replay_buffer: ReplayBuffer, num_envs: int
    ):
        self._agent, self.vector_env, self.replay_buffer = agent, vector_env, replay_buffer
        self._action_rule = "sample" if "sample" in agent.learner.action_rules else "greedy"
        self._env_ids = np.arange(num_envs)
        self._actor_state = agent.actor.initial_state(num_envs)
        self._observation = self._reset(self._env_ids)
        self._is_first = np.ones(num_envs, bool)
        self._running_returns = np.zeros(num_envs)
        self.episode_returns: list[float] = []

    def collect(self, length: int, first_step: int, epsilon: float = 0.0) -> Iterator[RolloutStep]:
        """Takes `length` steps in every environment, as the caller iterates.

        Args:
            length: The number of steps, T.
            first_step: The run's step count, which seeds the actions.
            epsilon: The probability of a uniform action.
        """
        generator = np.random.default_rng(derive_seed("explore", self._agent.seed, first_step))
        space = self._agent.spec.action_space
        for step in range(first_step, first_step + length):
            output, self._actor_state = self._query_policy(self._observation, self._is_first, step)
            action = mix_uniform_actions(output.action.numpy(), epsilon, space, generator)
            time_step = self.vector_env.step(self._env_ids, action)
            self.replay_buffer.add_step(action, time_step)
            yield RolloutStep(self._is_first, output, time_step)
            self._advance(time_step)

    def peek_policy(self, time_step: TimeStep) -> PolicyOutput:
        """Returns the policy's output for the frames just yielded, without advancing its state."""
        return self._query_policy(time_step.observation, np.zeros_like(self._is_first), 0)[0]

    def _query_policy(
        self, observation: dict[str, np.ndarray], is_first: np.ndarray, step: int
    ) -> tuple[PolicyOutput, State]:
        return self._agent.actor.step(
            observation, is_first, self._actor_state, np.array(step), self._action_rule
        )

    def _reset(self, env_ids: np.ndarray) -> dict[str, np.ndarray]:
        time_step = self.vector_env.reset(env_ids)
        self.replay_buffer.add_frames(env_ids, time_step)
        return time_step.observation

    def _advance(self, time_step: TimeStep) -> None:
        """Resets finished environments at once, so that no step is spent on a reset."""
        done = time_step.done
        self._observation, self._is_first = time_step.observation, done
        self._running_returns += time_step.reward
        if done.any():
            self.episode_returns += self._running_returns[done].tolist()
            self._running_returns[done] = 0
            for name, frames in self._reset(self._env_ids[done]).items():
                self._observation[name][done] = frames
