"""The feed that keeps the next batches on a device while the trainer computes."""

import atexit
import collections
import os
import threading
import time
import weakref
from collections.abc import Callable
from typing import Any, NamedTuple

from feedline.actors.assembler import Row
from feedline.actors.feed import ReadAheadFeed
from feedline.actors.scheduler import watch
from feedline.actors.state import State, at_start_of
from feedline.common.waiting import wait_for
from feedline.device.backends import Backend
from feedline.ops.meter import CONSUMER, Meter, Span
from feedline.ops.positions import ENDLESS

AHEAD = 2  # batches; the pipeline's own prefetch lies behind them


class _Uploaded(NamedTuple):
    """A batch on its way to the device, or with None the end of an epoch. It carries the state after it."""

    batch: Any
    state: State
    spans: list[Span]


class Prefetcher:
    """A `Feed` that reads another on a thread of its own, and uploads each batch through a back end.

    Its state is that of the last batch that the trainer took, so stopping the thread loses nothing. `on_row` sees each
    row on that thread, before it is uploaded.
    """

    def __init__(self, feed: ReadAheadFeed, backend: Backend) -> None:
        self._feed, self._backend = feed, backend
        self.names, self.epoch, self._state = feed.names, feed.epoch, feed.state()
        self.on_row: Callable[[Row], None] = lambda row: None
        self.uploader: Uploader | None = None
        self._feed_is_ahead = False  # of `_state`
        self._last_epoch = ENDLESS

    @property
    def position(self) -> int:
        return self._state["position"]

    def state(self) -> State:
        return self._state

    def use(self, backend: Backend) -> None:
        """Change the back end. What was uploaded through another is made again."""
        if (backend.framework, backend.device) != (self._backend.framework, self._backend.device):
            self.close()
            self._backend = backend

    def work_up_to(self, last_epoch: int) -> None:
        self._last_epoch = last_epoch
        self._feed.work_up_to(last_epoch)
        if self.uploader is not None:
            self.uploader.last_epoch = last_epoch

    def seek(self, state: State | list[State]) -> None:
        self.close()
        self._feed.seek(state)
        self.epoch, self._state, self._feed_is_ahead = self._feed.epoch, self._feed.state(), False

    def seek_epoch(self, epoch: int) -> None:
        untouched = self._feed.crosses_epochs or self.uploader is None or self.uploader.waits_for_epoch
        if (self.epoch, self.position) != (epoch, 0) or not untouched:
            self.close()
            self.epoch, self._state, self._feed_is_ahead = epoch, at_start_of(epoch, self._state), True

    def start(self) -> "Uploader":
        """Have batches of the present epoch on their way."""
        if self.uploader is not None and self.uploader.inherited:
            self.close()
        if self.uploader is None:
            if self._feed_is_ahead:
                within_epoch = self.position or "rest" in self._state
                self._feed.seek(self._state) if within_epoch else self._feed.seek_epoch(self._state["epoch"])
            self._feed.attach(self._backend.assembler(self.names, self._feed.tail), self._backend.device)
            self._feed_is_ahead = True
            self._feed.start()
            self.uploader = Uploader(self._feed, self._backend, self.on_row, self._last_epoch)
            self._finalizer = weakref.finalize(self, self.uploader.stop)
        elif self.uploader.waits_for_epoch:
            self._feed.start()
            self.uploader.begin_epoch()
        return self.uploader

    def next_row(self) -> Row | None:
        if self.uploader is None and self._state["epoch"] > self.epoch:  # it was stopped after the epoch's last batch
            self.epoch += 1
            return None
        began = time.perf_counter()
        item = self.start().take()
        try:
            if isinstance(item, BaseException):
                raise item
            row = None if item.batch is None else self._backend.hand_over(item.batch)
            self._feed.took(int(row is not None), time.perf_counter() - began, item.spans)
        except BaseException:
            self.close()
            raise
        self._state, self.epoch = item.state, self.epoch + (row is None)
        return row

    def close(self) -> None:
        if (uploader := self.uploader) is not None:
            self.uploader = None
            self._finalizer.detach()
            uploader.stop()
            uploader.join()


_uploaders: "weakref.WeakSet[Uploader]" = weakref.WeakSet()


def stop_uploaders() -> None:
    for uploader in list(_uploaders):
        uploader.stop()
    for uploader in list(_uploaders):
        uploader.join(5)


class Uploader:
    """The prefetcher's thread. It alone reads the feed while it runs, and closes the feed when it ends.

    It rests while `AHEAD` items wait for the trainer, while it is paused, after a failure, and at the end of an epoch
    that it may not cross. Only in that last rest may the trainer's thread touch the feed.
    """

    def __init__(self, feed: ReadAheadFeed, backend: Backend, on_row: Callable[[Row], None], last_epoch: int) -> None:
        self._feed, self._backend, self._on_row, self.last_epoch = feed, backend, on_row, last_epoch
        self._ready: collections.deque[_Uploaded | BaseException] = collections.deque()
        self._changed = threading.Condition()
        self._paused = self._stopped = self._resting = self._failed = self._between_epochs = False
        self._pid = os.getpid()
        self._thread = threading.Thread(target=self._work, name="feedline-prefetcher", daemon=True)
        self._thread.start()
        _uploaders.add(self)
        atexit.unregister(stop_uploaders)  # the last to be registered runs first: before Ray's and the framework's
        atexit.register(stop_uploaders)

    @property
    def inherited(self) -> bool:
        """Whether this process is a fork of the one that has the thread."""
        return self._pid != os.getpid()

    @property
    def waits_for_epoch(self) -> bool:
        """Whether the trainer has taken all of an epoch, and no work on the next has begun."""
        return self._between_epochs and not self._ready

    @property
    def failure(self) -> BaseException | None:
        with self._changed:
            return next((item for item in self._ready if isinstance(item, BaseException)), None)

    def take(self) -> _Uploaded | BaseException:
        """The next item, or the failure in its place."""
        with self._changed:
            if not self.wait_for(lambda: bool(self._ready)):
                return RuntimeError("No batch is on its way: sending was stopped.")
            self._changed.notify_all()
            return self._ready.popleft()

    def wait_for(self, condition: Callable[[], bool]) -> bool:
        """Wait until a condition holds, or until nothing more will come without a call from the trainer."""
        with self._changed:
            wait_for(self._changed, lambda: condition() or self._stopped or (self._resting and self._must_rest()))
            return condition()

    def begin_epoch(self) -> None:
        with self._changed:
            self._between_epochs = False
            self._changed.notify_all()

    def pause(self, paused: bool) -> None:
        with self._changed:
            self._paused = paused
            self._changed.notify_all()

    def stop(self) -> None:
        """It waits for nothing, so a finalizer may call it."""
        if not self.inherited:
            with self._changed:
                self._stopped = True
                self._changed.notify_all()
            self._feed.interrupt()

    def join(self, timeout: float | None = None) -> None:
        if not self.inherited:
            self._thread.join(timeout)

    def _must_rest(self) -> bool:
        return len(self._ready) >= AHEAD or self._paused or self._failed or self._between_epochs

    def _queue(self, item: _Uploaded | BaseException) -> bool:
        """Queue an item and rest until the next is due. Returns whether there is to be one."""
        with self._changed:
            self._failed = isinstance(item, BaseException)
            if not isinstance(item, BaseException) and item.batch is None:
                self._between_epochs = not self._feed.crosses_epochs or self._feed.epoch > self.last_epoch
            self._ready.append(item)
            del item  # the trainer alone decides how long a batch lives
            self._resting = True
            self._changed.notify_all()
            self._changed.wait_for(lambda: self._stopped or not self._must_rest())
            self._resting = False
            return not self._stopped

    def _upload_next(self) -> _Uploaded:
        row, meter, batch = self._feed.next_row(), Meter(bool(watch.observers)), None
        if row is not None:
            self._on_row(row)
            with meter.span(CONSUMER, "push") as span:
                batch, span.rows = self._backend.upload(row), 1
        return _Uploaded(batch, self._feed.state(), self._feed.drain_spans() + meter.spans)

    def _work(self) -> None:
        try:
            with self._backend.working():
                while self._queue(self._upload_next()):
                    pass
        except BaseException as error:
            self._queue(error)
        finally:
            self._ready.clear()
            self._feed.close()
