import json
import subprocess

import psutil
import pytest

from offline_rep import InputError, grid, report
from offline_rep.cli.main import main
from offline_rep.grids.cell import Cell
from offline_rep.grids.config import read_grid
from offline_rep.grids.directory import GridDirectory
from offline_rep.grids.local import plan_workers
from offline_rep.runs.gin_config import GinConfig
from tests.support.cli import start_cli, wait_until
from tests.support.grids import read_results, write_grid


def test_output_directory_with_other_files_is_rejected(tmp_path):
    (tmp_path / "thesis.tex").touch()
    with pytest.raises(InputError, match="other files"):
        grid("smoke", tmp_path)


def test_workers_cycle_through_disjoint_gpu_groups(monkeypatch):
    monkeypatch.setattr("tensorflow.config.list_physical_devices", lambda device_type: range(5))
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "3,4,5,6,7")
    cell = Cell("", GinConfig({"train.num_devices": 2}), probe=False)
    actual = [variables["CUDA_VISIBLE_DEVICES"] for variables in plan_workers([cell], workers=3)]
    assert actual == ["3,4", "5,6", "3,4"]


def test_cell_stays_finished_when_its_axis_is_renamed(tmp_path, monkeypatch):
    name, output_directory = "ppo.trace_decay=0.9", tmp_path / "output"
    shared_text = "train_online.env = 'gym/CartPole-v1'\ntrain_online.{} = False\n"
    stored_text = shared_text.format("whiten_rewards") + "\nppo.trace_decay = 0.9\n"
    outcome = {"name": name, "gin": stored_text, "probe": True, "error": None}
    version_1_files = {
        "grid.json": json.dumps({"format_version": 1, "cells": [name]}),
        f"cells/{name}.gin": stored_text,
        f"cells/{name}.json": json.dumps(outcome),
        f"runs/{name}/result.json": "{}",
    }
    for relative_path, text in version_1_files.items():
        (output_directory / relative_path).parent.mkdir(parents=True, exist_ok=True)
        (output_directory / relative_path).write_text(text)
    path = tmp_path / "grid.gin"
    path.write_text(shared_text.format("scale_rewards") + "grid.axes = {'ppo.gae_lambda': [0.9]}")
    monkeypatch.delattr("subprocess.Popen")  # No cell may run.
    assert grid(path, output_directory) == {name: None}

    directory = GridDirectory(output_directory)
    assert directory.read_cell_names() == [name]
    cells, _ = read_grid(path, ["grid.axes = {'ppo.gae_lambda': [0.9, 0.5]}"])
    actual = {cell.name: directory.is_done(cell) for cell in directory.apply_stored_names(cells)}
    assert actual == {name: True, "ppo.gae_lambda=0.5": False}


@pytest.mark.slow
def test_failed_cell_is_reported_and_finished_cell_is_not_rerun(vector_dataset, tmp_path, capsys):
    def write_learner_grid(learners):
        lines = ["grid.probe = False", f"grid.axes = {{'train.learner': {learners}}}"]
        return write_grid(tmp_path, lines, vector_dataset)

    path, output_directory = write_learner_grid(["ppo", "bc"]), tmp_path / "my grid"
    assert main(["grid", str(path), f"--output_dir={output_directory}", "--workers=1"]) == 1
    assert "learner=ppo: ppo learns online only" in capsys.readouterr().err
    log_path = output_directory / "cells" / "learner=bc.log"
    results, log_mtime = read_results(output_directory), log_path.stat().st_mtime_ns
    assert list(results) == ["learner=bc"]
    assert log_path.read_text().startswith("Device: ")

    assert grid(write_learner_grid(["bc"]), output_directory) == {"learner=bc": None}
    assert (read_results(output_directory), log_path.stat().st_mtime_ns) == (results, log_mtime)
    errors = grid(path, output_directory, ["train.num_updates = 6"])
    assert "train.num_updates was 5" in errors["learner=bc"]
    assert read_results(output_directory) == results


@pytest.mark.slow
def test_killed_grid_resumes_to_the_same_results(fruitbot_dataset, tmp_path):
    lines = [
        "grid.axes = {'train.learner': ['bc', 'cql']}",
        "train.objective = 'inverse'",
        "train.mode = 'frozen'",
        "train.encoder = 'impala_small'",
        "train.pretrain_updates = 100",
        "train.eval_episodes = 2",
    ]
    path = write_grid(tmp_path, lines, fruitbot_dataset)
    uninterrupted, killed = tmp_path / "uninterrupted", tmp_path / "killed"
    assert not any(grid(path, uninterrupted).values())
    cached_phases = [entry.name.split("-")[0] for entry in uninterrupted.glob("shared/*.npz")]
    assert cached_phases == ["objective"]

    with start_cli("grid", path, f"--output_dir={killed}", stderr=subprocess.DEVNULL) as process:
        wait_until(lambda: any(killed.glob("shared/*.lock")), process)
        workers = psutil.Process(process.pid).children()
    _, unreaped = psutil.wait_procs(workers, timeout=10)
    assert workers and all(worker.status() == psutil.STATUS_ZOMBIE for worker in unreaped)
    assert len(read_results(killed)) < 2
    assert not any(grid(path, killed).values())
    assert read_results(killed) == read_results(uninterrupted)
    actual, expected = report(killed).sections[0], report(uninterrupted).sections[0]
    assert actual.aggregates == expected.aggregates and len(actual.probes.rows) == 2
    assert GridDirectory(killed).read_cell_names() == ["learner=bc", "learner=cql"]
