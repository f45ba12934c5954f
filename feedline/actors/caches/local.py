"""Caches in memory without Ray: a log in shared memory, which the trainer's threads and its workers all add to."""

import collections
import contextlib
import fcntl
import os
import threading
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from feedline.actors.caches.usage import Usage, distinct_rows
from feedline.blocks.block import Block
from feedline.blocks.shared import SharedFile
from feedline.common.errors import warn_once
from feedline.common.limits import available_memory
from feedline.ops.cache_index import Segment

_HEADER = 64  # bytes, at the start of the log and of each entry
_USED, _NEWEST, _ROW_BYTES = 0, 1, 2  # the numbers in the log's header
_PREVIOUS, _LABEL_SIZE = 0, 1  # and those in an entry's

_turn = threading.Lock()  # a file lock keeps other processes out, but not other threads


class _Label(NamedTuple):
    key: str
    about: str
    tags: np.ndarray
    nbytes: int


class Log:
    """One session's blocks. An entry is a header, a `_Label` and a block, and is never changed.

    A writer reserves room, fills it, and only then links the entry in, so one that dies leaves nothing half written.
    """

    def __init__(self, session: int, file: SharedFile) -> None:
        self.session, self._file = session, file
        self._mapped: memoryview | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return log_of, (self.session, self._file)

    @property
    def _memory(self) -> memoryview:
        self._mapped = self._mapped or self._file.map()
        return self._mapped

    def _numbers(self, offset: int) -> memoryview:
        return self._memory[offset : offset + _HEADER].cast("Q")

    @contextlib.contextmanager
    def _header(self) -> Iterator[memoryview]:
        with _turn:
            fcntl.lockf(self._file.descriptor, fcntl.LOCK_EX)
            try:
                yield self._numbers(0)
            finally:
                fcntl.lockf(self._file.descriptor, fcntl.LOCK_UN)

    def add(self, key: str, about: str, limit: int, block: Block) -> bool:
        """Keeps as many of the rows as fit. Returns whether all did."""
        from feedline.blocks.packed import Packed  # this loads Arrow

        with self._header() as header:
            room = (limit or len(self._memory)) - header[_ROW_BYTES]
            if not (count := min(len(block), max(0, room * len(block) // block.nbytes))):
                return False
            part = block.take(slice(count))
            header[_ROW_BYTES] += part.nbytes
        label, rows = Packed(_Label(key, about, part.tags, part.nbytes)), Packed(part)
        with self._header() as header:
            offset, size = _HEADER + header[_USED], _HEADER + label.size + rows.size
            if offset + size > len(self._memory):
                return False
            header[_USED] += size
        label.write(self._memory[offset + _HEADER :])
        rows.write(self._memory[offset + _HEADER + label.size :])
        with self._header() as header:
            entry = self._numbers(offset)
            entry[_PREVIOUS], entry[_LABEL_SIZE] = header[_NEWEST], label.size
            header[_NEWEST] = offset
        return count == len(block)

    def after(self, seen: int) -> list[tuple[int, _Label]]:
        """The offsets and labels of the entries that were linked in after the one at `seen`, or with 0 of all."""
        with self._header() as header:
            offset, found = header[_NEWEST], []
        while offset != seen:
            found.append((offset, self._value(offset + _HEADER)))
            offset = self._numbers(offset)[_PREVIOUS]
        return found[::-1]

    def block(self, offset: int) -> Block:
        return self._value(offset + _HEADER + self._numbers(offset)[_LABEL_SIZE])

    def _value(self, offset: int) -> Any:
        from feedline.blocks.packed import unpacked

        return unpacked(self._memory[offset:])

    def usage(self) -> list[Usage]:
        by_key = collections.defaultdict(list)
        for _, label in self.after(0):
            by_key[label.key].append(label)
        rows = {key: distinct_rows([Segment("", one.tags) for one in labels]) for key, labels in by_key.items()}
        return [
            Usage(self.session, key, labels[0].about, rows[key], sum(one.nbytes for one in labels), False)
            for key, labels in by_key.items()
        ]


_logs: dict[int, Log] = {}


def log_of(session: int, file: SharedFile | None = None) -> Log:
    """This process's log for a session. A worker is given the trainer's `file`; a new one may fill half the memory."""
    if session not in _logs:
        _logs.setdefault(session, Log(session, file or SharedFile.create(max(_HEADER, available_memory() // 2))))
    return _logs[session]


def _renew_lock() -> None:
    global _turn
    _turn = threading.Lock()


os.register_at_fork(after_in_child=_renew_lock)


class LocalStore:
    def __init__(self, log: Log, limit: int, key: str, about: str) -> None:
        self._log, self._limit, self._key, self._about = log, limit, key, about
        self._seen, self._full = 0, False
        self._open: dict[str, Block] = {}

    def added(self) -> list[Segment]:
        entries = self._log.after(self._seen)
        self._seen = entries[-1][0] if entries else self._seen
        return [Segment(str(offset), label.tags) for offset, label in entries if label.key == self._key]

    def open(self, name: str) -> Block | None:
        if name not in self._open:
            self._open[name] = self._log.block(int(name))
        return self._open[name]

    def add(self, block: Block) -> None:
        try:
            self._full = self._full or not self._log.add(self._key, self._about, self._limit, block)
        except Exception as error:  # such as a value that cannot be pickled
            self._full = True
            warn_once(f"The cache of {self._about} takes no more rows: {error}")
