import contextlib
import gc
import json
import shutil
import sqlite3
import struct

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from records_support import DATA, assert_mind_row, expected, ids, plain
from support import rows

import feedline as ds
from feedline.mindrecord import FileReader, FileWriter

FILES, SETS = DATA / "mindrecord", expected("mindrecord")["sets"]
ALL_TYPES = FILES / "all-types.mindrecord"
SIMPLE = {"id": {"type": "int32"}, "data": {"type": "bytes"}}


def stored_rows(name):
    return [row for file in SETS[name]["files"].values() for row in file]


def first_file(name):
    return FILES / next(iter(SETS[name]["files"]))


def writer_of(path, schema=SIMPLE, count=1, **options):
    writer = FileWriter(path, count, **options)
    writer.add_schema(schema)
    writer.set_header_size(1 << 14)
    writer.set_page_size(1 << 15)
    return writer


def simple(numbers, size=3):
    return [{"id": number, "data": bytes([number % 256]) * size} for number in numbers]


def edit_header(source, target, edit):
    data = source.read_bytes()
    header = json.loads(data[8 : 8 + struct.unpack_from("<Q", data)[0]])
    edit(header)
    text = json.dumps(header).encode()
    target.write_bytes(struct.pack("<Q", len(text)) + text + data[8 + len(text) :])
    return target


@pytest.mark.parametrize("name", SETS)
def test_files_that_mindspore_wrote(name):
    schema, reader = SETS[name]["schema"], FileReader(first_file(name))
    assert (reader.schema(), reader.len()) == (schema, len(stored_rows(name)))
    found = rows(ds.MindDataset(first_file(name), shuffle=False))
    for row, read, stored in zip(found, reader.get_next(), stored_rows(name), strict=True):
        assert list(row) == sorted(schema)
        assert_mind_row(read, stored, schema)
        assert_mind_row({k: v if "shape" in schema[k] else v.item() for k, v in row.items()}, stored, schema)
        for field, entry in schema.items():
            assert row[field].shape == (1,) if entry["type"] == "bytes" else "shape" in entry or row[field].ndim == 0
            assert entry["type"] in ("bytes", "string", row[field].dtype.name)


def test_a_list_reads_just_those_files_in_order():
    files = {name: [row["id"] for row in found] for name, found in SETS["three"]["files"].items()}
    names = ["three.mindrecord2", "three.mindrecord0"]
    assert ids(ds.MindDataset([FILES / name for name in names], shuffle=False)) == files[names[0]] + files[names[1]]
    assert len(ds.MindDataset(FILES / "three.mindrecord1")) == len(ds.MindDataset(FILES / "three*")) == 12
    assert ds.MindDataset(ALL_TYPES, ["tokens", "id"]).get_col_names() == ["tokens", "id"]
    with pytest.raises(RuntimeError, match=r"pages\.mindrecord has the schema"):
        len(ds.MindDataset([ALL_TYPES, first_file("pages")]))
    with pytest.raises(RuntimeError, match='columns_list names "lable"'):
        len(ds.MindDataset(ALL_TYPES, ["lable"]))


def test_moved_and_renamed_files_without_their_index(tmp_path):
    for number in range(3):
        shutil.copy(FILES / f"three.mindrecord{number}", tmp_path / f"train-{number}")
    assert sorted(ids(ds.MindDataset(tmp_path / "train-1"))) == list(range(12))
    assert len(ds.MindDataset(shutil.copy(ALL_TYPES, tmp_path / "other"))) == 12
    (tmp_path / "train-2").unlink()
    with pytest.raises(RuntimeError, match="train-2 is missing"):
        ds.MindDataset(tmp_path / "train-0")


def test_samplers_shards_and_padding():
    assert ids(ds.MindDataset(ALL_TYPES, shuffle=False, num_shards=5, shard_id=3)) == [3, 8, 1]
    picked = rows(ds.MindDataset(ALL_TYPES, sampler=ds.PKSampler(2)))
    assert [row["label"] for row in picked] == [0, 0, 1, 1, 2, 2]
    assert len({row["id"].item() for row in picked}) == 6
    in_files = ids(ds.MindDataset(first_file("three"), shuffle=ds.Shuffle.INFILE))
    assert sorted(in_files[:4]) == sorted(row["id"] for row in stored_rows("three")[:4])

    sample = {"id": -1, "payload": b"no", "tokens": []}
    options = {"columns_list": list(sample), "padded_sample": sample, "num_shards": 5}
    last = plain(ds.MindDataset(ALL_TYPES, shuffle=False, shard_id=3, num_padded=3, **options).mark_padding())
    assert [(row["id"], row["is_padding"]) for row in last] == [(3, False), (8, False), (-1, True)]
    assert (last[2]["payload"], last[2]["tokens"]) == ([b"no"], [])
    everyone = [x for rank in range(5) for x in ids(ds.MindDataset(ALL_TYPES, shard_id=rank, num_padded=3, **options))]
    assert sorted(everyone) == [-1, -1, -1, *range(12)]
    with pytest.raises(RuntimeError, match="num_padded=3 would"):
        ds.MindDataset(ALL_TYPES, shard_id=0, num_padded=1, **options).get_dataset_size()


@pytest.mark.parametrize(
    ("options", "error"),
    [
        ({"padded_sample": {"id": 0}, "num_padded": 1}, RuntimeError),
        ({"padded_sample": {"id": 0}, "columns_list": ["id"]}, RuntimeError),
        ({"padded_sample": {"id": 0}, "columns_list": ["id", "big"], "num_padded": 1}, ValueError),
        ({"shuffle": ds.Shuffle.FILES, "num_samples": 2}, ValueError),
        ({"sampler": [0], "shuffle": False}, RuntimeError),
        ({"shuffle": 1}, TypeError),
    ],
)
def test_wrong_arguments(options, error):
    with pytest.raises(error, match="MindDataset"):
        ds.MindDataset(ALL_TYPES, **options)


def test_damaged_files(tmp_path):
    data = ALL_TYPES.read_bytes()

    def refused(content, cause):
        (path := tmp_path / f"bad{len(list(tmp_path.iterdir()))}").write_bytes(content)
        with pytest.raises(RuntimeError, match=rf"{path.name}\b.*{cause}"):
            rows(ds.MindDataset(path))

    refused((FILES / "encrypted.mindrecord").read_bytes(), "encrypted")
    refused(b"", "no MindRecord file")
    refused(struct.pack("<Q", 2**60) + data[8:], "claims")
    refused(struct.pack("<Q", 10**5) + b"[" * 10**5, "header is damaged")
    refused(data[:-10], f"offset {len(data) - 10}, the file is cut short")
    refused(data[:16384] + struct.pack("<Q", 2**60) + data[16392:], "offset 16384, a record claims")
    refused(data[:16392] + b"\xff" + data[16393:], "offset 16392.*damaged")
    for edit in (
        lambda header: header.update(version="9.0"),
        lambda header: header.pop("schema"),
        lambda header: header["page"][0].update(end_row_id=2**40),
        lambda header: header["page"][1].update(page_size=-1),
        lambda header: header["page"].append(header["page"][0]),
    ):
        refused(edit_header(ALL_TYPES, tmp_path / "edited", edit).read_bytes(), "damaged")
    (tmp_path / "hashed").write_bytes(data + bytes(32) + struct.pack(">I", 32) + b"HASH")
    assert len(rows(ds.MindDataset(tmp_path / "hashed"))) == 12


def test_version_2_leaves_integers_unpacked(tmp_path):
    writer = writer_of(tmp_path / "new", {"a": {"type": "bytes"}})
    writer.write_raw_data([{"a": struct.pack("<3i", 1, -200, 70000)}])
    writer.commit()

    def older(header):
        header["version"], header["schema"][0]["schema"]["a"] = "2.0", {"type": "int32", "shape": [-1]}

    assert plain(ds.MindDataset(edit_header(tmp_path / "new", tmp_path / "old", older))) == [{"a": [1, -200, 70000]}]


def query(path, sql):
    with contextlib.closing(sqlite3.connect(f"file:{path}.db?immutable=1", uri=True)) as database:
        return database.execute(sql).fetchall()


@pytest.mark.parametrize("name", [name for name in SETS if name != "three"])
def test_writing_the_samples_again(tmp_path, name):
    schema, path = SETS[name]["schema"], tmp_path / first_file(name).name
    writer = writer_of(path, schema)
    writer.write_raw_data(list(FileReader(first_file(name)).get_next()))
    writer.commit()
    for row, stored in zip(FileReader(path).get_next(), stored_rows(name), strict=True):
        assert_mind_row(row, stored, schema)
    fields = "".join(f", {field}_0" for field in SETS[name]["index_fields"] or () if field != "score")
    sizes = f"SELECT ROW_ID, PAGE_OFFSET_BLOB_END - PAGE_OFFSET_BLOB{fields} FROM INDEXES ORDER BY ROW_ID"
    for sql in (sizes, "SELECT * FROM SHARD_NAME"):
        assert query(path, sql) == query(first_file(name), sql)
    assert sorted(file.name for file in tmp_path.iterdir()) == [path.name, path.name + ".db"]


def test_sets_and_appending(tmp_path):
    writer = writer_of(tmp_path / "set", count=11)
    writer.write_raw_data(simple(range(25), 12_000))
    writer.write_raw_data(simple(range(25, 33), 12_000))
    assert not list(tmp_path.glob("set*"))
    writer.commit()
    assert [len(ds.MindDataset([tmp_path / f"set{number:02}"])) for number in range(11)] == [3] * 11
    writer = FileWriter.open_for_append(tmp_path / "set03")
    writer.write_raw_data(simple(range(33, 60), 12_000), parallel_writer=True)
    assert len(ds.MindDataset(tmp_path / "set00")) == 33
    writer.commit()
    assert sorted(FileReader(tmp_path / "set10").get_next(), key=lambda row: row["id"]) == simple(range(60), 12_000)
    data = (tmp_path / "set00").read_bytes()
    places = query(tmp_path / "set00", "SELECT id_0, PAGE_ID_BLOB, PAGE_OFFSET_BLOB, PAGE_OFFSET_BLOB_END FROM INDEXES")
    assert len(places) == 30
    for number, page, start, end in places:
        assert data[(1 << 14) + (page << 15) :][start + 8 : end] == bytes([number]) * 12_000


def test_the_reader_keeps_the_order_and_names_a_bad_row(tmp_path):
    writer = writer_of(path := tmp_path / "a")
    writer.write_raw_data(simple(range(300)))
    writer.commit()
    assert list(FileReader(path, 3).get_next()) == simple(range(300))
    path.write_bytes(path.read_bytes()[:-9] + b"\xc1" * 9)
    found = []
    with pytest.raises(RuntimeError, match=r"FileReader: .*a, offset \d+.*damaged"):
        found.extend(FileReader(path, 2).get_next())
    assert found == simple(range(299))


def test_appending_to_a_file_of_mindspore(tmp_path):
    before = list(FileReader(first_file("pages")).get_next())
    writer = FileWriter.open_for_append(path := shutil.copy(first_file("pages"), tmp_path))
    writer.write_raw_data(before[:7])
    writer.commit()
    assert list(FileReader(path).get_next()) == before + before[:7]


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"id": 2**31}, "out of range"),
        ({"id": 1.5}, "cannot become int32"),
        ({"id": [1, 2]}, "do not fit"),
        ({"data": "text"}, "holds bytes"),
        ({"data": bytes(1 << 15)}, "set_page_size"),
        ({"box": np.zeros((4, 3))}, "shape"),
        ({"box": None}, "None"),
    ],
)
def test_a_row_that_does_not_fit_is_refused_with_its_call(tmp_path, change, cause):
    writer = writer_of(
        tmp_path / "a", SIMPLE | {"box": {"type": "float32", "shape": [-1, 4]}, "x": {"type": "float64"}}
    )
    good = {"id": 1, "data": b"", "box": [[1, 2, 3, 4]], "x": float("nan")}
    with pytest.raises((TypeError, ValueError), match=rf"raw_data\[1\].*{cause}"):
        writer.write_raw_data([good, good | change])
    with pytest.raises(ValueError, match='"x" is missing'):
        writer.write_raw_data([{"id": 1}])
    writer.write_raw_data([good, good | {"x": 1}])
    writer.commit()
    np.testing.assert_array_equal(ids(ds.MindDataset(tmp_path / "a", shuffle=False), "x"), [np.nan, 1.0])


def test_writer_refusals(tmp_path):
    for schema in ({}, {"a b": {"type": "int32"}}, {"a": {"type": "int8"}}, {"a": {"type": "string", "shape": [1]}}):
        with pytest.raises(ValueError, match="add_schema"):
            FileWriter(tmp_path / "a").add_schema(schema)
    with pytest.raises(RuntimeError, match="add_schema first"):
        FileWriter(tmp_path / "a").write_raw_data([])
    writer = writer_of(tmp_path / "a")
    with pytest.raises(ValueError, match='"data" cannot be indexed'):
        writer.add_index(["data"])
    writer.write_raw_data(simple([1]))
    with pytest.raises(RuntimeError, match="started"):
        writer.set_page_size(1 << 20)
    writer.commit()
    with pytest.raises(RuntimeError, match="committed"):
        writer.write_raw_data(simple([2]))
    with pytest.raises(RuntimeError, match="exists already"):
        FileWriter(tmp_path / "a")
    writer = writer_of(tmp_path / "a", overwrite=True)
    with pytest.raises(ValueError, match="set_header_size"):
        writer.write_raw_data(simple(range(120), 20_000))
    del writer
    gc.collect()
    assert (ids(ds.MindDataset(tmp_path / "a")), len(list(tmp_path.iterdir()))) == ([1], 2)


@given(
    st.lists(
        st.tuples(st.integers(-(2**63), 2**63 - 1), st.text(), st.binary(), st.lists(st.integers(-(2**63), 2**63 - 1))),
        max_size=4,
    )
)
def test_any_values_come_back(tmp_path_factory, records):
    schema = {"a": {"type": "int64"}, "b": {"type": "string"}, "c": {"type": "bytes"}}
    writer = writer_of(path := tmp_path_factory.mktemp("set") / "any", schema | {"d": {"type": "int64", "shape": [-1]}})
    writer.write_raw_data([dict(zip("abcd", record)) for record in records])
    writer.commit()
    assert [(row["a"], row["b"], row["c"], row["d"].tolist()) for row in FileReader(path).get_next()] == records
