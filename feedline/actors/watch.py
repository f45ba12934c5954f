"""Where observers, such as the profiler, attach to runs."""

import os
import time
import weakref
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from feedline.ops.meter import Meter, Span

if TYPE_CHECKING:
    from feedline.actors.scheduler import Run
    from feedline.actors.ticket import Task

_REPORT_EVERY = 0.02  # seconds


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


observers: list[Observer] = []
runs: "weakref.WeakSet[Run]" = weakref.WeakSet()
os.register_at_fork(after_in_child=observers.clear)  # their threads stay behind, and may hold their locks


def consuming(run: "Run", rows: Iterator[list[Any]], meter: Meter, waited: float) -> Iterator[list[Any]]:
    """A parcel's rows, reported as they are taken: a slow trainer may spend minutes on one parcel."""
    taken, due = 0, 0.0
    while True:
        meter.detailed = bool(observers)
        if meter.detailed:
            row = meter.next_row(rows)
            taken += row is not None
            if row is None or time.perf_counter() > due:
                spans = meter.drain()
                for observer in list(observers):
                    observer.consumed(run, taken, waited, spans)
                taken, waited, due = 0, 0.0, time.perf_counter() + _REPORT_EVERY
        else:
            row, waited = next(rows, None), 0.0
        if row is None:
            return
        yield row
        del row
