"""Each objective learns a dependency that holds only if frames and actions are aligned in time."""

import dataclasses

import gin
import numpy as np
import pytest

from offline_rep.agent.agent import Agent
from offline_rep.core.episode import Episode
from offline_rep.core.specs import ActionSpace
from offline_rep.data.dataset import Dataset
from offline_rep.nn.optimizer import Adam
from tests.support.agents import train_agent

DISCRETE = ActionSpace.discrete(3)
CONTINUOUS = ActionSpace.continuous([0], [2])
EPISODE_LENGTH = 12
SMALL_HEADS = {"size": 16, "hidden": (32,)}


def make_episode(frames, actions, rewards, terminated=False):
    frames, actions, rewards = (np.array(part, np.float32) for part in (frames, actions, rewards))
    return Episode({"observation": frames}, actions.reshape(-1, 1), rewards, terminated)


def make_periodic_episode(generator, space):
    """Random frames repeat with a period of three steps."""
    frames = generator.normal(size=(3, 6))[np.arange(EPISODE_LENGTH + 1) % 3]
    return make_episode(frames, space.sample(generator, EPISODE_LENGTH), np.zeros(EPISODE_LENGTH))


def make_history_episode(generator, space):
    """Each frame encodes the last three random actions. Repeating an action gives reward 1."""
    history = generator.integers(3, size=EPISODE_LENGTH + 3)
    frames = [np.eye(3)[history[step : step + 3]].ravel() for step in range(EPISODE_LENGTH + 1)]
    return make_episode(frames, history[3:], history[3:] == history[2:-1])


def shuffle_frames(generator, episode):
    frames = generator.permutation(episode.observations["observation"])
    return dataclasses.replace(episode, observations={"observation": frames})


def train_objective(objective, dataset, bindings, num_updates=300, **options):
    """Returns the trained agent and each metric's history."""
    gin.bind_parameter("encoder.mlp.hidden", (32,))
    for name, value in bindings.items():
        gin.bind_parameter(f"objective.{objective}.{name}", value)
    agent = Agent(dataset.spec, "bc", objective, "mlp", optimizer=Adam(5e-3), **options)
    return agent, train_agent(agent, dataset, num_updates, train_target="encoder")


# `bounds` gives each loss's maximum after training, and its minimum on shuffled frames.
@pytest.mark.parametrize(
    ("objective", "bindings", "generate_episode", "space", "bounds"),
    [
        ("atc", SMALL_HEADS, make_periodic_episode, DISCRETE, {"contrastive_loss": (0.5, 4)}),
        ("ats", SMALL_HEADS, make_periodic_episode, DISCRETE, {"cosine_loss": (0.05, 0.3)}),
        (
            "spr",
            SMALL_HEADS | {"num_steps": 2},
            make_history_episode,
            DISCRETE,
            {"cosine_loss": (0.03, 0.15)},
        ),
        (
            "spr",
            {"form": "gru_nce", "num_steps": 2},
            make_history_episode,
            DISCRETE,
            {"contrastive_loss": (1.6, 4)},
        ),
        ("inverse", {"hidden": (32,)}, make_history_episode, DISCRETE, {"inverse_loss": (0.05, 1)}),
        (
            "inverse",
            {"hidden": (32,)},
            make_history_episode,
            CONTINUOUS,
            {"inverse_loss": (0.05, 0.6)},
        ),
        (
            "icm",
            {"hidden": (64,)},
            make_history_episode,
            DISCRETE,
            {"inverse_loss": (0.05, 1), "forward_loss": (0.01, 0.03)},
        ),
        (
            "deepmdp",
            SMALL_HEADS,
            make_history_episode,
            DISCRETE,
            {"reward_loss": (0.02, 0.2), "forward_loss": (-0.8, 0)},
        ),
        ("vpn", SMALL_HEADS, make_history_episode, DISCRETE, {"reward_loss": (0.02, 0.1)}),
    ],
)
def test_trained_loss_is_low_only_on_aligned_frames(
    objective, bindings, generate_episode, space, bounds
):
    generator = np.random.default_rng(0)
    episodes = [generate_episode(generator, space) for _ in range(300)]
    agent, history = train_objective(objective, Dataset.from_episodes(episodes, space), bindings)
    shuffled = Dataset.from_episodes(
        [shuffle_frames(generator, episode) for episode in episodes], space
    )
    shuffled_history = train_agent(agent, shuffled, 1, train_target="encoder")
    for name, (max_trained_loss, min_shuffled_loss) in bounds.items():
        assert history[f"{objective}/{name}"][-20:].mean() < max_trained_loss
        assert shuffled_history[f"{objective}/{name}"][0] > min_shuffled_loss


def test_curl_learns_to_match_crops_of_one_frame():
    generator = np.random.default_rng(0)
    frames = np.zeros((201, 8, 8, 8))
    frames[:, 4, 4] = generator.normal(size=(201, 8))  # One pixel, which each crop moves.
    dataset = Dataset.from_episodes([make_episode(frames, np.zeros(200), np.zeros(200))], DISCRETE)
    gin.bind_parameter("image_aug.padding", 1)
    _, history = train_objective("curl", dataset, {"size": 16}, num_updates=900)
    accuracy = history["curl/accuracy"]
    assert accuracy[:10].mean() < 0.3  # It would start high if both views shared a crop.
    assert accuracy[-50:].mean() > 0.5


def test_vpn_bootstraps_at_truncation_but_not_termination():
    frames, rewards = np.eye(5), [0, 0, 0, 1]
    complete = make_episode(frames, np.zeros(4), rewards, terminated=True)
    truncated = complete.truncate(2)
    without_last_frame = make_episode(frames[:3], np.zeros(3), rewards[:3])
    dataset = Dataset.from_episodes([complete, truncated, without_last_frame], DISCRETE)
    bindings = SMALL_HEADS | {"target_rate": 0.1, "value_scale": 1.0}
    agent, _ = train_objective("vpn", dataset, bindings, discount=0.8)
    features = agent.encode(frames[:4].astype(np.float32))
    reward, _, value = agent.objectives["vpn"].unroll_model(
        features, np.zeros((4, 2, 1), np.float32)
    )
    np.testing.assert_allclose(value[:, 0], [0.512, 0.64, 0.8, 1], atol=0.05)
    np.testing.assert_allclose(value[:3, 1], [0.64, 0.8, 1], atol=0.05)
    np.testing.assert_allclose(reward[:3, 1], [0, 0, 1], atol=0.05)
