"""Exactly which rows a rank has read, and what a group of ranks has left for the next one.

A checkpoint says where to start again, and passes over what was read since. That suits one rank alone. To share out the
rest of an epoch among other ranks, a state also holds its *progress*: the rows that the trainer has not had, traced
back through batches, packs, shuffles and filters to positions in the rank's shard.
"""

import base64
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from feedline.ops.positions import ENDLESS, Lap

Progress = Any  # a JSON value that says which rows of a lap are read, or one of these two:
NONE_READ: Progress = None
ALL_READ: Progress = True

WHOLE = ENDLESS  # the number of items in a row that nothing has measured

_NO_ROWS, _NO_PARTS = np.empty(0, np.int64), np.empty((0, 3), np.int64)


def _text(array: np.ndarray) -> str:
    return base64.b64encode(array.tobytes()).decode()


def of_input(ranks: list[Progress], index: int) -> list[Progress]:
    """Each rank's progress in one input of an op whose own is a list of those."""
    return [one[index] if isinstance(one, list) else one for one in ranks]


class Pending(NamedTuple):
    """The unread rows of a lap: all from `start` on, and the ascending `earlier` ones that a shuffle has left behind.

    Of some of those a part is read. Each of `parts` is a position, and the first item that is read and the stop.
    """

    start: int
    earlier: np.ndarray = _NO_ROWS
    parts: np.ndarray = _NO_PARTS

    @property
    def first(self) -> int:
        return int(self.earlier[0]) if len(self.earlier) else self.start

    def mask(self, low: int, high: int) -> np.ndarray:
        """Whether each position from `low` up to `high` is unread."""
        unread = np.zeros(high - low, bool)
        unread[max(0, self.start - low) :] = True
        unread[self.earlier[slice(*np.searchsorted(self.earlier, [low, high]))] - low] = True
        return unread

    def to_json(self) -> list[Any]:
        """A bit for each position from the first unread one up to `start`."""
        return [self.first, self.start, _text(np.packbits(self.mask(self.first, self.start)))]

    @classmethod
    def from_json(cls, saved: Sequence[Any]) -> "Pending":
        first, start, text = saved
        bits = np.frombuffer(base64.b64decode(text, validate=True), np.uint8)
        if not (type(first) is type(start) is int and 0 <= first <= start < ENDLESS):
            raise ValueError("not a range of positions")
        if len(bits) != -((first - start) // 8):
            raise ValueError("not a bit for each position")
        return cls(start, first + np.flatnonzero(np.unpackbits(bits, count=start - first)))


def parts_to_json(parts: Sequence[np.ndarray]) -> str:
    return _text(np.concatenate([_NO_PARTS, *parts]).astype("<i8"))


def parts_from_json(text: str) -> np.ndarray:
    return np.frombuffer(base64.b64decode(text, validate=True), "<i8").reshape(-1, 3)


@dataclass
class Rest:
    """What earlier groups of ranks have left of the epochs that they began. It is the same on every rank.

    `epochs` is JSON, and has for each such epoch a value for each router that needs one in a lap. Under "parts" it
    has the read parts of rows that are otherwise unread, each as the row's id, its first item and its stop.
    """

    epochs: dict[str, dict[str, Any]] = field(default_factory=dict)
    _parts: dict[int, np.ndarray] = field(default_factory=dict)

    def covers(self, epoch: int) -> bool:
        return str(epoch) in self.epochs

    def get(self, number: int, lap: Lap) -> Any:
        """The value of the node with this `resize_id`, or None."""
        return self.epochs[str(lap.epoch)].get(self._key(number, lap)) if self.covers(lap.epoch) else None

    def put(self, number: int, lap: Lap, value: Any) -> None:
        self.epochs.setdefault(str(lap.epoch), {})[self._key(number, lap)] = value

    def _key(self, number: int, lap: Lap) -> str:
        return ".".join(map(str, (number, *lap.repeats)))

    def parts(self, epoch: int) -> np.ndarray:
        """In ascending order."""
        if not self.covers(epoch):
            return _NO_PARTS
        if epoch not in self._parts:
            self._parts[epoch] = parts_from_json(self.epochs[str(epoch)].get("parts", ""))
        return self._parts[epoch]

    def put_parts(self, epoch: int, parts: Sequence[np.ndarray]) -> None:
        ordered = np.unique(np.concatenate([_NO_PARTS, *parts]), axis=0)
        self.epochs.setdefault(str(epoch), {})["parts"] = parts_to_json([ordered])


class Handover(NamedTuple):
    """What routers need to work out the `rest` from the progress of every rank, besides their routing's own rest."""

    rest: Rest
    by_file: Sequence[int]  # the `resize_id` of each source that dealt whole files to those ranks
