import gin
import numpy as np
import pytest
import tensorflow as tf

from offline_rep.agent.agent import Agent
from offline_rep.nn.optimizer import Adam, Optimizer
from offline_rep.utils.errors import InputError
from tests.support.agents import (
    SPACES,
    copy_weights,
    find_changed_weights,
    make_random_dataset,
    make_small_agent,
    sample_batch,
)

DATASET = make_random_dataset()
ENCODER, LEARNER, OBJECTIVE = {"encoders/encoder"}, {"heads/cql"}, {"heads/gsf"}
TASK_CRITICS = {"encoders/task_critics", "heads/task_critics"}


def get_parts(weight_keys):
    return {"/".join(key.split("/")[:2]) for key in weight_keys}


@pytest.mark.parametrize(
    ("method_name", "arguments", "expected_parts"),
    [
        ("update_on_batch", ("both", ()), ENCODER | LEARNER | OBJECTIVE | TASK_CRITICS),
        ("update_on_batch", ("encoder", ()), ENCODER | OBJECTIVE | TASK_CRITICS),
        ("update_on_batch", ("rl", ()), ENCODER | LEARNER),
        ("update_on_batch", ("rl", ("encoder",)), LEARNER),
        ("update_on_batch", ("both", ("task_critics",)), ENCODER | LEARNER | OBJECTIVE),
        ("fit_task_critics", (), TASK_CRITICS),
        ("fit_embedding", (), ENCODER | OBJECTIVE),
        ("fit_critic", (), ENCODER | LEARNER),
    ],
)
def test_update_changes_exactly_selected_parts(method_name, arguments, expected_parts):
    agent = make_small_agent(DATASET, objective="gsf")
    before = copy_weights(agent)
    for seed in range(3):
        getattr(agent, method_name)(sample_batch(DATASET, agent.window(), 64, seed), *arguments)
    changed_keys = find_changed_weights(agent, before)
    assert get_parts(changed_keys) == expected_parts
    trainable_keys = {
        key
        for key, weight in agent.get_weights().items()
        if weight.trainable and get_parts([key]) <= expected_parts
    }
    # Only the learner reads the shared encoder's target network, so only its updates change it.
    unread_keys = {
        key for key in trainable_keys if "encoder/target" in key and not expected_parts >= LEARNER
    }
    assert trainable_keys - changed_keys == unread_keys


def test_learner_trains_encoder_false_leaves_encoder_unchanged():
    agent = make_small_agent(DATASET, objective="atc", learner_trains_encoder=False)
    before = copy_weights(agent)
    agent.update_on_batch(sample_batch(DATASET, agent.window()), "rl")
    assert get_parts(find_changed_weights(agent, before)) == LEARNER


def test_losses_changes_no_weight():
    agent = make_small_agent(DATASET, objective="gsf")
    before = copy_weights(agent)
    assert agent.losses(sample_batch(DATASET, agent.window()))["gsf/embedding_loss"] > 0
    assert not find_changed_weights(agent, before)


def test_losses_match_update_metrics():
    agent = make_small_agent(DATASET, objective="atc")
    batch = sample_batch(DATASET, agent.window())
    for _ in range(20):
        agent.update_on_batch(batch)
    losses, update_metrics = agent.losses(batch), agent.update_on_batch(batch)
    for name, value in losses.items():
        assert float(value) == pytest.approx(float(update_metrics[name]), rel=1e-4)


@pytest.mark.slow
def test_xla_update_matches_uncompiled_update():
    dataset = make_random_dataset(shape=(12, 12, 3))
    options = {"encoder": "impala_small", "n_step": 3, "num_augmentations": 2}
    agents = [
        Agent(dataset.spec, "cql", "gsf", jit_compile=jit_compile, **options)
        for jit_compile in (False, True)
    ]
    for seed in range(3):
        batch = sample_batch(dataset, agents[0].window(), seed=seed)
        expected, actual = (agent.update_on_batch(batch) for agent in agents)
        for name in (name for name in expected if name.endswith(("loss", "norm"))):
            np.testing.assert_allclose(actual[name], expected[name], rtol=5e-3, err_msg=name)


def test_initial_weights_depend_on_seed_but_not_objective():
    baseline, with_objective, reseeded = (
        copy_weights(make_small_agent(DATASET, objective=objective, seed=seed))
        for objective, seed in (("none", 0), ("spr", 0), ("none", 1))
    )
    assert all(np.array_equal(value, with_objective[name]) for name, value in baseline.items())
    assert not all(np.array_equal(value, reseeded[name]) for name, value in baseline.items())


@pytest.mark.parametrize(
    ("action_kind", "options", "message"),
    [
        ("hybrid", {"learner": "cql"}, "'bc' takes every kind"),
        ("continuous", {"learner": "dqn"}, "continuous"),
        ("branched", {"learner": "bcq"}, "branched"),
        ("discrete", {"learner": "cqll"}, "Did you mean 'cql'"),
        ("discrete", {"objective": "spr,spr"}, "twice"),
        ("discrete", {"learner_trains_encoder": False}, "Nothing would train"),
        ("discrete", {"n_step": 0}, "n_step"),
    ],
)
def test_unsupported_combinations_are_rejected_at_construction(action_kind, options, message):
    with pytest.raises(InputError, match=message):
        make_small_agent(make_random_dataset(SPACES[action_kind]), **options)


def test_adam_with_clipping_and_schedule_matches_numpy():
    gin.parse_config("adam.clip_norm = 1.0\nadam.warmup_updates = 2")
    variable = tf.Variable([1.0, -2.0])
    optimizer = Optimizer({"x": variable}, Adam(0.1, decay="cosine", decay_updates=4))
    expected, mean, square = np.array([1.0, -2.0]), 0, 0
    rate_factors = [0.5, 1, *(1 + np.cos(np.pi * np.arange(5) / 4)) / 2, 0]
    for update, rate_factor in enumerate(rate_factors, 1):
        gradient = np.random.default_rng(update).normal(size=2)
        optimizer.apply([tf.constant(gradient, tf.float32)], update - 1)
        gradient /= max(np.linalg.norm(gradient), 1)
        mean, square = 0.9 * mean + 0.1 * gradient, 0.999 * square + 0.001 * gradient**2
        step = mean / (1 - 0.9**update) / np.sqrt(square / (1 - 0.999**update))
        expected -= 0.1 * rate_factor * step
        np.testing.assert_allclose(variable, expected, atol=1e-4)
