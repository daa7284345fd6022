import os
from pathlib import Path

import gin
import pytest

from offline_rep import collect
from offline_rep.core.episode import EpisodeSource
from offline_rep.data.rlds.writer import write_rlds
from tests.support.agents import SPACES, make_random_episodes
from tests.support.python311 import make_cache


@pytest.fixture(autouse=True)
def clean_gin():
    yield
    gin.clear_config()


@pytest.fixture(autouse=True, scope="session")
def private_cache(tmp_path_factory):
    os.environ["OFFLINE_REP_CACHE"] = str(make_cache(tmp_path_factory.mktemp("cache")))


@pytest.fixture
def real_data():
    """The directory of datasets that other libraries wrote."""
    if "OFFLINE_REP_TEST_DATA" not in os.environ:
        pytest.skip("OFFLINE_REP_TEST_DATA is not set")
    return Path(os.environ["OFFLINE_REP_TEST_DATA"])


@pytest.fixture(scope="session")
def vector_dataset(tmp_path_factory):
    """An RLDS directory with no environment."""
    path = tmp_path_factory.mktemp("data") / "small vectors é"
    write_rlds(EpisodeSource(iter(make_random_episodes(count=40)), SPACES["discrete"], {}), path)
    return path


@pytest.fixture(scope="session")
def fruitbot_dataset(tmp_path_factory):
    """An RLDS directory of episodes from a random policy."""
    path = tmp_path_factory.mktemp("data") / "fruitbot"
    collect("procgen/fruitbot", path, num_steps=500)
    return path


@pytest.fixture
def nonblocking_serve(monkeypatch):
    """Makes `serve` return once its server is ready, and stops the server after the test."""
    servers = []
    monkeypatch.setattr(
        "offline_rep.data.reverb.server.ReverbServer.wait", lambda server: servers.append(server)
    )
    yield
    for server in servers:
        server.stop()


@pytest.fixture
def run_options(vector_dataset):
    """The options of a quick run."""
    return {
        "dataset": vector_dataset,
        "encoder": "mlp",
        "batch_size": 8,
        "num_updates": 5,
        "pretrain_updates": 5,
    }
