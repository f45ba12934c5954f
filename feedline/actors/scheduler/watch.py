"""What observers, such as the profiler, may know of runs: events, and a snapshot a few times a second."""

import os
import weakref
from collections.abc import Mapping
from typing import NamedTuple, Protocol

from feedline.actors.job import Report
from feedline.actors.plan.plan import Plan
from feedline.ops.meter import Span


class StageSnapshot(NamedTuple):
    replicas: int
    cores: int  # how many its replicas can have
    backlog: int  # the tasks that wait for a replica


class Snapshot(NamedTuple):
    """A run at one moment. `stages` are in the order of `Plan.stages`."""

    ready_tickets: int
    ready_rows: int
    ready_bytes: int
    held_bytes: int
    budget: int
    prefetch: int
    stages: list[StageSnapshot]


class Observed(Protocol):
    """A run, as an observer sees it."""

    plan: Plan
    closed: bool

    @property
    def ready_rows(self) -> int: ...

    def tune(self, prefetch: int, replicas: Mapping[int, int]) -> None:
        """Within `ticked`: set the prefetch size, and the replicas of some stages by their index."""

    def close(self) -> None: ...

    def join(self) -> None: ...


class Observer:
    """Sees every run that feeds a loader while it is in `observers`.

    Calls with a snapshot or a report come on the run's thread.
    """

    def ticked(self, run: Observed, snapshot: Snapshot) -> None:
        """A few times a second, and once before the first ticket."""

    def task_done(self, run: Observed, stage: int, replicas: int, report: Report) -> None:
        """A task of the stage with this index has finished. The report holds its spans."""

    def releasing_workers(self) -> None:
        """A run is about to let worker processes go, at its end or an epoch's. The run's lock is not held."""

    def closed(self, run: Observed, snapshot: Snapshot) -> None:
        """The run has ended."""

    def consumed(self, run: Observed, rows: int, waited: float, spans: list[Span]) -> None:
        """The trainer has taken some rows, after waiting `waited` seconds for them. Called on its thread."""

    def served(self, name: str, rows: int, waited: float, spans: list[Span]) -> None:
        """As `consumed`, for a rank that reads from the server of this name, and so has no run."""


observers: list[Observer] = []
runs: "weakref.WeakSet[Observed]" = weakref.WeakSet()  # all that are open


def close_runs() -> None:
    closing = list(runs)
    for run in closing:
        run.close()
    for run in closing:
        run.join()


# The threads of both stay behind in the parent, and may have held their locks.
os.register_at_fork(after_in_child=observers.clear)
os.register_at_fork(after_in_child=runs.clear)
