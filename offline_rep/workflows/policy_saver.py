"""Saves an exported policy through TF-Agents' `PolicySaver`."""

from pathlib import Path
from typing import Any

import tensorflow as tf

from offline_rep.core.specs import DataSpec
from offline_rep.envs.tf_agents import make_action_spec, make_observation_spec

# isort: split
# The import above has loaded TF-Agents, or explained why it cannot.
from tf_agents.policies import PolicySaver, TFPolicy
from tf_agents.specs import tensor_spec
from tf_agents.trajectories import PolicyStep, TimeStep, time_step


def save_tf_agents_policy(module: tf.Module, spec: DataSpec, directory: Path) -> None:
    """Saves `module.act` together with TF-Agents' `action`, `get_initial_state` and specs."""
    saver = PolicySaver(_ModulePolicy(module, spec), batch_size=None, seed=0)
    module.act.get_concrete_function()
    saver.register_concrete_function("act", module.act)
    saver.save(str(directory))


class _ModulePolicy(TFPolicy):
    def __init__(self, module: tf.Module, spec: DataSpec):
        state_signature = module.act.input_signature[-1]
        super().__init__(
            time_step.time_step_spec(tensor_spec.from_spec(make_observation_spec(spec))),
            tensor_spec.from_spec(make_action_spec(spec.action_space)),
            policy_state_spec=tensor_spec.remove_outer_dims_nest(state_signature, 1),
            automatic_state_reset=False,  # Otherwise every episode would draw the same numbers.
            clip=False,
        )
        self._act, self._weights = module.act, list(module.weights)

    def _variables(self) -> list[tf.Variable]:
        return self._weights

    def _action(self, time_step: TimeStep, policy_state: Any, seed: Any = None) -> PolicyStep:
        return PolicyStep(*self._act(time_step.observation, time_step.is_first(), policy_state))

    def _distribution(self, time_step: TimeStep, policy_state: Any) -> PolicyStep:
        raise NotImplementedError  # PolicySaver then omits this function.
