"""The cache folder on this machine's disk: its layout, and how files get there safely.

| Area | Holds | Written by | Leaves free | Without room |
|---|---|---|---|---|
| `indexes/` | where each row of a data file lies | `storage.index` | | the index is built again next time |
| `unpacked/` | plain copies of compressed data | `storage.copies` | 256 MiB | an error: the rows need the copy |
| `rows-v1/` | the rows of spilled caches | `actors.caches.disk` | 2 GiB | the cache takes no more rows |
| `leases/` | which copies are in use | `storage.pruning` | | the copies may be pruned |
| `saves/` | receipts of finished saves | `api.saving.receipts` | | the save is not known to have finished |

Many processes use the folder at once, and any of them may be killed. So a file gets its name only when it is whole
(`write_then_rename`), and one that is costly to make is made under a lock (`write_once`). The folder may be
shared between machines and users, and may have no locks.
"""

import contextlib
import fcntl
import os
import secrets
import shutil
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import BinaryIO, NamedTuple

from feedline.common import settings


class Area(NamedTuple):
    """A subfolder of the cache folder, and the bytes that its writers leave free on the disk."""

    name: str
    kept_free: int = 0

    def path(self, key: str, state: str = "") -> Path:
        """The path of an entry: `<key>`, or `<key>-<state>` for `write_once`."""
        return settings.cache_folder() / self.name / (f"{key}-{state}" if state else key)

    def room(self, folder: Path) -> int:
        """The bytes that this area may still add to the disk that `folder` is on. It may be negative."""
        return shutil.disk_usage(folder).free - self.kept_free


INDEXES = Area("indexes")
UNPACKED = Area("unpacked", 256 << 20)
LEASES = Area("leases")
SAVES = Area("saves")
ROWS = Area("rows-v1", 2 << 30)


@contextlib.contextmanager
def write_then_rename(path: Path, *, draft: Path | None = None, permissions: int = 0o666) -> Iterator[BinaryIO]:
    """Open a draft beside `path`, and rename it to `path` if the `with` block succeeds. Otherwise it is removed.

    Readers see the old file or the whole new one. The draft has a hidden, random name unless one is given, so any
    number of processes may write one path at once. Nothing is synced: after a power cut the file may be torn.
    """
    draft = draft or path.with_name(f".{secrets.token_hex(16)}.partial")
    try:
        with open(draft, "wb", opener=lambda name, flags: os.open(name, flags, permissions)) as file:
            yield file
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def write_once(path: Path, write: Callable[[BinaryIO], None]) -> None:
    """Have `write` fill the entry `<key>-<state>` unless it exists, and delete the key's entries for other states.

    Of the processes that ask at once, the first writes and the others wait for it. Where no lock is to be had, each
    writes a draft of its own. The key must not contain a "-".
    """
    if path.exists():
        return
    path.parent.mkdir(parents=True, exist_ok=True)
    key = path.name.partition("-")[0]
    with contextlib.ExitStack() as stack:
        draft = None
        with contextlib.suppress(OSError):  # as on Lustre and NFS without locks, or with another user's lock file
            fcntl.flock(stack.enter_context(open(path.with_name(f"{key}.lock"), "w")), fcntl.LOCK_EX)
            # The lock allows a fixed name, so a large draft that a killed process left behind is written over.
            draft = path.with_name(f"{key}.partial")
        if path.exists():
            return
        for outdated in set(path.parent.glob(f"{key}-*")) - {path}:
            with contextlib.suppress(OSError):
                outdated.unlink()
        with write_then_rename(path, draft=draft) as file:
            write(file)
