"""WebDataset shards: tar files in which neighbouring members with one stem make up a row."""

import array
import io
import itertools
import json
import math
import re
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from feedline.blocks import values
from feedline.blocks.columns import Column
from feedline.blocks.fields import Field, filled
from feedline.native import _records
from feedline.ops.formats.record_source import require_known
from feedline.ops.formats.spans import Advance, SpanSource, joined, walk
from feedline.storage.index import Index, pack_texts, text_at
from feedline.storage.paths import File, is_hidden

KEY = "__key__"
ENDINGS = (".tar", ".tar.gz", ".tgz")
_BRACES = re.compile(r"\{(\d+)\.\.(\d+)\}")
_MOST_SHARDS = 1_000_000


def expand_braces(path: str) -> list[str]:
    """The paths that ranges such as `{000..127}` stand for."""
    pieces = _BRACES.split(path)
    ranges = [range(int(first), int(last) + 1) for first, last in zip(pieces[1::3], pieces[2::3])]
    if not 0 < math.prod(max(0, numbers.stop - numbers.start) for numbers in ranges) <= _MOST_SHARDS:
        raise ValueError(f"WebDataset: the ranges in a path must stand for 1 to {_MOST_SHARDS:,} files.")
    return [
        pieces[0] + "".join(f"{n:0{len(first)}}{text}" for n, first, text in zip(numbers, pieces[1::3], pieces[3::3]))
        for numbers in itertools.product(*ranges)
    ]


def _array(data: bytes) -> np.ndarray:
    file = io.BytesIO(data)
    newer = np.lib.format.read_magic(file) > (1, 0)
    shape, fortran, dtype = (np.lib.format.read_array_header_2_0 if newer else np.lib.format.read_array_header_1_0)(
        file
    )
    if dtype.hasobject:
        raise ValueError("it holds pickled objects, which are never loaded")
    return np.frombuffer(data, dtype, offset=file.tell()).reshape(shape, order="F" if fortran else "C")


def _text(data: bytes) -> str:
    return data.decode("utf-8-sig")


_DECODERS: dict[str, Callable[[bytes], Any]] = {
    **dict.fromkeys(("cls", "cls2", "class", "index", "id"), lambda data: np.int64(int(_text(data)))),
    **dict.fromkeys(("txt", "text"), _text),
    "json": json.loads,
    "npy": _array,
}


def member_value(extension: str, data: bytes) -> Any:
    """A member as the value that its column has."""
    decode = _DECODERS.get(extension.lower().rpartition(".")[2])
    return np.frombuffer(data, np.uint8) if decode is None else values.as_value(decode(data))


class Shards(SpanSource):
    """A row's span covers all its members. A column is named by the first of its extensions, as in "jpg;png"."""

    name = "WebDataset"
    scanner = staticmethod(_records.scan_tar)

    def __init__(self, files: Sequence[File], wanted: Sequence[str], defaults: dict[str, Any]) -> None:
        super().__init__(files, wanted)
        self.defaults = {name: values.as_value(value) for name, value in defaults.items()}

    def identity(self) -> Any:
        return super().identity(), self.defaults

    def compression(self, file: File) -> str:
        return "GZIP" if file.name.lower().endswith((".gz", ".tgz")) else ""

    def scan(self, file: File, advance: Advance) -> Index:
        keys: list[str] = []
        extensions: dict[str, int] = {}
        in_row: set[str] = set()
        found, kinds, firsts = [], array.array("i"), array.array("q")
        for spans, names in walk(file, self.scanner, advance):
            kept = []
            for number, name in enumerate(name.decode(errors="backslashreplace") for name in names):
                folder, slash, base = name.rpartition("/")
                stem, _, extension = base.partition(".")
                extension = extension.lower()
                if not extension or is_hidden(base) or name.startswith("__MACOSX/"):
                    continue
                if (key := folder + slash + stem) != (keys[-1] if keys else None):
                    keys.append(key)
                    firsts.append(len(kinds))
                    in_row.clear()
                if extension in in_row:
                    raise ValueError(f"at offset {spans[number, 0]}, the member {name} comes a second time.")
                in_row.add(extension)
                kinds.append(extensions.setdefault(extension, len(extensions)))
                kept.append(number)
            found.append(spans[kept])
        if len(extensions) > 1 and len(set(keys)) < len(keys) and len(kinds) < 1.5 * len(keys):
            raise ValueError("members with one stem are not next to each other. Pack it with tar --sort=name.")
        members, ends = joined(found), np.append(firsts, len(kinds)).astype(np.int64)
        starts = members[ends[:-1], 0]
        spans = np.stack([starts, members[ends[1:] - 1].sum(axis=1) - starts], axis=1)
        members[:, 0] -= np.repeat(starts, np.diff(ends))
        index = {"spans": spans[:, None], "members": members, "member_ends": ends, "kinds": np.array(kinds, np.int32)}
        return index | pack_texts("keys", keys) | {"extensions": np.array(list(extensions), str)}

    def check(self) -> None:
        indexes = [index for index in self.catalog.indexes if index["rows"]]
        if not indexes:
            raise ValueError(f"{self.catalog.files[0]} has no members with names such as 0001.jpg.")
        first = indexes[0]["extensions"][indexes[0]["kinds"][: indexes[0]["member_ends"][1]]].tolist()
        known = sorted({KEY, *self.defaults, *(name for index in indexes for name in index["extensions"].tolist())})
        for entry in self.wanted or dict.fromkeys([*first, *self.defaults]):
            name, options = entry.partition(";")[0], entry.lower().split(";")
            if name not in known and not set(options) & set(known):
                require_known([entry], known, "columns_list", "the files have")
            self.fields[name] = options
        require_known(list(self.defaults), self.columns(), "defaults", "the columns are")

    def key(self, record: int) -> str:
        number, row = self.where_is(record)
        return text_at(self.catalog.indexes[number], "keys", row)

    def origin(self, record: int) -> str:
        return f"{self.key(record)} in {super().origin(record)}"

    def members(self, record: int) -> dict[str, tuple[File, int, int]]:
        """Where a row's members lie, by extension: the (unpacked) file, the offset and the size."""
        number, row = self.where_is(record)
        file, start = self._plain(self.catalog.files[number]), int(self.catalog.indexes[number]["spans"][row, 0, 0])
        spans = self._members(number, row)
        return {name: (file, start + span[0], span[1]) for name, span in spans.items() if name != KEY}

    def _members(self, number: int, row: int) -> dict[str, Any]:
        """A row's spans by extension, and its key."""
        index = self.catalog.indexes[number]
        mine = slice(*index["member_ends"][row : row + 2].tolist())
        found = dict(zip(index["extensions"][index["kinds"][mine]].tolist(), index["members"][mine].tolist()))
        return found | ({KEY: text_at(index, "keys", row)} if KEY in self.fields else {})

    def read_columns(self, records: np.ndarray, names: Sequence[str]) -> list[Column]:
        data, places = self.fetch(records)
        numbers = np.searchsorted(self.catalog.ends, records, "right") - 1
        rows = list(map(self._members, numbers.tolist(), (records - self.catalog.ends[numbers]).tolist()))
        return [self._column(name, rows, data, places[:, 0]) for name in names]

    def _column(self, name: str, rows: list[dict[str, Any]], data: np.ndarray, starts: np.ndarray) -> Column:
        if name == KEY:
            return values.text([row[KEY] for row in rows])
        found = [next(filter(None, map(row.get, self.fields[name])), None) for row in rows]
        present = np.array([span is not None for span in found])
        spans = np.array(list(filter(None, found)), np.int64).reshape(-1, 2)
        spans[:, 0] += starts[present]
        decode, field = _DECODERS.get(name.lower().rpartition(".")[2]), Field(name, "uint8", (-1,))
        if decode is None:
            column = field.raw_column(data, spans)
        else:
            try:
                column = [
                    values.as_value(decode(data[start : start + size].tobytes())) for start, size in spans.tolist()
                ]
            except Exception as error:
                raise ValueError(f'the member "{name}" cannot be decoded: {error}.') from None
        if present.all():
            return column
        if name not in self.defaults:
            raise ValueError(
                f'the row has no member "{name}", only {[key for key in rows[present.argmin()] if key != KEY]}. '
                'Name alternatives in columns_list, as in "jpg;png", or pass defaults.'
            )
        default = self.defaults[name]
        return filled(
            column,
            present,
            field.value(default.item() if default.dtype == object else default) if decode is None else default,
        )
