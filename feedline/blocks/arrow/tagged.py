"""Values as JSON that gives them back exactly, and that runs no code when it is read.

What JSON has is written as it is. Anything else is an object with a tag: `b"a"` is
`{"__feedline__": "bytes", "value": "YQ=="}`. With `arrays`, numbers, strings and even lists of them stand for arrays,
as they do in a JSON Lines file, and it is Python's own that need a tag. Within any other list they are Python's again.
"""

import base64
import decimal
import json
import math
import uuid
from typing import Any

import numpy as np
import pyarrow as pa

from feedline.blocks import values
from feedline.blocks.arrow.arrays import stored_time
from feedline.blocks.arrow.scalars import TIMES, time_scalar, time_type
from feedline.blocks.fields import EMPTY_TEXT
from feedline.blocks.plain import ARRAY_KINDS, as_array

TAG = "__feedline__"
_FROM_TEXT: dict[str, Any] = {"float": float, "bytes": base64.b64decode, "decimal": decimal.Decimal, "uuid": uuid.UUID}
_dumps = json.JSONEncoder(ensure_ascii=False, check_circular=False, separators=(",", ":")).encode


def checked(array: np.ndarray) -> np.ndarray:
    """An array as a pipeline holds it. Like all errors here, its `ValueError` continues 'the column "x" holds'."""
    code = array.dtype.kind
    if code in "biuf" and array.itemsize <= 8:
        return array if array.dtype.isnative else values.as_value(array)
    if code in "Mm" and array.dtype.isnative and stored_time(array.dtype.name) is not None:
        return array
    if code in "OUST":
        try:
            return values.as_value(array)
        except TypeError:
            raise ValueError("an array of Python objects. Turn it into a list first") from None
    advice = "Save its real and imaginary parts" if code == "c" else "Give it another dtype first"
    raise ValueError(f"{array.dtype}, for which Arrow has no type. {advice}")


def _tag(kind: str, value: Any, **more: Any) -> dict[str, Any]:
    return {TAG: kind, **more, "value": value}


def _array_item(array: np.ndarray, arrays: bool) -> Any:
    kind = values.kind(array)
    is_implied = kind in ARRAY_KINDS.values() if array.size else (kind, array.shape) == ("float64", (0,))
    if arrays and is_implied and (kind != "float64" or np.isfinite(array).all()):
        return array.tolist()
    flat = (array.view(np.int64) if array.dtype.kind in "Mm" else array).ravel()
    return _tag("array", _item(flat.tobytes() if kind == "uint8" else flat.tolist()), type=kind, shape=array.shape)


def _item(value: Any, arrays: bool = False) -> Any:
    kind = type(value)
    if isinstance(value, np.ndarray):
        return _array_item(checked(value), arrays)
    if isinstance(value, dict):
        if TAG not in value and all(type(key) is str for key in value):
            return {key: _item(item, arrays) for key, item in value.items()}
        return _tag("dict", [[_item(key), _item(item)] for key, item in value.items()])
    if kind is float and not math.isfinite(value):
        return _tag("float", "-" * (math.copysign(1, value) < 0) + str(abs(value)))
    if value is None or kind is list or kind in ARRAY_KINDS:
        if kind is list and not set(map(type, value)) <= {int, str}:
            value = list(map(_item, value))
        return _tag("python", value) if arrays and as_array(value) is not None else value
    if kind is tuple:
        return _tag("tuple", _item(list(value)))
    if kind is bytes:
        return _tag("bytes", base64.b64encode(value).decode())
    if kind in (decimal.Decimal, uuid.UUID):
        return _tag(kind.__name__.lower(), str(value))
    if isinstance(value, np.generic):
        return _tag("scalar", _item(np.asarray(value)))
    if isinstance(value, TIMES):
        return _tag("time", (scalar := time_scalar(value)).value, type=str(scalar.type))
    raise ValueError(f"a {kind.__name__}, which only a pickle could store. Turn it into numbers, text, lists or dicts")


def dumps(value: Any, arrays: bool = False) -> str:
    return _dumps(_item(value, arrays))


def _array(flat: Any, kind: str, shape: list[int]) -> np.ndarray:
    if kind in EMPTY_TEXT:
        return np.array(flat, object if flat else EMPTY_TEXT[kind]).reshape(shape)
    if np.dtype(kind).kind not in "biufMm":  # another, such as "S999999999", could ask for any amount of memory
        raise TypeError(kind)
    return np.array(memoryview(flat) if kind == "uint8" else flat, kind).reshape(shape)


def _value(item: Any, arrays: bool = False) -> Any:
    if type(item) is not dict:
        if arrays and (array := as_array(item)) is not None:
            return values.shown(array, copy=False)
        return list(map(_value, item)) if type(item) is list else item
    if TAG not in item:
        return {key: _value(inner, arrays) for key, inner in item.items()}
    inner = _value(item["value"])
    match item[TAG]:
        case "python":
            return inner
        case "dict":
            return dict(inner)
        case "tuple":
            return tuple(inner)
        case "array":
            return values.shown(_array(inner, item["type"], item["shape"]), copy=False)
        case "scalar":
            return inner[()]
        case "time":
            return pa.scalar(inner, time_type(item["type"])).as_py()
    return _FROM_TEXT[item[TAG]](inner)


def loads(text: str, arrays: bool = False) -> Any:
    """The inverse of `dumps`. Arrays come as user code sees them."""
    try:
        return _value(json.loads(text), arrays) if arrays or TAG in text else json.loads(text)
    except (ArithmeticError, AttributeError, LookupError, RecursionError, TypeError, ValueError) as error:
        raise ValueError(f"a value's JSON is damaged: {error!r}") from None
