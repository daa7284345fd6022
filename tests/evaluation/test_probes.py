import dataclasses
import json

import numpy as np
import pytest

from offline_rep import InputError, open_dataset, probe, train
from offline_rep.cli.main import main
from offline_rep.data.dataset import Dataset
from offline_rep.evaluation.background_sensitivity import (
    compute_background_sensitivity,
    render_background_variants,
)
from offline_rep.evaluation.linear_probes import fit_linear_probes
from tests.support.agents import SPACES, make_random_episodes

LEVEL_COUNT = 20
DISCOUNT = 0.9


@pytest.fixture(scope="module")
def dataset():
    episodes = [
        dataclasses.replace(episode, level=index % LEVEL_COUNT)
        for index, episode in enumerate(make_random_episodes(SPACES["hybrid"], count=400))
    ]
    return Dataset.from_episodes(episodes, SPACES["hybrid"])


def probe_features(dataset, features):
    return fit_linear_probes(features, dataset, np.arange(len(features)), DISCOUNT)


def test_linear_probes_recover_targets_present_in_features(dataset):
    steps = dataset.steps
    ends = (steps.first_step + steps.length)[steps.episode]
    returns = [
        steps.reward[row:end] @ DISCOUNT ** np.arange(end - row) for row, end in enumerate(ends)
    ]
    action_one_hot = np.eye(3)[steps.action[:, 1].astype(int)]
    level_one_hot = np.eye(LEVEL_COUNT)[steps.level[steps.episode]]
    features = [steps.reward, returns, steps.action[:, 0], action_one_hot, level_one_hot]
    scores = probe_features(dataset, np.column_stack(features))
    assert len(scores) == 5 and min(scores.values()) > 0.99


def test_linear_probes_predict_nothing_from_noise(dataset):
    noise = np.random.default_rng(0).normal(size=(len(dataset.steps), 30))
    scores = probe_features(dataset, noise)
    assert scores.pop("action_accuracy") < 0.42 and scores.pop("level_accuracy") < 0.15
    assert max(scores.values()) < 0.02


def test_memorized_levels_do_not_predict_held_out_rewards(dataset):
    level = dataset.steps.level[dataset.steps.episode]
    rewards = np.random.default_rng(0).normal(size=LEVEL_COUNT)[level].astype(np.float32)
    dataset = dataclasses.replace(dataset, steps=dataclasses.replace(dataset.steps, reward=rewards))
    assert probe_features(dataset, np.eye(LEVEL_COUNT)[level])["reward_r2"] <= 0


def test_background_sensitivity_is_relative_to_distance_within_episode():
    generator, episode = np.random.default_rng(0), np.repeat(np.arange(10), 100)
    features, independent_features = generator.normal(size=(2, 1000, 50)) + 100 * episode[:, None]
    for without_background, expected in ((features, 0), (independent_features, 1)):
        actual = compute_background_sensitivity(features, without_background, episode, generator)
        assert actual == pytest.approx(expected, abs=0.03)


def test_background_variants_differ_only_in_frames(fruitbot_dataset):
    dataset = open_dataset(fruitbot_dataset)
    with_background, without_background = (
        variant.get_episode(1) for variant in render_background_variants(dataset)
    )
    stored = dataset.get_episode(1).truncate(len(with_background))
    frames = with_background.observations["observation"]
    assert np.array_equal(frames, stored.observations["observation"])
    assert np.array_equal(without_background.rewards, stored.rewards)
    assert without_background.observations["observation"].mean() < frames.mean()


def test_untrained_encoder_equals_random_encoder(
    fruitbot_dataset, vector_dataset, tmp_path, capsys
):
    train(
        tmp_path, dataset=fruitbot_dataset, encoder="impala_small", num_updates=0, eval_episodes=0
    )
    assert main(["probe", f"--run_dir={tmp_path}"]) == 0
    assert "Background sensitivity" in capsys.readouterr().out
    result = json.loads((tmp_path / "probes.json").read_text())
    assert result["encoder"] == result["random_encoder"] and result["encoder"]["effective_rank"] > 1
    with pytest.raises(InputError, match="other observations"):
        probe(tmp_path, vector_dataset)
