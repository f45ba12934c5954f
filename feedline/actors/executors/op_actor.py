"""The op actor: a stage's ops in a worker process, whether that is a local one or a Ray actor."""

import contextlib
import io
import os
import threading
import traceback
from collections.abc import Callable, Sequence
from typing import Any

from feedline.actors.job import Job, Position, Report
from feedline.actors.runner import Activity, Runner
from feedline.blocks import arrow, memory  # noqa: F401 - arrow is loaded now, so that the first job does not pay for it
from feedline.blocks.block import Block
from feedline.common.errors import Fault

_out, _err = io.StringIO(), io.StringIO()  # the same for every job, since a log handler keeps the stream that it finds


def _drained(stream: io.StringIO) -> str:
    text = stream.getvalue()
    stream.seek(0)
    stream.truncate()
    return text


def prepare_process() -> None:
    """Settings that suit a worker, and would not suit the trainer."""
    os.environ.setdefault("TOKENIZERS_PARALLELISM", "false")  # the workers already fill the cores
    memory.keep_freed_memory()


class OpActor:
    """Runs one job at a time, and answers for it meanwhile. `copy` passes a value through the executor's pickling."""

    def __init__(self, runner: Runner, copy: Callable[[Any], Any]) -> None:
        self._runner, self._copy = runner, copy
        self._running = threading.Lock()  # held during a job, so that no kernel is closed under it

    def start(self) -> Report:
        """Build the stage's models. The report has the failure, if there is one, and what was printed."""
        with self._running, contextlib.redirect_stdout(_out), contextlib.redirect_stderr(_err):
            if (fault := self._runner.start()) is not None:
                self._make_portable(fault)
        return Report(0, 0, 0.0, fault, printed=(_drained(_out), _drained(_err)), pid=os.getpid())

    def run(
        self, job: Job, blocks: Sequence[Block], profiled: bool, trail: Callable[[Position], None] | None
    ) -> tuple[Block, Report]:
        """`trail` hears of each row before it is touched. Raises `Cancelled` once the actor is closed."""
        with self._running, contextlib.redirect_stdout(_out), contextlib.redirect_stderr(_err):
            note = None if trail is None else lambda context: trail(Position(context.node, context.step, context.tag))
            block, report = self._runner.run(job, blocks, profiled, note)
        for fault in filter(None, [block.error, *report.faults, *report.fallbacks]):
            self._make_portable(fault)
        report.printed = _drained(_out), _drained(_err)
        return block, report

    def _make_portable(self, fault: Fault) -> None:
        """Frames do not pickle, so they travel as a note. Nor does every exception."""
        cause = fault.cause
        frames = "".join(traceback.format_tb(cause.__traceback__))
        try:
            self._copy(cause)
        except Exception:
            cause = fault.cause = RuntimeError(f"{type(cause).__name__}: {cause}")
        if frames:
            cause.add_note(f"In a worker process (most recent call last):\n{frames.rstrip()}")
        cause.__traceback__ = None

    def activity(self) -> list[Activity]:
        return self._runner.activity()

    def cancel(self) -> None:
        """Stop the job under way at its next row, and every later one. Any thread may call it."""
        self._runner.cancel()

    def close(self) -> None:
        self.cancel()
        with self._running:
            self._runner.close()
