"""The ring of pinned buffers between the object store and a device, and the one host copy into it."""

import collections
import concurrent.futures
import itertools
import math
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from feedline.actors.assembler import Assembler
from feedline.blocks.deferred import Stacked, Value, write
from feedline.common.limits import usable_cores
from feedline.device.backends import is_numeric

SLOTS = 3  # one being filled, one being copied, and one in between
_THREAD_BYTES = 2 << 20  # the least that is worth a thread
_MOST_THREADS = 8


@dataclass
class _Slot:
    buffers: list[Any] = field(default_factory=list)  # one for each array of a row
    copied: Any = None  # the event after the last copy from them


class Ring:
    """Lends one slot's memory at a time. `pin` makes a flat buffer of bytes that has `numpy()`."""

    def __init__(self, pin: Callable[[int], Any]) -> None:
        self._pin = pin
        self._slots = collections.deque(_Slot() for _ in range(SLOTS))
        self._lent: dict[int, Any] = {}  # the current slot's buffers that are in use, by address

    def allocate(self, shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
        size = math.prod(shape) * dtype.itemsize
        if not size or not is_numeric(dtype):
            return np.empty(shape, dtype)
        slot, index = self._slots[0], len(self._lent)
        if slot.copied is not None:
            slot.copied.synchronize()
            slot.copied = None
        if index == len(slot.buffers) or len(slot.buffers[index]) < size:
            # PyTorch pins whole powers of two and keeps them, so growing in smaller steps would gain nothing.
            slot.buffers[index : index + 1] = [self._pin(1 << (size - 1).bit_length())]
        buffer = slot.buffers[index][:size]
        array = buffer.numpy().view(dtype).reshape(shape)
        self._lent[array.ctypes.data] = buffer
        return array

    def buffer_of(self, array: np.ndarray) -> Any:
        """The pinned bytes of an array from `allocate`, or None for any other."""
        return self._lent.get(array.ctypes.data) if array.size else None

    def advance(self, copied: Any) -> None:
        """The slot's arrays are on their way. It is not lent again before the event has happened."""
        self._slots[0].copied = copied
        self._slots.rotate(-1)
        self._lent = {}

    def drain(self) -> None:
        """Wait for the copies under way, and free the memory."""
        for slot in self._slots:
            if slot.copied is not None:
                slot.copied.synchronize()
            slot.buffers, slot.copied = [], None
        self._lent = {}


class WideAssembler(Assembler):
    """Spreads a large copy over threads, since one core moves fewer bytes than a device's link."""

    def __init__(self, names: Sequence[str], ring: Ring, left: Collection[str]) -> None:
        super().__init__(names, allocate=ring.allocate, left=left)
        self._threads = min(_MOST_THREADS, usable_cores())
        self._pool = concurrent.futures.ThreadPoolExecutor(self._threads, "feedline-copy")

    def fill(self, out: np.ndarray, value: Value) -> None:
        rows: Any = value.rows if isinstance(value, Stacked) else value if isinstance(value, np.ndarray) else ()
        if (count := min(self._threads, out.nbytes // _THREAD_BYTES)) < 2 or (count := min(count, len(rows))) < 2:
            return write(value, out)
        parts = [slice(*ends) for ends in itertools.pairwise(len(rows) * part // count for part in range(count + 1))]
        pieces = [Stacked(rows[part]) if isinstance(value, Stacked) else rows[part] for part in parts]
        for done in [self._pool.submit(write, piece, out[part]) for piece, part in zip(pieces, parts)]:
            done.result()
