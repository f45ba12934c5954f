"""What transforms that are written for whole columns share."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from feedline.blocks import columns, values
from feedline.blocks.columns import Column
from feedline.common.checks import as_dtype
from feedline.ops.transform import Transform

Scalar = bool | float | str | bytes


class Columnar(Transform):
    """A transform that is written once, for many rows. One row is a block of one."""

    reads = 1  # how many columns it takes; 0 for any number
    sample = "numbers"

    def compute(self, *given: Any, **unused: Any) -> Column | tuple[Column, ...]:
        """One column or a tuple of them. Each row's result must depend on that row alone."""
        raise NotImplementedError

    def _computed(self, given: Sequence[Column]) -> tuple[Column, ...]:
        if self.reads and len(given) != self.reads:
            raise ValueError(f"it takes {self.reads} column{'s' * (self.reads > 1)}, got {len(given)}.")
        made = self.compute(*map(_arrays, given))
        return made if isinstance(made, tuple) else (made,)

    def apply_block(self, given: Sequence[Column], row_keys: np.ndarray) -> Sequence[Column]:
        return self._computed(given)

    def apply(self, *args: Any) -> Any:
        made = tuple(columns.row(column, 0) for column in self._computed([[value] for value in args[:-1]]))
        return made[0] if len(made) == 1 else made


class Stacked(Columnar):
    """A transform of one column whose `stacked` works on an array of rows of one shape."""

    def stacked(self, rows: np.ndarray) -> np.ndarray:
        raise NotImplementedError

    def compute(self, column: Column) -> Column:
        if isinstance(column, list) and column[0].size <= 64 and columns.alike(column):
            return self.stacked(columns.stack("", column))
        if isinstance(column, np.ndarray):
            return self.stacked(column)
        return [self.stacked(value[None])[0, ...] for value in column]


def _arrays(column: Column) -> Column:
    if isinstance(column, np.ndarray) or set(map(type, column)) == {np.ndarray}:
        return column
    if any(isinstance(value, dict) for value in column):
        raise ValueError("expected an array, got a dict.")
    return [values.as_value(value) for value in column]


def described(rows: np.ndarray) -> str:
    """One of some stacked rows, for an error."""
    return values.describe(rows[0, ...])


def tidy(array: np.ndarray, like: np.ndarray) -> np.ndarray:
    """An array cut from `like`. One of no strings needs a dtype that says which kind of text it would hold."""
    if array.size or array.dtype != object:
        return array
    return array.astype("S1" if values.kind(like) == "bytes" else "U1")


def numeric_name(owner: str, dtype: Any, kinds: str = "biuf") -> str:
    """The name of a numeric dtype. A field holds the name, since a framework's dtype object cannot travel."""
    found = as_dtype(owner, dtype)
    if found.kind not in kinds:
        raise TypeError(f"{owner}: expected a numeric dtype, got {dtype!r}.")
    return found.name


def require_same_family(name: str, scalar: Scalar, array: np.ndarray) -> None:
    """Numbers go with numbers, strings with strings, and bytes with bytes."""
    kind = values.kind(array)
    family = "string" if isinstance(scalar, str) else "bytes" if isinstance(scalar, bytes) else None
    if family != (kind if values.is_text(array) else None):
        raise ValueError(f"{name} is {scalar!r}, but the input holds {kind}.")


def filled(shape: Sequence[int], name: str, scalar: Scalar, like: np.ndarray) -> np.ndarray:
    """An array of one value, of the type of `like`."""
    require_same_family(name, scalar, like)
    if like.dtype.kind in "iu" and not np.iinfo(like.dtype).min <= scalar <= np.iinfo(like.dtype).max:  # type: ignore[operator]
        raise ValueError(f"{name} is {scalar!r}, which {like.dtype} cannot hold.")
    array = np.empty(shape, object if values.is_text(like) else like.dtype)
    array.fill(scalar)
    return tidy(array, like)
