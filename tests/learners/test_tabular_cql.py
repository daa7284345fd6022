"""Compares discrete CQL with exact Q-tables, on a chain MDP whose last state is terminal."""

import gin
import numpy as np
import pytest
import tensorflow as tf
from scipy import special

from offline_rep.core.episode import Episode
from offline_rep.core.specs import ActionSpace
from offline_rep.data.dataset import Dataset
from offline_rep.data.sampler import gather_sequences
from offline_rep.nn.optimizer import Adam
from tests.support.agents import make_small_agent

NEXT_STATE = np.array([[0, 1], [0, 2], [1, 3]])  # By state and action. State 3 is terminal.
REWARD = np.array([[0.2, -0.3], [0.0, -0.1], [0.3, 2.0]])
DISCOUNT, TIME_LIMIT, NUM_UPDATES = 0.8, 3, 800
FRAMES = np.eye(4, dtype=np.float32)


def collect_episodes():
    """Returns episodes, half without a last frame, and their (state, action, has_target) rows."""
    generator, episodes, transitions = np.random.default_rng(0), [], []
    for index in range(30):
        states, actions = [generator.integers(3)], []
        while states[-1] != 3 and len(actions) < TIME_LIMIT:
            actions.append(int(generator.random() < 0.35))
            states.append(NEXT_STATE[states[-1], actions[-1]])
        terminated, has_last_frame = bool(states[-1] == 3), index % 2 == 0
        has_target = [True] * (len(actions) - 1) + [terminated or has_last_frame]
        transitions += zip(states, actions, has_target, strict=False)
        frames = {"observation": FRAMES[states if has_last_frame else states[:-1]]}
        rewards = REWARD[states[:-1], actions].astype(np.float32)
        episodes.append(Episode(frames, np.float32(actions)[:, None], rewards, terminated))
    return episodes, np.array(transitions)


def apply_bellman_backup(q_values):
    return REWARD + DISCOUNT * np.append(q_values.max(axis=1), 0)[NEXT_STATE]


def compute_optimal_q():
    q_values = np.zeros((3, 2))
    for _ in range(200):
        q_values = apply_bellman_backup(q_values)
    return q_values


def compute_conservative_q(transitions, alpha):
    """Returns the Q-table at which the gradients of the Huber loss and the penalty cancel."""
    states, actions, has_target = transitions.T
    frequencies, target_frequencies, q_values = np.zeros((3, 3, 2))
    np.add.at(frequencies, (states, actions), 1 / len(transitions))
    np.add.at(target_frequencies, (states, actions), has_target / has_target.sum())
    for _ in range(5000):
        state_frequencies = frequencies.sum(axis=1, keepdims=True)
        penalty_gradient = state_frequencies * special.softmax(q_values, axis=1) - frequencies
        huber_gradient = np.clip(q_values - apply_bellman_backup(q_values), -1, 1)
        q_values -= target_frequencies * huber_gradient + alpha * penalty_gradient
    return q_values


@pytest.mark.parametrize("alpha", [0.0, 1.0])
def test_cql_converges_to_tabular_fixed_point(alpha):
    episodes, transitions = collect_episodes()
    assert not transitions[:, 2].all()
    assert {episode.terminated for episode in episodes} == {True, False}
    expected = compute_conservative_q(transitions, alpha) if alpha else compute_optimal_q()
    if alpha:
        assert np.abs(expected - compute_optimal_q()).max() > 0.2

    gin.parse_config(f"cql.alpha = {alpha}\ncql.hidden = (32,)\ncql.target_rate = 0.2")
    dataset = Dataset.from_episodes(episodes, ActionSpace.discrete(2))
    optimizer = Adam(5e-3, decay="linear", decay_updates=NUM_UPDATES)
    agent = make_small_agent(dataset, learner="cql", discount=DISCOUNT, optimizer=optimizer)
    full_batch = gather_sequences(dataset, np.arange(len(transitions)), agent.window())
    full_batch = tf.nest.map_structure(tf.constant, full_batch)
    for _ in range(NUM_UPDATES):
        agent.update_on_batch(full_batch)
    for twin in tf.unstack(agent.learner.critic(agent.encode(FRAMES[:3])).table, axis=1):
        np.testing.assert_allclose(twin, expected, atol=0.01)
