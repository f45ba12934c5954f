"""Pickling an array that lies in a `numpy.memmap` as its place in the file, for another process of the same machine."""

import mmap
import os
from pathlib import Path
from typing import Any

import numpy as np

_WORTH_MAPPING = 1 << 20  # bytes
_MAPPINGS = Path("/proc/self/maps")


def _mapped(path: str, inode: int, mode: Any, offset: int, shape: Any, strides: Any, dtype: np.dtype) -> np.ndarray:
    with open(path, mode + "b") as file:
        if os.fstat(file.fileno()).st_ino != inode:
            raise OSError(f"{path} was replaced while a pipeline was reading a memory map of it.")
        return np.ndarray(shape, dtype, np.memmap(file, np.uint8, mode), offset, strides)


def _file_at(address: int) -> str:
    """The path of a mapping's file. Linux adds " (deleted)" to it once the file has been removed or replaced."""
    for line in os.fsdecode(_MAPPINGS.read_bytes()).splitlines() if _MAPPINGS.exists() else []:
        start, end = (int(number, 16) for number in line.split()[0].split("-"))
        if start <= address < end:
            return line.split(maxsplit=5)[-1]
    return ""


def reduce_mapped(array: np.ndarray) -> Any:
    """For a pickler's `reducer_override`. An array whose file cannot be named is copied after all."""
    whole = array
    while isinstance(whole.base, np.ndarray):
        whole = whole.base
    if type(array) not in (np.ndarray, np.memmap) or array.nbytes < _WORTH_MAPPING or not isinstance(whole, np.memmap):
        return NotImplemented
    is_shared = isinstance(whole.base, mmap.mmap) and whole.mode != "c"
    if not (is_shared and os.path.isfile(path := _file_at(whole.ctypes.data))):
        return NotImplemented
    offset, mode = whole.offset + array.ctypes.data - whole.ctypes.data, "r" if whole.mode == "r" else "r+"
    return _mapped, (path, os.stat(path).st_ino, mode, offset, array.shape, array.strides, array.dtype)
