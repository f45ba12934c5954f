"""The scheduler's upper half: issues tickets within the byte budget, and releases their results in order."""

import collections
import logging
from typing import Any, NamedTuple

from feedline.actors.executors.threads import DEPTH
from feedline.actors.job import Job
from feedline.actors.plan.planner import Plan
from feedline.actors.scheduler.dispatch import Dispatcher
from feedline.actors.scheduler.spool import Lane, Spool
from feedline.actors.scheduler.tickets import Flow, Router, Ticket, handles
from feedline.common.errors import BadRow, OpError
from feedline.ops.base import ENDLESS, Lap, Mark, Op, Resume, Size

log = logging.getLogger("feedline")

_MOST_BAD_ROWS = 100_000


class Parcel(NamedTuple):
    """Finished rows: `job` makes them from the blocks behind `handles`. A parcel without rows ends its epoch."""

    epoch: int
    start: int
    count: int  # type: ignore[assignment]
    job: Job | None
    handles: list[Any]
    nbytes: int


def _available(op: Op, lap: Lap, start: int, rows: int) -> tuple[int, Size]:
    """How many of some rows exist. If asking for them all fails, the first may still be there."""
    try:
        size = op.size(lap, start + rows)
    except OpError:
        rows, size = 1, op.size(lap, start + 1)
    return max(0, min(rows, size.known - start)), size


class Issuer:
    def __init__(self, plan: Plan, dispatcher: Dispatcher, lap: Lap, position: int, last_epoch: int) -> None:
        self.plan, self.dispatcher, self.last_epoch = plan, dispatcher, last_epoch
        self.prefetch = plan.settings.prefetch
        self.ready: collections.deque[Parcel | Exception] = collections.deque()
        self.ready_rows = self.ready_bytes = self.in_hand = 0
        self.bad_rows: dict[Any, BadRow] = {}
        self.lap, self.next = lap, position  # of the consumer's next ticket
        self._committed = (lap, position)
        self._mark = plan.root.mark(lap, position) if position else None
        self._ends: dict[int, int] = {}  # the sizes of the epochs whose end is known
        self._tickets: collections.deque[Ticket] = collections.deque()
        self._flows: dict[Spool | None, Flow] = collections.defaultdict(Flow)
        self._lanes: dict[Spool, list[Lane]] = {spool: [] for spool in plan.spools}
        self._router = Router(plan.stage_of, dispatcher.rows_per_task)
        self._stopped = False
        self.waiting = False  # whether the consumer is

    @property
    def held_bytes(self) -> int:
        """Bytes in blocks that are under way, finished, or in the consumer's hands."""
        spooled = sum(lane.held for lanes in self._lanes.values() for lane in lanes)
        return self.dispatcher.held + self.ready_bytes + self.in_hand + spooled

    def pop(self) -> Parcel:
        if isinstance(parcel := self.ready[0], Exception):
            raise parcel
        self.ready.popleft()
        self.ready_rows -= parcel.count
        self.ready_bytes -= parcel.nbytes
        self.in_hand = parcel.nbytes
        return parcel

    def commit(self, epoch: int, position: int) -> tuple[int, int, Mark]:
        if position and self._ends.get(epoch) == position:
            epoch, position = epoch + 1, 0
        for old in range(self._committed[0].epoch, epoch):
            self.plan.root.forget(Lap(old))
            self._ends.pop(old - 1, None)
        self._committed = (self.lap._replace(epoch=epoch), position)
        self._mark = self.plan.root.mark(*self._committed) if position else None
        return epoch, position, self._mark

    def rewind(self, epoch: int, position: int) -> None:
        """Forget everything since the last commit, and issue tickets from a position at or after it."""
        self.stop(None)
        self.ready.clear()
        self.ready_rows = self.ready_bytes = 0
        lap = self._committed[0]
        for old in range(lap.epoch, self.lap.epoch + 1):
            self.plan.root.forget(Lap(old))
        if self._mark is not None:
            self.plan.root.restore(lap, self._mark, Resume())
        self.lap, self.next, self._stopped = lap._replace(epoch=epoch), position, False

    def stop(self, error: Exception | None) -> None:
        """Drop all tickets. The consumer gets the error after the parcels that are ready."""
        for tickets in [self._tickets, *(lane.tickets for lanes in self._lanes.values() for lane in lanes)]:
            self._drop(tickets)
        if error is not None and not (self.ready and isinstance(self.ready[-1], Exception)):
            self.ready.append(error)
        self._stopped = True

    def _drop(self, tickets: collections.deque[Ticket]) -> None:
        while tickets:
            self.dispatcher.retire(tickets.pop())

    def pump(self) -> None:
        """Do all that can be done now."""
        self.dispatcher.measure()
        moved = True
        while moved and not self._stopped:
            moved = self._release()
            moved |= self._count() if self.plan.counting else self._issue()
            for spool in reversed(self.plan.spools):
                moved |= self._feed(spool)
            self.dispatcher.send()
            if moved and self.plan.spools and self._committed[0].epoch <= self.last_epoch and not self.ready:
                self.plan.root.mark(*self._committed)  # rows that are passed over need not be held
        if not (self._stopped or self._tickets or self.ready or self.dispatcher.unfinished):
            for lane in (lane for spool in reversed(self.plan.spools) for lane in spool.laps.values()):
                if lane.error is not None and lane.known < lane.want:
                    raise self.plan.error(lane.error)

    def _rows(self, flow: Flow) -> int:
        return flow.pace.rows(self.dispatcher.task_seconds, self.dispatcher.task_bytes)

    def _fits(self, flow: Flow, rows: int) -> bool:
        return self.held_bytes + flow.pace.nbytes * rows <= self.dispatcher.budget

    # The consumer's tickets.

    def _release(self) -> bool:
        tickets, moved = self._tickets, False
        while tickets and not tickets[0].unfinished:
            ticket, moved = tickets.popleft(), True
            if ticket.error is not None:
                raise ticket.error
            blocks = handles(ticket.inputs)
            self.ready.append(Parcel(ticket.lap.epoch, ticket.start, ticket.count, ticket.job, blocks, ticket.nbytes))
            self.ready_rows += ticket.count
            self.ready_bytes += ticket.nbytes
            self.dispatcher.retire(ticket)
        return moved

    def _issue(self) -> bool:
        flow, tickets, moved = self._flows[None], self._tickets, False
        while self.lap.epoch <= self.last_epoch and not (tickets and tickets[-1].error):
            rows = min(self._rows(flow), self.plan.settings.parcel_rows or ENDLESS)
            awaited = not tickets and not self.ready
            enough = self.ready_rows >= self.prefetch and len(self.ready) >= 2
            full = flow.busy >= self.dispatcher.window or (flow.busy and not flow.pace.largest)
            if self.plan.settings.peeking and not (awaited and self.waiting):
                break
            if not awaited and (enough or full or len(self.ready) > 2 * self.prefetch or not self._fits(flow, rows)):
                break
            ticket = Ticket(self.lap, self.next, 0, flow)
            try:
                if self._ends.get(self.lap.epoch) == self.next:  # a commit may have let go of the lap already
                    size = Size(self.next, True)
                else:
                    ticket.count, size = _available(self.plan.root, self.lap, self.next, rows)
                if size.final:
                    self._ends[self.lap.epoch] = max(size.known, self.next)
                elif not ticket.count or (ticket.count < rows and not awaited):
                    break
                if ticket.count:
                    self._router.for_consumer(ticket, self.plan.root)
                    self.next += ticket.count
                else:
                    self.lap, self.next = self.lap._replace(epoch=self.lap.epoch + 1), 0
            except OpError as error:
                ticket.error, ticket.tasks = error, []
            self.dispatcher.accept(ticket)
            tickets.append(ticket)
            moved = True
            if not tickets[0].unfinished:
                break
        return moved

    def _count(self) -> bool:
        """Pass over an epoch's rows without making them."""
        if self.lap.epoch > self.last_epoch:
            return False
        known, final = self.plan.root.size(self.lap, ENDLESS)
        if final or known == ENDLESS:
            self.ready.append(Parcel(self.lap.epoch, known, 0, None, [], 0))
            self.stop(None)
        self._committed = (self.lap, 0 if known == ENDLESS else known)
        return False

    # The spools' tickets.

    def _feed(self, spool: Spool) -> bool:
        moved = False
        for lane in self._lanes[spool]:
            if spool.laps.get(lane.lap) is not lane:
                self._drop(lane.tickets)
            while lane.tickets and not lane.tickets[0].unfinished:
                self._absorb(spool, lane, lane.tickets.popleft())
                moved = True
        self._lanes[spool] = list(spool.laps.values())
        # A later lap is asked for only once an earlier one has given all that is needed of it.
        return (bool(spool.laps) and not self._stopped and self._fill(spool, spool.laps[max(spool.laps)])) or moved

    def _fill(self, spool: Spool, lane: Lane) -> bool:
        flow, feed, moved = self._flows[spool], spool.feed, False
        window = self.dispatcher.window if feed else DEPTH
        while not (lane.final or lane.issued_all or lane.error) and flow.busy < window:
            rows = self._rows(flow)
            if not spool.eager:
                rows = min(rows, lane.want - lane.known - sum(ticket.count for ticket in lane.tickets))
            awaited = lane.known < lane.want and not self._tickets and not self.ready and len(lane.tickets) < window
            if rows < 1 or lane.known >= lane.want + rows or (flow.busy and not flow.pace.largest):
                break
            if not awaited and not self._fits(flow, rows):
                break
            ticket = Ticket(lane.lap, lane.next, rows, flow)
            try:
                if feed is not None:
                    ticket.count, size = _available(feed, lane.lap, lane.next, rows)
                    ticket.last, ticket.total = size.final and lane.next + ticket.count >= size.known, size.known
                below = feed and feed.mark(lane.lap, lane.next)  # also lets the input go of earlier rows
                if not ticket.last and (not ticket.count or (ticket.count < rows and lane.tickets)):
                    break
                lane.belows.append((lane.next, below))
                self._router.for_spool(ticket, spool, lane)
            except OpError as error:
                ticket.error, ticket.tasks, ticket.inputs = error, [], []
            lane.next += ticket.count
            lane.issued_all = ticket.last or ticket.error is not None
            self.dispatcher.accept(ticket)
            lane.tickets.append(ticket)
            moved = True
        return moved

    def _absorb(self, spool: Spool, lane: Lane, ticket: Ticket) -> None:
        lane.error = ticket.error
        position, extra, last = ticket.start + ticket.count, None, ticket.last
        for task in ticket.inputs:
            if lane.error is None:
                spool.absorb(lane, task.handle, task.receipt)
            if task.receipt.mark is not None:
                (position, extra), last = task.receipt.mark, task.receipt.done
        for fault in ticket.faults:
            origin = self.plan.row_name(fault.tag) if fault.tag else ""
            bad = BadRow(lane.lap.epoch, self.plan.step_name(fault.op, fault.step), origin, fault.message)
            if len(self.bad_rows) < _MOST_BAD_ROWS and self.bad_rows.setdefault((lane.lap, fault.tag), bad) is bad:
                mode = self.plan.settings.error_mode.name
                log.warning("%s: %s failed on %s: %s", mode, bad.op, bad.origin, bad.cause)
        if lane.error is None:
            spool.end_ticket(lane, position, extra, last, max(ticket.total, position))
        self.dispatcher.retire(ticket)
        if lane.final or lane.error is not None:
            self._drop(lane.tickets)
