"""Files to read from, for decoders: at a path, within another file, or in a row's bytes."""

import io
import os
from typing import Any, BinaryIO

import numpy as np

from feedline.blocks import values
from feedline.common.checks import PathLike
from feedline.storage import File, Location, locate, open_file

_MOST_AHEAD = 1 << 20  # the bytes of a stretch that are fetched from a store at a time


def open_at(place: Location) -> BinaryIO:
    if (file := place.file()) is None:
        raise FileNotFoundError(f"there is no file {place}.")
    return open_file(file)


def open_path(path: PathLike) -> BinaryIO:
    """Open a file on this machine or, by URI, in a store. It can seek, and fetches only the parts that are read."""
    return open_at(locate(path))


class _Stretch(io.RawIOBase):
    """`size` bytes of an open file from `start` on, as a file of their own."""

    def __init__(self, whole: BinaryIO, start: int, size: int) -> None:
        self._whole, self._start, self._size, self._position = whole, start, size, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._position = max(0, offset + (0, self._position, self._size)[whence])
        return self._position

    def readinto(self, buffer: Any) -> int:
        self._whole.seek(self._start + min(self._position, self._size))
        data = self._whole.read(max(0, min(len(buffer), self._size - self._position)))
        buffer[: len(data)] = data
        self._position += len(data)
        return len(data)

    def close(self) -> None:
        self._whole.close()
        super().close()


def open_stretch(file: File, start: int, size: int) -> BinaryIO:
    return io.BufferedReader(_Stretch(open_file(file, min(size, _MOST_AHEAD)), start, size))


def as_file(value: Any) -> BinaryIO:
    """A column's value that holds a file, as a uint8 vector or as bytes, in the form that decoders take.

    >>> as_file(np.array([104, 105], np.uint8)).read()
    b'hi'
    """
    array = value if isinstance(value, np.ndarray) else values.as_value(value)
    if values.kind(array) == "bytes" and array.size == 1:
        return io.BytesIO(array.item())
    if values.kind(array) != "uint8" or array.ndim != 1:
        raise ValueError(f"expected the bytes of a file, got {values.describe(array)}.")
    return io.BytesIO(array.tobytes())
