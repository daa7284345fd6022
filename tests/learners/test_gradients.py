"""Checks which weights and views get a gradient from each loss."""

import dataclasses

import gin
import numpy as np
import pytest

from offline_rep.agent.head_trainer import HeadTrainer
from offline_rep.nn.method import Loss, View
from offline_rep.nn.optimizer import Adam
from offline_rep.nn.rng import RandomStream
from tests.support.agents import (
    SPACES,
    copy_weights,
    find_changed_weights,
    make_random_dataset,
    make_small_agent,
    train_agent,
)
from tests.support.learners import NUM_VIEWS, SUPPORTED_PAIRS, make_random_learner

ENCODER = "encoder"
CRITIC_ROUTE = {"critic/network", ENCODER}
ACTOR_ROUTES = {"actor_loss": {"actor/policy"}, "temperature_loss": {"actor/log_temperature"}}


def get_expected_routes(name, is_discrete):
    """Maps each loss to the paths of the heads that it trains, plus ENCODER if it trains that."""
    imitation_route = {"imitation/network", ENCODER}
    imitation_routes = {"imitation_loss": imitation_route, "logit_loss": imitation_route}
    generator_routes = {
        "mse_loss": {"generator/posterior", "generator/decoder", ENCODER},
        "kl_loss": {"generator/posterior", ENCODER},
        "actor_loss": {"generator/perturbation"},
    }
    if name == "bc":
        return {"actor_loss": {"policy/network", ENCODER}}
    return {"critic_loss": CRITIC_ROUTE} | {
        "bcq": imitation_routes if is_discrete else generator_routes,
        "cql": {"cql_loss": CRITIC_ROUTE} | ({} if is_discrete else ACTOR_ROUTES),
        "dqn": {},
        # A ReLU network's input gradient is piecewise constant in the features.
        "fisher_brc": {"offset_loss": CRITIC_ROUTE if is_discrete else {"critic/network"}}
        | ACTOR_ROUTES
        | ({"actor_loss": {"actor/policy", ENCODER}} if is_discrete else {}),
        "iql": {
            "value_loss": {"value", ENCODER},
            "actor_loss": {"policy/network", ENCODER} if is_discrete else {"policy/network"},
        },
        "sac": ACTOR_ROUTES,
    }[name]


@pytest.mark.parametrize(("name", "kind"), SUPPORTED_PAIRS)
def test_loss_gradient_reaches_only_expected_heads_and_views(name, kind):
    learner, batch, features = make_random_learner(name, kind)
    trainer = HeadTrainer(name, learner, Adam())
    compute_terms, trained_paths = learner.losses, set()
    expected_routes = get_expected_routes(name, kind != "continuous")
    for loss, expected_heads in expected_routes.items():

        def compute_single_loss(*arguments, loss=loss):
            terms = compute_terms(*arguments)
            losses = {key: term for key, term in terms.items() if isinstance(term, Loss)}
            assert set(losses) == set(expected_routes)
            return {
                key: dataclasses.replace(term, weight=float(key == loss))
                for key, term in losses.items()
            }

        learner.losses = compute_single_loss
        _, weight_gradients, feature_gradients = trainer.compute_gradients(
            batch, features, RandomStream(0)
        )
        paths = {path for path, gradient in weight_gradients.items() if np.any(gradient)}
        views = {view for view, gradient in feature_gradients.items() if np.any(gradient)}
        actual_heads = {"/".join(path.split("/")[:2]).rstrip("/0123456789") for path in paths}
        assert actual_heads == expected_heads - {ENCODER}, loss
        current_views = {View(0, crop) for crop in range(NUM_VIEWS)}
        assert views == (current_views if ENCODER in expected_heads else set()), loss
        trained_paths |= paths
    assert trained_paths == {path for path in trainer.weights if "target" not in path}


def test_fisher_brc_trains_behavior_model_and_learner_in_separate_phases():
    gin.bind_parameter("fisher_brc.hidden", (8,))
    dataset = make_random_dataset()
    agent = make_small_agent(dataset, learner="fisher_brc")
    behavior_weights = {name for name in agent.get_weights() if "behavior_model" in name}
    for frozen, expected in [
        (("encoder", "fisher_brc"), behavior_weights),
        (("behavior_model",), set(agent.get_weights()) - behavior_weights),
    ]:
        initial_weights = copy_weights(agent)
        train_agent(agent, dataset, 2, train_target="rl", frozen=frozen)
        assert find_changed_weights(agent, initial_weights) == expected


def test_target_rate_of_one_is_periodic_hard_update():
    gin.parse_config("cql.hidden = (8,)\ncql.target_rate = 1.0\ncql.target_period = 3")
    gin.bind_parameter("cql.bilinear", True)
    dataset = make_random_dataset()
    agent = make_small_agent(dataset, learner="cql")
    initial_weights, critic = copy_weights(agent), agent.learner.critic
    train_agent(agent, dataset, 2)
    online_weights = {name for name in initial_weights if "target" not in name}
    assert find_changed_weights(agent, initial_weights) == online_weights
    train_agent(agent, dataset, 1)
    assert find_changed_weights(agent, initial_weights) == set(initial_weights)
    for online, target in zip(critic.network.weights, critic.target.model.weights, strict=True):
        np.testing.assert_array_equal(online, target)


@pytest.mark.parametrize(
    ("name", "setting", "head"),
    [
        ("cql", "actor_learning_rate", "actor/policy"),
        ("sac", "temperature_learning_rate", "actor/log_temperature"),
    ],
)
def test_learning_rate_override_applies_to_one_head(name, setting, head):
    learner, batch, features = make_random_learner(name, "continuous", **{setting: 0.0})
    trainer = HeadTrainer(name, learner, Adam())
    initial_weights = {path: weight.numpy() for path, weight in trainer.weights.items()}
    trainer.fit(batch, features, RandomStream(0), 0)
    unchanged_paths = {
        path
        for path in initial_weights
        if np.array_equal(trainer.weights[path], initial_weights[path])
    }
    assert unchanged_paths == {path for path in initial_weights if path.startswith(head)}


@pytest.mark.slow
@pytest.mark.parametrize(("name", "kind"), SUPPORTED_PAIRS)
def test_xla_metrics_match_uncompiled_metrics(name, kind):
    gin.bind_parameter(f"{name}.hidden", (8,))
    gin.bind_parameter("dqn.bilinear", True)
    dataset = make_random_dataset(SPACES[kind])
    uncompiled, compiled = (
        train_agent(make_small_agent(dataset, learner=name, n_step=2, jit_compile=jit), dataset, 1)
        for jit in (False, True)
    )
    for key, value in uncompiled.items():
        np.testing.assert_allclose(compiled[key], value, rtol=1e-2, atol=1e-4, err_msg=key)
