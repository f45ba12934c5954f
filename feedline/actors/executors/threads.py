"""The executor whose replicas are threads of the trainer's process."""

import logging
import queue
import threading
import time
import weakref
from collections.abc import Callable

from feedline.actors.executors.base import DEPTH, Listener
from feedline.actors.job import Handle, Lost, Report, fetch
from feedline.actors.plan.placement import Stage
from feedline.actors.runner import Activity, Runner
from feedline.actors.scheduler.tickets import Task, handles
from feedline.blocks.block import Block
from feedline.common.errors import OpError
from feedline.common.limits import usable_cores
from feedline.ops.context import Cancelled

log = logging.getLogger("feedline")

_threads: "weakref.WeakSet[threading.Thread]" = weakref.WeakSet()


def join_threads(seconds: float, threads: "list[threading.Thread] | None" = None) -> None:
    """Wait for the threads of closed executors. One that leaves a kernel while Python finalizes aborts the process."""
    deadline = time.monotonic() + seconds
    for thread in list(_threads) if threads is None else threads:
        if thread.is_alive() and thread is not threading.current_thread():
            thread.join(max(0.0, deadline - time.monotonic()))


class ThreadExecutor:
    """Its threads are daemons, so that user code that never returns cannot block exit. The last to end tidies up."""

    task_seconds = 0.02

    def __init__(self, stage: Stage, listener: Listener) -> None:
        self._stage, self._listener, plan = stage, listener, listener.plan
        self._runner = Runner(stage.computing, plan.seed, plan.settings)
        self._queue: queue.SimpleQueue[tuple[Task, list[Handle]] | None] = queue.SimpleQueue()
        self._threads: list[threading.Thread] = []  # those that have not ended
        self._lock = threading.Lock()
        self._load = self.replicas = 0
        self.cores = usable_cores()
        self.resize(stage.replicas or self.cores)

    def resize(self, replicas: int) -> None:
        """With 0, the tasks that it has are finished and the kernels are closed."""
        replicas = replicas if self._stage.user_code else min(replicas, self.cores)
        for _ in range(replicas - self.replicas):
            _threads.add(thread := threading.Thread(target=self._work, name="feedline-op", daemon=True))
            with self._lock:
                self._threads.append(thread)
            thread.start()
        for _ in range(self.replicas - replicas):
            self._queue.put(None)
        self.replicas = replicas

    @property
    def is_idle(self) -> bool:
        return not self._load

    def has_room(self) -> bool:
        return self._load < DEPTH * self.replicas

    def submit(self, task: Task) -> None:
        self._load += 1
        self._queue.put((task, handles(task.inputs)))

    def _work(self) -> None:
        while (item := self._queue.get()) is not None:
            self._listener.post(self._done, item[0], self._attempt(*item))
            del item
        self._tidy(self._runner.leave_thread)
        with self._lock:
            if len(self._threads) == 1:
                self._tidy(self._runner.close)
            self._threads.remove(threading.current_thread())

    def _tidy(self, close: Callable[[], None]) -> None:
        try:
            close()
        except Exception:
            log.exception("%s failed to close.", self._stage.title)

    def _attempt(self, task: Task, inputs: list[Handle]) -> tuple[Block, Report] | Exception | None:
        try:
            if not task.ticket.dropped:
                blocks = fetch(inputs, self._listener.plan.settings.node_timeout)
                return self._runner.run(task.job, blocks, task.profiled)
        except Cancelled:
            pass
        except Lost as lost:
            return lost
        except BaseException as cause:  # such as SystemExit from user code
            error = OpError(f"{task.node.op.title} failed: {cause!r}")
            error.__cause__ = cause
            return error
        return None

    def _done(self, task: Task, result: tuple[Block, Report] | Exception | None) -> None:
        self._load -= 1
        if isinstance(result, tuple):
            self._listener.finished(task, *result)
        elif result is not None and not task.ticket.dropped:
            raise result

    def tick(self) -> None:
        pass

    def activity(self) -> list[Activity]:
        return self._runner.activity()

    def close(self) -> None:
        self._runner.cancel()
        self.resize(0)

    def join(self, timeout: float) -> None:
        if self._stage.holds_resources:
            join_threads(timeout, list(self._threads))
