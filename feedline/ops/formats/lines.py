"""Text files as rows that can be read in any order: the index holds each row's offset and length."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from feedline.blocks import columns, values
from feedline.blocks.columns import Column
from feedline.blocks.runs import ends_of
from feedline.ops.formats.file_source import FileSource
from feedline.ops.formats.row_finder import LENGTH, LINE, LONGEST_ROW, START, RowFinder, Syntax, as_encoding
from feedline.storage.compression import codec_by_name, unpacked
from feedline.storage.index import Index
from feedline.storage.paths import File
from feedline.storage.reading import read_ranges
from feedline.storage.spans import SpanReader, Spans

MOST_COLUMNS = 100_000
_BLOCK = 1 << 20  # the bytes that are scanned at a time, and about those in a chunk of a remote file
_HEAD_ROWS, _HEAD_BYTES = 256, 4 << 20  # a file's head ends once it has either, and two rows


class Lines(FileSource):
    """The base of formats with a row per line. Implement `parse`.

    A `LineStream` uses one for its format alone. That has `heads_only`, and its catalog is a sample of `all_files`.
    """

    cost = 3e-6
    window = 32
    skip_blank = True  # whether a line of spaces is no row
    heads_only = False  # whether only the first rows of each file are indexed

    def __init__(self, files: Sequence[File], encoding: str) -> None:
        super().__init__(files)
        self.all_files = self.catalog.files
        self.encoding = as_encoding(self.name, encoding)
        self._reader = SpanReader(2 * self.window * _BLOCK)

    def parse(self, lines: list[str]) -> Sequence[Column]:
        """The columns of some rows."""
        raise NotImplementedError

    def parse_from(self, lines: list[str], files: np.ndarray) -> Sequence[Column]:
        """`parse`, for a format that has columns in its files' paths. `files` has each row's place in `all_files`."""
        return self.parse(lines)

    def parse_utf8(self, rows: list[bytes]) -> Sequence[Column] | None:
        """A quicker way to the same columns, for rows that are not decoded yet. None leaves them to `parse`."""
        return None

    def margins(self, file: File) -> tuple[int, str]:
        """For a stream: how many rows are the file's header, and what to drop from the end of each of the others."""
        return 0, ""

    def inspected(self, file: File, index: Index) -> Index:
        """Look at a file's rows while it is indexed, and return the index to keep."""
        return index

    def syntax(self) -> Syntax:
        return Syntax(self.encoding, skip_blank=self.skip_blank)

    def finder(self, file: File, advance: Callable[[int], Any] = lambda count: None, piece: int = 0) -> RowFinder:
        return RowFinder(file, unpacked(file, codec_by_name(file.name), piece or _BLOCK, advance), self.syntax())

    def index_options(self) -> Any:
        return (self.encoding, self.syntax().separator) + ("heads",) * self.heads_only

    def index_file(self, file: File, advance: Callable[[int], None]) -> Index:
        if codec_by_name(file.name) and not self.heads_only:
            raise ValueError(f"{file} is compressed, and cannot be read in any order. Unpack it.")
        starts, lengths, jumps, head = [], [], [], bytearray()
        count = skipped = 0
        for data, rows in (finder := self.finder(file, advance)):
            if self.heads_only:  # the rows in it must not depend on how a codec cuts its output
                places = np.arange(count, count + len(rows))
                inside = (places < 2) | ((places < _HEAD_ROWS) & (rows[:, START] < _HEAD_BYTES))
                head += data
                is_enough, rows = not inside.all() or len(head) > 2 * LONGEST_ROW, rows[inside]
            starts.append(rows[:, START].copy())
            lengths.append(rows[:, LENGTH].astype(np.int32))
            ahead = rows[:, LINE] - np.arange(count + 1, count + 1 + len(rows))
            changes = np.flatnonzero(np.diff(ahead, prepend=skipped))
            jumps.append(np.stack([changes + count, ahead[changes]]))
            count, skipped = count + len(rows), ahead[-1] if len(rows) else skipped
            if self.heads_only and is_enough:
                break
        index = {
            "codec": np.array(finder.codec),
            "starts": np.concatenate(starts),
            "lengths": np.concatenate(lengths),
            "jumps": np.concatenate(jumps, axis=1),  # from which row on, how far the line number is ahead
            "hollow": np.array(0 if finder.is_array or self.heads_only else finder.scanner.hollow_rows),
            "_array": np.array(finder.is_array),
            "_quotes": np.array(not finder.is_array and finder.scanner.has_quotes),
        }
        if self.heads_only:
            index["_head"] = np.frombuffer(head, np.uint8)
        index = self.inspected(file, index)
        index.pop("_head", None)
        first = int(index.setdefault("first", np.array(0)))  # the rows before it are a header
        chunks = np.diff(np.searchsorted(index["starts"][first:], np.arange(0, file.size + _BLOCK, _BLOCK)))
        return index | {"rows": np.array(count - first), "chunks": chunks[chunks > 0]}

    def chunks(self, number: int) -> np.ndarray | None:
        return self.catalog.indexes[number]["chunks"] if self.remote else None

    def line_of(self, index: Index, row: int) -> int:
        """The line on which a row starts. A header counts as a row."""
        before = int(np.searchsorted(index["jumps"][0], row, "right"))
        return row + 1 + (int(index["jumps"][1, before - 1]) if before else 0)

    def origin(self, record: int) -> str:
        number, row = self.where_is(record)
        index = self.catalog.indexes[number]
        item = f", item {row + 1}" if index.get("_array") else ""
        return f"{self.catalog.files[number]}, line {self.line_of(index, row + int(index['first']))}{item}"

    def decoded(self, index: Index, rows: list[bytes]) -> list[str]:
        codec = str(index["codec"])
        try:
            return [row.decode(codec) for row in rows]
        except UnicodeDecodeError as error:
            raise ValueError(
                f"the bytes {error.object[max(0, error.start - 12) : error.end + 12]!r} are not {self.encoding}. "
                'Pass the file\'s encoding, such as encoding="cp1252".'
            ) from None

    def stored_rows(self, file: File, index: Index, rows: np.ndarray) -> list[bytes]:
        """Some rows of a file that is being indexed."""
        starts, lengths = index["starts"][rows], index["lengths"][rows]
        if "_head" in index:
            return [index["_head"][start : start + length].tobytes() for start, length in zip(starts, lengths)]
        return read_ranges(file, starts, lengths)

    def sample(self, file: File, index: Index, rows: np.ndarray) -> list[str]:
        """The same as text. Bytes that do not decode are replaced."""
        return [row.decode(str(index["codec"]), "replace") for row in self.stored_rows(file, index, rows)]

    def _spans(self, number: int) -> Spans:
        """Where the rows of one file lie, without its header."""
        file, index = self.catalog.files[number], self.catalog.indexes[number]
        body = slice(int(index["first"]), None)
        chunk_ends = ends_of(index["chunks"]) if file.store else None
        return Spans(file, index["starts"][body], index["lengths"][body], chunk_ends)

    def read_block(self, records: np.ndarray) -> Sequence[Column]:
        def read(number: int, rows: np.ndarray) -> tuple[Index, list[bytes]]:
            return self.catalog.indexes[number], self._reader.read(self._spans(number), rows)

        parts, back = self.by_file(records, read)
        if self.encoding == "utf-8" and (found := self.parse_utf8([row for _, rows in parts for row in rows])):
            return [columns.take(column, back) for column in found]
        lines = [line for part in parts for line in self.decoded(*part)]
        files = np.searchsorted(self.catalog.ends, records, "right") - 1
        return self.parse_from([lines[at] for at in back.tolist()], files)


class TextFile(Lines):
    name = "TextFileDataset"
    skip_blank = False

    def columns(self) -> list[str]:
        return ["text"]

    def parse(self, lines: list[str]) -> Sequence[Column]:
        return [values.text(lines)]
