import json
import re
import shutil
import subprocess
import sys

import pytest

from offline_rep import InputError
from offline_rep.cli.main import find_commands, main
from tests.support.cli import format_flags


@pytest.mark.parametrize(
    ("arguments", "expected_text"),
    [
        (["--lerner=cql"], "lerner"),
        (["--learner=cqll"], "cqll"),
        (["--learner=ppo"], "train-online"),
        (["--objective=gsf,spur"], "spur"),
        (["--encoder=impalla"], "impalla"),
        (["--mode=freeze"], "freeze"),
        (["--batch_size=many"], "batch_size"),
        (["--batch_size=0"], "batch_size"),
        (["--dataset=fruitbot-medum"], "fruitbot-medum"),
        (["--dataset_size=1000000"], "dataset_size"),
        (["--gin_param=cql.alpa=1"], "alpa"),
        (["--gin_param=cqll.alpha=1"], "cqll"),
        (["--gin_param=cql.alpha="], "cql.alpha"),
        (["--gin_param=cql.alpha='big'"], "cql.alpha"),
        (["--gin_param=adam.learning_rate=fast"], "adam.learning_rate"),
        (["--gin_param=Agent.augmentations=[@flop()]"], "flop"),
        (["--gin_param=Agent.objective_sampling=@prioritized"], "brackets"),
        (["--gin_param=Agent.objective_sampling='prioritized'"], "@prioritized()"),
        (["--gin_param=adam.learning_rate=%RATE"], "%RATE"),
        (["--gin_param=mlp.hidden=None"], "mlp.hidden"),
        (["--gin_param=gsf/adam.learning_rate=0.1"], "scope"),
        (["--eval_every=2"], "--eval_every"),
        (["--gin_file=absent.gin"], "absent.gin"),
        (["--gin_file=gsf.txt"], "gsf.txt"),
        (["--encoder_from=nowhere"], "nowhere"),
        (["extra"], "extra"),
    ],
)
def test_invalid_argument_is_named_in_short_message(
    arguments, expected_text, run_options, tmp_path, capsys
):
    assert main(["train", *format_flags(run_dir=tmp_path / "run", **run_options), *arguments]) == 1
    message = capsys.readouterr().err.splitlines()[-1]
    assert message.startswith("offline-rep: ") and expected_text in message and len(message) < 400
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    "corrupt_shard",
    [
        lambda path: path.unlink(),
        lambda path: path.write_bytes(path.read_bytes()[:-100]),
        lambda path: path.write_bytes(
            path.read_bytes()[:500] + b"broken" + path.read_bytes()[506:]
        ),
    ],
    ids=["missing", "truncated", "corrupted"],
)
def test_bad_shard_is_named_in_error(corrupt_shard, run_options, tmp_path, capsys):
    dataset = shutil.copytree(run_options["dataset"], tmp_path / "data")
    corrupt_shard(shard := next(dataset.glob("*tfrecord*")))
    flags = format_flags(run_dir=tmp_path / "run", **run_options | {"dataset": dataset})
    assert main(["train", *flags]) == 1
    assert shard.name in capsys.readouterr().err.splitlines()[-1]


def test_gin_file_with_bom_and_crlf_is_read_and_flags_override_it(run_options, tmp_path):
    path = tmp_path / "my séttings.gin"
    path.write_bytes(
        b"\xef\xbb\xbftrain.learner = 'bc'\r\ntrain.seed = 3\r\nR = 0.1\r\nadam.epsilon = %R\r\n"
    )
    flags = format_flags(run_dir=tmp_path / "run", gin_file=path, seed=4, **run_options)
    assert main(["train", *flags]) == 0
    settings = json.loads((tmp_path / "run" / "result.json").read_text())["settings"]
    assert (settings["learner"], settings["seed"]) == ("bc", 4)


@pytest.mark.parametrize("encoding", ["utf-16", "cp1252"])
def test_non_utf8_gin_file_is_rejected(encoding, tmp_path, capsys):
    (path := tmp_path / "old.gin").write_text("# Réglages\ntrain.dataset = 'été'", encoding)
    assert main(["list", f"--gin_file={path}"]) == 1
    assert "old.gin is not UTF-8" in capsys.readouterr().err


def test_list_prints_methods_and_datasets(capsys):
    assert main(["list"]) == 0
    words = set(capsys.readouterr().out.split())
    assert {"fisher_brc", "deepmdp", "entity", "rotation", "fruitbot-medium", "gen_dgrl"} <= words


def test_help_does_not_import_tensorflow():
    command_names = list(find_commands())
    program = f"""
import sys
from offline_rep.cli.main import main

for arguments in [[], *([name] for name in {command_names})]:
    assert main([*arguments, "--help"]) == 0
    assert "tensorflow" not in sys.modules, arguments
"""
    output = subprocess.check_output([sys.executable, "-c", program], text=True)
    assert re.findall(r"Usage: offline-rep (\S+)", output) == ["COMMAND", *command_names]
    assert "--num_updates" in output


@pytest.mark.parametrize(
    ("message", "expected"),
    [
        ("Pass `num_actions` or `env`.", "Pass --num_actions or --env."),
        ("Pass `store_features=False`.", "Pass --nostore_features."),
        ("Pass `running_labels=True`.", "Pass --running_labels."),
        ("Pass `final_row='step'`.", "Pass --final_row=step."),
        ("Pass `batch_size=32`.", "Pass --batch_size=32."),
        ("`not_a_flag=1` is invalid.", "`not_a_flag=1` is invalid."),
        ("Run `offline-rep list`, and set seed.", "Run `offline-rep list`, and set seed."),
    ],
)
def test_error_message_rewrites_backticked_parameters_as_flags(
    message, expected, monkeypatch, capsys
):
    def raise_error(values):
        raise InputError(message)

    monkeypatch.setattr(find_commands()["list"], "run", raise_error)
    assert main(["list"]) == 1
    assert capsys.readouterr().err == f"offline-rep: {expected}\n"


@pytest.mark.slow
def test_stderr_has_only_device_and_progress_bars(tmp_path):
    commands = [
        "collect --env=procgen/fruitbot --num_steps=200 --output=data",
        "train --dataset=data --run_dir=run --encoder=impala_small --objective=gsf --batch_size=4 "
        "--num_updates=2 --pretrain_updates=2 --eval_episodes=2",
        "evaluate --run_dir=run --eval_episodes=2 --difficulty=hard",
    ]
    for command in commands:
        process = subprocess.run(
            [sys.executable, "-m", "offline_rep", *command.split()],
            cwd=tmp_path,
            capture_output=True,
            text=True,
            check=True,
        )
        other_lines = [
            line for line in process.stderr.splitlines() if line and not re.search(r"\[\d\d:", line)
        ]
        expected_prefixes = ["Device"] if command.startswith("train") else []
        assert [line.split(":")[0] for line in other_lines] == expected_prefixes
    assert "validation" in process.stdout
