"""Finding the rows of a text file as its bytes pass by, for an index or for a stream."""

import codecs
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from feedline.native._lines import ItemScanner, RowScanner
from feedline.storage.compression import codec_by_content
from feedline.storage.places import File

LONGEST_ROW = 256 << 20
START, LENGTH, LINE = 0, 1, 2  # the columns of a table of rows. The first two count bytes
_HEAD = 256
_MARKS = {codec: "\ufeff".encode(codec) for codec in ("utf-8", "utf-32-le", "utf-32-be", "utf-16-le", "utf-16-be")}
_ARCHIVES = (b"PK\x03\x04", b"\x04\x22\x4d\x18", b"7z\xbc\xaf")


class BadQuotes(ValueError):
    """A CSV file's quotes are not as its `Syntax` says."""

    def __str__(self) -> str:
        return (
            f'{self.args[0]} Pass quoting="none" if quotes are ordinary text, "backslash" if they are escaped as by '
            """Spark, or "double" to read them as Python's csv module does."""
        )


class Syntax(NamedTuple):
    """Where the rows of a format end."""

    encoding: str
    separator: int = -1  # the code of the character between fields that may be quoted
    skip_blank: bool = True  # whether a line of spaces is no row
    quoting: str | None = None  # as for `CSVDataset`
    arrays: bool = False  # whether a file that begins with "[" is a JSON array of rows


def as_encoding(owner: str, encoding: str) -> str:
    """The standard name of an encoding in which line ends and quotes have their ASCII codes."""
    try:
        name = codecs.lookup(encoding).name.removesuffix("-sig")
        if name.startswith(("utf-16", "utf-32")) or '\r\n"'.encode(name) == b'\r\n"':
            return name
    except LookupError:
        pass
    raise ValueError(f'{owner}: encoding must be one such as "utf-8", "cp1252" or "utf-16", got {encoding!r}.')


def _codec(file: File, head: bytes, encoding: str) -> tuple[str, int]:
    """The encoding with its byte order, and the length of the file's byte-order mark."""
    if codec_by_content(head):
        raise ValueError(f"{file} is compressed. Give it the ending that says how: .gz, .zst, .bz2 or .xz.")
    if head.startswith(_ARCHIVES) or head[257:262] == b"ustar":
        raise ValueError(f"{file} is an archive, or is compressed in a way that is not read. Unpack it.")
    if marked := next((codec for codec, mark in _MARKS.items() if head.startswith(mark)), None):
        if not marked.startswith(encoding):
            raise ValueError(f'{file} is marked as {marked}, not {encoding}. Pass encoding="{marked[:6]}".')
        return marked, len(_MARKS[marked])
    codec, head = f"{encoding}-le" if encoding in ("utf-16", "utf-32") else encoding, head[:_HEAD]
    if head.decode(codec, "replace").count("\0") > max(2, len(head) // 4):
        raise ValueError(f'{file} is not {encoding} text: it is full of NULs. If it is UTF-16, pass encoding="utf-16".')
    return codec, 0


class RowFinder:
    """Iterates over (bytes, table): the next bytes of a file, and the rows that have ended with them.

    `ValueError` names the file. A row above the limit is refused as soon as that many bytes of it have passed.
    """

    def __init__(self, file: File, pieces: Iterator[bytes], syntax: Syntax) -> None:
        self.file, self.syntax, self._pieces = file, syntax, pieces
        self._held = b""  # read, and not yet scanned
        while len(self._held) < 2 * _HEAD and (piece := self._next_piece()) is not None:
            self._held += piece
        self.codec, self._mark = _codec(file, self._held[: 2 * _HEAD], syntax.encoding)
        self.unit = np.dtype(f"{'>' if self.codec.endswith('-be') else '<'}u{len(' '.encode(self.codec))}")
        opening = self._held[self._mark : 2 * _HEAD].decode(self.codec, "replace").lstrip()
        self.is_array = syntax.arrays and opening.startswith("[")
        self.scanner: Any = (
            ItemScanner()
            if self.is_array
            else RowScanner(syntax.separator, syntax.skip_blank, syntax.quoting or "double")
        )
        self.offset = 0  # the bytes that have been given

    def _next_piece(self) -> bytes | None:
        try:
            return next(self._pieces, None)
        except ValueError as error:
            raise ValueError(f"{self.file}: {error}") from None

    @property
    def row_start(self) -> int:
        """No row that is yet to come starts before this offset."""
        return self.scanner.row_start * self.unit.itemsize + self._mark

    def _checked(self, rows: np.ndarray) -> np.ndarray:
        scanner, file = self.scanner, self.file
        rows[:, :LINE] *= self.unit.itemsize
        rows[:, START] += self._mark
        if len(long := rows[rows[:, LENGTH] > LONGEST_ROW, LINE]) or self.offset - self.row_start > LONGEST_ROW:
            line = long[0] if len(long) else scanner.row_line
            raise ValueError(f"line {line} of {file} is above the limit of {LONGEST_ROW:,} bytes.")
        if scanner.stray_text and self.is_array:
            raise ValueError(
                f"{file} begins as a JSON array, and has more on line {scanner.stray_text}. A row is an object."
            )
        if scanner.stray_text and self.syntax.quoting != "double":
            raise BadQuotes(f"text follows a closing quote on line {scanner.stray_text} of {file}.")
        return rows

    def __iter__(self) -> Iterator[tuple[bytes, np.ndarray]]:
        piece: bytes | None = b""
        while piece is not None:
            data = self._held + piece
            whole = len(data) - len(data) % self.unit.itemsize
            data, self._held, skipped = data[:whole], data[whole:], 0 if self.offset else self._mark
            units = np.frombuffer(data, self.unit, offset=skipped).astype(self.unit.newbyteorder("="), copy=False)
            self.offset += len(data)
            yield data, self._checked(self.scanner.feed(units))
            piece = self._next_piece()
        if self._held:
            size = self.offset + len(self._held)
            raise ValueError(f"{self.file} is not {self.syntax.encoding} text, or is cut short: it has {size:,} bytes.")
        if self.is_array and not self.scanner.closed:
            raise ValueError(
                f"the JSON array in {self.file} is cut short or damaged from line {self.scanner.row_line} on."
            )
        if not self.is_array and self.scanner.open_quote:
            raise BadQuotes(f"a quote that opens on line {self.scanner.open_quote} of {self.file} is never closed.")
        yield b"", self._checked(self.scanner.finish())
