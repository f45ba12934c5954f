"""A run: one plan at work. It gives a `Scheduler` a thread, a lock and a clock."""

import atexit
import collections
import contextlib
import os
import queue
import threading
import time
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import Future
from typing import Any

from feedline.actors.executors.base import CLOSING, Executor, Listener
from feedline.actors.executors.choice import Executors
from feedline.actors.executors.threads import join_threads
from feedline.actors.job import Handle, Lost, Position, Report
from feedline.actors.plan.placement import Stage
from feedline.actors.plan.plan import Plan
from feedline.actors.recovery import StallTimer
from feedline.actors.scheduler import watch
from feedline.actors.scheduler.extent import extent
from feedline.actors.scheduler.helper import Helper
from feedline.actors.scheduler.scheduler import Place, Scheduler
from feedline.actors.scheduler.tickets import Task, Ticket
from feedline.common.errors import BadRow, OpError
from feedline.common.waiting import wait_for
from feedline.ops.positions import ENDLESS, Lap
from feedline.ops.progress import Progress
from feedline.ops.router import Routing

_TICK = 0.2  # seconds between looks at the workers and at the consumer's wait
_EVENTS_PER_TURN = 64


class Run:
    """Works from a position of a lap to the end of `last_epoch`. `routing` must have been restored to that position.

    Its thread takes events from a queue, to which executors post, and passes them to the scheduler. The consumer calls
    `take` and `commit` from its own thread. One lock guards the scheduler and the routers, and nothing that holds it
    blocks or calls user code: that goes to the executors' replicas or to the helper thread.

    `on_ready` gets the ready tickets after each turn. A run that is not `observed` is hidden from the profiler.
    `shortest_task` is the least time in seconds that tasks are sized to take.
    """

    def __init__(
        self,
        plan: Plan,
        routing: Routing,
        lap: Lap,
        position: int,
        last_epoch: int,
        *,
        ticket_rows: int = ENDLESS,
        shortest_task: float = 0.0,
        observed: bool = True,
        on_ready: Callable[[Iterable[Ticket | Exception]], None] = lambda ready: None,
        executors: Callable[[Listener], Callable[[Stage], Executor]] = Executors,
    ) -> None:
        self.plan, self.closed = plan, False
        self._observed, self._on_ready, self._pid = observed, on_ready, os.getpid()
        self._events: queue.SimpleQueue[tuple[Callable[..., None], tuple[Any, ...]]] = queue.SimpleQueue()
        self._lock = threading.Condition()
        self._helper = Helper()
        self._consumers_calls: collections.deque[tuple[Callable[[], Any], Future[Any]]] = collections.deque()
        self._stall: StallTimer | None = None  # while the consumer waits
        self._expiry: float | None = None
        self._make_executor = executors(self)
        self._scheduler = scheduler = Scheduler(plan, routing, lap, position, self._task_done)
        scheduler.last_epoch, scheduler.ticket_rows = last_epoch, ticket_rows
        scheduler.dispatcher.shortest_task = shortest_task
        try:
            for stage in plan.stages:
                scheduler.dispatcher.assign(stage, self._make_executor(stage))
        except BaseException:
            scheduler.close()
            raise
        routing.submit = self._for_router
        self._thread = threading.Thread(target=self._loop, name="feedline-scheduler", daemon=True)
        watch.runs.add(self)
        self._thread.start()

    # For the consumer.

    @property
    def inherited(self) -> bool:
        """Whether this process is a fork of the one that has the run's threads. Then only `committed` may be used."""
        return self._pid != os.getpid()

    @property
    def committed(self) -> Place:
        return self._scheduler.committed

    @property
    def last_epoch(self) -> int:
        return self._scheduler.last_epoch

    @property
    def budget(self) -> int:
        return self._scheduler.dispatcher.budget

    @property
    def bad_rows(self) -> dict[Any, BadRow]:
        return self._scheduler.reports.bad_rows.copy()

    @property
    def has_result(self) -> bool:
        """Whether `take` would return or raise at once."""
        return bool(self._scheduler.ready)

    def extent(self, epoch: int, position: int) -> tuple[int | None, float | None]:
        """An epoch's number of rows, if it is known yet, and about which share of them lies before a position."""
        with self._lock:
            return extent(self._scheduler.routing.root, Lap(epoch), position)

    def take(self, timeout: float | None = None) -> Ticket:
        """The next finished ticket. Raises the pipeline's error, or `TimeoutError` after `timeout` seconds."""
        while (ticket := self._take_unless_called(timeout)) is None:
            function, future = self._consumers_calls.popleft()
            if future.set_running_or_notify_cancel():
                try:
                    future.set_result(function())
                except Exception as error:
                    future.set_exception(error)
                self.post(self._tick)
        self.wake()
        return ticket

    def _take_unless_called(self, timeout: float | None) -> Ticket | None:
        """None if an executor needs the consumer's thread first."""
        scheduler, calls = self._scheduler, self._consumers_calls
        with self._lock:
            if not scheduler.ready:
                self._stall = self._stall or StallTimer(self.plan.settings, time.monotonic())
                self.wake()
                try:
                    if not wait_for(self._lock, lambda: scheduler.ready or calls or self.closed, timeout):
                        raise TimeoutError
                except KeyboardInterrupt:
                    self._stall = None
                    raise
            self._stall = None
            if self.closed:
                raise OpError("The pipeline was closed.")
            return None if calls else scheduler.pop()

    def commit(self, epoch: int, position: int) -> None:
        with self._lock:
            self._scheduler.commit(epoch, position)

    def place(self, epoch: int, position: int) -> Place:
        with self._lock:
            return self._scheduler.place(epoch, position)

    def progress(self, epoch: int, position: int) -> Progress:
        with self._lock:
            return self._scheduler.progress(epoch, position)

    def put_back(self, ticket: Ticket, cause: Lost) -> None:
        with self._lock:
            self._scheduler.handle(self._scheduler.put_back, ticket, cause)
        self.wake()

    def allow(self, epoch: int) -> None:
        """Let the run work to the end of this epoch. Workers first get the user's code and objects as they now are.

        Those that have built a model keep it.
        """
        stale = [stage for stage in self.plan.stages if stage.remote and stage.user_code and not stage.builds]
        fresh = {stage: self._make_executor(stage) for stage in stale}
        self._announce_release(stale)
        with self._lock:
            for stage, executor in fresh.items():
                if self.closed:
                    executor.close()
                else:
                    self._scheduler.dispatcher.assign(stage, executor)
            self._scheduler.last_epoch = epoch
        self.wake()

    def sync_update(self, condition: str, count: int | None) -> None:
        with self._lock:
            for router in self._scheduler.routing.routers:
                router.sync_update(condition, count)
        self.wake()

    def expire(self, seconds: float | None) -> bool:
        """Close after some seconds, or with None not at all. Returns whether the run is still open."""
        with self._lock:
            self._expiry = None if seconds is None else time.monotonic() + seconds
            return not self.closed

    def wake(self) -> None:
        self.post(lambda: None)

    def close(self) -> None:
        """Stop, and free the executors. It takes no lock, so a finalizer may call it."""
        self.closed = True
        self._events.put((lambda: None, ()))

    def join(self) -> None:
        """Wait until a closed run has freed its executors."""
        self._thread.join(5)
        for stage, executor in self._scheduler.dispatcher.executors.items():
            executor.join(CLOSING if stage.builds else 1)

    # For executors and routers.

    def post(self, function: Callable[..., None], *args: Any) -> None:
        if not self.closed:
            self._events.put((function, args))

    def on_consumers_thread(self, function: Callable[[], Any]) -> Future[Any]:
        self._consumers_calls.append((function, future := Future[Any]()))
        self._lock.notify_all()
        return future

    def finished(self, task: Task, handle: Handle, report: Report) -> None:
        self._scheduler.dispatcher.finished(task, handle, report)

    def died(self, task: Task, running: bool, at: Position | None) -> None:
        self._scheduler.handle(self._scheduler.dispatcher.died, task, running, at)

    def _for_router(self, title: str, function: Callable[[], Any]) -> Future[Any]:
        def returned() -> None:
            self._scheduler.background_calls -= 1

        self._scheduler.background_calls += 1
        future = self._helper.submit(title, function)
        future.add_done_callback(lambda _: self.post(returned))
        return future

    # For observers.

    @property
    def ready_rows(self) -> int:
        return self._scheduler.ready_rows

    def snapshot(self) -> watch.Snapshot:
        with self._lock:
            scheduler, dispatcher = self._scheduler, self._scheduler.dispatcher
            stages = [
                watch.StageSnapshot(executor.replicas, executor.cores, dispatcher.backlog(stage))
                for stage, executor in dispatcher.executors.items()
            ]
            ready = len(scheduler.ready), scheduler.ready_rows, scheduler.ready_bytes
            return watch.Snapshot(*ready, scheduler.held_bytes, dispatcher.budget, scheduler.prefetch, stages)

    def tune(self, prefetch: int, replicas: Mapping[int, int]) -> None:
        self._scheduler.prefetch = prefetch
        for index, count in replicas.items():
            self._scheduler.dispatcher.executors[self.plan.stages[index]].resize(count)

    def _observers(self) -> list[watch.Observer]:
        return list(watch.observers) if self._observed else []

    def _announce_release(self, stages: Iterable[Stage]) -> None:
        if any(stage.remote for stage in stages):
            for observer in self._observers():
                observer.releasing_workers()

    def _task_done(self, task: Task) -> None:
        for observer in self._observers():
            replicas = self._scheduler.dispatcher.executors[task.stage].replicas
            observer.task_done(self, self.plan.stages.index(task.stage), replicas, task.report)

    # On the run's own thread.

    def _loop(self) -> None:
        next_tick = 0.0
        try:
            while not self.closed:
                next_tick = self._turn(next_tick)
        finally:
            self._shut_down()

    def _turn(self, next_tick: float) -> float:
        events, scheduler = [], self._scheduler
        with contextlib.suppress(queue.Empty):
            events.append(self._events.get(timeout=max(0.0, next_tick - time.monotonic())))
            while not self._events.empty() and len(events) < _EVENTS_PER_TURN:
                events.append(self._events.get())
        with self._lock:
            for function, args in events:
                scheduler.handle(function, *args)
            if time.monotonic() >= next_tick:
                next_tick = time.monotonic() + _TICK
                scheduler.handle(self._tick)
            if not self.closed:
                scheduler.profiled = self._observed and bool(watch.observers)
                scheduler.handle(scheduler.pump)
                scheduler.handle(self._on_ready, scheduler.ready)
            if scheduler.ready:
                self._lock.notify_all()
        return next_tick

    def _tick(self) -> None:
        now, scheduler = time.monotonic(), self._scheduler
        self.closed |= self._expiry is not None and now > self._expiry
        for executor in scheduler.dispatcher.executors.values():
            executor.tick()
        for observer in self._observers():
            observer.ticked(self, self.snapshot())
        if self._stall is not None and not scheduler.ready:
            if not scheduler.dispatcher.unfinished:
                for router in scheduler.routing.routers:
                    router.stalled(now - self._stall.began)
            self._stall.check(now, lambda waited: f"No batch for {waited:.0f} s{self._cause_of_stall()}".rstrip())

    def _cause_of_stall(self) -> str:
        dispatcher = self._scheduler.dispatcher
        if busy := [one for executor in dispatcher.executors.values() for one in executor.activity()]:
            slowest = max(busy, key=lambda one: one.seconds)
            row = f" on {self.plan.row_name(slowest.tag)}" if slowest.tag else ""
            return f": waiting for {self.plan.step_name(slowest.node, slowest.step)}{row}, which is at\n{slowest.stack}"
        if (helping := self._helper.activity()) is not None:
            return f": waiting for {helping[0]}, which is at\n{helping[1]}"
        if (stage := next((stage for stage, tasks in dispatcher.queues.items() if tasks), None)) is None:
            return ". No op runs."
        starting = " Its workers are waiting for their resources, or loading." * (stage.resources is not None)
        return f". No worker is ready for {stage.title}.{starting}"

    def _shut_down(self) -> None:
        self._announce_release(self.plan.stages)
        with self._lock:
            self.closed = self._scheduler.routing.closed = True
            self._lock.notify_all()
            for observer in self._observers():
                observer.closed(self, self.snapshot())
            self._scheduler.close()
            self._helper.close()
            self._events = queue.SimpleQueue()
            watch.runs.discard(self)


@atexit.register
def _close_all() -> None:
    watch.close_runs()
    join_threads(2)
