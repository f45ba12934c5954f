"""A column: the values of many rows, as one array whose first axis is the row, or as a list of values.

The array form is faster, and needs rows of one shape and type. The list form holds anything. Code that takes a column
must accept both, and give the same values for both.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from feedline.blocks import memory, values, verbatim
from feedline.blocks.plain import Plain

Column = np.ndarray | list[Any]
Rows = slice | np.ndarray

# Rows above this size are passed along as views, so that the consumer's copy is the only one.
_LARGE_ROW = 16 << 10


def row(column: Column, index: int) -> Any:
    """One row's value. A number comes as a 0-d array, and not as a NumPy scalar."""
    return column[index, ...] if isinstance(column, np.ndarray) else column[index]


def rows(column: Column) -> list[Any]:
    """A column in its list form. The values share memory with the column."""
    if isinstance(column, list):
        return column
    return list(column) if column.ndim > 1 else [column[i, ...] for i in range(len(column))]


def _is_small(column: Column) -> bool:
    return isinstance(column, np.ndarray) and column.nbytes <= _LARGE_ROW * len(column)


def take(column: Column, which: Rows) -> Column:
    """The rows at a slice or at indices. Small rows at indices are copied into one array; large ones stay views."""
    if isinstance(which, slice):
        return column[which]
    if isinstance(column, np.ndarray) and _is_small(column):
        return column.take(which, axis=0)
    return [column[i] for i in which.tolist()]


def concat(parts: Sequence[Column]) -> Column:
    """Join columns: into one array if all are arrays of small rows of one shape and type, and otherwise into a list."""
    if all(map(_is_small, parts)):
        arrays: Any = parts
        text = arrays[0].dtype == object
        forms = {(part.shape[1:], values.kind(part) if text else part.dtype) for part in arrays}
        if len(forms) == 1:
            return np.concatenate(arrays)
    return [value for part in parts for value in rows(part)]


def alike(items: Sequence[Any]) -> bool:
    """Whether the values are arrays of one shape and type."""
    first = items[0]
    if not isinstance(first, np.ndarray):
        return False
    shape, dtype = first.shape, first.dtype
    if not all(isinstance(item, np.ndarray) and item.shape == shape and item.dtype == dtype for item in items):
        return False
    return dtype.kind != "O" or len(set(map(values.kind, items))) == 1


def dense(column: Column) -> np.ndarray | None:
    """The column as one array, if its rows are alike. It may share memory with the column."""
    if isinstance(column, np.ndarray):
        return column
    if not column or not alike(column):
        return None
    first = column[0]
    if len(column) == 1:
        return first[None]
    if first.nbytes > _LARGE_ROW and first.dtype.kind != "O":
        return np.stack(column, out=memory.empty((len(column), *first.shape), first.dtype))
    return np.stack(column) if first.dtype.kind == "O" else np.array(column)


def nbytes(value: Any) -> int:
    """About how much memory a column or a value takes."""
    if isinstance(value, np.ndarray):
        return value.nbytes + (sum(map(len, value.flat)) if value.dtype == object else 0)
    if isinstance(value, Plain):
        return value.nbytes
    if isinstance(value, list):
        return sum(map(nbytes, value)) + 64 * len(value)
    return nbytes(list(value.values())) if isinstance(value, dict) else getattr(value, "held_bytes", 64)


def mismatch(name: str, items: Sequence[Any]) -> ValueError:
    """The error for a column whose values differ in shape or type, and so cannot be stacked into a batch."""
    first = items[0]
    other = next((item for item in items if values.describe(item) != values.describe(first)), first)
    advice = (
        "Give the rows one shape first, or use padded_batch."
        if values.kind(first) == values.kind(other)
        else "Give the rows one type first."
    )
    if isinstance(first, Plain) or isinstance(other, Plain):
        advice = "Some rows have a null or uneven lists. Give the source a default for it, or name it in as_python."
    return ValueError(f'column "{name}" holds {values.describe(first)} and {values.describe(other)}. {advice}')


def stack(name: str, column: Column) -> Any:
    """Stack a column's rows into one value with a leading batch axis. It may share memory with the column.

    Dicts are stacked key by key: {"x": 1} and {"x": 2} give {"x": [1, 2]}. `Plain` values give a list.
    `name` is for error messages.
    """
    array = dense(column)
    if array is not None:
        return array
    if any(isinstance(item, Plain) for item in column):
        # An empty list from a map has become an array.
        rows = [Plain([]) if isinstance(item, np.ndarray) and item.shape == (0,) else item for item in column]
        if all(isinstance(item, Plain) for item in rows):
            return Plain.batch(rows)
    if not all(isinstance(item, dict) for item in column):
        raise mismatch(name, list(column))
    keys = column[0].keys()
    batch: dict[Any, Any] = {}
    for item in column:
        if item.keys() != keys:
            raise ValueError(f'the dicts of column "{name}" have the keys {list(keys)} and {list(item)}.')
    for key in keys:
        items = [item[key] for item in column]
        if any(isinstance(item, verbatim.Verbatim) for item in items):
            batch[key] = verbatim.stacked(f"{name}.{key}", items)
            continue
        stackable = all(isinstance(item, np.ndarray | dict) for item in items)
        batch[key] = stack(f"{name}.{key}", items) if stackable else [values.shown(item) for item in items]
    return batch
