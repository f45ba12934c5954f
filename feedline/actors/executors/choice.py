"""Choosing a stage's executor, and bridging the seconds that Ray takes to start."""

from concurrent.futures import Future
from typing import Any

from feedline.actors.executors.base import Executor, Listener
from feedline.actors.executors.ray import cluster
from feedline.actors.executors.threads import ThreadExecutor
from feedline.actors.plan.placement import Stage
from feedline.actors.runner import Activity
from feedline.actors.scheduler.tickets import Task
from feedline.common.settings import usable_cores

# Seconds of work done on threads before Ray is started. Until then its start-up would only delay the first batches.
_PROBATION = 0.6


class Executors:
    """Makes the executors of one run."""

    def __init__(self, listener: Listener) -> None:
        self._listener = listener
        self._in_use: set[object] = set()  # the workers that this run's stages have

    def __call__(self, stage: Stage) -> Executor:
        if not stage.remote:
            return ThreadExecutor(stage, self._listener)
        return Starting(stage, self._listener, self._in_use)


class Starting:
    """A stage that belongs on Ray. Until an actor is ready its tasks wait, or run on threads if the stage may."""

    def __init__(self, stage: Stage, listener: Listener, in_use: set[object]) -> None:
        self._stage, self._listener, self._in_use = stage, listener, in_use
        self._threads = ThreadExecutor(stage, listener) if stage.warm_start else None
        self._workers: Executor | None = None
        self._asked = self._closed = False
        self._wanted = stage.replicas
        self.tick()

    @property
    def _current(self) -> Executor | None:
        workers, threads = self._workers, self._threads
        if workers is not None and threads is not None and threads.replicas and workers.replicas:
            threads.resize(0)
        return threads if threads is not None and threads.replicas else workers

    @property
    def replicas(self) -> int:
        current = self._current
        return (current.replicas if current else 0) or min(self._wanted or usable_cores(), usable_cores())

    @property
    def cores(self) -> int:
        return current.cores if (current := self._current) else usable_cores()

    @property
    def task_seconds(self) -> float:
        return current.task_seconds if (current := self._current) else ThreadExecutor.task_seconds

    def has_room(self) -> bool:
        return (current := self._current) is not None and current.has_room()

    def submit(self, task: Task) -> None:
        current = self._current
        assert current is not None
        current.submit(task)

    def resize(self, replicas: int) -> None:
        self._wanted = replicas
        if self._workers is not None:
            self._workers.resize(replicas)

    def tick(self) -> None:
        if self._workers is not None:
            self._workers.tick()
        elif not self._asked and (self._threads is None or self._threads.worked > _PROBATION or cluster.is_up()):
            self._asked = True
            cluster.start(self._listener.plan.settings).add_done_callback(self._ship)

    def _ship(self, started: Future[None]) -> None:
        """Pickling calls the user's code, so the helper thread does it."""

        def ship() -> Any:
            started.result()
            from feedline.actors.executors.ray.executor import put_stage

            return put_stage(self._stage, self._listener.plan)

        shipped = self._listener.in_background(self._stage.title, ship)
        shipped.add_done_callback(lambda _: self._listener.post(self._start_workers, shipped))

    def _start_workers(self, shipped: Future[Any]) -> None:
        if not self._closed:
            shipment = shipped.result()
            from feedline.actors.executors.ray.executor import RayExecutor

            self._workers = RayExecutor(self._stage, self._listener, shipment, self._in_use, self._wanted)

    def activity(self) -> list[Activity]:
        return [one for executor in (self._threads, self._workers) if executor for one in executor.activity()]

    def close(self) -> None:
        self._closed = True
        for executor in (self._threads, self._workers):
            if executor is not None:
                executor.close()

    def join(self, timeout: float) -> None:
        if self._threads is not None:
            self._threads.join(timeout)
