"""What `to_device` returns."""

import copy
import time
import weakref
from collections.abc import Callable, Iterator
from typing import Any, Literal, Self

from feedline.actors.feed import Feed, State, Step
from feedline.common.errors import OpError
from feedline.device.backends import Backend, Row
from feedline.loader.prefetcher import Stager
from feedline.ops.base import ENDLESS

Framework = Literal["torch", "jax", "numpy"]


class Cursor:
    """The trainer's place in a feed, and the stager that works ahead of it. Stopping that loses nothing."""

    def __init__(self, feed: Feed) -> None:
        self.feed, self.state = feed, feed.first_state
        self.stager: Stager | None = None
        self.open_epoch: int | None = None  # the epoch that the trainer has batches of and has not seen the end of
        self.loops = 0

    def start(
        self, backend: Backend, epochs: int = ENDLESS, on_step: Callable[[Step], None] = lambda _: None
    ) -> Stager:
        self.stop()
        self.stager = Stager(self.feed.open(self.state, backend, epochs), backend, on_step)
        self._finalizer = weakref.finalize(self, self.stager.stop)
        return self.stager

    def stop(self) -> None:
        if (stager := self.stager) is not None:
            self.stager = None
            self._finalizer()
            stager.join()

    def move(self, state: State) -> None:
        self.stop()
        self.feed.check(state)
        self.state, self.open_epoch = copy.deepcopy(state), None

    def take(self, stager: Stager) -> Step | None:
        began = time.perf_counter()
        step = stager.take()
        try:
            if isinstance(step, BaseException):
                raise step
            if step is None:
                return None
            if step.row is not None:
                step = step._replace(row=stager.backend.hand_over(step.row))
            stager.flow.took(step, time.perf_counter() - began)
        except BaseException:
            self.stop()
            self.open_epoch = None  # the next loop tries the same batch again
            raise
        self.state, self.open_epoch = step.state, None if step.row is None else step.epoch
        return step


class Loader:
    """Batches on a device, each a list with a value per column. Every `for` loop is one epoch, and a new one.

    Keep it for the whole run: it works ahead across the ends of epochs.
    """

    def __init__(self, cursor: Cursor, backend: Backend) -> None:
        self._cursor, self._backend = cursor, backend

    def __len__(self) -> int:
        return len(self._cursor.feed)

    def __bool__(self) -> bool:
        return True

    def __iter__(self) -> Iterator[Row]:
        cursor = self._cursor
        cursor.loops = loop = cursor.loops + 1
        if cursor.open_epoch is not None:
            if cursor.state["epoch"] > cursor.open_epoch and self._running():
                self._take()  # only the end was left
            else:
                cursor.move(cursor.state | {"epoch": cursor.open_epoch + 1, "position": 0, "mark": None})
        while (row := self._take()) is not None:
            yield row
            del row
            if cursor.loops != loop:
                raise OpError("This loop is over: its loader was closed, or another loop has begun on it.")

    def _running(self) -> Stager | None:
        stager, ours = self._cursor.stager, self._backend
        same = stager and (stager.backend.framework, stager.backend.device) == (ours.framework, ours.device)
        return stager if same else None

    def _take(self) -> Row | None:
        step = self._cursor.take(self._running() or self._cursor.start(self._backend))
        return step and step.row

    def get_col_names(self) -> list[str]:
        return list(self._cursor.feed.names)

    def state_dict(self) -> dict[str, Any]:
        """The place after the last batch that the trainer took, as a small JSON value. Iterators can load it too."""
        return copy.deepcopy(self._cursor.state)

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Make the next loop carry on from a state of the same pipeline."""
        self._cursor.move(state)

    def close(self) -> None:
        """Stop the work and free the buffers. Dropping the loader does the same."""
        self._cursor.loops += 1
        self._cursor.stop()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
