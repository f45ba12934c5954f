"""The order of a stream of text files: window after window of rows, each drawn from the files that are open."""

import mmap
from typing import NamedTuple

import numpy as np

from feedline.blocks.keys import derive
from feedline.blocks.runs import ends_of
from feedline.common.limits import usable_cores
from feedline.native._order import permute
from feedline.ops.base import Share
from feedline.ops.formats.lines import Lines
from feedline.ops.formats.row_finder import LENGTH, LINE, START
from feedline.ops.ordering.samplers import Shuffle
from feedline.storage.requests import concurrently

# Saved states depend on these four.
WINDOW = 32 << 20  # the bytes of text whose rows are mixed at a time
_STEP = 12 << 20  # those that are read at a time when rows are not mixed
_OPEN_FILES = 16  # that a window draws from
_ROW_WEIGHT = 64  # what a row counts for beyond its bytes, so that short rows do not fill the memory

_PIECE = 2 << 20  # unpacked at a time. After each, the thread has to wait for the GIL several times
_PIECES = 4  # to a share, at least, since each open file keeps one

# A record is the file's number, a flag for an item of a JSON array, and the number of the line or the item.
FILE_SHIFT, ITEM = 40, 1 << 39
_STOP, ROW_RECORD, _BUFFER = 1, 2, 3  # columns of `_Rows.table`


class _Rows(NamedTuple):
    """The columns of `table` are each row's start and stop, its record, and which of the `buffers` it lies in."""

    buffers: list[mmap.mmap]
    table: np.ndarray


class _OpenFile:
    """Gives a file's rows in shares. Share k has the rows that start between k and k + 1 times `size`, by weight.

    So a share does not depend on how the file's bytes arrive, and a file's position is the number of shares taken.
    """

    def __init__(self, text: Lines, number: int, size: int) -> None:
        self._number, self._size = number, size
        self._header, self._line_end = text.margins(file := text.all_files[number])
        self.unread = np.array(file.size)  # of its stored bytes
        self.finder = text.finder(file, self.unread.__isub__, min(-(-size // _PIECES), _PIECE))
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
        numbers = places + 1 + ITEM if self.finder.is_array else rows[:, LINE]
        table = np.column_stack(
            [rows[:, :LINE], numbers + (self._number << FILE_SHIFT), rows[:, START] + _ROW_WEIGHT * places]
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
        rows, self._table = self._table[:count], self._table[count:]
        first, stop = (int(rows[0, START]), int(rows[-1, START] + rows[-1, LENGTH])) if count else (0, 0)
        data, starts = self._copied(first, stop), rows[:, START] - first
        self._drop_passed_bytes()
        table = np.column_stack([starts, starts + rows[:, LENGTH], rows[:, ROW_RECORD], np.zeros_like(starts)])
        if end := self._line_end.encode(self.finder.codec):
            table[[data[start:stop].endswith(end) for start, stop in table[:, :2].tolist()], _STOP] -= len(end)
        if self.finder.unit.byteorder == ">":  # `Parse` has one codec for all files
            np.frombuffer(data, self.finder.unit, (stop - first) // self.finder.unit.itemsize).byteswap(inplace=True)
        return _Rows([data], table)

    def _copied(self, start: int, stop: int) -> mmap.mmap:
        """Some of the file's bytes in pages of their own. `malloc` would keep freed windows for each thread."""
        data, at = mmap.mmap(-1, max(1, stop - start), mmap.MAP_PRIVATE), self._offset - start
        for piece in self._pieces:
            part = np.frombuffer(piece, np.uint8)[max(0, -at) : max(0, stop - start - at)]
            np.frombuffer(data, np.uint8)[max(0, at) :][: len(part)] = part
            at += len(piece)
        return data


class Place(NamedTuple):
    """Where a window begins: its number, how many files have been begun, and each open one with its shares taken."""

    window: int
    begun: int
    lanes: list[list[int]]


class Window(NamedTuple):
    """Rows in their final order, held as in `_Rows`."""

    buffers: list[mmap.mmap]
    table: np.ndarray
    after: Place | None  # None after the last
    warnings: list[str]
    share_read: float  # of the lap's stored bytes, with this window's


class Windows:
    """Makes the windows of one lap, each from the place that the one before it gave. One thread uses it at a time."""

    def __init__(self, text: Lines, level: Shuffle, share: Share | None, key: int) -> None:
        self._text, self._key, self._mixes = text, key, level not in (Shuffle.FALSE, Shuffle.FILES)
        self._order = np.arange(len(text.all_files))
        if share:
            self._order = self._order[share.rank :: share.ranks]
        if level not in (Shuffle.FALSE, Shuffle.INFILE):
            self._order = self._order[permute(np.arange(count := len(self._order)), count, count, derive(key, 0))]
        self._lanes = min(_OPEN_FILES, len(self._order)) if self._mixes and level != Shuffle.INFILE else 1
        self._size = WINDOW // self._lanes if self._mixes else _STEP
        self._open: dict[int, _OpenFile] = {}
        self._ends = ends_of(text.all_files[number].size for number in self._order.tolist())

    def _share(self, lane: list[int]) -> _Rows:
        number, taken = lane
        if number not in self._open:
            self._open[number] = _OpenFile(self._text, number, self._size)
        return self._open[number].share(taken)

    def at(self, place: Place) -> Window:
        new = self._order[place.begun :][: self._lanes - len(place.lanes)].tolist()
        lanes, begun = [*place.lanes, *([number, 0] for number in new)], place.begun + len(new)
        shares = concurrently(self._share, lanes, _OPEN_FILES if self._text.remote else usable_cores())
        ended = [self._open.pop(number).finder for number, _ in lanes if self._open[number].exhausted]
        left = [[number, taken + 1] for number, taken in lanes if number in self._open]
        buffers: list[mmap.mmap] = []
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
        after = Place(place.window + 1, begun, left) if left or begun < len(self._order) else None
        passed = self._ends[begun] - sum(file.unread for file in self._open.values())
        return Window(buffers, table, after, warnings, float(passed / max(1, self._ends[-1])))
