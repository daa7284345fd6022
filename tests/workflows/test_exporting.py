import subprocess
import sys
from pathlib import Path

import gin
import numpy as np
import pytest
import tensorflow as tf

from offline_rep import InputError, evaluate, export, load_agent, train, train_online
from offline_rep.cli.main import main
from offline_rep.core.specs import stack_frames
from offline_rep.envs.tf_agents_loader import INSTALL_COMMAND

# Runs the exported models with only TensorFlow and TF-Agents.
STANDALONE_PROGRAM = """
import sys
import numpy as np, tensorflow as tf
from tf_agents.trajectories import TimeStep

run_dir = sys.argv[1]
inputs = np.load(run_dir + "/inputs.npz")
policy = tf.saved_model.load(run_dir + "/export/policy")
batch_size = inputs["frames"].shape[1]
state, actions = policy.get_initial_state(batch_size), []
for frames, is_first in zip(inputs["frames"], inputs["is_first"]):
    step_type = tf.constant(np.where(is_first, 0, 1), tf.int32)
    time_step = TimeStep(step_type, tf.zeros(batch_size), tf.ones(batch_size), frames)
    previous_state = state
    action, state, _ = policy.action(time_step, state)
    assert np.array_equal(action, policy.act(frames, is_first, previous_state)[0])
    actions.append(action)
features = tf.saved_model.load(run_dir + "/export/encoder")(inputs["stacked"])
assert "offline_rep" not in sys.modules
np.savez(run_dir + "/outputs.npz", actions=actions, features=features)
"""


def check_export(run_dir, frames, action_rule):
    """Compares the export with the agent on `frames`, [T, B, ...], and returns its actions."""
    agent = load_agent(run_dir)
    is_first = np.random.default_rng(0).random(frames.shape[:2]) < 0.2
    is_first[0] = True
    state, expected = agent.actor.initial_state(frames.shape[1]), []
    for time, observation in enumerate(frames):
        output, state = agent.actor.step(
            observation, is_first[time], state, np.array(time), action_rule
        )
        expected.append(output.action.numpy())
    stacked = stack_frames(frames[: agent.frame_stack])
    np.savez(run_dir / "inputs.npz", frames=frames, is_first=is_first, stacked=stacked)
    process = subprocess.run(
        [sys.executable, "-I", "-c", STANDALONE_PROGRAM, run_dir], capture_output=True
    )
    assert process.returncode == 0, process.stderr.decode()
    actual = np.load(run_dir / "outputs.npz")
    assert len(np.unique(expected)) > 1
    np.testing.assert_allclose(actual["actions"].reshape(np.shape(expected)), expected, atol=1e-5)
    np.testing.assert_allclose(actual["features"], agent.encode(stacked), atol=1e-4)
    return actual["actions"]


@pytest.mark.slow
def test_exported_procgen_agent_matches_without_offline_rep(fruitbot_dataset, tmp_path):
    gin.parse_config("Agent.frame_stack = 2")
    options = {"encoder": "impala_small", "batch_size": 8, "num_updates": 3, "eval_episodes": 0}
    train(tmp_path, dataset=fruitbot_dataset, learner="iql", **options)
    assert main(["export", f"--run_dir={tmp_path}", "--action_rule=sample"]) == 0
    frames = np.random.default_rng(0).integers(256, size=(5, 6, 64, 64, 3), dtype=np.uint8)
    actions = check_export(tmp_path, frames, "sample")
    assert (actions.shape, actions.dtype) == ((5, 6), np.int32)
    with pytest.raises(InputError, match="already exists"):
        export(tmp_path)


@pytest.mark.slow
def test_export_without_tf_agents_writes_policy_and_names_install_command(run_options, tmp_path):
    train(tmp_path, **run_options)
    program = (
        "import sys; sys.modules['tf_agents'] = None; import offline_rep;"
        f"offline_rep.export({str(tmp_path)!r}); offline_rep.TfAgentsEnvironment"
    )
    process = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert process.stderr.count(INSTALL_COMMAND) == 2, process.stderr
    assert INSTALL_COMMAND in (Path(__file__).parents[2] / "README.md").read_text()
    policy = tf.saved_model.load(str(tmp_path / "export/policy"))
    frames = np.random.default_rng(0).normal(size=(20, 5)).astype(np.float32)
    action, _ = policy.act(frames, np.ones(20, bool), policy.get_initial_state(20))
    assert action.numpy().tolist() == load_agent(tmp_path).act(frames)[:, 0].numpy().tolist()


@pytest.mark.slow
def test_exported_recurrent_policy_carries_state(tmp_path):
    gin.parse_config("ppo.recurrent_size = 8")
    options = {"num_envs": 2, "rollout_length": 4, "minibatches": 1, "eval_episodes": 0}
    train_online(tmp_path, env="gym/Pendulum-v1", encoder="mlp", num_steps=8, **options)
    export(tmp_path, action_rule="greedy")
    frames = np.random.default_rng(0).normal(size=(5, 6, 3)).astype(np.float32)
    assert check_export(tmp_path, frames, "greedy").shape == (5, 6, 1)
    with pytest.raises(InputError, match="no image observation"):
        evaluate(tmp_path, gif_dir=tmp_path / "gifs")
