"""Large arrays whose memory is reused once nothing refers to them.

The page faults of a fresh allocation cost more than filling it does, and a pipeline allocates a batch at every step.
"""

import collections
import contextlib
import ctypes
import math
import platform
import weakref
from collections.abc import Callable
from typing import Any

import numpy as np

_M_TRIM_THRESHOLD, _M_TOP_PAD, _M_MMAP_THRESHOLD = -1, -2, -3
_SMALLEST = 1 << 20
_LARGEST = 256 << 20
_spare: collections.deque[np.ndarray] = collections.deque(maxlen=8)

# In a local worker, this gives bytes that the trainer's process can read without a copy, or None if it has no more.
shared_room: Callable[[int], np.ndarray | None] | None = None


def empty(shape: tuple[int, ...], dtype: Any) -> np.ndarray:
    """Like `numpy.empty`. An array of 1 to 256 MiB returns its memory to a pool when it and all its views are gone."""
    count = math.prod(shape)
    size = count * np.dtype(dtype).itemsize
    if not _SMALLEST <= size <= _LARGEST:
        return np.empty(shape, dtype)
    if shared_room is not None and (room := shared_room(size)) is not None:
        return room.view(dtype).reshape(shape)
    raw = _reused(size)
    # Every view of the result refers to `flat`, since the memoryview hides `raw` from NumPy.
    flat = np.frombuffer(raw.data, dtype, count, -raw.ctypes.data % 64)
    weakref.finalize(flat, _keep, raw).atexit = False
    return flat.reshape(shape)


def keep_freed_memory() -> None:
    """Have glibc keep freed memory for reuse. This changes the whole process, so it is for workers, not the trainer."""
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_MMAP_THRESHOLD, 32 << 20)
        mallopt(_M_TRIM_THRESHOLD, 128 << 20)
        mallopt(_M_TOP_PAD, 64 << 20)


def _keep(raw: np.ndarray) -> None:
    """Put a buffer into the pool, which drops its oldest ones beyond 8 buffers or 512 MiB."""
    _spare.append(raw)
    with contextlib.suppress(IndexError):  # another thread took it
        while sum(map(len, _spare.copy())) > 2 * _LARGEST:
            _spare.popleft()


def _reused(size: int) -> np.ndarray:
    """A buffer with room for `size` bytes at a 64-byte boundary: a pooled one of at most twice that, or a new one."""
    for _ in range(len(_spare)):
        try:
            raw = _spare.popleft()
        except IndexError:  # another thread took it
            break
        if size + 64 <= len(raw) <= 2 * size:
            return raw
        _spare.append(raw)
    return np.empty(size + 64, np.uint8)
