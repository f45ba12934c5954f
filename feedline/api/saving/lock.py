"""Makes saves under one name take turns, so that none takes up a staging folder that another is still filling."""

import contextlib
import fcntl
import logging
import os
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from feedline.common.hashing import digest_of
from feedline.storage.disk_cache import SAVES
from feedline.storage.paths import Location
from feedline.storage.staging import hidden_beside

log = logging.getLogger("feedline")


def _acquire(path: Path, target: Location) -> BinaryIO:
    """A holder deletes the file as it lets go. So whoever has waited must check that it has the present file."""
    path.parent.mkdir(parents=True, exist_ok=True)
    while True:
        with contextlib.ExitStack() as stack:
            file = stack.enter_context(open(path, "ab"))
            try:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                log.warning("save: waiting for another save of %s to end.", target)
                fcntl.flock(file, fcntl.LOCK_EX)
            except OSError:  # as on Lustre and NFS without locks
                path.unlink()
                raise
            with contextlib.suppress(FileNotFoundError):
                if os.path.samestat(os.fstat(file.fileno()), path.stat()):
                    stack.pop_all()
                    return file


@contextlib.contextmanager
def locked(target: Location) -> Iterator[None]:
    """The lock file lies beside the target. A store has no locks, so for one it lies in this machine's cache folder.

    Where no lock is to be had, as in a folder that is read-only, the save goes ahead without.
    """
    path = SAVES.path(f"{digest_of([str(target)])}.lock") if target.store else Path(hidden_beside(target, "lock").path)
    file = None
    with contextlib.suppress(OSError):
        file = _acquire(path, target)
    try:
        yield
    finally:
        if file is not None:
            with file, contextlib.suppress(OSError):
                try:
                    path.unlink()
                finally:
                    fcntl.flock(file, fcntl.LOCK_UN)  # forked workers have the file open too
