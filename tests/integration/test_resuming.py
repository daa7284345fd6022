import shutil
import signal

import gin
import numpy as np
import psutil
import pytest

from offline_rep import InputError, load_agent, train, train_online
from offline_rep.runs.checkpoint import read_progress
from tests.support.cli import format_flags, start_cli, wait_until
from tests.support.online import LEARNER_OPTIONS


def read_update_count(directory):
    path = directory / "checkpoint.npz"
    return read_progress(path)["updates"] if path.exists() else -1


def read_files(directory):
    return {path: path.read_bytes() for path in directory.rglob("[!.]*") if path.is_file()}


@pytest.mark.slow
def test_run_killed_in_each_phase_resumes_to_the_same_weights(fruitbot_dataset, tmp_path):
    options = {
        "dataset": fruitbot_dataset,
        "objective": "gsf",
        "encoder": "impala_small",
        "mode": "finetune",
        "batch_size": 8,
        "pretrain_updates": 60,
        "num_updates": 60,
        "eval_episodes": 2,
    }
    expected = train(tmp_path / "uninterrupted", **options)
    run_directory = tmp_path / "killed"
    command = ["train", *format_flags(run_dir=run_directory, **options)]
    for update_count in (5, 65, 125):
        # Saving after every update puts most kills in the middle of a save.
        with start_cli(*command, checkpoint_seconds=0) as process:
            wait_until(
                lambda count=update_count: read_update_count(run_directory) >= count, process
            )
        assert read_update_count(run_directory) < 180
    actual = train(run_directory, **options)
    assert actual["weights_sha256"] == expected["weights_sha256"]
    assert actual["returns"] == expected["returns"]
    assert not list(run_directory.glob(".*.partial"))


@pytest.mark.slow
@pytest.mark.parametrize(("learner", "expected_updates"), [("ppo", 800), ("dqn", 1600)])
def test_killed_online_run_resumes_and_opens_no_port(learner, expected_updates, tmp_path):
    options, path = LEARNER_OPTIONS[learner] | {"num_steps": 6400}, tmp_path / "checkpoint.npz"
    command = ["train-online", *format_flags(run_dir=tmp_path, **options)]
    with start_cli(*command, checkpoint_seconds=0) as process:
        wait_until(lambda: path.exists() and read_progress(path)["steps"] > 1000, process)
        assert not psutil.Process(process.pid).net_connections("inet")
    progress = read_progress(path)
    assert progress["steps"] < 6400
    if learner == "dqn":
        transition_markers = np.load(tmp_path / "work" / "replay" / "followed_by.npy")
        assert np.count_nonzero(transition_markers) >= progress["steps"]
    result = train_online(tmp_path, **options)
    assert result["curve"][: len(progress["curve"])] == progress["curve"]
    assert int(load_agent(tmp_path).step) == expected_updates
    assert not (tmp_path / "work").exists()


def test_run_resumes_with_a_moved_dataset_and_reports_its_new_path(run_options, tmp_path):
    options = run_options | {"num_updates": 0, "eval_episodes": 0}
    train(tmp_path / "run", **options)
    (tmp_path / "run" / "result.json").unlink()
    moved_dataset = shutil.copytree(options["dataset"], tmp_path / "moved")
    result = train(tmp_path / "run", **options | {"dataset": moved_dataset})
    assert result["settings"]["dataset"] == str(moved_dataset)


def test_running_process_holds_the_lock_and_saves_on_sigint(run_options, tmp_path):
    options = run_options | {"num_updates": 10**7}
    with start_cli(
        "train", *format_flags(run_dir=tmp_path, **options), checkpoint_seconds=10**6
    ) as process:
        wait_until(lambda: read_update_count(tmp_path) == 0, process)
        with pytest.raises(InputError, match="Another process"):
            train(tmp_path, **options)
        wait_until(
            lambda: " updates/s" in process.stderr.readline().replace("? updates", ""), process
        )
        process.send_signal(signal.SIGINT)
        _, stderr = process.communicate(timeout=60)
    assert process.returncode == 130
    assert "Traceback" not in stderr
    assert read_update_count(tmp_path) > 0


def test_different_run_is_rejected_without_overwriting(run_options, fruitbot_dataset, tmp_path):
    result = train(tmp_path, **run_options)
    before = read_files(tmp_path)
    assert train(tmp_path, **run_options) == result
    with pytest.raises(InputError, match=r"train\.seed"):
        train(tmp_path, **run_options, seed=1)
    with pytest.raises(InputError, match="different run"):
        train(tmp_path, **run_options | {"dataset": fruitbot_dataset})
    gin.bind_parameter("cql.alpha", 0.5)
    with pytest.raises(InputError, match=r"cql\.alpha"):
        train(tmp_path, **run_options)
    assert read_files(tmp_path) == before


def test_run_directory_with_other_files_is_rejected(run_options, tmp_path):
    (tmp_path / "thesis.tex").touch()
    with pytest.raises(InputError, match="other files"):
        train(tmp_path, **run_options)
    assert [path.name for path in tmp_path.iterdir()] == ["thesis.tex"]


def test_non_finite_loss_stops_the_run_and_keeps_a_finite_checkpoint(
    run_options, tmp_path, monkeypatch
):
    monkeypatch.setattr("offline_rep.training.monitor.CHECKPOINT_SECONDS", 0)
    gin.bind_parameter("adam.learning_rate", 1e12)
    with pytest.raises(InputError, match="no longer finite"):
        train(tmp_path, **run_options | {"num_updates": 50})
    assert 0 < read_update_count(tmp_path) < 50
    assert not (tmp_path / "result.json").exists()
    assert all(np.isfinite(value).all() for value in load_agent(tmp_path).get_state().values())


def test_damaged_checkpoint_and_later_format_are_reported(run_options, tmp_path):
    train(tmp_path, **run_options | {"num_updates": 0, "eval_episodes": 0})
    path = tmp_path / "checkpoint.npz"
    path.write_bytes(path.read_bytes()[:1000])
    with pytest.raises(InputError, match=r"checkpoint\.npz is damaged"):
        load_agent(tmp_path)
    (tmp_path / "run.json").write_text('{"format_version": 99}')
    with pytest.raises(InputError, match="format version 99"):
        load_agent(tmp_path)
