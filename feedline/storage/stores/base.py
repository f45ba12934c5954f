"""What feedline asks of a store."""

import time
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar

from feedline.storage.requests import retried, round_trips

T = TypeVar("T")

_SECOND = 10**9


class Info(NamedTuple):
    """A file's size, and a number that changes when the file does.

    `time` is that of the last change in nanoseconds, or else a hash of a version such as an ETag. Where a store tells
    neither, it is negative, and another for each look, so that nothing in the cache folder is taken for the file's.
    """

    size: int
    time: int

    @classmethod
    def of(cls, size: int, version: int | None) -> "Info":
        return cls(size, version or -time.time_ns())

    def change_to(self, now: "Info | None") -> str:
        """How a file differs from what it was, or "" if it does not. A listing may be more exact than a header."""
        if now is None:
            return "it is gone"
        if now.size != self.size:
            return f"it had {self.size:,} bytes and has {now.size:,}"
        rounded = abs(now.time - self.time) < _SECOND and not (now.time % _SECOND and self.time % _SECOND)
        return "" if now.time == self.time or rounded or min(now.time, self.time) < 0 else "it was written again"


FOLDER = Info(-1, 0)


class Client:
    """One process's connection to a store. Threads share it. Paths begin with a slash, and errors are `OSError`s."""

    retries = False  # whether it repeats a failed request by itself
    lists = True  # whether it has folders
    check_interval = 0.0  # the seconds for which a file counts as unchanged after a look at it

    def request(self, call: Callable[[], T]) -> T:
        """Call one of the methods below. This is the one place where reads are retried."""
        with round_trips():
            return call() if self.retries else retried(call)

    def info(self, path: str) -> Info | None:
        """That of a file, `FOLDER`, or None if nothing is there."""
        raise NotImplementedError

    def entries(self, path: str, recursive: bool) -> list[tuple[str, Info]]:
        """What lies in a folder, by relative path and in any order."""
        raise NotImplementedError

    def read(self, path: str, known: Info, start: int, stop: int) -> tuple[bytes, Info | None]:
        """A range of a file, and the file's present `Info` if the same request tells it."""
        raise NotImplementedError

    def read_whole(self, path: str, limit: int) -> bytes | int:
        """A file whose size is not known. For one above `limit` bytes it is the size, or some number above `limit`."""
        raise NotImplementedError

    def read_many(self, ranges: Sequence[tuple[str, int, int]]) -> list[tuple[bytes, Info | None] | None]:
        """`read` for many (path, start, stop), where a client has a cheaper way than a thread each.

        It tries once, and gives None for those that are left to `read`.
        """
        return [None] * len(ranges)

    def read_many_whole(self, paths: Sequence[str], limit: int) -> list[bytes | int | None]:
        """The same for `read_whole`."""
        return [None] * len(paths)

    def make_folder(self, path: str) -> None:
        """Make a folder and those above it, in a store that needs them before it takes a file."""

    def for_writing(self, path: str) -> tuple[Any, str]:
        """A `pyarrow.fs.FileSystem`, which retries by itself, and the path to give to it."""
        raise NotImplementedError
