"""CSV files. Arrow's reader splits and converts the rows that the index has found."""

import itertools
import logging
import re
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from pyarrow import csv

from feedline.blocks.arrow import from_arrow
from feedline.blocks.columns import Column
from feedline.ops.formats.lines import MOST_COLUMNS, Lines
from feedline.ops.formats.row_finder import BadQuotes, Syntax
from feedline.storage.index import Index, pack_texts, texts
from feedline.storage.partitions import partition_columns
from feedline.storage.paths import File

log = logging.getLogger("feedline")

_TYPES = {int: pa.int32(), float: pa.float32(), str: pa.large_string()}
_SEPARATORS = ",;\t|"
_LOOKED_AT = 16
_QUOTED = re.compile(r'"[^"]*"')
_NUMBER = re.compile(r"[-+]?[0-9][0-9.,]*")
_WHOLE = re.compile(r"\s*([-+]?[0-9]+)\.0{1,2}\s*")  # as pandas writes the integers of a column with a gap
_MISSING = ["", "NA", "N/A", "n/a", "#N/A", "<NA>", "null", "NULL", "None", "\\N"]  # in a column of numbers
_ESCAPES = {'\\"': '""', "\\\\": "\\"}


def _quoted(field: str) -> str:
    return '"' + field.replace('"', '""') + '"'


def _unescaped(field: re.Match[str]) -> str:
    return re.sub(r"\\.", lambda escape: _ESCAPES.get(escape[0], escape[0]), field[0])


def _is_table(rows: list[list[str]]) -> bool:
    """Whether the first row has names, and a later one has numbers."""
    numeric = [any(map(_NUMBER.fullmatch, row)) for row in rows]
    return not numeric[0] and any(numeric)


def _misfit(name: str, value: str, kind: str) -> str:
    return f'column "{name}" holds {value}, which is no {kind} as column_defaults asks.'


def _as_integers(texts: pa.Array) -> pa.Array:
    """Raises `ArrowInvalid` for a text that is no int32, also not with ".0" after it."""
    found = (whole[1] if (whole := _WHOLE.fullmatch(text)) else text.strip() for text in texts.to_pylist())
    return pa.array([None if text in _MISSING or text.lower() == "nan" else text for text in found], pa.string()).cast(
        pa.int32()
    )


class Csv(Lines):
    """Unless `quoting` is given, quotes must follow RFC 4180. A tab-separated file in which they cannot has none."""

    name = "CSVDataset"
    version = 2

    def __init__(
        self,
        files: Sequence[File],
        encoding: str,
        delimiter: str,
        defaults: Sequence[int | float | str],
        names: Sequence[str],
        quoting: str | None = None,
    ) -> None:
        super().__init__(files, encoding)
        self.delimiter, self.given_quoting = delimiter, quoting
        self.defaults = [default.item() if isinstance(default, np.generic) else default for default in defaults]
        if any(isinstance(default, int) and not -(2**31) <= default < 2**31 for default in defaults):
            raise ValueError(f"{self.name}: an integer in column_defaults must fit in int32, got {list(defaults)}.")
        self.given = list(names)
        self.names = list(names)  # filled in place from the header, for all copies
        self.quoting = [quoting]  # and from the files
        self.partitions = partition_columns(files, typed=False)

    def syntax(self) -> Syntax:
        return Syntax(self.encoding, ord(self.delimiter), quoting=self.quoting[0])

    def index_options(self) -> Any:
        return super().index_options(), len(self.given), self.given_quoting, len(self.defaults) == 1

    def identity(self) -> Any:
        more = [one for one in (self.quoting[0], self.partitions) if one]
        return super().identity(), self.delimiter, self.defaults, self.names, *more

    def columns(self) -> list[str]:
        return [*self.names, *(key for key in self.partitions if key not in self.names)]

    def _standard(self, lines: list[str]) -> list[str]:
        """Rows with their quotes as RFC 4180 has them."""
        mark = self.delimiter
        if self.quoting[0] == "none":
            return [mark.join(map(_quoted, line.split(mark))) if '"' in line else line for line in lines]
        if self.quoting[0] != "backslash":
            return lines
        field = re.compile(rf'(?<![^{re.escape(mark)}])"(?:[^"\\]|\\.|"")*+"', re.DOTALL)
        return [field.sub(_unescaped, line) if "\\" in line else line for line in lines]

    def _table(self, lines: list[str], names: list[str] | None, **conversion: Any) -> pa.Table:
        data = "\n".join(["", *lines, ""]).encode()  # Arrow would drop a byte-order mark from the very start
        return csv.read_csv(
            pa.py_buffer(data),
            csv.ReadOptions(use_threads=False, block_size=len(data) + 1, column_names=names),
            csv.ParseOptions(delimiter=self.delimiter, newlines_in_values=True),
            csv.ConvertOptions(**conversion),
        )

    def _fields(self, file: File, line: str) -> list[str]:
        if _QUOTED.sub("", line).count(self.delimiter) >= MOST_COLUMNS:
            raise ValueError(f"{file} has more than {MOST_COLUMNS:,} columns, which is the limit.")
        return self._table([line], None).column_names

    def _require_separator(self, file: File, lines: list[str]) -> None:
        """Refuse a file that another separator splits more evenly into more columns."""
        bare = [_QUOTED.sub("", line) for line in lines]
        width = bare[0].count(self.delimiter)
        for other in _SEPARATORS.replace(self.delimiter, ""):
            counts = {line.count(other) for line in bare[len(bare) // 2 :]}
            in_header = not width and not self.given and other in bare[0]
            even = len(counts) == 1 and min(counts) > width and (not width or bare[0].count(other) in counts)
            message = f"{file} seems to be separated by {other!r}. Pass field_delim={other!r}"
            if even and not (in_header or width or self.given):  # one column, or a title above a table
                if len(self.defaults) == 1 or all(line.endswith(other) and line.count(other) == 1 for line in bare[1:]):
                    continue
                message += ', or column_defaults=[""] if it has one column.'
                if not _is_table([line.split(other) for line in bare if other in line]):
                    log.warning("%s: %s", self.title, message)
                    continue
                raise ValueError(message)
            if in_header or (even and len(self.given) != width + 1):
                raise ValueError(f"{message}.")

    def index_file(self, file: File, advance: Callable[[int], None]) -> Index:
        try:
            return super().index_file(file, advance)
        except BadQuotes:
            if self.quoting[0] or self.delimiter != "\t":
                raise
        return self.replace(quoting=["none"]).index_file(file, lambda count: advance(0)) | {"unquoted": np.array(True)}

    def margins(self, file: File) -> tuple[int, str]:
        index = self.index_file(file, lambda count: None)
        if "header" in index and (names := texts(index, "header")) != self.names:
            raise ValueError(f"{file} has the columns {names}, and {self.catalog.files[0]} has {self.names}.")
        return int(index["first"]), self.delimiter * ("trailing" in index)

    def inspected(self, file: File, index: Index) -> Index:
        if not (lines := self._standard(self.sample(file, index, np.arange(min(_LOOKED_AT, len(index["starts"])))))):
            return index
        self._require_separator(file, lines)
        widths = [len(self._fields(file, line)) for line in lines]
        if self.given:
            if len(self.given) not in widths:
                raise ValueError(f"{file} has {widths[0]} fields to a line, and column_names has {len(self.given)}.")
            return index
        title = f"If line {self.line_of(index, 0)} is a title or no header, remove it or pass column_names."
        if 2 * len(others := [row for row, width in enumerate(widths) if width != widths[0]]) >= len(widths) > 1:
            second = f"line {self.line_of(index, others[0])} has {widths[others[0]]}"
            raise ValueError(f"the header of {file} has {widths[0]} fields, and {second}. {title}")
        try:
            (header,) = self._standard(self.decoded(index, self.stored_rows(file, index, np.arange(1))))
        except ValueError as error:
            raise ValueError(f"in the header of {file}, {error}") from None
        names = [name.strip() for name in self._fields(file, header)]
        if all(line.endswith(self.delimiter) for line in lines):
            index["trailing"], names = np.array(True), names[:-1]
        names[0] = names[0] or "column_0"  # as pandas and R write their row labels
        if "" in names:
            raise ValueError(f"field {names.index('') + 1} of the header of {file} is empty. {title}")
        if len(set(names)) < len(names):
            twice = next(name for name, after in itertools.pairwise(sorted(names)) if name == after)
            raise ValueError(f'the header of {file} has "{twice}" twice. {title}')
        return index | {"first": np.array(1)} | pack_texts("header", names)

    def decoded(self, index: Index, rows: list[bytes]) -> list[str]:
        lines = super().decoded(index, rows)
        return [line.removesuffix(self.delimiter) for line in lines] if "trailing" in index else lines

    def check(self) -> None:
        files, first = self.catalog.files, None
        for file, index in zip(files, self.catalog.indexes):
            if index["hollow"]:
                log.warning("%s: left out %d rows of %s with only empty fields.", self.title, index["hollow"], file)
            if "header" in index:
                names = texts(index, "header")
                if first is None:
                    first, self.names[:] = file, names
                elif names != self.names:
                    raise ValueError(f"{file} has the columns {names}, and {first} has {self.names}.")
        if not self.names:
            raise ValueError(f"{files[0]} is empty, so it has no header.")
        if unquoted := [files[number] for number in self.catalog.indexes.each("unquoted")]:
            self._take_as_unquoted(unquoted[0])
        if len(self.defaults) > len(self.columns()):
            raise ValueError(f"column_defaults has {len(self.defaults)} items for the columns {self.columns()}.")

    def _take_as_unquoted(self, example: File) -> None:
        if quoted := [
            self.catalog.files[number] for number, has in self.catalog.indexes.each("_quotes").items() if has
        ]:
            raise BadQuotes(f"the quotes in {example} are ordinary text, and those in {quoted[0]} may not be.")
        self.quoting[0] = "none"
        log.warning(
            '%s: the quotes in %s enclose no fields, so they are kept as text, as with quoting="none".',
            self.title,
            example,
        )

    def _explained(self, error: Exception) -> str:
        if counts := re.search(r"Expected (\d+) columns, got (\d+)", str(error)):
            added = len(self.columns()) - len(self.names)
            fields = f"{int(counts[2]) - added} fields instead of {int(counts[1]) - added}"
            return f"the line has {fields}. Quote a field that holds {self.delimiter!r}."
        if value := re.search(r"column #(\d+): .*?to (\w+): invalid value (.{0,80})", str(error), re.DOTALL):
            return _misfit(self.columns()[int(value[1])], value[3], "number")
        return str(error)

    def _require_own_rows(self, lines: list[str]) -> None:
        """In a tab-separated file without quoting, a stray quote would join all the rows up to the next one."""
        tabs = len(self.names) - 1
        for line in lines if tabs and self.delimiter == "\t" and not self.quoting[0] else ():
            if "\n" in line and all(part.count("\t") == tabs for part in line.split("\n") if part.strip()):
                raise BadQuotes("quotes join lines that each look like a whole row.")

    def _arrays(self, lines: list[str], defaults: list[Any], types: dict[type, pa.DataType]) -> list[pa.Array]:
        column_types = {name: types[type(default)] for name, default in zip(self.columns(), defaults)}
        table = self._table(lines, self.columns(), column_types=column_types, null_values=_MISSING)
        if len(table) != len(lines):
            raise ValueError("the file has changed since it was indexed.")
        return [column.combine_chunks() for column in table.columns]

    def _column(self, name: str, array: pa.Array, default: Any) -> Column:
        if isinstance(default, int) and array.type != pa.int32():
            try:
                array = _as_integers(array)
            except pa.ArrowInvalid as error:
                value = re.search(r"'.{0,80}'", str(error), re.DOTALL)
                raise ValueError(_misfit(name, value[0] if value else "a text", "int32")) from None
        column: Any = from_arrow(array.fill_null(default) if array.null_count else array)
        if default and isinstance(default, str):
            column[column == ""] = default
        return column

    def parse_from(self, lines: list[str], files: np.ndarray) -> Sequence[Column]:
        self._require_own_rows(lines)
        lines, names = self._standard(lines), self.columns()
        for texts_by_file in map(self.partitions.__getitem__, names[len(self.names) :]):
            lines = [
                line + self.delimiter + _quoted(texts_by_file[file] or "") for line, file in zip(lines, files.tolist())
            ]
        defaults = self.defaults + [""] * (len(names) - len(self.defaults))
        try:
            try:
                arrays = self._arrays(lines, defaults, _TYPES)
            except pa.ArrowInvalid:
                arrays = self._arrays(lines, defaults, _TYPES | {int: pa.large_string()})
        except pa.ArrowInvalid as error:
            raise ValueError(self._explained(error)) from None
        return list(map(self._column, names, arrays, defaults))
