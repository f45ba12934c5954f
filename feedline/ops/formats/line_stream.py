"""Compressed text files as a stream of rows. Nothing is unpacked to disk, and nothing is indexed.

A `LineStream` only cuts the files into rows and orders them. The rows of other ranks are then dropped, and `Parse`
makes the columns, on any number of workers.
"""

from collections.abc import Sequence
from concurrent.futures import Future
from typing import Any, Self

import numpy as np

from feedline.blocks import columns
from feedline.blocks.block import RECORD, Block
from feedline.blocks.columns import Column
from feedline.blocks.keys import derive
from feedline.common.errors import OpError, warn_once
from feedline.common.hashing import digest_of
from feedline.native._order import tags
from feedline.ops.base import Cursor, Map, Share, Stream
from feedline.ops.context import Context
from feedline.ops.formats.file_source import Catalog
from feedline.ops.formats.line_windows import FILE_SHIFT, ITEM, ROW_RECORD, Place, Window, Windows
from feedline.ops.formats.lines import Lines
from feedline.ops.ordering.samplers import Shuffle
from feedline.ops.positions import Checkpoint, Lap
from feedline.ops.progress import Pending
from feedline.ops.router import Router
from feedline.storage.paths import local_paths
from feedline.storage.requests import in_background, round_trips

_SAMPLED_FILES = 8


class LineStream(Stream):
    """The rows of `text`'s files as bytes, in the column "line".

    A shuffle permutes the files, and then mixes windows that each take a share of up to 16 open files. The order does
    not depend on the world size, unless `share` deals whole files to the ranks.
    """

    drops_gil = True

    def __init__(self, text: Lines, level: Shuffle, share: Share | None) -> None:
        files = text.all_files
        sampled = np.unique(np.linspace(0, len(files) - 1, _SAMPLED_FILES, dtype=int)).tolist()
        self.text = text.replace(catalog=Catalog([files[number] for number in sampled]), heads_only=True)
        self.name, self.runs_in = text.name, text.runs_in
        self.level, self.shuffles, self.share = level, level != Shuffle.FALSE, share

    def prepare(self) -> None:
        """The columns and their types come from the starts of a few files."""
        self.text.replace(where=self.where).prepare()
        if self.share and (files := len(self.text.all_files)) < self.share.ranks:
            raise OpError(f"{self.title} cannot deal {files} files to {self.share.ranks} shards. Deal rows instead.")

    def identity(self) -> Any:
        sizes = digest_of([[file.size for file in self.text.all_files]])
        return self.text.identity(), sizes, self.level.value, self.share is None

    def identity_in_any_world(self) -> Any:
        return self.identity()[:-1]

    @property
    def deals_files(self) -> bool:  # type: ignore[override]
        return self.share is not None

    def data_stamps(self, most: int | None) -> list[int]:
        return [file.stamp for file in self.text.all_files]

    def for_rank(self, rank: int) -> Self:
        return self.replace(share=self.share._replace(rank=rank % self.share.ranks)) if self.share else self

    def output_columns(self, inputs: Sequence[list[str]]) -> list[str]:
        return ["line"]

    def paths(self) -> list[str]:
        return local_paths(self.text.all_files)

    def row_name(self, record: int) -> str:
        """Its records stand for a file and a place in it, and count no rows."""
        file, number = self.text.all_files[record >> FILE_SHIFT], record & (ITEM - 1)
        return f"{file}, {'item' if record & ITEM else 'line'} {number}"

    def noted(self, note: Any) -> None:
        if isinstance(note, str):
            warn_once(f"{self.title}: {note}")

    def open(self, lap: Lap, position: int, extra: Checkpoint) -> Cursor:
        return (_Joined if isinstance(extra, dict) else _Reading)(self, lap, position, extra)

    def joined(self, shares: Sequence[tuple[int, Checkpoint, Pending, int]]) -> Checkpoint:
        left = [[rank, at, extra, pending.to_json(), stop] for rank, (at, extra, pending, stop) in enumerate(shares)]
        return {"ranks": len(shares), "shares": [share for share in left if share[-1]]}


class _LineRouter(Router[LineStream], of=LineStream):
    """Its op notes, for each window, about how many rows the lap will have."""

    _expected = 0.0

    def noted(self, note: Any) -> None:
        if isinstance(note, float):
            self._expected = note
        super().noted(note)

    def share_before(self, position: int) -> float | None:
        return min(1.0, position / self._expected) if self._expected else None


class _Reading(Cursor):
    """Gives the rows of one window while the next is read. Its checkpoint is the window's place and the rows given."""

    def __init__(self, op: LineStream, lap: Lap, position: int, extra: Checkpoint) -> None:
        self._op, self._lap, self._position = op, lap, position
        self._place = Place(*extra[:-1]) if extra else Place(0, 0, [])
        self._given: int = extra[-1] if extra else 0
        self._window: Window | None = None
        self._ahead: Future[Window] | None = None

    def _turn_to(self, window: Window, context: Context) -> None:
        self._window, after = window, window.after
        self._ahead = after and in_background(lambda: self._windows.at(after))
        for warning in window.warnings:
            context.note(warning)
        if window.share_read:
            context.note((self._position - self._given + len(window.table)) / window.share_read)

    def _current(self, context: Context) -> Window:
        if self._window is None:
            # Below a split, the order must be the same in every epoch.
            self._windows = Windows(
                self._op.text,
                self._op.level,
                self._op.share,
                derive(self._lap.frozen if self._lap.frozen >= 0 else context.row_key, 2),
            )
            self._turn_to(self._windows.at(self._place), context)
        elif self._given >= len(self._window.table) and self._window.after and self._ahead:
            self._place, self._given, self._window = self._window.after, 0, None
            self._turn_to(self._ahead.result(), context)
        assert self._window is not None
        return self._window

    def step(self, block: Block, rows: int, last: bool, context: Context) -> Block:
        with context.meter.span(context.node, self._op.name) as span:
            with round_trips():  # waiting for a window is no cost of the few rows that happen to come first in it
                buffers, table, after, *_ = self._current(context)
            picked = table[self._given : self._given + rows]
            lines = np.empty(len(picked), object)
            lines[:] = [buffers[at][start:stop] for start, stop, _, at in picked.tolist()]
            slots = np.arange(self._position, self._position + len(picked))
            self._given, self._position, span.rows = (
                self._given + len(picked),
                self._position + len(picked),
                len(picked),
            )
            self.done = after is None and self._given >= len(table)
            made = Block({"line": lines}, tags(context.row_key, slots, picked[:, ROW_RECORD].copy(), context.node))
            return made if len(made) else Block.empty()

    def checkpoint(self) -> tuple[int, Checkpoint]:
        return self._position, [*self._place, self._given]


class _Joined(Cursor):
    """Gives the rows that ranks with files of their own have left unread, one rank's after another's.

    Each of `shares` is a rank, the checkpoint of its stream, its unread positions, and the position at which it stops.
    """

    def __init__(self, op: LineStream, lap: Lap, position: int, extra: Checkpoint) -> None:
        self._op, self._lap, self._position = op, lap, position
        self._ranks, self._shares = extra["ranks"], list(extra["shares"])
        self._reading: tuple[_Reading, Pending] | None = None

    def step(self, block: Block, rows: int, last: bool, context: Context) -> Block:
        if self._shares:
            rank, start, extra, unread, stop = self._shares[0]
            if self._reading is None:
                theirs = self._op.replace(share=Share(rank, self._ranks, padded=False))
                self._reading = _Reading(theirs, self._lap, start, extra), Pending.from_json(unread)
            reading, pending = self._reading
            block = reading.step(block, max(0, min(max(rows, pending.first - start), stop - start)), last, context)
            block = block.keep(np.flatnonzero(pending.mask(start, start + len(block))))
            self._shares[0] = [rank, *reading.checkpoint(), unread, stop]
            if reading.done or reading.checkpoint()[0] >= stop:
                self._shares, self._reading = self._shares[1:], None
        self._position, self.done = self._position + len(block), not self._shares
        return block if len(block) else Block.empty()

    def checkpoint(self) -> tuple[int, Checkpoint]:
        return self._position, {"ranks": self._ranks, "shares": list(self._shares)}


class Parse(Map):
    """The columns of the rows that a `LineStream` gives."""

    def __init__(self, stream: LineStream) -> None:
        self.text, self.name, self.cost = stream.text, stream.name, stream.text.cost
        self.runs_in = stream.runs_in

    def describe(self) -> str:
        return "parse"

    def output_columns(self, inputs: Sequence[list[str]]) -> list[str]:
        return self.text.columns()

    def _columns(self, lines: Column, records: np.ndarray) -> Sequence[Column]:
        rows = lines.tolist() if isinstance(lines, np.ndarray) else [line.item() for line in lines]
        if (codec := self.text.encoding) == "utf-8" and (found := self.text.parse_utf8(rows)):
            return found
        codec = f"{codec[:6]}-le" if codec.startswith(("utf-16", "utf-32")) else codec
        return self.text.parse_from(self.text.decoded({"codec": np.array(codec)}, rows), records >> FILE_SHIFT)

    def apply(self, block: Block, context: Context) -> Block:
        lines, records = block.columns["line"], block.tags[:, RECORD].astype(np.int64)
        if (found := context.whole(self.name, block, lambda: self._columns(lines, records))) is None:
            rows, block = context.each_row(
                self.name,
                block,
                lambda i, rng: [columns.row(one, 0) for one in self._columns(lines[i : i + 1], records[i : i + 1])],
            )
            found = [list(column) for column in zip(*rows)]
        return block.with_columns(dict(zip(self.text.columns(), found)))
