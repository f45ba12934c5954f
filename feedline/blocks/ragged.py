"""A column of arrays as a whole, for writers that must not spend Python's time on each row."""

import functools
import itertools
import operator
from collections.abc import Iterator
from typing import Any

import numpy as np

from feedline.blocks import columns, values
from feedline.blocks.columns import Column
from feedline.blocks.runs import ends_of


class Ragged:
    """Rows of numbers or text that share a rank and, unless they have no elements, a `values.kind`.

    The rows [1, 2], [] and [3] have the `shapes` [[2], [0], [1]], the `counts` [2, 0, 1] and the `elements` [1, 2, 3].
    `empty_kinds` are those of the rows without elements: a map's `[]` is float64 beside any others.
    """

    def __init__(self, column: Column, shapes: np.ndarray) -> None:
        self.shapes, self.counts, self.rank = shapes, shapes.prod(axis=1), shapes.shape[1]
        self._filled = column
        self._first = columns.row(column, int((self.counts > 0).argmax()))
        self.kind, self.dtype = values.kind(self._first), self._first.dtype
        if isinstance(column, np.ndarray):
            self.empty_kinds = set() if column.size else {self.kind}
        else:
            self.empty_kinds = {values.kind(column[index]) for index in np.flatnonzero(self.counts == 0).tolist()}
            self._filled = list(itertools.compress(column, self.counts.tolist())) or [self._first]

    @classmethod
    def of(cls, column: Column) -> "Ragged | None":
        """None for any other column. It must have a row."""
        if isinstance(column, np.ndarray):
            shapes = np.tile(np.array(column.shape[1:], np.int64), (len(column), 1))
        elif set(map(type, column)) == {np.ndarray} and len(set(map(operator.attrgetter("ndim"), column))) == 1:
            sizes = np.fromiter(itertools.chain.from_iterable(map(operator.attrgetter("shape"), column)), np.int64)
            shapes = sizes.reshape(len(column), column[0].ndim)
        else:
            return None
        whole = cls(column, shapes)
        return whole if whole._is_of_one_kind() else None

    def _is_of_one_kind(self) -> bool:
        if not values.is_text(self._first) and (self.dtype.kind not in "biuf" or self.dtype.itemsize > 8):
            return False
        if isinstance(self._filled, np.ndarray):
            return True
        if len(set(map(operator.attrgetter("dtype"), self._filled))) > 1:
            return False
        return self.dtype != object or len(set(map(type, self.elements))) == 1

    @functools.cached_property
    def elements(self) -> np.ndarray:
        filled = self._filled
        return filled.reshape(-1) if isinstance(filled, np.ndarray) else np.concatenate(filled, axis=None)

    def split(self, flat: Any) -> Iterator[Any]:
        """Each row's slice of an array or a list that has an item for each element."""
        ends = ends_of(self.counts).tolist()
        return map(flat.__getitem__, map(slice, ends, ends[1:]))
