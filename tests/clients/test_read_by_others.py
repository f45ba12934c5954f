"""What `save` writes gives the same rows in `datasets`, pandas and `webdataset`."""

import json

import numpy as np
import pytest
from support import rows

import feedline as ds

CHATS = [
    {
        "id": n,
        "system": None if n < 7 else "Be brief.",
        "messages": [{"role": "user", "content": None if n < 5 else f"{n}?"}] * (n > 2),
        "calls": [{"name": "add"}, {"name": "add", "arguments": [2, None]}][: n // 4],
        "spans": [[1], [2, 3]][: n // 3],
        "meta": {"lang": "é" if n > 8 else None, "tags": ["a"] * (n // 6)},
    }
    for n in range(12)
]


@pytest.fixture
def chats(tmp_path):
    """The first of four files has only None and empty lists."""
    ds.config.set_executor("inline")
    (tmp_path / "in.jsonl").write_text("".join(json.dumps(row) + "\n" for row in CHATS))
    return ds.JsonLinesDataset(tmp_path / "in.jsonl", as_python=True, shuffle=False)


@pytest.fixture
def load(datasets):
    return lambda builder, files: datasets.load_dataset(builder, data_files=files, split="train")


def test_datasets_reads_nested_parquet(load, chats, tmp_path):
    assert list(load("parquet", chats.save(tmp_path / "a.parquet", 4, "parquet"))) == CHATS


def test_pandas_reads_nested_parquet(chats, tmp_path):
    chats.save(tmp_path / "out" / "a.parquet", 4, "parquet")
    frame = pytest.importorskip("pandas").read_parquet(tmp_path / "out")
    assert [list(messages) for messages in frame["messages"]] == [row["messages"] for row in CHATS]


def test_datasets_reads_compressed_json_lines(load, chats, tmp_path):
    files = chats.project(["id", "messages", "meta"]).save(tmp_path / "a.jsonl.gz", 1, "jsonl")
    assert list(load("json", files)) == [{key: row[key] for key in ("id", "messages", "meta")} for row in CHATS]


@pytest.mark.parametrize("ending", ["tar", "tar.gz"])
def test_webdataset_reads_shards(chats, photos, tmp_path, ending):
    webdataset = pytest.importorskip("webdataset")
    images = ds.ImageFolderDataset(photos, shuffle=False).map(
        lambda label: (label, np.full(2, label)), "label", ["label", "pair"]
    )
    files = ds.zip((images, chats)).save(tmp_path / f"a.{ending}", 3, "tar")
    found = list(webdataset.WebDataset(files, shardshuffle=False).decode("rgb8"))
    decoded = rows(ds.ImageFolderDataset(photos, shuffle=False, decode=True).take(12))
    assert [row["__key__"] for row in found] == [f"{n:09}" for n in range(12)]
    for row, photo, chat in zip(found, decoded, CHATS, strict=True):
        assert np.array_equal(row["image.jpg"], photo["image"])
        assert row["pair.npy"].tolist() == [row["label.cls"]] * 2 == [photo["label"]] * 2
        assert (row["id"], row.get("system.txt"), row["meta.json"]) == (chat["id"], chat["system"], chat["meta"])


def test_datasets_reads_shards(load, photos, tmp_path):
    ds.config.set_executor("inline")
    images = ds.ImageFolderDataset(photos, shuffle=False)
    found = load("webdataset", images.save(tmp_path / "a.tar", 2, "tar"))
    assert list(found["label.cls"]) == [label for _, label in images]
    assert found[0]["image.jpg"].size == (64, 48)
