import numpy as np
import pytest
import tensorflow as tf

from offline_rep.nn.layers import StateActionMlp, make_mlp
from offline_rep.nn.rng import seed_initializers
from offline_rep.targets import TargetNetwork, TargetUpdate


def make_inputs(sample_shape=()):
    generator = np.random.default_rng(0)
    return tuple(
        tf.constant(generator.normal(size=shape), tf.float32)
        for shape in [(5, 6), (*sample_shape, 5, 2)]
    )


def randomize_weights(layer):
    generator = np.random.default_rng(1)
    layer.set_weights([generator.normal(size=weight.shape) for weight in layer.get_weights()])


@pytest.mark.parametrize("hidden", [(), (8,), (8, 7)])
def test_state_action_mlp_has_initial_weights_of_plain_mlp(hidden):
    with seed_initializers(0):
        layer = StateActionMlp(6, 2, hidden, 3)
    with seed_initializers(0):
        plain_mlp = make_mlp(8, hidden, 3)
    for actual, expected in zip(layer.get_weights(), plain_mlp.get_weights(), strict=True):
        np.testing.assert_array_equal(actual, expected)


@pytest.mark.parametrize("sample_shape", [(), (4,), (4, 3)])
@pytest.mark.parametrize("hidden", [(), (8, 7)])
def test_state_action_mlp_matches_plain_mlp_on_concatenated_inputs(hidden, sample_shape):
    layer, plain_mlp = StateActionMlp(6, 2, hidden, 3), make_mlp(8, hidden, 3)
    randomize_weights(plain_mlp)
    layer.set_weights(plain_mlp.get_weights())
    features, actions = make_inputs(sample_shape)
    inputs = np.concatenate([np.broadcast_to(features, (*sample_shape, 5, 6)), actions], axis=-1)
    expected = plain_mlp(inputs.reshape(-1, 8)).numpy().reshape(*sample_shape, 5, 3)
    np.testing.assert_allclose(layer((features, actions)), expected, rtol=1e-4, atol=1e-4)


def test_target_of_state_action_mlp_is_independent_copy():
    layer, inputs = StateActionMlp(6, 2, (8,), 3), make_inputs()
    target = TargetNetwork(layer, TargetUpdate())
    initial_outputs = layer(inputs)
    randomize_weights(layer)
    assert not np.allclose(layer(inputs), initial_outputs)
    np.testing.assert_array_equal(target(inputs), initial_outputs)
    target.hard_update()
    np.testing.assert_array_equal(target(inputs), layer(inputs))
