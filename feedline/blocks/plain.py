"""Values that stay Python's own, such as a chat's list of messages with their optional keys."""

import pickle
from collections.abc import Sequence
from typing import Any


class Plain:
    """Nested lists, dicts, scalars and None, as one value of a row. A batch of them is a list.

    It is held pickled, so no op can change it, and each function that sees it gets a copy of its own. The pickles are
    made here and never stored.
    """

    __slots__ = ("_held",)

    def __init__(self, value: Any) -> None:
        try:
            self._held: bytes | list[Plain] = pickle.dumps(value, pickle.HIGHEST_PROTOCOL)
        except RecursionError:
            raise ValueError("the value is nested too deeply.") from None
        except (pickle.PickleError, AttributeError) as error:
            raise TypeError(f"the value cannot be pickled: {error}") from None

    @classmethod
    def batch(cls, rows: Sequence["Plain"]) -> "Plain":
        batch = cls.__new__(cls)
        batch._held = list(rows)
        return batch

    def get(self) -> Any:
        return pickle.loads(self._held) if isinstance(self._held, bytes) else [row.get() for row in self._held]

    @property
    def nbytes(self) -> int:
        return len(self._held) if isinstance(self._held, bytes) else sum(row.nbytes for row in self._held)

    def __repr__(self) -> str:
        return f"Plain({self.get()!r})"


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
