"""Text files as rows that can be read in any order: the index holds each row's offset and length."""

import codecs
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from feedline.blocks import values
from feedline.blocks.columns import Column
from feedline.blocks.runs import ends_of
from feedline.native._lines import RowScanner
from feedline.ops.formats.file_source import FileSource
from feedline.storage.index import Index
from feedline.storage.paths import File
from feedline.storage.reading import open_file, read_range, read_ranges
from feedline.storage.spans import SpanReader, Spans

LONGEST_ROW = 256 << 20
_BLOCK = 1 << 20  # the bytes that are scanned at a time, and about those in a chunk of a remote file
_MARKS = {codec: "\ufeff".encode(codec) for codec in ("utf-8", "utf-32-le", "utf-32-be", "utf-16-le", "utf-16-be")}
_COMPRESSED = (b"\x1f\x8b", b"\x28\xb5\x2f\xfd", b"\xfd7zXZ", b"PK\x03\x04")


def as_encoding(owner: str, encoding: str) -> str:
    """The standard name of an encoding in which line ends and quotes have their ASCII codes."""
    try:
        name = codecs.lookup(encoding).name.removesuffix("-sig")
        if name.startswith(("utf-16", "utf-32")) or '\r\n"'.encode(name) == b'\r\n"':
            return name
    except LookupError:
        pass
    raise ValueError(f'{owner}: encoding must be one such as "utf-8", "cp1252" or "utf-16", got {encoding!r}.')


def _codec(file: File, encoding: str) -> tuple[str, int]:
    """The encoding with its byte order, and the length of the file's byte-order mark."""
    head = read_range(file, 0, min(file.size, 256))
    if head.startswith(_COMPRESSED):
        raise ValueError(f"{file} is compressed or an archive. Unpack it, or export it as text.")
    if marked := next((codec for codec, mark in _MARKS.items() if head.startswith(mark)), None):
        if not marked.startswith(encoding):
            raise ValueError(f'{file} is marked as {marked}, not {encoding}. Pass encoding="{marked[:6]}".')
        return marked, len(_MARKS[marked])
    codec = f"{encoding}-le" if encoding in ("utf-16", "utf-32") else encoding
    if head.decode(codec, "replace").count("\0") > max(2, len(head) // 4):
        raise ValueError(f'{file} is not {encoding} text: it is full of NULs. If it is UTF-16, pass encoding="utf-16".')
    return codec, 0


class Lines(FileSource):
    """The base of formats with a row per line. Implement `parse`."""

    cost = 3e-6
    window = 32
    separator = -1  # the code of the character between fields that may be quoted
    skip_blank = True  # whether a line of spaces is no row

    def __init__(self, files: Sequence[File], encoding: str) -> None:
        super().__init__(files)
        self.encoding = as_encoding(self.name, encoding)
        self._reader = SpanReader(2 * self.window * _BLOCK)

    def parse(self, lines: list[str]) -> Sequence[Column]:
        """The columns of some rows."""
        raise NotImplementedError

    def inspected(self, file: File, index: Index) -> Index:
        """Look at a file's rows while it is indexed, and return the index to keep."""
        return index

    def index_options(self) -> Any:
        return self.encoding, self.separator

    def index_file(self, file: File, advance: Callable[[int], None]) -> Index:
        codec, mark = _codec(file, self.encoding)
        unit = np.dtype(f"{'>' if codec.endswith('-be') else '<'}u{len(' '.encode(codec))}")
        if file.size % unit.itemsize:
            raise ValueError(f"{file} is not {self.encoding} text, or is cut short: it has {file.size:,} bytes.")
        scanner = RowScanner(self.separator, self.skip_blank)
        starts, lengths, jumps = [], [], []
        count = skipped = 0

        def keep(rows: np.ndarray) -> None:
            nonlocal count, skipped
            if len(long := np.flatnonzero(rows[:, 1] * unit.itemsize > LONGEST_ROW)):
                raise ValueError(f"line {rows[long[0], 2]} of {file} is above the limit of {LONGEST_ROW:,} bytes.")
            starts.append(rows[:, 0] * unit.itemsize + mark)
            lengths.append((rows[:, 1] * unit.itemsize).astype(np.int32))
            ahead = rows[:, 2] - np.arange(count + 1, count + 1 + len(rows))
            changes = np.flatnonzero(np.diff(ahead, prepend=skipped))
            jumps.append(np.stack([changes + count, ahead[changes]]))
            count, skipped = count + len(rows), ahead[-1] if len(rows) else skipped

        with open_file(file, 8 * _BLOCK) as stream:
            stream.seek(mark)
            while block := stream.read(_BLOCK):
                keep(scanner.feed(np.frombuffer(block, unit).astype(unit.newbyteorder("="), copy=False)))
                advance(len(block))
        if scanner.open_quote:
            raise ValueError(f"a quote that opens on line {scanner.open_quote} of {file} is never closed.")
        keep(scanner.finish())
        index = {
            "codec": np.array(codec),
            "starts": np.concatenate(starts),
            "lengths": np.concatenate(lengths),
            "jumps": np.concatenate(jumps, axis=1),  # from which row on, how far the line number is ahead
            "hollow": np.array(scanner.hollow_rows),
        }
        index = self.inspected(file, index)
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
        return f"{self.catalog.files[number]}, line {self.line_of(index, row + int(index['first']))}"

    def decoded(self, index: Index, rows: list[bytes]) -> list[str]:
        codec = str(index["codec"])
        try:
            return [row.decode(codec) for row in rows]
        except UnicodeDecodeError as error:
            raise ValueError(
                f"the bytes {error.object[max(0, error.start - 12) : error.end + 12]!r} are not {self.encoding}. "
                'Pass the file\'s encoding, such as encoding="cp1252".'
            ) from None

    def sample(self, file: File, index: Index, rows: np.ndarray) -> list[str]:
        """Some rows of a file that is being indexed. Bytes that do not decode are replaced."""
        found = read_ranges(file, index["starts"][rows], index["lengths"][rows])
        return [row.decode(str(index["codec"]), "replace") for row in found]

    def _spans(self, number: int) -> Spans:
        """Where the rows of one file lie, without its header."""
        file, index = self.catalog.files[number], self.catalog.indexes[number]
        body = slice(int(index["first"]), None)
        chunk_ends = ends_of(index["chunks"]) if file.store else None
        return Spans(file, index["starts"][body], index["lengths"][body], chunk_ends)

    def read_block(self, records: np.ndarray) -> Sequence[Column]:
        def read(number: int, rows: np.ndarray) -> list[str]:
            return self.decoded(self.catalog.indexes[number], self._reader.read(self._spans(number), rows))

        parts, back = self.by_file(records, read)
        lines = [line for part in parts for line in part]
        return self.parse([lines[at] for at in back.tolist()])


class TextFile(Lines):
    name = "TextFileDataset"
    skip_blank = False

    def columns(self) -> list[str]:
        return ["text"]

    def parse(self, lines: list[str]) -> Sequence[Column]:
        return [values.text(lines)]
