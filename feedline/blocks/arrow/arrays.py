"""The code that all three layouts share. The package's docstring has the table of what each layout gives."""

import math
from collections.abc import Iterable, Sequence
from enum import Enum, auto

import numpy as np
import pyarrow as pa

from feedline.blocks import columns
from feedline.blocks.columns import Column
from feedline.blocks.fields import EMPTY_TEXT
from feedline.blocks.runs import ends_of

TEXT = {pa.large_string(): "string", pa.large_binary(): "bytes"}
_NUMBERS = {
    pa.from_numpy_dtype(np.dtype(code)): np.dtype(code)
    for code in ("i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "f2", "f4", "f8")
}
# The Arrow type of each `values.kind` that has one.
_TYPES = {"bool": pa.bool_()} | {str(kind): arrow for arrow, kind in (_NUMBERS | TEXT).items()}
_MOST_AXES = 64  # NumPy's limit


class Layout(Enum):
    TRANSPORT = auto()
    # In this one, as in Parquet, the Arrow type follows from the dtype and the rank, which all values must share.
    STREAM = auto()


TRANSPORT, STREAM = Layout


def build(column: Column, kind: str, layout: Layout) -> pa.Array | None:
    """A column of one or more arrays, all of the `values.kind` given, as an Arrow array.

    Returns None if Arrow has no such type, or if a string holds a lone surrogate, as an undecodable file name does.
    Only a column that is one array can become a tensor, and its numbers are not copied if they are contiguous.
    """
    if kind not in _TYPES:
        return None
    try:
        return by_rank(column, kind, columns.row(column, 0).ndim) if layout is STREAM else _by_shape(column, kind)
    except UnicodeEncodeError:
        return None


def _by_shape(column: Column, kind: str) -> pa.Array:
    if isinstance(column, np.ndarray) and column.ndim == 1:
        return from_numpy(column, kind)
    if isinstance(column, np.ndarray) and column.size and kind not in EMPTY_TEXT:
        storage = pa.FixedSizeListArray.from_arrays(from_numpy(column, kind), column[0].size)
        return pa.ExtensionArray.from_storage(pa.fixed_shape_tensor(_TYPES[kind], column.shape[1:]), storage)
    return _shaped(_row_lists(column, kind), column)


def by_rank(column: Column, kind: str, rank: int | None, uint8_as_binary: bool = False) -> pa.Array:
    """A column of one or more arrays in a type that does not depend on their shapes. A `rank` of None allows any.

    With `uint8_as_binary`, as in Parquet, an array of uint8 is one binary value. A 1-d one is taken for a file, and
    stored as Hugging Face stores images.
    """
    if rank == 0:
        return _elements(column, kind)
    if not (uint8_as_binary and kind == "uint8"):
        data = _row_lists(column, kind)
        return data if rank == 1 else _shaped(data, column)
    data = pa.array([row.tobytes() for row in column], pa.large_binary())
    if rank == 1:
        return pa.StructArray.from_arrays([data, pa.nulls(len(data), pa.large_string())], ["bytes", "path"])
    return _shaped(data, column)


def parquet_type(kind: str, rank: int | None) -> pa.DataType:
    """The type that `by_rank` gives with `uint8_as_binary`."""
    if not 0 <= (rank or 0) <= _MOST_AXES or not (kind in _TYPES or kind.startswith(("datetime64[", "timedelta64["))):
        raise ValueError(f"there is no array of {kind} with {rank} axes")
    sample = np.zeros([1] * (rank or 0), EMPTY_TEXT.get(kind, kind))
    return by_rank([sample], kind, rank, True).type


def stored_time(kind: str) -> str | None:
    """The dtype in which Parquet keeps NumPy's times, if any does: "datetime64[h]" gives "datetime64[ms]"."""
    name, _, unit = kind[:-1].partition("[")
    if name == "datetime64" and unit in ("Y", "M", "W", "D"):
        return "datetime64[D]"
    return kind if unit in ("ms", "us", "ns") else f"{name}[ms]" if unit in ("W", "D", "h", "m", "s") else None


def _elements(column: Column, kind: str) -> pa.Array:
    """The elements of all rows, in order."""
    whole = column if isinstance(column, np.ndarray) else np.concatenate(column, axis=None)
    if whole.dtype.kind not in "Mm":
        return from_numpy(whole, kind)
    flat = whole.astype(stored_time(kind)).ravel()
    if (array := pa.array(flat)).to_numpy(zero_copy_only=False).astype(kind).tobytes() != whole.tobytes():
        raise ValueError(f"a {kind} that is out of Arrow's range")
    return array


def _row_lists(column: Column, kind: str) -> pa.Array:
    """A flat list of elements for each row."""
    dense = isinstance(column, np.ndarray)
    sizes = np.full(len(column), columns.row(column, 0).size) if dense else [row.size for row in column]
    return _lists(_elements(column, kind), sizes)


def _shaped(data: pa.Array, column: Column) -> pa.Array:
    """Pair each row's flat data with its shape."""
    ranks: Iterable[int]
    if isinstance(column, np.ndarray):
        sizes, ranks = np.tile(np.array(column.shape[1:], np.int64), len(column)), np.full(len(column), column.ndim - 1)
    else:
        sizes, ranks = np.array([size for row in column for size in row.shape], np.int64), [row.ndim for row in column]
    return pa.StructArray.from_arrays([data, _lists(from_numpy(sizes, "int64"), ranks)], ["data", "shape"])


def _lists(flat: pa.Array, lengths: Iterable[int]) -> pa.Array:
    return pa.LargeListArray.from_arrays(from_numpy(ends_of(lengths), "int64"), flat)


def from_numpy(array: np.ndarray, kind: str) -> pa.Array:
    """The elements of an array of any shape as a flat Arrow array, which shares the memory of contiguous numbers.

    `pyarrow.array` and `to_numpy` would import pandas, which takes a third of a second in each worker.
    """
    if kind in EMPTY_TEXT:
        items = array.ravel().tolist()
        items = list(map(str.encode, items)) if kind == "string" else items
        buffers = map(pa.py_buffer, (ends_of(map(len, items)), b"".join(items)))
        return pa.Array.from_buffers(_TYPES[kind], len(items), [None, *buffers])
    data = np.packbits(array, axis=None, bitorder="little") if kind == "bool" else np.ascontiguousarray(array)
    return pa.Array.from_buffers(_TYPES[kind], array.size, [None, pa.py_buffer(data.reshape(-1))])


def to_numpy(flat: pa.Array) -> np.ndarray:
    """The inverse of `from_numpy`, as a 1-d array. Numbers stay in Arrow's memory. There must be no nulls."""
    if flat.type in _NUMBERS:
        dtype = _NUMBERS[flat.type]
        if not len(flat):
            return np.empty(0, dtype)
        return np.frombuffer(flat.buffers()[1], dtype, len(flat), flat.offset * dtype.itemsize)
    if flat.type == pa.bool_():
        return flat.to_numpy(zero_copy_only=False)
    return np.array(flat.to_pylist(), dtype=object)


def split_rows(flat: np.ndarray, shapes: Iterable[Sequence[int]], kind: str) -> list[np.ndarray]:
    """Cut elements into views of these shapes: the shapes (2, 2), (0,) and (3,) take 4, 0 and 3 elements.

    `kind` is "string" or "bytes" for text, whose empty values need a dtype that says which.
    """
    rows, start, empty = [], 0, EMPTY_TEXT.get(kind, flat.dtype)
    for shape in shapes:
        count = math.prod(shape)
        row = flat[start : start + count] if count else np.empty(shape, empty)
        rows.append(row if len(shape) == 1 else row.reshape(shape))
        start += count
    return rows
