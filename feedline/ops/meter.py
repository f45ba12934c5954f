"""The clocks around each step of each op. While nobody profiles, none of them is read."""

import ctypes
import functools
import heapq
import operator
import os
import resource
import threading
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from types import TracebackType
from typing import Any

from feedline.blocks.block import Block

CONSUMER = -1
_SLOWEST = 3  # rows kept per span
_SCHEDSTAT = "/proc/thread-self/schedstat"
_PER_THREAD = getattr(resource, "RUSAGE_THREAD", None)  # Linux only


class _Thread(threading.local):
    span: "Span | None" = None
    schedstat: Any = None


_thread = _Thread()
os.register_at_fork(after_in_child=lambda: vars(_thread).clear())  # that file is the parent's thread's


@functools.cache
def _pread() -> Any:
    """`os.pread` would drop the GIL, and the wait to get it back would be charged to the op."""
    if not os.path.exists(_SCHEDSTAT):
        return None
    function = ctypes.PyDLL(None).pread
    function.argtypes = ctypes.c_int, ctypes.c_char_p, ctypes.c_size_t, ctypes.c_int64
    return function


def queued_seconds() -> float:
    """How long this thread has been able to run without getting a core."""
    if (pread := _pread()) is None:
        return 0.0
    if _thread.schedstat is None:
        _thread.schedstat = _Descriptor(_SCHEDSTAT)
    text = ctypes.create_string_buffer(64)
    return int(text.value.split()[1]) * 1e-9 if pread(_thread.schedstat.number, text, 63, 0) > 0 else 0.0


class _Descriptor:
    """An open file that closes quietly when its thread ends."""

    def __init__(self, path: str) -> None:
        self.number = os.open(path, os.O_RDONLY)

    def __del__(self, close: Any = os.close) -> None:
        close(self.number)


def _system_seconds() -> float:
    return 0.0 if _PER_THREAD is None else resource.getrusage(_PER_THREAD).ru_stime


def sleeps() -> int:
    """How often this thread has given up its core."""
    return 0 if _PER_THREAD is None else resource.getrusage(_PER_THREAD).ru_nvcsw


@dataclass(slots=True)
class Span:
    """One step of one op on one block. What `wall` has beyond `cpu` and `queued` was spent asleep."""

    op: int
    step: str
    start: float = 0.0
    wall: float = 0.0
    cpu: float = 0.0
    rows: int = 0
    system: float = 0.0  # the kernel's part of `cpu`
    queued: float = 0.0  # waiting for a core
    called: float = 0.0  # the part of `cpu` within `call`
    device: float = 0.0  # the seconds that an accelerator has spent on batches since the last such span
    thread: int = 0
    phases: dict[str, float] = field(default_factory=dict)
    slowest: list[tuple[float, tuple[int, ...]]] = field(default_factory=list)  # seconds and tags
    output: tuple[int, int] | None = None  # the rows and bytes that the op gave, on its last span
    _row_ends: list[float] = field(default_factory=list)
    _block: Block | None = None

    def __enter__(self) -> "Span":
        _thread.span, self.thread = self, threading.get_native_id()
        self.queued, self.system = queued_seconds(), _system_seconds()
        self.start, self.wall, self.cpu = time.time(), time.perf_counter(), time.thread_time()
        return self

    def __exit__(self, kind: type | None, error: BaseException | None, traceback: TracebackType | None) -> None:
        self.cpu, began, self.wall = time.thread_time() - self.cpu, self.wall, time.perf_counter() - self.wall
        self.queued, self.system = queued_seconds() - self.queued, _system_seconds() - self.system
        if self._block is not None:
            took = list(map(operator.sub, self._row_ends, [began, *self._row_ends]))
            rows = heapq.nlargest(_SLOWEST, range(len(took)), key=took.__getitem__)
            self.slowest = [(took[row], self._block.tag(row)) for row in rows]
        _thread.span, self._block, self._row_ends = None, None, []

    def over(self, block: Block) -> None:
        """Name the rows that `row_done` will count."""
        self._block = block

    def row_done(self) -> None:
        """Called after each row, in order."""
        self._row_ends.append(time.perf_counter())

    def rows_ended(self, ends: list[float]) -> None:
        self._row_ends = [self.wall + end for end in ends]


class _Unmeasured(Span):
    def __enter__(self) -> Span:
        return self

    def __exit__(self, kind: type | None, error: BaseException | None, traceback: TracebackType | None) -> None:
        pass

    def over(self, block: Block) -> None:
        pass

    def row_done(self) -> None:
        pass


_UNMEASURED = _Unmeasured(0, "")


class Meter:
    """Collects the spans of one job."""

    def __init__(self, detailed: bool = False) -> None:
        self.detailed = detailed
        self.spans: list[Span] = []
        self._copy: Span | None = None

    def span(self, op: int, step: str) -> Span:
        if not self.detailed:
            return _UNMEASURED
        self.spans.append(Span(op, step))
        return self.spans[-1]

    def gave(self, op: int, block: Block) -> Block:
        """Note an op's result, and return it."""
        if self.detailed:
            if not self.spans or self.spans[-1].op != op or self.spans[-1].output is not None:
                self.spans.append(Span(op, ""))
            self.spans[-1].output = len(block), block.nbytes
        return block

    def next_row(self, rows: Iterator[list[Any]]) -> list[Any] | None:
        """The consumer's next row. The time to make it, less that of other spans, goes to the op `CONSUMER`."""
        if (span := self._copy) is None:
            span = self._copy = Span(CONSUMER, "copy", time.time(), thread=threading.get_native_id())
            self.spans.append(span)
        before, system, cpu, wall = len(self.spans), _system_seconds(), time.thread_time(), time.perf_counter()
        row = next(rows, None)
        span.wall += time.perf_counter() - wall
        span.cpu += time.thread_time() - cpu
        span.system += _system_seconds() - system
        span.rows += row is not None
        for inner in self.spans[before:]:
            span.wall, span.cpu, span.system = span.wall - inner.wall, span.cpu - inner.cpu, span.system - inner.system
        span.queued = span.wall - span.cpu  # a copy waits for nothing but a core
        return row

    def drain(self) -> list[Span]:
        """The spans so far. Later work starts new ones."""
        spans, self.spans, self._copy = self.spans, [], None
        return spans


def call(function: Callable[..., Any], *args: Any) -> Any:
    """Call a user's function. A profile tells its CPU from that of converting its values and seeding it."""
    if (span := _thread.span) is None:
        return function(*args)
    began = time.thread_time()
    try:
        return function(*args)
    finally:
        span.called += time.thread_time() - began


def rows_done(ends: list[float]) -> None:
    """For a step that takes a whole block, and yet knows when each row ended, in seconds from the first's start."""
    if (span := _thread.span) is not None:
        span.rows_ended(ends)


def current_span() -> Span | None:
    """That of this thread, if it is profiled."""
    return _thread.span


def phases() -> dict[str, float] | None:
    """Where a fused kernel adds the CPU seconds of its later phases, by name, if this thread's span is profiled."""
    return None if (span := _thread.span) is None else span.phases
