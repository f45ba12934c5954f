"""What the scheduler and an executor ask of each other."""

from collections.abc import Callable
from concurrent.futures import Future
from typing import Any, Protocol

from feedline.actors.job import Handle, Position, Report
from feedline.actors.plan.placement import Stage
from feedline.actors.plan.plan import Plan
from feedline.actors.runner import Activity
from feedline.actors.scheduler.tickets import Task
from feedline.common.errors import OpError, warn_once

DEPTH = 2  # tasks per replica: one running, and one queued so that it never waits for the scheduler
CLOSING = 10.0  # seconds that a model gets to finish its call and to close, once its run has ended


def do_without_workers(stage: Stage, cause: BaseException, has_worked: bool = False) -> None:
    """No worker starts. That is an error, unless threads can do the stage's work and have not yet handed it over."""
    problem = f"No worker could start for {stage.title}: {cause}"
    if has_worked or not stage.warm_start:
        if isinstance(cause, OpError):
            raise cause
        raise OpError(problem) from cause
    warn_once(f"{problem} It stays on threads of this process.")


class Listener(Protocol):
    """The run, as an executor sees it. Any thread may call `post`, and only posted code the rest."""

    plan: Plan

    def post(self, function: Callable[..., None], *args: Any) -> None:
        """Call a function on the scheduler's thread. `Lost` from it restarts the run, and any other error ends it."""

    def on_consumers_thread(self, function: Callable[[], Any]) -> Future[Any]:
        """Have the consumer call a function when it next asks for a ticket, and so is busy with nothing else."""

    def finished(self, task: Task, handle: Handle, report: Report) -> None: ...

    def died(self, task: Task, running: bool, at: Position | None) -> None:
        """A task's worker is gone. If it was `running` the task, it may have noted where it was `at`."""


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
        """After `close`: wait until kernels that hold resources are closed, unless a task is stuck."""
