"""Trains each learner on a two-step MDP, with data from a mostly suboptimal behaviour policy.

From START, LEFT costs 1 and leads to TRAP, which costs 4. RIGHT costs 2 and leads to FORK, where
LEFT costs 1 and RIGHT costs 5. So RIGHT and then LEFT is optimal, although in START, RIGHT has both
the lower immediate reward and the lower value under the behaviour policy.
"""

import gin
import numpy as np
import pytest

from offline_rep.core.episode import Episode
from offline_rep.core.specs import ActionSpace
from offline_rep.data.dataset import Dataset
from offline_rep.nn.optimizer import Adam
from tests.support.agents import make_small_agent, train_agent
from tests.support.learners import ACTION_KINDS, SUPPORTED_PAIRS

START, FORK, TRAP = range(3)
LEFT, RIGHT = range(2)
COST = np.array([[1, 2], [1, 5], [4, 4]], np.float32)
OPTIMAL_TURNS, MAJORITY_TURNS = [RIGHT, LEFT], [LEFT, RIGHT]  # In START and FORK.
FRAMES = np.eye(3, dtype=np.float32)
UNREGULARIZED = ("dqn", "sac")


def make_action_space(kind, num_turns):
    """The first action entry is the turn. Choice 0 of a second entry costs an additional 1."""
    return {
        "discrete": ActionSpace.discrete(num_turns),
        "branched": ActionSpace.discrete(num_turns, 2),
        "continuous": ActionSpace.continuous([0], [4]),
        "hybrid": ActionSpace(branches=(2,), low=(0.0,), high=(4.0,)),
    }[kind]


def get_turns(space, action):
    """A continuous action, which is in [0, 4], turns right if it is above 2."""
    return (action[..., 0] > 2 if space.num_continuous else action[..., 0]).astype(int)


def collect_dataset(space, spread=1):
    """A larger `spread` moves continuous actions towards the bounds, and changes no turn."""
    generator, episodes = np.random.default_rng(0), []

    def sample_step(state):
        pre_tanh = generator.normal(0.15 if state == FORK else -0.15, 0.5)
        turn = 2 + 2 * np.tanh(spread * pre_tanh) if space.num_continuous else pre_tanh > 0
        action = np.float32([turn, generator.random() < 0.4][: space.width])
        return action, -COST[state, get_turns(space, action)] - np.sum(1 - action[1:])

    for _ in range(1000):
        first_action, first_reward = sample_step(START)
        second_state = FORK if get_turns(space, first_action) == RIGHT else TRAP
        second_action, second_reward = sample_step(second_state)
        actions = np.float32([first_action, second_action])
        rewards = np.float32([first_reward, second_reward])
        frames = {"observation": FRAMES[[START, second_state]]}
        episodes.append(Episode(frames, actions, rewards, terminated=True))
    return Dataset.from_episodes(episodes, space)


def make_bandit_dataset(actions, rewards, kind="continuous"):
    """Returns a dataset with a single state, and actions in [0, 4] or in {LEFT, RIGHT}."""
    frames = {"observation": FRAMES[[START] * len(actions)]}
    episode = Episode(frames, np.float32(actions)[:, None], np.float32(rewards), terminated=True)
    return Dataset.from_episodes([episode], make_action_space(kind, num_turns=2))


def train_learner(name, dataset, num_updates=500, hidden=(32,)):
    gin.bind_parameter(f"{name}.hidden", hidden)
    # Discrete actions use the Huber loss, whose gradient is half that of the squared error.
    gin.bind_parameter("cql.alpha", 0.25 if dataset.action_space.branches else 0.5)
    gin.bind_parameter("cql.actor_learning_rate", 3e-3)
    if name != "bc":
        gin.bind_parameter(f"{name}.target_rate", 0.1)
    optimizer = Adam(5e-3, decay="linear", decay_updates=num_updates)
    agent = make_small_agent(dataset, learner=name, optimizer=optimizer)
    frozen = ()
    if agent.learner.pretrained_method:
        train_agent(agent, dataset, 200, train_target="rl", frozen=("encoder", name))
        agent.start_phase()
        frozen = (agent.learner.pretrained_method.encoder,)
    train_agent(agent, dataset, num_updates, train_target="rl", frozen=frozen)
    return agent


def mark_non_discrete_slow(pairs):
    return [
        pytest.param(name, kind, marks=[] if kind == "discrete" else pytest.mark.slow)
        for name, kind in pairs
    ]


@pytest.mark.parametrize(
    ("name", "kind"), mark_non_discrete_slow(pair for pair in SUPPORTED_PAIRS if pair[0] != "bc")
)
def test_learner_outperforms_behavior_policy(name, kind):
    # The third turn is never logged, so its untrained value of about 0 exceeds every true value.
    space = make_action_space(kind, num_turns=2 if name in UNREGULARIZED else 3)
    # IQL's exact policy at an expectile of 0.8 errs 28% of the time with two branches.
    gin.bind_parameter("iql.expectile", 0.9)
    # BCQ's VAE decodes all latents to about the mean, unless the data has distant modes.
    dataset = collect_dataset(space, spread=10 if name == "bcq" else 1)
    # A continuous critic must fit a discontinuity, so it needs more layers and updates.
    budget = {"num_updates": 1500, "hidden": (64, 64)} if kind == "continuous" else {}
    action = train_learner(name, dataset, **budget).act(np.tile(FRAMES[:2], (1000, 1)))
    action = action.numpy().reshape(1000, 2, -1)
    assert np.mean(get_turns(space, action) == OPTIMAL_TURNS, axis=0).min() > 0.8
    if kind == "branched":
        assert action[..., 1].mean() > 0.8


@pytest.mark.slow
def test_dqn_prefers_unlogged_action():
    agent = train_learner("dqn", collect_dataset(make_action_space("discrete", num_turns=3)))
    np.testing.assert_array_equal(agent.act(FRAMES), [[2]] * 3)


@pytest.mark.parametrize(
    ("name", "kind"), mark_non_discrete_slow(("bc", kind) for kind in ACTION_KINDS["bc"])
)
def test_bc_recovers_behavior_policy(name, kind):
    space = make_action_space(kind, num_turns=3)
    agent = train_learner(name, collect_dataset(space))
    greedy = agent.act(FRAMES[:2], action_rule="greedy").numpy()
    np.testing.assert_array_equal(get_turns(space, greedy), MAJORITY_TURNS)
    sampled = agent.act(np.repeat(FRAMES[:1], 2000, 0), action_rule="sample").numpy()
    assert np.mean(get_turns(space, sampled) == LEFT) == pytest.approx(0.62, abs=0.05)
    if space.width > 1:
        assert sampled[:, 1].mean() == pytest.approx(0.4, abs=0.05)


@pytest.mark.parametrize(
    ("binding", "expected"), [("bc.mixture_components = 2", 3.0), ("bc.mse = True", 2.4)]
)
def test_bc_mixture_predicts_mode_and_mse_predicts_mean(binding, expected):
    generator = np.random.default_rng(0)
    actions = np.repeat([3.0, 1.0], [700, 300]) + generator.normal(0, 0.1, 1000)
    gin.parse_config(binding)
    agent = train_learner("bc", make_bandit_dataset(actions, np.zeros(1000)), num_updates=300)
    assert agent.act(FRAMES[:1]).numpy().item() == pytest.approx(expected, abs=0.1)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["bcq", "cql", "fisher_brc", "iql", "sac"])
def test_only_sac_extrapolates_beyond_logged_actions(name):
    actions = np.random.default_rng(0).normal(1.5, 0.15, 1000)
    gin.bind_parameter("Agent.discount", 0.0)
    # Fisher-BRC weighs rewards against the data's log density, which here is far steeper.
    rewards = (50 if name == "fisher_brc" else 1) * (actions - 1.5)
    agent = train_learner(name, make_bandit_dataset(actions, rewards))
    action = agent.act(FRAMES[:1]).numpy().item()
    if name == "sac":
        assert action > actions.max()
    else:
        assert actions.mean() < action < actions.max()


@pytest.mark.slow
@pytest.mark.parametrize(("penalty_weight", "expected"), [(0.0, RIGHT), (100.0, LEFT)])
def test_fisher_brc_penalty_constrains_policy_to_majority_action(penalty_weight, expected):
    actions = np.repeat([LEFT, RIGHT], [900, 100])
    gin.parse_config(f"Agent.discount = 0.0\nfisher_brc.penalty_weight = {penalty_weight}")
    agent = train_learner("fisher_brc", make_bandit_dataset(actions, actions == RIGHT, "discrete"))
    assert agent.act(FRAMES[:1], action_rule="greedy").numpy().item() == expected
