import pytest

from offline_rep import estimate_grid
from offline_rep.cli.main import main
from tests.support.grids import write_grid

pytestmark = pytest.mark.slow


def test_dry_run_checks_every_cell_and_writes_nothing(vector_dataset, tmp_path, capsys):
    lines = [
        "grid.axes = {'cql.alpha': [1, -1], 'train.seed': [0, 1]}",
        "train.num_updates = 100000",
        "train.device = 'gpu'",  # A cluster's login node has none, and must still check the grid.
    ]
    path, output_directory = write_grid(tmp_path, lines, vector_dataset), tmp_path / "output"
    assert main(["grid", str(path), f"--output_dir={output_directory}", "--dry_run"]) == 1
    stdout, stderr = capsys.readouterr()
    assert "4 cells" in stdout and "Time: about 0:" in stdout
    assert "2 of 4 cells would fail" in stderr and "cql.alpha=-1,seed=1: cql.alpha" in stderr
    assert not output_directory.exists()


def test_published_dataset_is_estimated_without_download():
    bindings = [
        "SEEDS = [0]",
        "DATASETS = ['gen_dgrl/1M-expert/maze']",
        "train.batch_size = 4",
        "train.encoder = 'nature'",
    ]
    estimate = estimate_grid("gen_dgrl_protocol", gin_params=bindings)
    assert (estimate.num_cells, estimate.errors) == (4, {})
    assert estimate.frame_bytes == 64 * 64 * 3 * 10**6


def test_on_policy_estimate_covers_every_step():
    bindings = [
        "GAMES = ['procgen/maze']",
        "train_online.num_envs = 1",
        "train_online.rollout_length = 8",
        "train_online.encoder = 'nature'",
    ]
    estimate = estimate_grid("gsf_behavior", gin_params=bindings)
    assert not estimate.errors and estimate.seconds > 25e6 / 10**4


def test_off_policy_estimate_covers_rare_updates_and_checks_every_seed(tmp_path):
    lines = [
        "grid.axes = {'train_online.seed': [0, -1]}",
        "train_online.env = 'gym/CartPole-v1'",
        "train_online.learner = 'dqn'",
        "train_online.encoder = 'mlp'",
        "train_online.num_envs = 1",
        "train_online.rollout_length = 1",
        "train_online.updates_per_step = 0.25",
        "train_online.num_steps = 1000000000",
    ]
    estimate = estimate_grid(write_grid(tmp_path, lines))
    assert list(estimate.errors) == ["seed=-1"] and estimate.seconds > 10**9 / 10**5
