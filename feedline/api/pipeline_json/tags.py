"""Values that JSON has no form for. Each is written as an object with one key, its tag: `{"$tuple": [1, 2]}`."""

import base64
import enum
import functools
import math
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from feedline.api.cache import DatasetCache
from feedline.api.pipeline_json.limits import LARGEST
from feedline.common.checks import as_dtype
from feedline.ops.schema import Schema, type_name

Convert = Callable[[Any], Any]

_LONGEST_LISTED = 64  # longer arrays of numbers are written as base64
_SCALAR_TYPES: dict[str, type] = {
    **{f"numpy.{kind.__name__}": kind for kind in np.sctypeDict.values() if np.dtype(kind).kind in "biufcUS"},
    **{kind.__name__: kind for kind in (bool, int, float, str, bytes)},
}


@functools.cache
def own_classes() -> dict[str, Any]:
    """feedline's enums, and its classes with `to_plain` and `from_plain`. Nothing is imported to find them."""
    modules = [
        module for name, module in list(sys.modules.items()) if name.startswith(("feedline.ops.", "feedline.common."))
    ]
    kinds = [kind for module in modules for kind in vars(module).values() if isinstance(kind, type)]
    own = [kind for kind in kinds if kind.__module__.startswith("feedline.")]
    return {kind.__name__: kind for kind in own if issubclass(kind, enum.Enum) or hasattr(kind, "from_plain")}


def _base64(data: bytes) -> str:
    return base64.b64encode(data).decode()


def _bytes(text: str) -> bytes:
    return base64.b64decode(text, validate=True)


def _tag_array(array: np.ndarray, inner: Convert) -> dict[str, Any]:
    head = {"type": type_name(array.dtype), "shape": list(array.shape)}
    if array.dtype.kind in "OUS" or (array.size <= _LONGEST_LISTED and array.dtype.kind != "c" and array.itemsize <= 8):
        return {**head, "data": inner(array.ravel().tolist())}
    return {**head, "base64": _base64(array.astype(array.dtype.newbyteorder("<"), copy=False).tobytes())}


def read_array(body: dict[str, Any], inner: Convert) -> np.ndarray:
    dtype = np.dtype(object) if body["type"] == "object" else as_dtype("an array", body["type"])
    if "base64" in body:
        return np.frombuffer(_bytes(body["base64"]), dtype.newbyteorder("<")).astype(dtype).reshape(body["shape"])
    items = inner(body["data"])
    if dtype.kind not in "US":
        return np.fromiter(items, dtype, len(items)).reshape(body["shape"])
    if not all(isinstance(item, str | bytes) for item in items):
        raise TypeError("an array of text must hold only text.")
    if len(items) * max(map(len, items), default=0) > LARGEST:  # NumPy pads every item to the longest
        raise ValueError(f"an array of text would hold over {LARGEST:,} characters.")
    return np.array(items, dtype).reshape(body["shape"])


def tagged(value: Any, inner: Convert) -> dict[str, Any] | None:
    """The tagged form of a value, or None if it has none. `inner` writes what the value holds."""
    kind = type(value)
    if own_classes().get(kind.__name__) is kind:
        if isinstance(value, enum.Enum):
            return {"$enum": f"{kind.__name__}.{value.name}"}
        return {"$object": [kind.__name__, value.to_plain()]}
    if isinstance(value, np.ndarray | np.generic) and value.dtype.kind in "biufcOUS":
        return {"$array" if isinstance(value, np.ndarray) else "$scalar": _tag_array(np.asarray(value), inner)}
    if isinstance(value, np.dtype):
        return {"$dtype": type_name(value)}
    if isinstance(value, type):
        return next(({"$type": name} for name, known in _SCALAR_TYPES.items() if known is value), None)
    if isinstance(value, tuple):
        return {"$tuple": inner(list(value))}
    if kind is dict:
        return {"$dict": inner([list(item) for item in value.items()])}
    if kind in (slice, range):
        return {f"${kind.__name__}": inner([value.start, value.stop, value.step])}
    if kind is float and not math.isfinite(value):
        return {"$float": str(value)}
    if kind is bytes:
        return {"$bytes": _base64(value)}
    if value is ...:
        return {"$ellipsis": None}
    if isinstance(value, Schema):
        return {"$schema": {"columns": [dict(column) for column in value.columns], "numRows": value.num_rows}}
    if isinstance(value, DatasetCache):
        version = {} if value.version is None else {"version": value.version}
        return {"$cache": {"session_id": value.session_id, "size": value.size, "spilling": value.spilling, **version}}
    return None


def _read_schema(body: dict[str, Any]) -> Schema:
    schema = Schema()
    if body["columns"]:
        schema.from_json(body)
    return schema


def _read_range(bounds: list[int]) -> range:
    if len(numbers := range(*bounds)[: LARGEST // 8 + 1]) > LARGEST // 8:  # its user may make an array of it
        raise ValueError(f"a range has over {LARGEST // 8:,} numbers.")
    return numbers


def _known(table: Any, name: str, what: str) -> Any:
    if name not in table:
        raise ValueError(f"there is no {what} {name!r}.")
    return table[name]


def _read_enum(body: str) -> enum.Enum:
    kind, _, member = body.partition(".")
    return _known(_known(own_classes(), kind, "enum").__members__, member, f"member of {kind} called")


def untagged(tag: str, body: Any, inner: Convert) -> Any:
    """The value that `tagged` wrote. `inner` reads what the value holds."""
    readers: dict[str, Callable[[], Any]] = {
        "$enum": lambda: _read_enum(body),
        "$object": lambda: _known(own_classes(), body[0], "class").from_plain(body[1]),
        "$array": lambda: read_array(body, inner),
        "$scalar": lambda: read_array(body, inner)[()],
        "$dtype": lambda: as_dtype("a dtype", body),
        "$type": lambda: _known(_SCALAR_TYPES, body, "scalar type"),
        "$tuple": lambda: tuple(inner(body)),
        "$dict": lambda: dict(inner(body)),
        "$slice": lambda: slice(*inner(body)),
        "$range": lambda: _read_range(inner(body)),
        "$float": lambda: float(body),
        "$bytes": lambda: _bytes(body),
        "$ellipsis": lambda: ...,
        "$schema": lambda: _read_schema(body),
        "$cache": lambda: DatasetCache(**body),
    }
    return _known(readers, tag, "tag")()
