import numpy as np
import pytest
import tensorflow as tf
from scipy import special

from offline_rep.agent.head_trainer import HeadTrainer
from offline_rep.learners import LEARNERS
from offline_rep.learners.base import DEMONSTRATIONS
from offline_rep.learners.common.recurrent_core import RecurrentCore
from offline_rep.nn.method import MethodSpec, View
from offline_rep.nn.optimizer import Adam
from offline_rep.nn.rng import RandomStream
from tests.support.agents import SPACES, apply_numpy_mlp, make_method_inputs


def compute_gradients(ppo, batch, features):
    """Returns the metrics, the weights' gradients and the features' gradients."""
    return HeadTrainer("ppo", ppo, Adam()).compute_gradients(batch, features, RandomStream(0))


def test_ppo_terms_match_numpy_and_train_all_heads():
    setup = MethodSpec(SPACES["discrete"], feature_size=6)
    ppo = LEARNERS["ppo"](setup, clip_range=0.2, value_clip_range=0.3)
    batch, features = make_method_inputs(ppo, setup, batch_size=64)
    log_probs = special.log_softmax(apply_numpy_mlp(ppo.policy.network, features[View()]), axis=1)
    log_prob = log_probs[np.arange(64), batch.action.numpy()[:, 0, 0].astype(int)]
    value = apply_numpy_mlp(ppo.value, features[View()])[:, 0]
    noise = np.random.default_rng(1).normal(0, 0.4, (3, 64))
    old_log_prob, old_value, raw_advantage = log_prob + noise[0], value + noise[1], noise[2] + 0.1
    annotations = {"log_prob": old_log_prob, "value": old_value, "advantage": raw_advantage}
    batch = batch._replace(
        annotations={key: tf.constant(column, tf.float32) for key, column in annotations.items()}
    )
    metrics, gradients, feature_gradients = compute_gradients(ppo, batch, features)

    ratio = np.exp(log_prob) / np.exp(old_log_prob)
    advantage = (raw_advantage - raw_advantage.mean()) / raw_advantage.std()
    returns = old_value + raw_advantage
    clipped_value = value.clip(old_value - 0.3, old_value + 0.3)
    expected = {
        "policy_loss": -np.minimum(ratio * advantage, ratio.clip(0.8, 1.2) * advantage),
        "value_loss": np.maximum((value - returns) ** 2, (clipped_value - returns) ** 2) / 2,
        "entropy": special.entr(np.exp(log_probs)).sum(axis=1),
        "approximate_kl": ratio - 1 - np.log(ratio),
        "clip_fraction": np.abs(ratio - 1) > 0.2,
    }
    expected["loss"] = (
        expected["policy_loss"] + 0.5 * expected["value_loss"] - 0.01 * expected["entropy"]
    )
    assert 0.2 < expected["clip_fraction"].mean() < 0.8
    assert {name: float(metric) for name, metric in metrics.items()} == pytest.approx(
        {name: values.mean() for name, values in expected.items()}, rel=1e-4
    )
    assert all(np.any(gradient) for gradient in (*gradients.values(), feature_gradients[View()]))


def test_cloning_loss_and_demonstration_gradient_match_numpy():
    setup = MethodSpec(SPACES["discrete"], feature_size=6)
    ppo = LEARNERS["ppo"](setup, cloning_weight=3.0, normalize_advantages=False)
    batch, features = make_method_inputs(ppo, setup)
    demonstrations, view = batch._replace(action=batch.action[::-1]), View(batch=DEMONSTRATIONS)
    annotations = {"log_prob": -tf.ones(16), "value": tf.zeros(16), "advantage": tf.ones(16)}
    batch = batch._replace(
        annotations=annotations, auxiliary_batches={DEMONSTRATIONS: demonstrations}
    )
    metrics, _, feature_gradients = compute_gradients(ppo, batch, features)

    def compute_probabilities_and_one_hots(batch, features):
        log_probs = special.log_softmax(apply_numpy_mlp(ppo.policy.network, features), axis=1)
        return np.exp(log_probs), np.eye(4)[batch.action.numpy()[:, 0, 0].astype(int)]

    probabilities, one_hots = compute_probabilities_and_one_hots(demonstrations, features[view])
    assert float(metrics["cloning_loss"]) == pytest.approx(
        -np.log(probabilities[one_hots > 0]).mean(), rel=1e-4
    )
    kernel = ppo.policy.network.get_weights()[0]
    np.testing.assert_allclose(
        feature_gradients[view], 3 * (probabilities - one_hots) @ kernel.T / 16, atol=1e-6
    )
    probabilities, one_hots = compute_probabilities_and_one_hots(batch, features[View()])
    ratio = probabilities[one_hots > 0] * np.e
    assert float(metrics["policy_loss"]) == pytest.approx(-np.minimum(ratio, 1.2).mean(), rel=1e-4)


@pytest.mark.parametrize("jit_compile", [False, True])
def test_unrolled_states_match_numpy_and_gradient_stops_at_episode_start(jit_compile):
    core = RecurrentCore(MethodSpec(SPACES["discrete"], feature_size=6), hidden_size=5)
    generator = np.random.default_rng(0)
    features, recurrent_states = (
        generator.normal(size=(8, size)).astype(np.float32) for size in (6, 9)
    )
    # Two sequences of four steps. An episode starts in the middle of the second.
    is_first = np.arange(8) == 6
    core.cell.bias.assign(generator.normal(size=(2, 15)))

    @tf.function(jit_compile=jit_compile, autograph=False)
    def unroll_with_gradient(inputs):
        states = core.unroll_sequence(
            inputs, tf.constant(recurrent_states), tf.constant(is_first), 4
        )
        return states, tf.gradients(states[3] + states[7], inputs)[0]

    states, gradient = unroll_with_gradient(features)
    kernel, recurrent_kernel, bias = core.cell.get_weights()
    for row in range(8):
        if row % 4 == 0 or is_first[row]:
            state = recurrent_states[row, :5] * ~is_first[row]
        inputs = np.append(features[row], recurrent_states[row, 5:])
        input_terms = np.split(inputs @ kernel + bias[0], 3)
        state_terms = np.split(state @ recurrent_kernel + bias[1], 3)
        update_gate = special.expit(input_terms[0] + state_terms[0])
        reset_gate = special.expit(input_terms[1] + state_terms[1])
        candidate = np.tanh(input_terms[2] + reset_gate * state_terms[2])
        state = update_gate * state + (1 - update_gate) * candidate
        np.testing.assert_allclose(states[row], state, atol=1e-5)
    assert np.any(gradient, axis=1).tolist() == [True] * 4 + [False] * 2 + [True] * 2
