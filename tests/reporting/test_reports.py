import csv
import html
import os
import re
import shutil
import subprocess
import sys

import numpy as np
import pytest

from offline_rep import InputError, report
from offline_rep.cli.main import main
from offline_rep.envs.procgen import GAMES
from offline_rep.reporting import statistics
from offline_rep.utils.files import read_json, write_json

MARKUP_NAME = "=SUM(A1)<b>_50%&#$x^{y}~\\é漢"


def write_run(
    directory,
    train=2.0,
    test=1.0,
    game="maze",
    difficulty="easy",
    bindings=(),
    fingerprint=None,
    **settings,
):
    """Writes a result.json in a new, sequentially numbered subdirectory, and returns that."""
    low, high = GAMES[game][difficulty]
    settings = {"learner": "cql", "objective": "none", "seed": 0, "num_updates": 9} | settings
    settings.setdefault("dataset", f"{game}-medium")
    directory.mkdir(parents=True, exist_ok=True)
    path = directory / str(len(list(directory.iterdir())))
    path.mkdir()
    result = {
        "format_version": 1,
        "settings": settings,
        "bindings": dict(bindings),
        "environment": {"name": f"procgen/{game}", "difficulty": difficulty},
        "dataset_fingerprint": fingerprint or game,
        "data": {"mean_return": 8.0, "behavior_policy": {"returns": {"train": 9.0, "test": 7.0}}},
        "curve": [{"update": 5, "validation": test / 2}, {"update": 9, "validation": test}],
        "returns": {
            split: {
                "mean": mean,
                "normalized": (mean - low) / (high - low),
                "episodes": [{"level": 0}],
            }
            for split, mean in (("train", train), ("test", test))
        },
    }
    write_json(path / "result.json", result)
    return path


def compute_iqm(scores):
    ordered = np.sort(scores, axis=None)
    return ordered[ordered.size // 4 : ordered.size - ordered.size // 4].mean()


@pytest.fixture(autouse=True)
def few_bootstrap_samples(monkeypatch):
    monkeypatch.setattr(statistics, "BOOTSTRAP_SAMPLES", 100)


def test_aggregates_of_published_scores_equal_numpy(real_data, tmp_path, monkeypatch):
    monkeypatch.undo()  # The tolerance of the intervals needs every bootstrap sample.
    with (real_data / "procgen_ppo_scores" / "final_scores.csv").open() as file:
        returns = {
            (record["split"], int(record["run"]), record["game"]): float(record["eprewmean"])
            for record in csv.DictReader(file)
        }
    for game in GAMES:
        for seed in range(3):
            train, test = returns["train", seed, game], returns["test", seed, game]
            write_run(tmp_path, train, test, game, learner="ppo", seed=seed)
    (section,) = report(tmp_path).sections

    low, high = np.array([GAMES[game]["easy"] for game in GAMES]).T
    train, test = (
        (np.array([[returns[split, seed, game] for game in GAMES] for seed in range(3)]) - low)
        / (high - low)
        for split in ("train", "test")
    )
    seed_samples = np.random.default_rng(0).integers(3, size=(4000, 3, 16))
    for split, scores in {"train": train, "test": test, "gap": train - test}.items():
        value, *bounds = section.rows[0].interquartile_means[split]
        assert value == pytest.approx(compute_iqm(scores), abs=1e-12)
        resampled = [
            compute_iqm(np.take_along_axis(scores, seeds, axis=0)) for seeds in seed_samples
        ]
        assert bounds == pytest.approx(np.percentile(resampled, [2.5, 97.5]), abs=0.004)
    (row,) = section.aggregates.rows
    expected = [compute_iqm(train), compute_iqm(test), compute_iqm(train - test), test.mean()]
    assert [cell.split()[0] for cell in row[2:]] == [f"{value:.3f}" for value in expected]
    assert all(cell in (tmp_path / "report.html").read_text() for cell in row)
    maze = [returns["test", seed, "maze"] for seed in range(3)]
    assert f"{np.mean(maze):.1f} ± {np.std(maze, ddof=1):.1f}" in section.per_task[0].rows[0]


def test_objective_is_compared_with_same_learner_and_settings(tmp_path):
    for seed in range(5):
        for alpha, test in (("1", 3.0), ("4", 9.0)):
            write_run(tmp_path, test=test + seed / 9, seed=seed, bindings={"cql.alpha": alpha})
            bindings = {"cql.alpha": alpha, "gsf.weight": "0.1"}
            write_run(tmp_path, test=6 + seed / 9, seed=seed, objective="gsf", bindings=bindings)
        write_run(tmp_path, seed=seed, learner="bc", objective="gsf")
    (section,) = report(tmp_path).sections
    assert [(row[0], row[1], row[3]) for row in section.improvements.rows] == [
        ("cql + gsf (cql.alpha=1)", "cql (cql.alpha=1)", "better"),
        ("cql + gsf (cql.alpha=4)", "cql (cql.alpha=4)", "worse"),
    ]
    assert [row[0] for row in section.aggregates.references] == [
        "Random play",
        "Behaviour policy",
        "Logged episodes",
    ]
    assert section.per_task[1].references[1:] == [
        ["Behaviour policy", "9.0"],
        ["Logged episodes", "8.0"],
    ]


@pytest.mark.parametrize(
    "change",
    [
        {"difficulty": "hard"},
        {"num_updates": 10},
        {"batch_size": 5},
        {"fingerprint": "other content"},
        {"dataset": "maze-expert", "fingerprint": "expert"},
        {"game": "miner", "dataset": "miner-expert"},
        {"game": "miner", "dataset_size": 100},
    ],
)
def test_runs_with_different_conditions_are_not_pooled(change, tmp_path):
    write_run(tmp_path)
    write_run(tmp_path, seed=1, **change)
    assert [section.aggregates.rows[0][1] for section in report(tmp_path).sections] == ["1", "1"]


def test_warm_starts_pool_by_ancestor_settings_and_level_mismatch_warns(tmp_path):
    for seed, objective in [(0, "atc"), (1, "atc"), (0, "gsf")]:
        run = write_run(tmp_path, seed=seed, bindings={"train.encoder_from": f"{objective}{seed}"})
        result = read_json(run / "result.json")
        result["ancestry"] = [{"train.seed": str(seed), "train.objective": objective}]
        result["returns"]["test"]["episodes"] = [{"level": 250 + seed}]
        write_json(run / "result.json", result)
    (section,) = report(tmp_path).sections
    assert [row[1] for row in section.aggregates.rows] == ["2", "1"]
    assert "On maze, runs were scored on different test levels." in section.warnings


def test_missing_and_duplicate_runs_warn(tmp_path):
    for game, seed in [("maze", 0), ("maze", 1), ("miner", 0), ("miner", 1)]:
        write_run(tmp_path, game=game, seed=seed)
        if (game, seed) != ("miner", 1):
            write_run(tmp_path, game=game, seed=seed, learner="iql", dataset=f"{game}-medium")
    write_run(tmp_path, learner="bc", dataset="moved/elsewhere")
    write_run(tmp_path, test=1000.0, dataset="moved/elsewhere")
    write_json(tmp_path / "grid.json", {"format_version": 1, "cells": ["seed=7"]})
    (section,) = report(tmp_path).sections
    assert [row[:2] for row in section.aggregates.rows] == [["bc", "0"], ["cql", "2"], ["iql", "1"]]
    assert section.per_task[0].rows == [
        ["bc", "1.0*", "n/a"],
        ["cql", "1.0 ± 0.0", "1.0 ± 0.0"],
        ["iql", "1.0 ± 0.0", "1.0*"],
    ]
    page = (tmp_path / "report.html").read_text()
    phrases = ["seed=7 has not finished", "bc has no run on miner", "1 on miner", "8 repeats 0"]
    assert all(phrase in page for phrase in [*phrases, "no interval: iql"])


def test_unknown_environment_warns_and_omits_reference_rows(tmp_path):
    path = write_run(tmp_path) / "result.json"
    write_json(path, read_json(path) | {"environment": {"name": "procgen/unknown"}})
    (section,) = report(tmp_path).sections
    assert section.aggregates.references == []
    assert "Random play is unknown on unknown" in (tmp_path / "report.html").read_text()
    assert len(section.warnings) == len(section.comparison.warnings) + 3


def test_report_command_does_not_import_tensorflow(tmp_path):
    write_run(directory := tmp_path / "runs")
    program = (
        "import sys; from offline_rep.cli.main import main;"
        "assert main(sys.argv[1:]) == 0; assert 'tensorflow' not in sys.modules"
    )
    output = subprocess.check_output(
        [sys.executable, "-c", program, "report", directory],
        env=os.environ | {"OFFLINE_REP_CACHE": str(tmp_path / "cache")},  # Forces random play.
        text=True,
    )
    assert "Random play" in output and (directory / "report.html").exists()


@pytest.fixture
def markup_report(tmp_path):
    """The directory of a report whose names contain HTML, LaTeX and spreadsheet syntax."""
    for seed in range(2):
        for objective in ("none", MARKUP_NAME):
            write_run(
                tmp_path,
                test=seed,
                seed=seed,
                objective=objective,
                learner=MARKUP_NAME,
                dataset=MARKUP_NAME,
            )
        write_run(tmp_path, test=seed, seed=seed, learner="[_odd", dataset=MARKUP_NAME)
    assert main(["report", str(tmp_path)]) == 0
    return tmp_path


def test_html_and_csv_escape_names_and_html_is_self_contained(markup_report):
    page = (markup_report / "report.html").read_text()
    assert "<b>" not in page and html.escape(MARKUP_NAME) in page
    urls = re.findall('(?:src|href)="([^"]*)"', page)
    assert len(urls) == 3 and all(url.startswith("data:image/svg") for url in urls)
    with (markup_report / "results.csv").open(newline="") as file:
        rows = list(csv.DictReader(file))
    assert len(rows) == 12 and {row["learner"] for row in rows} == {f"'{MARKUP_NAME}", "[_odd"}
    assert min(float(row["normalized"]) for row in rows) == -1


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs LaTeX")
def test_latex_compiles_standalone_and_as_input(markup_report):
    paper = r"\documentclass{article}\begin{document}\input{table}The end\end{document}"
    (markup_report / "paper.tex").write_text(paper)
    for name in ("table", "paper"):
        command = ["pdflatex", "-halt-on-error", "-interaction=nonstopmode", name]
        process = subprocess.run(
            command, cwd=markup_report, capture_output=True, text=True, errors="replace"
        )
        assert process.returncode == 0, process.stdout
    text = subprocess.check_output(["pdftotext", "paper.pdf", "-"], cwd=markup_report, text=True)
    assert "=SUM(A1)<b>" in text and "50%&#$x" in text and "The end" in text


def test_empty_directory_or_damaged_result_is_rejected(tmp_path):
    with pytest.raises(InputError, match="no finished run"):
        report(tmp_path)
    write_json(write_run(tmp_path) / "result.json", {"format_version": 1})
    with pytest.raises(InputError, match=r"0/result\.json is damaged"):
        report(tmp_path)
