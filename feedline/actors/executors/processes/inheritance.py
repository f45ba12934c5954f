"""Making a fork of the trainer safe to work in: it keeps the memory, and shares nothing that it could spoil."""

import contextlib
import errno
import fcntl
import gc
import multiprocessing
import multiprocessing.connection
import os
import signal
import stat
import sys
from collections.abc import Iterator
from pathlib import Path

CLOSED_ERRORS = (errno.EBADF, errno.ENOTSOCK)
CLOSED_ADVICE = (
    "A worker cannot use a socket or pipe of the trainer's process, other than those of multiprocessing. "
    "Connect on first use in the worker."
)


def _descriptors() -> Iterator[tuple[int, int]]:
    """Each open one but the standard streams, with its file's mode."""
    for number in map(int, os.listdir("/dev/fd")):
        with contextlib.suppress(OSError):  # that of the listing itself
            if number > 2:
                yield number, os.fstat(number).st_mode


def _replace(number: int, by: int) -> None:
    os.dup2(by, number, inheritable=os.get_inheritable(number))
    os.close(by)


def _disable(number: int) -> None:
    """Using it then fails. Closing it would free the number for another file, which its owner would then write to."""
    _replace(number, os.open("/", getattr(os, "O_PATH", os.O_RDONLY)))


def take_own_file_positions() -> None:
    """Forks share each open file's position, so a source that seeks and reads would get another worker's bytes."""
    for number, mode in list(_descriptors()):
        flags = fcntl.fcntl(number, fcntl.F_GETFL)
        if stat.S_ISREG(mode) and flags & os.O_ACCMODE != os.O_WRONLY:
            try:
                position = os.lseek(number, 0, os.SEEK_CUR)
                _replace(number, os.open(f"/proc/self/fd/{number}", flags & (os.O_ACCMODE | os.O_APPEND)))
                os.lseek(number, position, os.SEEK_SET)
            except OSError:
                _disable(number)


def _made_for_sharing() -> set[int]:
    """The descriptors behind the queues, pipes and shared memory of `multiprocessing`.

    Asking who refers to a class finds its instances without writing to any other object, so it copies no page.
    """
    kind = multiprocessing.connection.Connection
    found = {one.fileno() for one in gc.get_referrers(kind) if type(one) is kind and not one.closed}
    if (tracking := sys.modules.get("multiprocessing.resource_tracker")) is not None:
        found.add(tracking._resource_tracker._fd)
    return found


def detach_from_trainer(own_socket: int, keep_connections: bool) -> None:
    """The first thing that a fork server does. With `keep_connections`, every socket and pipe stays usable."""
    keep = None if keep_connections else {own_socket, *_made_for_sharing()}
    gc.freeze()  # no finalizer of the trainer's runs here, and collections copy none of its pages
    os.setpgid(0, 0)  # Ctrl-C, and a notebook's stop button, signal the trainer's whole group
    signal.set_wakeup_fd(-1)
    for kind in signal.valid_signals():
        if callable(signal.getsignal(kind)) or kind == signal.SIGCHLD:
            signal.signal(kind, signal.SIG_DFL)
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    multiprocessing.current_process().daemon = False  # a daemon may have no children
    for number, mode in list(_descriptors()):
        if keep is not None and number not in keep and (stat.S_ISSOCK(mode) or stat.S_ISFIFO(mode)):
            _disable(number)  # its other end would get mixed-up messages, and would never see it closed
    take_own_file_positions()


def use_one_thread() -> None:
    """The workers fill the cores, and a pool whose threads stayed behind in the trainer would wait for them."""
    if hasattr(torch := sys.modules.get("torch"), "set_num_threads"):
        torch.set_num_threads(1)  # type: ignore[union-attr]
    if hasattr(cv2 := sys.modules.get("cv2"), "setNumThreads"):
        cv2.setNumThreads(0)  # type: ignore[union-attr]


class CopyMeter:
    """Tells how much of the trainer's memory this fork has copied, as it must for each Python object that it reads."""

    _TOTALS = Path("/proc/self/smaps_rollup")

    def __init__(self) -> None:
        self._at_start = self._shared()

    def _shared(self) -> int:
        """The anonymous bytes that are not this process's alone."""
        lines = self._TOTALS.read_text().splitlines()[1:] if self._TOTALS.exists() else []
        sizes = {line.split(":")[0]: int(line.split()[1]) << 10 for line in lines}
        return sizes.get("Anonymous", 0) - sizes.get("Private_Dirty", 0)

    def copied(self) -> int:
        return self._at_start - self._shared()
