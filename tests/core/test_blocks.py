import pickle

import numpy as np
import pyarrow as pa
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays
from PIL import Image
from support import digest, firsts, rows

import feedline as ds
from feedline.actors.assembler import Assembler
from feedline.actors.executors.processes.channel import copied
from feedline.actors.job import Combine, Given
from feedline.blocks import arrow, columns, values
from feedline.blocks.arrow import cells
from feedline.blocks.arrow.saved import to_saved
from feedline.blocks.block import Block
from feedline.blocks.deferred import Deferred
from feedline.ops.joins import Group
from feedline.ops.meter import Meter

DTYPES = st.sampled_from(["bool", "i1", "u2", "i4", "u8", "f2", "f4", "f8", "c8"])
SHAPES = arrays.array_shapes(min_dims=0, max_dims=3, min_side=0, max_side=3)


def texts(items, kind):
    def make(shape):
        count = int(np.prod(shape))
        return st.lists(items, min_size=count, max_size=count).map(lambda flat: values.text(flat, kind).reshape(shape))

    return SHAPES.flatmap(make)


COLUMNS = st.one_of(
    st.tuples(DTYPES, SHAPES).flatmap(lambda form: st.lists(arrays.arrays(*form), min_size=1, max_size=4)),
    DTYPES.flatmap(lambda dtype: st.lists(arrays.arrays(dtype, SHAPES), min_size=1, max_size=4)),
    st.lists(arrays.arrays(DTYPES, SHAPES), min_size=1, max_size=3),
    st.lists(texts(st.text(st.characters(), max_size=4), str), min_size=1, max_size=4),
    st.lists(texts(st.binary(max_size=4), bytes), min_size=1, max_size=4),
    st.lists(st.dictionaries(st.text(max_size=2), arrays.arrays("i4", SHAPES), max_size=2), min_size=1, max_size=3),
)


def seen(column):
    shown = [values.shown(value) for value in columns.rows(column)]
    return [(digest(value), value.tolist() if values.kind(value) in ("string", "bytes") else 0) for value in shown]


@given(COLUMNS, st.integers(0, 3))
def test_a_column_survives_the_trip_wherever_blocks_end(column, cut):
    block = Block({"a": column}, np.arange(3 * len(column), dtype=np.uint64).reshape(-1, 3))
    parts = [block.take(slice(cut)), block.take(slice(cut, None))]
    back = Block.concat([pickle.loads(pickle.dumps(part, protocol=5)) for part in parts])
    assert seen(back.columns["a"]) == seen(column)
    assert back.tags.tolist() == block.tags.tolist()


@given(COLUMNS, st.data())
def test_some_rows_of_a_received_block_are_passed_on(column, data):
    start = data.draw(st.integers(0, len(column) - 1))
    which = slice(start, data.draw(st.integers(start + 1, len(column))))
    tags = np.arange(3 * len(column), dtype=np.uint64).reshape(-1, 3)
    part = copied(Block({"a": column}, tags)).to_pass_on(which)
    for block in (copied(part), part):
        assert (seen(block.columns["a"]), block.tags.tolist()) == (seen(column[which]), tags[which].tolist())


def test_arrow_types():
    images = np.zeros((2, 4, 5), np.uint8)
    assert arrow.to_arrow(images).type == pa.fixed_shape_tensor(pa.uint8(), [4, 5])
    assert np.shares_memory(arrow.from_arrow(arrow.to_arrow(images)), images)
    assert arrow.to_arrow(values.text(["a", "b"])).type == pa.large_string()
    assert arrow.to_arrow(values.text([b"a"])).type == pa.large_binary()
    ragged = arrow.to_arrow([np.arange(2), np.arange(3)])
    assert ragged.to_pylist() == [{"data": [0, 1], "shape": [2]}, {"data": [0, 1, 2], "shape": [3]}]


SHAPED = "struct<data: large_list<item: {}>, shape: large_list<item: int64>>"


@pytest.mark.parametrize(
    ("dtype", "shapes", "transport", "stream", "parquet"),
    [
        ("i2", [(), ()], "int16", "int16", "int16"),
        ("i2", [(2,), (2,)], "extension<arrow.fixed_shape_tensor", *["large_list<item: int16>"] * 2),
        ("i2", [(2,), (0,)], SHAPED.format("int16"), *["large_list<item: int16>"] * 2),
        ("i2", [(1, 2), (3, 1)], *[SHAPED.format("int16")] * 3),
        ("u1", [(2,), (3,)], SHAPED.format("uint8"), "large_list<item: uint8>", "struct<bytes: large_binary, path"),
        ("u1", [(1, 2), (3, 1)], *[SHAPED.format("uint8")] * 2, "struct<data: large_binary, shape"),
        ("S1", [(0,), (0,)], SHAPED.format("large_binary"), *["large_list<item: large_binary>"] * 2),
    ],
)
def test_the_three_layouts(dtype, shapes, transport, stream, parquet):
    column = [np.ones(shape, dtype) for shape in shapes]
    assert str(arrow.to_arrow(column).type).startswith(transport)
    assert str(arrow.record_batch(["x"], [column], None, False)["x"].type) == stream
    saved = to_saved(column).array
    assert str(saved.type).startswith(parquet)
    (leaf,) = cells.leaves(saved.type, ("x",))
    assert seen(cells.to_column(pa.record_batch({"x": saved}), leaf)) == seen(column)


def test_a_record_batch_of_a_stream_keeps_or_is_cast_to_a_schema():
    names, grids = ["n", "grid", "dict"], np.arange(4, dtype=np.float32).reshape(2, 1, 2)
    given_columns = [np.arange(2), grids, [{"s": values.text(text)} for text in "ab"]]
    first = arrow.record_batch(names, given_columns, None, False)
    assert first.to_pylist()[1] == {"n": 1, "grid": {"data": [2, 3], "shape": [1, 2]}, "dict": {"s": "b"}}
    assert np.shares_memory(first["grid"].field("data").values.to_numpy(), grids)
    assert arrow.record_batch(names, given_columns, first.schema, False) == first
    wanted = pa.schema(
        {"n": pa.int8(), "grid": pa.fixed_shape_tensor(pa.float32(), (1, 2)), "dict": first["dict"].type}
    )
    asked = arrow.record_batch(names, given_columns, wanted, True)
    assert asked.schema == wanted and asked["grid"].to_numpy_ndarray().tolist() == grids.tolist()


@pytest.mark.parametrize(
    ("column", "wanted", "cast", "words"),
    [
        (np.arange(2), pa.int8(), False, r'"x" is int8, and rows from one of int64 of shape \(\) on do not fit'),
        (np.zeros((2, 3)), pa.fixed_shape_tensor(pa.float32(), [3]), True, "float64 of shape .* do not fit"),
        (np.zeros((2, 3), "c8"), pa.fixed_shape_tensor(pa.float32(), [3]), True, "complex64 of shape .* do not fit"),
        ([np.zeros(1), np.zeros((1, 1))], None, False, '"x" must hold arrays of one type and rank'),
        ([{"who": {1}}], None, False, '"x.who" must hold arrays .* holds set'),
        (np.zeros(2, "c8"), None, False, '"x" holds complex64, which has no Arrow type'),
        (values.text(["\udc80"]), None, False, '"x" holds string, which has no Arrow type'),
    ],
)
def test_a_record_batch_names_the_column_that_does_not_fit(column, wanted, cast, words):
    with pytest.raises(ds.OpError, match=f"^Arrow stream: column .*{words}"):
        arrow.record_batch(["x"], [column], wanted and pa.schema({"x": wanted}), cast)


def test_nul_bytes_survive(host):
    items = [b"a\0\0", b"\0b", b""]
    dataset = ds.GeneratorDataset(items, "x", shuffle=False).map(lambda x: x, python_multiprocessing=True)
    assert [row[0].item() for row in dataset] == items
    (batch,) = next(iter(dataset.batch(3)))
    assert batch.dtype.kind == "S"
    assert batch.asnumpy().tolist() == list(batch) == items


@pytest.mark.parametrize(
    ("given_value", "dtype", "expected"),
    [
        (np.float32(1.5), "float32", 1.5),
        (3, "int64", 3),
        (True, "bool", True),
        (0.5, "float64", 0.5),
        ([[1, 2]], "int64", [[1, 2]]),
        (["a", "bc"], "<U2", ["a", "bc"]),
        (Image.new("L", (2, 1), 7), "uint8", [[7, 7]]),
        (torch.ones(2, requires_grad=True), "float32", [1, 1]),
        (np.array([1], ">i4"), "int32", [1]),
    ],
)
def test_what_a_source_may_give(given_value, dtype, expected):
    (row,) = rows(ds.GeneratorDataset([(given_value,)], "x"))
    assert (row["x"].dtype, row["x"].tolist()) == (np.dtype(dtype), expected)


@pytest.mark.parametrize(("value", "named"), [(None, "None"), (object(), "object"), ([[1], [1, 2]], "differ in shape")])
def test_what_a_source_may_not_give(value, named):
    with pytest.raises(RuntimeError, match=f"GeneratorDataset.*row 0.*{named}"):
        rows(ds.GeneratorDataset([(value,)], "x"))


def test_shapes_do_not_depend_on_blocks(host):
    shapes = [(8, 8)] * 20 + [(16, 16)] * 20 + [(0, 4), (1, 4), (3, 4)]
    dataset = ds.GeneratorDataset([np.ones(s, "f4") for s in shapes], "x", shuffle=False, num_parallel_workers=2)
    assert [(row[0].shape, row[0].dtype) for row in dataset] == [(shape, np.float32) for shape in shapes]
    iterator = iter(dataset.batch(8))
    assert [next(iterator)[0].shape for _ in range(2)] == [(8, 8, 8)] * 2
    with pytest.raises(RuntimeError, match=r'"x".*\(8, 8\).*\(16, 16\).*padded_batch'):
        next(iterator)


def test_dict_columns(host):
    items = [{"n": i, "s": f"r{i}", "other": range(0), "inner": {"v": [i, i]}, "none": None} for i in range(4)]
    dataset = ds.GeneratorDataset(items, "d", shuffle=False, num_parallel_workers=2)
    batch = next(iter(dataset.batch(2)))[0]
    assert batch["n"].asnumpy().tolist() == [0, 1]
    assert batch["s"].tolist() == ["r0", "r1"]
    assert batch["inner"]["v"].tolist() == [[0, 0], [1, 1]]
    assert batch["none"] == [None, None]
    with pytest.raises(RuntimeError, match="keys"):
        rows(ds.GeneratorDataset([{"a": 1}, {"b": 1}], "d").batch(2))


def test_a_batch_is_the_users(host):
    data = np.zeros((6, 300_000), np.float32)

    def bump(x):
        x += 1
        return x

    dataset = ds.NumpySlicesDataset(data, shuffle=False).map(bump, python_multiprocessing=True).repeat(4).batch(2)
    held = []
    for index, (batch,) in enumerate(dataset):
        batch += index
        held += [batch[1]] * (index % 2)  # a view keeps the batch's memory from being used again
    assert [float(view.min()) for view in held] == [float(view.max()) for view in held] == [2, 4, 6, 8, 10, 12]
    assert not data.any()


def test_a_source_may_reuse_its_buffer():
    def refill():
        buffer = np.zeros(1, int)
        for buffer[0] in range(5):
            yield buffer

    assert firsts(ds.GeneratorDataset(refill, "x").batch(5)) == [[[0], [1], [2], [3], [4]]]
    assert firsts(ds.GeneratorDataset(refill(), "x").batch(5)) == [[[0], [1], [2], [3], [4]]]


def test_a_column_of_over_two_gibibytes():
    column = [np.zeros(2**30 + extra, np.uint8) for extra in (1, 2)]
    column[1][-1] = 9
    back = arrow.from_arrow(arrow.to_arrow(column))
    assert [(len(value), value[-1]) for value in back] == [(2**30 + 1, 0), (2**30 + 2, 9)]


def test_the_one_copy_makes_any_deferred_value():
    class Halves(Deferred):
        shape, dtype, held_bytes = (2,), np.dtype("float32"), 1

        def __init__(self, whole):
            self.whole = whole

        def into(self, out):
            out[...] = self.whole, self.whole / 2

    block = Block({"x": [Halves(2), np.float32([7, 8]), Halves(5)]}, np.zeros((3, 3), np.uint64))
    job = Combine(0, Group(0, np.array([3])), [Given([(0, None)])])
    ((batch,),) = Assembler(["x"]).rows(job, [block], Meter())
    assert batch.dtype == np.float32 and batch.tolist() == [[2, 1], [7, 8], [5, 2.5]]


def test_a_block_that_is_only_passed_on_is_not_unpacked(monkeypatch):
    sent = Block({"text": np.array(["é", ""], object), "ids": [np.arange(2), np.arange(3)]}, np.ones((2, 3), np.uint64))
    received = pickle.loads(pickle.dumps(sent))
    with monkeypatch.context() as patch:
        patch.setattr("feedline.blocks.arrow.transport.from_arrow", None)
        passed_on = pickle.loads(pickle.dumps(received))
        assert len(passed_on) == 2
    assert passed_on.columns["text"].tolist() == ["é", ""]
    assert [row.tolist() for row in passed_on.columns["ids"]] == [[0, 1], [0, 1, 2]]
