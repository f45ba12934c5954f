"""The consumer's side of a pipeline that runs from this process: it starts runs, takes their tickets and makes rows."""

import copy
import time
import weakref
from collections.abc import Callable, Iterator
from typing import Any, Self

from feedline.actors import resizing
from feedline.actors import state as states
from feedline.actors.assembler import Assembler, Failed, Row
from feedline.actors.counting import PlanRouting
from feedline.actors.job import Lost, fetch
from feedline.actors.plan.plan import Plan
from feedline.actors.scheduler import watch
from feedline.actors.scheduler.run import Run
from feedline.actors.scheduler.scheduler import Place
from feedline.actors.scheduler.tickets import Ticket, handles
from feedline.actors.state import State, StateFormat
from feedline.common.errors import BadRow
from feedline.ops.meter import Meter, Span
from feedline.ops.positions import ENDLESS, Lap
from feedline.ops.progress import Progress
from feedline.ops.router import Resume
from feedline.ops.tail import Tail

_REPORT_EVERY = 0.02  # seconds between reports to the profiler within one ticket

Tell = Callable[[Run, int, float, list[Span]], None]


def tell_observers(run: Run, rows: int, waited: float, spans: list[Span]) -> None:
    for observer in list(watch.observers):
        observer.consumed(run, rows, waited, spans)


class Reader:
    """The `Feed` of a pipeline. `make_plan` gives its plan for a seed.

    It is in one of three conditions: at a place that its fresh routers are set to; running; or stopped, with only the
    state at which it stopped. Reading takes it from any of them to running. `run_options` go to each `Run`.
    """

    def __init__(self, make_plan: Callable[[int], Plan], seed: int, epoch: int, position: int = 0) -> None:
        self._make_plan = make_plan
        self._use(make_plan(seed))
        self.epoch, self.position = epoch, position
        # Where the routers were set to, and the progress there: they cannot tell it before they have given a row.
        self._origin: tuple[int, int, Progress] = epoch, position, None
        self.names = self.plan.visible_columns
        self.assembler = Assembler(self.names)
        self.run_options: dict[str, Any] = {}
        self.tell: Tell = tell_observers  # hears of rows as they are taken
        self.run: Run | None = None
        self._last_epoch = ENDLESS
        self._resized_epoch: int | None = None  # the epoch that was resumed with another batch size or world size
        self._rows: Iterator[Row] = iter(())  # the rest of the last ticket
        self._row_count = 1  # the positions that each of those stands for
        self._bad_rows: dict[Any, BadRow] = {}  # of earlier runs

    def _use(self, plan: Plan, routing: PlanRouting | None = None, format: StateFormat | None = None) -> None:
        self.plan, self._routing, self._format = plan, routing or PlanRouting(plan), format
        self._stopped_at: State | None = None

    @property
    def tail(self) -> Tail:
        return self.plan.tail

    @property
    def crosses_epochs(self) -> bool:
        return self.plan.crosses_epochs

    @property
    def bad_rows(self) -> list[BadRow]:
        found = self._bad_rows | (self.run.bad_rows if self.run else {})
        return [row for row in found.values() if row.epoch < self.epoch + (self.position > 0)]

    def work_up_to(self, last_epoch: int) -> None:
        self._last_epoch = last_epoch

    def sync_update(self, condition: str, count: int | None) -> None:
        if (run := self.run) is not None and not run.inherited:
            run.sync_update(condition, count)
        elif run is None:
            for router in self._routing.routers:
                router.sync_update(condition, count)

    # States.

    def state(self) -> State:
        self._leave_inherited_run()
        if self._stopped_at is not None:
            return self._stopped_at
        if self.run is not None:
            place = self.run.place(self.epoch, self.position)
        else:
            checkpoint = self._routing.root.checkpoint(Lap(self.epoch), self.position) if self.position else None
            place = Place(self.epoch, self.position, checkpoint)
        self._format = self._format or StateFormat(self.plan)
        progress = self._origin[2]
        if self._format.dealing and self.run is not None and place.position and place[:2] != self._origin[:2]:
            progress = self.run.progress(self.epoch, self.position)
        return self._format.write(place, self._resized_epoch == place.epoch, progress, self._routing.rest)

    def seek(self, state: State | list[State]) -> None:
        plan = self._make_plan(resizing.first_seed(state) if isinstance(state, list) else states.read(state).seed)
        routing, format = PlanRouting(plan), StateFormat(plan)
        if isinstance(state, list) or resizing.is_whole_job(state, format, plan):
            state = resizing.combined(state if isinstance(state, list) else [state], format, plan)
        place = states.read(state).place
        resized = format.restore(state, routing)
        self._end_run()
        self._use(plan, routing, format)
        self.epoch, self.position, self._resized_epoch = place.epoch, place.position, place.epoch if resized else None
        self._origin = place.epoch, place.position, format.progress_in(state)

    def seek_epoch(self, epoch: int) -> None:
        self._leave_inherited_run()
        begun = self.run is not None and self.run.last_epoch >= epoch and not self.crosses_epochs
        if (self.epoch, self.position) != (epoch, 0) or begun:
            self._start_afresh(epoch)

    def _start_afresh(self, epoch: int) -> None:
        if self._routing.rest.epochs and "rest" in (start := states.at_start_of(epoch, self.state())):
            return self.seek(start)
        self._end_run()
        self._use(self._make_plan(self.plan.seed))
        self.epoch, self.position, self._resized_epoch = epoch, 0, None
        self._origin = epoch, 0, None

    # Runs.

    def start(self) -> Run:
        """Have a run at work on the present epoch, and on the next if it may cross into that."""
        self._leave_inherited_run()
        if (stopped := self._stopped_at) is not None:
            self.seek(stopped) if stopped["position"] else self._start_afresh(stopped["epoch"])
        begins_epoch = not self.position and (self.run is None or self.run.last_epoch < self.epoch)
        if begins_epoch and not self.crosses_epochs and self.plan.is_outdated():
            self._start_afresh(self.epoch)
        last = self.epoch + (self.crosses_epochs and self.epoch < self._last_epoch)
        if self.run is None:
            self._own(Run(self.plan, self._routing, Lap(self.epoch), self.position, last, **self.run_options))
        assert self.run is not None
        if self.run.last_epoch < last:
            self.run.allow(last)
        return self.run

    def _own(self, run: Run) -> None:
        self.run, self._finalizer = run, weakref.finalize(self, run.close)

    def _disown(self) -> None:
        if self.run is not None:
            self._bad_rows = self._bad_rows | self.run.bad_rows
            self._finalizer.detach()
        self.run, self._rows = None, iter(())

    def _end_run(self) -> None:
        run = self.run
        self._disown()
        if run is not None and not run.inherited:
            run.close()
            run.join()

    def _leave_inherited_run(self) -> None:
        """After a fork the run has no threads, and its routers may be half changed. Set new ones to its last commit."""
        if self.run is not None and self.run.inherited:
            epoch, position, checkpoint = self.run.committed
            self._disown()
            self._use(self.plan, PlanRouting(self.plan, self._routing.rest), self._format)
            self._origin = self.epoch, self.position, None
            if position and epoch == self.epoch and checkpoint is not None:
                self._routing.root.restore(Lap(epoch), checkpoint, Resume())

    def close(self) -> None:
        self._leave_inherited_run()
        if self.run is not None:
            try:
                self._stopped_at = self.state()
            finally:
                self._end_run()

    def hand_on(self, seconds: float) -> Self | None:
        """Stop, and leave the run to a new reader. It closes unless that is taken up within some seconds."""
        if self.run is None or not self.run.expire(seconds):
            return None
        run, state, successor = self.run, self.state(), copy.copy(self)
        self._disown()
        self._stopped_at = state
        successor._own(run)
        return successor

    def take_up(self) -> bool:
        """For a reader from `hand_on`. Returns whether its run is still at work."""
        return self.run is not None and not self.run.inherited and self.run.expire(None)

    # Rows.

    def next_row(self) -> Row | None:
        try:
            while (row := next(self._rows, None)) is None:
                if not self._open_ticket():
                    return None
        except Failed as failed:
            error = self.plan.error(failed.fault)
            self.close()
            raise error from error.__cause__
        except BaseException:
            self.close()
            raise
        self.position += self._row_count
        return row

    def next_ticket(self) -> Ticket | None:
        """In place of `next_row`, for a server, which reads no block."""
        began = time.perf_counter()
        if (taken := self._take()) is None:
            return None
        run, ticket = taken
        self.position += ticket.count
        self.tell(run, ticket.count, time.perf_counter() - began, [])
        return ticket

    def _take(self) -> tuple[Run, Ticket] | None:
        """None at the end of an epoch."""
        if self._stopped_at is None or self._stopped_at["epoch"] == self.epoch:  # else it stopped after the last row
            run = self.start()
            run.commit(self.epoch, self.position)
            if (ticket := run.take()).count:
                return run, ticket
        self.epoch, self.position = self.epoch + 1, 0
        return None

    def _open_ticket(self) -> bool:
        """Returns False at the end of an epoch."""
        began = time.perf_counter()
        if (taken := self._take()) is None:
            return False
        run, ticket = taken
        try:
            blocks = fetch(handles(ticket.inputs), self.plan.settings.node_timeout)
        except Lost as lost:
            run.put_back(ticket, lost)
            return True
        meter = Meter()
        rows = self.assembler.rows(ticket.job, blocks, meter)
        self._row_count = ticket.count if self.assembler.whole_tickets else 1
        self._rows = _reported(rows, self._row_count, meter, run, time.perf_counter() - began, self.tell)
        return True


def _reported(rows: Iterator[Row], each: int, meter: Meter, run: Run, waited: float, tell: Tell) -> Iterator[Row]:
    """A ticket's rows, told to the profiler as they are taken: a slow trainer may spend minutes on one ticket."""
    taken, due = 0, 0.0
    while True:
        meter.detailed = bool(watch.observers)
        if meter.detailed:
            row = meter.next_row(rows)
            taken += 0 if row is None else each
            if row is None or time.perf_counter() > due:
                tell(run, taken, waited, meter.drain())
                taken, waited, due = 0, 0.0, time.perf_counter() + _REPORT_EVERY
        else:
            row, waited = next(rows, None), 0.0
        if row is None:
            return
        yield row
        del row
