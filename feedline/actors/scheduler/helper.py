"""A run's helper thread, which calls what must not run on the scheduler's: user code, and nested pipelines."""

import queue
import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any

from feedline.actors.runner import stack_of
from feedline.common.errors import OpError


class Helper:
    """Calls functions one at a time, in order. It is a daemon, so one that never returns cannot block exit."""

    def __init__(self) -> None:
        self._calls: queue.SimpleQueue[tuple[str, Callable[[], Any], Future[Any]] | None] = queue.SimpleQueue()
        self._thread: threading.Thread | None = None
        self._starting = threading.Lock()
        self._title = ""
        self._closed = False

    def submit(self, title: str, function: Callable[[], Any]) -> Future[Any]:
        future: Future[Any] = Future()
        self._calls.put((title, function, future))
        with self._starting:
            if self._thread is None and not self._closed:
                self._thread = threading.Thread(target=self._work, name="feedline-helper", daemon=True)
                self._thread.start()
        return future

    def _work(self) -> None:
        while (call := self._calls.get()) is not None and not self._closed:
            self._title, function, future = call
            try:
                future.set_result(function())
            except Exception as error:
                future.set_exception(error)
            except BaseException as cause:  # such as SystemExit from user code
                future.set_exception(OpError(f"{self._title} failed: {cause!r}"))
            self._title = ""
            del call, function, future

    def activity(self) -> tuple[str, str] | None:
        """The title of the running call, and where it is."""
        title, thread = self._title, self._thread
        return (title, stack_of(thread.ident or 0)) if title and thread is not None else None

    def close(self) -> None:
        self._closed = True
        self._calls.put(None)
