import dataclasses
import subprocess
import sys

import gin
import numpy as np
import PIL.Image
import pytest
import tensorflow as tf

from offline_rep import (
    InputError,
    configure,
    evaluate,
    import_dataset,
    load_agent,
    open_dataset,
    quickstart,
    train,
)
from offline_rep.data.dataset import Dataset
from offline_rep.data.holdout import split_held_out
from offline_rep.evaluation.scoring import choose_levels
from offline_rep.runs.gin_config import list_presets
from tests.support.agents import SPACES, copy_weights, make_random_episodes


def load_encoder_weights(run_dir):
    weights = copy_weights(load_agent(run_dir))
    return np.hstack(
        [weights[name].ravel() for name in weights if "encoders/encoder/online" in name]
    )


@pytest.mark.slow
def test_procgen_run_scores_each_split_and_evaluate_reproduces_it(fruitbot_dataset, tmp_path):
    result = train(
        tmp_path,
        dataset=fruitbot_dataset,
        learner="bc",
        encoder="impala_small",
        batch_size=8,
        num_updates=3,
        eval_episodes=3,
    )
    dataset = open_dataset(fruitbot_dataset)
    assert result["dataset_fingerprint"] == dataset.fingerprint
    assert result["updates_per_second"] > 0
    levels = {
        split: [episode["level"] for episode in scores["episodes"]]
        for split, scores in result["returns"].items()
    }
    assert set(levels.pop("train")) <= set(dataset.steps.level)
    assert levels == {"validation": [200, 201, 202], "test": [250, 251, 252]}
    scores = result["returns"]["test"]
    assert scores["mean"] == np.mean([episode["return"] for episode in scores["episodes"]])
    assert scores["normalized"] == pytest.approx((scores["mean"] + 1.5) / (32.4 + 1.5))
    assert evaluate(tmp_path, 3)["returns"] == result["returns"]
    assert evaluate(tmp_path, 1, backgrounds=False)["environment"]["backgrounds"] is False
    command = [sys.executable, "-m", "tensorboard.main", "--inspect", f"--logdir={tmp_path}"]
    assert "bc/actor_loss" in subprocess.check_output(command, text=True)


def test_unseen_splits_exclude_the_levels_in_the_data():
    levels = choose_levels([3, 200, 251], 3)
    assert levels == {
        "train": [3, 200, 251],
        "validation": [201, 202, 203],
        "test": [250, 252, 253],
    }
    assert choose_levels([3, 200], 2, training=[3])["train"] == [3, 3]
    assert "validation" not in choose_levels(range(300), 3)


@pytest.mark.slow
def test_mode_and_encoder_from_determine_the_encoder(run_options, tmp_path):
    def train_encoder(name, **options):
        train(tmp_path / name, **run_options | {"eval_episodes": 0} | options)
        return load_encoder_weights(tmp_path / name)

    initial = train_encoder("initial", num_updates=0)
    pretrained = train_encoder("pretrained", objective="inverse", mode="frozen", num_updates=0)
    assert not np.array_equal(pretrained, initial)
    assert np.array_equal(train_encoder("control", mode="frozen"), initial)
    assert np.array_equal(train_encoder("frozen", objective="inverse", mode="frozen"), pretrained)
    finetuned = train_encoder("finetune", objective="inverse", mode="finetune")
    assert not np.array_equal(finetuned, pretrained)
    warm_started = train_encoder("child", num_updates=0, encoder_from=tmp_path / "frozen")
    assert np.array_equal(warm_started, pretrained)
    (tmp_path / "frozen" / "result.json").unlink()
    with pytest.raises(InputError, match="has not finished"):
        train_encoder("rejected", encoder_from=tmp_path / "frozen")


def test_run_without_environment_reports_held_out_losses(run_options, tmp_path):
    result = train(tmp_path, **run_options, objective="gsf,icm")
    assert result["returns"] == {}
    assert result["held_out_losses"]["cql/cql_loss"] > 0
    assert result["held_out_losses"]["icm/forward_loss"] > 0
    assert "gsf/embedding_loss" not in result["held_out_losses"]
    training, held_out = split_held_out(open_dataset(run_options["dataset"]))
    assert not set(training.steps.level) & set(held_out.steps.level)
    with pytest.raises(InputError, match="no environment"):
        evaluate(tmp_path)


@pytest.mark.parametrize("num_levels", [1, 100])
def test_subset_holds_out_the_same_episodes_as_the_full_dataset(num_levels):
    episodes = [
        dataclasses.replace(episode, level=index % num_levels)
        for index, episode in enumerate(make_random_episodes(count=300))
    ]
    dataset = Dataset.from_episodes(episodes, SPACES["discrete"])
    held_out = set(split_held_out(dataset)[1].first_frame)
    subset_held_out = set(split_held_out(dataset.select(np.arange(50, 130)))[1].first_frame)
    assert 10 < len(held_out) < 60
    assert subset_held_out == held_out & set(dataset.first_frame[50:130])


def test_learning_rate_schedule_restarts_after_pretraining(run_options, tmp_path):
    configure(gin_params=["adam.decay = 'linear'", "adam.decay_updates = 5"])
    for mode in ("frozen", "finetune"):
        train(tmp_path / mode, **run_options, objective="icm", mode=mode, eval_episodes=0)
    assert not np.array_equal(
        *(load_encoder_weights(tmp_path / mode) for mode in ("frozen", "finetune"))
    )


def test_saved_config_repeats_the_run(run_options, tmp_path):
    configure(gin_params=["cql.alpha = 0.5", "Agent.objective_sampling = @prioritized()"])
    first = train(
        tmp_path / "first",
        **run_options,
        objective="icm",
        eval_episodes=0,
        seed=np.int64(3),
        reward_field="discount",
    )
    gin.clear_config()
    configure([tmp_path / "first" / "config.gin"])
    assert train(tmp_path / "second")["weights_sha256"] == first["weights_sha256"]


@pytest.mark.parametrize(
    ("tensorflow_message", "expected"),
    [("OOM when allocating", "smaller `batch_size`"), ("No space left", "No space left")],
)
def test_resource_exhaustion_outside_updates_is_an_input_error(
    tensorflow_message, expected, run_options, tmp_path, monkeypatch
):
    def raise_exhausted(*arguments):
        raise tf.errors.ResourceExhaustedError(None, None, tensorflow_message)

    monkeypatch.setattr("offline_rep.Agent.losses", raise_exhausted)
    with pytest.raises(InputError, match=expected):
        train(tmp_path, **run_options | {"num_updates": 0})


@pytest.mark.slow
@pytest.mark.parametrize("preset", sorted(set(list_presets()) - {"ppo_procgen"}))
def test_preset_trains(preset, fruitbot_dataset, tmp_path):
    configure([preset])
    result = train(
        tmp_path,
        dataset=fruitbot_dataset,
        encoder="impala_small",
        batch_size=4,
        pretrain_updates=2,
        num_updates=2,
        eval_episodes=1,
    )
    assert result["metrics"]["cql/loss"] > 0


@pytest.mark.slow
def test_training_on_real_datasets_lowers_the_held_out_loss(real_data, tmp_path):
    door = import_dataset(real_data / "minari_door_human", tmp_path / "door")
    runs = {
        "door": {"dataset": door, "encoder": "mlp", "objective": "inverse"},
        "bridge": {
            "dataset": real_data / "rlds_bridge",
            "observation_fields": "image_0,state",
            "encoder": "impala_small",
        },
    }
    for name, options in runs.items():
        options |= {"learner": "bc", "batch_size": 32}
        before, after = (
            train(tmp_path / f"{name}{count}", num_updates=count, **options)["held_out_losses"]
            for count in (0, 60)
        )
        assert after["bc/actor_loss"] < before["bc/actor_loss"]


@pytest.mark.slow
def test_quickstart_writes_table_curve_and_gif(tmp_path):
    table = quickstart(
        tmp_path,
        dataset_size=1000,
        batch_size=8,
        pretrain_updates=2,
        num_updates=4,
        eval_every=2,
        eval_episodes=4,
    )
    assert list(table) == ["Random play", "Behaviour policy", "CQL + GSF"]
    assert table["Behaviour policy"]["test"] > table["Random play"]["test"] + 5
    assert PIL.Image.open(tmp_path / "unseen_level.gif").n_frames > 5
    assert PIL.Image.open(tmp_path / "learning_curve.png").width > 500
