"""The thread that keeps the next batches on the device while the trainer computes."""

import atexit
import collections
import threading
import weakref
from collections.abc import Callable

from feedline.actors.feed import Flow, Step
from feedline.actors.scheduler import watch
from feedline.device.backends import Backend
from feedline.ops.meter import CONSUMER, Meter

AHEAD = 2  # steps; the pipeline's own prefetch lies behind them

_stagers: "weakref.WeakSet[Stager]" = weakref.WeakSet()


def _stop_all() -> None:
    for stager in list(_stagers):
        stager.stop()
    for stager in list(_stagers):
        stager.join(5)


class Stager:
    """`on_step` sees each step before it is queued."""

    def __init__(self, flow: Flow, backend: Backend, on_step: Callable[[Step], None]) -> None:
        self.flow, self.backend, self._on_step = flow, backend, on_step
        self._ready: collections.deque[Step | BaseException | None] = collections.deque()
        self._changed = threading.Condition()
        self._paused = self._stopped = self._resting = False
        self._thread = threading.Thread(target=self._work, name="feedline-stager", daemon=True)
        self._thread.start()
        _stagers.add(self)
        atexit.unregister(_stop_all)  # the last to be registered runs first: before Ray's and the framework's
        atexit.register(_stop_all)

    def take(self) -> Step | BaseException | None:
        """The next step, the failure in its place, or None after the last."""
        with self._changed:
            if not self.wait_for(lambda: bool(self._ready)):
                return RuntimeError("No batch is on its way: sending was stopped.")
            self._changed.notify_all()
            return self._ready.popleft()

    def wait_for(self, condition: Callable[[], bool]) -> bool:
        """Wait until a condition holds, or no more steps will come without a call from the trainer."""
        with self._changed:
            self._changed.wait_for(lambda: condition() or self._stopped or (self._resting and not self._has_room()))
            return condition()

    @property
    def failure(self) -> BaseException | None:
        with self._changed:
            return next((item for item in self._ready if isinstance(item, BaseException)), None)

    def pause(self, paused: bool) -> None:
        with self._changed:
            self._paused = paused
            self._changed.notify_all()

    def stop(self) -> None:
        """It waits for nothing, so a finalizer may call it."""
        with self._changed:
            self._stopped = True
            self._changed.notify_all()
        self.flow.interrupt()

    def join(self, timeout: float | None = None) -> None:
        self._thread.join(timeout)

    def _has_room(self) -> bool:
        ended = bool(self._ready) and not isinstance(self._ready[-1], Step)
        return len(self._ready) < AHEAD and not (self._paused or ended)

    def _queue(self, item: Step | BaseException | None) -> bool:
        """Queue an item and rest until the next is due. Returns whether there is to be one."""
        goes_on = isinstance(item, Step)
        with self._changed:
            self._ready.append(item)
            del item  # the trainer alone decides how long a batch lives
            self._resting = True
            self._changed.notify_all()
            self._changed.wait_for(lambda: self._stopped or (goes_on and self._has_room()))
            self._resting = False
            return not self._stopped

    def _stage(self) -> Step | None:
        step = self.flow.next()
        if step is not None and step.row is not None:
            meter = Meter(bool(watch.observers))
            with meter.span(CONSUMER, "push") as span:
                uploaded = self.backend.upload(step.row)
                span.rows = 1
            self._on_step(step)
            step = step._replace(row=uploaded, spans=step.spans + meter.spans)
        return step

    def _work(self) -> None:
        try:
            with self.backend.working():
                while self._queue(self._stage()):
                    pass
        except BaseException as error:
            self._queue(error)
        finally:
            self._ready.clear()
            self.flow.close()
