import errno
import fcntl
import gc
import os
import pwd
import shutil
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import pytest
from records_support import ids, write_tar
from sources_support import column, write
from support import eventually

import feedline as ds
from feedline import cli
from feedline.common.settings import cache_folder
from feedline.ops.formats import file_source
from feedline.storage import pruning
from feedline.storage.copies import require_room
from feedline.storage.disk_cache import INDEXES, ROWS, UNPACKED, write_once, write_then_rename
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


def shard(path, size=50_000):
    return ds.WebDataset(write_tar(path, [("0.cls", b"7"), ("0.bin", bytes(size))], "w:gz"), ["cls"])


def copies():
    return len(list((cache_folder() / "unpacked").glob("*-*")))


def test_the_folder_is_pruned_to_its_limit_but_copies_in_use_stay(tmp_path, monkeypatch, caplog, capsys):
    ds.config.set_executor("inline")
    monkeypatch.setenv("FEEDLINE_CACHE_LIMIT", "150K")
    for number in range(4):
        assert len(shard(tmp_path / f"{number}.tgz")) == 1
        gc.collect()
    assert copies() == 2 and not caplog.text
    in_use = [shard(tmp_path / f"{number}.tgz") for number in range(4, 7)]
    assert [ids(dataset, "cls") for dataset in in_use] == [[7]] * 3
    assert copies() == 3 and "above FEEDLINE_CACHE_LIMIT" in caplog.text
    write(cache_folder() / "leases" / "of a killed process", "\n".join(os.listdir(cache_folder() / "unpacked")))
    del in_use
    # The thread of a run may hold its dataset a moment longer.
    assert eventually(lambda: gc.collect() >= 0 and len(os.listdir(cache_folder() / "leases")) == 1)
    cli.main(["cache", "prune", "--to", "0"])
    assert copies() == 0 == len(os.listdir(cache_folder() / "leases")) and "0.0 MiB are left" in capsys.readouterr().out


def test_what_was_used_longest_ago_goes_first(tmp_path):
    paths = [write(tmp_path / f"{name}.txt", "x") for name in "abc"]
    for age, path in enumerate(paths):
        known = set((cache_folder() / "indexes").glob("*"))
        len(ds.TextFileDataset(path))
        os.utime(*set((cache_folder() / "indexes").glob("*")) - known, (age, age))
    len(ds.TextFileDataset(paths[0]))
    pruning.prune(sum(entry.size for entry in pruning.entries(INDEXES)) - 1)
    assert sorted(entry.path.stat().st_mtime for entry in pruning.entries(INDEXES)) == [0, 2]
    with pytest.raises(ValueError, match="must be a size"):
        pruning.as_bytes("FEEDLINE_CACHE_LIMIT", "lots")


def test_a_file_system_without_locks(tmp_path, monkeypatch):
    monkeypatch.setattr(fcntl, "flock", mock.Mock(side_effect=OSError(errno.ENOLCK, "No locks available")))
    dataset = shard(tmp_path / "a.tgz")
    assert ids(dataset, "cls") == [7]
    pruning.prune(0)
    assert copies() == 1


def test_without_a_writable_home_a_private_temporary_folder_serves(tmp_path, monkeypatch):
    monkeypatch.setenv("FEEDLINE_CACHE_DIR", str(blocked := write(tmp_path / "a file", "")))
    with pytest.raises(RuntimeError, match=r"copy of .*a\.tgz cannot be written.*FEEDLINE_CACHE_DIR"):
        len(shard(tmp_path / "a.tgz"))
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    monkeypatch.setattr(pwd, "getpwuid", mock.Mock(side_effect=KeyError))
    for name in ("FEEDLINE_CACHE_DIR", "XDG_CACHE_HOME", "HOME"):
        monkeypatch.delenv(name, raising=False)
    assert cache_folder() == tmp_path / f"feedline-{os.getuid()}"
    monkeypatch.setenv("HOME", str(blocked))
    assert ids(shard(tmp_path / "a.tgz"), "cls") == [7] and copies() == 1
    assert cache_folder().stat().st_mode & 0o777 == 0o700


def many_files(folder):
    for number in range(32):
        os.utime(write(folder / f"{number:02}.txt", f"{number:02}+-two\n"), (1_000_000, 1_000_000))
    return folder


def test_many_files_have_one_index_and_states_that_fit_those_of_few(tmp_path, monkeypatch):
    def state():
        with ds.TextFileDataset(tmp_path).create_tuple_iterator() as iterator:
            return next(iterator)[0].item(), iterator.state_dict()

    many_files(tmp_path)
    as_a_set = [state(), state()]
    assert len(os.listdir(cache_folder() / "indexes")) == 1
    monkeypatch.setattr(file_source, "_MANY_FILES", 99)
    assert as_a_set == [state()] * 2
    monkeypatch.undo()
    monkeypatch.setenv("FEEDLINE_CACHE_DIR", str(tmp_path / ".cache"))
    assert len(ds.TextFileDataset(tmp_path)) == 32
    write(tmp_path / "07.txt", "one\ntwo")
    assert len(ds.TextFileDataset(tmp_path)) == 33


def test_a_stored_set_of_version_1_is_read(tmp_path):
    """The sample indexes files with two lines each. Those here have one, so the rows show which index was used."""
    assert len(ds.TextFileDataset(many_files(tmp_path))) == 32
    (stored,) = cache_folder().rglob("*.npz")
    stored.write_bytes((Path(__file__).parent / "index-set-v1.npz").read_bytes())
    assert column(ds.TextFileDataset(tmp_path, shuffle=False).skip(62), "text") == ["31", "two"]
