import os
import shutil
import time
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest
from sources_support import write

from feedline.storage.copies import require_room
from feedline.storage.disk_cache import ROWS, UNPACKED, write_once, write_then_rename
from feedline.storage.paths import File


def test_a_file_is_replaced_only_by_a_whole_one(tmp_path):
    path = write(tmp_path / "a", b"old")
    with pytest.raises(KeyboardInterrupt), write_then_rename(path) as file:
        file.write(b"half")
        raise KeyboardInterrupt
    assert (os.listdir(tmp_path), path.read_bytes()) == (["a"], b"old")
    with write_then_rename(path, permissions=0o600) as file:
        file.write(b"new")
        file.flush()
        assert path.read_bytes() == b"old"
    assert (os.listdir(tmp_path), path.read_bytes(), path.stat().st_mode & 0o777) == (["a"], b"new", 0o600)


def test_an_entry_is_written_once_and_replaces_earlier_states_and_drafts():
    for name in ("key-old", "key.partial", "other-old"):
        write(UNPACKED.path(name), b"left behind")
    path, calls = UNPACKED.path("key", "new"), []

    def fill(file):
        calls.append(file.write(b"data"))
        time.sleep(0.05)  # lets the other threads reach the lock

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(write_once, [path] * 4, [fill] * 4))
    assert (calls, path.read_bytes()) == ([4], b"data")
    assert sorted(os.listdir(path.parent)) == ["key-new", "key.lock", "other-old"]


def test_spilled_rows_stop_before_copies_do(tmp_path, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda folder: SimpleNamespace(free=(256 << 20) + 10))
    assert ROWS.room(tmp_path) < 0
    require_room(File("/a.gz"), 10)
    with pytest.raises(OSError, match=r"no room for an unpacked copy of /a\.gz"):
        require_room(File("/a.gz"), 11)
