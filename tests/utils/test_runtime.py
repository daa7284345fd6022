"""Importing the package has no side effects, and device selection has no silent fallback."""

import json
import os
import random
import subprocess
import sys

import numpy as np
import pytest
import tensorflow as tf

from offline_rep import InputError, train, train_online
from offline_rep.cli.main import main
from offline_rep.grids.config import SlurmSettings
from offline_rep.grids.slurm import choose_device
from offline_rep.utils.device import select_device
from tests.support.agents import make_random_dataset, make_small_agent
from tests.support.cli import format_flags

requires_no_gpu = pytest.mark.skipif(
    bool(tf.config.list_physical_devices("GPU")), reason="has a GPU"
)


def run_python(program):
    """Runs `program` without this process's TensorFlow and Keras environment variables."""
    environment = {
        name: value for name, value in os.environ.items() if not name.startswith(("TF_", "KERAS_"))
    }
    command = [sys.executable, "-c", program]
    return subprocess.run(command, env=environment, capture_output=True, text=True, check=True)


@pytest.fixture
def install_driver(tmp_path, monkeypatch):
    """Returns a function that puts a fake nvidia-smi on the PATH."""

    def install(script):
        (tmp_path / "nvidia-smi").write_text(f"#!/bin/sh\n{script}\n")
        (tmp_path / "nvidia-smi").chmod(0o755)
        monkeypatch.setenv("PATH", str(tmp_path), prepend=":")
        monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)

    return install


@pytest.mark.slow
def test_import_changes_no_setting():
    process = run_python(
        "import logging, os, random, numpy as np, tensorflow as tf\n"
        "def get_settings():\n"
        "    return ({k: v for k, v in os.environ.items() if k.startswith(('TF', 'KERAS'))},"
        " logging.root.level, tf.get_logger().level, random.getstate(),"
        " np.random.get_state()[1].tolist(), tf.compat.v1.get_seed(1),"
        " tf.config.threading.get_intra_op_parallelism_threads())\n"
        "before = get_settings()\n"
        "import offline_rep\n"
        "[getattr(offline_rep, name) for name in offline_rep.__all__]\n"
        "print(get_settings() == before)\n"
        "offline_rep.configure_runtime()"
    )
    assert process.stdout == "True\n" and "after TensorFlow was imported" in process.stderr


def test_configured_runtime_imports_tensorflow_silently():
    process = run_python(
        "import os, offline_rep; offline_rep.configure_runtime(); import tensorflow as tf;"
        "tf.ones(2) + 1; print(os.environ['TF_NUM_INTRAOP_THREADS'])"
    )
    assert (process.stdout, process.stderr) == ("1\n", "")


def test_building_agent_leaves_global_random_streams_unchanged():
    def draw_numbers_after(action):
        for set_seed in (random.seed, np.random.seed, tf.random.set_seed):
            set_seed(7)
        tf.random.uniform([])
        action()
        return random.random(), np.random.random(), float(tf.random.uniform([]))

    dataset = make_random_dataset()
    assert draw_numbers_after(lambda: make_small_agent(dataset)) == draw_numbers_after(lambda: None)
    tf.random.set_seed(None)


def test_run_prints_and_records_device(run_options, tmp_path, capsys):
    assert main(["train", *format_flags(run_dir=tmp_path, device="cpu", **run_options)]) == 0
    device = json.loads((tmp_path / "result.json").read_text())["device"]
    assert device.startswith("cpu (") and f"Device: {device}\n" in capsys.readouterr().err
    assert train(tmp_path, **run_options)["device"] == device  # The flag does not identify the run.


@requires_no_gpu
def test_unusable_gpu_stops_run_before_it_writes(install_driver, run_options, tmp_path):
    install_driver("echo 'Driver/library version mismatch'; exit 18")
    with pytest.raises(InputError, match=r"version mismatch.*`device='cpu'`"):
        train(tmp_path / "run", **run_options)
    with pytest.raises(InputError, match="version mismatch"):
        train_online(tmp_path / "run", env="gym/CartPole-v1")
    assert not (tmp_path / "run").exists()
    assert select_device("cpu").startswith("cpu")


@requires_no_gpu
def test_missing_gpu_names_its_cause(install_driver, monkeypatch):
    monkeypatch.setenv("PATH", "")
    with pytest.raises(InputError, match="no NVIDIA driver"):
        select_device("gpu")
    install_driver("echo 'GPU 0: Fake'")
    with pytest.raises(InputError, match=r'(CUDA|cuda).*pip install "\.\[gpu\]"'):
        select_device("auto")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    with pytest.raises(InputError, match="CUDA_VISIBLE_DEVICES is ''"):
        select_device("auto")


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({}, False),
        ({"gpus": 1}, True),
        ({"options": {"gres": "gpu:a100:1"}}, True),
        ({"options": {"gpus-per-task": 1}}, True),
        ({"options": {"gres": "scratch:1"}}, False),
    ],
)
def test_slurm_gpu_request_is_recognized(settings, expected):
    assert choose_device("auto", SlurmSettings(**settings)) == ("gpu" if expected else "cpu")
