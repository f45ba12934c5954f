"""Retries and concurrency for requests to an object store, and the time that a thread has waited for them."""

import contextlib
import functools
import os
import random
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from typing import Any, TypeVar

T = TypeVar("T")
R = TypeVar("R")

AT_ONCE = 64  # the requests that one call has in flight
MOST_THREADS = 128  # that all the calls of one process share
_REQUEST_SECONDS = 2.5e-4
_PAUSES = (0.1, 0.3, 1.0, 3.0)  # about the seconds before each retry
_jitter = random.Random()  # so that requests that were throttled together do not come back together


class Refused(OSError):
    """A store's answer that would be the same a second time."""


class _Waits(threading.local):
    seconds = 0.0


_waits = _Waits()


def waited() -> float:
    """The seconds that this thread has spent on round trips to stores. Only differences mean anything.

    A round trip takes as long for one row as for `AT_ONCE`. So it must not count as the cost of a row, or tasks would
    shrink to one row each, with one request in flight.
    """
    return _waits.seconds


@contextlib.contextmanager
def round_trips(requests: int = 1) -> Iterator[None]:
    """Add the time of the `with` block to `waited`, less about the CPU time of so many requests."""
    before, start = _waits.seconds, time.perf_counter()
    try:
        yield
    finally:
        _waits.seconds = before + max(0.0, time.perf_counter() - start - requests * _REQUEST_SECONDS)


def retried(request: Callable[[], T]) -> T:
    """Call `request` up to five times while it raises `OSError`. A missing file or a denied access is not retried."""
    for pause in _PAUSES:
        try:
            return request()
        except (FileNotFoundError, IsADirectoryError, PermissionError, Refused):
            raise
        except OSError:
            time.sleep(pause * _jitter.uniform(0.5, 1.5))
    return request()


@functools.cache
def _pool(pid: int) -> ThreadPoolExecutor:
    """Its threads start as they are needed. A fork has none of its parent's."""
    return ThreadPoolExecutor(MOST_THREADS, "feedline-files")


def in_background(function: Callable[[], T]) -> Future[T]:
    """Start a call that ends by itself, such as reading ahead."""
    return _pool(os.getpid()).submit(function)


def concurrently(
    function: Callable[[T], R], items: Sequence[T], threads: int = AT_ONCE, stop: Callable[[], None] = lambda: None
) -> list[R]:
    """Map `function` over the items on up to `threads` threads, and return the results in order.

    The caller's thread is one of those, so calls may be nested and still end when the pool is used up. After a failure
    no further item is begun, and the error of the earliest item is raised once the running calls have returned. If the
    caller is interrupted, `stop` is called before that wait, so that it can tell long calls to give up.
    """
    if min(len(items), threads) < 2:
        return [function(item) for item in items]
    results: list[Any] = [None] * len(items)
    failures: dict[int, BaseException] = {}
    turns = iter(range(len(items)))

    def work() -> None:
        while not failures and (turn := next(turns, None)) is not None:
            try:
                results[turn] = function(items[turn])
            except Exception as error:
                failures[turn] = error

    with round_trips(len(items)):
        helpers = [in_background(work) for _ in range(min(len(items), threads) - 1)]
        try:
            work()
            for helper in helpers:
                if not helper.cancel():
                    helper.result()
        except BaseException as interruption:
            failures[-1] = interruption
            stop()
            wait([helper for helper in helpers if not helper.cancel()])
    if failures:
        raise failures[min(failures)]
    return results
