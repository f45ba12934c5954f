"""What a cache's store must do, and one process's index of the rows in it."""

import threading
import time
from typing import NamedTuple, Protocol

import numpy as np

from feedline.blocks.block import RECORD, Block
from feedline.ops.positions import Lap

STAMP = 0  # in a stored block's tags, the key's field holds the row's stamp: the state of the data it was made from
_MOST_STREAMED = 1 << 28  # rows of a stream that are indexed, so that a damaged record number cannot exhaust memory


class Segment(NamedTuple):
    """One stored block: its name in the store, and its tags."""

    name: str
    tags: np.ndarray


class Store(Protocol):
    """Where the blocks of one cache key are kept. No method raises for a lost or damaged block."""

    def added(self) -> list[Segment]:
        """The segments that this object has not reported yet."""

    def open(self, name: str) -> Block | None: ...

    def add(self, block: Block) -> None: ...


class CacheIndex:
    """Says for each record number which stored block holds it. The threads of a stage share one."""

    def __init__(self, store: Store, records: int | None) -> None:
        """`records` is their number, or None if the source is a stream."""
        self.store, self._records = store, records
        self._lock = threading.Lock()
        self._names = [""]
        self._places = np.zeros((records or 0, 3), np.uint64)  # per record: its stamp, segment (0 for none) and row
        self._next_look: tuple[Lap | None, float] = (None, 0.0)

    def refresh(self, lap: Lap | None = None) -> None:
        """Take in what any process has stored. That may be slow, so within a lap it gets a twentieth of the time."""
        with self._lock:
            start = time.monotonic()
            if lap is not None and lap == self._next_look[0] and start < self._next_look[1]:
                return
            for name, tags in self.store.added():
                if len(tags) and (last := int(tags[:, RECORD].max())) < (self._records or _MOST_STREAMED):
                    self._reserve(last + 1)
                    segment, rows = np.full(len(tags), len(self._names), np.uint64), np.arange(len(tags), dtype="u8")
                    self._names.append(name)
                    self._places[tags[:, RECORD]] = np.stack([tags[:, STAMP], segment, rows], 1)
            self._next_look = lap, start + 20 * (time.monotonic() - start)

    def _reserve(self, records: int) -> None:
        if records > len(self._places):
            self._places = np.concatenate([self._places, np.zeros((max(records, len(self._places)), 3), np.uint64)])

    def stamps(self) -> np.ndarray:
        """Those of the records 0, 1, ... up to the first that is not held."""
        with self._lock:
            missing = np.flatnonzero(self._places[:, 1] == 0)
            return self._places[: missing[0] if len(missing) else None, 0].copy()

    def find(self, records: np.ndarray, stamps: np.ndarray) -> dict[int, tuple[Block, int]]:
        """For each index of `records` that is held with its stamp: the block, and the row in it."""
        with self._lock:
            self._reserve(int(records.max()) + 1)
            places = self._places[records]
        found, numbers = {}, records.tolist()
        held = np.flatnonzero((places[:, 1] > 0) & (places[:, 0] == stamps))
        for index, (segment, row) in zip(held.tolist(), places[held, 1:].tolist()):
            block = self.store.open(self._names[segment])
            if block is not None and row < len(block.tags) and block.tags.item(row, RECORD) == numbers[index]:
                found[index] = block, row
        return found
