"""Small random data and agents that many tests share."""

import gin
import numpy as np
import tensorflow as tf

from offline_rep.agent.agent import Agent
from offline_rep.agent.head_trainer import HeadTrainer
from offline_rep.core.batch import SequenceSpec
from offline_rep.core.episode import Episode
from offline_rep.core.specs import ActionSpace
from offline_rep.data.dataset import Dataset
from offline_rep.data.prefetch import sample_batches
from offline_rep.data.sampler import Sampler
from offline_rep.nn.optimizer import Adam

SPACES = {
    "discrete": ActionSpace.discrete(4),
    "branched": ActionSpace.discrete(3, 2),
    "continuous": ActionSpace.continuous([-1, 0], [1, 4]),
    "hybrid": ActionSpace(branches=(3,), low=(-2.0,), high=(2.0,)),
}


def make_random_episodes(space=SPACES["discrete"], shape=(5,), count=12, max_length=9, seed=0):
    """Covers the edge cases: a single step, terminated or not, with and without a final frame."""
    generator = np.random.default_rng(seed)
    episodes = []
    for index in range(count):
        length = 1 if index == 1 else int(generator.integers(1, max_length + 1))
        frames_shape = (length + (index % 3 != 2), *shape)
        if len(shape) == 3:
            frames = generator.integers(256, size=frames_shape, dtype=np.uint8)
        else:
            frames = generator.normal(size=frames_shape).astype(np.float32)
        rewards = generator.normal(size=length).astype(np.float32)
        actions = space.sample(generator, length)
        episodes.append(
            Episode({"observation": frames}, actions, rewards, index % 2 == 0, 10 * (index % 4))
        )
    return episodes


def make_random_dataset(space=SPACES["discrete"], **options):
    return Dataset.from_episodes(make_random_episodes(space, **options), space)


def make_small_agent(dataset, encoder="mlp", **options):
    gin.bind_parameter("encoder.mlp.hidden", (16,))
    return Agent(dataset.spec, encoder=encoder, **options)


def sample_batch(dataset, sequence_spec, batch_size=16, seed=0, annotations=None):
    batch = Sampler(dataset, sequence_spec, batch_size, seed, annotations)(0)
    return tf.nest.map_structure(tf.constant, batch)


def train_agent(
    agent, dataset, num_updates, batch_size=64, train_target="both", frozen=(), annotations=None
):
    """Trains, and returns each metric's history."""
    batches = sample_batches(
        dataset, agent.window(train_target, frozen), batch_size, annotations=annotations
    )
    history = [agent.update_step(batches, train_target, frozen) for _ in range(num_updates)]
    return {name: np.array([metrics[name] for metrics in history]) for name in history[0]}


def copy_weights(agent):
    return {name: variable.numpy() for name, variable in agent.get_weights().items()}


def find_changed_weights(agent, before):
    """Returns the keys of the weights that differ from `before`, a result of `copy_weights`."""
    return {
        name
        for name, value in copy_weights(agent).items()
        if not np.array_equal(value, before[name])
    }


def make_method_inputs(method, setup, batch_size=16, seed=0):
    """Randomises the method's weights, and returns a batch and random features for its `losses`.

    New heads have outputs near zero and equal their target networks, which would hide errors.
    """
    generator = np.random.default_rng(seed)
    for weight in HeadTrainer("method", method, Adam()).weights.values():
        if weight.trainable:
            scale = 1 / np.sqrt(weight.shape[0]) if weight.shape.rank > 1 else 0.3
            weight.assign(generator.normal(0, scale, weight.shape).astype(np.float32))
    length = max(method.num_steps, *(view.offset for view in method.views))
    sampling = {"sampling": method.sampling} if getattr(method, "sampling", None) else {}
    batch = sample_batch(
        make_random_dataset(setup.action_space),
        SequenceSpec(length, (), **sampling),
        batch_size,
        seed,
    )
    shape = (len(batch.level), setup.feature_size)
    return batch, {
        view: tf.constant(generator.normal(size=shape), tf.float32) for view in method.views
    }


def apply_numpy_mlp(model, inputs):
    """Applies the weights of `model`, a ReLU MLP, to `inputs` in float64."""
    weights = model.get_weights()
    values = np.asarray(inputs, np.float64)
    for index in range(0, len(weights), 2):
        values = (np.maximum(values, 0) if index else values) @ weights[index] + weights[index + 1]
    return values


def compute_masked_mean(values, mask):
    return np.sum(np.asarray(values) * np.asarray(mask)) / max(np.sum(mask), 1)
