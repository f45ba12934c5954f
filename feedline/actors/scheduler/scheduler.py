"""The scheduler's logic: which tickets to issue, in which order to hand them over, and how to restart."""

import collections
import logging
from collections.abc import Callable
from typing import Any, NamedTuple

from feedline.actors.executors.base import DEPTH
from feedline.actors.job import Lost
from feedline.actors.plan.plan import Plan
from feedline.actors.recovery import Attempts
from feedline.actors.scheduler.dispatch import Dispatcher
from feedline.actors.scheduler.reports import Reports
from feedline.actors.scheduler.spool import SpoolLap, SpoolRouter, spools_of
from feedline.actors.scheduler.tickets import Load, Task, TaskBuilder, Ticket, available, handles
from feedline.common.errors import OpError
from feedline.ops.positions import ENDLESS, Checkpoint, Lap, Size
from feedline.ops.progress import Pending, Progress, parts_to_json
from feedline.ops.router import CannotMove, Resume, Router, Routing

log = logging.getLogger("feedline")


class Place(NamedTuple):
    """A position in an epoch, and the routers' checkpoint there. Position 0 needs none."""

    epoch: int
    position: int = 0
    checkpoint: Checkpoint = None


class Scheduler:
    """Issues tickets from a position on, and puts the finished ones in `ready` in the order of their positions.

    It is a state machine with no thread, lock or clock: `Run` gives it those, and a test can drive it by hand. Every
    event goes through `handle`, and `pump` then does whatever has become possible. It keeps three invariants.

    - Order. The consumer's tickets cover consecutive positions and leave `_issued` only from its front.
    - Memory. A ticket is issued only if its expected bytes fit in the budget, or the consumer has nothing else coming.
    - Recovery. Routers keep what is needed from the last `commit` on. After a loss they are restored to that place,
      as for a resume, and tickets are issued again from the first position that the consumer has not taken.
    """

    def __init__(
        self,
        plan: Plan,
        routing: Routing,
        lap: Lap,
        position: int,
        on_task: Callable[[Task], None] = lambda task: None,
    ) -> None:
        self.plan, self.routing, self._root, self._on_task = plan, routing, routing.root, on_task
        self.reports = Reports(plan, routing)
        self.dispatcher = Dispatcher(plan, self._task_done)
        self._builder = TaskBuilder(plan.stage_of, self.dispatcher.rows_per_task)

        # What the consumer and the tuner may set.
        self.last_epoch = lap.epoch  # no ticket is issued past its end
        self.prefetch = plan.settings.prefetch
        self.ticket_rows = ENDLESS  # the most rows in a consumer's ticket
        self.profiled = False
        self.background_calls = 0  # how many the routers are waiting for

        # The consumer's tickets: issued, then ready, then taken.
        self._lap, self._next = lap, position  # of the next one to issue
        self._load = Load()
        self._issued: collections.deque[Ticket] = collections.deque()
        self.ready: collections.deque[Ticket | Exception] = collections.deque()
        self.ready_rows = self.ready_bytes = 0
        self._taken = Place(lap.epoch, position)  # the end of the last one taken
        self._taken_bytes = 0
        self._epoch_sizes: dict[int, int] = {}  # of the epochs whose end is known

        self._spools = spools_of(routing.routers)
        self._spool_laps: dict[SpoolRouter, list[SpoolLap]] = {spool: [] for spool in self._spools}  # at the last pump
        self._stopped = False
        self._restarts = Attempts()
        self._before_restart: Router[Any] | None = None  # the routers as they were, until they have caught up again
        self.committed = Place(lap.epoch)
        self.commit(lap.epoch, position)

    @property
    def held_bytes(self) -> int:
        """The bytes in blocks that are under way, in spools, ready, or in the consumer's hands."""
        spooled = sum(state.held_bytes for states in self._spool_laps.values() for state in states)
        return self.dispatcher.held_bytes + spooled + self.ready_bytes + self._taken_bytes

    # For the consumer.

    def pop(self) -> Ticket:
        """The first of `ready`, with the handles of its blocks as its `inputs`. An error stays there, and is raised."""
        if isinstance(ticket := self.ready[0], Exception):
            raise ticket
        self.ready.popleft()
        self.ready_rows -= ticket.count
        self.ready_bytes -= ticket.nbytes
        epoch = ticket.lap.epoch
        self._taken = Place(epoch, ticket.start + ticket.count) if ticket.count else Place(epoch + 1)
        self._taken_bytes, self._before_restart = ticket.nbytes, None
        return ticket

    def place(self, epoch: int, position: int) -> Place:
        """Where to resume after the rows before a position: at the next epoch, if they are known to be all."""
        if not position:
            return Place(epoch)
        if self._epoch_sizes.get(epoch) == position:
            return Place(epoch + 1)
        return Place(epoch, position, self._root.checkpoint(self._lap_of(epoch), position))

    def progress(self, epoch: int, position: int) -> list[Progress] | None:
        """Which rows of the shards, and which parts of rows, lie before a position that this run has brought."""
        parts: list[Any] = []
        try:
            rows = (self._before_restart or self._root).progress(self._lap_of(epoch), Pending(position), parts)
        except CannotMove:
            return None
        return [rows, parts_to_json(parts)]

    def commit(self, epoch: int, position: int) -> None:
        """The consumer is done with the rows before a position: let go of them."""
        if position and self._epoch_sizes.get(epoch) != position:
            self._root.release(self._lap_of(epoch), position)
        place = self.place(epoch, position)
        for old in range(self.committed.epoch, place.epoch):
            self._root.forget(Lap(old))
            self._epoch_sizes.pop(old - 1, None)
        if place[:2] != self.committed[:2]:
            self._restarts.succeeded()
        self.committed, self._taken_bytes = place, 0

    def put_back(self, ticket: Ticket, cause: Lost) -> None:
        """The blocks of the ticket last taken are gone."""
        self._taken = Place(ticket.lap.epoch, ticket.start)
        self._restart(cause)

    def _lap_of(self, epoch: int) -> Lap:
        return self._lap._replace(epoch=epoch)

    # Events and faults.

    def handle(self, function: Callable[..., None], *args: Any) -> None:
        """Call a function. If it raises `Lost` the run restarts, and any other error goes to the consumer."""
        try:
            try:
                function(*args)
            except Lost as lost:
                self._restart(lost)
        except Exception as error:
            self.stop(error)

    def _task_done(self, task: Task) -> None:
        self._on_task(task)
        self.reports.read(task.ticket, task.report)

    def _restart(self, cause: Lost) -> None:
        self._restarts.failed(f"The pipeline restarted {{count}} times without giving a row: {cause}.")
        log.info("Restarting from the last batch taken: %s.", cause)
        self.stop()
        self.ready.clear()
        self.ready_rows = self.ready_bytes = 0
        self._before_restart = self._before_restart or self._root.before_restart()
        epoch, position, checkpoint = self.committed
        for old in range(epoch, self._lap.epoch + 1):
            self._root.forget(Lap(old), restarting=True)
        if position and checkpoint is not None:
            self._root.restore(self._lap_of(epoch), checkpoint, Resume())
        self._lap, self._next, self._stopped = self._lap_of(self._taken.epoch), self._taken.position, False

    def stop(self, error: Exception | None = None) -> None:
        """Drop all unfinished work. The consumer gets `error` after the tickets that are ready."""
        self._drop(self._issued)
        for states in self._spool_laps.values():
            for state in states:
                self._drop(state.tickets)
        if error is not None and not (self.ready and isinstance(self.ready[-1], Exception)):
            self.ready.append(error)
        self._stopped = True

    def close(self) -> None:
        """Let go of every block and executor. `place` still works."""
        self.stop()
        self.ready.clear()
        self.dispatcher.close()
        for spool in self._spools:
            spool.drop_blocks()

    def _drop(self, tickets: collections.deque[Ticket]) -> None:
        while tickets:
            self.dispatcher.retire(tickets.pop())

    # Moving on.

    def pump(self) -> None:
        """Do all that can be done now."""
        self.dispatcher.measure()
        moved = True
        while moved and not self._stopped:
            moved = self._collect()
            moved |= self._issue()
            for spool in self._spools:
                moved |= self._absorb(spool)
                moved |= self._fill(spool)
            self.dispatcher.send(self.profiled)
            if moved and self._spools and not self.ready and self.committed.epoch <= self.last_epoch:
                # Rows that are only passed over, as by `skip`, never reach the consumer, who would commit them.
                self._root.release(self._lap_of(self.committed.epoch), self.committed.position)
        if self._consumer_is_starving and not (self._stopped or self.dispatcher.unfinished or self.background_calls):
            for spool in self._spools:
                if (error := spool.blocking_error()) is not None:
                    raise self.plan.error(error)

    @property
    def _consumer_is_starving(self) -> bool:
        """Whether nothing is on its way to it. What it needs next is then issued whatever that costs."""
        return not self._issued and not self.ready

    def _ticket_size(self, load: Load) -> int:
        return load.cost.rows(self.dispatcher.task_seconds, self.dispatcher.task_bytes)

    def _fits_in_budget(self, load: Load, rows: int) -> bool:
        return self.held_bytes + load.cost.nbytes * rows <= self.dispatcher.budget

    def _has_idle_replicas(self, load: Load, window: int) -> bool:
        """Until a first ticket has shown what rows cost, one is all that is risked, if memory has a budget."""
        return load.replicas < (window if load.cost.largest or self.dispatcher.budget >= ENDLESS else 1)

    # The consumer's tickets.

    def _collect(self) -> bool:
        """Move finished tickets from the front of `_issued` to `ready`."""
        moved = False
        while self._issued and not self._issued[0].unfinished:
            ticket, moved = self._issued.popleft(), True
            blocks = handles(ticket.inputs)
            self.dispatcher.retire(ticket)
            if ticket.error is not None:
                raise ticket.error
            ticket.inputs = list(blocks)
            self.ready.append(ticket)
            self.ready_rows += ticket.count
            self.ready_bytes += ticket.nbytes
        return moved

    def _may_work_ahead(self, rows: int) -> bool:
        # Two tickets are kept ready even if one has `prefetch` rows. Empty epochs have no rows, so tickets count too.
        enough = (self.ready_rows >= self.prefetch and len(self.ready) >= 2) or len(self.ready) > 2 * self.prefetch
        idle = self._has_idle_replicas(self._load, self.dispatcher.window)
        return idle and not enough and self._fits_in_budget(self._load, rows)

    def _issue(self) -> bool:
        moved, issued = False, self._issued
        while self._lap.epoch <= self.last_epoch and not (issued and issued[-1].error):
            rows, starving = min(self._ticket_size(self._load), self.ticket_rows), self._consumer_is_starving
            if not (starving or self._may_work_ahead(rows)) or (ticket := self._next_ticket(rows, starving)) is None:
                break
            self.dispatcher.accept(ticket)
            issued.append(ticket)
            moved = True
            if not issued[0].unfinished:  # it needed no task, so hand it over before issuing more
                break
        return moved

    def _next_ticket(self, rows: int, starving: bool) -> Ticket | None:
        """None while the rows are not known to exist. Only a starving consumer gets fewer than it could use."""
        lap = self._lap
        ticket = Ticket(lap, self._next, 0, self._load)
        try:
            if self._epoch_sizes.get(lap.epoch) == self._next:  # a commit may have let go of the lap already
                size = Size(self._next, True)
            else:
                ticket.count, size = available(self._root, lap, self._next, rows)
            if size.final:
                self._epoch_sizes[lap.epoch] = max(size.known, self._next)
            elif not ticket.count or (ticket.count < rows and not starving):
                return None
            if ticket.count:
                self._builder.build(ticket, self._root)
                self._next += ticket.count
            else:
                self._lap, self._next = self._lap_of(lap.epoch + 1), 0
        except OpError as error:
            ticket.error, ticket.tasks, ticket.inputs = error, [], []
        return ticket

    # The spools' tickets.

    def _absorb(self, spool: SpoolRouter) -> bool:
        """Give a spool its finished tickets in order, and drop those of laps that are over."""
        moved = False
        for state in self._spool_laps[spool]:
            if spool.laps.get(state.lap) is not state:
                self._drop(state.tickets)
            while state.tickets and not state.tickets[0].unfinished:
                ticket, moved = state.tickets.popleft(), True
                spool.absorb(state, ticket)
                self.reports.list_bad_rows(ticket)
                self.dispatcher.retire(ticket)
                if state.final or state.error is not None:
                    self._drop(state.tickets)
        self._spool_laps[spool] = list(spool.laps.values())
        return moved

    def _fill(self, spool: SpoolRouter) -> bool:
        """Issue a spool's tickets until it is about a ticket ahead of what is wanted of it."""
        state, load, moved = spool.current, spool.load, False
        window = self.dispatcher.window if spool.upstream else DEPTH
        while state is not None and state.takes_tickets and self._has_idle_replicas(load, window):
            rows, missing = self._ticket_size(load), state.want - state.known
            if spool.node.throttled:
                rows = min(rows, missing - sum(ticket.count for ticket in state.tickets))
            if rows < 1 or missing + rows <= 0:
                break
            urgent = missing > 0 and self._consumer_is_starving and len(state.tickets) < window
            if not (urgent or self._fits_in_budget(load, rows)):
                break
            if (ticket := spool.issue(state, rows, self._builder)) is None:
                break
            self.dispatcher.accept(ticket)
            moved = True
        return moved
