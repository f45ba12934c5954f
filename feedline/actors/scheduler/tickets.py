"""Tickets, and how the views turn one into tasks."""

import itertools
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from feedline.actors.job import Advance, Combine, Compute, Given, Job, Read, Receipt
from feedline.actors.plan.placement import Stage
from feedline.actors.scheduler.spool import Lane, Spool
from feedline.blocks.block import Block
from feedline.blocks.columns import Rows
from feedline.common.errors import Fault
from feedline.ops.base import Lap, Op, Source, View
from feedline.ops.joins import Merge


@dataclass
class Pace:
    """What a row has cost lately, and from that how many rows make a good unit of work."""

    seconds: float = 0.0
    nbytes: float = 0.0
    largest: int = 0  # the most rows measured at once; 0 before the first measurement

    def update(self, rows: int, seconds: float, nbytes: float) -> None:
        if rows:
            weight = 1.0 if rows > self.largest else 0.3 * rows / self.largest
            self.seconds += weight * (seconds / rows - self.seconds)
            self.nbytes += weight * (nbytes / rows - self.nbytes)
            self.largest = max(self.largest, rows)

    def rows(self, seconds: float, nbytes: float) -> int:
        fit = min(seconds / max(self.seconds, 1e-9), nbytes / max(self.nbytes, 1.0), 16 * self.largest)
        return max(1, int(fit))


@dataclass
class Flow:
    """The tickets of the consumer, or of one spool."""

    pace: Pace = field(default_factory=Pace)
    busy: int = 0  # how many replicas the unfinished ones can keep at work


@dataclass(eq=False, slots=True)
class Task:
    """One call to one stage. `inputs` are handles, or tasks that will give one."""

    ticket: "Ticket"
    stage: Stage
    op: Op
    rows: int
    job: Any = None
    inputs: list[Any] = field(default_factory=list)
    number: int = 0
    waiting: int = 0
    parent: "Task | None" = None
    handle: Any = None
    receipt: Receipt | None = None
    deaths: int = 0
    suspect: Any = None  # the op and row that the last death happened at
    sent: float = 0.0


@dataclass(eq=False, slots=True)
class Ticket:
    """A range of positions of one lap. The tasks in `inputs` give the blocks that `job` turns into its rows."""

    lap: Lap
    start: int
    count: int
    flow: Flow
    job: Any = None
    inputs: list[Any] = field(default_factory=list)
    tasks: list[Task] = field(default_factory=list)
    unfinished: int = 0
    width: int = 1  # how many replicas it can keep busy
    nbytes: int = 0  # of its finished blocks
    touched: int = 0  # the bytes of those, of the blocks between stages, and of the rows that it takes from spools
    expected: int = 0
    seconds: float = 0.0
    faults: list[Fault] = field(default_factory=list)
    last: bool = False
    total: int = 0  # the input's known size when it was issued
    dropped: bool = False
    error: Exception | None = None


def handles(inputs: list[Any]) -> list[Any]:
    return [item.handle if isinstance(item, Task) else item for item in inputs]


class Router:
    """Follows routes down from an op, and cuts the work into tasks wherever the stage changes."""

    def __init__(self, stages: dict[int, Stage], rows_per_task: Any) -> None:
        self._stages = stages
        self._rows_per_task = rows_per_task  # (op, stage, rows asked for) -> rows
        self._numbers = itertools.count()

    def for_consumer(self, ticket: Ticket, root: Op) -> None:
        ticket.job = self._job(ticket, None, ticket, root, ticket.lap, self._positions(ticket), None)

    def for_spool(self, ticket: Ticket, spool: Spool, lane: Lane) -> None:
        op, positions = spool.inputs[0], self._positions(ticket)
        if spool.stream is None:
            self._cut(ticket, ticket, op, ticket.lap, positions, None)
            return
        task = Task(ticket, self._stages[op.id], op, ticket.count)
        below = None
        if op.inputs and ticket.count:
            below = self._job(ticket, task.stage, task, op.inputs[0], ticket.lap, positions, None)
        self._add(task, ticket, Advance(op.id, ticket.lap, below, ticket.count, ticket.last, lane.opening))
        lane.opening = None

    def _positions(self, ticket: Ticket) -> np.ndarray:
        return np.arange(ticket.start, ticket.start + ticket.count)

    def _add(self, task: Task, owner: Task | Ticket, job: Job) -> int:
        task.job, task.number = job, next(self._numbers)
        task.ticket.tasks.append(task)
        if isinstance(owner, Task):
            task.parent = owner
            owner.waiting += 1
        owner.inputs.append(task)
        return len(owner.inputs) - 1

    def _cut(
        self, ticket: Ticket, owner: Task | Ticket, op: Op, lap: Lap, positions: np.ndarray, slots: np.ndarray | None
    ) -> Given:
        stage, count = self._stages[op.id], len(positions)
        parts = min(count, max(1, round(count / self._rows_per_task(op, stage, count))))
        ticket.width = max(ticket.width, parts)
        pieces: list[tuple[int, Rows | None]] = []
        for part in range(parts):
            rows = slice(part * count // parts, (part + 1) * count // parts)
            task = Task(ticket, stage, op, rows.stop - rows.start)
            job = self._job(ticket, stage, task, op, lap, positions[rows], None if slots is None else slots[rows])
            pieces.append((self._add(task, owner, job), None))
        return Given(pieces)

    def _job(
        self,
        ticket: Ticket,
        stage: Stage | None,
        owner: Task | Ticket,
        op: Op,
        lap: Lap,
        positions: np.ndarray,
        slots: np.ndarray | None,
    ) -> Job:
        if isinstance(op, Spool):
            return self._held(ticket, owner, op, lap, positions)
        if self._stages.get(op.id, stage) is not stage:
            return self._cut(ticket, owner, op, lap, positions, slots)
        if isinstance(op, Source):
            return Read(op.id, lap, positions, positions if slots is None else slots)
        if not isinstance(op, View):
            return Compute(op.id, lap, self._job(ticket, stage, owner, op.inputs[0], lap, positions, slots))
        parts, join = op.route(lap, positions)
        if slots is not None and not op.joins:  # the last sampler's positions tell apart the rows that it repeats
            parts = [parts[0]._replace(slots=slots)]
        jobs = [self._job(ticket, stage, owner, *part) for part in parts]
        return jobs[0] if join is None else Combine(op.id, join, jobs)

    def _held(self, ticket: Ticket, owner: Task | Ticket, spool: Spool, lap: Lap, positions: np.ndarray) -> Job:
        found, sources = spool.locate(lap, positions)
        pieces: list[tuple[int, Rows | None]] = []
        for piece, rows in found:
            count = rows.stop - rows.start if isinstance(rows, slice) else len(rows)
            ticket.touched += piece.nbytes * count // piece.count
            local = isinstance(piece.handle, Block)  # cut now, so that only these rows are sent to a worker
            pieces.append((len(owner.inputs), None if local else rows))
            owner.inputs.append(piece.handle.take(rows) if local else piece.handle)
        if (sources[1:] >= sources[:-1]).all():
            return Given(pieces)
        return Combine(spool.id, Merge(sources), [Given([piece]) for piece in pieces])
