"""`pack`: sequences of any length into rows of one length."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np

from feedline.blocks import columns, keys, values
from feedline.blocks.block import KEY, Block
from feedline.blocks.keys import Rng
from feedline.ops.base import Cursor, Stream
from feedline.ops.context import Context
from feedline.ops.maps import require_columns, require_distinct
from feedline.ops.positions import Checkpoint, Lap
from feedline.ops.transforms.general.columnar import filled
from feedline.ops.transforms.text.common import spread


@dataclass(eq=False)
class Pack(Stream):
    length: int
    reads: Sequence[str]
    pad: float | dict[str, float]
    split: bool
    drop_remainder: bool

    name = "pack"

    def describe(self) -> str:
        return f"pack({self.length})"

    def identity(self) -> Any:
        return self.length, self.reads, self.pad, self.split, self.drop_remainder

    def resolved(self, inputs: Sequence[list[str]]) -> Self:
        return self.replace(reads=self.reads or inputs[0])

    def output_columns(self, inputs: Sequence[list[str]]) -> list[str]:
        require_columns(self, self.reads, inputs[0])
        require_columns(self, list(self.pad) if isinstance(self.pad, dict) else [], self.reads)
        return require_distinct(self, [*self.reads, "segment_ids", "position_ids"])

    def open(self, lap: Lap, position: int, extra: Checkpoint) -> Cursor:
        return _Packer(self, position, extra or 0)


class _Segment(NamedTuple):
    """The items from `offset` on of the input row at `position`, or as many of them as fit."""

    position: int
    offset: int
    tag: np.ndarray
    vectors: list[np.ndarray]


class _Packer(Cursor):
    """Resumes from the first part of the unfinished row."""

    def __init__(self, op: Pack, position: int, offset: int) -> None:
        self.op, self.position, self.resumed = op, position, (position, offset)
        self.parts: list[_Segment] = []
        self.room = op.length
        self.blanks: list[np.ndarray] = []  # per column, its pad value in its dtype

    def _check(self, vectors: list[np.ndarray]) -> None:
        op = self.op
        for name, vector in zip(op.reads, vectors):
            if not isinstance(vector, np.ndarray) or vector.ndim != 1 or values.is_text(vector):
                raise ValueError(f'expected vectors of numbers, and column "{name}" holds {values.describe(vector)}.')
            if len(vector) != len(vectors[0]):
                raise ValueError(f'column "{op.reads[0]}" has {len(vectors[0])} items and "{name}" has {len(vector)}.')
        if len(vectors[0]) > op.length and not op.split:
            raise ValueError(f"its {len(vectors[0])} items do not fit in {op.length}. Truncate it, or pass split=True.")
        if len(vectors[0]):
            self.blanks = self.blanks or [
                filled((), "pad_value", op.pad.get(name, 0) if isinstance(op.pad, dict) else op.pad, vector)
                for name, vector in zip(op.reads, vectors)
            ]
            for name, vector, blank in zip(op.reads, vectors, self.blanks):
                if vector.dtype != blank.dtype:
                    raise ValueError(f'column "{name}" holds {vector.dtype} here, and {blank.dtype} before.')

    def _close(self) -> list[_Segment]:
        parts, self.parts, self.room = self.parts, [], self.op.length
        return parts

    def step(self, block: Block, rows: int, last: bool, context: Context) -> Block:
        op, start = self.op, self.position
        self.position += len(block)

        def read(index: int, rng: Rng, given: Block = block) -> tuple[int, list[np.ndarray]]:
            vectors = [columns.row(given.columns[name], index) for name in op.reads]
            self._check(vectors)
            return start + index, vectors

        found, block = context.each_row(op.name, block, read, 0, False, op.reads)
        with context.meter.span(context.node, op.name):
            finished = []
            for (position, vectors), tag in zip(found, block.tags):
                size, offset = len(vectors[0]), self.resumed[1] if position == self.resumed[0] else 0
                if not op.split and size > self.room:
                    finished.append(self._close())
                while offset < size:
                    end = min(size, offset + self.room)
                    self.parts.append(_Segment(position, offset, tag, [vector[offset:end] for vector in vectors]))
                    self.room, offset = self.room - (end - offset), end
                    if not self.room:
                        finished.append(self._close())
            if last and block.error is None and (rest := self._close()) and not op.drop_remainder:
                finished.append(rest)
            return Block.concat([self._rows(finished), Block.empty(block.error)])

    def _rows(self, finished: list[list[_Segment]]) -> Block:
        if not finished:
            return Block.empty()
        parts = [part for row in finished for part in row]
        sizes = np.array([len(part.vectors[0]) for part in parts])
        totals = np.array([sum(len(part.vectors[0]) for part in row) for row in finished])
        used = np.arange(self.op.length) < totals[:, None]
        made: dict[str, columns.Column] = {
            name: spread(np.concatenate([part.vectors[index] for part in parts]), used, self.blanks[index])
            for index, name in enumerate(self.op.reads)
        }
        segments = [number for row in finished for number in range(1, len(row) + 1)]
        zero = np.int32(0)
        made["segment_ids"] = spread(np.repeat(segments, sizes), used, zero)
        made["position_ids"] = spread(np.arange(sizes.sum()) - np.repeat(sizes.cumsum() - sizes, sizes), used, zero)
        tags = np.array([row[0].tag for row in finished])
        tags[:, KEY] = keys.derive_many(tags[:, KEY], np.array([row[0].offset for row in finished]))
        return Block(made, tags)

    def checkpoint(self) -> tuple[int, Checkpoint]:
        if self.parts:
            return self.parts[0].position, self.parts[0].offset
        return self.resumed if self.position == self.resumed[0] else (self.position, 0)
