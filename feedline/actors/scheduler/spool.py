"""The routers of the ops that the planner adds: a spool's holds blocks, and a count's holds a number."""

import bisect
import collections
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from feedline.actors.job import Combine, Given, Handle, Job, Report
from feedline.actors.plan.spools import Count, Spool, maps_before_spool
from feedline.actors.scheduler.lineage import LENGTH, OFFSET, BatchLineage, Lineage, origins, without_parts
from feedline.actors.scheduler.tickets import Load, Task, TaskBuilder, Ticket, available
from feedline.blocks.block import Block
from feedline.blocks.columns import Rows
from feedline.blocks.runs import by_run
from feedline.common.errors import Fault, OpError
from feedline.common.settings import ErrorSamplesMode
from feedline.ops.base import Stream
from feedline.ops.joins import Merge
from feedline.ops.lengths import Lengths, MeasureRouter
from feedline.ops.positions import ENDLESS, NOT_YET, Checkpoint, Lap, Size
from feedline.ops.progress import NONE_READ, Pending, Progress
from feedline.ops.router import CannotMove, Resume, Router, Unread

# The share of bad rows is judged over at least this many rows, so that one early failure does not end a run.
_FEWEST_JUDGED = 100


class HeldBlock(NamedTuple):
    """A block that holds the spool's `count` positions from `start` on, as its `rows`, or else as all its rows."""

    start: int
    count: int  # type: ignore[assignment]
    handle: Handle
    rows: np.ndarray | None
    nbytes: int
    trace: np.ndarray | None = None  # of those positions, if the spool keeps a lineage

    def picked(self, which: np.ndarray) -> "HeldBlock":
        rows = which if self.rows is None else self.rows[which]
        trace = None if self.trace is None else self.trace.take(which, axis=1)
        return self._replace(count=len(rows), rows=rows, trace=trace)


class RestartPoint(NamedTuple):
    """A point from which a filter or a stream can start again. It is a spool's checkpoint.

    To make the rows from position `output` on, restore the ops below to the checkpoint `below`, and feed the op from
    their position `input`. `extra` is a stream's own state, and `bad` counts the rows skipped so far.
    """

    output: int = 0
    input: int = 0
    extra: Checkpoint = None
    below: Checkpoint = None
    bad: int = 0


@dataclass
class SpoolLap:
    """What a spool has of one lap. Tickets count the positions of its input; `known` and `want` count its own."""

    lap: Lap
    restart_points: list[RestartPoint] = field(default_factory=lambda: [RestartPoint()])
    # Tickets.
    next_input: int = 0
    opening: tuple[int, Checkpoint] | None = (0, None)  # for a stream, until its first ticket
    tickets: collections.deque[Ticket] = field(default_factory=collections.deque)  # issued and not yet absorbed
    input_checkpoints: list[tuple[int, Checkpoint]] = field(default_factory=list)  # at the starts of recent tickets
    tasks: dict[Ticket, list[Task]] = field(default_factory=dict)  # all of each ticket's, whose reports trace its rows
    issued_all: bool = False
    # Rows.
    blocks: list[HeldBlock] = field(default_factory=list)
    lineage: Lineage = field(default_factory=Lineage)
    batches: BatchLineage = field(default_factory=BatchLineage)  # in its place, behind a stream that makes batches
    held_bytes: int = 0
    known: int = 0
    want: int = 0
    final: bool = False
    error: Fault | Exception | None = None  # what stands in the place of row `known`
    # Bad rows.
    bad: int = 0
    unreplaced: int = 0  # those that wait for the next good row to replace them
    last_good: HeldBlock | None = None

    @property
    def takes_tickets(self) -> bool:
        return not (self.final or self.issued_all or self.error)

    def append(self, block: HeldBlock) -> None:
        self.blocks.append(block)
        if block.trace is not None:
            self.lineage.append(block.start, block.trace)
        self.known += block.count
        self.held_bytes += block.nbytes


class SpoolRouter(Router[Spool], of=Spool):
    """Reports a size that grows as blocks arrive, so that the same views work behind it as behind a source.

    `size` records how many rows are wanted. The scheduler then calls `issue` for tickets, and `absorb` with each in
    turn once it has finished. `release` lets go of the blocks that have been read.
    """

    def start(self) -> None:
        self.laps: dict[Lap, SpoolLap] = self.per_lap()
        self.load = Load()
        below = self.inputs[0]
        self._stream = below if isinstance(below.op, Stream) else None
        # The router whose positions tickets count. A stream that is a source has none: its tickets ask for some rows.
        self.upstream = below if self._stream is None else next(iter(below.inputs), None)
        self._replacing = self.routing.settings.error_mode == ErrorSamplesMode.REPLACE
        self._batching = self._stream is not None and below.op.batches
        self._recounting = [node.id for node in maps_before_spool(below.node)[::-1] if not node.op.one_to_one]

    def _state(self, lap: Lap) -> SpoolLap:
        return self.laps.get(lap) or self.laps.setdefault(lap, SpoolLap(lap))

    @property
    def current(self) -> SpoolLap | None:
        """The lap to work on. A later one is asked for only once an earlier one has given all that is needed of it."""
        return self.laps[max(self.laps)] if self.laps else None

    def size(self, lap: Lap, want: int) -> Size:
        if want >= ENDLESS // 2 and self.upstream is not None and self.upstream.size(lap, ENDLESS).known == ENDLESS:
            return Size(ENDLESS, False)
        state = self._state(lap)
        state.want = max(state.want, want)
        return Size(state.known, state.final)

    def blocking_error(self) -> Fault | Exception | None:
        """The failure that stands where a row is wanted."""
        return next((state.error for state in self.laps.values() if state.error and state.known < state.want), None)

    # Filling.

    def issue(self, state: SpoolLap, rows: int, builder: TaskBuilder) -> Ticket | None:
        """The next ticket, of up to `rows` input rows. None if the input has none now, or too few to be worth one."""
        ticket, upstream, below = Ticket(state.lap, state.next_input, rows, self.load), self.upstream, None
        try:
            if upstream is not None:
                ticket.count, size = available(upstream, state.lap, ticket.start, rows)
                ticket.last, ticket.input_size = size.final and ticket.start + ticket.count >= size.known, size.known
                upstream.release(state.lap, ticket.start, self.op.traces)
                if not ticket.last and (not ticket.count or (ticket.count < rows and state.tickets)):
                    return None
                below = upstream.checkpoint(state.lap, ticket.start)
            state.input_checkpoints.append((ticket.start, below))
            if self._stream is not None:
                builder.build_step(ticket, self._stream, state.opening)
                state.opening = None
            elif ticket.count:
                builder.build(ticket, self.inputs[0])
        except OpError as error:
            ticket.error, ticket.tasks, ticket.inputs = error, [], []
        state.next_input += ticket.count
        state.issued_all = ticket.last or ticket.error is not None
        state.tickets.append(ticket)
        state.tasks[ticket] = ticket.tasks
        return ticket

    def absorb(self, state: SpoolLap, ticket: Ticket) -> None:
        """Take the blocks of the lap's oldest ticket, which has finished."""
        state.error = ticket.error
        position, extra, last = ticket.start + ticket.count, None, ticket.last
        tasks = state.tasks.pop(ticket)
        traces_rows = self.op.traces and not self._batching
        made_from = origins(ticket, tasks, self._recounting) if traces_rows else [None] * len(ticket.inputs)
        for task, positions in zip(ticket.inputs, made_from):
            assert isinstance(task, Task)
            if state.error is None:
                self._take_block(state, task.handle, task.report, self._trace(ticket, task.report, positions))
            if self.op.traces and self._batching:
                state.batches.extend(task.report)
            if task.report.checkpoint is not None:
                (position, extra), last = task.report.checkpoint, task.report.done
        state.error = state.error or self._too_many_bad(state, max(ticket.input_size, position), last)
        if state.error is None:
            state.final = last
            if last and state.unreplaced and (good := state.last_good) is not None:
                self._hold(state, good, np.zeros(state.unreplaced, np.int64))
            self._add_restart_point(state, position, extra)
        if state.final or state.error is not None:  # the later tickets will be dropped
            state.tasks.clear()

    def _trace(self, ticket: Ticket, report: Report, made_from: np.ndarray | None) -> np.ndarray | None:
        """That of a block's rows, if it needs one. A measured row that does not go with earlier ones is bad."""
        note = next((note for _, note in report.notes if isinstance(note, Lengths)), None)
        if note is None:
            return None if made_from is None else made_from[None]
        lengths = note.lengths
        if isinstance(measure := self.inputs[0], MeasureRouter):
            lengths, faults = measure.checked(ticket.lap, note)
            if faults and self.routing.settings.error_mode == ErrorSamplesMode.RETURN:
                report.rows, report.error = next(iter(faults.items()))
            else:
                ticket.faults += faults.values()
        zeros = np.zeros_like(lengths)
        return np.stack([zeros if made_from is None else made_from, note.ids, zeros, lengths])[:, : report.rows]

    def _take_block(self, state: SpoolLap, handle: Handle, report: Report, trace: np.ndarray | None) -> None:
        rows, count = None, report.rows
        state.bad += len(report.gaps)
        if self._replacing and (state.unreplaced or report.gaps):  # each gap takes the good row after it once more
            gaps = np.array([0] * state.unreplaced + list(report.gaps), np.int64)
            state.unreplaced = int((gaps == count).sum())
            rows = np.sort(np.concatenate([np.arange(count), gaps[gaps < count]]))
        if count:
            self._hold(state, block := HeldBlock(0, count, handle, None, report.nbytes, trace), rows)
            if self._replacing:
                state.last_good = block.picked(np.array([count - 1]))._replace(nbytes=0)
        state.error = report.error

    def _hold(self, state: SpoolLap, block: HeldBlock, rows: np.ndarray | None) -> None:
        """Add some rows of a block, or all, less what earlier ranks have read of them."""
        block = block if rows is None else block.picked(rows)
        parts = self.routing.rest.parts(state.lap.epoch)
        if self.op.traces and block.trace is not None and (cut := without_parts(block.trace, parts)):
            block = block.picked(cut[0])._replace(trace=cut[1])
        if block.count:
            state.append(block._replace(start=state.known))

    def _too_many_bad(self, state: SpoolLap, total: int, last: bool) -> OpError | None:
        limit = self.routing.settings.error_limit
        all_bad = last and state.bad and not state.known and not self.routing.rest.covers(state.lap.epoch)
        if state.bad <= limit * max(total, _FEWEST_JUDGED) and not all_bad:
            return None
        return OpError(
            f"{self.op.follows}: {state.bad} of {total} rows are bad, which is all of them or more than the "
            f"limit of {limit:.0%}. iterator.bad_rows lists them; config.set_error_samples_limit sets the limit."
        )

    def _add_restart_point(self, state: SpoolLap, position: int, extra: Checkpoint) -> None:
        """The rows after those that are known can be made from input `position`. A stream may lag its tickets."""
        inputs, points = state.input_checkpoints, state.restart_points
        del inputs[: max(0, bisect.bisect_right(inputs, position, key=lambda entry: entry[0]) - 1)]
        if not state.unreplaced:
            if len(points) > 1 and points[-1].output == state.known:
                points.pop()
            points.append(RestartPoint(state.known, position, extra, inputs[0][1], state.bad))

    # Reading.

    def pieces(self, lap: Lap, low: int, high: int) -> tuple[np.ndarray, np.ndarray]:
        trace = self.laps[lap].lineage.between(low, high)
        return trace[OFFSET], trace[LENGTH]

    def held_rows(self, lap: Lap, positions: np.ndarray, inputs: list[Handle | Task]) -> tuple[Job, int]:
        """Add the blocks that hold some rows to `inputs`. Returns the job that picks the rows, and their bytes."""
        blocks = self.laps[lap].blocks
        low, high = (
            bisect.bisect_right(blocks, int(end), key=lambda block: block.start)
            for end in (positions.min(), positions.max())
        )
        blocks = blocks[low - 1 : high]
        groups, sources = by_run([block.start for block in blocks], positions)
        pieces: list[tuple[int, Rows | None]] = []
        nbytes = 0
        for index, offsets in groups:
            block = blocks[index]
            picked = offsets if block.rows is None else block.rows[offsets]
            rows = slice(int(picked[0]), int(picked[-1]) + 1) if (np.diff(picked) == 1).all() else picked
            nbytes += block.nbytes * len(picked) // block.count
            if isinstance(block.handle, Block):  # cut now, so that only these rows are sent to a worker
                pieces.append((len(inputs), None))
                inputs.append(block.handle.to_pass_on(rows))
            else:
                pieces.append((len(inputs), rows))
                inputs.append(block.handle)
        if (sources[1:] >= sources[:-1]).all():
            return Given(pieces), nbytes
        return Combine(self.node.id, Merge(sources), [Given([piece]) for piece in pieces]), nbytes

    # Saving, restoring and letting go.

    def _lineage(self, state: SpoolLap) -> Lineage | BatchLineage:
        return state.batches if self._batching else state.lineage

    def _restart_index(self, state: SpoolLap, position: int) -> int:
        # Start at least one row early where the row before is needed: to replace the last ones, or for its trace.
        reach = position - (self._replacing or self.op.traces)
        return max(0, bisect.bisect_right(state.restart_points, reach, key=lambda point: point.output) - 1)

    def checkpoint(self, lap: Lap, position: int) -> Checkpoint:
        state = self.laps.get(lap) or SpoolLap(lap)
        return list(state.restart_points[self._restart_index(state, position)])

    def restore(self, lap: Lap, checkpoint: Checkpoint, resume: Resume) -> None:
        title = self.op.follows
        if resume.moved:
            raise CannotMove(
                f"This state cannot move to another world size: what {title} gives depends on the "
                "rank's own rows. Use serve() to share one pipeline among the ranks."
            )
        at = RestartPoint._make(checkpoint)  # which refuses the shorter mark of another kind of router
        self.laps[lap] = SpoolLap(lap, [at], at.input, (at.input, at.extra), known=at.output, bad=at.bad)
        self.laps[lap].batches = BatchLineage(at.output)
        if self.upstream is not None and at.below is not None:
            self.upstream.restore(lap, at.below, Resume(replay=title))

    def release(self, lap: Lap, position: int, keep_trace: bool = False) -> None:
        state = self._state(lap)
        passed = bisect.bisect_right(state.blocks, position, key=lambda block: block.start + block.count)
        state.held_bytes -= sum(block.nbytes for block in state.blocks[:passed])
        del state.blocks[:passed]
        del state.restart_points[: self._restart_index(state, position)]
        if not keep_trace and (first := self._lineage(state).release(position)) is not None and self.op.traces:
            self.inputs[0].release(lap, first)

    def progress(self, lap: Lap, pending: Pending, parts: list[np.ndarray]) -> Progress:
        if not pending.start:
            return NONE_READ
        return super().progress(lap, self._lineage(self._state(lap)).traced(pending, parts), parts)

    def joined(self, shares: list[tuple[Checkpoint, Pending, int]]) -> Checkpoint:
        assert self._stream is not None
        points = [(RestartPoint(*checkpoint or ()), pending, stop) for checkpoint, pending, stop in shares]
        return list(RestartPoint(extra=self._stream.op.joined([(at.input, at.extra, *rest) for at, *rest in points])))

    def drop_blocks(self) -> None:
        """For a run that has ended. Checkpoints still work."""
        for state in self.laps.values():
            state.blocks, state.held_bytes, state.last_good, state.tasks = [], 0, None, {}


class CountRouter(Router[Count], of=Count):
    """Wants all of its input, and lets go of each row as soon as it is known to exist."""

    rows = 0  # so far, or `ENDLESS`

    def size(self, lap: Lap, want: int) -> Size:
        self.rows, final = self.inputs[0].size(lap, ENDLESS)
        return Size(0, True) if final or self.rows >= ENDLESS else NOT_YET

    def unread(self, lap: Lap, position: int) -> list[Unread]:
        return super().unread(lap, self.rows) if self.rows < ENDLESS else []


def spools_of(routers: list[Router[Any]]) -> list[SpoolRouter]:
    """The last first, since what it wants decides what the ones below it want."""
    return [router for router in reversed(routers) if isinstance(router, SpoolRouter)]
