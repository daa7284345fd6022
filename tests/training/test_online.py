import json

import gin
import numpy as np
import pytest

from offline_rep import (
    InputError,
    collect,
    configure,
    load_agent,
    open_dataset,
    train,
    train_online,
)
from offline_rep.cli.main import main
from tests.support.cli import format_flags
from tests.support.online import COMMON_OPTIONS, LEARNER_OPTIONS, make_trainer


def test_diverged_run_stores_only_finite_weights(tmp_path):
    gin.bind_parameter("adam.learning_rate", 1e30)
    with pytest.raises(InputError, match="no longer finite"):
        train_online(tmp_path, **LEARNER_OPTIONS["ppo"], num_steps=320)
    assert (tmp_path / "checkpoint.npz").exists()
    for path in tmp_path.rglob("*.npz"):
        with np.load(path) as stored:
            arrays = [array for array in stored.values() if array.dtype.kind == "f"]
            assert arrays and all(np.isfinite(array).all() for array in arrays), path.name


@pytest.mark.slow
def test_warm_start_loads_the_agent_or_only_the_encoder(tmp_path):
    collect("gym/CartPole-v1", tmp_path / "data", num_steps=200)
    for learner in ("cql", "bc"):
        options = {"encoder": "mlp", "num_updates": 5, "eval_episodes": 0}
        train(tmp_path / learner, dataset=tmp_path / "data", learner=learner, **options)
    states = np.random.default_rng(0).normal(size=(200, 4)).astype(np.float32)

    def has_parent_actions(parent_name, learner, **options):
        child = make_trainer(tmp_path, learner, seed=1, **options).agent
        agents = load_agent(tmp_path / parent_name), child
        assert np.array_equal(*(agent.encode(states) for agent in agents))
        return np.array_equal(*(agent.act(states, action_rule="greedy") for agent in agents))

    assert has_parent_actions("cql", "dqn", agent_from=tmp_path / "cql")
    assert not has_parent_actions("cql", "dqn", encoder_from=tmp_path / "cql")
    # Unlike the offline parents, this one normalises its inputs.
    train_online(tmp_path / "dqn", **LEARNER_OPTIONS["dqn"], num_steps=32)
    assert has_parent_actions("dqn", "dqn", agent_from=tmp_path / "dqn")
    with pytest.raises(InputError, match="no policy"):
        make_trainer(tmp_path, agent_from=tmp_path / "cql")
    with pytest.raises(InputError, match=r"ppo.hidden = \(256, 256\)"):
        make_trainer(tmp_path, agent_from=tmp_path / "bc")
    gin.parse_config("ppo.hidden = (256, 256)")
    assert has_parent_actions("bc", "ppo", agent_from=tmp_path / "bc")


def test_snapshots_collect_a_mixed_dataset(tmp_path):
    result = train_online(tmp_path / "run", **LEARNER_OPTIONS["ppo"], num_steps=320)
    assert list(result["returns"]) == ["test"] and result["curve"]
    flags = format_flags(env="gym/CartPole-v1", policy=tmp_path / "run", num_steps=100)
    assert main(["collect", *flags, f"--output={tmp_path}/a", "--checkpoints=random,50,100"]) == 0
    dataset = open_dataset(tmp_path / "a")
    first, middle, last = dataset.metadata["behavior_policy"]["parts"]
    assert first["name"] == "random"
    assert middle["weights_sha256"] != last["weights_sha256"] == result["weights_sha256"]
    assert {34, 67, 100} <= set(np.cumsum(dataset.steps.length))
    assert dataset.steps.known_levels is None
    assert main(["collect", *flags, f"--output={tmp_path}/b", "--checkpoints=55"]) == 1
    assert main(["collect", *flags, f"--output={tmp_path}/b.trace"]) == 1


@pytest.mark.parametrize(
    ("learner", "options", "binding", "message"),
    [
        ("ppo", {"batch_size": 8}, "", "learner is ppo.*batch_size"),
        ("dqn", {"epochs": 2}, "", "learner is dqn.*epochs"),
        ("ppo", {"minibatches": 3}, "", "`minibatches=3` must divide"),
        ("ppo", {"minibatches": 8}, "ppo.recurrent_size = 4", "whole sequences"),
        ("ppo", {"num_augmentations": 2}, "", "`num_augmentations`"),
        ("ppo", {}, "ppo.cloning_weight = 1.0", "`demonstrations`"),
        ("dqn", {"objective": "icm"}, "icm.bonus_weight = 1.0", "only ppo"),
        ("dqn", {"env": "gym/Pendulum-v1"}, "", "continuous"),
        ("sac", {"objective_decay": "fast"}, "", "objective_decay"),
        ("sac", {"replay_size": 0}, "", "replay_size"),
    ],
)
def test_invalid_setting_is_rejected_before_writing(learner, options, binding, message, tmp_path):
    gin.parse_config(binding)
    with pytest.raises(InputError, match=message):
        train_online(tmp_path, **LEARNER_OPTIONS[learner] | options)
    assert not list(tmp_path.iterdir())


@pytest.mark.slow
def test_ppo_preset_run_serves_as_behavior_policy(tmp_path):
    configure(["ppo_procgen"])
    options = COMMON_OPTIONS | {"encoder": "impala_small"}
    result = train_online(tmp_path / "ppo", env="procgen/fruitbot", num_steps=32, **options)
    assert result["bindings"]["Agent.discount"] == "0.999"
    collect("procgen/fruitbot", tmp_path / "data", tmp_path / "ppo", num_steps=100)
    policy = open_dataset(tmp_path / "data").metadata["behavior_policy"]
    assert policy["weights_sha256"] == result["weights_sha256"]
    assert policy["returns"]["test"] == result["returns"]["test"]["mean"]


@pytest.mark.slow
def test_pixel_sac_run_supplies_data_for_offline_training(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shared = "--encoder=drq --objective=curl --batch_size=8 --eval_episodes=1"
    commands = [
        f"train-online --env=dmc/cartpole-swingup --action_repeat=50 --image_size=32 {shared} "
        "--learner=sac --num_envs=2 --num_steps=64 --warmup_steps=32 --run_dir=sac",
        "collect --env=dmc/cartpole-swingup --policy=sac --num_steps=50 --output=data",
        f"train --dataset=data {shared} --learner=iql --num_updates=4 --eval_every=2 --run_dir=iql",
        "evaluate --run_dir=iql --eval_episodes=1 --gif_dir=gifs",
        "report .",
    ]
    assert [main(command.split()) for command in commands] == [0] * 5
    result = json.loads((tmp_path / "iql" / "result.json").read_text())
    assert result["bindings"]["Agent.frame_stack"] == "3" and result["metrics"]["curl/loss"] > 0
    assert result["returns"]["test"]["episodes"][0]["length"] == 20
    assert 0 <= result["returns"]["test"]["normalized"] <= 1 and len(result["curve"]) == 2
    assert [path.name for path in (tmp_path / "gifs").iterdir()] == ["test_250.gif"]
