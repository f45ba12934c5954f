"""A two-way channel between the trainer's process and one worker: a socket for news, and shared memory for data."""

import collections
import os
import socket
import threading
import weakref
from multiprocessing.connection import Connection
from typing import Any

import numpy as np

from feedline.blocks.packed import Packed, aligned, unpacked
from feedline.blocks.shared import SharedFile

ARENA = 1 << 30  # bytes for each direction
WORKSPACE = 256 << 20  # bytes after those, for the arrays that side 1 makes where the other can read them
_SMALL = 16 << 10  # a message up to this size goes through the socket

_sockets: "weakref.WeakSet[socket.socket]" = weakref.WeakSet()


def socket_pair() -> tuple[socket.socket, socket.socket]:
    """A fork keeps neither end open, so each end sees when the other's process has gone."""
    mine, theirs = socket.socketpair()
    for end in (mine, theirs):
        end.setblocking(True)  # whatever `socket.setdefaulttimeout` says
        _sockets.add(end)
    return mine, theirs


def _close_inherited_sockets() -> None:
    for inherited in list(_sockets):
        inherited.close()


os.register_at_fork(after_in_child=_close_inherited_sockets)


class _Borrowed(Connection):
    """Messages over a socket that closes itself."""

    def __del__(self) -> None:
        pass


class _Places:
    """Hands out the lowest free places of some memory, so the same few pages are used again and again."""

    def __init__(self, size: int) -> None:
        self._size, self._lock = size, threading.Lock()
        self.taken: dict[int, int] = {}  # the size at each offset. Any thread may free one by deleting it

    def take(self, size: int) -> int | None:
        with self._lock:
            offset = 0
            for start, length in sorted(self.taken.copy().items()):
                if start - offset >= size:
                    break
                offset = start + length
            if offset + size > self._size:
                return None
            self.taken[offset] = size
            return offset


class Channel:
    """One end. Any thread may `send`, and one thread may `receive`. The ends differ in `side`, which is 0 or 1.

    Each end writes large messages into its part of `arena`, and the other end reads them in place. Once nothing there
    refers to a message any more, its next message says so, and the place is free. What does not fit goes through the
    socket, which is only slower. An array in memory from `room` is not even written: the message refers to it.
    """

    def __init__(self, end: socket.socket, arena: SharedFile, side: int) -> None:
        self._socket, self._connection = end, _Borrowed(end.fileno())
        memory = arena.map()
        parts = memory[:ARENA], memory[ARENA:]
        self._outgoing, self._incoming = parts[side], parts[1 - side]
        self._workspace = self._outgoing[ARENA:]
        self._messages, self._rooms = _Places(ARENA), _Places(len(self._workspace))
        self._referred: dict[int, list[memoryview]] = {}  # by the offset of each outgoing message, what it keeps alive
        self._done_with: collections.deque[int] = collections.deque()  # offsets of incoming messages
        self._sending = threading.Lock()

    def room(self, size: int) -> np.ndarray | None:
        """Bytes in the workspace, or None if it is full. They are free again once neither end refers to them.

        They must not change after they have been sent.
        """
        if (offset := self._rooms.take(aligned(size))) is None:
            return None
        room = np.frombuffer(self._workspace, np.uint8, size, offset)
        weakref.finalize(room, self._rooms.taken.pop, offset).atexit = False
        return room

    def send(self, message: Packed) -> None:
        with self._sending:
            offset = self._messages.take(message.size) if message.size > _SMALL else None
            if offset is not None and self._rooms.taken:
                self._referred[offset] = message.leave_in(self._workspace)
                self._messages.taken[offset] = message.size
            data = bytearray(message.size if offset is None else 0)
            message.write(memoryview(data) if offset is None else self._outgoing[offset:])
            freed = [self._done_with.popleft() for _ in range(len(self._done_with))]
            self._connection.send((freed, offset, data))

    def receive(self) -> memoryview:
        """The next message, for `unpacked`. Raises `EOFError` or `OSError` once either end is closed."""
        freed, offset, data = self._connection.recv()
        for start in freed:
            self._referred.pop(start, None)
            del self._messages.taken[start]
        if offset is None:
            return memoryview(data)
        message = np.frombuffer(self._incoming, np.uint8, offset=offset)
        weakref.finalize(message, self._done_with.append, offset).atexit = False
        return message.data

    def stop_sending(self) -> None:
        """The other end's `receive` then raises."""
        try:
            self._socket.shutdown(socket.SHUT_WR)
        except OSError:  # that end has gone
            return

    def close(self) -> None:
        self._socket.close()


def copied(value: Any) -> Any:
    """What would arrive of a value."""
    packed = Packed(value)
    packed.write(data := memoryview(bytearray(packed.size)))
    return unpacked(data)
