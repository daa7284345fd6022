"""Passes every flag of every command, and checks its effect."""

import json
from pathlib import Path

import numpy as np
import portpicker
import pytest
import submitit  # noqa: F401 - A first import within a test would close pytest's capture.
import tensorflow_datasets as tfds
from more_itertools import collapse

import offline_rep
from offline_rep import RldsFields, open_dataset
from offline_rep.cli.main import find_commands, main, make_flag_values
from offline_rep.data.reverb.batch_source import ReverbBatchSource
from offline_rep.workflows import quickstart
from tests.support import layouts
from tests.support.cli import format_flags
from tests.support.storage import write_with_tfds

PORT = "<port>"
TINY_RUN = {"encoder": "mlp", "batch_size": 4, "num_updates": 2, "eval_episodes": 0}
COMMON_RUN_FLAGS = {"run_dir": "out", "gin_file": "my.gin", "gin_param": "adam.clip_norm = 2"}
# The flags for reading each dataset. Together, they cover every field of `RldsFields`.
RLDS_FLAGS = {
    "custom": {
        "split": "two",
        "observation_fields": "position",
        "action_field": "action,move",
        "reward_field": "payoff",
        "level_field": "seed",
        "num_actions": 6,
        "action_low": -3,
        "action_high": 5,
        "final_row": "step",
    },
    "maze": {"env": "procgen/maze", "difficulty": "hard"},
    "states": {"env": "dmc/cartpole-balance", "pixels": False},
    "branches": {
        "split": "one",
        "num_actions": "20,30",
        "action_field": "move,turn",
        "observation_fields": "position",
    },
    "cartpole": {"env": "dmc/cartpole-balance", "image_size": 16, "action_repeat": 4},
}


class Command:
    """A command line, in which `PORT` stands for the port that is passed to `run`."""

    def __init__(self, name, *arguments, **options):
        self.name, self.arguments, self.options = name, arguments, options

    def run(self, port=None, expected_status=0):
        flags = [flag.replace(PORT, str(port)) for flag in format_flags(**self.options)]
        assert main([self.name, *self.arguments, *flags]) == expected_status


def parametrize_command(*commands):
    return pytest.mark.parametrize("command", commands, ids=lambda command: command.name)


def list_tested_commands():
    """Returns every `Command` that a test in this module is parametrised with."""
    tests = [test for name, test in globals().items() if name.startswith("test_")]
    arguments = [mark.args for test in tests for mark in getattr(test, "pytestmark", ())]
    return [argument for argument in collapse(arguments) if isinstance(argument, Command)]


def read_json(path):
    return json.loads(Path(path).read_text())


@pytest.fixture
def port():
    return portpicker.pick_unused_port()


@pytest.fixture(scope="module")
def input_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("inputs")
    vector = tfds.features.Tensor(shape=(2,), dtype=np.float32)
    step = {"position": vector, "action": np.float32, "move": np.int64, "payoff": np.float32}
    episode = {"position": np.ones((3, 2), "f"), "action": [-2.0, 4.0, 0.0], "move": [0, 4, 1]}
    step["turn"], episode["turn"] = np.int64, [25, 0, 0]
    episodes = [episode | {"payoff": [1.0, 2.0, 3.0], "seed": seed} for seed in range(5)]
    write_with_tfds(directory / "custom", episodes, step, {"seed": np.int64}, splits=("one", "two"))
    (directory / "branches").symlink_to(directory / "custom")
    layouts.write_foreign_rlds(directory / "states", layouts.make_episodes(shape=(5,), width=1))
    layouts.write_foreign_rlds(directory / "maze", layouts.make_episodes())
    layouts.write_foreign_rlds(
        directory / "cartpole", layouts.make_episodes(shape=(16, 16, 3), width=1)
    )
    online = {"num_steps": 16, "num_envs": 2, "rollout_length": 8, "eval_episodes": 0}
    offline_rep.train_online(directory / "ppo", env="procgen/fruitbot", encoder="mlp", **online)
    offline_rep.collect("procgen/fruitbot", directory / "fruitbot", num_steps=200)
    (directory / "my.gin").write_text("adam.epsilon = 0.25")
    return directory


@pytest.fixture(autouse=True)
def working_directory(input_directory, tmp_path, monkeypatch):
    for path in input_directory.iterdir():
        (tmp_path / path.name).symlink_to(path)
    monkeypatch.chdir(tmp_path)


def test_all_flags_are_tested():
    tested_flags = {}
    for command in list_tested_commands():
        tested_flags.setdefault(command.name, set()).update(command.options)
    assert tested_flags == {
        name: set(make_flag_values(module)) for name, module in find_commands().items()
    }


@parametrize_command(
    *(Command("inspect", name, json=True, **flags) for name, flags in RLDS_FLAGS.items()),
    *(Command("import", name, output="out", **flags) for name, flags in RLDS_FLAGS.items()),
    *(
        pytest.param(
            Command("serve", name, port=PORT, **flags),
            marks=[] if name == "custom" else [pytest.mark.slow],
        )
        for name, flags in RLDS_FLAGS.items()
    ),
    *(
        Command("train", dataset=name, run_dir="out", learner="bc", **TINY_RUN, **flags)
        for name, flags in RLDS_FLAGS.items()
    ),
)
def test_command_reads_same_dataset_as_open_dataset(command, port, nonblocking_serve, capsys):
    (name,) = command.arguments or [command.options["dataset"]]
    expected = open_dataset(name, fields=RldsFields(**RLDS_FLAGS[name]))
    capsys.readouterr()
    command.run(port)
    if command.name == "inspect":
        report = json.loads(capsys.readouterr().out)
        fingerprint, metadata = report["fingerprint"], report["metadata"]
    elif command.name == "train":
        metadata = read_json("out/result.json")
        fingerprint = metadata["dataset_fingerprint"]
    else:
        actual = (
            open_dataset("out")
            if command.name == "import"
            else ReverbBatchSource(f"localhost:{port}")
        )
        fingerprint, metadata = actual.fingerprint, actual.metadata
    assert fingerprint == expected.fingerprint
    assert metadata.get("environment") == expected.metadata.get("environment")


@parametrize_command(
    Command(
        "train",
        dataset="fruitbot",
        dataset_size=100,
        learner="iql",
        objective="gsf",
        encoder="mlp",
        encoder_from="ppo",
        mode="frozen",
        store_features=False,
        running_labels=True,
        n_step=2,
        num_augmentations=2,
        num_updates=2,
        pretrain_updates=1,
        batch_size=4,
        eval_every=2,
        eval_episodes=1,
        seed=3,
        device="cpu",
        shared_dir="shared",
        **COMMON_RUN_FLAGS,
    ),
    Command(
        "train-online",
        env="procgen/fruitbot",
        difficulty="hard",
        encoder="mlp",
        agent_from="ppo",
        demonstrations="fruitbot",
        num_steps=12,
        num_envs=2,
        rollout_length=6,
        epochs=1,
        minibatches=3,
        scale_rewards=False,
        device="cpu",
        eval_episodes=1,
        seed=3,
        **COMMON_RUN_FLAGS,
    ),
    Command(
        "train-online",
        env="procgen/fruitbot",
        learner="dqn",
        objective="inverse",
        objective_ratio=0.5,
        objective_decay="linear",
        encoder="mlp",
        encoder_from="ppo",
        num_steps=128,
        n_step=2,
        num_augmentations=2,
        batch_size=4,
        replay_size=200,
        updates_per_step=0.125,
        warmup_steps=64,
        final_epsilon=0.5,
        exploration_fraction=0.25,
        eval_episodes=0,
        **COMMON_RUN_FLAGS,
    ),
    Command(
        "train-online",
        **RLDS_FLAGS["cartpole"] | {"pixels": False},
        learner="sac",
        encoder="mlp",
        num_steps=64,
        eval_episodes=0,
        **COMMON_RUN_FLAGS,
    ),
)
@pytest.mark.slow
def test_run_records_and_applies_flags(command):
    command.run()
    result, options = read_json("out/result.json"), command.options
    for name in options.keys() - {"shared_dir", *COMMON_RUN_FLAGS}:
        assert result["settings"][name] == options[name], name
    assert result["bindings"]["adam.epsilon"] == "0.25"
    assert result["bindings"]["adam.clip_norm"] == "2"
    for name in options.keys() & {"difficulty", "pixels", "image_size", "action_repeat"}:
        assert result["environment"][name] == options[name], name
    assert len(result["returns"].get("test", {}).get("episodes", [])) == options["eval_episodes"]
    if command.name == "train":
        assert result["data"]["transitions"] == options["dataset_size"]
        assert [point["update"] for point in result["curve"]] == [options["eval_every"]]
    assert any(Path().glob("shared/*.npz")) == ("shared_dir" in options)


@pytest.mark.parametrize(
    ("serve", "train"),
    [
        (
            Command("serve", "fruitbot", port=PORT, window=1, dataset_size=20),
            Command("train", reverb=f"localhost:{PORT}", run_dir="out", n_step=2, **TINY_RUN),
        )
    ],
)
@pytest.mark.slow
def test_serve_applies_dataset_size_and_window(serve, train, port, nonblocking_serve, capsys):
    serve.run(port)
    assert ReverbBatchSource(f"localhost:{port}").summary["transitions"] == 20
    train.run(port, expected_status=1)
    assert "--window=2" in capsys.readouterr().err


@parametrize_command(Command("inspect", "fruitbot", dataset_size=23, contact_sheet="frames.png"))
def test_inspect_applies_dataset_size_and_writes_contact_sheet(command, capsys):
    command.run()
    assert "Transitions  23\n" in capsys.readouterr().out and Path("frames.png").stat().st_size


@parametrize_command(
    Command("import", "flat.hdf5", output="out", action_low=-2.5, action_high=2.5, time_limit=2)
)
def test_import_applies_action_bounds_and_time_limit(command):
    episodes = layouts.make_episodes(shape=(3,), width=2)
    layouts.write_hdf5("flat.hdf5", layouts.make_flat_arrays(episodes), timeouts=None)
    command.run()
    dataset = open_dataset("out")
    assert (dataset.action_space.low, dataset.action_space.high) == ((-2.5, -2.5), (2.5, 2.5))
    assert dataset.steps.length.max() == 2


@parametrize_command(Command("import", "custom", output="out", gin_param="rlds.split = 'three'"))
def test_import_applies_rlds_gin_bindings(command, capsys):
    command.run(expected_status=1)
    assert "'three'" in capsys.readouterr().err


@parametrize_command(Command("import", "steps.tfrecord", output="out", final_row="step"))
def test_import_keeps_final_row_as_step(command):
    episodes = layouts.make_episodes(shape=(3,))
    layouts.write_tf_agents("steps.tfrecord", layouts.make_driver_steps(episodes))
    command.run()
    assert open_dataset("out").steps.length.tolist() == [len(episode) + 1 for episode in episodes]


@parametrize_command(
    Command(
        "collect",
        env="procgen/fruitbot",
        difficulty="hard",
        policy="ppo",
        checkpoints="random,100",
        num_steps=30,
        seed=3,
        initial_epsilon=0.5,
        final_epsilon=0.25,
        output="out",
    )
)
def test_collect_records_policy(command):
    command.run()
    dataset = open_dataset("out")
    policy = dataset.metadata["behavior_policy"]
    assert [part["name"] for part in policy["parts"]] == ["random", "ppo"]
    assert (len(dataset.steps), policy["seed"], policy["epsilon"]) == (30, 3, [0.5, 0.25])
    assert dataset.metadata["environment"]["difficulty"] == "hard"


@parametrize_command(
    Command("collect", **RLDS_FLAGS["cartpole"] | {"pixels": False}, num_steps=3, output="out")
)
def test_collect_records_environment(command):
    command.run()
    environment = open_dataset("out").metadata["environment"]
    assert [environment[name] for name in ("pixels", "image_size", "action_repeat")] == [0, 16, 4]


@parametrize_command(
    Command(
        "evaluate",
        run_dir="ppo",
        eval_episodes=1,
        action_rule="greedy",
        difficulty="hard",
        backgrounds=False,
        single_theme=True,
        gif_dir="gifs",
        json=True,
    )
)
def test_evaluate_overrides_action_rule_and_environment(command, capsys):
    command.run()
    result = json.loads(capsys.readouterr().out)
    settings = [
        result["environment"][name] for name in ("difficulty", "backgrounds", "single_theme")
    ]
    assert (result["action_rule"], settings) == ("greedy", ["hard", False, True])
    assert len(result["returns"]["test"]["episodes"]) == 1 and Path("gifs/test_250.gif").exists()


@parametrize_command(Command("probe", run_dir="ppo", dataset="fruitbot"))
def test_probe_of_online_run_uses_dataset_flag(command):
    command.run()
    expected = open_dataset("fruitbot").fingerprint
    assert read_json("ppo/probes.json")["dataset_fingerprint"] == expected


@parametrize_command(Command("export", run_dir="ppo", output_dir="out", action_rule="greedy"))
@pytest.mark.slow
def test_export_applies_greedy_action_rule(command):
    import tensorflow as tf
    from tf_agents.trajectories import time_step

    command.run()
    policy, frames = tf.saved_model.load("out/policy"), tf.zeros((32, 64, 64, 3), tf.uint8)
    step = policy.action(time_step.restart(frames, 32), policy.get_initial_state(32))
    assert len(set(step.action.numpy())) == 1


@pytest.mark.parametrize(
    ("command", "report"),
    [(Command("quickstart", output_dir="out", device="cpu"), Command("report", "out"))],
)
@pytest.mark.slow
def test_quickstart_output_can_be_reported(command, report, monkeypatch, capsys):
    overrides = TINY_RUN | {
        "dataset_size": 50,
        "pretrain_updates": 1,
        "eval_every": 2,
        "eval_episodes": 1,
    }
    monkeypatch.setattr(quickstart, "SETTINGS", quickstart.SETTINGS | overrides)
    command.run()
    assert "Behaviour policy" in capsys.readouterr().out and Path("out/unseen_level.gif").exists()
    report.run()
    assert "cql + gsf" in Path("out/results.csv").read_text()


@parametrize_command(
    Command(
        "grid",
        "one.gin",
        dry_run=True,
        workers=1,
        device="cpu",
        gin_param="train.dataset = 'fruitbot'",
    )
)
@pytest.mark.slow
def test_dry_run_reports_worker_count(command, capsys):
    Path("one.gin").write_text("grid.axes = {'train.seed': [0, 1]}\ntrain.encoder = 'mlp'")
    command.run()
    assert "with 1 at once" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("command", "expected_text"),
    [
        (Command("train", dataset="fruitbot", num_devices=9, run_dir="out"), "num_devices is 9"),
        (
            Command("train-online", env="procgen/maze", num_devices=9, run_dir="out"),
            "num_devices is 9",
        ),
        (Command("grid", "smoke", output_dir="out", slurm=True), "sbatch"),
        *(
            (Command(*arguments, **options, **gin), "absent")
            for arguments, options in [
                (["list"], {}),
                (["collect"], {"env": "procgen/maze", "output": "out"}),
                (["inspect", "fruitbot"], {}),
                (["import", "fruitbot"], {"output": "out"}),
                (["serve", "fruitbot"], {"port": PORT}),
            ]
            for gin in ({"gin_file": "absent.gin"}, {"gin_param": "import absent"})
        ),
    ],
)
def test_flag_naming_missing_resource_fails(command, expected_text, port, monkeypatch, capsys):
    monkeypatch.setenv("PATH", "")
    command.run(port, expected_status=1)
    assert expected_text in capsys.readouterr().err
