"""GSF's task critics, and their PopArt layers."""

import gin
import numpy as np
import pytest
import tensorflow as tf

from offline_rep.agent.head_trainer import HeadTrainer
from offline_rep.core.batch import SequenceSpec
from offline_rep.core.episode import Episode
from offline_rep.data.dataset import Dataset
from offline_rep.data.sampler import gather_sequences
from offline_rep.nn.method import MethodSpec
from offline_rep.nn.optimizer import Adam
from offline_rep.nn.rng import RandomStream
from offline_rep.objectives.gsf.popart import PopArt
from offline_rep.objectives.gsf.task_critics import TaskCritics
from offline_rep.targets import TargetUpdate
from tests.support.agents import (
    SPACES,
    compute_masked_mean,
    make_method_inputs,
    make_small_agent,
    train_agent,
)
from tests.support.objective_references import encode_actions


def randomize_variables(generator, *variables):
    for variable in variables:
        variable.assign(generator.uniform(-1, 1, variable.shape).astype(np.float32))


def test_popart_tracks_moments_per_level_and_preserves_predictions():
    generator = np.random.default_rng(0)
    popart = PopArt(num_levels=4, input_size=3, output_size=2, rate=0.2, update=TargetUpdate())
    tables = [*popart.layers.weights, *popart.target.model.weights]
    randomize_variables(generator, *tables)
    inputs, levels = tf.constant(generator.normal(size=(4, 2, 3)), tf.float32), tf.range(4)

    def predict_values():
        twins = [popart(inputs, levels, target) for target in (False, True)]
        return [popart.denormalize(values[:, twin], levels) for values in twins for twin in (0, 1)]

    initial_values = predict_values()
    unused_level_weights = [table[3].numpy() for table in tables]
    first_moment, second_moment, updates = np.zeros((4, 2)), np.ones((4, 2)), np.ones(4)
    for _ in range(12):
        level = generator.integers(4, size=6, dtype=np.int32)
        mask = (level != 3) & (generator.random(6) < 0.8)
        targets = (generator.normal(2, 1, (6, 2)) * 10.0 ** (level[:, None] - 1)).astype(np.float32)
        popart.update_statistics(tf.constant(targets), level, tf.constant(mask, tf.float32))
        for index in set(level[mask]):
            updates[index] += 1
            rate, level_targets = max(1 / updates[index], 0.2), targets[mask & (level == index)]
            first_moment[index] += rate * (level_targets.mean(axis=0) - first_moment[index])
            second_moment[index] += rate * ((level_targets**2).mean(axis=0) - second_moment[index])
    np.testing.assert_allclose(popart.mean, first_moment, rtol=1e-4)
    np.testing.assert_allclose(popart.variance, second_moment - first_moment**2, rtol=1e-4)
    np.testing.assert_allclose(predict_values(), initial_values, atol=1e-4)
    np.testing.assert_array_equal([table[3] for table in tables], unused_level_weights)


def test_popart_bounds_outlier_after_constant_targets():
    popart = PopArt(num_levels=2, input_size=1, output_size=1, rate=0.1, update=TargetUpdate())
    update_statistics = tf.function(popart.update_statistics, autograph=False)
    level, mask, rare_targets = tf.range(2), tf.ones(2), tf.constant([[1e4], [1e4]])
    for _ in range(300):
        update_statistics(tf.constant([[0.0], [50.0]]), level, mask)
    np.testing.assert_allclose(popart.normalize([[1e-4], [50.5]], level), 1, rtol=1e-3)
    update_statistics(rare_targets, level, mask)
    np.testing.assert_allclose(popart.normalize(rare_targets, level), np.sqrt(0.9 / 0.1), rtol=1e-3)


def compute_numpy_twins(trunk, layers, popart, inputs, level):
    """Returns denormalised values, [2, B, size], for a trunk with one hidden layer."""
    weights = trunk.get_weights()
    table = layers.get_weights()[0].reshape(4, 2, len(weights[1]) + 1, -1)[level]
    twins = []
    for twin in range(2):
        hidden = np.maximum(inputs @ weights[2 * twin] + weights[2 * twin + 1], 0)
        twins.append((hidden[..., None] * table[:, twin, :-1]).sum(axis=1) + table[:, twin, -1])
    return np.array(twins) * np.sqrt(popart.variance)[level] + popart.mean.numpy()[level]


@pytest.mark.parametrize(
    ("cumulant", "space_name"),
    [
        *(("reward", space_name) for space_name in SPACES),
        ("successor_features", "discrete"),
        ("termination", "continuous"),
        ("action_count", "discrete"),
        ("action_count", "hybrid"),
    ],
)
def test_loss_and_score_match_numpy(cumulant, space_name):
    setup = MethodSpec(SPACES[space_name], feature_size=32, num_levels=4, discount=0.9)
    critics = TaskCritics(setup, cumulant, (6,), 0.01, TargetUpdate())
    tensor_batch, features = make_method_inputs(critics, setup, batch_size=128)
    popart = critics.popart
    randomize_variables(np.random.default_rng(1), popart.mean)
    popart.variance.assign(popart.mean**2 + 0.5)
    batch = tf.nest.map_structure(np.array, tensor_batch)
    inputs = [features[view].numpy() for view in critics.views]
    action, discount = encode_actions(SPACES[space_name], batch.action[:, 0]), batch.discount[:, :1]
    has_next = batch.observed[:, 1]
    if cumulant == "reward":
        inputs[0] = np.hstack([inputs[0], action])
        inputs[1] = np.hstack([inputs[1], encode_actions(SPACES[space_name], batch.action[:, 1])])
        has_next = batch.valid[:, 1]
    mask = (has_next == 1) | (discount[:, 0] == 0)
    assert not mask.all()
    cumulant_values = {
        "reward": batch.reward[:, :1],
        "successor_features": (inputs[-1][:, :16] + inputs[-1][:, 16:32]) * batch.observed[:, 1:2],
        "termination": 1 - discount,
        "action_count": action,
    }[cumulant]
    twins = compute_numpy_twins(critics.trunk, popart.layers, popart, inputs[0], batch.level)
    next_twins = compute_numpy_twins(
        critics.trunk_target.model, popart.target.model, popart, inputs[1], batch.level
    )
    td_target = cumulant_values + 0.9 * discount * next_twins.min(axis=0)

    metrics, gradients, feature_gradients = HeadTrainer(
        "critics", critics, Adam()
    ).compute_gradients(tensor_batch, features, RandomStream(0))
    errors = (twins - td_target) ** 2 / popart.variance.numpy()[batch.level]
    expected = compute_masked_mean(errors.mean(axis=2).sum(axis=0), mask)
    np.testing.assert_allclose(metrics["critic_loss"], expected, rtol=1e-4)
    assert list(feature_gradients) == [critics.current_view]
    assert all(np.any(gradient) for gradient in gradients.values())
    values = twins.min(axis=0)
    score_terms = {"reward": values, "action_count": values * cumulant_values}
    expected_score = score_terms.get(cumulant, np.abs(values)).sum(axis=1)
    score = critics.compute_score(tensor_batch, features[critics.current_view])
    np.testing.assert_allclose(score, expected_score, rtol=1e-4, atol=1e-4)


def test_task_critics_learn_behavior_values_across_reward_scales():
    """Each of three rewards is the action times the level's scale. Some episodes are truncated."""
    generator = np.random.default_rng(0)
    scales, episodes = np.array([0.01, -1, 1000], np.float32), []
    for index in range(600):
        length = 2 if index % 4 == 0 else 3
        action = generator.integers(2, size=(length, 1)).astype(np.float32)
        frames = {"observation": np.eye(4, dtype=np.float32)[: length + 1]}
        reward = action[:, 0] * scales[index % 3]
        episodes.append(Episode(frames, action, reward, length == 3, index % 3))
    dataset = Dataset.from_episodes(episodes, SPACES["discrete"])
    gin.parse_config("gsf.critic_hidden = (32,)\ngsf.target_rate = 0.05\ngsf.popart_rate = 0.05")
    agent = make_small_agent(dataset, objective="gsf", discount=0.8, optimizer=Adam(3e-3))
    train_agent(agent, dataset, 700, 128, "encoder", frozen=("gsf",))

    batch = gather_sequences(dataset, np.arange(200), SequenceSpec())
    features = agent.encode(batch.observation[0], "task_critics")
    score = agent.objectives["gsf"].compute_annotation_inputs(batch, features)["score"]
    future_return = batch.observation[0]["observation"] @ [0.5 * (0.8 + 0.64), 0.5 * 0.8, 0, 0]
    np.testing.assert_allclose(
        score / scales[batch.level], batch.action[:, 0, 0] + future_return, atol=0.2
    )


@pytest.mark.slow
@pytest.mark.parametrize("cumulant", ["termination", "action_count", "successor_features"])
def test_task_critics_learn_discounted_sum_of_cumulant(cumulant):
    """Three steps, with the actions 0, 1 and 1."""
    frames, action = np.eye(4, dtype=np.float32), np.float32([[0], [1], [1]])
    episode = Episode({"observation": frames}, action, np.zeros(3, np.float32), terminated=True)
    dataset = Dataset.from_episodes([episode], SPACES["discrete"])
    gin.parse_config("gsf.critic_hidden = (32,)\ngsf.target_rate = 0.1\ngsf.popart_rate = 0.05")
    gin.bind_parameter("gsf.cumulant", cumulant)
    agent = make_small_agent(
        dataset, learner="bc", objective="gsf", discount=0.8, optimizer=Adam(3e-3)
    )
    train_agent(agent, dataset, 300, 32, "encoder", frozen=("gsf",))

    if cumulant == "successor_features":
        cumulant_values = agent.encode(frames[1:], "random_features").numpy()
    elif cumulant == "termination":
        cumulant_values = [[0], [0], [1]]
    else:
        cumulant_values = np.eye(4)[[0, 1, 1]]
    sums = np.array([[1, 0.8, 0.64], [0, 1, 0.8], [0, 0, 1]]) @ cumulant_values
    expected = sums[[0, 1, 2], [0, 1, 1]] if cumulant == "action_count" else sums.sum(axis=1)
    batch = gather_sequences(dataset, np.arange(3), SequenceSpec())
    features = agent.encode(frames[:3], "task_critics")
    score = agent.objectives["gsf"].compute_annotation_inputs(batch, features)["score"]
    np.testing.assert_allclose(score, expected, rtol=0.05)
