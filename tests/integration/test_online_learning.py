import gin
import numpy as np
import pytest

from offline_rep import train_online
from offline_rep.core.episode import Episode, EpisodeSource
from offline_rep.core.specs import ActionSpace
from offline_rep.data.rlds.writer import write_rlds
from tests.support.toy_environments import MATCH_ACTION_SPACES

PPO_OPTIONS = {"num_envs": 16, "rollout_length": 16, "minibatches": 2, "epochs": 4}


def train_and_score(run_directory, env, **options):
    result = train_online(run_directory, env=f"gym/{env}", encoder="mlp", **options)
    return result["returns"]["test"]["mean"]


@pytest.mark.parametrize(
    "space",
    [
        name if name == "hybrid" else pytest.param(name, marks=pytest.mark.slow)
        for name in MATCH_ACTION_SPACES
    ],
)
def test_ppo_learns_in_action_space(space, tmp_path):
    gin.parse_config("adam.learning_rate = 3e-3")
    # A policy that ignores the observation scores at most 0.5.
    assert train_and_score(tmp_path, f"Match_{space}-v0", num_steps=6000, **PPO_OPTIONS) > 0.8


@pytest.mark.slow
def test_memory_task_needs_a_recurrent_policy(tmp_path):
    gin.parse_config("adam.learning_rate = 3e-3")
    assert (
        train_and_score(tmp_path / "feedforward", "Cue-v0", num_steps=10_000, **PPO_OPTIONS) < 0.65
    )
    gin.parse_config("ppo.recurrent_size = 32")
    assert train_and_score(tmp_path / "recurrent", "Cue-v0", num_steps=10_000, **PPO_OPTIONS) > 0.95


def test_cloning_loss_overrides_the_reward(tmp_path):
    # Longer episodes have higher returns, but the demonstrations terminate after one step.
    demonstration = Episode(
        {"observation": np.float32([[0], [1]])}, np.float32([[1]]), np.float32([1]), True
    )
    write_rlds(
        EpisodeSource([demonstration] * 4, ActionSpace.discrete(2)), tmp_path / "demonstrations"
    )
    gin.parse_config("adam.learning_rate = 2e-2\nmlp.hidden = (16,)")
    assert train_and_score(tmp_path / "baseline", "Clock-v0", num_steps=4000, **PPO_OPTIONS) > 2
    gin.parse_config("ppo.cloning_weight = 20.0")
    options = PPO_OPTIONS | {"num_steps": 4000, "demonstrations": tmp_path / "demonstrations"}
    assert train_and_score(tmp_path / "cloned", "Clock-v0", **options) < 1.7


@pytest.mark.slow
def test_ppo_solves_cartpole(tmp_path):
    options = {"num_envs": 16, "epochs": 8, "minibatches": 4, "num_steps": 120_000}
    assert train_and_score(tmp_path, "CartPole-v1", **options) >= 475  # Gymnasium's threshold.


@pytest.mark.slow
def test_dqn_solves_cartpole(tmp_path):
    assert train_and_score(tmp_path, "CartPole-v1", learner="dqn", num_steps=40_000) >= 475


@pytest.mark.slow
def test_sac_solves_pendulum(tmp_path):
    assert train_and_score(tmp_path, "Pendulum-v1", learner="sac", num_steps=10_000) > -200
