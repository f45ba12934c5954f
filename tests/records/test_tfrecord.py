import base64
import gzip
import json
import shutil
import struct
import zlib

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from records_support import DATA, checksum, entry, example, expected, feature, framed, ids, message, plain
from support import rows

import feedline as ds
from feedline.common import settings

FILES = DATA / "tfrecord"
PLAIN, PARTS = FILES / "plain.tfrecord", FILES / "part-*.tfrecord"


def read(path, schema=None, **options):
    return ds.TFRecordDataset(path, schema, shuffle=False, **options)


def schema_of(**columns):
    schema = ds.Schema()
    for name, (kind, shape) in columns.items():
        schema.add_column(name, kind, shape)
    return schema


@pytest.fixture
def write(tmp_path):
    def write(*parts, name="made.tfrecord"):
        (tmp_path / name).write_bytes(b"".join(parts))
        return tmp_path / name

    return write


@pytest.mark.parametrize("name", ["plain", "gzip", "zlib", "empty-list", "part-0"])
def test_files_that_tensorflow_wrote(name):
    stored = expected("tfrecord")["files"][f"{name}.tfrecord"]
    found = rows(read(FILES / f"{name}.tfrecord", compression_type=stored["compression"]))
    for row, record in zip(found, stored["records"], strict=True):
        assert list(row) == sorted(record)
        for column, one in record.items():
            ((kind, want),) = one.items()
            dtype = {"int64_list": "int64", "float_list": "float32", "bytes_list": "uint8"}[kind]
            if kind == "bytes_list":
                want = [base64.b64decode(item) for item in want]
                want, dtype = (list(want[0]), dtype) if len(want) == 1 else (want, np.array(want).dtype)
            assert (row[column].tolist(), row[column].dtype) == (want, dtype)


def test_schema_selects_casts_and_reshapes():
    schema = schema_of(
        word=("string", []), box=("float64", [2, -1]), id=("int8", []), tags=("string", None), tokens=("float32", [-1])
    )
    row = rows(read(PLAIN, schema))[3]
    assert [(name, value.tolist(), value.dtype.str[1:]) for name, value in row.items()] == [
        ("word", "café", "U4"),
        ("box", [[3.0, 3.5], [4.0, 4.5]], "f8"),
        ("id", 3, "i1"),
        ("tags", ["kettle"], "U6"),
        ("tokens", [-1.0, 300.0, 70000.0, 5.0], "f4"),
    ]
    assert read(PLAIN, schema, columns_list=["id", "word"]).get_col_names() == ["id", "word"]
    assert plain(read(PLAIN, schema_of(payload=("bytes", []))))[1] == {"payload": b"\xff\0\x02\xff\0\x02\0"}


def test_json_schema_limits_the_rows(tmp_path):
    columns = {"score": {"type": "float32", "rank": 1}, "id": {"type": "int64", "rank": 0}}
    (tmp_path / "schema.json").write_text(json.dumps({"columns": columns, "numRows": 2}))
    assert [list(row) for row in rows(read(PLAIN, tmp_path / "schema.json"))] == [["id", "score"]] * 2
    assert ids(read(PLAIN, tmp_path / "schema.json", num_samples=3)) == [0, 1, 2]


@pytest.mark.parametrize(
    ("column", "cause"),
    [
        ({"tokens": ("int16", None)}, "70000, which is out of range for int16"),
        ({"box": ("float32", [3])}, r"4 values, which do not fit the shape \[3\]"),
        ({"score": ("string", None)}, "holds float32, which cannot become string"),
        ({"word": ("int64", None)}, "holds bytes, which cannot become int64"),
        ({"payload": ("string", [])}, "no UTF-8"),
        ({"tags": ("uint8", None)}, "byte strings"),
        ({"absent": ("int64", None)}, 'no feature "absent"'),
    ],
)
def test_a_schema_that_does_not_fit(column, cause):
    with pytest.raises(RuntimeError, match=cause):
        rows(read(PLAIN, schema_of(**column)))


def test_wrong_arguments():
    for options in ({"compression_type": "gzip"}, {"num_samples": -1}):
        with pytest.raises(ValueError, match="TFRecordDataset"):
            ds.TFRecordDataset(PLAIN, **options)
    with pytest.raises(RuntimeError, match="several unknown sizes"):
        ds.TFRecordDataset(PLAIN, schema_of(a=("int64", [-1, 2, -1])))
    with pytest.raises(ValueError, match="no file"):
        ds.TFRecordDataset(FILES / "absent*")
    with pytest.raises(RuntimeError, match=r'columns_list names "lable".*payload'):
        rows(read(PLAIN, columns_list=["lable"]))
    with pytest.raises(RuntimeError, match='defaults names "lable"'):
        rows(read(PLAIN, columns_list=["id"], defaults={"lable": 0}))


def test_defaults_fill_missing_features():
    with pytest.raises(RuntimeError, match=r'missing.tfrecord, offset \d+.*no feature "extra"'):
        rows(read(FILES / "missing.tfrecord"))
    assert plain(read(FILES / "missing.tfrecord", defaults={"extra": -1, "late": []})) == [
        {"extra": [1.5], "id": [0], "late": []},
        {"extra": [-1.0], "id": [1], "late": []},
        {"extra": [2.5], "id": [2], "late": [9]},
    ]
    schema = schema_of(none=("int32", [2]), text=("string", []))
    batch = plain(read(FILES / "missing.tfrecord", schema, defaults={"none": 7, "text": "?"}).batch(3))
    assert batch == [{"none": [[7, 7]] * 3, "text": ["?"] * 3}]


def test_orders():
    in_order = [0, 1, 2, 3, 10, 11, 20, 21, 22]
    assert ids(read(sorted(FILES.glob("part-*"), reverse=True), num_parallel_workers=3)) == in_order
    by_file, mixed = ds.TFRecordDataset(PARTS, shuffle=ds.Shuffle.FILES), ds.TFRecordDataset(PARTS)
    epochs = [ids(by_file) for _ in range(5)]
    assert len(set(map(tuple, epochs))) > 1
    assert all(epoch[epoch.index(0) :][:4] == [0, 1, 2, 3] and sorted(epoch) == in_order for epoch in epochs)
    assert sorted(order := ids(mixed)) == in_order != order
    assert ids(ds.TFRecordDataset(PARTS, sampler=[8, 0, 4])) == [22, 0, 10]


def test_shards():
    def shards(path, count, **options):
        return [ids(read(path, num_shards=count, shard_id=rank, **options)) for rank in range(count)]

    assert shards(PARTS, 2) == [[0, 1, 2, 3, 20, 21, 22], [10, 11]]
    assert shards(PARTS, 2, shard_equal_rows=True) == [[0, 1, 2, 3, 10], [11, 20, 21, 22, 0]]
    assert shards(FILES / "part-1.tfrecord", 5, shard_equal_rows=True) == [[10], [11], [10], [11], [10]]
    assert shards(FILES / "gzip.tfrecord", 2, compression_type="GZIP", num_samples=9) == [[0, 1, 2], [3, 4, 5]]
    with pytest.raises(RuntimeError, match="shard_equal_rows=True"):
        shards(PARTS, 4)


def test_every_flipped_bit_and_every_cut_is_reported(write):
    first, second = example(id=[1]), example(id=[2])
    for at in range(len(second)):
        flipped = second[:at] + bytes([second[at] ^ 1 << at % 8]) + second[at + 1 :]
        for number, damaged in enumerate([flipped, second[: at or 1]]):
            with pytest.raises(RuntimeError, match=rf"bad{at}-{number}.*offset {len(first)}\b.*(checksum|cut short)"):
                rows(read(write(first, damaged, name=f"bad{at}-{number}")))


def test_a_bad_record_can_be_skipped(write):
    ds.config.set_error_samples_mode(ds.ErrorSamplesMode.SKIP)
    good = [example(id=[number]) for number in range(1, 30)]
    assert ids(read(write(example(id=[0])[:-1], b"?", *good))) == list(range(1, 30))


def test_files_that_are_something_else(write, tmp_path):
    shutil.copy(PLAIN, tmp_path / "a.tfrecord")
    write(b'{"splits": ["train"]}', name="info.json")
    with pytest.raises(RuntimeError, match=r"info\.json: at offset 0.*no TFRecord file"):
        rows(read(tmp_path / "*"))
    length = struct.pack("<Q", 2**60)
    with pytest.raises(RuntimeError, match=f"claims {2**60} bytes"):
        rows(read(write(length, checksum(length), bytes(100))))
    with pytest.raises(RuntimeError, match=r"no valid tf\.train\.Example"):
        rows(read(write(framed(b"just some text"), name="text")))
    with pytest.raises(RuntimeError, match="SequenceExample"):
        rows(read(write(framed(message(2, entry("steps", b""))), name="sequence")))
    for name in ("gzip", "zlib"):
        with pytest.raises(RuntimeError, match=f'compression_type="{name.upper()}"'):
            rows(read(FILES / f"{name}.tfrecord"))
    with pytest.raises(RuntimeError, match="is not GZIP"):
        rows(read(PLAIN, compression_type="GZIP"))


def test_compressed_files(write):
    records = [example(id=[number], fill=[b"a" * 20]) for number in range(4)]
    big = example(id=[4], fill=[bytes(3000)]) * 3000  # unpacks in several steps
    path = write(gzip.compress(b"".join(records[:2])), gzip.compress(b"".join(records[2:]) + big))
    assert ids(read(path, compression_type="GZIP").take(6)) == [0, 1, 2, 3, 4, 4]
    shutil.rmtree(unpacked := settings.cache_folder() / "unpacked")
    assert ids(ds.TFRecordDataset(path, compression_type="GZIP", sampler=[3003, 1])) == [4, 1]
    write(gzip.compress(records[3]))
    assert ids(read(path, compression_type="GZIP")) == [3]
    assert [file.stat().st_size for file in unpacked.glob("*-*")] == [len(records[3])]
    with pytest.raises(RuntimeError, match=r"cut: at offset \d+, the ZLIB data is cut short"):
        rows(read(write(zlib.compress(b"".join(records))[:-2], name="cut"), compression_type="ZLIB"))
    with pytest.raises(RuntimeError, match="no TFRecord file"):
        rows(read(write(gzip.compress(bytes(20 << 20), 1), name="zeros"), compression_type="GZIP"))
    assert len(list(unpacked.glob("*-*"))) == 1
    assert not list(unpacked.glob("*.partial"))


def test_large_and_small_records_and_empty_files(write, tmp_path):
    small, large = example(id=[1], data=[b"ab"]), example(id=[2], data=[bytes(range(256)) * 300])
    write(name="a"), write(large * 3, small * 30_000, large, small, name="b"), write(name="c")
    dataset = read(tmp_path / "*")
    assert len(dataset) == 30_005
    assert [row["data"].size for row in rows(dataset.skip(30_002))] == [2, 76_800, 2]


def test_a_file_that_changes_after_indexing(write):
    dataset = read(write(example(id=[1]) * 3))
    assert len(dataset) == 3
    write(example(id=[1]))
    with pytest.raises(RuntimeError, match="has changed"):
        rows(dataset)


def test_protobuf_rules(write):
    unknown = message(9, b"?") + b"\x50\x05"
    entries = [
        entry("twice", feature([1])) + entry("twice", feature([2])),
        entry("merged", feature([1]) + feature([2], packed=False)),
        entry("oneof", feature([1]) + feature([0.5])),
        message(1, message(2, feature([3])) + unknown + message(1, b"reversed")),
        entry("kindless", b""),
    ]
    path = write(framed(unknown + b"".join(message(1, one) for one in entries)))
    assert plain(read(path)) == [{"kindless": [], "merged": [1, 2], "oneof": [0.5], "reversed": [3], "twice": [2]}]


INTEGERS = st.integers(0, 63).flatmap(lambda bits: st.integers(-(2**bits) if bits > 58 else 0, 2**bits - 1))


@given(
    st.lists(
        st.tuples(
            st.lists(INTEGERS, max_size=30),
            st.lists(st.floats(width=32, allow_nan=False), max_size=5),
            st.lists(st.binary(max_size=9), max_size=3),
        ),
        min_size=1,
        max_size=4,
    ),
    st.booleans(),
)
def test_any_values_are_read(tmp_path_factory, records, packed):
    path = tmp_path_factory.mktemp("records") / "any"
    path.write_bytes(b"".join(example(packed, a=a, b=b, c=c) for a, b, c in records))
    dataset = read(path, schema_of(a=("int64", None), b=("float32", None), c=("bytes", None)))
    assert [tuple(row.values()) for row in plain(dataset)] == records
