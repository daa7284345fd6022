"""Saves a run's encoder and policy as SavedModels, which load without this package."""

import logging
from pathlib import Path
from typing import Any

import tensorflow as tf

from offline_rep.agent.agent import Agent
from offline_rep.core.specs import DataSpec, from_fields
from offline_rep.envs.tf_agents_loader import INSTALL_COMMAND, has_tf_agents
from offline_rep.evaluation.agent_loader import load_agent
from offline_rep.nn.method import SHARED_ENCODER
from offline_rep.utils.files import PathLike, create_directory_atomically

_STEP_KEY = "step"


def export(
    run_dir: PathLike, output_dir: PathLike | None = None, action_rule: str | None = None
) -> Path:
    """Writes the SavedModels `encoder` and `policy`, and returns the directory that holds them.

    If TF-Agents is installed, its `PolicySaver` writes `policy`, and adds TF-Agents' interface.

    Args:
        run_dir: The run directory. Its latest checkpoint is exported.
        output_dir: A new or empty directory. The default is `export`, in the run directory.
        action_rule: 'greedy' or 'sample'. The default is the learner's.
    """
    agent = load_agent(run_dir)
    policy = _make_policy_module(agent, agent.actor.resolve_action_rule(action_rule))
    output_directory = Path(output_dir or Path(run_dir, "export")).expanduser()
    with create_directory_atomically(output_directory) as directory:
        _save_encoder(agent, directory / "encoder")
        if has_tf_agents():
            from offline_rep.workflows.policy_saver import save_tf_agents_policy

            save_tf_agents_policy(policy, agent.spec, directory / "policy")
        else:
            tf.saved_model.save(policy, str(directory / "policy"))
            logging.getLogger(__name__).warning(
                "The policy has `act`, but not the interface of TF-Agents' PolicySaver. For that, "
                "run this in offline_rep's source directory, and export again: %s",
                INSTALL_COMMAND,
            )
    return output_directory


def _make_observation_signature(spec: DataSpec) -> Any:
    fields = spec.observation.items()
    return from_fields(
        {name: tf.TensorSpec((None, *shape), dtype, name) for name, (shape, dtype) in fields}
    )


def _save_encoder(agent: Agent, directory: Path) -> None:
    module = tf.Module()
    module.weights = [weight.value for weight in agent.encoders[SHARED_ENCODER].model.weights]
    module.__call__ = encode = tf.function(
        lambda observation: agent.encode(observation),
        input_signature=[
            _make_observation_signature(agent.spec.with_frame_stack(agent.frame_stack))
        ],
        autograph=False,
    )
    tf.saved_model.save(module, str(directory), signatures=encode)


def _make_policy_module(agent: Agent, action_rule: str) -> tf.Module:
    """The policy's state is the actor's, plus the step count that seeds its sampling."""
    space = agent.spec.action_space
    state_spec = agent.actor.state_spec | {_STEP_KEY: tf.TensorSpec((), tf.int64)}
    state_signature = {
        name: tf.TensorSpec((None, *spec.shape), spec.dtype) for name, spec in state_spec.items()
    }

    def get_initial_state(batch_size: tf.Tensor) -> dict[str, tf.Tensor]:
        return agent.actor.initial_state(batch_size) | {_STEP_KEY: tf.zeros([batch_size], tf.int64)}

    def act(observation: Any, is_first: tf.Tensor, state: Any) -> tuple[tf.Tensor, Any]:
        state = dict(state)
        step = state.pop(_STEP_KEY)
        output, state = agent.actor.step(observation, is_first, state, step[0], action_rule)
        action = output.action if space.low else tf.cast(output.action, tf.int32)
        return action[:, 0] if space.kind == "discrete" else action, state | {_STEP_KEY: step + 1}

    module = tf.Module()
    module.weights = list(agent.get_weights().values())
    module.get_initial_state = tf.function(
        get_initial_state, input_signature=[tf.TensorSpec((), tf.int32)], autograph=False
    )
    signature = [
        _make_observation_signature(agent.spec),
        tf.TensorSpec([None], tf.bool),
        state_signature,
    ]
    module.act = tf.function(act, input_signature=signature, autograph=False)
    return module
