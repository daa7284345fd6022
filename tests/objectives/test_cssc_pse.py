"""The objectives that compare frames by their actions: CSSC and PSE."""

import gin
import numpy as np
import pytest
import tensorflow as tf

from offline_rep.agent.head_trainer import HeadTrainer
from offline_rep.core.batch import SequenceSpec
from offline_rep.core.episode import Episode
from offline_rep.core.sampling_strategies import PADDING
from offline_rep.data.dataset import Dataset
from offline_rep.data.sampler import gather_sequences
from offline_rep.nn.method import MethodSpec, View
from offline_rep.nn.optimizer import Adam
from offline_rep.nn.rng import RandomStream
from offline_rep.objectives import OBJECTIVES
from tests.support.agents import (
    SPACES,
    apply_numpy_mlp,
    make_method_inputs,
    make_random_dataset,
    make_small_agent,
    train_agent,
)


@pytest.fixture(autouse=True)
def small_heads():
    gin.parse_config("pse.hidden = (32,)\npse.embedding_size = 8\npse.segment_length = 4")


def compute_metrics_and_gradient(method, batch, features):
    """Returns the metrics, and the gradient for the features of the first frame."""
    metrics, _, feature_gradients = HeadTrainer("method", method, Adam()).compute_gradients(
        batch, features, RandomStream(0)
    )
    return metrics, feature_gradients[View()].numpy()


def compute_cosine(first, second):
    return first @ second / np.linalg.norm(first) / np.linalg.norm(second)


def compute_action_differences(space, first, second):
    """Returns the continuous distances, scaled to [0, 2], and the discrete mismatches."""
    difference, num_continuous = np.abs(first - second), space.num_continuous
    continuous = 2 * difference[..., :num_continuous] / np.subtract(space.high, space.low)
    return continuous, difference[..., num_continuous:] > 0


@pytest.mark.parametrize("num_steps", [1, 2])
@pytest.mark.parametrize("space_name", SPACES)
def test_cssc_matches_numpy(space_name, num_steps):
    setup = MethodSpec(SPACES[space_name], feature_size=6)
    cssc = OBJECTIVES["cssc"](setup, temperature=0.5, num_steps=num_steps)
    batch, features = make_method_inputs(cssc, setup, batch_size=24)
    action, rows = batch.action.numpy(), features[View()].numpy()
    valid = np.flatnonzero(batch.valid[:, -1])
    expected_rows = []
    for anchor in valid:
        others = valid[valid != anchor]
        continuous, discrete = compute_action_differences(
            SPACES[space_name], action[anchor], action[others]
        )
        is_candidate, distance = ~discrete.any(axis=(1, 2)), continuous.sum(axis=(1, 2))
        if is_candidate.any():
            positive = is_candidate & (distance == distance[is_candidate].min())
            scores = np.exp([compute_cosine(rows[anchor], rows[other]) / 0.5 for other in others])
            loss = -np.log(scores / scores.sum())[positive].mean()
            expected_rows.append((0.1 * loss, positive[scores.argmax()], positive.mean()))
    metrics, gradient = compute_metrics_and_gradient(cssc, batch, features)
    actual = [metrics[name] for name in ("loss", "accuracy", "chance")]
    np.testing.assert_allclose(actual, np.mean(expected_rows, axis=0), rtol=1e-4)
    np.testing.assert_array_equal(np.flatnonzero(gradient.any(axis=1)), valid)


def compute_policy_distances(space, first, second, discount):
    distance = np.zeros((len(first), len(second)))
    for i, j in reversed(list(np.ndindex(distance.shape))):
        next_distance = distance[min(i + 1, len(first) - 1), min(j + 1, len(second) - 1)]
        cost = np.concatenate(compute_action_differences(space, first[i], second[j])).mean()
        distance[i, j] = cost + discount * next_distance
    return distance


@pytest.mark.parametrize("scale", [0.02, 2.0])
@pytest.mark.parametrize("space_name", SPACES)
def test_pse_matches_numpy(space_name, scale):
    setup = MethodSpec(SPACES[space_name], feature_size=6)
    pse = OBJECTIVES["pse"](setup, discount=0.5, distance_scale=scale)
    batch, features = make_method_inputs(pse, setup, batch_size=64)
    action = batch.action.numpy()[:, 0]
    embedding = apply_numpy_mlp(pse.projection, features[View()])
    valid = batch.valid.numpy()[:, 0] > 0
    assert not valid.all()
    segments = [rows[valid[rows]] for rows in np.arange(64).reshape(-1, 4)]
    expected_rows = []
    for index, segment in enumerate(segments):
        paired_segment = segments[index ^ 1]
        distances = compute_policy_distances(
            SPACES[space_name], action[segment], action[paired_segment], 0.5
        )
        for anchor, distance in zip(segment, distances, strict=True):
            scores = np.exp(
                [compute_cosine(embedding[anchor], embedding[row]) / 0.5 for row in paired_segment]
            )
            similarity, nearest = np.exp(-distance / scale), distance.argmin()
            positive = similarity[nearest] * scores[nearest]
            negatives = np.delete((1 - similarity) * scores, nearest).sum()
            loss = -np.log(positive / (positive + negatives))
            expected_rows.append((loss, scores.argmax() == nearest, 1 / len(paired_segment)))
    metrics, gradient = compute_metrics_and_gradient(pse, batch, features)
    actual = [metrics[name] for name in ("loss", "accuracy", "chance")]
    np.testing.assert_allclose(actual, np.mean(expected_rows, axis=0), rtol=1e-4)
    assert gradient[valid].any()
    assert not gradient[~valid].any()


@pytest.mark.parametrize("name", ["cssc", "pse"])
def test_fully_masked_batch_gives_zero_metrics_and_gradient(name):
    setup = MethodSpec(SPACES["hybrid"], feature_size=6)
    method = OBJECTIVES[name](setup)
    batch = gather_sequences(
        make_random_dataset(SPACES["hybrid"]), np.full(16, PADDING), SequenceSpec(1, ())
    )
    results = compute_metrics_and_gradient(
        method, tf.nest.map_structure(tf.constant, batch), {View(): tf.ones((16, 6))}
    )
    assert not any(np.any(value) for value in tf.nest.flatten(results))


def test_zero_features_give_bounded_gradients():
    setup = MethodSpec(SPACES["discrete"], feature_size=6)
    cssc = OBJECTIVES["cssc"](setup)
    batch, features = make_method_inputs(cssc, setup)
    is_nonzero = np.arange(16)[:, None] > 0
    _, gradient = compute_metrics_and_gradient(cssc, batch, {View(): features[View()] * is_nonzero})
    assert 0 < np.abs(gradient).max() < 1e3


@pytest.mark.parametrize("name", ["cssc", "pse"])
def test_features_cluster_by_action_on_unseen_levels(name):
    """A weak feature determines the action, and each level adds a strong constant distractor."""
    generator = np.random.default_rng(0)

    def make_frames(phase):
        distractor = np.tile(generator.normal(0, 2, 4), (len(phase), 1))
        return np.hstack([0.5 * np.eye(4)[phase], distractor]).astype(np.float32)

    phases = [(np.arange(40) + level) % 4 for level in range(60)]
    episodes = [
        Episode({"observation": make_frames(phase)}, phase[:, None], np.zeros(40), True, level)
        for level, phase in enumerate(phases)
    ]
    dataset = Dataset.from_episodes(episodes, SPACES["discrete"])
    agent = make_small_agent(dataset, learner="bc", objective=name, optimizer=Adam(1e-2))
    unseen_frames = np.concatenate([make_frames(np.arange(4)) for _ in range(30)])

    def compute_nearest_neighbor_accuracy():
        features = tf.math.l2_normalize(agent.encode(unseen_frames), 1).numpy()
        nearest = (features @ features.T - 9 * np.eye(120)).argmax(axis=1)
        return np.mean(nearest % 4 == np.arange(120) % 4)

    assert compute_nearest_neighbor_accuracy() < 0.25
    history = train_agent(agent, dataset, 400, 64, "encoder")
    assert history[f"{name}/accuracy"][-20:].mean() > 0.8
    assert compute_nearest_neighbor_accuracy() > 0.8


@pytest.mark.slow
@pytest.mark.parametrize("space_name", ["discrete", "continuous", "hybrid"])
def test_xla_matches_uncompiled_graph(space_name):
    dataset = make_random_dataset(SPACES[space_name])
    agents = [
        make_small_agent(dataset, learner="bc", objective="cssc,pse", jit_compile=jit_compile)
        for jit_compile in (False, True)
    ]
    uncompiled, compiled = (train_agent(agent, dataset, 3, 32, "encoder") for agent in agents)
    for name in ("cssc/loss", "pse/loss", "encoder/encoder_grad_norm"):
        np.testing.assert_allclose(compiled[name], uncompiled[name], rtol=1e-3)
