"""A dataset as an Arrow stream. A stream has one schema, so types follow from dtypes and ranks, never from shapes."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from feedline.actors.assembler import Failed
from feedline.actors.executors.threads import fetch
from feedline.actors.reader import Reader
from feedline.actors.runner import Runner
from feedline.actors.scheduler.run import Run
from feedline.actors.scheduler.scheduler import Parcel
from feedline.blocks import arrow, columns, values
from feedline.blocks.columns import Column
from feedline.common.errors import OpError
from feedline.ops.context import Context
from feedline.ops.meter import Meter
from feedline.ops.transforms.vision.finish import Finish


def _finished(column: Column, finish: Finish) -> Column:
    if isinstance(column, list):
        return [_finished(images, finish) for images in column]
    finish.into(column, out := np.empty(*finish.result(column.shape)))
    return out


class BlockReader(Reader):
    """Gives whole columns where a reader gives rows."""

    def _unpack(self, run: Run, parcel: Parcel, began: float) -> Iterator[list[Any]]:
        return self._columns(parcel, fetch(parcel.handles, self.plan.settings.node_timeout))

    def _columns(self, parcel: Parcel, blocks: list[Any]) -> Iterator[list[Any]]:
        assert parcel.job is not None
        block, finishes = Runner({}).evaluate(parcel.job, blocks, Context(Meter())), self.plan.finishes
        if len(block):
            self.position += len(block) - 1
            named = [(block.columns[name], finishes.get(name)) for name in self.plan.visible]
            yield [column if finish is None else _finished(column, finish) for column, finish in named]
        if block.error is not None:
            raise Failed(block.error)


def _lists(flat: pa.Array, lengths: Sequence[int]) -> pa.Array:
    return pa.LargeListArray.from_arrays(pa.array(np.cumsum([0, *lengths], dtype=np.int64)), flat)


def _flat(name: str, array: np.ndarray) -> pa.Array:
    """The values of an array of any shape, with no copy if they are numbers."""
    stand_in = np.zeros(1, array.dtype)  # gives an empty array its type
    if not array.size and values.is_text(array):
        stand_in = values.text([b"" if values.kind(array) == "bytes" else ""])
    flat = arrow.to_arrow(array.reshape(-1) if array.size else stand_in)
    if flat is None:
        raise OpError(f'Arrow stream: column "{name}" holds {values.kind(array)}, which has no Arrow type.')
    return flat[: array.size]


def _array(name: str, column: Column, wanted: pa.DataType | None) -> pa.Array:
    first = columns.row(column, 0)
    if isinstance(first, dict) and all(isinstance(item, dict) and item.keys() == first.keys() for item in column):
        fields = [_array(f"{name}.{key}", [item[key] for item in column], None) for key in first]
        return pa.StructArray.from_arrays(fields, list(map(str, first)))
    items = [first] if isinstance(column, np.ndarray) else column
    forms = {(values.kind(item), item.ndim if isinstance(item, np.ndarray) else None) for item in items}
    if len(forms) > 1 or not isinstance(first, np.ndarray):
        found = " and ".join(list(dict.fromkeys(map(values.describe, items)))[:3])
        raise OpError(f'Arrow stream: column "{name}" must hold arrays of one type and rank, and holds {found}.')
    if isinstance(wanted, pa.FixedShapeTensorType):
        return arrow.to_arrow(column)
    if isinstance(column, np.ndarray):
        flat, shapes = _flat(name, column), np.tile(np.array(first.shape, np.int64), (len(column), 1))
    else:
        filled = [item.reshape(-1) for item in column if item.size] or [first]
        flat, shapes = _flat(name, np.concatenate(filled)), np.array([item.shape for item in column], np.int64)
    if not first.ndim:
        return flat
    data = _lists(flat, shapes.prod(axis=1).tolist())
    if first.ndim == 1:
        return data
    sizes = _lists(pa.array(shapes.reshape(-1)), [first.ndim] * len(column))
    return pa.StructArray.from_arrays([data, sizes], ["data", "shape"])


def _record_batch(names: list[str], found: list[Column], schema: pa.Schema | None, cast: bool) -> pa.RecordBatch:
    arrays = []
    for name, column in zip(names, found):
        wanted = schema and schema.field(name).type
        array = _array(name, column, wanted)
        if wanted is not None and (array is None or array.type != wanted):
            if not cast or isinstance(wanted, pa.FixedShapeTensorType):
                held = values.describe(columns.row(column, 0))
                raise OpError(f'Arrow stream: column "{name}" is {wanted}, and rows from one of {held} on do not fit.')
            array = array.cast(wanted)
        arrays.append(array)
    return pa.RecordBatch.from_arrays(arrays, names=names) if schema is None else pa.record_batch(arrays, schema)


class _Capsule:
    def __init__(self, capsule: object) -> None:
        self._capsule = capsule

    def __arrow_c_schema__(self) -> object:
        return self._capsule


def export(reader: BlockReader, requested_schema: object | None) -> object:
    """One epoch as an `ArrowArrayStream` capsule. The first block is made now, for its types."""
    names = reader.plan.visible
    schema = None if requested_schema is None else pa.schema(_Capsule(requested_schema))
    if schema is not None and schema.names != names:
        raise ValueError(f"Arrow stream: the requested schema has the columns {schema.names}, the dataset {names}.")
    cast, found = schema is not None, reader.next_row()
    head = [] if found is None else [_record_batch(names, found, schema, cast)]
    schema = schema or (head[0].schema if head else pa.schema([(name, pa.null()) for name in names]))

    def batches() -> Iterator[pa.RecordBatch]:
        try:
            if head:
                yield head.pop()
                yield from (_record_batch(names, one, schema, cast) for one in iter(reader.next_row, None))
        finally:
            reader.close()

    return pa.RecordBatchReader.from_batches(schema, batches()).__arrow_c_stream__()
