"""Runs the code and the commands in docs/extending.md."""

import json
import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
import tensorflow as tf

ROOT = Path(__file__).parents[2]


def read_code_block(language):
    page = (ROOT / "docs" / "extending.md").read_text("utf-8")
    (block,) = re.findall(rf"```{language}\n(.*?)```", page, re.DOTALL)
    return block


def test_example_has_fewer_than_40_lines():
    assert len(read_code_block("python").splitlines()) < 40


@pytest.mark.slow
def test_example_trains_from_outside_the_package(tmp_path):
    (tmp_path / "my_objective.py").write_text(read_code_block("python"))
    for command in read_code_block("sh").replace("\\\n", "").splitlines():
        program, *arguments = shlex.split(command)
        assert program == "offline-rep"
        # Like the installed command, -P starts without the working directory on the import path.
        process = subprocess.run(
            [sys.executable, "-P", "-m", "offline_rep", *arguments],
            cwd=tmp_path,
            env=os.environ | {"PYTHONPATH": str(ROOT)},
            capture_output=True,
            text=True,
        )
        assert process.returncode == 0, process.stderr

    run_directory = tmp_path / "run"
    assert json.loads((run_directory / "result.json").read_text())["weights_sha256"]
    assert any(
        "my_objective.offset = 2" in path.read_text() for path in run_directory.glob("*.gin")
    )
    logged_metrics = {
        value.tag: tf.make_ndarray(value.tensor)
        for path in run_directory.rglob("*tfevents*")
        for event in tf.compat.v1.train.summary_iterator(str(path))
        for value in event.summary.value
    }
    assert 0 <= logged_metrics["my_objective/accuracy"] <= 1
    assert logged_metrics["my_objective/feature_grad_norm"] > 0
