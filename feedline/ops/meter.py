"""The clocks around each step of each op."""

import time
from collections.abc import Iterator
from dataclasses import dataclass
from types import TracebackType
from typing import Any

from feedline.ops.block import Block

CONSUMER = -1


@dataclass(slots=True)
class Span:
    """One step of one op on one block."""

    op: int
    step: str
    start: float = 0.0
    wall: float = 0.0
    cpu: float = 0.0
    rows: int = 0

    def __enter__(self) -> "Span":
        self.start, self.cpu = time.time(), time.thread_time()
        return self

    def __exit__(self, kind: type | None, error: BaseException | None, traceback: TracebackType | None) -> None:
        self.wall, self.cpu = time.time() - self.start, time.thread_time() - self.cpu

    def lap(self, block: Block, index: int) -> None:
        """Called after each row."""


class Meter:
    """Collects the spans of one job."""

    def __init__(self, detailed: bool = False) -> None:
        self.detailed = detailed
        self.spans: list[Span] = []

    def span(self, op: int, step: str) -> Span:
        self.spans.append(Span(op, step))
        return self.spans[-1]

    def consuming(self, rows: Iterator[list[Any]]) -> Iterator[list[Any]]:
        """The consumer's rows, with the time to make each one charged to the op `CONSUMER`."""
        while True:
            with self.span(CONSUMER, "copy") as span:
                row = next(rows, None)
            if row is None:
                return
            span.rows = 1
            yield row
            del row


def phases() -> dict[str, float] | None:
    """Where a fused kernel adds the CPU seconds of its later phases, by name, if this thread's span is profiled."""
    return None
