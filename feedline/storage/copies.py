"""Unpacked copies, in the cache folder, of data that cannot be read in any order as it is stored.

Each node makes a copy when it first needs it. A copy's name stands for its origin's path, then its size and time, and
a new copy replaces those of earlier states of that file.
"""

import fcntl
import shutil
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, BinaryIO

from feedline.common import settings
from feedline.common.hashing import digest_of
from feedline.storage.paths import File
from feedline.storage.reading import open_file

_VERSION = 1
_KEPT_FREE = 256 << 20
_STEP = 1 << 20
_WINDOW_BITS = {"GZIP": 31, "ZLIB": 15}


def copy_path(file: File, part: Any) -> Path:
    name = f"{digest_of([file.store, file.path, part])}-{digest_of([_VERSION, file.size, file.time])}"
    return settings.cache_folder() / "unpacked" / name


def local_copy(file: File, part: Any, write: Callable[[BinaryIO], None]) -> Path:
    """The path of what `write` makes of a part of a file. Processes that ask at once wait for the first."""
    if (path := copy_path(file, part)).exists():
        return path
    path.parent.mkdir(parents=True, exist_ok=True)
    origin = path.name.partition("-")[0]
    partial = path.with_name(f"{origin}.partial")
    with open(path.with_name(f"{origin}.lock"), "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not path.exists():
            for earlier in path.parent.glob(f"{origin}-*"):
                earlier.unlink()
            try:
                with open(partial, "wb") as out:
                    write(out)
                partial.replace(path)
            finally:
                partial.unlink(missing_ok=True)
    return path


def require_room(file: File, size: int) -> None:
    """Stop a copy before it fills the disk."""
    folder = settings.cache_folder()
    if shutil.disk_usage(folder).free < size + _KEPT_FREE:
        raise OSError(f"{folder} has no room for an unpacked copy of {file}. Set FEEDLINE_CACHE_DIR to a larger disk.")


def inflate(file: File, compression: str, advance: Callable[[int], None]) -> Iterator[bytes]:
    """The contents of a compressed file in pieces of bounded size. It may be several streams in a row."""
    stream, offset = None, 0
    with open_file(file, 8 * _STEP) as packed:
        while data := packed.read(_STEP):
            advance(len(data))
            offset += len(data)
            while data:
                stream = stream or zlib.decompressobj(_WINDOW_BITS[compression])
                try:
                    yield stream.decompress(data, 4 * _STEP)
                except zlib.error as error:
                    cause = f"the file is damaged, or is not {compression} ({error})"
                    raise ValueError(f"at or after offset {offset - len(data)}, {cause}.") from None
                data, stream = (stream.unused_data, None) if stream.eof else (stream.unconsumed_tail, stream)
    if stream is not None:
        raise ValueError(f"at offset {offset}, the {compression} data is cut short.")
