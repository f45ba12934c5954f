"""Files that a table names. Its paths and labels are read once, and its other columns when a row is."""

import logging
import os
import re
import unicodedata
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from feedline.blocks import columns
from feedline.blocks.columns import Column
from feedline.common.checks import INT32_MAX
from feedline.ops.base import Source
from feedline.ops.per_file.lists import Loose
from feedline.ops.sources.arrays import Arrays, as_column
from feedline.storage import Location, locate

log = logging.getLogger("feedline")

_AT_ONCE = 4096
_WHOLE, _NUMBER = re.compile(r"0|-?[1-9]\d*"), re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?")


class Cells:
    """A table's columns, by name. `origin` says where a row is."""

    names: list[str]

    def lists(self, names: Sequence[str]) -> list[list[Any]]:
        """Whole columns, as Python values."""
        raise NotImplementedError

    def source(self, names: Sequence[str]) -> Source | None:
        """What gives at least these columns of a row."""
        raise NotImplementedError

    def origin(self, row: int) -> str:
        return f"row {row} of the table"


class HeldCells(Cells):
    """A DataFrame, an Arrow table, a dict of columns, or a list of dicts or of (path, label) pairs."""

    def __init__(self, table: Any) -> None:
        if hasattr(table, "to_pydict"):
            table = table.to_pydict()
        elif hasattr(table, "iloc"):
            table = {str(name): table[name].to_numpy() for name in table.columns}
        elif not isinstance(table, Mapping):
            rows = [row if isinstance(row, Mapping) else self._named(row) for row in table]
            table = {name: [row.get(name) for row in rows] for name in rows[0]}
        if len(lengths := {len(column) for column in table.values()}) != 1:
            raise ValueError(f"the table's columns must have one length, and have {sorted(lengths)}.")
        self._data, self.names = table, list(table)

    @staticmethod
    def _named(pair: Any) -> dict[str, Any]:
        if not isinstance(pair, tuple | list) or len(pair) != 2:
            raise ValueError(f"expected pairs of a path and a label, got {pair!r:.80}.")
        return {"path": pair[0], "label": pair[1]}

    @staticmethod
    def takes(table: Any) -> bool:
        rows = isinstance(table, list | tuple) and len(table) > 0 and isinstance(table[0], list | tuple | Mapping)
        return rows or isinstance(table, Mapping) or hasattr(table, "to_pydict") or hasattr(table, "iloc")

    def lists(self, names: Sequence[str]) -> list[list[Any]]:
        return [[one.item() if isinstance(one, np.generic) else one for one in self._data[name]] for name in names]

    def source(self, names: Sequence[str]) -> Source | None:
        held = {}
        for name in names:
            try:
                held[name] = as_column(self._data[name])
            except (TypeError, ValueError) as error:
                raise ValueError(f'in the column "{name}": {error}. columns_list can leave it out.') from None
        return Arrays("the table", held) if held else None


class StoredCells(Cells):
    """The rows of a built-in source."""

    def __init__(self, source: Source) -> None:
        source.prepare()
        self._source, self.names = source, source.columns()

    def _block(self, rows: np.ndarray) -> Sequence[Column]:
        try:
            return read_rows(self._source, rows)
        except ValueError as error:
            if len(rows) == 1:
                raise ValueError(f"{self.origin(int(rows[0]))}: {error}") from None
            for half in np.array_split(rows, 2):  # to find the bad row
                self._block(half)
            raise

    def lists(self, names: Sequence[str]) -> list[list[Any]]:
        found: list[list[Any]] = [[] for _ in names]
        for start in range(0, len(self._source), _AT_ONCE):
            block = dict(zip(self.names, self._block(np.arange(start, min(start + _AT_ONCE, len(self._source))))))
            for name, items in zip(names, found):
                array = columns.dense(block[name])
                items += columns.rows(block[name]) if array is None else array.tolist()
        return found

    def source(self, names: Sequence[str]) -> Source:
        return self._source

    def origin(self, row: int) -> str:
        return self._source.origin(row)


def read_rows(source: Source, rows: np.ndarray) -> Sequence[Column]:
    return source.read_block(rows) or [list(column) for column in zip(*map(source.read_row, rows.tolist()))]


def _numbered(labels: list[Any], given: dict[str, int] | None, cells: Cells) -> tuple[Any, dict[str, int] | None]:
    """The labels as an array and the classes, if they are names. Labels that are no single values give None.

    Text that spells numbers, as in a CSV file, is those numbers: "2" and "10" are 2 and 10, but "02" is a name.
    """
    if not given and not all(isinstance(label, str | int | float | None) for label in labels):
        return None, None
    labels = [label.strip() if isinstance(label, str) else label for label in labels]
    for row, label in enumerate(labels):
        if label is None or label == "" or label != label:
            raise ValueError(f"{cells.origin(row)} has no label. columns_list can leave the labels out.")
        if given and str(label) not in given:
            raise ValueError(f"{cells.origin(row)} has the label {label!r:.80}, which class_indexing lacks.")
    if not given and all(isinstance(label, float) for label in labels):
        return np.array(labels), None
    names = sorted(set(texts := list(map(str, labels))), key=os.fsencode)
    if not given and all(map(_WHOLE.fullmatch, names)) and all(abs(int(name)) <= INT32_MAX for name in names):
        return np.array(texts, np.int32), None
    if not given and all(map(_NUMBER.fullmatch, names)) and any("." in name for name in names):
        return np.array(texts, np.float32), None
    spellings: dict[str, str] = {}
    for name in () if given else names:
        if (first := spellings.setdefault(unicodedata.normalize("NFKC", name).casefold().strip("."), name)) != name:
            log.warning("The labels %a and %a count as two classes.", first, name)
    classes = given or {name: number for number, name in enumerate(names)}
    return np.array([classes[text] for text in texts], np.int32), classes


class Table(Loose):
    """A path starts from `root`, and cannot lead out of its store. Without one, the first path chooses the store."""

    def __init__(
        self,
        cells: Cells,
        root: Location | None,
        path_column: str | None,
        label_column: str | None,
        class_indexing: dict[str, int] | None,
        wanted: Sequence[str] | None,
    ) -> None:
        path, label = path_column or "path", label_column or "label"
        needed = {"path_column": [path], "label_column": [label] * bool(label_column or class_indexing)}
        for argument, names in (needed | {"columns_list": list(wanted or ())}).items():
            if missing := [name for name in names if name not in cells.names]:
                raise ValueError(f'the table has no column "{missing[0]}", only {cells.names}. See {argument}.')
        self._columns = [name for name in (cells.names if wanted is None else wanted) if name != path]
        paths, *labels = cells.lists([path, label] if label in self._columns else [path])
        paths = [os.fspath(one) if isinstance(one, str | os.PathLike) else "" for one in paths]
        if not any(paths):
            raise ValueError(f'the column "{path}" holds no paths.')
        numbers, classes = _numbered(labels[0], class_indexing, cells) if labels else (None, None)
        root = root or (locate(paths[0]) / "/" if "://" in paths[0] else locate("."))
        super().__init__(root, paths, numbers, classes, label)
        self._others = [name for name in self._columns if numbers is None or name != label]
        self.source = cells.source(self._others)

    def columns(self) -> list[str]:
        return self._columns

    def place(self, number: int) -> Location:
        if not (path := self.name(number)):
            raise ValueError("it has no path.")
        if "://" not in path:
            return self.root / path
        if str((place := locate(path)) / "/") != str(self.root / "/"):
            raise ValueError(f"{place} is outside the store of {self.root}. Pass its bucket as root.")
        return self.root / place.path

    def rows(self, numbers: np.ndarray, names: Sequence[str]) -> list[Column]:
        found = {}
        if self.source is not None and any(name in self._others for name in names):
            found = dict(zip(self.source.columns(), read_rows(self.source, numbers)))
        return [found[name] if name in self._others else self.labels[numbers] for name in names]

    def identity(self) -> Any:
        return super().identity(), self._others and self.source and self.source.identity()

    def origin(self, number: int) -> str:
        line = self.source.origin(number) if self.source else ""
        return ", listed in ".join(filter(None, [super().origin(number), line]))

    def stamp(self, number: int) -> int:
        return super().stamp(number) ^ (self.source.stamp(number) if self.source and self._others else 0)

    def paths(self) -> list[str]:
        return super().paths() + (self.source.paths() if self.source and self._others else [])
