"""Batches whose rows the consumer chooses while the run is under way, as a PyTorch sampler does.

Such a sampler may never end, may draw from the global generators and may follow the training. So the consumer's own
thread calls it, some batches ahead, and adds each result to a `Draws`. The views here read that.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from feedline.blocks import columns
from feedline.blocks.block import Block
from feedline.blocks.columns import Column
from feedline.native._order import tags
from feedline.ops.base import RunsIn, View
from feedline.ops.joins import Group
from feedline.ops.positions import ENDLESS, NOT_YET, Checkpoint, Lap, Size
from feedline.ops.router import Part, Resume, Route, Router, Unread

_ROW_BITS = 32  # a position of `Cells` is the batch's number, followed by these bits for the row within it


class Draw(NamedTuple):
    """One batch: its rows' records, the slots that their keys derive from, and for `Cells` their values by column."""

    records: np.ndarray
    slots: np.ndarray | None = None
    cells: dict[str, list[Any]] | None = None


class Draws:
    """The batches drawn so far in one epoch. The consumer's thread writes, and the scheduler's only reads."""

    def __init__(self) -> None:
        self.held: dict[int, Draw] = {}
        self.count, self.final = 0, False

    def add(self, draw: Draw) -> None:
        self.held[self.count] = draw
        self.count += 1


class Drawn(View):
    """A row for each draw. Its `form` is "row" for draws of one record, "stacked", or "listed".

    A listed batch has, in each column, a dict from 0, 1, ... to its rows' values, which may differ in shape.
    """

    name = "batch"
    runs_in = RunsIn.TRAINER

    def __init__(self, draws: Draws, form: str) -> None:
        self.draws, self.form = draws, form
        self.joins = self.batches = form != "row"
        self.stacks = form == "stacked"

    def describe(self) -> str:
        return "batch(as the sampler says)" if self.batches else ""


class _Listed(Group):
    def stack(self, name: str, column: Column) -> object:
        return dict(enumerate(columns.rows(column)))


class _DrawnRouter(Router[Drawn], of=Drawn):
    def size(self, lap: Lap, want: int) -> Size:
        final = self.op.draws.final  # read first, so that a final count is never an old one
        return Size(self.op.draws.count, final) if self.inputs[0].size(lap, ENDLESS).final else NOT_YET

    def route(self, lap: Lap, positions: np.ndarray) -> Route:
        draws = [self.op.draws.held[position] for position in positions.tolist()]
        rows = [
            draw.records if draw.cells is None else (position << _ROW_BITS) + np.arange(len(draw.records))
            for position, draw in zip(positions.tolist(), draws)
        ]
        slots = [draw.slots for draw in draws if draw.slots is not None]
        part = Part(self.inputs[0], lap, np.concatenate(rows), np.concatenate(slots) if slots else None)
        group = Group if self.op.stacks else _Listed
        return Route([part], group(self.node.id, np.array(list(map(len, rows)))) if self.op.batches else None)

    def unread(self, lap: Lap, position: int) -> list[Unread]:
        return []

    def restore(self, lap: Lap, checkpoint: Checkpoint, resume: Resume) -> None:
        """Its input is read in any order, and so has no place to go back to."""


class Cells(View):
    """The rows whose values the draws hold. They travel in each job, so workers need no index. `Drawn` reads it."""

    name = "sampler"
    joins = True

    def __init__(self, draws: Draws, names: list[str]) -> None:
        self.draws, self.names = draws, names

    def describe(self) -> str:
        return ""

    def output_columns(self, inputs: Any) -> list[str]:
        return self.names


@dataclass
class _Carried:
    """A join without inputs, which gives the rows that it holds."""

    columns: dict[str, Any]
    tags: np.ndarray

    def __call__(self, blocks: list[Block]) -> Block:
        return Block(self.columns, self.tags)


class _CellsRouter(Router[Cells], of=Cells):
    def size(self, lap: Lap, want: int) -> Size:
        return Size(ENDLESS, True)

    def route(self, lap: Lap, positions: np.ndarray) -> Route:
        made: dict[str, list[Any]] = {name: [] for name in self.op.names}
        records, slots = [], []
        for position in positions.tolist():
            draw, row = self.op.draws.held[position >> _ROW_BITS], position % (1 << _ROW_BITS)
            assert draw.cells is not None and draw.slots is not None
            records.append(draw.records[row])
            slots.append(draw.slots[row])
            for name, values in draw.cells.items():
                made[name].append(values[row])
        return Route([], _Carried(made, tags(0, np.array(slots, np.int64), np.array(records, np.int64), self.node.id)))
