"""The ring of pinned buffers between the object store and a device, and the one host copy into it."""

import collections
import concurrent.futures
import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from feedline.actors.assembler import Assembler
from feedline.common.limits import usable_cores
from feedline.device.backends import is_numeric
from feedline.ops.tail import Tail, TailOp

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

    def __init__(self, names: Sequence[str], tail: Tail, ring: Ring) -> None:
        super().__init__(names, tail, ring.allocate)
        self._threads = min(_MOST_THREADS, usable_cores())
        self._pool = concurrent.futures.ThreadPoolExecutor(self._threads, "feedline-copy")

    def fill(self, out: np.ndarray, items: Sequence[np.ndarray], ops: Sequence[TailOp]) -> None:
        if len(items) == 1 and items[0].ndim > 3:  # a batch that is stacked already
            out, items = out[0], list(items[0])
        count = min(self._threads, len(items), out.nbytes // _THREAD_BYTES)
        fill = super().fill
        if count < 2:
            return fill(out, items, ops)
        parts = itertools.pairwise(len(items) * part // count for part in range(count + 1))
        for done in [self._pool.submit(fill, out[start:end], items[start:end], ops) for start, end in parts]:
            done.result()
