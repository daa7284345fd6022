import threading
import time

import pytest

from offline_rep.utils.files import lock_for_creation, write_atomically


def test_failed_write_keeps_previous_file(tmp_path):
    path = tmp_path / "file"
    path.write_bytes(b"previous")
    with pytest.raises(ZeroDivisionError), write_atomically(path) as file:
        file.write(b"partial")
        raise ZeroDivisionError
    assert list(tmp_path.iterdir()) == [path] and path.read_bytes() == b"previous"


def test_lock_for_creation_waits_and_logs_task(tmp_path, caplog):
    path, is_locked = tmp_path / "store", threading.Event()

    def create_slowly():
        with lock_for_creation(path, "build the store"):
            is_locked.set()
            time.sleep(3)
            path.touch()

    threading.Thread(target=create_slowly).start()
    is_locked.wait()
    with lock_for_creation(path, "build the store"):
        assert path.exists()
    assert caplog.messages == ["Waiting for another process to build the store."]
