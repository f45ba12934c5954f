"""Runs jobs. It is the same code in a Ray actor, on a thread of the user's process and in the consumer."""

import os
import sys
import threading
import time
import traceback
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from feedline.actors.job import Advance, Call, Combine, Compute, Given, Job, Read, Receipt
from feedline.blocks.block import PADDING, Block
from feedline.common.errors import is_own_file
from feedline.native._order import tags
from feedline.ops.base import Cursor
from feedline.ops.context import Context
from feedline.ops.meter import Meter


class Activity(NamedTuple):
    """What a job is doing right now."""

    op: int
    step: str
    tag: tuple[int, ...] | None
    seconds: float
    stack: str


class Runner:
    """The ops of one stage, armed in one process."""

    def __init__(self, ops: dict[int, Any], own_process: bool = False) -> None:
        self.ops, self.own_process = ops, own_process
        self._cursors: dict[int, Cursor] = {}
        self._busy: dict[int, tuple[Context, float]] = {}  # by thread
        self._cancelled = False

    def run(
        self, call: Call, blocks: Sequence[Block], trail: Callable[[Context], None] | None = None
    ) -> tuple[Block, Receipt]:
        start, thread = time.perf_counter(), threading.get_ident()
        context = Context(Meter(call.profiled), self.own_process, trail)
        self._busy[thread] = context, start
        context.cancelled = self._cancelled
        try:
            block = self.evaluate(call.job, blocks, context)
        finally:
            del self._busy[thread]
        seconds = time.perf_counter() - start
        receipt = Receipt(len(block), block.nbytes, seconds, block.error, block.gaps, context.faults, context.notes)
        receipt.pid = os.getpid()
        if call.profiled:
            receipt.spans = context.meter.spans
        if isinstance(call.job, Advance) and block.error is None:
            cursor = self._cursors[call.job.op]
            receipt.mark, receipt.done = cursor.mark(), cursor.done or call.job.last
        return block, receipt

    def evaluate(self, job: Job, blocks: Sequence[Block], context: Context) -> Block:
        if isinstance(job, Given):
            return Block.concat([blocks[i] if rows is None else blocks[i].take(rows) for i, rows in job.pieces])
        return context.meter.gave(job.op, self._computed(job, blocks, context))

    def _computed(self, job: Read | Compute | Combine | Advance, blocks: Sequence[Block], context: Context) -> Block:
        if isinstance(job, Combine):
            parts = [self.evaluate(part, blocks, context) for part in job.inputs]
            with context.meter.span(job.op, "") as span:
                block = job.join(parts)
                span.rows = len(block)
            return block
        op = self.ops[job.op]
        if isinstance(job, Read):
            block = Block({}, tags(op.row_key(job.lap), job.slots, job.records, job.op | PADDING * op.padding))
        else:
            block = Block.empty() if job.input is None else self.evaluate(job.input, blocks, context)
        context.op, context.lap, context.step = op, job.lap, ""
        try:
            if isinstance(job, Read):
                return op.read(block, job.records, context)
            if isinstance(job, Compute):
                return op.apply(block, context) if len(block) else block
            if job.opening is not None:
                self._cursors[job.op] = op.open(job.lap, *job.opening)
            return self._cursors[job.op].step(block, job.rows, job.last, context)
        except Exception as error:
            return Block.empty(context.fault(error, None, user_code=op.user_code))

    def cancel(self) -> None:
        """Stop the jobs under way at their next row."""
        self._cancelled = True
        for context, _ in list(self._busy.values()):
            context.cancelled = True

    def activity(self) -> list[Activity]:
        found = []
        for thread, (context, start) in list(self._busy.items()):
            if hasattr(context, "op") and (frame := sys._current_frames().get(thread)) is not None:
                frames = traceback.extract_stack(frame)
                last_own = max(i for i, entry in enumerate(frames) if is_own_file(entry.filename))
                stack = "".join(traceback.format_list(frames[last_own + 1 :] or frames[-1:]))
                found.append(Activity(context.op.id, context.step, context.tag, time.perf_counter() - start, stack))
        return found
