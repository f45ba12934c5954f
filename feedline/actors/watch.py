"""Where observers, such as the profiler, attach to runs."""

import weakref
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from feedline.actors.scheduler import Run
    from feedline.actors.ticket import Task
    from feedline.ops.meter import Span


class Observer:
    """Sees every run while it is in `observers`. The first three calls come on the run's own thread."""

    def ticked(self, run: "Run") -> None:
        """A few times a second, and once before the first ticket. The run's state may be read and tuned here."""

    def task_done(self, run: "Run", task: "Task") -> None:
        """`task.receipt` holds the spans."""

    def closed(self, run: "Run") -> None:
        """The run has ended."""

    def consumed(self, run: "Run", rows: int, waited: float, spans: "list[Span]") -> None:
        """The consumer has taken a parcel's rows, after waiting `waited` seconds for it."""


observers: list[Observer] = []
runs: "weakref.WeakSet[Run]" = weakref.WeakSet()
