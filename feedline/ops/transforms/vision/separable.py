"""Crops, borders, resizes, mirrors and blurs as one kind of step: weighted sums along each axis, for a device."""

from typing import Any, NamedTuple

import numpy as np

from feedline.native import _image
from feedline.ops.transforms.vision.moves import Border, positions


class Axis(NamedTuple):
    """Each output is the sum of the source at some `places` times `weights`. Both have a row per output."""

    places: np.ndarray
    weights: np.ndarray

    @classmethod
    def identity(cls, size: int) -> "Axis":
        return cls(np.arange(size, dtype=np.int32)[:, None], np.ones((size, 1), np.float32))

    def reversed(self) -> "Axis":
        return Axis(self.places[::-1], self.weights[::-1])

    def cut(self, start: int, count: int, border: Border) -> "Axis":
        """A constant border gets no weight."""
        if 0 <= start <= len(self.places) - count:
            return Axis(self.places[start : start + count], self.weights[start : start + count])
        at = positions(start, count, len(self.places), border)
        inside = at == np.arange(start, start + count) if border == Border.CONSTANT else np.ones(count, bool)
        return Axis(self.places[at], self.weights[at] * inside[:, None])

    def then(self, places: np.ndarray, weights: np.ndarray) -> "Axis":
        """Sums of its outputs, each of which must have one tap."""
        return Axis(self.places[:, 0][places], self.weights[:, 0][places] * weights.astype(np.float32, copy=False))


class Separable:
    """The sums down and across. Where the weights add up to less than one, `fill` makes up the rest."""

    __slots__ = ("columns", "fill", "rows")

    def __init__(self, height: int, width: int) -> None:
        self.rows, self.columns = Axis.identity(height), Axis.identity(width)
        self.fill: tuple[Any, ...] | None = None

    @property
    def only_picks(self) -> bool:
        return self.rows.places.shape[1] == self.columns.places.shape[1] == 1

    @property
    def size(self) -> tuple[int, int]:
        return len(self.rows.places), len(self.columns.places)

    def scale(self, height: int, width: int, way: int) -> None:
        shrinking = len(self.rows.places) >= height and len(self.columns.places) >= width
        self.rows = self.rows.then(*_image.taps(len(self.rows.places), height, way, shrinking))
        self.columns = self.columns.then(*_image.taps(len(self.columns.places), width, way, shrinking))

    def trim(self) -> tuple[slice, slice]:
        """The part of the source that it reads. From now on its places count from that part's corner."""
        top, left = int(self.rows.places.min()), int(self.columns.places.min())
        part = slice(top, int(self.rows.places.max()) + 1), slice(left, int(self.columns.places.max()) + 1)
        self.rows = Axis(self.rows.places - top, np.ascontiguousarray(self.rows.weights))
        self.columns = Axis(self.columns.places - left, np.ascontiguousarray(self.columns.weights))
        return part
