import numpy as np
import pytest
import tensorflow as tf

from offline_rep.agent.agent import Agent
from offline_rep.agent.view_encoder import BatchKey, ViewEncoder, ViewRequest
from offline_rep.nn.method import SHARED_ENCODER, Loss, View
from offline_rep.nn.rng import RandomStream
from offline_rep.utils.errors import InputError
from tests.support.agents import make_random_dataset, make_small_agent, sample_batch

IMAGE_DATASET = make_random_dataset(shape=(12, 12, 3))


def encode_views(agent, batch, views_by_method, frozen=(), batch_name=""):
    """Returns each method's features."""
    requests = {
        name: ViewRequest(tuple(views), BatchKey(batch_name), SHARED_ENCODER)
        for name, views in views_by_method.items()
    }
    view_encoder = ViewEncoder(agent.encoders, agent.augmentations, agent.sharder)
    return view_encoder.encode_views(batch, requests, frozen, RandomStream(0), True).features


def test_gradients_equal_those_of_summed_loss():
    agent = make_small_agent(IMAGE_DATASET, objective="icm,inverse", augmentations=[])
    batch, encoder = sample_batch(IMAGE_DATASET, agent.window()), agent.encoders["encoder"]
    with tf.GradientTape() as tape:
        total_loss = 0
        for method in (trainer.method for trainer in agent.heads.values()):
            features = {
                view: (encoder.targets[view.target] if view.target else encoder.model)(
                    agent.augmentations.apply_for_evaluation(batch.observation[view.offset])
                )
                for view in method.views
            }
            for term in method.losses(batch, features, RandomStream(0)).values():
                if isinstance(term, Loss):
                    total_loss += method.weight * term.weight * term.mean()
    optimizers = [trainer.optimizer for trainer in (encoder, *agent.heads.values())]
    expected = tape.gradient(total_loss, [optimizer.variables for optimizer in optimizers])

    agent.update_on_batch(batch)
    for optimizer, gradients in zip(optimizers, expected, strict=True):
        # After one step, Adam's first moment is a tenth of the gradient.
        means = [value for name, value in optimizer.state.items() if name.endswith("/mean")]
        for mean, gradient in zip(means, gradients, strict=True):
            np.testing.assert_allclose(10 * mean, gradient, rtol=1e-3, atol=1e-6)


def test_distinct_views_are_encoded_once():
    def count_convolutions(objective, **options):
        agent = Agent(  # With XLA, the batch is not sharded.
            IMAGE_DATASET.spec, "cql", objective, "impala_small", jit_compile=True, **options
        )
        batch = sample_batch(IMAGE_DATASET, agent.window())
        graph = agent.update_on_batch.get_concrete_function(batch).graph
        types = [operation.type for operation in graph.get_operations()]
        return types.count("Conv2D"), types.count("Conv2DBackpropFilter")

    # The encoder has nine convolutions. CQL already encodes the next observation with the online
    # and target weights, so ICM adds only that observation's backward pass.
    forward_count, backward_count = count_convolutions("none")
    assert backward_count == 9
    assert count_convolutions("icm") == (forward_count, 18)
    assert count_convolutions("none", num_augmentations=2) == (2 * forward_count, 18)


def test_crop_index_selects_augmentation():
    agent = make_small_agent(IMAGE_DATASET)
    batch = sample_batch(IMAGE_DATASET, agent.window())
    crop0, crop1 = View(crop=0), View(crop=1)
    features = encode_views(agent, batch, {"a": [crop0], "b": [crop0, crop1]})
    np.testing.assert_array_equal(features["a"][crop0], features["b"][crop0])
    assert not np.allclose(features["b"][crop0], features["b"][crop1])


def test_stored_features_require_frozen_encoder():
    agent = make_small_agent(IMAGE_DATASET)
    stored = tf.reshape(tf.range(32.0), (16, 2))
    batch = sample_batch(IMAGE_DATASET, agent.window())._replace(
        observation={}, features={0: {SHARED_ENCODER: stored}}
    )
    features = encode_views(agent, batch, {"a": [View()]}, frozen=[SHARED_ENCODER])
    np.testing.assert_array_equal(features["a"][View()], stored)
    with pytest.raises(InputError, match="stored features cannot train"):
        encode_views(agent, batch, {"a": [View()]})


def test_missing_offset_or_auxiliary_batch_is_rejected():
    agent = make_small_agent(IMAGE_DATASET)
    batch = sample_batch(IMAGE_DATASET, agent.window())
    with pytest.raises(InputError, match="needs offset 5"):
        encode_views(agent, batch, {"a": [View(offset=5)]})
    with pytest.raises(InputError, match=r"pse .* sample_batches"):
        encode_views(agent, batch, {"pse": [View()]}, batch_name="pse")
