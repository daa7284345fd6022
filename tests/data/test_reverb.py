"""Tests of `serve` and its client. Each server and client starts a process, which takes 5 s."""

import json
import time

import gin
import numpy as np
import portpicker
import psutil
import pytest
import tensorflow as tf

from offline_rep import InputError, open_dataset, probe, serve, train
from offline_rep.core.batch import SequenceSpec
from offline_rep.data.holdout import split_held_out
from offline_rep.data.reverb.batch_source import ReverbBatchSource
from offline_rep.data.reverb.environment import prepare_environment
from offline_rep.data.reverb.server import ReverbServer
from offline_rep.data.sampler import gather_sequences
from tests.support.cli import format_flags, start_cli, wait_until


@pytest.fixture(scope="module")
def address(vector_dataset):
    server = serve(open_dataset(vector_dataset), portpicker.pick_unused_port(), window=3)
    yield f"localhost:{server.port}"
    server.stop()


@pytest.fixture(scope="module")
def batch_source(address):
    return ReverbBatchSource(address)


@pytest.fixture
def options(run_options, address):
    return run_options | {"dataset": "", "reverb": address}


def to_row_set(batch):
    columns = [np.reshape(column, (len(column), -1)) for column in tf.nest.flatten(batch)]
    return {tuple(row) for row in np.hstack(columns)}


def test_reverb_windows_equal_frame_store_windows(vector_dataset, batch_source):
    training_data, _ = split_held_out(open_dataset(vector_dataset))
    sequence_spec = SequenceSpec(2, (0, 2))
    expected = gather_sequences(training_data, np.arange(len(training_data.steps)), sequence_spec)
    assert to_row_set(batch_source.make_sampler(sequence_spec, 4096)(0)) == to_row_set(expected)


@pytest.mark.parametrize(
    ("sequence_spec", "message"),
    [
        (SequenceSpec(length=4), "`window=4`"),
        (SequenceSpec(frame_stack=2), "frame stacks"),
        (SequenceSpec(auxiliary_specs={"pse": SequenceSpec()}), "separate sampling of pse"),
    ],
)
def test_batch_source_rejects_unsupported_sequence_spec(batch_source, sequence_spec, message):
    with pytest.raises(InputError, match=message):
        batch_source.check_sequence_spec(sequence_spec)


@pytest.mark.slow
def test_run_trained_from_reverb_is_scored_and_probed(options, vector_dataset, tmp_path):
    result = train(tmp_path, **options, objective="gsf", running_labels=True)
    assert result["dataset_fingerprint"] == open_dataset(vector_dataset).fingerprint
    assert result["held_out_losses"]["cql/cql_loss"] > 0
    with pytest.raises(InputError, match="no training dataset"):
        probe(tmp_path)
    assert probe(tmp_path, vector_dataset) == json.loads((tmp_path / "probes.json").read_text())


@pytest.mark.parametrize(
    ("overrides", "binding", "message"),
    [
        pytest.param({"n_step": 4}, "", "`window=4`", marks=pytest.mark.slow),
        pytest.param({"objective": "pse"}, "", "separate sampling", marks=pytest.mark.slow),
        pytest.param({"objective": "gsf"}, "", "`running_labels=True`", marks=pytest.mark.slow),
        pytest.param({}, "Agent.frame_stack = 2", "frame stacks", marks=pytest.mark.slow),
        ({"dataset_size": 10}, "", "serve"),
        ({"reverb": "localhost"}, "", "HOST:PORT"),
    ],
)
def test_train_rejects_settings_that_reverb_cannot_serve(
    options, overrides, binding, message, tmp_path
):
    gin.parse_config(binding)
    with pytest.raises(InputError, match=message):
        train(tmp_path, **options | overrides)
    assert not list(tmp_path.iterdir())


def test_serve_rejects_port_in_use(vector_dataset, address):
    with pytest.raises(InputError, match="Cannot listen"):
        serve(open_dataset(vector_dataset), int(address.split(":")[1]))


@pytest.mark.slow
def test_client_rejects_empty_or_stopped_server():
    server = ReverbServer(portpicker.pick_unused_port(), {"other": 1})
    address = f"localhost:{server.port}"
    with pytest.raises(InputError, match="holds no dataset"):
        ReverbBatchSource(address)
    server.stop()
    with pytest.raises(InputError, match="No Reverb server answers"):
        ReverbBatchSource(address)


def test_failed_installation_reports_uv_error(tmp_path, monkeypatch, caplog):
    monkeypatch.setenv("OFFLINE_REP_CACHE", str(tmp_path))
    monkeypatch.setenv("UV_OFFLINE", "1")
    monkeypatch.setenv("UV_NO_CACHE", "1")
    with pytest.raises(
        InputError, match=r"(?s)Cannot install Reverb.*Python 3\.11.*uv failed with: ."
    ):
        prepare_environment()
    assert "Installing Reverb" in caplog.text and not list(tmp_path.rglob("installed"))


@pytest.mark.slow
def test_killed_server_stops_run_which_cannot_resume(run_options, tmp_path):
    port = portpicker.pick_unused_port()
    options = run_options | {"dataset": "", "reverb": f"localhost:{port}", "num_updates": 10**7}
    with start_cli("serve", run_options["dataset"], f"--port={port}") as server:
        assert server.stdout.readline().startswith("Ready")
        with start_cli(
            "train", *format_flags(run_dir=tmp_path, **options), checkpoint_seconds=0.5
        ) as run:
            wait_until(lambda: " updates/s" in run.stderr.readline().replace("? updates", ""), run)
            time.sleep(1)
            (side_process,) = psutil.Process(server.pid).children()
            server.kill()
            _, errors = run.communicate(timeout=30)
        assert "no authentication" in server.stderr.read()
    assert not side_process.is_running() or side_process.status() == psutil.STATUS_ZOMBIE
    assert run.returncode == 1
    assert f"localhost:{port}" in errors.splitlines()[-1] and "Traceback" not in errors

    server = serve(open_dataset(run_options["dataset"]), port)
    with pytest.raises(InputError, match="cannot be resumed exactly"):
        train(tmp_path, **options)
    server.stop()
