"""What the scheduler and an executor ask of each other."""

from collections.abc import Callable
from concurrent.futures import Future
from typing import Any, Protocol

from feedline.actors.job import Handle, Report
from feedline.actors.plan.plan import Plan
from feedline.actors.runner import Activity
from feedline.actors.scheduler.tickets import Task

DEPTH = 2  # tasks per replica: one running, and one queued so that it never waits for the scheduler


class Listener(Protocol):
    """The run, as an executor sees it. Any thread may call `post` and `in_background`; only posted code the rest."""

    plan: Plan

    def post(self, function: Callable[..., None], *args: Any) -> None:
        """Call a function on the scheduler's thread. `Lost` from it restarts the run, and any other error ends it."""

    def in_background(self, title: str, function: Callable[[], Any]) -> Future[Any]:
        """Call a function that may block or run user code, on the run's helper thread."""

    def finished(self, task: Task, handle: Handle, report: Report) -> None: ...

    def died(self, task: Task, running: bool, at: tuple[int, str, Any] | None) -> None:
        """A task's worker is gone. If it was `running` the task, `at` may have the node, step and row's tag."""


class Executor(Protocol):
    """The replicas of one stage. It runs tasks and says how they ended; it neither orders nor retries them.

    All but `join` are called on the scheduler's thread, and must not block.
    """

    @property
    def replicas(self) -> int:
        """How many can work now."""

    @property
    def cores(self) -> int:
        """How many cores its replicas can have."""

    @property
    def task_seconds(self) -> float:
        """How much work makes a task worth the cost of sending it."""

    def has_room(self) -> bool: ...

    def submit(self, task: Task) -> None: ...

    def resize(self, replicas: int) -> None: ...

    def tick(self) -> None:
        """Called a few times a second, to look after the workers."""

    def activity(self) -> list[Activity]: ...

    def close(self) -> None: ...

    def join(self, timeout: float) -> None:
        """After `close`: wait until the kernels in this process are closed, unless a task is stuck."""
