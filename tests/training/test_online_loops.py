import collections

import gin
import more_itertools
import numpy as np
import pytest

import tests.support.toy_environments  # noqa: F401
from offline_rep import OBJECTIVES, configure
from offline_rep.training.online.reward_scaler import RewardScaler
from offline_rep.training.state import TrainingState
from tests.support.agents import copy_weights, find_changed_weights
from tests.support.online import LEARNER_OPTIONS, make_trainer


def make_loop(run_directory, learner="ppo", **options):
    return make_trainer(run_directory, learner, **options).make_loop(TrainingState())


def record_updates(loop, iteration_count=1):
    """Returns the batch and `train_target` of each update, and applies none of them."""
    updates = []
    loop.agent.update_on_batch = lambda batch, train_target: updates.append((batch, train_target))
    for _ in range(iteration_count):
        more_itertools.consume(loop.run_iteration())
    return updates


def amplify_policy(agent):
    """Makes any difference in the policy's input visible in its KL divergence."""
    for weight in agent.learner.policy.network.weights:
        weight.assign(100 * weight)


def test_rollout_has_no_reset_steps_and_bootstraps_unless_terminated(tmp_path):
    loop = make_loop(tmp_path, env="gym/Clock-v0", num_envs=16, rollout_length=20)
    rollout = loop.collect_rollout()
    dataset, _ = loop.collector.replay_buffer.to_dataset()
    assert len(dataset.steps) == 320 and dataset.steps.reward.all()
    features = loop.agent.encode(np.float32([[0], [1], [2], [3]]))
    values = loop.agent.learner.value(features).numpy()[:, 0]
    expected = []
    for episode in map(dataset.get_episode, range(len(dataset.steps.length))):
        assert episode.observations["observation"].ravel().tolist() == [*range(len(episode) + 1)]
        assert episode.terminated == episode.actions[-1, 0]
        expected += [*values[1 : len(episode)], 0 if episode.terminated else values[len(episode)]]
    assert values[3] in expected and values[3]  # Some episode reached the time limit.
    np.testing.assert_allclose(rollout["next_value"].ravel(), expected, atol=1e-6)


@pytest.mark.parametrize(
    ("env", "encoder"), [("gym/CartPole-v1", "mlp"), ("procgen/fruitbot", "impala_small")]
)
def test_replay_buffer_omits_envpool_reset_steps(env, encoder, tmp_path):
    trainer = make_trainer(tmp_path, env=env, encoder=encoder, num_envs=2, rollout_length=300)
    collector = trainer.make_loop(TrainingState()).collector
    more_itertools.consume(collector.collect(300, first_step=0))
    dataset, _ = collector.replay_buffer.to_dataset()
    assert len(dataset.steps) == 600 and dataset.steps.terminated.sum() > 2
    for episode in map(dataset.get_episode, range(len(dataset.steps.length))):
        first_frame = episode.observations["observation"][0]
        if "gym" in env:  # Every real step has a reward, and initial states are near zero.
            assert episode.rewards.all() and np.abs(first_frame).max() <= 0.05
        else:
            time_step = trainer.environment.make_vector_env([episode.level]).reset(np.arange(1))
            assert np.array_equal(first_frame, time_step.observation["observation"][0])


@pytest.mark.parametrize("binding", ["Agent.frame_stack = 3", "ppo.recurrent_size = 8"])
def test_ppo_update_reproduces_the_rollout_policy(binding, tmp_path):
    configure(gin_params=[binding, "adam.learning_rate = 0.0"])
    loop = make_loop(tmp_path, rollout_length=16)
    amplify_policy(loop.agent)
    divergences = [
        metrics["ppo/approximate_kl"] for _ in range(4) for metrics in loop.run_iteration()
    ]
    assert np.abs(divergences).max() < 1e-6


def test_augmentations_apply_to_objectives_but_not_to_ppo(tmp_path):
    configure(
        gin_params=["adam.learning_rate = 0.0", "Agent.augmentations = [@flip(), @image_aug()]"]
    )
    loop = make_loop(tmp_path, env="procgen/maze", encoder="impala_small", objective="curl")
    amplify_policy(loop.agent)
    metrics = next(loop.run_iteration())
    assert abs(metrics["ppo/approximate_kl"]) < 1e-6 < metrics["curl/contrastive_loss"]


def test_reward_scaler_divides_by_the_rms_of_per_episode_returns():
    rewards, done = np.float32([[1, 2, 300]]), np.array([[False, True, False]])
    square_sums = np.cumsum(np.square([1, 1, 0.5 * 1 + 2, 300]))
    expected = rewards / np.sqrt(square_sums[1:] / [2, 3, 4])
    scaler = RewardScaler(num_envs=1, discount=0.5, moments=(1.0, 1.0))
    np.testing.assert_allclose(scaler(rewards, done), expected, rtol=1e-6)
    assert scaler.moments == (4, square_sums[-1])


def test_reward_scaling_continues_from_the_training_state(tmp_path):
    state = TrainingState(return_moments=(1000.0, 5000.0))
    record_updates(make_trainer(tmp_path).make_loop(state))
    count, square_sum = state.return_moments
    assert count == 1000 + state.step_count == 1032 and square_sum > 5000


def test_curiosity_bonus_is_the_clipped_forward_error(tmp_path):
    def collect_first_batch(bonus_weight, sampling):
        configure(gin_params=[f"icm.bonus_weight = {bonus_weight}", "ppo.gae_lambda = 0.0"])
        gin.parse_config(f"Agent.objective_sampling = {sampling}")
        loop = make_loop(tmp_path, objective="icm", scale_rewards=False)
        return loop.agent, record_updates(loop)[0][0]

    _, batch = collect_first_batch(0.0, None)
    agent, bonus_batch = collect_first_batch(2000.0, "@uniform()")
    features, next_features = (agent.encode(batch.observation[offset]).numpy() for offset in (0, 1))
    inputs = np.hstack([features, np.eye(2)[batch.action[:, 0, 0].astype(int)]])
    predictions = agent.objectives["icm"].forward(inputs).numpy()
    error = np.mean((predictions - next_features) ** 2, axis=1) / 2
    bonus = bonus_batch.annotations["advantage"] - batch.annotations["advantage"]
    assert bonus.min() < 0.9
    np.testing.assert_allclose(bonus, np.minimum(2000 * error, 1), atol=1e-4)


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, {"both": 80}),
        ({"objective_ratio": 0.25}, {"both": 20, "rl": 60}),
        ({"objective_ratio": 3.0}, {"both": 80, "encoder": 160}),
        ({"objective_decay": "linear"}, {"both": 44, "rl": 36}),
    ],
)
def test_objective_update_count_matches_ratio_and_decay(options, expected, tmp_path):
    loop = make_loop(tmp_path, "dqn", objective="inverse", num_steps=320, **options)
    counts = collections.Counter(train_target for _, train_target in record_updates(loop, 10))
    assert dict(counts) == pytest.approx(expected, abs=1)


@pytest.mark.parametrize(
    ("sampling", "is_separate"), [("None", False), ("@uniform()", True), ("@prioritized()", True)]
)
def test_objective_sampling_adds_an_auxiliary_batch(sampling, is_separate, tmp_path):
    gin.parse_config(f"Agent.objective_sampling = {sampling}")
    (batch, _), *_ = record_updates(make_loop(tmp_path, objective="atc"))
    assert bool(batch.auxiliary_batches) == is_separate
    assert (3 not in batch.observation) == is_separate  # Only ATC reads offset 3.


def test_encoder_is_unchanged_without_learner_trains_encoder(tmp_path):
    gin.parse_config("Agent.learner_trains_encoder = False")
    loop = make_loop(tmp_path, objective="atc", objective_ratio=0.0)
    initial_weights = copy_weights(loop.agent)
    more_itertools.consume(loop.run_iteration())
    changed_names = find_changed_weights(loop.agent, initial_weights)
    assert {name.split("/")[1] for name in changed_names} == {"ppo"}


@pytest.mark.slow
@pytest.mark.parametrize("objective", OBJECTIVES.list_names())
@pytest.mark.parametrize("learner", LEARNER_OPTIONS)
def test_objective_trains_with_online_learner(learner, objective, tmp_path):
    loop = make_loop(tmp_path, learner, objective=objective)
    initial_weights = copy_weights(loop.agent)
    metrics = next(loop.run_iteration())
    assert np.isfinite([metrics[f"{objective}/loss"], metrics[f"{learner}/loss"]]).all()
    changed_names = find_changed_weights(loop.agent, initial_weights)
    assert any(name.startswith("encoders/encoder/") for name in changed_names)
