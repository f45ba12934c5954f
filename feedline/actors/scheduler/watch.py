"""Where observers, such as the profiler, attach to runs."""

import os
import weakref
from typing import TYPE_CHECKING

from feedline.ops.meter import Span

if TYPE_CHECKING:
    from feedline.actors.scheduler.run import Run
    from feedline.actors.scheduler.tickets import Task


class Observer:
    """Sees every run while it is in `observers`. The first three calls come on the run's own thread."""

    def ticked(self, run: "Run") -> None:
        """A few times a second, and once before the first ticket. The run's state may be read and tuned here."""

    def task_done(self, run: "Run", task: "Task") -> None:
        """`task.receipt` holds the spans."""

    def closed(self, run: "Run") -> None:
        """The run has ended."""

    def consumed(self, run: "Run", rows: int, waited: float, spans: list[Span]) -> None:
        """The consumer has taken some rows, after waiting `waited` seconds for them. Called on its thread."""

    def served(self, name: str, rows: int, waited: float, spans: list[Span]) -> None:
        """As `consumed`, for a rank that reads from the server of this name, and so has no run."""


observers: list[Observer] = []
runs: "weakref.WeakSet[Run]" = weakref.WeakSet()
os.register_at_fork(after_in_child=observers.clear)  # their threads stay behind, and may hold their locks
