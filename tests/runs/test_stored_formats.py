"""Everything that the first release stored must load completely, and give the same outputs."""

import json
import re
import shutil
from pathlib import Path

import gin
import numpy as np
import pytest

import offline_rep
from offline_rep import InputError, Loss, Objective, View
from offline_rep.runs.directory import RunDirectory
from tests.fixtures import architectures, recipes

FIXTURES = Path(__file__).parents[1] / "fixtures" / "version_1"
EXPECTED = json.loads((FIXTURES / "expected.json").read_text())
FINISHED_RUNS = [name for name, (*_, threshold) in recipes.RUNS.items() if not threshold]
UNFINISHED_RUNS = [
    pytest.param(name, marks=pytest.mark.slow) if name == "offline_unfinished" else name
    for name in recipes.RUNS
    if name not in FINISHED_RUNS
]


@pytest.fixture(autouse=True)
def fixture_copy(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(FIXTURES, tmp_path / "version_1"))


def assert_outputs_match(actual, expected):
    for key in ("features", "actions"):
        np.testing.assert_allclose(actual[key], expected[key], rtol=1e-4, atol=1e-4, err_msg=key)


def read_files(directory):
    paths = Path(directory).rglob("[!.]*")
    return {path: path.read_bytes() for path in paths if path.is_file()}


def test_fixtures_are_under_5_megabytes():
    assert sum(map(len, read_files(FIXTURES).values())) < 5_000_000


@pytest.mark.parametrize("name", EXPECTED["fingerprints"])
def test_dataset_keeps_its_fingerprint(name):
    dataset = offline_rep.open_dataset(f"datasets/{name}")
    assert dataset.fingerprint == EXPECTED["fingerprints"][name]


@pytest.mark.parametrize("name", recipes.RUNS)
def test_run_gives_the_same_features_and_actions(name):
    assert_outputs_match(recipes.compute_outputs(f"runs/{name}"), EXPECTED["runs"][name])


@pytest.mark.slow
@pytest.mark.parametrize("name", architectures.CASES)
def test_checkpoint_keys_select_the_same_weights(name):
    actual, expected = architectures.compute_outputs(name), EXPECTED["architectures"][name]
    assert actual["layout_sha256"] == expected["layout_sha256"]
    assert_outputs_match(actual, expected)
    assert actual["losses"].keys() == expected["losses"].keys()
    for key, loss in expected["losses"].items():
        # It inverts saturated tanh outputs, which turns one ulp between kernels into about 5e-3.
        is_ill_conditioned = (name, key) == ("fisher_brc_continuous", "fisher_brc/actor_loss")
        tolerance = 5e-3 if is_ill_conditioned else 1e-4
        assert actual["losses"][key] == pytest.approx(loss, rel=1e-3, abs=tolerance), key


@pytest.mark.parametrize("name", ["offline", "offline_warm_start", "ppo", "sac"])
def test_run_gives_the_same_scores(name):
    expected = json.loads(Path(f"runs/{name}/result.json").read_text())["returns"]
    actual = offline_rep.evaluate(f"runs/{name}", eval_episodes=2)["returns"]
    assert actual.keys() == expected.keys()
    for split, scores in expected.items():
        assert actual[split]["episodes"] == [
            pytest.approx(episode, rel=1e-3) for episode in scores["episodes"]
        ]


@pytest.mark.parametrize("name", FINISHED_RUNS)
def test_finished_run_is_recognized_and_unchanged(name):
    files = read_files(f"runs/{name}")
    result = recipes.train_run(name, f"runs/{name}")
    assert read_files(f"runs/{name}") == files
    assert result["device"] == "unknown"


@pytest.mark.parametrize("name", UNFINISHED_RUNS)
def test_unfinished_run_resumes(name, capsys):
    result = recipes.train_run(name, f"runs/{name}")
    assert result["returns"]["test"]["episodes"] and result["device"].endswith(" + unknown")
    actual, expected = recipes.compute_outputs(f"runs/{name}"), EXPECTED["runs"][name]
    assert not np.allclose(actual["features"], expected["features"], atol=1e-4)
    if "resumed" in expected:
        assert_outputs_match(actual, expected["resumed"])
    else:
        assert "| 32/64 [00:00<?" in capsys.readouterr().err  # The initial progress bar.


def test_result_is_migrated_on_reading():
    result = RunDirectory("runs/ppo").read_result()
    assert result["settings"]["scale_rewards"] is False
    assert result["bindings"]["train_online.scale_rewards"] == "False"
    assert result["bindings"]["ppo.gae_lambda"] == "0.9"
    child_result = RunDirectory("runs/offline_warm_start").read_result()
    assert child_result["ancestry"][0]["train_online.scale_rewards"] == "None"
    assert not re.search("whiten_rewards|trace_decay", json.dumps([result, child_result]))


def test_stored_config_with_renamed_parameters_repeats_its_run():
    offline_rep.configure(["runs/ppo/config.gin"])
    assert offline_rep.train_online("runs/ppo") == RunDirectory("runs/ppo").read_result()
    result = offline_rep.train_online("repeated", num_steps=16, eval_episodes=0)
    assert result["format_version"] == 2 and result["settings"]["scale_rewards"] is False
    assert result["bindings"]["ppo.gae_lambda"] == "0.9"


def test_earlier_parameter_name_is_rejected_outside_stored_files():
    with pytest.raises(InputError, match="trace_decay"):
        offline_rep.configure(gin_params=["ppo.trace_decay = 0.9"])


def test_grid_rerun_does_nothing(monkeypatch):
    files = read_files("grid")
    monkeypatch.delattr("subprocess.Popen")
    errors = offline_rep.grid("grid.gin", "grid")
    assert list(errors.values()) == [None] * 4 and read_files("grid") == files


def test_old_and_new_runs_report_together():
    gin.parse_config(Path("grid/runs/learner=bc,seed=0/config.gin").read_text())
    result = offline_rep.train("grid/new", seed=2)
    report = offline_rep.report("grid")
    (section,) = report.sections
    assert [row[:2] for row in section.aggregates.rows] == [["bc", "3"], ["cql", "2"]]
    assert [row[:3] for row in section.costs.rows] == [
        ["bc", result["device"], "1"],
        ["bc", "unknown", "2"],
        ["cql", "unknown", "2"],
    ]


def test_new_hyperparameter_differs_only_away_from_its_default(run_options):
    @offline_rep.OBJECTIVES.register("versioned")
    class Versioned(Objective):
        def __init__(self, setup, weight=1.0, added=(1, "a")):
            self.weight = weight

        def losses(self, batch, features, random):
            return {"size": Loss(features[View()][:, 0])}

    try:
        result = offline_rep.train("run", objective="versioned", **run_options)
        manifest = Path("run/run.json").read_text()
        line = "versioned.added = (1, 'a')\\n"
        assert line in manifest
        Path("run/run.json").write_text(manifest.replace(line, ""))
        assert offline_rep.train("run", objective="versioned", **run_options) == result
        offline_rep.configure(gin_params=["versioned.added = (2,)"])
        with pytest.raises(InputError, match=r"versioned\.added was unset"):
            offline_rep.train("run", objective="versioned", **run_options)
    finally:
        del offline_rep.OBJECTIVES._factories["versioned"]
