"""Requests to an object store: tried again when they fail, and many at a time."""

import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

T = TypeVar("T")
R = TypeVar("R")

AT_ONCE = 16
_PAUSES = (0.1, 0.4, 1.6)


def retried(request: Callable[[], T]) -> T:
    """Make a request, and again after each of a few pauses if it fails in a way that may pass."""
    for pause in _PAUSES:
        try:
            return request()
        except OSError as error:
            if isinstance(error, FileNotFoundError | PermissionError) or "ACCESS_DENIED" in str(error):
                raise
        time.sleep(pause)
    return request()


def concurrently(
    function: Callable[[T], R], items: Sequence[T], threads: int = AT_ONCE, stop: Callable[[], None] = lambda: None
) -> list[R]:
    """`function` of each item, on threads. The earliest item's failure is raised, once `stop` has ended the others."""
    if min(len(items), threads) < 2:
        return [function(item) for item in items]
    with ThreadPoolExecutor(threads, "feedline-files") as pool:
        try:
            return list(pool.map(function, items))
        finally:
            stop()
