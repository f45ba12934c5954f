"""Arrow arrays as the Python values that their writers meant."""

import json
from typing import Any

import pyarrow as pa

_JSON = "arrow.json"


def _parsed(value: Any, kind: pa.DataType) -> Any:
    """A value with the JSON texts in it parsed."""
    if value is None or _JSON not in str(kind):
        return value
    if isinstance(kind, pa.BaseExtensionType):
        return json.loads(value) if kind.extension_name == _JSON else _parsed(value, kind.storage_type)
    if isinstance(kind, pa.StructType):
        return {field.name: _parsed(value[field.name], field.type) for field in kind}
    if isinstance(kind, pa.MapType):
        return {key: _parsed(item, kind.item_type) for key, item in value.items()}
    return [_parsed(item, kind.value_type) for item in value]


def to_python(array: pa.Array) -> list[Any]:
    """As `to_pylist`, but a map is a dict, and a value of Arrow's JSON type is what its text stands for."""
    kind = str(array.type)
    try:
        found = array.to_pylist(maps_as_pydicts="strict") if "map<" in kind else array.to_pylist()
        return [_parsed(value, array.type) for value in found] if _JSON in kind else found
    except (KeyError, RecursionError, OverflowError, json.JSONDecodeError) as error:
        raise ValueError(f"a value of the type {kind} has no Python form: {error}") from None
