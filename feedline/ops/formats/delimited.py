"""CSV files. Arrow's reader splits and converts the rows that the index has found."""

import itertools
import logging
import re
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from pyarrow import csv

from feedline.blocks.arrow import from_arrow
from feedline.blocks.columns import Column
from feedline.ops.formats.lines import Lines
from feedline.storage.index import Index, pack_texts, texts
from feedline.storage.paths import File
from feedline.storage.reading import read_range

log = logging.getLogger("feedline")

MOST_COLUMNS = 100_000
_TYPES = {int: pa.int32(), float: pa.float32(), str: pa.large_string()}
_SEPARATORS = ",;\t|"
_LOOKED_AT = 16
_QUOTED = re.compile(r'"[^"]*"')


class Csv(Lines):
    name = "CSVDataset"

    def __init__(
        self,
        files: Sequence[File],
        encoding: str,
        delimiter: str,
        defaults: Sequence[int | float | str],
        names: Sequence[str],
    ) -> None:
        super().__init__(files, encoding)
        self.delimiter, self.separator = delimiter, ord(delimiter)
        self.defaults = [default.item() if isinstance(default, np.generic) else default for default in defaults]
        if any(isinstance(default, int) and not -(2**31) <= default < 2**31 for default in defaults):
            raise ValueError(f"{self.name}: an integer in column_defaults must fit in int32, got {list(defaults)}.")
        self.given = list(names)
        self.names = list(names)  # filled in place from the header, for all copies

    def index_options(self) -> Any:
        return super().index_options(), len(self.given)

    def identity(self) -> Any:
        return super().identity(), self.delimiter, self.defaults, self.names

    def columns(self) -> list[str]:
        return list(self.names)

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
            if in_header or (even and len(self.given) != width + 1):
                raise ValueError(f"{file} seems to be separated by {other!r}. Pass field_delim={other!r}.")

    def inspected(self, file: File, index: Index) -> Index:
        if not (lines := self.sample(file, index, np.arange(min(_LOOKED_AT, len(index["starts"]))))):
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
            (header,) = self.decoded(index, [read_range(file, index["starts"][0], index["lengths"][0])])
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
        if len(self.defaults) > len(self.names):
            raise ValueError(f"column_defaults has {len(self.defaults)} items for the columns {self.names}.")

    def _explained(self, error: Exception) -> str:
        if counts := re.search(r"Expected (\d+) columns, got (\d+)", str(error)):
            return (
                f"the line has {counts[2]} fields instead of {counts[1]}. Quote a field that holds {self.delimiter!r}."
            )
        if value := re.search(r"column #(\d+): .*?to (\w+): invalid value (.{0,80})", str(error), re.DOTALL):
            kind = "int32" if value[2] == "int32" else "number"
            return f'column "{self.names[int(value[1])]}" holds {value[3]}, which is no {kind} as column_defaults asks.'
        return str(error)

    def parse(self, lines: list[str]) -> Sequence[Column]:
        defaults = self.defaults + [""] * (len(self.names) - len(self.defaults))
        types = {name: _TYPES[type(default)] for name, default in zip(self.names, defaults)}
        try:
            table = self._table(lines, self.names, column_types=types, null_values=[""], strings_can_be_null=True)
        except pa.ArrowInvalid as error:
            raise ValueError(self._explained(error)) from None
        if len(table) != len(lines):
            raise ValueError("the file has changed since it was indexed.")
        arrays = [column.combine_chunks() for column in table.columns]
        return [from_arrow(one.fill_null(default) if one.null_count else one) for one, default in zip(arrays, defaults)]
