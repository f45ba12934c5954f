"""`bucket_batch_by_length`."""

import bisect
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from feedline.blocks import columns, values
from feedline.blocks.block import Block
from feedline.blocks.keys import Rng
from feedline.ops.base import Cursor, RunsIn, Stream
from feedline.ops.batching.padding import PaddedGroup, PadInfo
from feedline.ops.context import Context
from feedline.ops.maps import require_columns
from feedline.ops.positions import Checkpoint, Lap
from feedline.ops.tracing import Grouped
from feedline.ops.transform import function_name


@dataclass(eq=False)
class Bucket(Stream):
    """Sorts rows into buckets by length, and gives a padded batch whenever a bucket is full."""

    reads: Sequence[str]
    boundaries: Sequence[int]
    sizes: Sequence[int]
    length: Callable[..., int] | None
    pad: PadInfo
    pad_to_boundary: bool
    drop_remainder: bool

    name = "bucket_batch_by_length"
    batches = resizes = True

    def __post_init__(self) -> None:
        self.user_code = self.length is not None
        self.runs_in = RunsIn.TRAINER if self.user_code else RunsIn.ANY

    def identity(self) -> Any:
        length = self.length and function_name(self.length)
        return self.reads, self.boundaries, self.sizes, length, self.pad, self.pad_to_boundary, self.drop_remainder

    def functions(self) -> list[Any]:
        return [] if self.length is None else [self.length]

    def output_columns(self, inputs: Sequence[list[str]]) -> list[str]:
        require_columns(self, [*self.reads, *self.pad], inputs[0])
        return inputs[0]

    def open(self, lap: Lap, position: int, extra: Checkpoint) -> Cursor:
        return _Buckets(self, position, extra or [0] * len(self.sizes))

    def bucket_of(self, row: list[Any]) -> int:
        if self.length is not None:
            length = int(self.length(*map(values.shown, row)))
        else:
            length = len(row[0]) if np.ndim(row[0]) else 1
        bucket = bisect.bisect_right(self.boundaries, length)
        if self.pad_to_boundary and bucket == len(self.boundaries):
            raise ValueError(f"its length {length} is past the last boundary, so there is none to pad to.")
        return bucket

    def batch(self, node: int, bucket: int, rows: list[Block]) -> Block:
        pad = self.pad
        if self.pad_to_boundary:
            most = self.boundaries[bucket] - 1
            pad = {name: (shape and [size or most for size in shape], fill) for name, (shape, fill) in pad.items()}
        return PaddedGroup(node, np.array([len(rows)]), pad)([Block.concat(rows)])


class _Buckets(Cursor):
    """Resumes from the oldest row still waiting, passing over the later rows that already left in a batch."""

    def __init__(self, op: Bucket, position: int, firsts: list[int]) -> None:
        self.op, self.position = op, position
        self.firsts = list(firsts)  # per bucket, the rows before this position have left
        self.waiting: list[dict[int, Block]] = [{} for _ in op.sizes]  # by position

    def _emptied(self, bucket: int, stop: int, context: Context) -> Block:
        rows, self.waiting[bucket] = self.waiting[bucket], {}
        context.note(Grouped(list(rows), np.array([at for others in self.waiting for at in others], np.int64), stop))
        return self.op.batch(context.node, bucket, list(rows.values()))

    def step(self, block: Block, rows: int, last: bool, context: Context) -> Block:
        op, start = self.op, self.position
        self.position += len(block)

        def place(index: int, rng: Rng, given: Block = block) -> tuple[int, int]:
            return start + index, op.bucket_of([columns.row(given.columns[name], index) for name in op.reads])

        places, block = context.each_row(op.name, block, place, 0, op.user_code, op.reads)
        batches = []
        with context.meter.span(context.node, op.name):
            for index, (position, bucket) in enumerate(places):
                if position < self.firsts[bucket]:
                    continue
                waiting = self.waiting[bucket]
                if not waiting:
                    self.firsts[bucket] = position
                waiting[position] = block.take(slice(index, index + 1))
                if len(waiting) == op.sizes[bucket]:
                    batches.append(self._emptied(bucket, position + 1, context))
                    self.firsts[bucket] = position + 1
            if last and block.error is None:
                begun = [] if op.drop_remainder else [bucket for bucket, rest in enumerate(self.waiting) if rest]
                batches += [self._emptied(bucket, self.position, context) for bucket in begun]
                self.waiting = [{} for _ in op.sizes]
        return Block.concat([*batches, Block.empty(block.error)])

    def checkpoint(self) -> tuple[int, Checkpoint]:
        oldest = min((first for first, rows in zip(self.firsts, self.waiting) if rows), default=self.position)
        return oldest, list(self.firsts)
