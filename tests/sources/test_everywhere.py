"""Every source gives the same rows on each host, after a resume, and from S3."""

import json

import pytest
from s3_support import Bucket, bucket, s3_server  # noqa: F401
from sources_support import column, write, write_cifar, write_coco, write_manifest, write_mnist, write_voc
from support import check_contract, digests, rows, write_photos

import feedline as ds
from feedline.ops.formats import lines
from feedline.storage import reading, requests
from feedline.storage.paths import find_file, find_files, locate

# ruff: noqa: F811

SOURCES = {
    "folder": lambda at, **how: ds.ImageFolderDataset(at("photos"), **how),
    "coco": lambda at, **how: ds.CocoDataset(
        at("coco/images"), at("coco/coco.json"), masks=True, keep_empty=True, **how
    ),
    "boxes": lambda at, **how: ds.VOCDataset(at("voc"), "Detection", **how),
    "masks": lambda at, **how: ds.VOCDataset(at("voc"), decode=True, **how),
    "manifest": lambda at, **how: ds.ManifestDataset(at("listed/data.manifest"), **how),
    "mnist": lambda at, **how: ds.MnistDataset(at("mnist"), **how),
    "cifar": lambda at, **how: ds.Cifar100Dataset(at("cifar"), **how),
    "text": lambda at, **how: ds.TextFileDataset(at("text/*"), **how),
    "csv": lambda at, **how: ds.CSVDataset(at("text"), column_defaults=[0], **how),
    "json": lambda at, **how: ds.JsonLinesDataset([at("text/c.jsonl")], **how),
}


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    root = tmp_path_factory.mktemp("data")
    write_photos(root / "photos", 6)
    for name in (
        "class0/a/é.JPG",
        "class0/a.jpg",
        "class0/.hidden.jpg",
        "class0-b/x.png",
        "class0/notes.txt",
        "top.jpg",
    ):
        write(root / "photos" / name, name)
    write_coco(root / "coco")
    write_voc(root / "voc")
    write_manifest(root / "listed")
    write_mnist(root / "mnist")
    write_cifar(root / "cifar" / "train.bin", [[n, n] for n in range(5)])
    for name in "ab":
        write(root / "text" / f"{name}.csv", "n,s\n" + "".join(f"{n},{name}\n" for n in range(9)))
    write(root / "text" / "c.jsonl", "".join(json.dumps({"n": [1] * n, "d": {"s": str(n)}}) + "\n" for n in range(9)))
    return root


@pytest.fixture(scope="module")
def copy(data, s3_server):
    stored = Bucket(s3_server)
    stored.upload(data, "data")
    return lambda name: stored.uri(f"data/{name}")


@pytest.mark.parametrize("source", SOURCES)
def test_contract(data, source):
    check_contract(lambda: SOURCES[source](data.joinpath), hosts=[("inline", True, 1), ("ray", True, 2)])


@pytest.mark.parametrize("source", SOURCES)
def test_s3_gives_the_rows_of_a_disk(data, copy, source):
    ds.config.set_executor("inline")
    assert digests(SOURCES[source](copy, shuffle=False)) == digests(SOURCES[source](data.joinpath, shuffle=False))


@pytest.mark.parametrize("source", ["folder", "csv"])
def test_contract_on_s3(copy, source):
    check_contract(lambda: SOURCES[source](copy), varies=True, hosts=[("inline", True, 1), ("ray", True, 2)])


def test_a_cache_notices_a_changed_mask(tmp_path):
    ds.config.set_executor("inline")
    dataset = ds.VOCDataset(write_voc(tmp_path), usage="val", cache=ds.DatasetCache(1))
    assert rows(dataset)[0]["target"].tobytes().startswith(b"\x89PNG")
    write(tmp_path / "SegmentationClass" / "c.png", b"new")
    assert rows(dataset)[0]["target"].tobytes() == b"new"


def test_shards_of_files_work_under_a_cache(data):
    def shard(**options):
        return digests(ds.CSVDataset(data / "text", num_shards=2, shard_id=1, **options))

    ds.config.set_executor("inline")
    cache = ds.DatasetCache(2)
    assert shard(cache=cache) == shard(cache=cache) == shard()


def test_globs_on_s3(copy):
    def names(pattern):
        return [file.name for file in find_files("Test", copy(pattern))]

    assert names("text/*.csv") == names("*/[ab].csv") == names("**/*.csv") == ["a.csv", "b.csv"]
    with pytest.raises(ValueError, match=r"no file matches s3://bucket\d+/data/\*\.csv\.$"):
        names("*.csv")


@pytest.mark.parametrize("enter", [None, bool, "class0".__eq__], ids=["no folder", "all", "one"])
def test_a_store_is_walked_as_a_disk_is(data, copy, enter):
    stored, local = (list(locate(root).entries(enter)) for root in (copy("photos"), data / "photos"))
    assert [entry[:2] for entry in stored] == [entry[:2] for entry in local]


def test_a_manifest_may_name_objects_in_its_bucket(tmp_path, bucket):
    write_manifest(tmp_path, f"s3://{bucket.name}/set/")
    bucket.upload(tmp_path, "set")
    ds.config.set_executor("inline")
    (row,) = rows(ds.ManifestDataset(bucket.uri("set/data.manifest"), "eval"))
    assert row["image"].tobytes() == (tmp_path / "pictures" / "2.jpg").read_bytes()


def test_reads_are_ranged_and_neighbours_are_joined(bucket, monkeypatch):
    monkeypatch.setattr(reading, "_GAP", 4)
    monkeypatch.setattr(reading, "_REQUEST", 50)
    content = bytes(range(256))
    starts, lengths = [100, 0, 12, 5, 256], [80, 10, 3, 2, 0]
    found = reading.read_ranges(find_file("Test", bucket.put("a", content)), starts, lengths)
    assert found == [content[start : start + length] for start, length in zip(starts, lengths)]
    assert sorted(span for _, span in bucket.reads()) == ["bytes=0-14", "bytes=100-149", "bytes=150-179"]


def test_a_shuffled_epoch_fetches_chunks_and_not_rows(bucket, monkeypatch):
    monkeypatch.setattr(lines, "_BLOCK", 1000)
    monkeypatch.setattr(lines.Lines, "window", 3)
    ds.config.set_executor("inline")
    ds.config.set_num_parallel_workers(1)
    text = [f"{n:09}" for n in range(2000)]
    uri = bucket.put("a.txt", "\n".join(text).encode())
    assert len(ds.TextFileDataset(uri)) == 2000
    indexing = len(bucket.reads())
    found = column(ds.TextFileDataset(uri), "text")
    assert sorted(found) == text and 1 < len({line[:-2] for line in found[:300]}) <= 3
    assert len(bucket.reads()) - indexing < 30  # 20 chunks; a block that spans many windows may drop one


def test_failed_reads_are_retried_and_a_lasting_failure_is_named(bucket, monkeypatch):
    monkeypatch.setattr(requests, "_PAUSES", (0, 0))
    ds.config.set_executor("inline")
    uri = bucket.put("a.txt", b"one\n")
    bucket.server.failures = 2
    assert column(ds.TextFileDataset(uri), "text") == ["one"]
    dataset = ds.TextFileDataset(uri)
    bucket.filesystem.delete_file(f"{bucket.name}/a.txt")
    with pytest.raises(RuntimeError, match=rf"TextFileDataset.*s3://{bucket.name}/a\.txt, line 1") as failure:
        rows(dataset)
    assert "secret" not in str(failure.value)
