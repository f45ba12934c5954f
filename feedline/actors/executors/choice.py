"""Choosing a stage's executor, and bridging the time that its workers take to start."""

import time
from typing import Any

from feedline.actors.executors import capacity
from feedline.actors.executors.base import Executor, Listener, do_without_workers
from feedline.actors.executors.ray import cluster
from feedline.actors.executors.threads import ThreadExecutor
from feedline.actors.plan.placement import Stage
from feedline.actors.runner import Activity
from feedline.actors.scheduler.tickets import Task
from feedline.common.errors import OpError

_HEAD_START = 2.0  # seconds


class Executors:
    """Makes the executors of one run, on the thread that starts the run or an epoch of it."""

    def __init__(self, listener: Listener) -> None:
        self._listener = listener
        self._in_use: set[Any] = set()  # the Ray workers that this run's stages have

    def __call__(self, stage: Stage) -> Executor:
        if not stage.remote:
            if stage.resources is not None:
                capacity.local_variables(self._listener.plan.stages, stage)  # only to refuse what this machine lacks
            return ThreadExecutor(stage, self._listener)
        try:
            workers = self._with_workers(stage)
        except (OpError, OSError) as error:
            do_without_workers(stage, error)
            return ThreadExecutor(stage, self._listener)
        if stage.warm_start:
            return WarmStart(ThreadExecutor(stage, self._listener), workers, 0 if stage.on_ray else _HEAD_START)
        self._listener.post(workers.tick)
        return workers

    def _with_workers(self, stage: Stage) -> Executor:
        """The imports wait until now, since they load Arrow or Ray."""
        if not stage.on_ray:
            from feedline.actors.executors.processes.dedicated import DedicatedProcesses
            from feedline.actors.executors.processes.executor import ProcessExecutor

            return (ProcessExecutor if stage.resources is None else DedicatedProcesses)(stage, self._listener)
        cluster.start(self._listener.plan.settings)
        from feedline.actors.executors.ray.dedicated import DedicatedActors
        from feedline.actors.executors.ray.executor import RayExecutor

        return (RayExecutor if stage.resources is None else DedicatedActors)(stage, self._listener, self._in_use)


class WarmStart:
    """Runs a stage on threads until its first worker is ready.

    Starting local workers takes CPU from those threads, so it waits until there are batches in hand to cover that:
    until the threads have run out of work, or for `head_start` seconds. The workers start at their first tick.
    """

    def __init__(self, threads: ThreadExecutor, workers: Executor, head_start: float) -> None:
        self.threads, self.workers = threads, workers
        self._due, self._has_had_tasks = time.monotonic() + head_start, False

    @property
    def _current(self) -> Executor:
        if self.threads.replicas and self.workers.replicas:
            self.threads.resize(0)
        return self.threads if self.threads.replicas else self.workers

    @property
    def replicas(self) -> int:
        return self._current.replicas

    @property
    def cores(self) -> int:
        return self._current.cores

    @property
    def task_seconds(self) -> float:
        return self._current.task_seconds

    def has_room(self) -> bool:
        return self._current.has_room()

    def submit(self, task: Task) -> None:
        self._has_had_tasks = True
        self._current.submit(task)

    def resize(self, replicas: int) -> None:
        self.workers.resize(replicas)

    def tick(self) -> None:
        if self._has_had_tasks and self.threads.is_idle:
            self._due = 0.0
        if time.monotonic() >= self._due:
            self.workers.tick()

    def activity(self) -> list[Activity]:
        return self.threads.activity() + self.workers.activity()

    def close(self) -> None:
        self.threads.close()
        self.workers.close()

    def join(self, timeout: float) -> None:
        self.threads.join(timeout)
        self.workers.join(timeout)
