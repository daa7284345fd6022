import subprocess
import sys
from unittest import mock

import numpy as np
import pytest
import tensorflow as tf

from offline_rep import Agent, InputError, configure
from offline_rep.agent import sharding
from tests.support.agents import copy_weights, make_random_dataset, sample_batch, train_agent

IMAGE_DATASET = make_random_dataset(shape=(16, 16, 3), count=30)
ODD_BATCH_SIZE = 13  # It gives shards of unequal sizes.


def make_contrastive_agent(**options):
    # A large epsilon keeps Adam's step proportional to the gradient, so that its scale is tested.
    configure(gin_params=["adam.epsilon = 1.0", "adam.learning_rate = 0.1"])
    return Agent(IMAGE_DATASET.spec, "cql", "atc,cssc", "impala_small", **options)


def count_training_shards(agent):
    images = {"observation": tf.zeros((ODD_BATCH_SIZE, 16, 16, 3))}
    return agent.sharder.count_shards(agent.encoders["encoder"].model, images, training=True)


def assert_updates_match_unsharded_agent(agent):
    reference = make_contrastive_agent()
    initial_weights = copy_weights(reference)
    with mock.patch.multiple(sharding, MIN_SHARDS=1, MAX_SHARDS=1):
        assert count_training_shards(reference) == 1
        expected_metrics = train_agent(reference, IMAGE_DATASET, 2, ODD_BATCH_SIZE)
    actual_metrics = train_agent(agent, IMAGE_DATASET, 2, ODD_BATCH_SIZE)

    for name, expected in expected_metrics.items():
        actual = actual_metrics[name]
        np.testing.assert_allclose(actual, expected, rtol=1e-3, atol=1e-6, err_msg=name)
    actual_weights = copy_weights(agent)
    for name, weight in copy_weights(reference).items():
        expected_change = weight - initial_weights[name]
        error = np.abs(actual_weights[name] - initial_weights[name] - expected_change).max()
        assert error <= 1e-2 * np.abs(expected_change).max() + 1e-7, name


def check_two_devices():
    """Runs in the subprocess of `test_two_devices_match_one_device`."""
    agent = make_contrastive_agent(num_devices=2)
    assert_updates_match_unsharded_agent(agent)

    batch = sample_batch(IMAGE_DATASET, agent.window(), ODD_BATCH_SIZE)
    operations = agent.update_on_batch.get_concrete_function(batch).graph.get_operations()
    for operation_type in ("Conv2D", "Conv2DBackpropFilter"):
        devices = [op.device[-5:] for op in operations if op.type == operation_type]
        assert devices.count("CPU:0") == devices.count("CPU:1") > 0

    configure(gin_params=["inputs.normalize = True"])
    with pytest.raises(InputError, match="batch statistics"):
        Agent(IMAGE_DATASET.spec, encoder="mlp", num_devices=2)


@pytest.mark.slow
def test_two_devices_match_one_device():
    program = (  # Logical devices must be configured before TensorFlow runs any operation.
        "import tensorflow as tf; config = tf.config;"
        "config.set_logical_device_configuration("
        "config.list_physical_devices('CPU')[0], [config.LogicalDeviceConfiguration()] * 2);"
        f"from {__name__} import check_two_devices; check_two_devices()"
    )
    process = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert process.returncode == 0, process.stderr


def test_num_devices_above_available_count_is_rejected():
    with pytest.raises(InputError, match="num_devices is 64"):
        Agent(make_random_dataset().spec, encoder="mlp", num_devices=64)


def test_cpu_shards_match_unsharded_update(monkeypatch):
    monkeypatch.setattr(sharding, "SHARD_ACTIVATIONS", 15_000)
    agent = make_contrastive_agent()
    assert count_training_shards(agent) >= 4
    assert_updates_match_unsharded_agent(agent)


def test_features_do_not_depend_on_batch_size():
    agent = Agent(IMAGE_DATASET.spec, encoder="impala_small")
    frames = IMAGE_DATASET.frames["observation"][:7]
    expected = agent.encode(frames)
    for size in (3, 1, 2):
        np.testing.assert_allclose(agent.encode(frames[:size]), expected[:size], atol=1e-5)


def test_mixed_precision_approximates_float32_and_keeps_float32_weights():
    def compute_scaled_gradient(agent):
        train_agent(agent, IMAGE_DATASET, 1)  # Adam's first moment is then a tenth of the gradient.
        state = agent.encoders["encoder"].optimizer.state
        return np.hstack([np.ravel(state[name]) for name in state if "mean" in name])

    float32_agent = Agent(IMAGE_DATASET.spec, "bc", encoder="impala_small")
    configure(gin_params=["inputs.mixed_precision = True"])
    mixed_agent = Agent(IMAGE_DATASET.spec, "bc", encoder="impala_small")
    frames = IMAGE_DATASET.frames["observation"][:20]
    assert 1e-4 < np.abs(mixed_agent.encode(frames) - float32_agent.encode(frames)).max() < 0.2
    expected, actual = map(compute_scaled_gradient, (float32_agent, mixed_agent))
    assert np.linalg.norm(actual - expected) < 0.3 * np.linalg.norm(expected)
    assert {weight.dtype for weight in mixed_agent.get_weights().values()} == {tf.float32}
