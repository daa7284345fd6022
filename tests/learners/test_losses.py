"""Compares every term of every offline learner with NumPy, with 3-step targets and two views."""

import numpy as np
import pytest
import tensorflow as tf
from scipy import special

from offline_rep.nn.method import Loss
from offline_rep.nn.rng import RandomStream
from tests.support.agents import SPACES, apply_numpy_mlp
from tests.support.learner_references import (
    NumpyBatch,
    NumpyDistribution,
    apply_continuous_critic,
    apply_state_action_mlp,
    apply_twin_mlp,
    gather_scores,
    split_action,
    split_branches,
)
from tests.support.learners import ACTION_KINDS, N_STEP, make_random_learner

SEED = "test"
# Literals, so that these tests fail if a learner's stream labels, and hence its results, change.
CURRENT_STREAM, NEXT_STREAM = "current", "following"


def make_stream(label):
    return RandomStream(SEED).fork(label)


def run_learner(name, kind, **settings):
    """Returns a random learner, its inputs as a `NumpyBatch`, and the terms that it computes."""
    learner, batch, features = make_random_learner(name, kind, **settings)
    terms = learner.losses(batch, features, RandomStream(SEED))
    return learner, NumpyBatch(SPACES[kind], batch, features), terms


def assert_terms_match(terms, expected, weights=None, unchecked=()):
    """Compares each term's mean with `expected`, and each loss's weight with `weights` or 1."""
    assert set(terms) == {*expected, *unchecked}
    for key, values in expected.items():
        assert float(terms[key].mean()) == pytest.approx(np.mean(values), 1e-3, 1e-5), key
    actual_weights = {key: term.weight for key, term in terms.items() if isinstance(term, Loss)}
    assert actual_weights == {key: 1.0 for key in terms if key.endswith("_loss")} | (weights or {})


def compute_logged_q(network, batch, target=False):
    features = batch.get_features(target=target)
    if batch.space.branches:
        return gather_scores(batch.space, apply_twin_mlp(network, features), batch.action_indices)
    return apply_continuous_critic(network, features, batch.unit_action)


def compute_double_q_terms(critic, batch, huber, action_mask=True):
    online_q = apply_twin_mlp(critic.network, batch.get_features(N_STEP)).min(axis=1)
    branches = split_branches(batch.space, np.where(action_mask, online_q, -np.inf))
    greedy_indices = np.stack([branch.argmax(axis=1) for branch in branches], axis=1)
    target_q = apply_twin_mlp(critic.target.model, batch.get_features(N_STEP, target=True))
    next_value = gather_scores(batch.space, target_q, greedy_indices).min(axis=1)
    return batch.compute_critic_terms(compute_logged_q(critic.network, batch), next_value, huber)


def compute_centered_log_probs(distribution):
    log_probs = special.log_softmax(distribution.logits, axis=1)
    return log_probs - (np.exp(log_probs) * log_probs).sum(axis=1, keepdims=True)


def compute_value_and_entropy(distribution, network, features, random, prior=None):
    """Returns the expectation of min Q plus any `prior`'s log probability, and the entropy."""
    if distribution.space.branches:
        probabilities = special.softmax(distribution.logits, axis=1)
        q_values = apply_twin_mlp(network, features).min(axis=1)
        q_values += compute_centered_log_probs(prior) if prior else 0
        return (probabilities * q_values).sum(axis=1), special.entr(probabilities).sum(axis=1)
    unit_action, log_prob = distribution.sample(random)
    q_values = apply_continuous_critic(network, features, unit_action).min(axis=-1)
    return q_values + (prior.log_prob(unit_action) if prior else 0), -log_prob


def compute_next_value_and_entropy(learner, batch, prior=None):
    return compute_value_and_entropy(
        NumpyDistribution.from_policy(learner.actor.policy, batch.get_features(N_STEP)),
        learner.critic.target.model,
        batch.get_features(N_STEP, target=True),
        make_stream(NEXT_STREAM),
        prior,
    )


def compute_actor_terms(learner, batch, prior=None):
    features = batch.get_features()
    distribution = NumpyDistribution.from_policy(learner.actor.policy, features)
    value, entropy = compute_value_and_entropy(
        distribution, learner.critic.network, features, make_stream(CURRENT_STREAM), prior
    )
    temperature = np.exp(learner.actor.log_temperature.numpy())
    target_entropy = 0.1 * np.log(4) if batch.space.branches else -2
    return {
        "actor_loss": -temperature * entropy - value,
        "temperature_loss": temperature * (entropy - target_entropy),
        "temperature": temperature,
        "entropy": entropy,
    }


@pytest.mark.parametrize(
    ("kind", "num_components"),
    [*((kind, 1) for kind in ACTION_KINDS["bc"]), ("continuous", 3), ("hybrid", 2)],
)
def test_bc_likelihood_matches_numpy(kind, num_components):
    learner, batch, terms = run_learner("bc", kind, mixture_components=num_components)
    assert learner.policy.num_components == num_components
    distribution = NumpyDistribution.from_policy(learner.policy, batch.get_features())
    log_prob = distribution.log_prob(batch.unit_action, batch.action_indices)
    assert_terms_match(terms, {"actor_loss": -log_prob}, unchecked=["entropy"])


def test_bc_squared_error_matches_numpy():
    learner, batch, terms = run_learner("bc", "continuous", mse=True)
    mean = NumpyDistribution.from_policy(learner.policy, batch.get_features()).mean[:, 0]
    assert_terms_match(terms, {"actor_loss": (np.tanh(mean) - batch.unit_action) ** 2})


@pytest.mark.parametrize("huber", [False, True])
@pytest.mark.parametrize("kind", ACTION_KINDS["dqn"])
def test_dqn_matches_numpy(kind, huber):
    learner, batch, terms = run_learner("dqn", kind, huber=huber)
    assert_terms_match(terms, compute_double_q_terms(learner.critic, batch, huber))


@pytest.mark.parametrize(("kind", "huber"), [("discrete", True), ("branched", False)])
def test_discrete_cql_matches_numpy(kind, huber):
    learner, batch, terms = run_learner("cql", kind, alpha=0.7, huber=huber)
    q_table = apply_twin_mlp(learner.critic.network, batch.get_features())
    branches = split_branches(batch.space, q_table)
    logsumexp_q = np.mean([special.logsumexp(branch, axis=-1) for branch in branches], axis=0)
    penalty = (logsumexp_q - compute_logged_q(learner.critic.network, batch)).sum(axis=1)
    expected = compute_double_q_terms(learner.critic, batch, huber) | {"cql_loss": penalty}
    assert_terms_match(terms, expected, {"cql_loss": 0.7})


def test_continuous_cql_matches_numpy():
    learner, batch, terms = run_learner("cql", "continuous", alpha=0.7, num_samples=3)
    network, features = learner.critic.network, batch.get_features()
    uniform_action = make_stream("uniform").uniform([3, len(features), 2], -1.0, 1.0).numpy()
    distribution = NumpyDistribution.from_policy(learner.actor.policy, features)
    policy_action, log_prob = distribution.sample(make_stream("policy"), [3])
    importance_samples = [
        np.exp(apply_continuous_critic(network, features, uniform_action)) / 0.25,
        np.exp(apply_continuous_critic(network, features, policy_action) - log_prob[..., None]),
    ]
    logged_q = compute_logged_q(network, batch)
    penalty = (np.log(np.sum(importance_samples, axis=(0, 1))) - logged_q).sum(axis=1)
    next_value, _ = compute_next_value_and_entropy(learner, batch)
    expected = batch.compute_critic_terms(logged_q, next_value) | {"cql_loss": penalty}
    assert_terms_match(terms, expected | compute_actor_terms(learner, batch), {"cql_loss": 0.7})


@pytest.mark.parametrize("kind", ACTION_KINDS["sac"])
def test_sac_matches_numpy(kind):
    learner, batch, terms = run_learner("sac", kind)
    expected = compute_actor_terms(learner, batch)
    next_value, next_entropy = compute_next_value_and_entropy(learner, batch)
    next_soft_value = next_value + expected["temperature"] * next_entropy
    logged_q = compute_logged_q(learner.critic.network, batch)
    assert_terms_match(terms, expected | batch.compute_critic_terms(logged_q, next_soft_value))


@pytest.mark.parametrize("kind", ACTION_KINDS["iql"])
def test_iql_matches_numpy(kind):
    learner, batch, terms = run_learner("iql", kind, expectile=0.7, beta=20.0)
    critic = learner.critic
    value, next_value = (
        apply_numpy_mlp(learner.value, batch.get_features(offset))[:, 0] for offset in (0, N_STEP)
    )
    advantage = compute_logged_q(critic.target.model, batch, target=True).min(axis=1) - value
    actor_weight = np.minimum(np.exp(20 * advantage), 100)
    assert actor_weight.min() < 1 and actor_weight.max() == 100
    distribution = NumpyDistribution.from_policy(learner.policy, batch.get_features())
    log_prob = distribution.log_prob(batch.unit_action, batch.action_indices)
    expected = batch.compute_critic_terms(compute_logged_q(critic.network, batch), next_value) | {
        "value_loss": np.abs(0.7 - (advantage < 0)) * advantage**2,
        "actor_loss": -actor_weight * log_prob,
        "value": value,
        "actor_weight": actor_weight,
    }
    assert_terms_match(terms, expected)


def test_discrete_bcq_losses_and_actions_match_numpy():
    learner, batch, terms = run_learner("bcq", "discrete", threshold=0.6)
    features = batch.get_features()
    distribution = NumpyDistribution.from_policy(learner.imitation, features)
    next_distribution = NumpyDistribution.from_policy(learner.imitation, batch.get_features(N_STEP))

    def compute_action_mask(logits):
        probabilities = special.softmax(logits, axis=1)
        return probabilities > 0.6 * probabilities.max(axis=1, keepdims=True)

    action_mask = compute_action_mask(distribution.logits)
    next_action_mask = compute_action_mask(next_distribution.logits)
    assert 1 < next_action_mask.sum(axis=1).mean() < 3
    expected = compute_double_q_terms(learner.critic, batch, True, next_action_mask) | {
        "imitation_loss": -distribution.log_prob(batch.unit_action, batch.action_indices),
        "logit_loss": distribution.logits**2,
        "allowed_actions": action_mask.sum(axis=1),
    }
    assert_terms_match(terms, expected, {"logit_loss": 0.01})

    min_q = apply_twin_mlp(learner.critic.network, features).min(axis=1)
    action = learner.act(tf.constant(features, tf.float32), make_stream("act"), greedy=True)
    np.testing.assert_array_equal(action[:, 0], np.where(action_mask, min_q, -np.inf).argmax(1))


def test_continuous_bcq_losses_and_actions_match_numpy():
    learner, batch, terms = run_learner("bcq", "continuous", max_perturbation=0.4)
    critic, generator = learner.critic, learner.generator
    features, target_features = batch.get_features(), batch.get_features(N_STEP, target=True)

    def decode_action(features, latent):
        return np.tanh(apply_state_action_mlp(generator.decoder, features, latent))

    def sample_candidates(features, stream_label, count, target=False):
        latent = make_stream(stream_label).normal([count, len(features), 4]).numpy()
        unit_action = decode_action(features, latent.clip(-0.5, 0.5))
        network = generator.perturbation_target.model if target else generator.perturbation
        features = target_features if target else features
        perturbation = apply_state_action_mlp(network, features, unit_action)
        return (unit_action + 0.4 * np.tanh(perturbation)).clip(-1, 1)

    def compute_q1(unit_action):
        return apply_continuous_critic(critic.network, features, unit_action)[..., 0]

    posterior = apply_state_action_mlp(generator.posterior, features, batch.unit_action)
    mean, log_scale = np.split(posterior, 2, axis=1)
    scale = np.exp(log_scale.clip(-4, 15))
    latent = mean + scale * make_stream("posterior").normal(mean.shape).numpy()
    next_candidates = sample_candidates(batch.get_features(N_STEP), NEXT_STREAM, 10, target=True)
    next_q = apply_continuous_critic(critic.target.model, target_features, next_candidates)
    next_value = (np.sort(next_q) @ [0.75, 0.25]).max(axis=0)
    expected = batch.compute_critic_terms(compute_logged_q(critic.network, batch), next_value) | {
        "mse_loss": (decode_action(features, latent) - batch.unit_action) ** 2,
        "kl_loss": -(1 + np.log(scale**2) - mean**2 - scale**2) / 2,
        "actor_loss": -compute_q1(sample_candidates(features, CURRENT_STREAM, 1)),
    }
    assert_terms_match(terms, expected, {"kl_loss": 0.5})

    max_candidate_q = compute_q1(sample_candidates(features, "act", 100)).max(axis=0)
    action = learner.act(tf.constant(features, tf.float32), make_stream("act"), greedy=True)
    unit_action, _ = split_action(batch.space, action.numpy())
    np.testing.assert_allclose(compute_q1(unit_action), max_candidate_q, atol=1e-4)


@pytest.mark.parametrize("kind", ACTION_KINDS["fisher_brc"])
def test_fisher_brc_matches_numpy(kind):
    learner, batch, terms = run_learner("fisher_brc", kind, penalty_weight=0.3, reward_bonus=2.0)
    network, features = learner.critic.network, batch.get_features()
    prior, next_prior = (
        NumpyDistribution.from_policy(
            learner.pretrained_method.policy, batch.get_features(offset, encoder="behavior_model")
        )
        for offset in (0, N_STEP)
    )
    distribution = NumpyDistribution.from_policy(learner.actor.policy, features)
    if batch.space.branches:
        log_priors = compute_centered_log_probs(prior)
        log_prior = gather_scores(batch.space, log_priors, batch.action_indices)
        probabilities = special.softmax(distribution.logits, axis=1)[:, None]
        offsets = apply_twin_mlp(network, features)
        penalty = (probabilities * offsets**2).sum(2) - (probabilities * offsets).sum(2) ** 2
    else:
        log_prior = prior.log_prob(batch.unit_action)
        unit_action, _ = distribution.sample(make_stream(CURRENT_STREAM))
        shifted_actions = unit_action + 1e-7 * np.eye(2)[:, None]
        offsets = apply_continuous_critic(network, features, unit_action)
        gradient = (apply_continuous_critic(network, features, shifted_actions) - offsets) / 1e-7
        penalty = np.sum(gradient**2, axis=0)
    logged_q = compute_logged_q(network, batch) + log_prior[:, None]
    next_value, _ = compute_next_value_and_entropy(learner, batch, next_prior)
    expected = batch.compute_critic_terms(logged_q, next_value, reward_bonus=2.0)
    expected |= compute_actor_terms(learner, batch, prior) | {"offset_loss": penalty.sum(axis=1)}
    assert_terms_match(terms, expected, {"offset_loss": 0.3})


@pytest.mark.parametrize("name", [name for name in ACTION_KINDS if name != "bc"])
def test_bilinear_q_and_its_target_match_numpy(name):
    learner, _, features = make_random_learner(name, "discrete", bilinear=True, hidden=(8, 5))
    critic, features = learner.critic, features[learner.views[0]]
    for network, q_function in [
        (critic.network, critic(features)),
        (critic.target.model, critic.make_target_q(features)),
    ]:
        (head,) = network.layers
        state_embeddings = apply_twin_mlp(head.state_network, features)
        assert state_embeddings.shape[1:] == (2, 5)
        expected = [
            state_embeddings[:, twin] @ apply_numpy_mlp(action_network, np.eye(4)).T
            for twin, action_network in enumerate(head.action_networks)
        ]
        np.testing.assert_allclose(q_function.table, np.stack(expected, 1), atol=1e-5)
    assert not {*map(id, critic.network.weights)} & {*map(id, critic.target.model.weights)}
