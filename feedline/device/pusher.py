"""A pipeline of the trainer's own as the feed of a device: its blocks are pushed to this host as they finish."""

from collections.abc import Iterable
from typing import TYPE_CHECKING

from feedline.actors.assembler import Assembler
from feedline.actors.job import Stored
from feedline.actors.reader import Reader, tell_observers
from feedline.actors.scheduler.run import Run
from feedline.actors.scheduler.tickets import Ticket
from feedline.ops.meter import Span

if TYPE_CHECKING:
    from feedline.device.actor import DeviceInbox


class Pusher:
    """Keeps a run's ready tickets in the device actor, and so on this host. The run's budget bounds them.

    The run owns the blocks, so an actor that dies loses none. Blocks that did not come from Ray need no actor.
    """

    def __init__(self, device: str) -> None:
        self._device = device
        self._inbox: DeviceInbox | None = None
        self._pushed: dict[Ticket, int] = {}  # each one's number
        self._count = 0

    def push(self, ready: Iterable[Ticket | Exception]) -> None:
        """Called on the scheduler's thread after each of its turns."""
        from_ray = [
            ticket
            for ticket in ready
            if isinstance(ticket, Ticket) and any(isinstance(block, Stored) and block.host for block in ticket.inputs)
        ]
        if not from_ray:
            self._pushed = {}
            return
        if self._inbox is None:
            from feedline.device.actor import DeviceInbox

            self._inbox = DeviceInbox(self._device)
        if self._inbox.mend():
            self._pushed = {}
        new = dict(enumerate([ticket for ticket in from_ray if ticket not in self._pushed], self._count))
        self._count += len(new)
        self._pushed |= {ticket: number for number, ticket in new.items()}
        self._pushed = {ticket: self._pushed[ticket] for ticket in from_ray}
        if new:
            floor = self._pushed[from_ray[0]] - 1  # the one before may be in the prefetcher's hands
            self._inbox.push(floor, {number: ticket.inputs for number, ticket in new.items()})

    def close(self) -> None:
        if self._inbox is not None:
            self._inbox.close()
        self._inbox, self._pushed = None, {}


class PushedReader(Reader):
    """The `ReadAheadFeed` of a pipeline."""

    _observed: Run | None = None  # the last run, which may have ended by the time that its batches are taken

    def attach(self, assembler: Assembler, device: str) -> None:
        self.assembler, self._pusher = assembler, Pusher(device)
        self.run_options = {"on_ready": self._pusher.push}
        # Only the trainer's own wait counts, so the spans travel on with their batches.
        spans = self._spans = list[Span]()
        self.tell = lambda run, rows, waited, more: spans.extend(more)

    def start(self) -> Run:
        self._observed = super().start()
        return self._observed

    def drain_spans(self) -> list[Span]:
        spans, self._spans[:] = self._spans.copy(), []
        return spans

    def took(self, rows: int, waited: float, spans: list[Span]) -> None:
        if self._observed is not None:
            tell_observers(self._observed, rows, waited, spans)

    def interrupt(self) -> None:
        if (run := self.run) is not None:
            run.close()

    def close(self) -> None:
        attached = self.run_options and not (self._observed and self._observed.inherited)
        super().close()
        if attached:
            self._pusher.close()
