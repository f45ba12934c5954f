"""Runs jobs. It is the same code in a worker, on a thread of the trainer's process and in the loader."""

import contextlib
import os
import sys
import threading
import time
import traceback
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

from feedline.actors.job import Advance, Combine, Compute, Given, Job, Read, Report
from feedline.blocks.block import PADDING, Block
from feedline.blocks.keys import derive
from feedline.common.errors import Fault, is_own_file
from feedline.common.settings import Settings
from feedline.native._order import tags
from feedline.ops.base import Cursor
from feedline.ops.context import Cancelled, Context
from feedline.ops.meter import Meter, queued_seconds
from feedline.ops.node import Node
from feedline.storage.requests import waited


class Activity(NamedTuple):
    """What a task is doing right now, and for how long it has run."""

    node: int
    step: str
    tag: tuple[int, ...] | None
    seconds: float
    stack: str


def stack_of(thread: int) -> str:
    """Where a thread is, from its last frame in feedline on."""
    if (frame := sys._current_frames().get(thread)) is None:
        return ""
    frames = traceback.extract_stack(frame)
    last_own = max((i for i, entry in enumerate(frames) if is_own_file(entry.filename)), default=0)
    return "".join(traceback.format_list(frames[last_own + 1 :] or frames[-1:]))


def joined(job: Job, blocks: Sequence[Block], meter: Meter, compute: Callable[[Any], Block] | None = None) -> Block:
    """The result of a job. `compute` gives that of each part that needs a kernel; the consumer's jobs have none."""
    if isinstance(job, Given):
        return Block.concat([blocks[i] if rows is None else blocks[i].take(rows) for i, rows in job.pieces])
    if not isinstance(job, Combine):
        assert compute is not None
        return meter.gave(job.node, compute(job))
    parts = [joined(part, blocks, meter, compute) for part in job.inputs]
    with meter.span(job.node, "") as span:
        block = job.join(parts)
        span.rows = len(block)
    return meter.gave(job.node, block)


class Runner:
    """The kernels of some nodes, in one process. Several threads may run jobs at once."""

    def __init__(self, nodes: Iterable[Node], seed: int, settings: Settings, own_process: bool = False) -> None:
        self._nodes = {node.id: node for node in nodes}
        self._kernels = {number: node.op.kernel() for number, node in self._nodes.items()}
        self._seed, self._settings, self._own_process = seed, settings, own_process
        self._cursors: dict[int, Cursor] = {}
        self._busy: dict[int, tuple[Context, float]] = {}  # by thread
        self._cancelled = False
        self._unbuilt = [number for number, node in self._nodes.items() if node.op.builds]
        self._unfit: Fault | None = None  # why one of those could not be built

    def start(self) -> Fault | None:
        """Have the kernels build what they need, once, on the one thread that runs their jobs. Returns a failure."""
        while self._unbuilt and self._unfit is None:
            if self._cancelled:
                raise Cancelled
            context, thread = Context(self._settings, Meter(), self._own_process), threading.get_ident()
            context.node, context.row_key = self._unbuilt.pop(0), derive(self._seed, 2)
            self._busy[thread] = context, time.perf_counter()
            try:
                self._kernels[context.node].set_up(context)
            except (Exception, SystemExit) as error:
                self._unfit = context.fault(error, None, user_code=True)
            finally:
                del self._busy[thread]
        return self._unfit

    def run(
        self, job: Job, blocks: Sequence[Block], profiled: bool = False, trail: Callable[[Context], None] | None = None
    ) -> tuple[Block, Report]:
        """Raises `Cancelled` once `cancel` has been called."""
        unfit = self.start()
        start, waited_before, thread = time.perf_counter(), waited() + queued_seconds(), threading.get_ident()
        context = Context(self._settings, Meter(profiled), self._own_process, trail)
        self._busy[thread] = context, start
        context.cancelled = self._cancelled
        try:
            block = self._evaluate(job, blocks, context) if unfit is None else Block.empty(unfit)
        finally:
            del self._busy[thread]
        report = Report(len(block), block.nbytes, time.perf_counter() - start, block.error, block.gaps, pid=os.getpid())
        report.faults, report.fallbacks = context.faults, context.fallbacks
        report.waited = min(waited() + queued_seconds() - waited_before, 0.9 * report.seconds)
        report.notes, report.spans = context.notes, context.meter.spans
        if isinstance(job, Advance) and block.error is None:
            cursor = self._cursors[job.node]
            report.checkpoint, report.done = cursor.checkpoint(), cursor.done or job.last
        return block, report

    def _evaluate(self, job: Job, blocks: Sequence[Block], context: Context) -> Block:
        return joined(job, blocks, context.meter, lambda part: self._computed(part, blocks, context))

    def _computed(self, job: Read | Compute | Advance, blocks: Sequence[Block], context: Context) -> Block:
        node, kernel = self._nodes[job.node], self._kernels[job.node]
        row_key = node.row_key(self._seed, job.lap)
        if isinstance(job, Read):
            source = job.node | PADDING if getattr(node.op, "padding", False) else job.node
            block = Block({}, tags(row_key, job.slots, job.records, source))
        else:
            block = Block.empty() if job.input is None else self._evaluate(job.input, blocks, context)
        context.lap, context.row_key, context.passes, context.step = job.lap, row_key, node.passes, ""
        context.node = job.node
        try:
            if isinstance(job, Read):
                return kernel.read(block, job.records, context)
            if isinstance(job, Compute):
                return kernel.apply(block, context) if len(block) else block
            if job.opening is not None:
                self._cursors[job.node] = kernel.open(job.lap, *job.opening)
            return self._cursors[job.node].step(block, job.rows, job.last, context)
        except Exception as error:
            return Block.empty(context.fault(error, None, user_code=node.op.user_code or node.op.third_party))

    def cancel(self) -> None:
        """Stop the jobs under way at their next row. Any thread may call it."""
        self._cancelled = True
        for context, _ in list(self._busy.values()):
            context.cancelled = True

    def leave_thread(self) -> None:
        """For a thread that runs no more jobs. It may call user code."""
        with contextlib.ExitStack() as leaving:
            for kernel in list(self._kernels.values()):
                leaving.callback(kernel.leave_thread)

    def close(self) -> None:
        """Close the kernels, once no job runs. It may call user code."""
        self._cursors.clear()
        with contextlib.ExitStack() as closing:
            while self._kernels:
                closing.callback(self._kernels.popitem()[1].close)

    def activity(self) -> list[Activity]:
        now = time.perf_counter()
        return [
            Activity(context.node, context.step, context.tag, now - start, stack_of(thread))
            for thread, (context, start) in list(self._busy.items())
            if hasattr(context, "node")
        ]
