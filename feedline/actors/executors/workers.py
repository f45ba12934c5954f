"""What the executors with worker processes share: keeping up a stage's replicas, and noticing when one fails."""

import collections
import logging
import sys
import time
from collections.abc import Hashable, Sequence
from concurrent.futures import Future
from typing import Any, Generic, TypeVar

from feedline.actors.executors.base import DEPTH, Listener, do_without_workers
from feedline.actors.job import Handle, Lost, Position, Report
from feedline.actors.plan.placement import Stage
from feedline.actors.runner import Activity
from feedline.actors.scheduler.tickets import Task
from feedline.common.errors import OpError

log = logging.getLogger("feedline")

_OVERDUE = 0.5  # seconds after which a worker with a task is asked how it is doing
_START_TIMEOUTS = 8  # node timeouts that a stage waits for its first worker, which may import much


class WorkerDied(Exception):
    pass


def _show_printed(report: Report) -> None:
    for stream, text in zip((sys.stdout, sys.stderr), report.printed):
        if text:
            stream.write(text)


class Replica:
    """A stage's op actor in one worker. A subclass reaches that worker; the attributes here are the executor's.

    No method blocks.
    """

    started: Future[Any]  # done once it can take tasks
    pid = 0

    def __init__(self, place: Hashable) -> None:
        self.place = place
        self.ready = self.leaving = False
        self.tasks: dict[Task, Future[Any]] = {}  # in the order in which it runs them
        self.heard = 0.0  # when it last answered, or got a task while it had none
        self.probe: tuple[float, Future[Any]] | None = None  # when it was asked for its activity
        self.activity: list[Activity] = []

    @property
    def dead(self) -> bool:
        raise NotImplementedError

    def submit(self, task: Task) -> Future[Any]:
        """If the task has `deaths`, the worker notes each row before it touches it."""
        raise NotImplementedError

    def ask_activity(self) -> Future[Any]:
        raise NotImplementedError

    def confirm_start(self) -> Report:
        """Once `started` is done: how building its models went. Raises `WorkerDied` or `OpError`."""
        return self.started.result()

    def outcome(self, task: Task) -> tuple[Handle, Report]:
        """Once the task's future is done. Raises `WorkerDied`, `Lost` or `OpError`."""
        return self.tasks[task].result()

    def read_activity(self, answer: Any) -> list[Activity]:
        return answer

    def last_position(self, task: Task) -> Position | None:
        """After its death: the last row that it noted."""
        raise NotImplementedError

    def kill(self) -> None:
        raise NotImplementedError

    def release(self) -> None:
        """The stage is done with it, dead or alive."""
        raise NotImplementedError


ReplicaT = TypeVar("ReplicaT", bound=Replica)


class WorkerExecutor(Generic[ReplicaT]):
    """Keeps a replica in each of the `places` that a subclass wants. Only the scheduler's thread uses it.

    A replica gets up to `DEPTH` tasks, the least loaded one first. When it dies or stops answering, its tasks go back
    to the scheduler and another takes its place. The last one that works stays until its successor is ready.

    A stage with resources of its own has no deadline for its start: it may wait for a GPU, and then hold the GIL for
    minutes while it loads a model. Each attempt may cost that much, so it makes few.
    """

    most_failed_starts = 12  # in a row, beyond one for each replica

    def __init__(self, stage: Stage, listener: Listener) -> None:
        self._stage, self._listener, self._wanted = stage, listener, stage.replicas
        self._replicas: dict[ReplicaT, None] = {}
        self._by_load: list[dict[ReplicaT, None]] = [{} for _ in range(DEPTH)]  # those that have room
        self.replicas = self._failed_starts = 0
        self._empty_since = time.monotonic()
        self._has_worked = self._closed = False
        if stage.resources is not None:
            self.most_failed_starts = 1

    def places(self) -> Sequence[Hashable]:
        """Where there should be replicas now. A place that comes twice gets two."""
        raise NotImplementedError

    def start_replica(self, place: Any) -> ReplicaT | None:
        """None if that cannot be done yet."""
        raise NotImplementedError

    def froze(self, replica: ReplicaT) -> None:
        """A replica has stopped answering, or has never begun to."""
        self._lose(replica)

    def heard_from(self, replica: ReplicaT, patience: float) -> None:
        """A replica whose task is overdue has answered with its activity."""

    @property
    def task_seconds(self) -> float:
        return 0.1

    def resize(self, replicas: int) -> None:
        self._wanted = replicas

    def _local_count(self, cores: int) -> int:
        """On one machine. User code may wait for I/O, so more processes than cores can help it."""
        return min(self._wanted or cores, cores * (4 if self._stage.user_code else 1))

    # Replicas come and go.

    def _match_places(self) -> None:
        if self._closed or (self._stage.ordered and self.replicas):  # an ordered stage keeps its one replica
            return
        missing, surplus = collections.Counter(self.places()), []
        for replica in sorted(self._replicas, key=lambda replica: not replica.ready):
            if not replica.leaving:
                missing[replica.place] -= 1
                if missing[replica.place] < 0:
                    surplus.append(replica)
        if not any(replica.ready and not replica.leaving and replica not in surplus for replica in self._replicas):
            surplus = [replica for replica in surplus if not replica.ready]
        for replica in surplus:
            replica.leaving = True
            self._file(replica)
        for replica in filter(None, map(self.start_replica, missing.elements())):
            self._replicas[replica] = None
            replica.started.add_done_callback(lambda _, one=replica: self._listener.post(self._started, one))  # type: ignore[misc]

    def _started(self, replica: ReplicaT) -> None:
        if replica not in self._replicas:
            return
        try:
            report = replica.confirm_start()
        except WorkerDied as death:
            self._failed_starts += 1
            if self._failed_starts > self.most_failed_starts + len(self._replicas):
                hint = " Does its model crash while it is built, or is memory short?" * self._stage.builds
                self.give_up(WorkerDied(f"{death}{hint}"))
            return self._lose(replica)
        _show_printed(report)
        if report.error is not None:
            raise self._listener.plan.error(report.error)
        replica.ready, self._has_worked, self._failed_starts = True, True, 0
        self.replicas += 1
        self._file(replica)
        if self._stage.ordered:
            for other in [other for other in self._replicas if other is not replica]:
                self._dismiss(other)

    def give_up(self, cause: BaseException) -> None:
        do_without_workers(self._stage, cause, self._has_worked)
        self.close()

    def _file(self, replica: ReplicaT) -> None:
        for replicas in self._by_load:
            replicas.pop(replica, None)
        if replica.leaving and not replica.tasks:
            self._dismiss(replica)
        elif replica.ready and not replica.leaving and len(replica.tasks) < DEPTH:
            self._by_load[len(replica.tasks)][replica] = None

    def _dismiss(self, replica: ReplicaT) -> None:
        del self._replicas[replica]
        for replicas in self._by_load:
            replicas.pop(replica, None)
        self.replicas -= replica.ready
        if replica.ready and not self.replicas:
            self._empty_since = time.monotonic()
        replica.release()

    def _lose(self, replica: ReplicaT) -> None:
        """Replace a worker, and hand its tasks back."""
        if replica not in self._replicas:
            return
        tasks, replica.tasks = list(replica.tasks), {}
        if tasks:
            log.warning("Worker %d died or froze. Its rows are made again elsewhere.", replica.pid)
        replica.kill()
        self._dismiss(replica)
        for index, task in enumerate(tasks):
            self._listener.died(task, index == 0, replica.last_position(task) if task.deaths and not index else None)
        self._match_places()
        if replica.ready and self._stage.stateful:
            raise Lost(f"the worker of {self._stage.title} died")

    # Tasks.

    def has_room(self) -> bool:
        return any(self._by_load)

    def submit(self, task: Task) -> None:
        replica = next(iter(next(replicas for replicas in self._by_load if replicas)))
        if not replica.tasks:
            replica.heard = time.monotonic()
        replica.tasks[task] = future = replica.submit(task)
        self._file(replica)
        future.add_done_callback(lambda _: self._listener.post(self._returned, replica, task))

    def _returned(self, replica: ReplicaT, task: Task) -> None:
        if replica not in self._replicas:
            return
        try:
            outcome: tuple[Handle, Report] | Exception = replica.outcome(task)
        except WorkerDied:
            return self._lose(replica)
        except (Lost, OpError) as error:
            outcome = error
        del replica.tasks[task]
        replica.heard, replica.activity = time.monotonic(), []
        self._file(replica)
        if isinstance(outcome, tuple):
            _show_printed(outcome[1])
            self._listener.finished(task, *outcome)
        elif not task.ticket.dropped:
            raise outcome

    # Watching.

    def tick(self) -> None:
        now, timeout = time.monotonic(), self._listener.plan.settings.node_timeout
        for replica in list(self._replicas):
            if replica.ready and replica.dead:
                self._lose(replica)
            elif replica.tasks and now - replica.heard > _OVERDUE + 2 * (self.task_seconds - 0.1):
                self._check_on(replica, now, timeout * 2 ** next(iter(replica.tasks)).deaths)
        if not self.replicas and self._stage.resources is None and now - self._empty_since > _START_TIMEOUTS * timeout:
            self._empty_since = now
            for replica in list(self._replicas):
                self.froze(replica)
        self._match_places()

    def _check_on(self, replica: ReplicaT, now: float, patience: float) -> None:
        """A frozen process or node gives no error, so one that stops answering is given up on."""
        if replica.probe is None:
            replica.probe = now, replica.ask_activity()
        elif (answer := replica.probe[1]).done():
            replica.probe, replica.heard = None, now
            if answer.exception() is None:  # a death also fails the task itself
                replica.activity = replica.read_activity(answer.result())
                self.heard_from(replica, patience)
        elif now - max(replica.probe[0], replica.heard) > patience:
            self.froze(replica)

    def activity(self) -> list[Activity]:
        return [one for replica in self._replicas for one in replica.activity]

    def close(self) -> None:
        self._closed = True
        for replica in list(self._replicas):
            self._dismiss(replica)

    def join(self, timeout: float) -> None:
        pass
