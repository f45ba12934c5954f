"""Reading the columns of Parquet and Arrow files as arrays, whoever wrote them.

- Numbers, booleans, times, strings and binary become 0-d values. Whole decimals become int64, and others float64.
- Lists, nested to any depth, and `fixed_shape_tensor` become an array with an axis per level.
- `struct<bytes, path>`, as Hugging Face stores images, becomes the bytes, as 1-d uint8.
- `struct<data, shape>` becomes the flat `data` in that shape. Binary data is uint8.
- Any other struct, also inside lists, becomes a column per field, named `outer.inner`.
- A row whose lists are uneven, or hold a null that nothing fills, keeps them as they are, in a `Plain`.
"""

import math
import re
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from feedline.blocks import columns, values
from feedline.blocks.arrow.arrays import TEXT, split_rows
from feedline.blocks.columns import Column
from feedline.blocks.fields import Field, filled, reshaped
from feedline.blocks.plain import Plain, under

_LISTS = (pa.ListType, pa.LargeListType, pa.FixedSizeListType)
_PERMUTATION = re.compile(r"permutation=\[([\d, ]*)\]")


class _NoArray(Exception):
    """Some row's lists are uneven or hold a null."""


class Leaf(NamedTuple):
    """A pipeline column within a file's schema. The column "box.x" has the `path` ("box", "x").

    `field` has its type and rank, or is None if it has no array form. `default` stands in for nulls. Saved states hold
    a hash of the `repr`, so the names of the class and of its members must not change.
    """

    path: tuple[str, ...]
    field: Field | None
    default: Any = None


def plain(kind: pa.DataType) -> pa.DataType:
    """An Arrow type without its choices of storage, so that files can be compared and their rows joined.

    For example, `string`, `string_view` and a dictionary of strings all become `large_string`.
    """
    if isinstance(kind, pa.FixedShapeTensorType) or _is_permuted(kind):
        return kind
    if isinstance(kind, pa.BaseExtensionType):
        return plain(kind.storage_type)
    if isinstance(kind, pa.DictionaryType):
        return plain(kind.value_type)
    if isinstance(kind, pa.StructType):
        return pa.struct([(field.name, plain(field.type)) for field in kind])
    if isinstance(kind, pa.MapType):
        return pa.large_list(pa.struct([("key", plain(kind.key_type)), ("value", plain(kind.item_type))]))
    if isinstance(kind, pa.FixedSizeListType):
        return pa.list_(plain(kind.value_type), kind.list_size)
    if isinstance(kind, (*_LISTS, pa.ListViewType, pa.LargeListViewType)):
        return pa.large_list(plain(kind.value_type))
    if kind in (pa.string(), pa.string_view()):
        return pa.large_string()
    if kind in (pa.binary(), pa.binary_view()) or pa.types.is_fixed_size_binary(kind):
        return pa.large_binary()
    return pa.float64() if pa.types.is_decimal(kind) and kind.scale > 0 else kind


def cast(array: pa.Array, kind: pa.DataType) -> pa.Array:
    """An array in a `plain` type. Arrow's own cast of a list view gives wrong lists."""
    return pa.array(array.to_pylist(), kind) if "list_view<" in str(array.type) else array.cast(kind)


def _is_permuted(kind: pa.DataType) -> bool:
    """Whether it is a tensor whose axes are stored in another order than they are meant."""
    found = isinstance(kind, pa.BaseExtensionType) and _PERMUTATION.search(str(kind))
    axes = list(map(int, re.findall(r"\d+", found[1]))) if found else []
    return axes != sorted(axes)


def _holds(kind: pa.DataType, *names: str) -> bool:
    return isinstance(kind, pa.StructType) and {field.name for field in kind} == set(names)


def _is_file(kind: pa.DataType) -> bool:
    return _holds(kind, "bytes", "path") and kind.field("bytes").type in (pa.large_binary(), pa.null())


def _is_shaped(kind: pa.DataType) -> bool:
    return _holds(kind, "data", "shape") and isinstance(kind.field("shape").type, _LISTS)


def _type_name(kind: pa.DataType) -> str | None:
    if pa.types.is_null(kind):
        return "float64"
    if pa.types.is_decimal(kind):
        return "int64"
    if kind in TEXT or pa.types.is_nested(kind) or pa.types.is_time(kind) or pa.types.is_interval(kind):
        return TEXT.get(kind)
    return pa.array([], kind).to_numpy(zero_copy_only=False).dtype.name


def leaves(kind: pa.DataType, path: tuple[str, ...], rank: int = 0) -> Iterator[Leaf]:
    """The pipeline columns within a `plain` type, which lies at `path` and inside `rank` levels of lists."""
    name = ".".join(path)
    if _is_permuted(kind):
        yield Leaf(path, None)
    elif isinstance(kind, pa.FixedShapeTensorType):
        yield from leaves(kind.value_type, path, rank + len(kind.shape))
    elif isinstance(kind, _LISTS):
        yield from leaves(kind.value_type, path, rank + 1)
    elif _is_file(kind):
        yield Leaf(path, Field(name, "bytes" if rank else "uint8", (-1,) * (rank or 1)))
    elif _is_shaped(kind) and not rank:
        data = kind.field("data").type
        inner = (
            _type_name(data.value_type) if isinstance(data, _LISTS) else "uint8" if data == pa.large_binary() else None
        )
        yield Leaf(path, Field(name, inner, (-1,)) if inner else None)
    elif isinstance(kind, pa.StructType):
        for field in kind:
            yield from leaves(field.type, (*path, field.name), rank)
    else:
        inner = _type_name(kind)
        yield Leaf(path, Field(name, inner, (-1,) * rank) if inner else None)


def with_default(leaf: Leaf, kind: pa.DataType, given: Any) -> Leaf:
    """A leaf of the column type `kind`, with the value that stands in for a null. An array keeps its own shape.

    A scalar also stands in for the nulls within lists. A column of nothing but nulls takes its type from the default.
    """
    field = leaf.field
    assert field is not None
    if _is_all_null(kind, leaf.path[1:]):
        sample = values.as_value(given)
        is_number = not isinstance(sample, np.ndarray) or sample.dtype.kind in "iuf"
        field = Field(
            field.name, field.type if is_number else values.kind(sample), field.shape or (-1,) * np.ndim(given)
        )
    shape = np.shape(given)
    if len(shape) < 2:
        shape = field.shape[:1] + ((0,) if shape else (1,)) * len(field.shape[1:])
    if field.type.startswith(("datetime", "timedelta")):
        try:
            return leaf._replace(
                default=np.array(given, field.type).reshape(shape if 0 not in shape else (0,) * len(shape))
            )
        except (TypeError, ValueError):
            raise ValueError(f'"{field.name}" holds {field.type}, and {given!r} does not fit that.') from None
    if 0 in shape and not np.size(given):
        shape = (0,) * len(shape)
    return Leaf(leaf.path, field, field._replace(shape=shape).value(given))


def _is_all_null(kind: pa.DataType, path: Sequence[str]) -> bool:
    if isinstance(kind, _LISTS):
        return _is_all_null(kind.value_type, path)
    return _is_all_null(kind.field(path[0]).type, path[1:]) if path else pa.types.is_null(kind)


def _null_error(field: Field) -> ValueError:
    name = field.name
    return ValueError(
        f'"{name}" holds a null. Pass defaults={{"{name}": ...}} to fill it in, or as_python=True to get None.'
    )


def _flat(array: pa.Array, field: Field, filler: np.ndarray | None = None) -> np.ndarray:
    """A flat Arrow array in NumPy. A null becomes `filler`, or else NaN among floats."""
    if array.null_count and filler is not None:
        flat = np.full(len(array), filler.reshape(()), filler.dtype)
        if array.null_count < len(array):
            flat[array.is_valid().to_numpy(zero_copy_only=False)] = _flat(array.drop_null(), field)
        return flat
    if array.null_count and not field.type.startswith("float"):
        raise _NoArray
    if pa.types.is_decimal(array.type) or pa.types.is_null(array.type):
        try:
            array = array.cast(pa.int64() if pa.types.is_decimal(array.type) else pa.float64())
        except pa.ArrowInvalid:
            raise ValueError(
                f'"{field.name}" holds a number that does not fit in 64 bits. Pass as_python=True.'
            ) from None
    return array.to_numpy(zero_copy_only=False)


def _file_bytes(array: pa.Array, field: Field) -> pa.Array:
    if (data := pc.struct_field(array, "bytes")).null_count > array.null_count:
        raise ValueError(f'"{field.name}" only names a file, and holds no bytes. Embed the files when you export it.')
    return data.cast(pa.large_binary())


def _byte_spans(array: pa.Array) -> tuple[np.ndarray, np.ndarray]:
    """The data of a `large_binary` array, and the offset and size of each value within it."""
    _, offsets, data = array.buffers()
    ends = np.frombuffer(offsets, np.int64, len(array) + 1, 8 * array.offset)
    return np.frombuffer(data or b"", np.uint8), np.stack([ends[:-1], np.diff(ends)], axis=1)


def _lengths(array: pa.Array, field: Field) -> np.ndarray:
    return _flat(pc.list_value_length(array), field._replace(type="int64")).astype(np.int64)


def _shaped(array: pa.Array, field: Field) -> Column:
    data, shapes = pc.struct_field(array, "data"), pc.struct_field(array, "shape").to_pylist()
    if data.type == pa.large_binary():
        rows = field.raw_column(*_byte_spans(data))
    else:
        rows = field.column(_flat(data.flatten(), field), _lengths(data, field))
    return [row.reshape(shape) for row, shape in zip(rows, shapes)]


def _nested(array: pa.Array, path: Sequence[str], field: Field, filler: np.ndarray | None) -> Column:
    """Descend through lists and the struct fields in `path`. Each level of lists adds an axis to the rows' shapes.

    Rows may differ in shape, but the lists within one row must be even: [[1, 2], [3]] raises `_NoArray`.
    """
    rows, sizes = len(array), []
    counts = np.ones(rows, np.int64)  # the items that each row has at the present level
    while True:
        kind = array.type
        if isinstance(kind, pa.FixedShapeTensorType):
            _lengths(array.storage, field)
            sizes += [np.full(rows, size) for size in kind.shape]
            array, counts = array.storage.flatten(), counts * math.prod(kind.shape)
        elif isinstance(kind, _LISTS):
            lengths, size = _lengths(array, field), np.full(rows, getattr(kind, "list_size", 0))
            size[counts > 0] = lengths[(np.cumsum(counts) - counts)[counts > 0]]
            if (np.repeat(size, counts) != lengths).any():
                raise _NoArray
            sizes.append(size)
            array, counts = array.flatten(), counts * size
        elif path:
            array, path = pc.struct_field(array, [path[0]]), path[1:]
        else:
            break
    flat = _flat(_file_bytes(array, field) if _is_file(kind) else array, field, filler)
    shapes = np.array(sizes, np.int64).reshape(-1, rows).T
    if (shapes == shapes[0]).all():
        return reshaped(flat, (rows, *shapes[0].tolist()), field.type)
    return split_rows(flat, shapes.tolist(), field.type)


def _rows(array: pa.Array, path: Sequence[str], field: Field, filler: np.ndarray | None) -> Column:
    """Rows that are no nulls themselves. Those that make no array are found by halving."""
    try:
        return _shaped(array, field) if _is_shaped(array.type) else _nested(array, path, field, filler)
    except _NoArray:
        if len(array) == 1:
            return [Plain(under(array[0].as_py(), path, None if filler is None else filler.item()))]
    halves = array.slice(0, len(array) // 2), array.slice(len(array) // 2)
    return [row for half in halves for row in columns.rows(_rows(half, path, field, filler))]


def to_column(batch: pa.RecordBatch, leaf: Leaf, fills_lists: bool = False) -> Column:
    """Read one pipeline column from a batch of `plain` types. With `fills_lists`, its default is a scalar."""
    array, path, field = batch.column(leaf.path[0]), leaf.path[1:], leaf.field
    assert field is not None
    while path and isinstance(array.type, pa.StructType):
        array, path = pc.struct_field(array, [path[0]]), path[1:]
    present = None
    if array.null_count and leaf.default is not None:
        present, array = array.is_valid().to_numpy(zero_copy_only=False), array.drop_null()
    if array.null_count and (field.shape or not field.type.startswith("float")):
        raise _null_error(field)
    if not len(array):
        column: Column = []
    elif _is_file(array.type):
        column = field.raw_column(*_byte_spans(_file_bytes(array, field)))
    else:
        column = _rows(array, path, field, leaf.default if fills_lists and leaf.default.size == 1 else None)
    return column if present is None else filled(column, present, leaf.default)
