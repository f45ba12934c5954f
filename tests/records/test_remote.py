import numpy as np
import pyarrow as pa
import pytest
from records_support import DATA, QUICK_HOSTS, example, ids, plain, write_tar
from s3_support import bucket, s3_server  # noqa: F401
from support import check_contract

import feedline as ds
from feedline.ops.formats import spans

# ruff: noqa: F811


def test_small_rows_are_fetched_by_chunk(bucket, monkeypatch):
    monkeypatch.setattr(spans, "_CHUNK", 1000)
    monkeypatch.setattr(spans.SpanSource, "window", 3)
    ds.config.set_executor("inline")
    data = b"".join(example(id=[number]) for number in range(300))
    dataset = ds.TFRecordDataset(bucket.put("a", data))
    assert len(dataset) == 300
    before = len(bucket.reads())
    assert sorted(order := ids(dataset)) == list(range(300)) != order
    assert len(bucket.reads()) - before <= 2 * len(data) // 1000


def test_large_rows_are_fetched_alone_and_in_the_local_order(bucket, tmp_path):
    ds.config.set_executor("inline")
    members = [(f"{n}.{kind}", data) for n in range(12) for kind, data in [("cls", b"%d" % n), ("bin", bytes(300_000))]]
    uri = bucket.upload(path := write_tar(tmp_path / "a.tar", members), "a.tar")
    dataset = ds.WebDataset(uri, num_samples=3)
    assert len(dataset) == 3
    before = len(bucket.reads())
    assert ids(dataset, "cls") == ids(ds.WebDataset(path, num_samples=3), "cls")
    ranges = [span.removeprefix("bytes=").split("-") for _, span in bucket.reads()[before:]]
    assert sum(int(last) - int(first) for first, last in ranges) < path.stat().st_size * 0.6


@pytest.mark.parametrize("kind", ["gzip", "set", "tar", "arrow"])
def test_the_contract_holds_from_a_store(bucket, tmp_path, kind):
    if kind == "gzip":
        local, make = (
            DATA / "tfrecord" / "gzip.tfrecord",
            lambda at, **o: ds.TFRecordDataset(at, compression_type="GZIP", **o),
        )
    elif kind == "set":
        local, make = DATA / "mindrecord" / "three.mindrecord0", ds.MindDataset
        for number in (1, 2):
            bucket.upload(local.with_name(name := f"three.mindrecord{number}"), name)
    elif kind == "tar":
        local, make = write_tar(tmp_path / "a.tar", [(f"{n}.txt", b"%d" % n) for n in range(9)]), ds.WebDataset
    else:
        local, make, table = tmp_path / "a.arrow", ds.ArrowDataset, pa.table({"x": np.arange(9)})
        with pa.ipc.new_stream(local, table.schema) as writer:
            writer.write_table(table, 4)
    uri = bucket.upload(local, local.name)
    check_contract(lambda: make(uri), varies=True, hosts=QUICK_HOSTS)
    assert plain(make(uri, shuffle=False)) == plain(make(local, shuffle=False))


def test_file_writer(bucket):
    writer = ds.mindrecord.FileWriter(bucket.uri("set"), 2)
    writer.add_schema({"id": {"type": "int32"}})
    writer.set_header_size(1 << 14)
    writer.set_page_size(1 << 15)
    writer.write_raw_data([{"id": number} for number in range(5)])
    writer.commit()
    assert [row["id"] for row in ds.mindrecord.FileReader(bucket.uri("set1")).get_next()] == list(range(5))
