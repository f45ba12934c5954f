"""Pickling an array that lies in a `numpy.memmap` as its place in the file, for another process of the same machine."""

import contextlib
import mmap
from typing import Any

import numpy as np

_WORTH_MAPPING = 1 << 20  # bytes
_PROBES = 64


def _mapped(path: str, mode: Any, offset: int, shape: Any, strides: Any, dtype: np.dtype) -> np.ndarray:
    return np.ndarray(shape, dtype, np.memmap(path, np.uint8, mode), offset, strides)


def reduce_mapped(array: np.ndarray) -> Any:
    """For a pickler's `reducer_override`. An array is copied after all if its file is gone, or has been replaced."""
    whole = array
    while isinstance(whole.base, np.ndarray):
        whole = whole.base
    is_shared = isinstance(whole, np.memmap) and isinstance(whole.base, mmap.mmap) and whole.mode != "c"
    if isinstance(whole, np.memmap) and is_shared and whole.filename and array.nbytes >= _WORTH_MAPPING:
        offset, mode = whole.offset + array.ctypes.data - whole.ctypes.data, "r" if whole.mode == "r" else "r+"
        place = str(whole.filename), mode, offset, array.shape, array.strides, array.dtype
        probes = np.linspace(0, array.size - 1, _PROBES).astype(np.int64)
        with contextlib.suppress(OSError, TypeError, ValueError):
            if _mapped(*place).flat[probes].tobytes() == array.flat[probes].tobytes():
                return _mapped, place
    return NotImplemented
