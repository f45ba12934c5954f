"""Values that stay Python's own, such as a chat's list of messages with their optional keys."""

import pickle
from collections.abc import Sequence
from typing import Any

import numpy as np

ARRAY_KINDS = {bool: "bool", int: "int64", float: "float64", str: "string"}  # of the arrays that Python's scalars make


class Plain:
    """Nested lists, dicts, scalars and None, as one value of a row. A batch of them is a list.

    What can be changed is held pickled, so that each function that sees it gets a copy of its own. The pickles are
    made here and never stored.
    """

    __slots__ = ("_held", "nbytes")

    def __init__(self, value: Any) -> None:
        if type(value) is str:
            self._held: Any = value
            self.nbytes = len(value)
            return
        try:
            self._held = pickle.dumps(value, pickle.HIGHEST_PROTOCOL)
        except RecursionError:
            raise ValueError("the value is nested too deeply.") from None
        except (pickle.PickleError, AttributeError) as error:
            raise TypeError(f"the value cannot be pickled: {error}") from None
        self.nbytes = len(self._held)

    @classmethod
    def batch(cls, rows: Sequence["Plain"]) -> "Plain":
        batch = cls.__new__(cls)
        batch._held, batch.nbytes = list(rows), sum([row.nbytes for row in rows])
        return batch

    def get(self) -> Any:
        if type(held := self._held) is str:
            return held
        return pickle.loads(held) if type(held) is bytes else [row.get() for row in held]

    def __repr__(self) -> str:
        return f"Plain({self.get()!r})"


def as_array(item: Any) -> np.ndarray | None:
    """The array whose `tolist` is exactly this, if there is one: not for [1, 2.5], [1, None] or [[1], [2, 3]]."""
    try:
        grid = np.array(item, object)
        (kind,) = map(ARRAY_KINDS.get, set(map(type, grid.flat)) or {float})
        return None if kind is None else grid if kind == "string" else grid.astype(kind)
    except (ValueError, OverflowError, RuntimeError):
        return None


def under(value: Any, path: Sequence[str], default: Any = None) -> Any:
    """What some keys lead to, through lists too: [{"a": 1}, {}] and ["a"] give [1, default]."""
    if isinstance(value, list):
        return [under(item, path, default) for item in value]
    if path and isinstance(value, dict):
        return under(value.get(path[0]), path[1:], default)
    return default if value is None else value


def fill(value: Any, path: Sequence[str], default: Any) -> Any:
    """A copy with `default` where some keys lead to nothing: [{"a": 1}, {}] gives [{"a": 1}, {"a": default}]."""
    if isinstance(value, dict) and path:
        return value | {path[0]: fill(value.get(path[0]), path[1:], default)}
    if isinstance(value, list) and (path or not isinstance(default, list | dict)):
        is_whole = not path and {list, type(None)}.isdisjoint(map(type, value))
        return value if is_whole else [fill(item, path, default) for item in value]
    return default if value is None and not path else value
