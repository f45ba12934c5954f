"""The first member of a tar shard that `save` wrote, which says how the other members make up the columns.

Its name has no extension, so readers of the format pass over it. It holds JSON such as
`{"version": 1, "columns": {"image": {"image.jpg": "file", "image.png": "file"}, "label": {"label.cls": "int32"}}}`:
for each column the extensions under which its values lie, and what each *holds*.

| It holds | The value |
|---|---|
| `"file"` | The member's bytes, as 1-d uint8 |
| `"int32"` or another integer dtype | A number of that type |
| `"array"` | What the extension decodes to, as an array |
| `"arrays"` | Parsed JSON, in which all that makes an array is one |
| `"python"` | What the extension decodes to, as a `Plain` |

The extension "" says that some rows are None, and have no member.
"""

import json
from collections.abc import Iterable
from typing import Any

import numpy as np

from feedline.blocks import plain, values
from feedline.blocks.plain import Plain

NAME, VERSION = "__feedline__", 1
LARGEST = 16 << 20
_HOLDS = {"file", "array", "arrays", "python", *(f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64))}

Members = dict[str, str]  # what each extension of a column holds
Contents = dict[str, Members]


def merged(members: Members, others: Members) -> Members:
    """Where an extension holds two things, such as int32 and int64, its values come back as Python's own."""
    return members | {key: holds if members.get(key, holds) == holds else "python" for key, holds in others.items()}


def dumps(contents: Contents) -> bytes:
    return json.dumps({"version": VERSION, "columns": contents}).encode()


def loads(text: str | bytes) -> Contents:
    try:
        version, contents = (stored := json.loads(text))["version"], stored.get("columns")
        is_whole = version != VERSION or all(set(members.values()) <= _HOLDS for members in contents.values())
    except (AttributeError, LookupError, RecursionError, TypeError, ValueError):
        is_whole = False
    if not is_whole:
        raise ValueError(f"the member {NAME} is damaged.")
    if version != VERSION:
        raise ValueError(f"a later feedline saved it, in the layout {version}. Upgrade feedline to read it.")
    return contents


def common(texts: Iterable[str]) -> Contents:
    """The contents that cover those of several shards, or {} if they have different columns."""
    first, *others = map(loads, dict.fromkeys(texts))
    for other in others:
        if other.keys() != first.keys():
            return {}
        first = {name: merged(members, other[name]) for name, members in first.items()}
    return first


def _with_arrays(item: Any) -> Any:
    if type(item) is dict:
        return {key: _with_arrays(inner) for key, inner in item.items()}
    return Plain(item) if (array := plain.as_array(item)) is None else array


def restored(decoded: Any, holds: str) -> Any:
    """The value that was saved, from what its member decodes to."""
    match holds:
        case "python":
            return Plain(decoded)
        case "arrays":
            return _with_arrays(decoded)
        case "array":
            return values.as_value(decoded)
    return np.array(decoded, holds)
