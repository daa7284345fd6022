import os
import re
import subprocess
from pathlib import Path

import pytest

from offline_rep import OBJECTIVES
from offline_rep.cli.main import main
from offline_rep.data.traces.trace import list_built_in_traces
from offline_rep.grids.config import read_grid
from offline_rep.grids.directory import GridDirectory
from offline_rep.runs.gin_config import GRID_DIRECTORY, list_presets
from tests.support.grids import write_grid

SEED_AXIS = "grid.axes = {'train.seed': [0]}"


def test_cells_are_the_product_of_axes_without_exclusions(tmp_path):
    lines = [
        "SEEDS = [0, 1, 2]",
        "grid.axes = {",
        "    'train.seed': %SEEDS,",
        "    'train.learner': ['bc', 'cql'],",
        "    'Agent.augmentations': [[], [@image_aug(), @flip()]],",
        "}",
        "grid.exclude = [{'train.learner': 'bc', 'Agent.augmentations': []},",
        "                {'train.seed': [1, 2]}]",
    ]
    cells, _ = read_grid(write_grid(tmp_path, lines), ["SEEDS = [0, 1, 2, 3]", "cql.alpha = 2"])
    configs = [cell.config.bindings for cell in cells]
    actual = [
        (config["train.learner"], repr(config["Agent.augmentations"]), config["train.seed"])
        for config in configs
    ]
    augmentations = "[@image_aug(), @flip()]"
    pairs = [("bc", augmentations), ("cql", "[]"), ("cql", augmentations)]
    assert actual == [(*pair, seed) for pair in pairs for seed in (0, 3)]
    assert {(config["cql.alpha"], config["train.num_updates"]) for config in configs} == {(2, 5)}
    assert len({cell.name for cell in cells}) == 6 and "SEEDS" not in cells[0].config.to_text()


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        ([], "needs axes"),
        (["include 'my grïd.gin'"], "includes itself"),
        (["grid.axes = {'train.sed': [0]}"], "sed"),
        (["grid.axes = {'train.seed': 3}"], "list of values"),
        (["grid.axes = {'train.seed': [0, 0]}"], "twice"),
        (["grid.axes = {'train.seed': %SEEDS}"], "%SEEDS"),
        ([SEED_AXIS, "grid.exclude = [{'train.learner': 'bc'}]"], "train.learner"),
        ([SEED_AXIS, "grid.exclude = [{'train.seed': 5}]"], "names 5"),
        ([SEED_AXIS, "grid.exclude = [{'train.seed': 0}]"], "no cell"),
        (
            [f"grid.axes = {{'train.seed': {[*range(400)]}, 'train.n_step': {[*range(400)]}}}"],
            "160,000",
        ),
    ],
    ids=range(10),
)
def test_invalid_grid_is_rejected_before_writing(lines, message, tmp_path, capsys):
    output_directory = tmp_path / "output"
    assert main(["grid", str(write_grid(tmp_path, lines)), f"--output_dir={output_directory}"]) == 1
    assert message in capsys.readouterr().err
    assert not output_directory.exists()


def test_shipped_grids_have_the_expected_cell_counts():
    assert {name: len(read_grid(name)[0]) for name in list_presets(GRID_DIRECTORY)} == {
        "smoke": 8,
        "reference": 90,
        "gsf_behavior": 16,
        "gsf_protocol": 640,
        "gen_dgrl_protocol": 320,
    }


def test_reference_grid_has_every_objective():
    configs = [cell.config.bindings for cell in read_grid("reference")[0]]
    actual = {config["train.objective"] for config in configs if config["train.learner"] == "cql"}
    assert actual == {"none", *OBJECTIVES.list_names()}


@pytest.mark.parametrize(("script", "grid_count"), [("gsf", 2), ("gen_dgrl", 1), ("reference", 1)])
def test_launch_script_collects_the_datasets_of_its_grid(script, grid_count, tmp_path):
    fake_cli = tmp_path / "offline-rep"
    fake_cli.write_text('#!/bin/sh\necho "$@"\n')
    fake_cli.chmod(0o755)
    behavior_directory = GridDirectory(tmp_path / "runs/gsf_behavior")
    for cell in read_grid("gsf_behavior")[0]:
        behavior_directory.get_run_directory(cell.name).path.mkdir(parents=True)
    command = [Path(__file__).parents[2] / "launch" / f"{script}.sh", "--slurm"]
    environment = {"PATH": f"{tmp_path}:{os.defpath}"}
    output = subprocess.check_output(command, cwd=tmp_path, env=environment, text=True)
    grid_names = re.findall(r"^grid (\w+) .*--slurm$", output, re.MULTILINE)
    assert len(grid_names) == grid_count and output.endswith(f"report runs/{script}\n")
    datasets = {cell.config.bindings["train.dataset"] for cell in read_grid(grid_names[-1])[0]}
    expected = {name for name in datasets if "gen_dgrl/" not in name} - set(list_built_in_traces())
    assert set(re.findall(r"--output=(\S+)", output)) == expected
