"""`pack`: sequences of any length into rows of one length.

The router lays the lengths of its input rows end to end, so where each pack begins is arithmetic on item numbers. Its
join copies the items, in whichever process reads the packs.
"""

from collections.abc import Sequence, Set
from dataclasses import dataclass, field
from typing import Any, Self, cast

import numpy as np

from feedline.blocks import columns, keys
from feedline.blocks.block import KEY, Block
from feedline.blocks.columns import Column
from feedline.ops.lengths import ByLength, KnowsLengths, Measure
from feedline.ops.maps import require_columns, require_distinct
from feedline.ops.positions import ENDLESS, NOT_YET, Checkpoint, Lap, Size
from feedline.ops.progress import Pending, Progress
from feedline.ops.router import Part, Resume, Route, Router, Unread
from feedline.ops.transforms.general.columnar import filled
from feedline.ops.transforms.text.common import spread


@dataclass(eq=False)
class Pack(ByLength):
    length: int
    reads: Sequence[str]
    pad: float | dict[str, float]
    split: bool
    drop_remainder: bool

    name = "pack"
    joins = resizes = True
    unused = frozenset[str]()  # the columns of its own that it need not make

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

    def without(self, names: Set[str]) -> Self:
        return self.replace(unused=frozenset(names))

    @property
    def pads(self) -> dict[str, float]:
        return {name: self.pad.get(name, 0) if isinstance(self.pad, dict) else self.pad for name in self.reads}

    def measure(self) -> Measure:
        return Measure(self.name, self.where, self.reads, list(self.pads.values()), None if self.split else self.length)


def _counting_up(counts: np.ndarray) -> np.ndarray:
    """0, 1, ... within each of some runs, as int32: the counts [2, 3] give [0, 1, 0, 1, 2]."""
    firsts = (np.cumsum(counts) - counts).astype(np.int32)
    made = np.arange(counts.sum(), dtype=np.int32)
    made -= np.repeat(firsts, counts)
    return made


@dataclass
class _Fill:
    """Makes packs of `counts` segments each. Segment i is `sizes[i]` items of row `rows[i]`, from `offsets[i]` on."""

    length: int
    pads: dict[str, float]
    unused: Set[str]
    counts: np.ndarray
    rows: np.ndarray
    offsets: np.ndarray
    sizes: np.ndarray

    def _items(self, column: Column) -> np.ndarray:
        """Those of all segments, end to end. Segments that carry on from each other are copied as one."""
        rows, stops = self.rows, self.offsets + self.sizes
        firsts = np.flatnonzero(np.r_[True, (rows[1:] != rows[:-1]) | (self.offsets[1:] != stops[:-1])])
        starts, stops = self.offsets[firsts], stops[np.r_[firsts[1:], len(rows)] - 1]
        vectors = list(map(columns.rows(column).__getitem__, rows[firsts].tolist()))
        for index in np.flatnonzero(stops - starts < list(map(len, vectors))).tolist():
            vectors[index] = vectors[index][starts[index] : stops[index]]
        return np.concatenate(vectors)

    def __call__(self, blocks: list[Block]) -> Block:
        (block,), firsts = blocks, np.cumsum(self.counts) - self.counts
        flat = {name: self._items(block.columns[name]) for name in self.pads}
        if "segment_ids" not in self.unused:
            flat["segment_ids"] = np.repeat(_counting_up(self.counts) + np.int32(1), self.sizes)
        if "position_ids" not in self.unused:
            flat["position_ids"] = _counting_up(self.sizes)
        made: dict[str, Column]
        if ((totals := np.add.reduceat(self.sizes, firsts)) == self.length).all():
            made = {name: items.reshape(-1, self.length) for name, items in flat.items()}
        else:
            used = np.arange(self.length) < totals[:, None]
            made = {
                name: spread(items, used, filled((), "pad_value", self.pads.get(name, 0), items))
                for name, items in flat.items()
            }
        tags = block.tags[self.rows[firsts]]
        tags[:, KEY] = keys.derive_many(tags[:, KEY], self.offsets[firsts])
        return Block(made, tags)


def _just(value: int) -> np.ndarray:
    return np.array([value], np.int64)


@dataclass
class _Layout:
    """The rows and packs of a lap that are still in use, as item numbers. The last of `packs` is still being filled.

    Rows of 2, 0 and 5 items in packs of 4 have the `rows` [0, 2, 2, 7] and the `packs` [0, 4].
    """

    first_pack: int = 0
    first_row: int = 0
    packs: np.ndarray = field(default_factory=lambda: _just(0))  # where each begins
    rows: np.ndarray = field(default_factory=lambda: _just(0))  # where each begins, and where the last one ends
    final: bool = False

    @property
    def known_packs(self) -> int:
        return self.first_pack + len(self.packs) - 1

    @property
    def known_rows(self) -> int:
        return self.first_row + len(self.rows) - 1

    def beginning(self, position: int) -> tuple[int, int, int]:
        """A pack, or the last whose beginning is known, with the first input row that is left and its items used."""
        position = min(position, self.known_packs)
        item = int(self.packs[position - self.first_pack])
        index = int(np.searchsorted(self.rows, item))
        index -= index == len(self.rows) or int(self.rows[index]) > item
        return position, self.first_row + index, item - int(self.rows[index])

    def traced(self, pending: Pending) -> Pending:
        """The rows that have items in unread packs. A run of read packs can have a part of its first and last row."""
        packs = self.packs[pending.first - self.first_pack : pending.start - self.first_pack + 1]
        low, high = self.beginning(pending.first)[1] - self.first_row, int(np.searchsorted(self.rows, packs[-1]))
        edges = self.rows[low : high + 1]
        read = np.r_[True, ~pending.mask(pending.first, pending.start), False]
        bounds = np.r_[edges[0], packs][np.flatnonzero(np.diff(read, prepend=False))]
        runs = bounds.reshape(-1, 2)[bounds[::2] < bounds[1::2]]  # of read items
        firsts, lasts = np.searchsorted(edges, runs[:, 0], "right") - 1, np.searchsorted(edges, runs[:, 1]) - 1
        rows, runs = np.r_[firsts, lasts[lasts > firsts]], np.r_[runs, runs[lasts > firsts]]
        items = np.clip(runs, edges[rows, None], edges[rows + 1, None]) - edges[rows, None]
        lengths = np.diff(edges)
        is_part = items[:, 1] - items[:, 0] < lengths[rows]
        unread = (np.searchsorted(bounds, edges[:-1], "right") % 2 == 0) & (lengths > 0)  # by its first item
        unread[rows[is_part]] = True
        first = self.first_row + low
        parts = np.column_stack([rows + first, items])[is_part]
        return Pending(self.first_row + high, first + np.flatnonzero(unread), parts)


class _PackRouter(Router[Pack], of=Pack):
    def start(self) -> None:
        self._layouts: dict[Lap, _Layout] = self.per_lap()

    def _later_packs(self, layout: _Layout) -> np.ndarray:
        """Where the packs begin that follow those which the known rows complete."""
        begun, length = int(layout.packs[-1]), self.op.length
        if self.op.split:
            return np.arange(begun + length, layout.rows[-1] + 1, length)
        rows = layout.rows[np.searchsorted(layout.rows, begun) :]
        complete = int(np.searchsorted(rows, rows[-1] - length, "right"))  # a pack that begins at one of these rows is
        following, found, index = (np.searchsorted(rows, rows[:complete] + length, "right") - 1).tolist(), [], 0
        while index < complete:
            found.append(index := following[index])
        return rows[found]

    def _layout(self, lap: Lap) -> _Layout:
        """Brought up to date with the rows that have arrived."""
        layout = self._layouts.get(lap) or self._layouts.setdefault(lap, _Layout())
        known, final = self.inputs[0].size(lap, 0)
        if known > layout.known_rows:
            _, lengths = cast(KnowsLengths, self.inputs[0]).pieces(lap, layout.known_rows, known)
            layout.rows = np.concatenate([layout.rows, layout.rows[-1] + np.cumsum(lengths)])
            layout.packs = np.concatenate([layout.packs, self._later_packs(layout)])
        if final and known <= layout.known_rows and not layout.final:
            layout.final = True
            if layout.rows[-1] > layout.packs[-1] and not self.op.drop_remainder:
                layout.packs = np.append(layout.packs, layout.rows[-1])
        return layout

    def size(self, lap: Lap, want: int) -> Size:
        if want >= ENDLESS // 2 and self.inputs[0].size(lap, ENDLESS).known == ENDLESS:
            return Size(ENDLESS, False)
        layout = self._layout(lap)
        begun = layout.first_row + (layout.packs[0] > layout.rows[0])
        if not layout.final and self.inputs[0].size(lap, int(begun)).known < begun:  # it is catching up with a state
            return NOT_YET
        if want > layout.known_packs:  # one more row may be all that it takes
            self.inputs[0].size(lap, layout.known_rows + 1)
        return Size(layout.known_packs, layout.final)

    def route(self, lap: Lap, positions: np.ndarray) -> Route:
        layout = self._layout(lap)
        edges, index = layout.rows, positions - layout.first_pack
        starts, stops = layout.packs[index], layout.packs[index + 1]
        firsts = np.searchsorted(edges, starts, "right") - 1
        spans = np.searchsorted(edges, stops) - firsts
        packs, rows = np.repeat(np.arange(len(index)), spans), np.repeat(firsts, spans) + _counting_up(spans)
        has_items = edges[rows + 1] > edges[rows]
        packs, rows = packs[has_items], rows[has_items]
        begins, ends = np.maximum(starts[packs], edges[rows]), np.minimum(stops[packs], edges[rows + 1])
        needed, numbers = np.unique(rows, return_inverse=True)
        needed += layout.first_row
        skipped, _ = cast(KnowsLengths, self.inputs[0]).pieces(lap, int(needed[0]), int(needed[-1]) + 1)
        offsets = begins - edges[rows] + skipped[rows - rows.min()]
        fill = _Fill(self.op.length, self.op.pads, self.op.unused, np.bincount(packs), numbers, offsets, ends - begins)
        return Route([Part(self.inputs[0], lap, needed)], fill)

    def unread(self, lap: Lap, position: int) -> list[Unread]:
        return super().unread(lap, self._layout(lap).beginning(position)[1])

    def own_checkpoint(self, lap: Lap, position: int, inputs: list[Checkpoint]) -> Checkpoint:
        return [*self._layout(lap).beginning(position), inputs[0]]

    def _upgraded(self, checkpoint: Checkpoint) -> Checkpoint:
        """In states of versions 1 and 2, a pack has a spool's checkpoint, and its input no `Measure`."""
        pack, row, offset, below, _ = checkpoint
        spooled = [row, row, None, below, 0] if self.op.own_spool or below is None else below
        output, position, extra, inner, bad = spooled
        return [pack, row, offset or 0, [output, position, extra, inner and [[], inner], bad]]

    def restore(self, lap: Lap, checkpoint: Checkpoint, resume: Resume) -> None:
        pack, row, offset, below = self._upgraded(checkpoint) if len(checkpoint) == 5 else checkpoint
        self._layouts[lap] = _Layout(pack, row, _just(offset))
        super().restore(lap, below, resume)

    def release(self, lap: Lap, position: int, keep_trace: bool = False) -> None:
        layout = self._layout(lap)
        pack, row, _ = layout.beginning(position)
        if not keep_trace:
            layout.packs, layout.rows = layout.packs[pack - layout.first_pack :], layout.rows[row - layout.first_row :]
            layout.first_pack, layout.first_row = pack, row
        self.inputs[0].release(lap, row, keep_trace)

    def progress(self, lap: Lap, pending: Pending, parts: list[np.ndarray]) -> Progress:
        return super().progress(lap, self._layout(lap).traced(pending), parts)
