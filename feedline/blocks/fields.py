"""Columns of a declared type and shape, made from the flat values that a file's parser gives.

A span is a row of an (n, 2) array: an offset and a size in bytes within the uint8 array `data`.
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from feedline.blocks import columns, values
from feedline.blocks.columns import Column
from feedline.native import _records

_SMALL_VALUE = 4096  # values below this size are copied together, and larger ones stay views of what was read
EMPTY_TEXT = {"string": "U1", "bytes": "S1"}  # the dtype of an array of no strings, for each kind of text


class Field(NamedTuple):
    """The declaration of a column. `type` is a dtype's name, "string" or "bytes", and one size in `shape` may be -1.

    Saved states hold a hash of its `repr`, so the names of the class and of its members must not change.
    """

    name: str
    type: str
    shape: tuple[int, ...]

    def sizes(self, count: int) -> tuple[int, ...]:
        """The shape of a value with `count` elements: 12 elements of the shape (-1, 4) give (3, 4)."""
        known = math.prod(size for size in self.shape if size >= 0)
        sizes = tuple(count // (known or 1) if size < 0 else size for size in self.shape)
        if math.prod(sizes) != count:
            raise ValueError(f'"{self.name}" has {count} values, which do not fit the shape {list(self.shape)}.')
        return sizes

    def cast(self, flat: np.ndarray) -> np.ndarray:
        """Convert numbers to this field's type. An integer type refuses floats, and integers out of its range."""
        if flat.dtype == self.type:
            return flat
        whole = np.dtype(self.type).kind != "f"
        if flat.dtype.kind not in ("biu" if whole else "biuf") and flat.size:
            raise ValueError(f'"{self.name}" holds {values.kind(flat)}, which cannot become {self.type}.')
        cast = flat.astype(self.type)
        if whole and (wrong := cast != flat).any():
            raise ValueError(f'"{self.name}" holds {flat[wrong].flat[0]}, which is out of range for {self.type}.')
        return cast

    def column(self, flat: np.ndarray, counts: np.ndarray) -> Column:
        """Cut flat elements into a column whose row i has `counts[i]` of them. Equal counts give one array."""
        if len(counts) and (counts == counts[0]).all():
            return reshaped(flat, (len(counts), *self.sizes(int(counts[0]))), self.type)
        spans = zip(np.cumsum(counts).tolist(), counts.tolist())
        return [reshaped(flat[end - count : end], self.sizes(count), self.type) for end, count in spans]

    def raw_column(self, data: np.ndarray, spans: np.ndarray) -> Column:
        """A column with a row for each span, whose bytes are the row's elements in this machine's byte order."""
        counts, rest = np.divmod(spans[:, 1], np.dtype(self.type).itemsize)
        if rest.any():
            raise ValueError(f'"{self.name}" has {spans[rest > 0][0, 1]} bytes, which is no whole number of values.')
        if self.type == "uint8" and counts.sum() > _SMALL_VALUE * len(counts):
            return [data[start : start + size].reshape(self.sizes(size)) for start, size in spans.tolist()]
        flat = np.empty(counts.sum(), self.type)
        _records.gather(data, spans, flat.view(np.uint8))
        return self.column(flat, counts)

    def texts(self, data: np.ndarray, spans: np.ndarray) -> np.ndarray:
        """An object array with the string or the bytes of each span."""
        view = data.data
        parts = (view[start : start + size] for start, size in spans.tolist())
        try:
            items = [str(part, "utf-8") for part in parts] if self.type == "string" else [*map(bytes, parts)]
        except UnicodeDecodeError as error:
            raise ValueError(f'"{self.name}" is no UTF-8 text: {error}.') from None
        return np.array(items, object)

    def value(self, given: Any) -> np.ndarray:
        """Convert a user's default or padding value. A scalar fills a fixed shape: 0 for (3,) gives [0, 0, 0]."""
        if self.type in ("uint8", "bytes") and isinstance(given, str):
            given = given.encode()
        array = values.as_value(
            np.frombuffer(given, np.uint8) if (self.type, type(given)) == ("uint8", bytes) else given
        )
        if not isinstance(array, np.ndarray) or (
            self.type in EMPTY_TEXT and array.size and values.kind(array) != self.type
        ):
            raise ValueError(f'"{self.name}" holds {self.type}, and {given!r} does not fit that.')
        flat = (array if self.type in EMPTY_TEXT else self.cast(array)).reshape(-1)
        if array.ndim == 0 and -1 not in self.shape:
            flat = flat.repeat(math.prod(self.shape))
        return reshaped(flat, self.sizes(flat.size), self.type)


def reshaped(flat: np.ndarray, shape: Sequence[int], kind: str) -> np.ndarray:
    """`flat` in a shape. Empty text gets the dtype that tells strings from bytes."""
    return flat.reshape(shape) if flat.size else np.empty(shape, EMPTY_TEXT.get(kind, flat.dtype))


def filled(column: Column, present: np.ndarray, default: Any) -> Column:
    """Put `default` in for absent rows: [a, b] with `present` [True, False, True] gives [a, default, b]."""
    rows = iter(columns.rows(column))
    return [next(rows) if there else default for there in present.tolist()]
