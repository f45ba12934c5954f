"""The columns of the Parquet files that `save` writes, to Arrow and back. `forms.py` says which type each gets."""

import functools
import itertools
import json
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from feedline.blocks import columns, values
from feedline.blocks.arrow import forms, tagged
from feedline.blocks.arrow.arrays import by_rank, split_rows, to_numpy
from feedline.blocks.arrow.forms import ITEM, JSON_FORMS, Form, parts
from feedline.blocks.columns import Column
from feedline.blocks.fields import EMPTY_TEXT
from feedline.blocks.plain import Plain, as_array
from feedline.blocks.ragged import Ragged
from feedline.blocks.runs import ends_of

_EMPTY = {"type": "float64", "rank": 1}
_BLANKS = "blanks"  # only in a block's form of arrays: those without elements were "empty"


class Saved(NamedTuple):
    """A block's column in Arrow. Its `form` keeps every value, so that the rows can be put in a file's form later."""

    array: pa.Array
    form: Form
    row_forms: list[str]  # as JSON; just one if the rows share it
    sizes: np.ndarray


def _with_nulls(items: list[Any], form: Form) -> pa.Array:
    present = np.array([item is not None for item in items], bool)
    if not present.any():
        return pa.nulls(len(items), forms.arrow_type(form))
    array = to_array([item for item in items if item is not None], form)
    return array.take(pa.array(np.cumsum(present) - 1, mask=~present))


def to_array(items: list[Any], form: Form) -> pa.Array:
    """Values, as `values.bare` gives them, in the Arrow type of a form that covers them."""
    what, inner = parts(_EMPTY if form == "empty" else form)
    if not items or any(item is None for item in items):
        return _with_nulls(items, form)
    match what:
        case "python":
            return to_array(items, inner)
        case "uneven":
            return to_array([item.tolist() if isinstance(item, np.ndarray) else item for item in items], inner)
        case "array":
            kind = inner["type"]
            rows = [tagged.checked(np.asanyarray(item)) for item in items]
            rows = [row if row.size else np.empty(row.shape, EMPTY_TEXT.get(kind, kind)) for row in rows]
            return by_rank(rows, kind, inner["rank"], True)
        case "list" | "tuple":
            flat = to_array([part for item in items for part in item], inner)
            return pa.ListArray.from_arrays(pa.array(ends_of(map(len, items)), pa.int32()), flat)
        case "dict":
            fields = [to_array([item[key] for item in items], field) for key, field in inner]
            return pa.StructArray.from_arrays(fields, [key for key, _ in inner])
    if what in JSON_FORMS:
        texts = pa.array([tagged.dumps(item, what != "json") for item in items], pa.string())
        return pa.ExtensionArray.from_storage(pa.json_(), texts)
    return pa.array(items, forms.arrow_type(form))


def _cut(flat: Sequence[Any], lists: pa.Array) -> Iterable[Any]:
    ends = ends_of(lists.value_lengths().to_numpy()).tolist()
    return (flat[start:stop] for start, stop in itertools.pairwise(ends))


def _arrays(array: pa.Array, kind: str, rank: int | None) -> list[np.ndarray]:
    """The inverse of `by_rank` for Parquet."""
    if rank == 0:
        shapes: list[Any] = [()] * len(array)
    elif rank == 1:
        array = array.flatten()[0] if kind == "uint8" else array
        shapes = (pc.binary_length if kind == "uint8" else pc.list_value_length)(array).to_numpy()[:, None].tolist()
    else:
        array, sizes = array.flatten()
        shapes = sizes.to_pylist()
    if kind == "uint8" and rank != 0:
        flat = np.frombuffer(b"".join(array.to_pylist()), np.uint8)
    elif pa.types.is_temporal((array := array.flatten() if rank != 0 else array).type):
        flat = array.to_numpy(zero_copy_only=False).astype(kind)
    else:
        flat = to_numpy(array)
    return split_rows(flat, shapes, kind)


def _is_native(form: Form) -> bool:
    """Whether Arrow's own Python values are the saved ones."""
    what, inner = parts(form)
    if what == "dict":
        return all(_is_native(field) for _, field in inner)
    return _is_native(inner) if what == "list" else inner is None and what not in (*JSON_FORMS, "empty")


def _evened(lists: list[Any], form: Form) -> Any:
    """Lists of a form as an array, if they make one."""
    if (array := as_array(lists)) is None:
        return lists
    kind = next(kind for kind, scalar in forms.SCALARS.items() if scalar == forms.innermost(form))
    return values.shown(array, copy=False) if array.size else array.astype(EMPTY_TEXT.get(kind, kind))


def to_values(array: pa.Array, form: Form) -> list[Any]:
    """The inverse of `to_array`. Arrays come as user code sees them."""
    what, inner = parts(_EMPTY if form == "empty" else form)
    if what == "python":
        return to_values(array, inner)
    if _is_native(form):
        return array.to_pylist()
    if array.null_count and not forms.is_time(form):
        present = iter(to_values(array.filter(array.is_valid()), form))  # `drop_null` fails if no JSON value is left
        return [next(present) if valid else None for valid in array.is_valid().to_pylist()]
    match what:
        case "array":
            rows = map(values.shown, _arrays(array, inner["type"], inner["rank"]))
            if _BLANKS in inner:
                return [row if row.size else np.empty(0) for row in rows]
            return [row[()] for row in rows] if "scalar" in inner else list(rows)
        case "uneven":
            return [_evened(lists, inner) for lists in to_values(array, inner)]
        case "list" | "tuple":
            return list(map(tuple if what == "tuple" else list, _cut(to_values(array.flatten(), inner), array)))
        case "dict":
            fields = [to_values(child, field) for child, (_, field) in zip(array.flatten(), inner)]
            return [dict(zip(array.type.names, row)) for row in zip(*fields)]
    return [tagged.loads(text, what != "json") for text in array.storage.to_pylist()]


def converted(array: pa.Array, form: Form, wanted: Form) -> pa.Array:
    """An array of one form in another that covers it."""
    is_same = form == wanted or (parts(wanted)[0] == "array" and form == wanted | {_BLANKS: True})
    return array if is_same else to_array(to_values(array, form), wanted)


def as_held(value: Any) -> Any:
    """One of `to_values` as a pipeline holds it in a column that is not all `Plain`."""
    if isinstance(value, dict):
        return {key: as_held(item) for key, item in value.items()}
    return values.as_value(value) if isinstance(value, np.ndarray) else Plain(value)


def _whole(column: Column) -> Saved | None:
    """A column of numbers or text of one type and rank, without a look at each value. None for any other."""
    if (whole := Ragged.of(column)) is None:
        return None
    kind, counts = whole.kind, whole.counts
    form: Form = {"type": kind, "rank": whole.rank}
    texts = [json.dumps(form)]
    if whole.rank == 1 and len(whole.empty_kinds) == 1:
        empty = forms.empty_form(next(iter(whole.empty_kinds)))
        texts = np.array([json.dumps(empty), *texts], object)[np.sign(counts)].tolist()
    if whole.rank == 1 and whole.empty_kinds == {"float64"}:
        form, blank = form | {_BLANKS: True} if counts.any() else "empty", np.empty(0, whole.dtype)
        column = [row if row.size else blank for row in column]
    elif whole.empty_kinds - {kind}:
        return None
    array = by_rank(column, kind, whole.rank, True)
    sizes = ITEM + counts * (ITEM if kind in EMPTY_TEXT else whole.dtype.itemsize)
    if kind in EMPTY_TEXT:
        flat = array if whole.rank == 0 else (array if whole.rank == 1 else array.field("data")).values
        sizes += np.diff(ends_of(pc.binary_length(flat).to_numpy())[ends_of(counts)])
    return Saved(array, form, texts, sizes)


def to_saved(column: Column) -> Saved:
    """One or more rows of a column. A `ValueError` continues 'the column "x" holds'."""
    if (whole := _whole(column)) is not None:
        return whole
    items = list(map(values.bare, rows := columns.rows(column)))
    distinct, texts, sizes = {}, [], []
    last: Form = None
    for row, item in zip(rows, items):
        form, size = forms.form_of(item)
        if (form := {"python": form} if isinstance(row, Plain) else form) != last:
            distinct[text := json.dumps(form)] = last = form
        texts.append(text)
        sizes.append(size)
    form = functools.reduce(functools.partial(forms.merged, exact=True), distinct.values())
    return Saved(to_array(items, form), form, texts if len(distinct) > 1 else texts[:1], np.array(sizes, np.int64))
