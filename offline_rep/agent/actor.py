"""Chooses actions, and carries the frame stack and recurrent state between steps."""

import itertools
from collections.abc import Callable
from typing import Any

import tensorflow as tf

from offline_rep.core.batch import Observation
from offline_rep.core.specs import DataSpec, as_fields
from offline_rep.learners.base import Learner, PolicyOutput
from offline_rep.nn.rng import RandomStream
from offline_rep.utils.checks import check_choice
from offline_rep.utils.errors import InputError

type State = dict[str, tf.Tensor]  # Each [B, ...].

# Exported policies expose these keys of the state.
_RECURRENT_STATE_KEY = "memory"
_FRAME_STACK_PREFIX = "frames/"


class Actor:
    """An encoder and a learner, as a policy.

    Attributes:
        state_spec: One episode's state, without a batch axis: each field's frame stack, and a
            recurrent learner's state.
    """

    def __init__(
        self,
        encode: Callable[[Observation], tf.Tensor],
        learner: Learner,
        spec: DataSpec,
        frame_stack: int,
        seed: int,
    ):
        self._encode, self._learner, self._seed = encode, learner, seed
        self._fields, self._frame_stack = spec.observation, frame_stack
        self._step_counter = itertools.count()
        stacked_fields = spec.with_frame_stack(frame_stack).observation if frame_stack > 1 else {}
        self.state_spec = {
            _FRAME_STACK_PREFIX + name: tf.TensorSpec(*field)
            for name, field in stacked_fields.items()
        }
        if learner.recurrent_state_size:
            self.state_spec[_RECURRENT_STATE_KEY] = tf.TensorSpec([learner.recurrent_state_size])

    def resolve_action_rule(self, action_rule: str | None = None) -> str:
        """Returns `action_rule` if the learner supports it, or the learner's default for None."""
        action_rule = action_rule or self._learner.action_rule
        check_choice("action rule", action_rule, self._learner.action_rules)
        return action_rule

    def act(
        self, observation: Any, step: int | None = None, action_rule: str | None = None
    ) -> tf.Tensor:
        """Implements `Agent.act`, for a learner with no recurrent state."""
        if self._learner.recurrent_state_size:
            raise InputError(
                "A recurrent agent must act through agent.actor.step, which takes its state."
            )
        step_tensor = tf.constant(next(self._step_counter) if step is None else step, tf.int64)
        return self._compute_policy_output(
            as_fields(observation), None, step_tensor, self.resolve_action_rule(action_rule)
        ).action

    def initial_state(self, batch_size: int) -> State:
        """Returns the state, all zeros, to pass to the first call of `step`."""
        return {
            name: tf.zeros([batch_size, *spec.shape], spec.dtype)
            for name, spec in self.state_spec.items()
        }

    @tf.function(reduce_retracing=True, autograph=False)
    def step(
        self, observation: Any, first: tf.Tensor, state: State, step: tf.Tensor, rule: str
    ) -> tuple[PolicyOutput, State]:
        """Acts in B episodes.

        Args:
            observation: [B, ...]; single frames, which are stacked here as the sampler stacks them.
            first: [B] bool; true where an episode starts, which resets that row of `state`.
            state: From `initial_state`, or from the previous call.
            step: An int64 scalar that selects the random numbers.
            rule: 'greedy' or 'sample'.

        Returns:
            The policy's output, whose `action` is [B, width], and the state for the next call.
        """
        frames = {name: as_fields(observation)[name] for name in self._fields}
        next_state = {}
        if self._frame_stack > 1:
            for name, frame in frames.items():
                key = _FRAME_STACK_PREFIX + name
                frames[name] = next_state[key] = self._append_frame(state[key], frame, first)
        recurrent_state = None
        if _RECURRENT_STATE_KEY in state:
            recurrent_state = tf.where(first[:, None], 0.0, state[_RECURRENT_STATE_KEY])
        output = self._compute_policy_output(frames, recurrent_state, step, rule)
        if recurrent_state is not None:
            next_state[_RECURRENT_STATE_KEY] = output.recurrent_state
        return output, next_state

    @tf.function(reduce_retracing=True, autograph=False)
    def _compute_policy_output(
        self,
        observation: Observation,
        recurrent_state: tf.Tensor | None,
        step: tf.Tensor,
        action_rule: str,
    ) -> PolicyOutput:
        random = RandomStream(self._seed, step).fork("act")
        return self._learner.compute_policy_output(
            self._encode(observation), recurrent_state, random, action_rule == "greedy"
        )

    def _append_frame(self, stack: tf.Tensor, frame: tf.Tensor, is_first: tf.Tensor) -> tf.Tensor:
        """Shifts `frame` into the last axis of `stack`. An episode's first frame fills it."""
        frame = frame[:, None] if frame.shape.rank == 1 else frame
        return tf.where(
            tf.reshape(is_first, [-1] + [1] * (frame.shape.rank - 1)),
            tf.concat([frame] * self._frame_stack, axis=-1),
            tf.concat([stack[..., frame.shape[-1] :], frame], axis=-1),
        )
