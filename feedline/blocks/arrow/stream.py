"""Columns as the record batches of an Arrow C stream, which all have one schema."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from feedline.blocks import columns, values
from feedline.blocks.arrow.arrays import STREAM, build
from feedline.blocks.arrow.transport import to_arrow
from feedline.blocks.columns import Column
from feedline.common.errors import OpError


def _array(name: str, column: Column, as_tensor: bool = False) -> pa.Array | None:
    """A column in the `STREAM` layout. With `as_tensor` it is in the layout that has tensors, and may be None."""
    first = columns.row(column, 0)
    if isinstance(first, dict) and all(isinstance(item, dict) and item.keys() == first.keys() for item in column):
        fields = [_array(f"{name}.{key}", [item[key] for item in column]) for key in first]
        return pa.StructArray.from_arrays(fields, list(map(str, first)))
    items = [first] if isinstance(column, np.ndarray) else column
    forms = {(values.kind(item), item.ndim if isinstance(item, np.ndarray) else None) for item in items}
    if len(forms) > 1 or not isinstance(first, np.ndarray):
        found = " and ".join(list(dict.fromkeys(map(values.describe, items)))[:3])
        raise OpError(f'Arrow stream: column "{name}" must hold arrays of one type and rank, and holds {found}.')
    if as_tensor:
        return to_arrow(column)
    if (array := build(column, values.kind(first), STREAM)) is None:
        raise OpError(f'Arrow stream: column "{name}" holds {values.kind(first)}, which has no Arrow type.')
    return array


def record_batch(names: list[str], columns: Sequence[Column], schema: pa.Schema | None, cast: bool) -> pa.RecordBatch:
    """Columns of one or more rows as a record batch. `OpError` names a column that does not fit.

    Without a `schema`, the types follow from the columns. With one, a column of another type is cast if `cast` is
    true, as for a schema that the consumer asked for, and is refused otherwise, as for the schema of the stream's first
    batch. A `fixed_shape_tensor` is never cast: the rows must have exactly its dtype and shape.
    """
    if schema is None:
        return pa.RecordBatch.from_arrays([_array(name, column) for name, column in zip(names, columns)], names=names)
    arrays = [_fitted(name, column, schema.field(name).type, cast) for name, column in zip(names, columns)]
    return pa.record_batch(arrays, schema)


def _fitted(name: str, column: Column, wanted: pa.DataType, cast: bool) -> pa.Array:
    as_tensor = isinstance(wanted, pa.FixedShapeTensorType)
    array = _array(name, column, as_tensor)
    if array is not None and array.type == wanted:
        return array
    if array is None or as_tensor or not cast:
        held = values.describe(columns.row(column, 0))
        raise OpError(f'Arrow stream: column "{name}" is {wanted}, and rows from one of {held} on do not fit.')
    return array.cast(wanted)
