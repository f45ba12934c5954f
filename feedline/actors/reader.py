"""Reads a pipeline's rows, epoch after epoch, and knows the state after any of them."""

import dataclasses
import time
import weakref
from collections.abc import Callable, Iterator
from typing import Any

from feedline.actors import state
from feedline.actors.assembler import Assembler, Failed
from feedline.actors.executors.threads import fetch
from feedline.actors.job import Lost
from feedline.actors.plan.planner import Plan
from feedline.actors.scheduler import watch
from feedline.actors.scheduler.run import Run
from feedline.actors.scheduler.scheduler import Parcel
from feedline.common.errors import BadRow
from feedline.common.settings import Settings
from feedline.ops.base import ENDLESS, Lap, Op, Setup
from feedline.ops.meter import Meter, Span

_REPORT_EVERY = 0.02  # seconds


def make_setup(seed: int, settings: Settings) -> Setup:
    def count_part(part: Op, lap: Lap) -> int:
        return count(Plan.for_counting(part, setup), lap)

    setup = Setup(seed, dataclasses.replace(settings), count_part)
    return setup


def count(plan: Plan, lap: Lap) -> int:
    """The rows of one lap of a plan made for counting, or `ENDLESS`."""
    if not plan.spools:
        return min(plan.root.size(lap, ENDLESS).known, ENDLESS)
    run = Run(plan, lap, 0, lap.epoch)
    try:
        return run.take().start
    finally:
        run.close()


class Reader:
    """The consumer's side of a run. `epoch` and `position` are those of the next row.

    After a failure or `close`, reading again starts a new run from the same row.
    """

    def __init__(self, make_plan: Callable[[int], Plan], seed: int, epoch: int, position: int = 0) -> None:
        self._make_plan = make_plan
        self.plan = make_plan(seed)
        self.assembler = Assembler(self.plan.visible, self.plan.finishes)
        self.epoch, self.position = epoch, position
        self.last_epoch = epoch  # the run may work ahead to the end of this one
        self.run: Run | None = None
        self.report: Callable[[Run, int, float, list[Span]], None] = tell_observers  # as rows are taken
        self._rows: Iterator[list[Any]] = iter(())
        self._saved: dict[str, Any] | None = None  # where the next run starts, if the plan is used up
        self._resumed = position > 0
        self._bad_rows: dict[Any, BadRow] = {}

    def load(self, saved: dict[str, Any]) -> None:
        at = state.read(saved)
        plan = self._make_plan(at.seed)
        state.restore(plan, saved)
        self.close()
        self.plan, self._saved = plan, None
        self.epoch = self.last_epoch = at.epoch
        self.position, self._resumed = at.position, at.position > 0

    def state(self) -> dict[str, Any]:
        """The state after the last row that `next_row` returned."""
        if self._saved is not None:
            return self._saved
        if self.run is not None:
            at = self.run.commit(self.epoch, self.position)
        else:
            at = self.epoch, self.position, self.position and self.plan.root.mark(Lap(self.epoch), self.position)
        return state.save(self.plan, state.Position(self.plan.setup.seed, at[0], at[1], at[2] or None))

    @property
    def bad_rows(self) -> list[BadRow]:
        found = self._bad_rows | (self.run.issuer.bad_rows if self.run else {})
        return [row for row in found.values() if row.epoch < self.epoch + (self.position > 0)]

    def start(self) -> Run:
        """Start working ahead, if that has not happened yet."""
        if self.run is None:
            if self._saved is not None:
                self.plan = self._make_plan(self.plan.setup.seed)
                state.restore(self.plan, self._saved)
                self._saved = None
            self.run = Run(self.plan, Lap(self.epoch), self.position, max(self.epoch, self.last_epoch))
            self._finalizer = weakref.finalize(self, self.run.close)
        if self.run.issuer.last_epoch < (last := max(self.epoch, self.last_epoch)):
            self.run.allow(last)
        return self.run

    def close(self) -> None:
        if self.run is not None:
            self._bad_rows |= self.run.issuer.bad_rows
            saved = self.state()
            self._finalizer()
            self.run.join()
            self.run, self._rows, self._saved = None, iter(()), saved

    def next_row(self) -> list[Any] | None:
        """The next row, or None once at the end of each epoch."""
        try:
            while (row := next(self._rows, None)) is None:
                if not self._open_parcel():
                    return None
        except Failed as failed:
            error = self.plan.error(failed.fault)
            self.close()
            raise error from error.__cause__
        except BaseException:
            self.close()
            raise
        self.position += 1
        return row

    def _open_parcel(self) -> bool:
        """Returns False at the end of an epoch."""
        run = self.start()
        run.commit(self.epoch, self.position)
        began = time.perf_counter()
        parcel = run.take()
        # A state saved after an epoch's last row resumes at the next epoch, even if the end was not yet known.
        quietly, self._resumed = self._resumed, False
        if not parcel.count:
            self.epoch, self.position = parcel.epoch + 1, 0
            return quietly
        try:
            self._rows = self._unpack(run, parcel, began)
        except Lost as lost:
            run.redo(parcel.epoch, parcel.start, lost)
        return True

    def _unpack(self, run: Run, parcel: Parcel, began: float) -> Iterator[list[Any]]:
        """A parcel's rows. Raises `Lost`."""
        blocks = fetch(parcel.handles, self.plan.settings.node_timeout)
        return _assembled(run, self.assembler, parcel, blocks, time.perf_counter() - began, self.report)


def tell_observers(run: Run, rows: int, waited: float, spans: list[Span]) -> None:
    for observer in list(watch.observers):
        observer.consumed(run, rows, waited, spans)


def _assembled(
    run: Run, assembler: Assembler, parcel: Parcel, blocks: list[Any], waited: float, report: Callable[..., None]
) -> Iterator[list[Any]]:
    """A parcel's rows, reported as they are taken: a slow trainer may spend minutes on one parcel."""
    assert parcel.job is not None
    meter, taken, due = Meter(), 0, 0.0
    rows = assembler.rows(parcel.job, blocks, meter)
    while True:
        meter.detailed = bool(watch.observers)
        if meter.detailed:
            row = meter.next_row(rows)
            taken += row is not None
            if row is None or time.perf_counter() > due:
                report(run, taken, waited, meter.drain())
                taken, waited, due = 0, 0.0, time.perf_counter() + _REPORT_EVERY
        else:
            row, waited = next(rows, None), 0.0
        if row is None:
            return
        yield row
        del row
