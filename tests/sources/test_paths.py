import dataclasses
import gzip
import os
import pty
import sys
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pyarrow import feather
from records_support import write_tar
from sources_support import column, write

import feedline as ds
from feedline.common import progress
from feedline.common.settings import cache_folder
from feedline.storage.index import cached_index
from feedline.storage.paths import find_file, find_files, locate
from feedline.storage.reading import ChunkCache, read_ranges


def test_paths_globs_folders_and_file_uris_give_sorted_files(tmp_path, monkeypatch):
    root = tmp_path / "run [1]"
    for name in ("b.txt", "a.txt", "deep/er/c.TXT", ".hidden.txt", "notes.md"):
        write(root / name, "x")
    monkeypatch.chdir(root)

    def names(paths):
        return [file.name for file in find_files("Test", paths, (".txt",))]

    assert names([root / "b.txt", "a.txt"]) == names("?.txt") == names(root / "*.txt") == ["a.txt", "b.txt"]
    assert names(root) == names("**/*.[tT]*") == ["a.txt", "b.txt", "c.TXT"]
    assert names((root / "a.txt").as_uri()) == ["a.txt"]


@pytest.mark.parametrize(
    ("name", "message"), [("none.txt", "there is no file"), ("*.txt", "no file matches"), ("", "has no files ending")]
)
def test_a_path_that_stands_for_nothing_is_refused_at_once(tmp_path, name, message):
    with pytest.raises(ValueError, match=f"TextFileDataset: .*{message}"):
        ds.TextFileDataset(tmp_path / name)


def test_a_uri_shows_neither_password_nor_options():
    place = locate("s3://key:secret@bucket/a/b.txt?region=eu-west-1")
    assert str(place.parent / "c") == "s3://bucket/a/c"
    assert "secret" not in repr(place)


def test_a_range_past_the_end_and_a_changed_file_are_refused(tmp_path):
    file = find_file("Test", write(tmp_path / "a", b"0123456789"))
    assert read_ranges(file, [7, 0, 10], [3, 2, 0]) == [b"789", b"01", b""]
    with pytest.raises(ValueError, match="ends at offset 10"):
        read_ranges(file, [1], [2**60])
    write(tmp_path / "a", b"01")
    with pytest.raises(OSError, match="has changed"):
        read_ranges(file, [0], [1])


def test_the_chunk_cache_drops_what_was_used_longest_ago():
    cache, loads = ChunkCache(4), []
    for key in "abacab":
        assert cache.get(key, lambda key=key: loads.append(key) or key * 2) == key * 2
    assert loads == list("abcb")


class Counted:
    def __init__(self, path):
        self.path, self.builds = write(path, "data"), 0

    def build(self):
        self.builds += 1
        return {"values": np.arange(1000)}

    def __call__(self, version=1, options=None):
        index = cached_index("test", version, [find_file("Test", self.path)], options, self.build)
        assert index.keys() == {"values"} and index["values"].tolist() == list(range(1000))
        return self.builds


def test_an_index_is_kept_until_its_file_or_version_changes(tmp_path):
    index = Counted(tmp_path / "data")
    assert [index(), index()] == [1, 1]
    os.utime(index.path, (5, 5))
    assert [index(), index()] == [2, 2]
    write(index.path, "longer")
    os.utime(index.path, (5, 5))
    assert [index(), index(version=2)] == [3, 4]
    assert len(list(cache_folder().rglob("*.*"))) == 1
    assert index(2, "other") == 5
    assert os.listdir(tmp_path) == ["data"]


@pytest.mark.parametrize("spoil", [lambda b: b"", lambda b: b[:-9], lambda b: b[:2000] + b"\xff" + b[2001:]])
def test_a_torn_index_is_built_again(tmp_path, spoil):
    index = Counted(tmp_path / "data")
    index()
    (stored,) = cache_folder().rglob("*.npz")
    stored.write_bytes(spoil(stored.read_bytes()))
    assert [index(), index()] == [2, 2]


def test_a_pickle_in_an_index_is_not_run(tmp_path):
    class Trap:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    index = Counted(tmp_path / "data")
    index()
    (stored,) = cache_folder().rglob("*.npz")
    with np.load(stored) as arrays:
        stamp = arrays["_stamp"]
    np.savez(stored, _stamp=stamp, values=np.array([Trap()]))
    assert index() == 2
    assert not (tmp_path / "ran").exists()


def test_an_unwritable_cache_folder_is_harmless(tmp_path, monkeypatch):
    monkeypatch.setenv("FEEDLINE_CACHE_DIR", str(write(tmp_path / "a file", "")))
    index = Counted(tmp_path / "data")
    assert [index(), index()] == [1, 2]


def test_a_stored_index_of_version_1_is_read(tmp_path):
    """The sample indexes "one\\n\\ntwo\\n". The file here differs from that, so the rows show which index was used."""
    path = write(tmp_path / "a.txt", "one+-two\n")
    os.utime(path, (1_000_000, 1_000_000))
    assert column(ds.TextFileDataset(path), "text") == ["one+-two"]
    (stored,) = cache_folder().rglob("*.npz")
    stored.write_bytes((Path(__file__).parent / "index-v1.npz").read_bytes())
    assert column(ds.TextFileDataset(path, shuffle=False), "text") == ["one", "two"]


def test_progress_shows_only_on_a_terminal_and_only_for_a_long_pass(monkeypatch, capsys):
    def run(seconds):
        clock = iter([0, *[seconds] * 9])
        monkeypatch.setattr(progress, "time", type("Clock", (), {"monotonic": lambda: next(clock)}))
        with progress.Progress("Indexing", 8_000_000) as shown:
            shown.advance(2_000_000)

    run(5)
    assert capsys.readouterr().err == ""
    screen, device = pty.openpty()
    with open(device, "w") as terminal, open(screen, "rb", buffering=0) as output, monkeypatch.context() as patch:
        patch.setattr(sys, "stderr", terminal)
        run(0.5)
        run(5)
        assert output.read(1000).startswith(b"\rIndexing: 25%, 2 of 8 MB, 5 s")


def test_a_walk_goes_by_name_and_a_list_of_files_by_whole_path(tmp_path):
    for name in ("a/x", "a/deep/z", "a-b/y", "a.jpg", ".git/config"):
        write(tmp_path / name, "x")
    (tmp_path / "broken").symlink_to("a.jpg/nothing")
    root = locate(tmp_path)

    def paths(entries):
        return " ".join(path + "/" if is_folder else path for path, is_folder, _ in entries)

    assert paths(root.entries()) == "a/ a/deep/ a/deep/z a/x a-b/ a-b/y a.jpg broken"
    assert paths(root.entries(lambda name: name == "a")) == "a/ a/deep/ a/deep/z a/x a-b/ a.jpg broken"
    assert [file.name for file in root.walk()] == ["y", "a.jpg", "z", "x"]
    assert [file.name for file in root.walk(recursive=False)] == ["a.jpg"]
    (tmp_path / "a" / "loop").symlink_to(".")
    with pytest.raises(OSError, match="loop of links"):
        root.walk()


@pytest.mark.parametrize("name", ["a.txt", "a.txt.gz", "a.tar", "a.parquet", "a.arrow"])
def test_a_file_that_is_replaced_by_one_of_the_same_size_is_noticed(tmp_path, name):
    def save(digit, seconds):
        if name == "a.tar":
            write_tar(path, [("0.txt", digit.encode())])
        elif "txt" in name:
            write(path, gzip.compress(digit.encode()) if "gz" in name else digit)
        else:
            (pq.write_table if "parquet" in name else feather.write_feather)(pa.table({"x": [digit]}), path)
        os.utime(path, (seconds, seconds))

    path, kinds = tmp_path / name, {"tar": ds.WebDataset, "parquet": ds.ParquetDataset, "arrow": ds.ArrowDataset}
    save("1", 100)
    dataset = kinds.get(name[2:], ds.TextFileDataset)(path)
    assert len(dataset) == 1
    save("2", 200)
    with pytest.raises(RuntimeError, match=f"{name} has changed since it was found"):
        list(dataset)


def test_another_machines_copy_may_have_another_time(tmp_path):
    file = dataclasses.replace(find_file("Test", write(tmp_path / "a", b"01")), time=5, host="the trainer's")
    assert read_ranges(file, [1], [1]) == [b"1"]
    os.utime(file.path, (7, 7))
    with pytest.raises(OSError, match="written again"):
        read_ranges(file, [1], [1])
