"""`batch_by_length`: batches of about one size in memory, from rows of any length."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from feedline.blocks import columns, values
from feedline.blocks.block import Block
from feedline.blocks.keys import Rng
from feedline.ops.base import Cursor, Stream
from feedline.ops.batching.padding import PaddedGroup, PadInfo
from feedline.ops.context import Context
from feedline.ops.maps import require_columns, require_distinct
from feedline.ops.positions import Checkpoint, Lap
from feedline.ops.tracing import Grouped


def grouped_by_length(lengths: Sequence[int], total: int) -> list[list[int]]:
    """Groups of indices whose count times their greatest length is at most `total`, in the order of their first rows.

    They are filled from the longest down: the lengths [2, 5, 3, 5] and a total of 10 give [[0, 2], [1, 3]].
    """
    order, groups, start = sorted(range(len(lengths)), key=lambda index: -lengths[index]), [], 0
    while start < len(order):
        count = total // max(1, lengths[order[start]])
        groups.append(sorted(order[start : start + count]))
        start += count
    return sorted(groups)


@dataclass(eq=False)
class BatchByLength(Stream):
    """Sorts each `window` rows by the length of the first of `reads`, and cuts them into padded batches."""

    total: int
    reads: Sequence[str]
    window: int
    pad: dict[str, float]

    name = "batch_by_length"
    batches = resizes = True

    def describe(self) -> str:
        return f"batch_by_length({self.total})"

    def identity(self) -> Any:
        return self.total, self.reads, self.window, self.pad

    def output_columns(self, inputs: Sequence[list[str]]) -> list[str]:
        require_columns(self, [*self.reads, *self.pad], inputs[0])
        return require_distinct(self, [*inputs[0], *(f"{name}_length" for name in self.reads)])

    def open(self, lap: Lap, position: int, extra: Checkpoint) -> Cursor:
        return _Windows(self, position)

    def lengths_of(self, block: Block, index: int) -> list[int]:
        lengths = []
        for name in self.reads:
            if not isinstance(value := columns.row(block.columns[name], index), np.ndarray) or not value.ndim:
                raise ValueError(f'column "{name}" holds {values.describe(value)}, which has no length.')
            lengths.append(value.shape[-1])
        if lengths[0] > self.total:
            raise ValueError(f"its length {lengths[0]:,} is over the {self.total:,} of a whole batch.")
        return lengths

    def batches_of(self, node: int, rows: Block, lengths: np.ndarray, groups: list[list[int]]) -> Block:
        arrays = [name for name, column in rows.columns.items() if getattr(columns.row(column, 0), "ndim", 0)]
        pad: PadInfo = {name: (None, self.pad.get(name)) for name in arrays}
        rows = rows.with_columns(rows.columns | {f"{name}_length": one for name, one in zip(self.reads, lengths.T)})
        return PaddedGroup(node, np.array(list(map(len, groups))), pad)([rows.take(np.concatenate(groups))])


class _Windows(Cursor):
    """Resumes from the first row of the window that is not yet full."""

    def __init__(self, op: BatchByLength, position: int) -> None:
        self.op, self.position = op, position
        self.waiting: dict[int, Block] = {}  # by position
        self.lengths: list[list[int]] = []

    def _emptied(self, context: Context) -> Block:
        rows, lengths = Block.concat(list(self.waiting.values())), np.array(self.lengths, np.int32)
        groups = grouped_by_length(lengths[:, 0].tolist(), self.op.total)
        left = np.array(list(self.waiting))[np.concatenate(groups)]
        stop = int(left.max()) + 1
        for group in groups:
            members, left = np.split(left, [len(group)])
            context.note(Grouped(members.tolist(), left, stop))
        self.waiting, self.lengths = {}, []
        return self.op.batches_of(context.node, rows, lengths, groups)

    def step(self, block: Block, rows: int, last: bool, context: Context) -> Block:
        op, start = self.op, self.position
        self.position += len(block)

        def measure(index: int, rng: Rng, given: Block = block) -> tuple[int, list[int]]:
            return start + index, op.lengths_of(given, index)

        found, block = context.each_row(op.name, block, measure, columns=op.reads)
        batches = []
        with context.meter.span(context.node, op.name):
            for index, (position, lengths) in enumerate(found):
                self.waiting[position] = block.take(slice(index, index + 1))
                self.lengths.append(lengths)
                if len(self.waiting) == op.window:
                    batches.append(self._emptied(context))
            if last and block.error is None and self.waiting:
                batches.append(self._emptied(context))
        return Block.concat([*batches, Block.empty(block.error)])

    def checkpoint(self) -> tuple[int, Checkpoint]:
        return next(iter(self.waiting), self.position), None
