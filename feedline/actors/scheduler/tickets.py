"""Tickets, and how one becomes tasks.

A ticket is a range of positions that the consumer or a spool wants. A task is the part of that work which one replica
of one stage does in one go. A ticket for batches 10 and 11 of 64 images may become three tasks that read and decode
43 records each; its own job then says how to stack their three blocks into two batches.
"""

import itertools
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Protocol, cast

import numpy as np

from feedline.actors.job import Advance, Combine, Compute, Given, Handle, Job, Read
from feedline.actors.plan.placement import Stage
from feedline.blocks.columns import Rows
from feedline.common.errors import Fault, OpError
from feedline.ops.base import Map, Source, View
from feedline.ops.node import Node
from feedline.ops.positions import Checkpoint, Lap, Size
from feedline.ops.router import Part, Router


@dataclass
class CostEstimate:
    """The seconds and bytes that a row has cost lately, and from those how many rows make a good unit of work."""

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
        """As many as fit in both limits. Sizes start at 1 and grow 16 times at most, since early guesses are poor."""
        fit = min(seconds / max(self.seconds, 1e-9), nbytes / max(self.nbytes, 1.0), 16 * self.largest)
        return max(1, int(fit))


@dataclass
class Load:
    """What the tickets of the consumer, or of one spool, cost, and how many replicas the unfinished ones keep busy."""

    cost: CostEstimate = field(default_factory=CostEstimate)
    replicas: int = 0


@dataclass(eq=False, slots=True)
class Task:
    """One job for one replica of `stage`, which gives `rows` rows of `node`."""

    ticket: "Ticket"
    stage: Stage
    node: Node
    rows: int
    job: Any = None
    inputs: list["Handle | Task"] = field(default_factory=list)  # the job's blocks, or tasks that will give them
    number: int = 0  # tasks are sent in this order
    waiting: int = 0  # how many of `inputs` are unfinished tasks
    parent: "Task | None" = None  # the task that takes its block, if its ticket does not
    profiled: bool = False
    deaths: int = 0  # of workers that were running it. After one, its worker notes each row before it touches it
    suspect: Any = None  # the node, step and row at which the last death happened
    # Once it is finished:
    handle: Any = None
    report: Any = None


@dataclass(eq=False, slots=True)
class Ticket:
    """`count` positions of a lap from `start` on. `job` makes their rows from the blocks that `inputs` give.

    A consumer's ticket with no positions marks the end of its epoch.
    """

    lap: Lap
    start: int
    count: int
    load: Load = field(default_factory=Load)
    job: Any = None
    inputs: list[Handle | Task] = field(default_factory=list)
    tasks: list[Task] = field(default_factory=list)  # all of them, in every stage
    error: Exception | None = None  # raised in its place
    # Kept by the dispatcher:
    unfinished: int = 0  # tasks
    width: int = 1  # how many replicas it can keep busy
    expected_bytes: int = 0  # what it counts for in the budget until it is finished
    nbytes: int = 0  # of the blocks in `inputs` that its tasks have made
    touched_bytes: int = 0  # those, the blocks between its stages, and the rows that it takes from spools
    seconds: float = 0.0
    faults: list[Fault] = field(default_factory=list)  # of its rows that were left out
    dropped: bool = False  # the results of its tasks are no longer wanted
    # For a spool's ticket:
    last: bool = False  # whether it ends the input's lap
    input_size: int = 0  # as far as it was known when the ticket was issued


def handles(inputs: list[Handle | Task]) -> list[Handle]:
    return [item.handle if isinstance(item, Task) else item for item in inputs]


def available(router: Router[Any], lap: Lap, start: int, rows: int) -> tuple[int, Size]:
    """How many of `rows` rows from `start` on exist. If asking for them all fails, the first may still be there.

    An op that is called on batches gets a whole number of them, so the count may be above `rows`.
    """
    unit = router.op.rows_per_call or 1
    rows += -rows % unit
    try:
        size = router.size(lap, start + rows)
    except OpError:
        rows, size = unit, router.size(lap, start + unit)
    return max(0, min(rows, size.known - start)), size


class HoldsRows(Protocol):
    """The router of a spool."""

    def held_rows(self, lap: Lap, positions: np.ndarray, inputs: list[Handle | Task]) -> tuple[Job, int]:
        """Add the blocks that hold some rows to `inputs`. Returns the job that picks the rows, and their bytes."""


class TaskBuilder:
    """Follows routes down from a router, and cuts the work into tasks wherever the stage changes.

    `rows_per_task(node, stage, rows)` says into what size to cut `rows` rows.
    """

    def __init__(self, stage_of: Mapping[int, Stage], rows_per_task: Callable[[Node, Stage, int], int]) -> None:
        self._stage_of, self._rows_per_task = stage_of, rows_per_task
        self._numbers = itertools.count()

    def build(self, ticket: Ticket, router: Router[Any]) -> None:
        """Give a ticket the job and the tasks that make its rows of a router's node."""
        ticket.job = self._job(ticket, self._whole(ticket, router))

    def build_step(self, ticket: Ticket, stream: Router[Any], opening: tuple[int, Checkpoint] | None) -> None:
        """Give a ticket one task, which advances a stream over the ticket's rows of the stream's input."""
        task, below = Task(ticket, self._stage_of[stream.node.id], stream.node, ticket.count), None
        if stream.inputs and ticket.count:
            below = self._job(task, self._whole(ticket, stream.inputs[0]))
        self._add(task, ticket, Advance(stream.node.id, ticket.lap, below, ticket.count, ticket.last, opening))

    def _whole(self, ticket: Ticket, router: Router[Any]) -> Part:
        return Part(router, ticket.lap, np.arange(ticket.start, ticket.start + ticket.count))

    def _job(self, owner: Task | Ticket, part: Part) -> Job:
        """The job with which `owner` makes some rows. What belongs to another stage becomes its input."""
        router, lap, positions, slots = part
        node, op = router.node, router.op
        ticket, stage = (owner.ticket, owner.stage) if isinstance(owner, Task) else (owner, None)
        if self._stage_of.get(node.id, stage) is not stage:
            return self._cut(ticket, owner, part)
        if isinstance(op, Source):
            return Read(node.id, lap, positions, positions if slots is None else slots)
        if isinstance(op, View):
            parts, join = router.route(lap, positions)
            if slots is not None and not op.joins:  # the last sampler's slots tell apart the rows that it repeats
                parts = [parts[0]._replace(slots=slots)]
            jobs = [self._job(owner, inner) for inner in parts]
            return jobs[0] if join is None else Combine(node.id, join, jobs)
        if isinstance(op, Map):
            return Compute(node.id, lap, self._job(owner, part._replace(input=router.inputs[0])))
        job, nbytes = cast(HoldsRows, router).held_rows(lap, positions, owner.inputs)
        ticket.touched_bytes += nbytes
        return job

    def _cut(self, ticket: Ticket, owner: Task | Ticket, part: Part) -> Given:
        """Have tasks of equal size in the node's own stage make some rows. No cut falls within one call's batch."""
        router, lap, positions, slots = part
        stage, count, unit = self._stage_of[router.node.id], len(positions), router.op.rows_per_call or 1
        units = -(-count // unit)
        tasks = min(units, max(1, round(count / self._rows_per_task(router.node, stage, count))))
        ticket.width = max(ticket.width, tasks)
        pieces: list[tuple[int, Rows | None]] = []
        for index in range(tasks):
            rows = slice(index * units // tasks * unit, min(count, (index + 1) * units // tasks * unit))
            task = Task(ticket, stage, router.node, rows.stop - rows.start)
            job = self._job(task, Part(router, lap, positions[rows], None if slots is None else slots[rows]))
            pieces.append((self._add(task, owner, job), None))
        return Given(pieces)

    def _add(self, task: Task, owner: Task | Ticket, job: Job) -> int:
        """Returns the index of the task's block among the owner's inputs."""
        task.job, task.number = job, next(self._numbers)
        task.ticket.tasks.append(task)
        if isinstance(owner, Task):
            task.parent = owner
            owner.waiting += 1
        owner.inputs.append(task)
        return len(owner.inputs) - 1
