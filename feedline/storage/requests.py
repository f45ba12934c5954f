"""Retries and concurrency for requests to an object store."""

import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

T = TypeVar("T")
R = TypeVar("R")

AT_ONCE = 16  # the requests that one call has in flight
_PAUSES = (0.1, 0.4, 1.6)  # the seconds before each retry


def retried(request: Callable[[], T]) -> T:
    """Call `request` up to four times while it raises `OSError`. A missing file or a denied access is not retried."""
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
    """Map `function` over the items on threads, and return the results in order.

    If calls fail, the error of the earliest item is raised once the running calls have returned. `stop` is called
    before that wait, and after a success too, so that it can tell long calls to give up. With one item or one thread,
    the calls run on the caller's thread, and `stop` is not called.
    """
    if min(len(items), threads) < 2:
        return [function(item) for item in items]
    with ThreadPoolExecutor(threads, "feedline-files") as pool:
        try:
            return list(pool.map(function, items))
        finally:
            stop()
