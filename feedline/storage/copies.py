"""Unpacked copies, in the cache folder, of data that cannot be read in random order as it is stored.

Examples are a gzipped TFRecord file and a very large Parquet row group. Each node makes a copy when it first needs it.
The copy is named after the original's path, size and modification time, so it is replaced when the original changes.
"""

import zlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, BinaryIO

from feedline.common import settings
from feedline.common.hashing import digest_of
from feedline.storage.disk_cache import UNPACKED, write_once
from feedline.storage.paths import File
from feedline.storage.reading import open_file

_VERSION = 1
_STEP = 1 << 20
_WINDOW_BITS = {"GZIP": 31, "ZLIB": 15}


def copy_path(file: File, part: Any) -> Path:
    """Where a copy is, or would be. `part` tells the copies of one file apart, and must have a stable `repr`."""
    return UNPACKED.path(digest_of([file.store, file.path, part]), digest_of([_VERSION, file.size, file.time]))


def local_copy(file: File, part: Any, write: Callable[[BinaryIO], None]) -> Path:
    """The path of a copy, which `write` makes if there is none. Processes that ask at once wait for the first."""
    write_once(path := copy_path(file, part), write)
    return path


def require_room(file: File, size: int) -> None:
    """Raise `OSError` if `size` more bytes of a copy of `file` would leave the disk nearly full."""
    folder = settings.cache_folder()
    if UNPACKED.room(folder) < size:
        raise OSError(f"{folder} has no room for an unpacked copy of {file}. Set FEEDLINE_CACHE_DIR to a larger disk.")


def inflate(file: File, compression: str, advance: Callable[[int], None]) -> Iterator[bytes]:
    """Decompress a GZIP or ZLIB file, in pieces of at most 4 MiB. The file may hold several streams in a row.

    `advance` is called with each number of compressed bytes read.
    """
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
