import ctypes

import numpy as np
import pyarrow as pa
import pytest
from support import MEAN, STD, firsts, numbers, streamed

import feedline as ds
from feedline import vision


def read(dataset, schema=None):
    return pa.RecordBatchReader.from_stream(dataset, schema).read_all()


def test_types_follow_from_dtype_and_rank_alone(host):
    def row(x):
        x = int(x)
        grid = np.full((x // 40, 2), x, np.float32)
        return (
            x,
            f"row {x}\0",
            np.arange(x // 30, dtype=np.int16),
            grid,
            {"odd": x % 2 == 1},
            ["a"] * (x // 90) or np.empty(0, "U1"),
        )

    names = ["x", "text", "list", "grid", "dict", "words"]
    table = read(numbers(100).map(row, output_columns=names))
    table.validate(full=True)
    tensor = pa.struct({"data": pa.large_list(pa.float32()), "shape": pa.large_list(pa.int64())})
    lists = pa.large_list(pa.int16()), pa.large_list(pa.large_string())
    assert table.schema.types == [
        pa.int64(),
        pa.large_string(),
        lists[0],
        tensor,
        pa.struct({"odd": pa.bool_()}),
        lists[1],
    ]
    assert table.to_pylist() == [
        {
            "x": x,
            "text": f"row {x}\0",
            "list": list(range(x // 30)),
            "grid": {"data": [x] * (x // 40 * 2), "shape": [x // 40, 2]},
            "dict": {"odd": x % 2 == 1},
            "words": ["a"] * (x // 90),
        }
        for x in range(100)
    ]


def test_each_stream_is_the_next_epoch():
    plain, dataset = numbers(50, shuffle=True).batch(8), numbers(50, shuffle=True).batch(8)
    for _ in range(2):
        assert pa.table(dataset)["x"].to_pylist() == firsts(plain)
    assert pa.table(streamed(50).filter(lambda x: x % 2))["x"].to_pylist() == list(range(1, 50, 2))
    empty = pa.table(numbers(3).skip(3))
    assert (empty.column_names, len(empty)) == (["x"], 0)


def test_a_requested_schema_gives_tensors_and_casts():
    images = np.random.default_rng(0).integers(0, 256, (20, 4, 5, 3), np.uint8)
    dataset = ds.NumpySlicesDataset({"image": images, "label": np.arange(20)}, shuffle=False)
    dataset = dataset.map([vision.Normalize(MEAN, STD), vision.HWC2CHW()], offload=True)
    table = read(dataset, pa.schema({"image": pa.fixed_shape_tensor(pa.float32(), (3, 4, 5)), "label": pa.int8()}))
    expected = ((images - np.float32(MEAN)) / np.float32(STD)).transpose(0, 3, 1, 2)
    np.testing.assert_array_equal(table["image"].combine_chunks().to_numpy_ndarray(), expected)
    assert (table["label"].type, table["label"].to_pylist()) == (pa.int8(), list(range(20)))
    with pytest.raises(ds.OpError, match='"image"'):
        read(dataset, pa.schema({"image": pa.fixed_shape_tensor(pa.float32(), (3, 4, 6)), "label": pa.int8()}))
    with pytest.raises(ValueError, match="columns"):
        read(dataset, pa.schema({"label": pa.int8()}))


@pytest.mark.parametrize(
    ("function", "words"),
    [
        (lambda x: 1 // (70 - int(x)), "row 70"),
        (lambda x: x if x < 70 else "text", 'column "x"'),
        (lambda x: x * 1j, "complex128, which has no Arrow type"),
        (lambda x: {"who": {1}}, 'column "x.who"'),
    ],
)
def test_errors_reach_the_consumer_by_name(function, words):
    with pytest.raises((ds.OpError, pa.ArrowException, OSError), match=words):
        read(numbers(100).map(function))


class ArrowArray(ctypes.Structure):
    """As the Arrow C data interface defines it."""


ArrowArray._fields_ = [
    *((name, ctypes.c_int64) for name in ("length", "null_count", "offset", "n_buffers", "n_children")),
    ("buffers", ctypes.POINTER(ctypes.c_void_p)),
    ("children", ctypes.POINTER(ctypes.POINTER(ArrowArray))),
    ("dictionary", ctypes.c_void_p),
    ("release", ctypes.CFUNCTYPE(None, ctypes.POINTER(ArrowArray))),
    ("private_data", ctypes.c_void_p),
]


def test_a_c_consumer_needs_only_the_structs():
    pointer_of = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
    capsule = numbers(1000).__arrow_c_stream__()
    stream = pointer_of(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, b"arrow_array_stream")
    functions = ctypes.cast(stream, ctypes.POINTER(ctypes.c_void_p))
    get_next = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.POINTER(ArrowArray))(functions[1])
    seen = []
    while get_next(stream, batch := ArrowArray()) == 0 and batch.release:
        column = batch.children[0].contents
        numbers_ = ctypes.cast(column.buffers[1], ctypes.POINTER(ctypes.c_int64))
        seen += numbers_[column.offset : column.offset + column.length]
        batch.release(batch)
    assert seen == list(range(1000))
