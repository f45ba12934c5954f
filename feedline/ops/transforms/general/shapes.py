"""Transforms that pick, pad, join and repeat elements."""

from collections.abc import Sequence
from types import EllipsisType
from typing import Annotated, Any, ClassVar, Literal

import numpy as np

from feedline.blocks import columns, values
from feedline.blocks.columns import Column
from feedline.common.checks import Positive, Rule
from feedline.ops.transform import op
from feedline.ops.transforms.general.columnar import Columnar, Scalar, Stacked, described, filled, tidy


def _is_plain(part: slice) -> bool:
    return all(isinstance(bound, int | np.integer | None) for bound in (part.start, part.stop, part.step))


_STEPS = Rule(lambda part: part.step != 0, "not step by 0", RuntimeError)
_Range = Annotated[slice, Rule(_is_plain, "hold integers", TypeError), _STEPS]
_Pick = int | list[int] | _Range | EllipsisType | None
_Vector = Annotated[np.ndarray | None, Rule(lambda array: array.ndim == 1, "have one axis")]


@op
class Slice(Stacked):
    """Pick elements, with an argument per axis: an index, a list of them, a slice, or `...`, None or True for all.

    The rank stays as it is, so an index leaves an axis of size 1.

    >>> Slice(0, slice(1, None))([[1, 2, 3], [4, 5, 6]]).tolist()
    [[2, 3]]
    """

    slices: Sequence[_Pick]

    example: ClassVar[dict[str, Any]] = {"slices": [slice(1, 4)]}

    def __init__(self, *picks: _Pick, slices: Sequence[_Pick] = ()) -> None:
        self.slices = [None if pick is True else pick for pick in (*picks, *slices)]
        self.__post_init__()

    def stacked(self, rows: np.ndarray) -> np.ndarray:
        if len(self.slices) >= rows.ndim:
            raise ValueError(f"there are slices for {len(self.slices)} axes, and the input is {described(rows)}.")
        picked = rows
        for axis, pick in enumerate(self.slices, 1):
            if isinstance(pick, slice):
                picked = picked[(slice(None),) * axis + (pick,)]
            elif isinstance(pick, int | list):
                indices = np.array(pick, np.int64, ndmin=1)
                if ((indices < -rows.shape[axis]) | (indices >= rows.shape[axis])).any():
                    raise ValueError(f"the index {pick} is out of range for {described(rows)}.")
                picked = picked.take(indices, axis)
        return tidy(np.ascontiguousarray(picked), rows)


@op
class PadEnd(Stacked):
    """Pad or cut the end of each axis to `pad_shape`, in which None keeps a size. The default value is 0 or "".

    >>> PadEnd([4], -1)([1, 2]).tolist()
    [1, 2, -1, -1]
    """

    pad_shape: list[Positive | None]
    pad_value: Scalar | None = None

    example: ClassVar[dict[str, Any]] = {"pad_shape": [8], "pad_value": -1}

    def _blank(self, count: int, like: np.ndarray) -> np.ndarray:
        if like.ndim != len(self.pad_shape):
            raise ValueError(f"pad_shape is {self.pad_shape}, and the input is {values.describe(like)}.")
        nothing: Any = {"string": "", "bytes": b""}.get(values.kind(like), 0)
        shape = [wanted or size for wanted, size in zip(self.pad_shape, like.shape)]
        return filled([count, *shape], "pad_value", nothing if self.pad_value is None else self.pad_value, like)

    def stacked(self, rows: np.ndarray) -> np.ndarray:
        if rows.ndim == 1:  # scalars have no axis to pad
            return rows
        padded = self._blank(len(rows), rows[0, ...])
        window = tuple(map(slice, map(min, rows.shape, padded.shape)))
        padded[window] = rows[window]
        return padded

    def compute(self, column: Column) -> Column:
        width = self.pad_shape[0] if len(self.pad_shape) == 1 else None
        if not width or not isinstance(column, list) or not _number_vectors(column):
            return super().compute(column)
        padded = self._blank(len(column), column[0])
        for row, value in zip(padded, column):
            row[: len(value)] = value[:width]
        return padded


def _number_vectors(items: list[np.ndarray]) -> bool:
    return {(item.dtype, item.ndim) for item in items} == {(items[0].dtype, 1)} and not values.is_text(items[0])


@op
class Concatenate(Columnar):
    """Join `prepend`, the vectors of all input columns, and `append` into one vector.

    `prepend` and `append` take the input's dtype, if that changes none of their values.

    >>> Concatenate(prepend=np.array([101]), append=np.array([102]))([7, 8]).tolist()
    [101, 7, 8, 102]
    """

    axis: Literal[0, -1] = 0
    prepend: _Vector = None
    append: _Vector = None

    reads = 0
    keeps_columns = False
    sample = "pair"
    example: ClassVar[dict[str, Any]] = {"prepend": np.array([101]), "append": np.array([102])}

    def compute(self, *given: Column) -> Column:
        ends: dict[str, tuple[list[np.ndarray], ...]] = {}
        joined = []
        for row in zip(*map(columns.rows, given)):
            # An empty Python list arrives as float64, so a vector without values has no say in the type.
            parts = [part for part in row if part.size] or [row[0]]
            kind = values.kind(parts[0])
            if any(part.ndim != 1 for part in row) or any(values.kind(part) != kind for part in parts[1:]):
                raise ValueError(f"expected vectors of one type, got {' and '.join(map(values.describe, row))}.")
            if kind not in ends:
                ends[kind] = self._end("prepend", parts[0]), self._end("append", parts[0])
            joined.append(np.concatenate([*ends[kind][0], *parts, *ends[kind][1]]))
        return joined

    def _end(self, name: str, like: np.ndarray) -> list[np.ndarray]:
        given = getattr(self, name)
        if given is None or not given.size:
            return []
        end = values.as_value(given)
        if not values.is_text(end) and not values.is_text(like) and (end.astype(like.dtype) == end).all():
            end = end.astype(like.dtype)
        if values.kind(end) != values.kind(like):
            raise ValueError(f"{name} holds {values.kind(end)}, and the input holds {values.kind(like)}.")
        return [end]


@op
class Duplicate(Columnar):
    """Give one column twice. Name both in `output_columns`.

    >>> Duplicate()([1, 2])
    (array([1, 2]), array([1, 2]))
    """

    keeps_columns = False

    def compute(self, column: Column) -> tuple[Column, Column]:
        return column, column

    def apply(self, *args: Any) -> Any:
        first, second = super().apply(*args)
        return first, second.copy()  # the caller of a direct call may edit either


@op
class Unique(Columnar):
    """Give three columns: the distinct elements in order of appearance, each element's index in those, their counts.

    The input is taken as flat. Indices and counts are int32.

    >>> [part.tolist() for part in Unique()([[3, 1], [3, 2]])]
    [[3, 1, 2], [0, 1, 0, 2], [2, 1, 1]]
    """

    keeps_columns = False

    def compute(self, column: Column) -> tuple[Column, ...]:
        return tuple(map(list, zip(*map(_unique, columns.rows(column)))))


def _unique(value: np.ndarray) -> tuple[np.ndarray, ...]:
    distinct, firsts, indices, counts = np.unique(value.reshape(-1), True, True, True)
    order = np.argsort(firsts)
    return distinct[order], np.argsort(order)[indices].astype(np.int32), counts[order].astype(np.int32)
