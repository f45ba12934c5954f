import datetime
import decimal
import io

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import Image
from records_support import ids, plain
from support import encode, picture, rows, run_script

import feedline as ds
from feedline import vision
from feedline.common import settings
from feedline.ops.formats import parquet, tables


def write(path, columns, chunk=None):
    """The file's ending picks the format. Returns a function that makes its dataset."""
    table = pa.table(columns)
    if path.suffix == ".parquet":
        pq.write_table(table, path, row_group_size=chunk)
    else:
        options = pa.ipc.IpcWriteOptions(compression="zstd" if path.suffix == ".feather" else None)
        with (pa.ipc.new_stream if path.suffix == ".arrows" else pa.ipc.new_file)(
            path, table.schema, options=options
        ) as out:
            out.write_table(table, chunk)
    kind = ds.ParquetDataset if path.suffix == ".parquet" else ds.ArrowDataset
    return lambda *names, **options: kind(path, names or None, **(options or {"shuffle": False}))


@pytest.fixture(params=["a.parquet", "a.arrow", "a.arrows", "a.feather"])
def path(request, tmp_path):
    return tmp_path / request.param


@pytest.mark.parametrize("chunk", [1, 3])
def test_types(path, chunk):
    tensors = np.arange(18, dtype=np.int16).reshape(3, 2, 3)
    same = {
        "id": pa.array([1, 2, 3], pa.uint8()),
        "flag": [True, False, True],
        "text": ["a", "", "水\0"],
        "raw": [b"\xff\0", b"", b"x"],
        "kind": pa.array(["cat", "dog", "cat"]).dictionary_encode(),
        "tokens": [[1, 2], [], [3]],
        "words": [["a", "b"], [], ["c"]],
        "boxes": pa.array([[[1.0, 2.0]], [], [[3.0, 4.0], [5.0, 6.0]]], pa.list_(pa.list_(pa.float32(), 2))),
        "day": [datetime.date(2020, 1, day) for day in (1, 2, 3)],
    }
    others = {
        "tensor": pa.FixedShapeTensorArray.from_numpy_ndarray(tensors),
        "price": [decimal.Decimal("1.5")] * 3,
        "objects": [{"area": [1], "more": {"x": 1}}, {"area": [], "more": {"x": 2}}, {"area": [2], "more": {"x": 3}}],
        "turns": [[{"role": "a"}], [], [{"role": "b"}, {"role": "c"}]],
        "tags": pa.array([[("k", 1)], [], []], pa.map_(pa.string(), pa.int8())),
        "__index_level_0__": [7, 8, 9],
    }
    make = write(path, same | others, chunk)
    want = pa.table(same).to_pydict() | {
        "tensor": tensors.tolist(),
        "price": [1.5] * 3,
        "objects.area": [[1], [], [2]],
        "objects.more.x": [1, 2, 3],
        "turns.role": [["a"], [], ["b", "c"]],
        "tags.key": [["k"], [], []],
        "tags.value": [[1], [], []],
    }
    assert plain(make()) == [dict(zip(want, row)) for row in zip(*want.values())]
    row = rows(make("boxes", "id", "words", "tensor", sampler=[1]))[0]
    assert [(value.dtype.str[1:], value.shape) for value in row.values()] == [
        ("f4", (0, 2)),
        ("u1", ()),
        ("U1", (0,)),
        ("i2", (2, 3)),
    ]


def test_nulls(path):
    make = write(path, {"id": [1, None], "x": [None, 0.5], "list": [None, [1]], "name": ["a", None]})
    with pytest.raises(RuntimeError, match=rf'{path.name}, row 1.*"id" holds a null'):
        rows(make("id"))
    np.testing.assert_array_equal(ids(make("x"), "x"), [np.nan, 0.5])
    assert plain(make(shuffle=False, defaults={"id": -1, "x": 0, "list": [], "name": "?"})) == [
        {"id": 1, "x": 0.0, "list": [], "name": "a"},
        {"id": -1, "x": 0.5, "list": [1], "name": "?"},
    ]


def test_columns_without_an_array_form(tmp_path):
    make = write(tmp_path / "a.parquet", {"id": [1], "clock": [datetime.time(1)]})
    for name, cause in [("clock", "no array"), ("lable", "only.*clock")]:
        with pytest.raises(RuntimeError, match=f'"{name}".*{cause}'):
            rows(make(name))
    assert ids(make("id")) == [1]


def test_images_that_hugging_face_wrote(tmp_path):
    files = [encode(picture(20, 24 + seed, seed)) for seed in range(3)]
    for number, data in enumerate(files):
        (tmp_path / f"{number}.jpg").write_bytes(data)
    script = """
        import os
        os.environ.update(HF_HUB_OFFLINE="1", HF_HOME=os.getcwd(), AWS_EC2_METADATA_DISABLED="true")
        import datasets
        images = [{"bytes": open(f"{number}.jpg", "rb").read(), "path": None} for number in range(3)]
        features = datasets.Features(image=datasets.Image(), label=datasets.ClassLabel(names=["a", "b"]))
        data = datasets.Dataset.from_dict({"image": images, "label": [1, 0, 1]}, features)
        data.to_parquet("hub/data/train.parquet")
        data.save_to_disk("disk")
    """
    (tmp_path / "hub" / "data").mkdir(parents=True)
    run_script(script, tmp_path)
    for dataset in (
        ds.ParquetDataset(tmp_path / "hub", shuffle=False),
        ds.ArrowDataset(tmp_path / "disk", shuffle=False),
    ):
        assert plain(dataset) == [{"image": list(data), "label": label} for data, label in zip(files, [1, 0, 1])]
        decoded = rows(dataset.map(vision.Decode(), "image"))[2]["image"]
        np.testing.assert_array_equal(decoded, Image.open(io.BytesIO(files[2])))
    with pytest.raises(RuntimeError, match="only names a file"):
        rows(write(tmp_path / "b.parquet", {"image": [{"bytes": None, "path": "0.jpg"}]})())


def test_schemas_that_differ(tmp_path):
    write(tmp_path / "a.parquet", {"id": pa.array([1], pa.int32()), "x": [1], "kind": [1]})
    write(tmp_path / "b.parquet", {"x": [0.5], "id": [2**40], "late": ["b"], "kind": ["cat"]})
    write(tmp_path / "c.parquet", {"id": pa.array([], pa.int8()), "x": pa.array([], pa.int8())})
    found = rows(ds.ParquetDataset(tmp_path, ["id", "x", "late"], shuffle=False, defaults={"late": "-"}).batch(2))[0]
    assert [value.tolist() for value in found.values()] == [[1, 2**40], [1.0, 0.5], ["-", "b"]]
    with pytest.raises(RuntimeError, match=r'a\.parquet has no column "late"'):
        len(ds.ParquetDataset(tmp_path, ["id", "late"]))
    with pytest.raises(RuntimeError, match=r'"kind" is large_string in .*b\.parquet, and int64 in .*a\.parquet'):
        len(ds.ParquetDataset(tmp_path))


def test_damaged_files(path):
    make = write(path, {"id": range(1000)}, 100)
    data = path.read_bytes()
    for content in (data[: len(data) // 2], b"id\n1\n", b""):
        path.write_bytes(content)
        with pytest.raises(RuntimeError, match=rf"{path.name}: .*offset"):
            rows(make())


def test_offsets_that_leave_their_buffer_are_refused(tmp_path):
    make = write(tmp_path / "a.arrow", {"text": ["abcde", "fg", "h"]})
    data, offsets = (tmp_path / "a.arrow").read_bytes(), np.array([0, 5, 7, 8], np.int32)
    (tmp_path / "a.arrow").write_bytes(
        data.replace(offsets.tobytes(), (offsets + np.int32([0, 2**30, 0, 0])).tobytes())
    )
    with pytest.raises(RuntimeError, match=r"a\.arrow.*cannot be read"):
        rows(make())


def test_a_shuffled_epoch_decodes_each_chunk_once(tmp_path, monkeypatch):
    monkeypatch.setattr(tables, "_WIDEST", 4)
    decoded, decode = [], parquet.Parquet.decode
    monkeypatch.setattr(
        parquet.Parquet, "decode", lambda *arguments: decoded.append(arguments[2]) or decode(*arguments)
    )
    ds.config.set_executor("inline")
    order = ids(write(tmp_path / "a.parquet", {"id": range(400)}, 10)(shuffle=True).take(120))
    assert len(set(order)) == 120
    assert len({number // 10 for number in order[:40]}) == 4 < len({number // 10 for number in order[:10]}) + 3
    assert sorted(decoded) == sorted({number // 10 for number in order})


@pytest.mark.parametrize("name", ["a.parquet", "a.feather"])
@pytest.mark.parametrize("distinct", [True, False])
def test_a_chunk_too_large_for_memory_is_read_from_disk(tmp_path, monkeypatch, name, distinct):
    monkeypatch.setattr(tables, "WINDOW_BYTES", 1 << 20)
    monkeypatch.setattr(parquet, "_BATCH_BYTES", 1 << 16)
    ds.config.set_executor("inline")
    texts = [f"{number * distinct:04}" * 500 for number in range(2000)]  # if all alike, Parquet stores only one
    make = write(tmp_path / name, {"id": range(2000), "text": texts})
    before = pa.total_allocated_bytes()
    dataset = make(shuffle=True)
    found = plain(dataset.batch(100))
    assert sorted(pair for batch in found for pair in zip(batch["id"], batch["text"])) == list(enumerate(texts))
    assert pa.total_allocated_bytes() - before < 1 << 20
    assert len(list((settings.cache_folder() / "unpacked").glob("*-*"))) == 1
