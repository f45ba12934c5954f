"""The mapping between columns and Arrow arrays.

| Values | Arrow type |
|---|---|
| 0-d numbers, strings, bytes | the primitive type, `large_string`, `large_binary` |
| numbers of one shape | `fixed_shape_tensor`, with no copy either way |
| varying shapes or ranks, arrays of text | `struct<data: large_list<T>, shape: large_list<int64>>` |
| dicts, mixed types | none: inside a running pipeline they are pickled beside the record batch |
"""

import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from feedline.blocks import columns, values
from feedline.blocks.block import Block
from feedline.blocks.columns import Column
from feedline.common.errors import Fault

_TEXT = {"string": pa.large_string(), "bytes": pa.large_binary()}
_NUMBERS = {
    pa.from_numpy_dtype(np.dtype(code)): np.dtype(code)
    for code in ("i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "f2", "f4", "f8")
}
_TYPES = {dtype.name: arrow for arrow, dtype in _NUMBERS.items()} | _TEXT | {"bool": pa.bool_()}


def _flat(array: np.ndarray, kind: str) -> pa.Array:
    if kind in _TEXT:
        return pa.array(array.ravel().tolist(), _TEXT[kind])
    data = np.packbits(array, axis=None, bitorder="little") if kind == "bool" else np.ascontiguousarray(array)
    return pa.Array.from_buffers(_TYPES[kind], array.size, [None, pa.py_buffer(data.reshape(-1))])


def _lists(flat: pa.Array, lengths: Sequence[int]) -> pa.Array:
    offsets = np.fromiter(itertools.accumulate(lengths, initial=0), np.int64, len(lengths) + 1)
    return pa.LargeListArray.from_arrays(_flat(offsets, "int64"), flat)


def to_arrow(column: Column) -> pa.Array | None:
    """The column as an Arrow array, or None if it has no such form."""
    array = columns.dense(column)
    kinds = {values.kind(array)} if array is not None else set(map(values.kind, column))
    if len(kinds) != 1 or (kind := kinds.pop()) not in _TYPES or not len(column):
        return None
    try:
        if array is not None and array.ndim == 1:
            return _flat(array, kind)
        if array is not None and array.size and kind not in _TEXT:
            storage = pa.FixedSizeListArray.from_arrays(_flat(array, kind), array[0].size)
            return pa.ExtensionArray.from_storage(pa.fixed_shape_tensor(_TYPES[kind], array.shape[1:]), storage)
        items = columns.rows(column)
        data = _flat(np.concatenate([item.reshape(-1) for item in items]), kind)
    except UnicodeEncodeError:  # lone surrogates, as in undecodable file names
        return None
    sizes = _flat(np.array([size for item in items for size in item.shape], np.int64), "int64")
    return pa.StructArray.from_arrays(
        [_lists(data, [item.size for item in items]), _lists(sizes, [item.ndim for item in items])], ["data", "shape"]
    )


def _numpy(flat: pa.Array) -> np.ndarray:
    if flat.type in _NUMBERS:
        dtype = _NUMBERS[flat.type]
        if not len(flat):
            return np.empty(0, dtype)
        return np.frombuffer(flat.buffers()[1], dtype, len(flat), flat.offset * dtype.itemsize)
    if flat.type == pa.bool_():
        return flat.to_numpy(zero_copy_only=False)
    return np.array(flat.to_pylist(), dtype=object)


def from_arrow(array: pa.Array) -> Column:
    """The inverse of `to_arrow`. Numbers stay in Arrow's memory."""
    if isinstance(array.type, pa.FixedShapeTensorType):
        return _numpy(array.storage.flatten()).reshape(len(array), *array.type.shape)
    if not pa.types.is_struct(array.type):
        return _numpy(array)
    data, shape = array.field("data"), array.field("shape")
    flat, sizes = _numpy(data.flatten()), iter(_numpy(shape.flatten()).tolist())
    empty = {pa.large_string(): "U1", pa.large_binary(): "S1"}.get(data.type.value_type, flat.dtype)
    items, start = [], 0
    for rank in np.diff(_numpy(shape.offsets)).tolist():
        dims = tuple(itertools.islice(sizes, rank))
        count = math.prod(dims)
        items.append(flat[start : start + count].reshape(dims) if count else np.empty(dims, empty))
        start += count
    return items


def pack(block: Block) -> tuple[Any, ...]:
    """A block as a record batch, with its tags as the first column, and whatever has no Arrow form."""
    tags = pa.FixedSizeListArray.from_arrays(_flat(block.tags, "uint64"), 3)
    arrays = {name: to_arrow(column) for name, column in block.columns.items()}
    typed = {name: array for name, array in arrays.items() if array is not None}
    rest = {name: None if name in typed else column for name, column in block.columns.items()}
    return pa.RecordBatch.from_arrays([tags, *typed.values()], ["", *typed]), rest, block.error, block.gaps


def unpack(batch: pa.RecordBatch, rest: dict[str, Column | None], error: Fault | None, gaps: Sequence[int]) -> Block:
    whole = {name: from_arrow(batch.column(name)) if column is None else column for name, column in rest.items()}
    return Block(whole, _numpy(batch.column(0).flatten()).reshape(-1, 3), error, gaps)
