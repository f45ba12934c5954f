"""Unpacked copies, in the cache folder, of data that cannot be read in random order as it is stored.

Examples are a gzipped TFRecord file and a very large Parquet row group. Each node makes a copy when it first needs it.
The copy is named after the original's path, size and modification time, so it is replaced when the original changes.
"""

import contextlib
from collections.abc import Callable
from pathlib import Path
from typing import Any, BinaryIO

from feedline.common import settings
from feedline.common.hashing import digest_of
from feedline.storage.disk_cache import UNPACKED, write_once
from feedline.storage.places import File
from feedline.storage.pruning import Lease, grown

_VERSION = 1
_ADVICE = "Set FEEDLINE_CACHE_DIR to a writable folder with room for it."


def copy_path(file: File, part: Any) -> Path:
    """Where a copy is, or would be. `part` tells the copies of one file apart, and must have a stable `repr`."""
    return UNPACKED.path(digest_of([file.store, file.path, part]), digest_of([_VERSION, file.size, file.time]))


def local_copy(file: File, part: Any, write: Callable[[BinaryIO], None], lease: Lease) -> Path:
    """The path of a copy, which `write` makes if there is none. Processes that ask at once wait for the first.

    The copy is not pruned while `lease` lives.
    """
    lease.hold(path := copy_path(file, part))
    if not path.exists():
        try:
            write_once(path, write)
        except OSError as error:
            if str(file) in str(error):  # the original is at fault
                raise
            raise OSError(f"the unpacked copy of {file} cannot be written: {error}. {_ADVICE}") from None
        with contextlib.suppress(OSError):
            grown(path.stat().st_size)
    return path


def require_room(file: File, size: int) -> None:
    """Raise `OSError` if `size` more bytes of a copy of `file` would leave the disk nearly full."""
    folder = settings.cache_folder()
    if UNPACKED.room(folder) < size:
        raise OSError(f"{folder} has no room for an unpacked copy of {file}. {_ADVICE}")
