"""A *form* describes saved values exactly, as JSON. It gives their Arrow type, and says how to read them back.

| Form | The values |
|---|---|
| `{"type": "int32", "rank": 2}` | arrays; the rank is None if it varies, and `"scalar": true` means NumPy's scalars |
| `"bool"`, `"int"`, `"float"`, `"str"`, `"bytes"` | Python's own |
| `"decimal(2)"`, `"timestamp[us]"` and Arrow's other times | `Decimal` with two places, `datetime` and its kin |
| `{"list": form}`, `{"tuple": form}` | sequences |
| `{"dict": [[key, form], ...]}` | dicts with just these keys, in this order |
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
ITEM = 8  # the bytes that a size counts for each number, string, array and list


def parts(form: Form) -> tuple[str, Any]:
    """What a form is of, and what lies within: `{"list": "int"}` gives ("list", "int"), and "int" ("int", None)."""
    return (form, None) if isinstance(form, str) else ("array", form) if "type" in form else next(iter(form.items()))


def is_time(form: Form) -> bool:
    """Whether it is of arrays of times, among which a null is NaT."""
    return parts(form)[0] == "array" and form["type"].startswith(("datetime", "timedelta"))


def is_regular(form: Form) -> bool:
    """Whether it is of arrays whose Arrow type says all."""
    return parts(form)[0] == "array" and form["rank"] is not None and not is_time(form)


def _utf8_size(text: str) -> int:
    try:
        return len(text) if text.isascii() else len(text.encode())
    except UnicodeEncodeError:
        raise ValueError("a string with a lone surrogate, which UTF-8 cannot store") from None


def _array_form(array: np.ndarray, in_list: bool) -> tuple[Form, int]:
    kind = values.kind(array := tagged.checked(array))
    size = array.nbytes
    if array.dtype == object:
        size = ITEM * array.size + sum(map(len if kind == "bytes" else _utf8_size, array.flat))
    is_empty = kind == "float64" and array.shape == (0,) and not in_list
    return "empty" if is_empty else {"type": kind, "rank": array.ndim}, size + ITEM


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
            inner, total = inner if form == inner else merged(inner, form), total + size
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
    return what in ("empty", "json+arrays") or (what == "array" and "scalar" not in form)


def merged(form: Form, other: Form, exact: bool = False) -> Form:
    """The narrowest form that covers two. Unless it is `exact`, an "empty" value takes the type of those beside it."""
    if form == other:
        return form
    for one, two in ((form, other), (other, form)):
        what, inner = parts(two)
        if one == "none" and not is_time(two):
            return two
        if one == "empty" and not exact:
            if what in ("list", "python"):
                return two if what == "list" else {what: merged(one, inner)}
            if what == "array" and two["rank"] != 0:
                return two if two["rank"] == 1 else two | {"rank": None}
    (what, inner), (other_what, other_inner) = parts(form), parts(other)
    if what == other_what and what in ("list", "tuple", "python"):
        return {what: merged(inner, other_inner, exact)}
    if "python" in (what, other_what):
        return merged(inner, other, exact) if what == "python" else merged(form, other_inner, exact)
    if what == other_what == "dict" and [key for key, _ in inner] == [key for key, _ in other_inner]:
        return {"dict": [[key, merged(one, two, exact)] for (key, one), (_, two) in zip(inner, other_inner)]}
    if what == other_what == "array" and form | {"rank": None} == other | {"rank": None}:
        return form | {"rank": None}
    return "json+arrays" if _has_arrays(form) or _has_arrays(other) else "json"


def arrow_type(form: Form) -> pa.DataType:
    what, inner = parts(form)
    match what:
        case "python":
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
