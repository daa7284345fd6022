"""Downloads of published datasets, from a server on the loopback interface."""

import functools
import http.server
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from offline_rep.data.download import fetch_published_dataset, is_published
from offline_rep.data.loading import open_source
from offline_rep.data.rlds import writer
from offline_rep.utils.errors import InputError
from tests.support import layouts
from tests.support.storage import simulate_full_disk

DATASET_NAME = "gen_dgrl/1M-expert/maze"


class RequestHandler(http.server.SimpleHTTPRequestHandler):
    """Records each request's path, and sends at most `server.max_bytes` of a file."""

    def copyfile(self, source, output):
        time.sleep(0.1)  # So that a concurrent caller starts during the download.
        output.write(source.read(self.server.max_bytes))

    def log_request(self, *_):
        self.server.requested_paths.append(self.path)

    def log_error(self, *_):
        pass


@pytest.fixture
def episodes():
    return layouts.make_episodes(terminated=[True] * 3)


@pytest.fixture(autouse=True)
def server(tmp_path, monkeypatch, episodes):
    set_directory = tmp_path / "site" / "1M" / "expert"
    set_directory.mkdir(parents=True)
    episode_directory = layouts.write_gen_dgrl(tmp_path / "maze", episodes, pickled=True)
    layouts.write_archive(set_directory / "maze.tar.xz", episode_directory)
    handler = functools.partial(RequestHandler, directory=tmp_path / "site")
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        server.requested_paths, server.max_bytes = [], None
        monkeypatch.setenv("OFFLINE_REP_GEN_DGRL_URL", f"http://127.0.0.1:{server.server_port}/")
        monkeypatch.setenv("OFFLINE_REP_CACHE", str(tmp_path / "cache"))
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


def list_cached_names(tmp_path):
    return [path.name for path in tmp_path.glob("cache/gen_dgrl/*/*") if path.suffix != ".lock"]


def test_dataset_is_downloaded_once_and_records_license(server, episodes, tmp_path, capsys):
    source = open_source(DATASET_NAME)
    layouts.assert_imported_episodes(source.episodes, episodes, last_frames=False)
    assert source.metadata["environment"]["name"] == "procgen/maze"
    assert source.metadata["license"] == "CC BY-NC 4.0"
    stderr = capsys.readouterr().err
    assert all(text in stderr for text in ("CC BY-NC 4.0", "Mediratta", "Downloading: 100%"))

    assert fetch_published_dataset("gen_dgrl/1m-Expert/Maze") == fetch_published_dataset(
        DATASET_NAME
    )
    assert server.requested_paths == ["/1M/expert/maze.tar.xz"]
    assert list_cached_names(tmp_path) == ["maze"]


def test_concurrent_callers_share_one_download(server):
    # Each call opens the lock file separately, so threads contend as processes do.
    with ThreadPoolExecutor(2) as executor:
        first, second = executor.map(fetch_published_dataset, [DATASET_NAME, DATASET_NAME])
    assert first == second
    assert len(server.requested_paths) == 1


def test_failed_download_leaves_no_file_and_can_be_retried(server, tmp_path):
    with pytest.raises(InputError, match=r"10M/maze.tar.xz: HTTP 404"):
        fetch_published_dataset("gen_dgrl/10M/maze")
    server.max_bytes = 5000
    with pytest.raises(InputError, match="connection failed or was interrupted"):
        fetch_published_dataset(DATASET_NAME)
    assert not list_cached_names(tmp_path)

    server.max_bytes = None
    assert len(list(open_source(DATASET_NAME).episodes)) == 3


def test_partial_file_of_killed_download_is_deleted(tmp_path):
    partial_file = tmp_path / "cache/gen_dgrl/1M-expert/.maze.tar.xz.1.partial"
    partial_file.parent.mkdir(parents=True)
    partial_file.touch()
    fetch_published_dataset(DATASET_NAME)
    assert list_cached_names(tmp_path) == ["maze"]


def test_full_disk_error_names_archive(tmp_path):
    with (
        pytest.raises(InputError, match=r"maze.tar.xz: File too large"),
        simulate_full_disk(50_000),
    ):
        fetch_published_dataset(DATASET_NAME)
    assert not list_cached_names(tmp_path)


def test_interrupted_import_reuses_archive(server, tmp_path, monkeypatch):
    def raise_interrupt(*_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(writer, "encode_png", raise_interrupt)
        fetch_published_dataset(DATASET_NAME)
    assert list_cached_names(tmp_path) == ["maze.tar.xz"]
    assert len(list(open_source(DATASET_NAME).episodes)) == 3
    assert (len(server.requested_paths), list_cached_names(tmp_path)) == (1, ["maze"])


def test_html_response_leaves_no_file(tmp_path):
    (tmp_path / "site/1M/expert/maze.tar.xz").write_text("<html>Sign in</html>")
    with pytest.raises(InputError, match=r"maze.tar.xz"):
        fetch_published_dataset(DATASET_NAME)
    assert not list_cached_names(tmp_path)


def test_unknown_name_is_rejected_before_any_request(server):
    assert is_published("gen_dgrl/anything") and not is_published("maze-medium")
    with pytest.raises(InputError, match="Did you mean '1M-expert'"):
        fetch_published_dataset("gen_dgrl/1M-export/maze")
    with pytest.raises(InputError, match="Did you mean 'maze'"):
        fetch_published_dataset("gen_dgrl/1M-expert/mace")
    assert not server.requested_paths
