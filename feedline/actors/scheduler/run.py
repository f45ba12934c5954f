"""A run: one plan at work, on a thread of its own. It alone orders and retries."""

import atexit
import contextlib
import logging
import queue
import threading
import time
from collections.abc import Callable
from typing import Any

from feedline.actors.executors.choice import make_crews
from feedline.actors.executors.threads import Crew, Foreman, join_threads
from feedline.actors.job import Lost, Receipt
from feedline.actors.plan.placement import Stage
from feedline.actors.plan.planner import Plan
from feedline.actors.scheduler import stall, watch
from feedline.actors.scheduler.dispatch import Dispatcher
from feedline.actors.scheduler.scheduler import Issuer, Parcel
from feedline.actors.scheduler.tickets import Task
from feedline.common.errors import OpError
from feedline.ops.base import Lap, Mark

log = logging.getLogger("feedline")

_TICK = 0.2
_MOST_RESTARTS = 8  # without a parcel in between


class Run:
    """Works from a position of a lap to the end of `last_epoch`. A plan that does not start at 0 is restored first.

    The consumer calls `take`, and `commit` for what it is done with, from any thread.
    """

    def __init__(
        self,
        plan: Plan,
        lap: Lap,
        position: int,
        last_epoch: int,
        hire: Callable[[list[Stage], Foreman], dict[Stage, Crew]] = make_crews,
    ) -> None:
        self.plan, self.settings = plan, plan.settings
        self.closed = False
        self.waiting_since: float | None = None
        self.on_turn: Callable[[Run], None] = lambda run: None  # on the run's thread, whenever it may have moved
        self._taken = (lap.epoch, position)
        self._restarts = 0
        self._expiry: float | None = None
        self._warned = 0.0
        self._events: queue.SimpleQueue[tuple[Callable[..., None], tuple[Any, ...]]] = queue.SimpleQueue()
        self.lock = threading.Condition()  # guards the plan, the issuer and the dispatcher
        self.dispatcher = Dispatcher(plan, hire(plan.stages, self), self._report)
        self.issuer = Issuer(plan, self.dispatcher, lap, position, last_epoch)
        self._thread = threading.Thread(target=self._loop, name="feedline-scheduler", daemon=True)
        watch.runs.add(self)
        self._thread.start()

    # For the consumer.

    def take(self, timeout: float | None = None) -> Parcel:
        """The next parcel. Raises the pipeline's error, or `TimeoutError` after `timeout` seconds."""
        with self.lock:
            self.issuer.in_hand = 0
            if not self.issuer.ready:
                self.waiting_since, self.issuer.waiting = self.waiting_since or time.monotonic(), True
                self.wake()
                try:
                    if not self.lock.wait_for(lambda: self.issuer.ready or self.closed, timeout):
                        raise TimeoutError
                except KeyboardInterrupt:
                    self.waiting_since = None
                    raise
            self.waiting_since, self._warned, self.issuer.waiting = None, 0.0, False
            if self.closed:
                raise OpError("The pipeline was closed.")
            parcel = self.issuer.pop()
            self._taken = (parcel.epoch, parcel.start + parcel.count) if parcel.count else (parcel.epoch + 1, 0)
        self.wake()
        return parcel

    def commit(self, epoch: int, position: int) -> tuple[int, int, Mark]:
        """Let go of the rows before a position. Returns where to resume: the epoch, the position and the mark."""
        with self.lock:
            self._restarts = 0
            return self.issuer.commit(epoch, position)

    def allow(self, epoch: int) -> None:
        """Let the run work up to the end of this epoch."""
        self.issuer.last_epoch = max(self.issuer.last_epoch, epoch)
        self.wake()

    def redo(self, epoch: int, position: int, cause: Lost) -> None:
        """The blocks of a parcel that was taken are gone: make everything from this position on again."""
        with self.lock:
            self._taken = (epoch, position)
            self._guarded(self.failed, cause)

    def expire(self, seconds: float | None) -> bool:
        """Close after some seconds, or with None not at all. Returns whether the run is still open."""
        with self.lock:
            self._expiry = None if seconds is None else time.monotonic() + seconds
            return not self.closed

    def wake(self) -> None:
        self.post(lambda: None)

    def close(self) -> None:
        """Stop, and free the crews. It takes no lock, so a finalizer may call it."""
        self.closed = True
        self._events.put((lambda: None, ()))

    def join(self) -> None:
        """Wait until a closed run has freed its crews."""
        self._thread.join(5)

    # For crews.

    def post(self, function: Callable[..., None], *args: Any) -> None:
        if not self.closed:
            self._events.put((function, args))

    def finished(self, task: Task, handle: Any, receipt: Receipt) -> None:
        self.dispatcher.finished(task, handle, receipt)

    def died(self, task: Task, blamed: bool, at: Any) -> None:
        self._guarded(self.dispatcher.died, task, blamed, at)

    def failed(self, error: Exception) -> None:
        raise error

    # On the run's own thread.

    def _loop(self) -> None:
        due = 0.0
        try:
            while not self.closed:
                due = self._turn(due)
        finally:
            self._shut_down()

    def _turn(self, due: float) -> float:
        events = []
        with contextlib.suppress(queue.Empty):
            events.append(self._events.get(timeout=max(0.0, due - time.monotonic())))
            while not self._events.empty() and len(events) < 64:
                events.append(self._events.get())
        with self.lock:
            for function, args in events:
                self._guarded(function, *args)
            if time.monotonic() >= due:
                due = time.monotonic() + _TICK
                self._guarded(self._tick)
            if not self.closed:
                self._guarded(self.issuer.pump)
                self._guarded(self.on_turn, self)
            if self.issuer.ready:
                self.lock.notify_all()
        return due

    def _shut_down(self) -> None:
        with self.lock:
            self.closed = True
            self.lock.notify_all()
            self.issuer.stop(None)
            self.issuer.ready.clear()
            for observer in list(watch.observers):
                observer.closed(self)
            self.dispatcher.close()
            for spool in self.plan.spools:
                spool.release()
            self._events = queue.SimpleQueue()
            watch.runs.discard(self)

    def _guarded(self, function: Callable[..., None], *args: Any) -> None:
        try:
            try:
                function(*args)
            except Lost as lost:
                self._restart(lost)
        except Exception as error:
            self.issuer.stop(error)

    def _restart(self, cause: Lost) -> None:
        """Recover from any loss in the way that a resumed run starts."""
        self._restarts += 1
        if self._restarts > _MOST_RESTARTS:
            raise OpError(f"The pipeline restarted {_MOST_RESTARTS} times without giving a row: {cause}.")
        log.info("Restarting from the last batch taken: %s.", cause)
        self.issuer.rewind(*self._taken)
        self.wake()

    def _report(self, task: Task) -> None:
        for observer in list(watch.observers):
            observer.task_done(self, task)

    def _tick(self) -> None:
        now = time.monotonic()
        self.closed |= self._expiry is not None and now > self._expiry
        for crew in self.dispatcher.crews.values():
            crew.tick()
        for observer in list(watch.observers):
            observer.ticked(self)
        if self.waiting_since is not None and not self.issuer.ready:
            self._warned = stall.check(self.dispatcher, now - self.waiting_since, self._warned)


@atexit.register
def close_all() -> None:
    runs = list(watch.runs)
    for run in runs:
        run.close()
    for run in runs:
        run.join()
    join_threads(2)
