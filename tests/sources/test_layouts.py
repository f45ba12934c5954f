"""Folders as their writers mean them, and paths as `open` takes them."""

import gzip
import json
import os

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from records_support import ids, plain
from sources_support import column, write

import feedline as ds
from feedline.storage.layouts import find_data, with_compressed


@pytest.fixture
def found(tmp_path):
    """The names that count as JSON Lines in a folder with some files."""
    ds.config.set_executor("inline")

    def found(names, pattern="", **options):
        for name in names:
            write(tmp_path / name, names[name] if isinstance(names, dict) else "")
        files = find_data("Test", tmp_path / pattern, with_compressed(".jsonl", ".json", ".arrow"), **options)
        return [os.path.relpath(file.path, tmp_path) for file in files]

    return found


@pytest.mark.parametrize(
    "extra",
    [
        "_temporary/0/a.jsonl",
        "_b.jsonl",
        "a.jsonl.gz",
        "b.jsonl.lz4",
        "b.jsonl.part",
        "part-00001",
        f"cache-{0:016}.arrow",
    ],
)
def test_what_looks_like_data_and_is_left_out_is_named(found, caplog, extra):
    assert found(["a.jsonl", extra, "_SUCCESS", "a.jsonl.md5", "dataset_info.json", "notes.txt"]) == ["a.jsonl"]
    assert [f"left out {extra} in" in message for message in caplog.messages] == [True]


def test_globs_leave_out_only_what_they_do_not_name(found, tmp_path, caplog):
    assert found(["_a.jsonl", "_temporary/b.jsonl", "_k=1/c.jsonl"], "**/*.jsonl") == ["_a.jsonl", "_k=1/c.jsonl"]
    assert found([], "_temporary/*") == found([], "_t*/*") == ["_temporary/b.jsonl"]
    assert found(["_SUCCESS"], "*") == ["_a.jsonl"]
    (tmp_path / "d.jsonl").symlink_to("nothing")
    assert found([], "*.jsonl") == ["_a.jsonl"] and "left out d.jsonl" in caplog.text


def test_a_delta_table_and_images_without_a_class_are_warned_of(found, tmp_path, caplog):
    assert found(["a.jsonl", "_delta_log/0.json", "top.jpg", "train/1.jpg", "test/1.jpg", "test/2.HEIC"]) == ["a.jsonl"]
    (tmp_path / "_delta_log" / "0.json").unlink(), (tmp_path / "_delta_log").rmdir()
    assert len(ds.ImageFolderDataset(tmp_path)) == 2
    for words in ("is a Delta", "left out top.jpg", "left out test/2.HEIC", "If those are splits"):
        assert words in caplog.text


def test_a_saved_data_set_is_what_its_state_lists(found):
    state = json.dumps({"_data_files": [{"filename": "data-0.arrow"}]})
    names = {
        f"{split}/{name}": state for split in ("train", "dev") for name in ("state.json", "data-0.arrow", "tmp.arrow")
    }
    names["dataset_dict.json"] = '{"splits": ["train", "dev"]}'
    assert found(names, split="dev") == found([], "dev") == ["dev/data-0.arrow"]
    with pytest.raises(ValueError, match=r"Test: .* has the splits \['train', 'dev'\]\. Pass one as split"):
        found([])
    with pytest.raises(ValueError, match='no split "test"'):
        found([], split="test")
    with pytest.raises(ValueError, match=r"lists dev/data-1\.arrow, which is not there"):
        found({"dev/state.json": state.replace("0", "1")}, split="dev")


CARD = """---
configs:
- config_name: en
  data_files:
  - split: train
    path: [en/a-*, ./en/extra.jsonl]
  - split: test
    path: en/b.jsonl
- config_name: fr
  data_dir: fr
---
# Title
"""


def test_a_hub_card_names_configurations_and_splits(found):
    names = dict.fromkeys(["en/a-0.jsonl", "en/extra.jsonl", "en/b.jsonl", "fr/train.jsonl", "fr/dev.jsonl"], "")
    names["README.md"] = "\ufeff" + CARD.replace("\n", "\r\n")
    assert found(names, config_name="en", split="train") == ["en/a-0.jsonl", "en/extra.jsonl"]
    assert found([], config_name="fr", split="validation") == ["fr/dev.jsonl"]
    for options, message in [({}, r"\['en', 'fr'\]\. Pass one"), ({"config_name": "de"}, 'no configuration "de"')]:
        with pytest.raises(ValueError, match=message):
            found([], **options)
    for header in (
        "configs: [",
        "configs: 3",
        "configs: [{data_files: 3}]",
        "configs: !!python/object/apply:os.abort []",
    ):
        with pytest.raises(ValueError, match=r"README\.md"):
            found({"README.md": f"---\n{header}\n---\n"})


def test_splits_by_name(found, caplog):
    names = ["my_train_1.jsonl", "latest.jsonl", "val.jsonl", "hard.jsonl"]
    assert found(names) == sorted(names) and "suggest the splits ['train', 'validation']" in caplog.text
    assert found([], split="train") == ["my_train_1.jsonl"] and found([], split="hard") == ["hard.jsonl"]
    assert found([], split="val") == found([], split="validation") == ["val.jsonl"]
    assert found([f"data/{split}-00000-of-00001.jsonl" for split in ("train", "train_sft")], split="train") == [
        "data/train-00000-of-00001.jsonl"
    ]
    with pytest.raises(ValueError, match="Pass one as split"):
        found([])
    with pytest.raises(ValueError, match="no path is one"):
        found([], "val.jsonl", split="train")


def test_partition_columns_are_pyarrows(tmp_path, caplog):
    table = pa.table({"x": range(4), "year": [2024, 7, 7, None], "lang": ["a/b", "é=", "1", "1"]})
    pq.write_to_dataset(table, tmp_path / "run=1", ["year", "lang"])
    want = sorted(table.to_pylist(), key=str)
    assert sorted(plain(ds.ParquetDataset(tmp_path / "run=1", as_python=True)), key=str) == want
    found = plain(ds.ParquetDataset(tmp_path / "run=1" / "*/*/*", ["year", "x"], defaults={"year": -1}))
    assert {row["x"]: row["year"] for row in found} == {0: 2024, 1: 7, 2: 7, 3: -1}
    assert ds.ParquetDataset(tmp_path / "run=1" / "year=7").get_col_names() == ["x", "lang"]
    pq.write_table(table.select(["x"]), tmp_path / "run=1" / "top.parquet")
    assert ds.ParquetDataset(tmp_path).get_col_names() == ["x"] and "differ in their keys" in caplog.text


@pytest.mark.parametrize("ending", ["", ".gz"])
def test_partition_columns_of_text(tmp_path, ending):
    for day in (1, 2):
        for name, text in {"a.json": f'{{"x": {day}0}}', "a.csv": f"x\n{day}0"}.items():
            write(tmp_path / f"day={day}" / (name + ending), gzip.compress(text.encode()) if ending else text)
    want = [{"x": 10, "day": 1}, {"x": 20, "day": 2}]
    assert plain(ds.JsonLinesDataset(tmp_path, shuffle=False)) == want
    assert plain(ds.CSVDataset(tmp_path, column_defaults=[0, 0], shuffle=False)) == want
    assert ids(ds.JsonLinesDataset(tmp_path, ["day"], shuffle=False), "day") == [1, 2]


def test_paths_mean_what_they_mean_to_open(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("a.txt", "far/a.txt", "far/inner/b.txt", "~/a.txt", "{a,b}.txt", "b.txt"):
        write(tmp_path / name, name)
    (tmp_path / "link").symlink_to("far/inner")
    for path in ("link/../a.txt", "far/../a.txt", "~/a.txt", "{a,b}.txt", "./far//inner/b.txt"):
        with open(path) as file:
            assert column(ds.TextFileDataset(path), "text") == [file.read()]
    assert column(ds.TextFileDataset("{b,a}.txt", shuffle=False), "text") == ["a.txt", "b.txt"]
    os.mkfifo("pipe.txt")
    for path, message in [("", "empty"), ("pipe.txt", "a pipe")]:
        with pytest.raises(ValueError, match=message):
            ds.TextFileDataset(path)
