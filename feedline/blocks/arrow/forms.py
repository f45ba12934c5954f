"""A *form* describes saved values exactly, as JSON. It gives their Arrow type, and says how to read them back.

| Form | The values |
|---|---|
| `{"type": "int32", "rank": 2}` | arrays; the rank is None if it varies |
| the same with `"scalar": true`, or `"nulls": true` | NumPy's scalars; a column of arrays that may also have None |
| the same with `"hollow": true` | arrays of the shape (0,), as a source makes of `[]` among lists of any depth |
| `"bool"`, `"int"`, `"float"`, `"str"`, `"bytes"` | Python's own |
| `"decimal(2)"`, `"timestamp[us]"` and Arrow's other times | `Decimal` with two places, `datetime` and its kin |
| `{"list": form}`, `{"tuple": form}` | sequences |
| `{"dict": [[key, form], ...]}` | dicts with just these keys, in this order |
| `{"uneven": {"list": "int"}}` | arrays, beside lists of their type and depth that make no array |
| `"none"` | None, which every other form but an array of times allows too |
| `"empty"` | float64 of the shape (0,), which is what a map's `[]` becomes |
| `"json"`, `"json+arrays"` | anything, as `tagged.py` writes it |
| `{"python": form}` | a whole column of `Plain` values |

Each value has its narrowest form, and `merged` finds one that covers two: the lists [1], [None] and ["a"] give
`{"list": "int"}`, the same again, and then `{"list": "json"}`.
"""

import decimal
import functools
import json
from typing import Any

import numpy as np
import pyarrow as pa

from feedline.blocks import values
from feedline.blocks.arrow import tagged
from feedline.blocks.arrow.arrays import parquet_type
from feedline.blocks.arrow.scalars import TIMES, time_scalar, time_type
from feedline.blocks.plain import ARRAY_KINDS

Form = Any

KEY = b"feedline"  # in a field's metadata its form, and in a schema's the version of the layout
JSON_FORMS = ("json", "json+arrays")
_TYPES = {
    "none": pa.null(),
    "bool": pa.bool_(),
    "int": pa.int64(),
    "float": pa.float64(),
    "str": pa.string(),
    "bytes": pa.binary(),
    "empty": pa.large_list(pa.float64()),
} | dict.fromkeys(JSON_FORMS, pa.json_())
_DEEPEST, _MOST_KEYS, _MOST_DIGITS = 16, 1000, 38  # beyond these, a value is stored as JSON
SCALARS: dict[str, Form] = {kind: scalar.__name__ for scalar, kind in ARRAY_KINDS.items()}  # "int64" gives "int"
ITEM = 8  # the bytes that a size counts for each number, string, array and list


def parts(form: Form) -> tuple[str, Any]:
    """What a form is of, and what lies within: `{"list": "int"}` gives ("list", "int"), and "int" ("int", None)."""
    return (form, None) if isinstance(form, str) else ("array", form) if "type" in form else next(iter(form.items()))


def is_time(form: Form) -> bool:
    """Whether it is of arrays of times, among which a null is NaT."""
    return parts(form)[0] == "array" and form["type"].startswith(("datetime", "timedelta"))


def is_regular(form: Form) -> bool:
    """Whether it is of arrays whose Arrow type says all."""
    return parts(form)[0] == "array" and form["rank"] is not None and not is_time(form) and "nulls" not in form


def _utf8_size(text: str) -> int:
    return len(text) if text.isascii() else len(text.encode())


def empty_form(kind: str, in_list: bool = False) -> Form:
    """The form of an array of the shape (0,)."""
    return "empty" if kind == "float64" and not in_list else {"type": kind, "rank": 1, "hollow": True}


def _array_form(array: np.ndarray, in_list: bool) -> tuple[Form, int]:
    kind = values.kind(array := tagged.checked(array))
    size = array.nbytes
    if array.dtype == object:
        size = ITEM * array.size + sum(map(len if kind == "bytes" else _utf8_size, array.flat))
    form = empty_form(kind, in_list) if array.shape == (0,) else {"type": kind, "rank": array.ndim}
    return form, size + ITEM


def form_of(value: Any, depth: int = 0, in_list: bool = False) -> tuple[Form, int]:
    """A value's form, and about how many bytes it takes. A `ValueError` continues 'the column "x" holds'."""
    kind = type(value)
    if kind is str:
        return "str", ITEM + _utf8_size(value)
    if value is None:
        return "none", ITEM
    if kind in (bool, float) or (kind is int and -(1 << 63) <= value < 1 << 63):
        return kind.__name__, ITEM
    if kind is bytes:
        return "bytes", ITEM + len(value)
    if isinstance(value, np.ndarray):
        return _array_form(value, in_list)
    if kind in (list, tuple) and depth < _DEEPEST:
        kinds = set(map(type, value))
        if kinds == {float} or (kinds == {int} and -(1 << 63) <= min(value) <= max(value) < 1 << 63):
            return {kind.__name__: kinds.pop().__name__}, ITEM + ITEM * len(value)
        inner, total = "none", ITEM
        for item in value:
            form, size = form_of(item, depth + 1, True)
            inner, total = inner if form == inner else merged(inner, form, exact=True), total + size
        return {kind.__name__: inner}, total
    if isinstance(value, dict) and 0 < len(value) <= _MOST_KEYS and depth < _DEEPEST:
        fields, total = [], 0
        for key, item in value.items():
            if type(key) is not str or not key.isprintable():
                break
            form, size = form_of(item, depth + 1, in_list)
            fields.append([key, form])
            total += size
        else:
            return {"dict": fields}, total
    if isinstance(value, np.generic):
        form, size = _array_form(np.asarray(value), in_list)
        return form | {"scalar": True}, size
    if isinstance(value, TIMES):
        return str(time_scalar(value).type), ITEM
    if kind is decimal.Decimal and value.is_finite() and not (value.is_zero() and value.is_signed()):
        _, digits, exponent = value.as_tuple()
        if len(digits) <= _MOST_DIGITS and 0 <= -exponent <= _MOST_DIGITS:
            return f"decimal({-exponent})", 2 * ITEM
    return "json", ITEM + _utf8_size(tagged.dumps(value))


def _has_arrays(form: Form) -> bool:
    """Whether its values are arrays, or dicts with some."""
    what, inner = parts(form)
    if what == "dict":
        return any(_has_arrays(field) for _, field in inner)
    return what in ("empty", "uneven", "json+arrays") or (what == "array" and "scalar" not in form)


def _is_hollow(form: Form) -> bool:
    return parts(form)[0] == "array" and "hollow" in form


def innermost(form: Form) -> Form:
    """The form of what lies within all the levels of some lists."""
    return innermost(form["list"]) if parts(form)[0] == "list" else form


def _merged_arrays(form: Form, other: Form) -> Form:
    """A hollow array fits any rank but 0."""
    if not (ranks := {one["rank"] for one in (form, other) if not _is_hollow(one)}):
        return form | other
    varies = len(ranks) > 1 or (ranks == {0} and form["rank"] != other["rank"])
    both = {key: item for key, item in (form | other).items() if key != "hollow"}
    return both | {"rank": None if varies else ranks.pop()}


def _as_lists(form: Form) -> Form | None:
    """The form of some arrays as nested lists, if Python's scalars have their type."""
    what, inner = parts(form)
    if what != "array" or not form["rank"]:
        return inner if what == "uneven" else None
    if (lists := SCALARS.get(form["type"])) is not None:
        for _ in range(form["rank"]):
            lists = {"list": lists}
    return lists


def _adapted(form: Form, other: Form) -> Form | None:
    """The form of both, if the values of `form` can join those of `other` and stay equal to what they were."""
    what, inner = parts(other)
    if form == "empty":
        if what in ("list", "uneven") or (what == "array" and other["rank"] != 0):
            return other
        return {what: merged(form, inner)} if what == "python" else None
    if _is_hollow(form) and what in ("list", "uneven"):
        lists = other if what == "list" else inner
        return {"uneven": lists} if innermost(lists) == SCALARS.get(form["type"]) else None
    given = _as_lists(form) if what == "uneven" and parts(form)[0] == "array" else form
    if (lists := _as_lists(other)) and given and parts(given)[0] == "list" and merged(given, lists, True) == lists:
        return {"uneven": lists}
    return None


def merged(form: Form, other: Form, exact: bool = False) -> Form:
    """The narrowest form that covers two.

    Unless it is `exact`, an "empty" value takes the type of those beside it, dicts take the first one's order of keys,
    and arrays beside lists are stored as lists.
    """
    if form == other:
        return form
    for one, two in ((form, other), (other, form)):
        if one == "none" and not is_time(two):
            return two
        if not exact and (both := _adapted(one, two)):
            return both
    (what, inner), (other_what, other_inner) = parts(form), parts(other)
    if what == other_what and what in ("list", "tuple", "python"):
        return {what: merged(inner, other_inner, exact)}
    if "python" in (what, other_what):
        both = merged(inner, other, exact) if what == "python" else merged(form, other_inner, exact)
        return both | {"nulls": True} if parts(both)[0] == "array" else both
    if what == other_what == "dict":
        fields, others = dict(inner), dict(other_inner)
        if list(fields) == list(others) if exact else fields.keys() == others.keys():
            return {"dict": [[key, merged(field, others[key], exact)] for key, field in inner]}
    if what == other_what == "array" and (form["type"], "scalar" in form) == (other["type"], "scalar" in other):
        return _merged_arrays(form, other)
    return "json+arrays" if _has_arrays(form) or _has_arrays(other) else "json"


def arrow_type(form: Form) -> pa.DataType:
    what, inner = parts(form)
    match what:
        case "python" | "uneven":
            return arrow_type(inner)
        case "array":
            return parquet_type(form["type"], form["rank"])
        case "list" | "tuple":
            return pa.list_(arrow_type(inner))
        case "dict":
            return pa.struct([(key, arrow_type(field)) for key, field in inner])
    if what.startswith("decimal("):
        return pa.decimal128(_MOST_DIGITS, int(what[8:-1]))
    return _TYPES[what] if what in _TYPES else time_type(what)


def field_of(name: str, form: Form) -> pa.Field:
    return pa.field(name, arrow_type(form), metadata={KEY: json.dumps(form, separators=(",", ":"))})


@functools.lru_cache(256)
def _parsed(text: bytes) -> tuple[Form, pa.DataType | None]:
    try:
        return (form := json.loads(text)), arrow_type(form)
    except (AttributeError, LookupError, RecursionError, StopIteration, TypeError, ValueError):
        return None, None


def stored_form(field: pa.Field) -> Form | None:
    """The form of a column that `save` wrote. None for any other, or if another program has changed its type since."""
    form, kind = _parsed(field.metadata[KEY]) if KEY in (field.metadata or ()) else (None, None)
    return form if kind is not None and kind == field.type else None
