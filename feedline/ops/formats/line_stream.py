"""Compressed text files as a stream of rows. Nothing is unpacked to disk, and nothing is indexed.

A `LineStream` only cuts the files into rows and orders them. The rows of other ranks are then dropped, and `Parse`
makes the columns, on any number of workers.
"""

from collections.abc import Sequence
from concurrent.futures import Future
from typing import Any, NamedTuple, Self

import numpy as np

from feedline.blocks import columns
from feedline.blocks.block import RECORD, Block
from feedline.blocks.columns import Column
from feedline.blocks.keys import derive
from feedline.blocks.runs import ends_of
from feedline.common.errors import OpError, warn_once
from feedline.common.hashing import digest_of
from feedline.native._order import permute, tags
from feedline.ops.base import Cursor, Map, Share, Stream
from feedline.ops.context import Context
from feedline.ops.formats.file_source import Catalog
from feedline.ops.formats.lines import Lines
from feedline.ops.formats.row_finder import LENGTH, LINE, START
from feedline.ops.ordering.samplers import Shuffle
from feedline.ops.positions import Checkpoint, Lap
from feedline.storage.paths import local_paths
from feedline.storage.requests import concurrently, in_background, round_trips

# Saved states depend on these four.
WINDOW = 32 << 20  # the bytes of text whose rows are mixed at a time
_STEP = 12 << 20  # those that are read at a time when rows are not mixed
_OPEN_FILES = 16  # that a window draws from
_ROW_WEIGHT = 64  # what a row counts for beyond its bytes, so that short rows do not fill the memory

_PIECE = 2 << 20  # unpacked at a time. After each, the thread has to wait for the GIL several times
_SAMPLED_FILES = 8
# A record is the file's number, a flag for an item of a JSON array, and the number of the line or the item.
_FILE_SHIFT, _ITEM = 40, 1 << 39
_STOP, _RECORD, _BUFFER = 1, 2, 3  # columns of `_Rows.table`


class _Rows(NamedTuple):
    """The columns of `table` are each row's start and stop, its record, and which of the `buffers` it lies in."""

    buffers: list[bytes]
    table: np.ndarray


class _OpenFile:
    """Gives a file's rows in shares. Share k has the rows that start between k and k + 1 times `size`, by weight.

    So a share does not depend on how the file's bytes arrive, and a file's position is the number of shares taken.
    """

    def __init__(self, text: Lines, number: int, size: int) -> None:
        self._number, self._size = number, size
        self._header, self._line_end = text.margins(file := text.all_files[number])
        self.finder = text.finder(file, piece=min(size, _PIECE))
        self._found = iter(self.finder)
        self._pieces: list[bytes] = []
        self._offset = 0  # of the first piece
        self._table = np.empty((0, 4), np.int64)  # the rows that are not taken yet; the last column is their weight
        self._count = 0  # of the rows found
        self._ended = False

    @property
    def exhausted(self) -> bool:
        return self._ended and not len(self._table)

    def _read_on(self) -> None:
        if (found := next(self._found, None)) is None:
            self._ended = True
            return
        data, rows = found
        places = np.arange(self._count, self._count + len(rows))
        numbers = places + 1 + _ITEM if self.finder.is_array else rows[:, LINE]
        table = np.column_stack(
            [rows[:, :LINE], numbers + (self._number << _FILE_SHIFT), rows[:, START] + _ROW_WEIGHT * places]
        )
        self._table = np.concatenate([self._table, table[places >= self._header]])
        self._count += len(rows)
        self._pieces.append(data)

    def _drop_passed_bytes(self) -> None:
        needed = int(self._table[0, START]) if len(self._table) else self.finder.row_start
        while self._pieces and self._offset + len(self._pieces[0]) <= needed:
            self._offset += len(self._pieces.pop(0))

    def share(self, number: int) -> _Rows:
        """Earlier shares that were not taken are passed over."""
        while True:
            self._table = self._table[np.searchsorted(self._table[:, -1], number * self._size) :]
            self._drop_passed_bytes()
            count = int(np.searchsorted(self._table[:, -1], (number + 1) * self._size))
            if self._ended or count < len(self._table):
                break
            self._read_on()
        rows, self._table = self._located(self._table[:count]), self._table[count:]
        self._drop_passed_bytes()
        buffers, table = rows
        if end := self._line_end and self._line_end.encode(self.finder.codec):
            table[[buffers[at].endswith(end, start, stop) for start, stop, _, at in table.tolist()], _STOP] -= len(end)
        if self.finder.unit.byteorder == ">":  # `Parse` has one codec for all files
            buffers[:] = [np.frombuffer(data, self.finder.unit).byteswap().tobytes() for data in buffers]
        return rows

    def _located(self, rows: np.ndarray) -> _Rows:
        """Rows stay in the pieces that they came in. One that spans several gets a buffer of its own."""
        buffers, ends = list(self._pieces), self._offset + ends_of(map(len, self._pieces))
        pieces = np.searchsorted(ends, rows[:, START], "right") - 1
        starts = rows[:, START] - ends[pieces]
        table = np.column_stack([starts, starts + rows[:, LENGTH], rows[:, _RECORD], pieces])
        for row in np.flatnonzero(rows[:, START] + rows[:, LENGTH] > ends[pieces + 1]).tolist():
            start, stop = rows[row, START], rows[row, START] + rows[row, LENGTH]
            parts = zip(self._pieces, ends.tolist())
            buffers.append(b"".join(data[max(0, start - at) : max(0, stop - at)] for data, at in parts))
            table[row] = 0, stop - start, rows[row, _RECORD], len(buffers) - 1
        return _Rows(buffers, table)


class _Place(NamedTuple):
    """Where a window begins: its number, how many files have been begun, and each open one with its shares taken."""

    window: int
    begun: int
    lanes: list[list[int]]


class _Window(NamedTuple):
    """Rows in their final order, held as in `_Rows`."""

    buffers: list[bytes]
    table: np.ndarray
    after: _Place | None  # None after the last
    warnings: list[str]


class LineStream(Stream):
    """The rows of `text`'s files as bytes, in the column "line".

    A shuffle permutes the files, and then mixes windows that each take a share of up to 16 open files. The order does
    not depend on the world size, unless `share` deals whole files to the ranks.
    """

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

    def for_rank(self, rank: int) -> Self:
        return self.replace(share=self.share._replace(rank=rank % self.share.ranks)) if self.share else self

    def output_columns(self, inputs: Sequence[list[str]]) -> list[str]:
        return ["line"]

    def paths(self) -> list[str]:
        return local_paths(self.text.all_files)

    def origin(self, record: int) -> str:
        file, number = self.text.all_files[record >> _FILE_SHIFT], record & (_ITEM - 1)
        return f"{file}, {'item' if record & _ITEM else 'line'} {number}"

    def noted(self, note: Any) -> None:
        warn_once(f"{self.title}: {note}")

    def open(self, lap: Lap, position: int, extra: Checkpoint) -> Cursor:
        return _Reading(self, lap, position, extra)


class _Windows:
    """Makes the windows of one lap, each from the place that the one before it gave. One thread uses it at a time."""

    def __init__(self, op: LineStream, key: int) -> None:
        self._text, self._key, self._mixes = op.text, key, op.level not in (Shuffle.FALSE, Shuffle.FILES)
        self._order = np.arange(len(op.text.all_files))
        if op.share:
            self._order = self._order[op.share.rank :: op.share.ranks]
        if op.level not in (Shuffle.FALSE, Shuffle.INFILE):
            self._order = self._order[permute(np.arange(count := len(self._order)), count, count, derive(key, 0))]
        self._lanes = min(_OPEN_FILES, len(self._order)) if self._mixes and op.level != Shuffle.INFILE else 1
        self._size = WINDOW // self._lanes if self._mixes else _STEP
        self._open: dict[int, _OpenFile] = {}

    def _share(self, lane: list[int]) -> _Rows:
        number, taken = lane
        if number not in self._open:
            self._open[number] = _OpenFile(self._text, number, self._size)
        return self._open[number].share(taken)

    def at(self, place: _Place) -> _Window:
        new = self._order[place.begun :][: self._lanes - len(place.lanes)].tolist()
        lanes, begun = [*place.lanes, *([number, 0] for number in new)], place.begun + len(new)
        shares = concurrently(self._share, lanes, _OPEN_FILES)
        ended = [self._open.pop(number).finder for number, _ in lanes if self._open[number].exhausted]
        left = [[number, taken + 1] for number, taken in lanes if number in self._open]
        buffers: list[bytes] = []
        for rows in shares:
            rows.table[:, _BUFFER] += len(buffers)
            buffers += rows.buffers
        table = np.concatenate([rows.table for rows in shares])
        if self._mixes and (count := len(table)):
            table = table[permute(np.arange(count), count, count, derive(self._key, 1, place.window))]
        warnings = [
            f"left out {finder.scanner.hollow_rows} rows of {finder.file} with only empty fields."
            for finder in ended
            if getattr(finder.scanner, "hollow_rows", 0)
        ]
        after = _Place(place.window + 1, begun, left) if left or begun < len(self._order) else None
        return _Window(buffers, table, after, warnings)


class _Reading(Cursor):
    """Gives the rows of one window while the next is read. Its checkpoint is the window's place and the rows given."""

    def __init__(self, op: LineStream, lap: Lap, position: int, extra: Checkpoint) -> None:
        self._op, self._lap, self._position = op, lap, position
        self._place = _Place(*extra[:-1]) if extra else _Place(0, 0, [])
        self._given: int = extra[-1] if extra else 0
        self._window: _Window | None = None
        self._ahead: Future[_Window] | None = None

    def _turn_to(self, window: _Window, context: Context) -> None:
        self._window, after = window, window.after
        self._ahead = after and in_background(lambda: self._windows.at(after))
        for warning in window.warnings:
            context.note(warning)

    def _current(self, context: Context) -> _Window:
        if self._window is None:
            # Below a split, the order must be the same in every epoch.
            self._windows = _Windows(
                self._op, derive(self._lap.frozen if self._lap.frozen >= 0 else context.row_key, 2)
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
                buffers, table, after, _ = self._current(context)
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
            made = Block({"line": lines}, tags(context.row_key, slots, picked[:, _RECORD].copy(), context.node))
            return made if len(made) else Block.empty()

    def checkpoint(self) -> tuple[int, Checkpoint]:
        return self._position, [*self._place, self._given]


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
        return self.text.parse_from(self.text.decoded({"codec": np.array(codec)}, rows), records >> _FILE_SHIFT)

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
