"""Computing rows on the calling thread, as they are asked for: no scheduler, no other thread and no working ahead.

It serves the small pipeline that `flat_map` gets for each row, and looks at a dataset such as `output_shapes`
and `dataset[i]`.
"""

import contextlib
import threading
from collections.abc import Generator, Iterator

import numpy as np

from feedline.actors.assembler import Assembler, Failed, Row
from feedline.actors.counting import PlanRouting
from feedline.actors.job import fetch
from feedline.actors.plan.placement import Stage
from feedline.actors.plan.plan import Plan
from feedline.actors.runner import Runner
from feedline.actors.scheduler.reports import Reports
from feedline.actors.scheduler.spool import SpoolRouter, spools_of
from feedline.actors.scheduler.tickets import TaskBuilder, Ticket, available, handles
from feedline.ops.meter import Meter
from feedline.ops.positions import ENDLESS, Lap

_MOST_SPOOLED = 256  # rows in a spool's ticket


class _Evaluation:
    """Treats the whole plan as one stage, so each ticket is at most one task, and runs that at once."""

    def __init__(self, plan: Plan) -> None:
        self._plan, self._routing = plan, PlanRouting(plan)
        self._spools = spools_of(self._routing.routers)
        stage = Stage(False, 1, nodes=[router.node for router in self._routing.routers if router not in self._spools])
        self._builder = TaskBuilder({node.id: stage for node in stage.nodes}, lambda node, stage, rows: rows)
        self._reports = Reports(plan, self._routing)
        self.runner = Runner(stage.computing, plan.seed, plan.settings)

    def _run(self, ticket: Ticket) -> None:
        for task in ticket.tasks:
            task.handle, task.report = self.runner.run(task.job, fetch(handles(task.inputs), 0))
            self._reports.read(ticket, task.report)

    def _advance(self, spool: SpoolRouter) -> bool:
        """Give a spool one more ticket, if more rows are wanted of it."""
        state = spool.current
        if state is None or not state.takes_tickets or state.known >= state.want:
            return False
        if (ticket := spool.issue(state, min(state.want - state.known, _MOST_SPOOLED), self._builder)) is None:
            return False
        self._run(ticket)
        spool.absorb(state, state.tickets.popleft())
        self._reports.list_bad_rows(ticket)
        return True

    def ticket(self, position: int, count: int) -> Ticket:
        """Compute some rows that are known to exist."""
        self._builder.build(ticket := Ticket(Lap(0), position, count), self._routing.root)
        self._run(ticket)
        if ticket.error is not None:
            raise ticket.error
        return ticket

    def tickets(self, rows: int) -> Iterator[Ticket]:
        root, lap, position = self._routing.root, Lap(0), 0
        while True:
            count, size = available(root, lap, position, rows)
            if count:
                yield self.ticket(position, count)
                position += count
            elif size.final:
                return
            elif not any(map(self._advance, self._spools)):
                raise self._plan.error(next(filter(None, (spool.blocking_error() for spool in self._spools))))
            root.release(lap, position)


def _assembled(plan: Plan, assembler: Assembler, ticket: Ticket) -> Iterator[Row]:
    try:
        yield from assembler.rows(ticket.job, fetch(handles(ticket.inputs), 0), Meter())
    except Failed as failed:
        error = plan.error(failed.fault)
        raise error from error.__cause__


class RandomAccess:
    """The first epoch of a plan from `plan_to_look` that has no spools, by position. Samplers run once."""

    def __init__(self, plan: Plan) -> None:
        self._plan, self._evaluation = plan, _Evaluation(plan)
        self._assembler, self._lock = Assembler(plan.visible_columns), threading.Lock()
        self._root = self._evaluation._routing.root
        self._size = self._root.size(Lap(0), ENDLESS).known

    def __len__(self) -> int:
        return self._size

    def row(self, position: int) -> Row:
        with self._lock:
            (row,) = _assembled(self._plan, self._assembler, self._evaluation.ticket(position, 1))
        return row

    def record(self, position: int) -> int:
        """The number that a row has in its source, for a plan with one source."""
        router, lap, positions = self._root, Lap(0), np.array([position])
        with self._lock:
            while router.inputs:
                router, lap, positions, _ = router.route(lap, positions).parts[0]
        return int(positions[0])


def direct_rows(plan: Plan, at_once: int = 1) -> Generator[Row, None, None]:
    """The first epoch of a plan from `plan_to_look`, computed up to `at_once` rows at a time."""
    evaluation, assembler = _Evaluation(plan), Assembler(plan.visible_columns)
    with contextlib.closing(evaluation.runner):
        for ticket in evaluation.tickets(at_once):
            yield from _assembled(plan, assembler, ticket)
