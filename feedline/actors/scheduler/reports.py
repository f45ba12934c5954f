"""What the user hears of finished tasks: notes for the routers, blocks that fell back, and bad rows."""

import logging
from typing import Any

from feedline.actors.job import Report
from feedline.actors.plan.plan import Plan
from feedline.actors.scheduler.tickets import Ticket
from feedline.common.errors import BadRow, OpError, warn_once
from feedline.ops.router import Routing

log = logging.getLogger("feedline")

_MOST_BAD_ROWS = 100_000
_WORTH_A_WORD = 256 << 20  # bytes
FALLBACK = "failed on a block of rows, and then passed each of them alone"


class Reports:
    """Reads the reports of one run."""

    def __init__(self, plan: Plan, routing: Routing) -> None:
        self._plan, self._routing = plan, routing
        self.bad_rows: dict[Any, BadRow] = {}  # by lap and tag, so that a row that is made twice counts once
        self._fell_back: set[tuple[int, str]] = set()
        self._told_of_copies = False

    def read(self, ticket: Ticket, report: Report) -> None:
        """Take the report of one of a ticket's tasks."""
        ticket.faults += report.faults
        for fault in report.fallbacks:
            if (fault.node, fault.step) not in self._fell_back:
                self._fell_back.add((fault.node, fault.step))
                step = self._plan.step_name(fault.node, fault.step)
                warn_once(f"{step} {FALLBACK}, which is slower. The block's error was: {fault.message}")
        if report.copied > _WORTH_A_WORD and not self._told_of_copies:
            self._told_of_copies = True
            log.warning(
                "A worker process has copied %d MiB of this process's memory, and so may each of the others: that is "
                "the cost of reading Python objects in a fork. NumPy or Arrow arrays and memory maps are not copied.",
                report.copied >> 20,
            )
        try:
            for node, note in report.notes:
                self._routing.routers[node].noted(note)
        except OpError as error:
            ticket.error = error

    def list_bad_rows(self, ticket: Ticket) -> None:
        """Called for a spool's tickets in their order, so that the list is in the order of the rows."""
        plan = self._plan
        for fault in ticket.faults:
            if len(self.bad_rows) < _MOST_BAD_ROWS and (ticket.lap, fault.tag) not in self.bad_rows:
                origin = plan.row_name(fault.tag) if fault.tag else ""
                bad = BadRow(ticket.lap.epoch, plan.step_name(fault.node, fault.step), origin, fault.message)
                self.bad_rows[ticket.lap, fault.tag] = bad
                log.warning("%s: %s failed on %s: %s", plan.settings.error_mode.name, bad.op, bad.origin, bad.cause)
