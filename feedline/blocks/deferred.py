"""Values whose last steps have not run yet, so that a smaller form crosses processes. The loader's copy makes them."""

from collections.abc import Iterator, Sequence
from typing import Any, Self

import numpy as np

from feedline.blocks import columns, memory


class Deferred:
    """Stands for an array of this `shape` and `dtype`. Making it cannot fail. `held_bytes` is its size meanwhile."""

    __slots__ = ()

    @property
    def shape(self) -> tuple[int, ...]:
        raise NotImplementedError

    @property
    def dtype(self) -> np.dtype:
        raise NotImplementedError

    @property
    def held_bytes(self) -> int:
        raise NotImplementedError

    def into(self, out: np.ndarray) -> None:
        """Write the value into a contiguous array."""
        raise NotImplementedError

    @classmethod
    def all_into(cls, rows: Sequence[Self], out: np.ndarray) -> None:
        """Write values of this class, and of one shape, along the first axis."""
        for index, row in enumerate(rows):
            row.into(out[index, ...])


Value = np.ndarray | Deferred


class Stacked(Deferred):
    """Values of one shape and type, along a new first axis."""

    __slots__ = ("rows",)

    def __init__(self, rows: Sequence[Value]) -> None:
        self.rows = rows

    @property
    def shape(self) -> tuple[int, ...]:
        return len(self.rows), *self.rows[0].shape

    @property
    def dtype(self) -> np.dtype:
        return self.rows[0].dtype

    @property
    def held_bytes(self) -> int:
        return sum(map(columns.nbytes, self.rows))

    def into(self, out: np.ndarray) -> None:
        if isinstance(first := self.rows[0], Deferred) and len(set(map(type, self.rows))) == 1:
            return first.all_into(self.rows, out)  # type: ignore[arg-type]
        for index, row in enumerate(self.rows):
            write(row, out[index, ...])


def leaves(value: Value) -> Iterator[Value]:
    """The values that were stacked, however often, in their order."""
    for row in value.rows if isinstance(value, Stacked) else ():
        yield from leaves(row)
    if not isinstance(value, Stacked):
        yield value


def write(value: Value, out: np.ndarray) -> None:
    if isinstance(value, Deferred):
        value.into(out)
    else:
        out[...] = value


def made(value: Any) -> Any:
    """A value as an array if it is deferred, and otherwise as it is."""
    if not isinstance(value, Deferred):
        return value
    value.into(out := memory.empty(value.shape, value.dtype))
    return out


def holds_deferred(column: columns.Column) -> bool:
    return isinstance(column, list) and any(isinstance(value, Deferred) for value in column)


def stack(name: str, column: columns.Column) -> Any:
    """As `columns.stack`, but rows of which any is deferred are not copied."""
    if not holds_deferred(column):
        return columns.stack(name, column)
    forms = {(value.shape, value.dtype): None for value in column}
    if len(forms) > 1:
        raise columns.mismatch(name, [np.broadcast_to(np.zeros((), dtype), shape) for shape, dtype in forms])
    return Stacked(list(column))
