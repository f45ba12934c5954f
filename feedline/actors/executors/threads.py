"""What the scheduler asks of a host, and the host that is the user's own process."""

import queue
import threading
import time
import weakref
from collections.abc import Callable
from typing import Any, Protocol

from feedline.actors.job import Call, Lost, Receipt, Stored
from feedline.actors.plan.placement import Stage
from feedline.actors.runner import Activity, Runner
from feedline.actors.scheduler.tickets import Task, handles
from feedline.blocks.block import Block
from feedline.common.errors import OpError
from feedline.common.settings import Settings, usable_cores
from feedline.ops.base import View
from feedline.ops.context import Cancelled

DEPTH = 2  # tasks per replica: one running, and one queued so that it never waits for the scheduler
_threads: "weakref.WeakSet[threading.Thread]" = weakref.WeakSet()


class Foreman(Protocol):
    """The scheduler, as a crew sees it. `post` may be called from any thread, the rest only from posted functions."""

    settings: Settings

    def post(self, function: Callable[..., None], *args: Any) -> None: ...
    def finished(self, task: Task, handle: Any, receipt: Receipt) -> None: ...
    def died(self, task: Task, blamed: bool, at: Any) -> None: ...
    def failed(self, error: Exception) -> None: ...


class Crew(Protocol):
    """The replicas of one stage."""

    @property
    def replicas(self) -> int:
        """How many can work now."""

    @property
    def task_seconds(self) -> float:
        """How much work makes a call worth its cost."""

    def has_room(self) -> bool: ...
    def submit(self, task: Task, call: Call) -> None: ...
    def resize(self, replicas: int) -> None: ...
    def tick(self) -> None: ...
    def activity(self) -> list[Activity]: ...
    def close(self) -> None: ...


def fetch(held: list[Any], timeout: float) -> list[Block]:
    """The blocks behind some handles. Raises `Lost`."""
    if not any(isinstance(handle, Stored) for handle in held):
        return held
    from feedline.actors.executors.ray import objects as store

    return store.fetch(held, timeout)


def join_threads(seconds: float) -> None:
    """Wait for the threads of closed crews. One that leaves a kernel while Python finalizes aborts the process."""
    deadline = time.monotonic() + seconds
    for thread in [thread for thread in list(_threads) if thread.is_alive()]:
        thread.join(max(0.0, deadline - time.monotonic()))


class ThreadCrew:
    """Threads of the user's process. They are daemons, so that user code that never returns cannot block exit."""

    task_seconds = 0.02

    def __init__(self, stage: Stage, foreman: Foreman) -> None:
        self._stage, self._foreman = stage, foreman
        self._runner = Runner({op.id: op for op in stage.ops if not isinstance(op, View)})
        self._queue: queue.SimpleQueue[tuple[Task, Call, list[Any]] | None] = queue.SimpleQueue()
        self.replicas = self._load = 0
        self.worked = 0.0
        self.resize(stage.replicas or usable_cores())

    def resize(self, replicas: int) -> None:
        replicas = replicas if self._stage.user_code else min(replicas, usable_cores())
        for _ in range(replicas - self.replicas):
            _threads.add(thread := threading.Thread(target=self._work, name="feedline-op", daemon=True))
            thread.start()
        for _ in range(self.replicas - replicas):
            self._queue.put(None)
        self.replicas = replicas

    def has_room(self) -> bool:
        return self._load < DEPTH * self.replicas

    def submit(self, task: Task, call: Call) -> None:
        self._load += 1
        self._queue.put((task, call, handles(task.inputs)))

    def _work(self) -> None:
        while (item := self._queue.get()) is not None:
            self._foreman.post(self._done, item[0], self._attempt(*item))
            del item

    def _attempt(self, task: Task, call: Call, inputs: list[Any]) -> tuple[Block, Receipt] | Exception | None:
        try:
            if not task.ticket.dropped:
                return self._runner.run(call, fetch(inputs, self._foreman.settings.node_timeout))
        except Cancelled:
            pass
        except Lost as lost:
            return lost
        except BaseException as cause:  # such as SystemExit from user code
            error = OpError(f"{task.op.title} failed: {cause!r}")
            error.__cause__ = cause
            return error
        return None

    def _done(self, task: Task, result: tuple[Block, Receipt] | Exception | None) -> None:
        self._load -= 1
        if isinstance(result, tuple):
            self.worked += result[1].seconds
            self._foreman.finished(task, *result)
        elif result is not None and not task.ticket.dropped:
            self._foreman.failed(result)

    def tick(self) -> None:
        pass

    def activity(self) -> list[Activity]:
        return self._runner.activity()

    def close(self) -> None:
        self._runner.cancel()
        self.resize(0)
