"""Columns on their way to another process or into a spilled cache, and back. Version 1 of that cache stores this."""

import itertools

import numpy as np
import pyarrow as pa

from feedline.blocks import columns, values
from feedline.blocks.arrow.arrays import TEXT, TRANSPORT, build, from_numpy, split_rows, to_numpy
from feedline.blocks.columns import Column


def to_arrow(column: Column) -> pa.Array | None:
    """A column in the `TRANSPORT` layout, or None if it has no Arrow form or no rows."""
    if not len(column):
        return None
    if (array := columns.dense(column)) is not None:
        return build(array, values.kind(array), TRANSPORT)
    kinds = set(map(values.kind, column))
    return build(column, kinds.pop(), TRANSPORT) if len(kinds) == 1 else None


def from_arrow(array: pa.Array) -> Column:
    """The inverse of `to_arrow`. Numbers stay in Arrow's memory."""
    if isinstance(array.type, pa.FixedShapeTensorType):
        return to_numpy(array.storage.flatten()).reshape(len(array), *array.type.shape)
    if not pa.types.is_struct(array.type):
        return to_numpy(array)
    data, shape = array.field("data"), array.field("shape")
    sizes, ranks = iter(to_numpy(shape.flatten()).tolist()), np.diff(to_numpy(shape.offsets)).tolist()
    shapes = [tuple(itertools.islice(sizes, rank)) for rank in ranks]
    return split_rows(to_numpy(data.flatten()), shapes, TEXT.get(data.type.value_type, ""))


def pack(named: dict[str, Column], tags: np.ndarray) -> tuple[pa.RecordBatch, dict[str, Column | None]]:
    """A block's columns and tags as a record batch, and the rest that has no Arrow form.

    The tags are the batch's first column, named "". The rest has every column's name, in order: with None if the batch
    holds that column, and otherwise with the column itself.
    """
    tag_array = pa.FixedSizeListArray.from_arrays(from_numpy(tags, "uint64"), 3)
    arrays = {name: to_arrow(column) for name, column in named.items()}
    typed = {name: array for name, array in arrays.items() if array is not None}
    rest = {name: None if name in typed else column for name, column in named.items()}
    return pa.RecordBatch.from_arrays([tag_array, *typed.values()], ["", *typed]), rest


def unpack(batch: pa.RecordBatch, rest: dict[str, Column | None]) -> tuple[dict[str, Column], np.ndarray]:
    """The inverse of `pack`: the columns that `rest` names, and the tags."""
    named = {name: from_arrow(batch.column(name)) if column is None else column for name, column in rest.items()}
    return named, to_numpy(batch.column(0).flatten()).reshape(-1, 3)
