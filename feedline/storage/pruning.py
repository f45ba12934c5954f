"""Keeping the indexes and the unpacked copies in the cache folder below a limit.

Those used longest ago go first. A copy that a dataset in any process still reads stays, or a shuffle would unpack a
file for every row. Spilled rows are not touched: their `DatasetCache` has a size of its own.
"""

import contextlib
import fcntl
import os
import re
import secrets
import threading
import time
import weakref
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

from feedline.common import settings
from feedline.common.errors import warn_once
from feedline.storage.disk_cache import INDEXES, LEASES, UNPACKED, Area

DEFAULT_LIMIT = "32G"
_DAY = 24 * 3600
_SIZE = re.compile(r"(\d+(?:\.\d+)?) *(?:([KMGT])i?)?B?", re.IGNORECASE)
_unpruned: dict[Path, int] = {}  # the bytes that this process has added to a cache folder since it last pruned it


def as_bytes(owner: str, size: str) -> int:
    """A size such as "500M" or "1.5 GiB", in powers of 1024."""
    if not (parts := _SIZE.fullmatch(size.strip())):
        raise ValueError(f'{owner} must be a size such as "500M" or "32G", got {size!r}.')
    return int(float(parts[1]) * 1024 ** " KMGT".index((parts[2] or " ").upper()))


def limit() -> int:
    return as_bytes("FEEDLINE_CACHE_LIMIT", os.environ.get("FEEDLINE_CACHE_LIMIT") or DEFAULT_LIMIT)


def mark_used(path: Path) -> None:
    """An entry's time of access is that of its last use. Many mounts do not keep it up by themselves."""
    with contextlib.suppress(OSError):
        os.utime(path, ns=(time.time_ns(), path.stat().st_mtime_ns))


def _end_lease(file: BinaryIO, pid: int) -> None:
    with contextlib.suppress(OSError), file:
        if pid == os.getpid():  # a fork leaves its parent's lease alone
            os.unlink(file.name)


class Lease:
    """The copies that one source uses in one process. They are listed in a file that is locked while this lives."""

    def __init__(self) -> None:
        self._pid = 0

    def __reduce__(self) -> tuple[Any, ...]:
        return Lease, ()

    def hold(self, path: Path) -> None:
        with contextlib.suppress(OSError):  # where no lease can be written, nothing can be pruned either
            if self._pid != os.getpid():
                self._held: set[Path] = set()
                self._file: BinaryIO | None = None
                self._lock, self._pid = threading.Lock(), os.getpid()
            with self._lock:
                if path not in self._held:
                    self._held.add(path)
                    mark_used(path)
                    self._file = self._file or self._opened()
                    self._file.write(f"{path.name}\n".encode())

    def _opened(self) -> BinaryIO:
        (path := LEASES.path(secrets.token_hex(16))).parent.mkdir(parents=True, exist_ok=True)
        file = open(path, "wb", buffering=0)  # noqa: SIM115 - it is closed with the lease
        weakref.finalize(self, _end_lease, file, os.getpid())
        with contextlib.suppress(OSError):
            fcntl.flock(file, fcntl.LOCK_EX)
        return file


class Entry(NamedTuple):
    used: float
    size: int
    path: Path


def entries(area: Area) -> list[Entry]:
    found = []
    with contextlib.suppress(OSError), os.scandir(settings.cache_folder() / area.name) as listing:
        for entry in listing:
            with contextlib.suppress(OSError):  # another process may be pruning too
                status = entry.stat()
                found.append(Entry(max(status.st_atime, status.st_mtime), status.st_size, Path(entry.path)))
    return found


def _is_live(lease: Entry, file: BinaryIO) -> bool:
    try:
        fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        return True
    except OSError:  # this file system has no locks
        return time.time() < os.fstat(file.fileno()).st_mtime + 7 * _DAY
    return not lease.size and time.time() < lease.used + _DAY  # it is about to be locked


def _leased() -> set[str]:
    """The names of the copies in use. The leases of processes that were killed are removed."""
    names = set()
    for lease in entries(LEASES):
        with contextlib.suppress(OSError), open(lease.path, "rb") as file:
            if _is_live(lease, file):
                names.update(file.read().decode(errors="replace").split())
            else:
                lease.path.unlink()
    return names


def prune(most: int) -> tuple[int, int]:
    """Delete entries until the rest has at most `most` bytes or is in use. Returns the bytes deleted and left."""
    found, leased = sorted(entries(INDEXES) + entries(UNPACKED)), _leased()
    total = left = sum(entry.size for entry in found)
    for used, size, path in found:
        is_draft = path.suffix in (".partial", ".lock")  # after a day, its writer is gone
        if (used < time.time() - _DAY if is_draft else left > most) and path.name not in leased:
            with contextlib.suppress(OSError):
                path.unlink()
                left -= size
    return total - left, left


def grown(size: int) -> None:
    """Note that an entry was added. A process prunes after its first, and then after each sixteenth of the limit."""
    folder, most = settings.cache_folder(), limit()
    _unpruned[folder] = _unpruned.get(folder, most) + size
    if _unpruned[folder] > most // 16:
        _unpruned[folder] = 0
        if prune(most - most // 16)[1] > most:
            warn_once(f"The unpacked copies in use in {folder} are above FEEDLINE_CACHE_LIMIT, {most:,} bytes.")
