import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest

from offline_rep import InputError, grid
from offline_rep.runs.checkpoint import read_progress
from tests.support.cli import start_cli, wait_until
from tests.support.grids import read_results, write_grid
from tests.support.slurm_cluster import run_command, start_slurm


def test_slurm_grid_is_rejected_without_sbatch(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", "")
    with pytest.raises(InputError, match="no sbatch"):
        grid("smoke", tmp_path, slurm=True)


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("slurmctld") or os.geteuid(), reason="needs Slurm, as root")
def test_preempted_grid_resumes_to_the_same_results(vector_dataset, tmp_path):
    lines = ["grid.axes = {'train.seed': [0, 1]}", "grid.probe = False", "train.num_updates = 1500"]
    path, output_directory = (
        write_grid(tmp_path, lines, vector_dataset),
        tmp_path / "on the cluster",
    )
    assert not any(grid(path, tmp_path / "local").values())

    def read_logs():
        return [log_path.read_text() for log_path in output_directory.glob("slurm/*.out")]

    with tempfile.TemporaryDirectory() as slurm_directory, start_slurm(Path(slurm_directory)):
        with pytest.raises(InputError, match=r"Slurm rejected.*partition"):
            grid(path, output_directory, ["slurm.partition = 'absent'"], slurm=True)
        bindings = ["grid.axes = {'train.seed': [0]}"]
        (error,) = grid(path, tmp_path / "gpu", bindings, slurm=True, device="gpu").values()
        assert "cannot use a GPU" in error
        command = ["grid", path, f"--output_dir={output_directory}", "--slurm"]
        with start_cli(*command, stderr=subprocess.DEVNULL) as process:
            wait_until(lambda: any("Fitting the learner" in log for log in read_logs()), process)
            run_command(
                "sbatch", "-p", "urgent", "-c", "2", "--output=/dev/null", "--wait", "--wrap=true"
            )
            checkpoints = output_directory.glob("runs/*/checkpoint.npz")
            assert any(0 < record["updates"] < 1500 for record in map(read_progress, checkpoints))
        # Slurm holds a requeued job for two minutes.
        for job in run_command("squeue", "--noheader", "--array", "--format=%i").split():
            run_command("scontrol", "update", f"JobId={job}", "StartTime=now")
        # The submitting process was killed, so this call must wait for its jobs, and submit none.
        assert not any(grid(path, output_directory, slurm=True).values())
    assert len(read_logs()) == 2 and any("PREEMPTION" in log for log in read_logs())
    assert read_results(output_directory) == read_results(tmp_path / "local")
