"""Files with one JSON object to a line, or one array of objects."""

import collections
import contextlib
import json
import logging
import reprlib
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from feedline.blocks import plain, values
from feedline.blocks.columns import Column
from feedline.blocks.plain import Plain
from feedline.native._lines import flat_values
from feedline.ops.formats.lines import MOST_COLUMNS, Lines
from feedline.ops.formats.record_source import ROW, PythonColumns, require_known
from feedline.ops.formats.row_finder import Syntax
from feedline.storage.index import Index, pack_texts, texts
from feedline.storage.partitions import partition_columns
from feedline.storage.paths import File

log = logging.getLogger("feedline")

_SAMPLED = 128  # rows from the start of each file, and as many from all over it
# A kind is the type of the values at one place in the objects. "" is none yet.
_KINDS: dict[str, Any] = {"": np.float64, "bool": np.bool_, "int": np.int64, "float": np.float64, "str": str}
_TAKES: dict[str, set[type]] = {"bool": {bool}, "int": {int}, "float": {int, float}, "str": {str}}

_decode = json.JSONDecoder().decode

Place = tuple[str, ...]  # a column, and the keys that lead further down


def _usual(counts: collections.Counter[str]) -> str:
    """The kind that takes the most values, so that a stray one is the one at fault."""
    present = [kind for kind in _TAKES if counts[kind]]
    return max(present, key=lambda kind: sum(counts[one.__name__] for one in _TAKES[kind]), default="")


def _record(line: str) -> dict[str, Any]:
    try:
        record = _decode(line)
    except json.JSONDecodeError as error:
        raise ValueError(f"the line is no JSON: {error.msg} at character {error.pos + 1}.") from None
    except RecursionError:
        raise ValueError("the line is nested too deeply.") from None
    if not isinstance(record, dict):
        raise ValueError(f"the line must hold one JSON object, and holds {reprlib.repr(record)}.")
    return record


def _kinds(value: Any, place: Place) -> Iterator[tuple[Place, str]]:
    if isinstance(value, dict):
        yield place, ""
        for key, item in value.items():
            yield from _kinds(item, (*place, key))
    elif isinstance(value, list):
        yield place, ""
        scalars = {type(item): item for item in value if not isinstance(item, dict | list)}
        for item in (*scalars.values(), *(item for item in value if isinstance(item, dict | list))):
            yield from _kinds(item, place)
    else:
        yield place, "" if value is None else type(value).__name__


def _under(items: Any, key: str) -> Any:
    """The value of a key in an object, or in each of nested lists of them."""
    return items.get(key) if isinstance(items, dict) else [_under(item, key) for item in items]


def _grid(items: Any) -> np.ndarray | None:
    """Nested lists as an array of objects. Lists that are uneven are objects in it, or it is None."""
    try:
        return grid if (grid := np.array(items, object)).ndim <= 32 else None
    except ValueError:
        return None


class JsonLines(Lines):
    """A value is an array where it can be one. Within a list or an object, whatever cannot stays as it was written."""

    name = "JsonLinesDataset"
    cost = 1e-5

    def __init__(
        self,
        files: Sequence[File],
        encoding: str,
        names: Sequence[str],
        defaults: dict[str, Any],
        as_python: PythonColumns = False,
    ) -> None:
        super().__init__(files, encoding)
        try:
            self.defaults = json.loads(json.dumps(defaults))
        except TypeError as error:
            raise TypeError(f"{self.name}: column_defaults must hold JSON values. {error}.") from None
        if names and (unused := [name for name in defaults if {name, name.partition(".")[0], ROW}.isdisjoint(names)]):
            raise ValueError(f'{self.name}: column_defaults has "{unused[0]}", and columns_list does not.')
        self.given, self.as_python, self.partitions = list(names), as_python, partition_columns(files)
        # These are filled in place, for all copies.
        self.names = list(names)
        self.kinds: dict[Place, str] = {}
        self.fills: dict[Place, Any] = {}  # the defaults, each at its place
        self.flat: dict[str, str] = {}  # each column's kind, if all have held one scalar in every sampled row

    def syntax(self) -> Syntax:
        return Syntax(self.encoding, arrays=True)

    @property
    def _finds_all_keys(self) -> bool:
        """Columns of Python values can be None, so any key of any row can be one."""
        return self.as_python is True and not self.given

    def index_options(self) -> Any:
        return super().index_options() + ("all keys",) * self._finds_all_keys

    def identity(self) -> Any:
        return super().identity(), self.names, self.defaults, *filter(None, (self.as_python, self.partitions))

    def columns(self) -> list[str]:
        return list(self.names)

    def _all_keys(self, file: File, index: Index) -> list[str]:
        keys: dict[str, None] = {}
        pages = np.flatnonzero(np.diff(index["starts"] >> 24)) + 1  # so that at most 16 MiB are read at once
        for rows in np.split(np.arange(len(index["starts"])), pages):
            for line in self.sample(file, index, rows):
                with contextlib.suppress(ValueError):  # it is reported when it is read
                    keys.update(dict.fromkeys(_record(line)))
            if len(keys) > MOST_COLUMNS:
                raise ValueError(f'{file} has more than {MOST_COLUMNS:,} keys. Pass columns_list=["{ROW}"].')
        return list(keys)

    def inspected(self, file: File, index: Index) -> Index:
        count = len(index["starts"])
        rows = np.union1d(np.arange(min(count, _SAMPLED)), np.linspace(0, count - 1, min(count, _SAMPLED), dtype=int))
        seen: collections.Counter[tuple[Place, str]] = collections.Counter()
        failures = []
        for line in self.sample(file, index, rows):
            try:
                seen.update(list(_kinds(_record(line), ())))
            except (ValueError, RecursionError) as error:  # it is reported when it is read
                failures.append(error)
        if len(failures) > len(rows) // 2 + 1 or (failures and not seen):
            raise ValueError(f"{file} does not have one JSON object to a line, nor an array of them: {failures[0]}")
        if self._finds_all_keys:
            index |= pack_texts("keys", self._all_keys(file, index))
        return index | pack_texts("kinds", [json.dumps([*pair, count]) for pair, count in seen.items()])

    def _place_of(self, name: str, seen: set[Place]) -> Place:
        """Where a default belongs: "a.b" is the key b within the column a, unless it is a key itself."""
        top, *inner = name.split(".")
        is_inner = inner and (name,) not in seen and name not in self.given and ((top,) in seen or top in self.given)
        return (top, *inner) if is_inner else (name,)

    def check(self) -> None:
        indexes = self.catalog.indexes
        seen = [json.loads(item) for index in indexes for item in texts(index, "kinds")]
        seen += [((key,), "", 0) for index in indexes if "keys" in index for key in texts(index, "keys")]
        seen += [(*pair, 1) for pair in _kinds(self.partitions, ())]
        places = {tuple(place) for place, _, _ in seen}
        self.fills.update({self._place_of(name, places): value for name, value in self.defaults.items()})
        seen += [(*pair, 1) for place, value in self.fills.items() for pair in _kinds(value, place)]
        counts: dict[Place, collections.Counter[str]] = collections.defaultdict(collections.Counter)
        for place, kind, count in seen:
            counts[tuple(place)][kind] += count
        self.kinds.update({place: _usual(found) for place, found in counts.items()})
        present = list(dict.fromkeys(place[0] for place in self.kinds if place))
        self.names[:] = self.given or present
        if not self.names:
            raise ValueError(f"{self.catalog.files[0]} has no rows to take the columns from.")
        if not isinstance(self.as_python, bool):
            self.names.extend([name for name in self.as_python if name not in self.names and not self.given])
            require_known(self.as_python, self.names, "as_python", "columns_list has")
        for name in self.names:
            if self._is_python(name) and (name,) not in self.kinds and name != ROW:
                log.warning('%s: none of the sampled rows has "%s". It is None where it is missing.', self.title, name)
        if not self.partitions and all(self._is_flat(name, counts.get((name,))) for name in self.names):
            self.flat.update({name: self.kinds[name,] for name in self.names})

    def _is_flat(self, name: str, kinds: collections.Counter[str] | None) -> bool:
        """A Python value must stay the int or the float that it was written as, so its column cannot be of floats."""
        return bool(kinds and not kinds[""] and self.kinds[name,]) and not (
            self._is_python(name) and self.kinds[name,] == "float"
        )

    def _is_python(self, name: str) -> bool:
        return self.as_python is True or name in (self.as_python or ())

    def _array(self, items: Any, place: Place) -> Any:
        """A value or nested lists of them as an array. Objects become a dict, of arrays if they are in a list."""
        if (grid := _grid(items)) is None:
            return Plain(items)
        types = set(map(type, grid.flat))
        if types == {dict}:
            keys = dict.fromkeys(key for item in grid.flat for key in item)
            return {key: self._array(_under(items, key), (*place, key)) for key in keys}
        if not types and (below := [inner for inner in self.kinds if inner[:-1] == place]):
            return {inner[-1]: self._array(items, inner) for inner in below}
        kind = self.kinds.get(place) or _usual(collections.Counter(one.__name__ for one in types))
        if types <= _TAKES.get(kind, set()):
            with contextlib.suppress(OverflowError):
                return values.text(grid) if kind == "str" else grid.astype(_KINDS[kind])
        if len(place) == 1 and types.isdisjoint({list, dict, type(None)}):
            raise self._misfit(place[0], grid, kind)
        return Plain(items)

    def _misfit(self, name: str, grid: np.ndarray, kind: str) -> ValueError:
        advice = f'as_python=["{name}"]'
        for value in grid.flat:
            if type(value) not in _TAKES.get(kind, set()):
                advice = f'column_defaults={{"{name}": 0.0}}' if (kind, type(value)) == ("int", float) else advice
                return ValueError(
                    f'"{name}" holds {reprlib.repr(value)} among values of the type {kind}. Pass {advice}.'
                )
        return ValueError(f'"{name}" holds a number that does not fit in 64 bits. Pass {advice}.')

    def _column(self, name: str, records: list[dict[str, Any]]) -> Column:
        if name == ROW:
            return list(map(Plain, records))
        items = [record.get(name) for record in records]
        if self._is_python(name):
            return list(map(Plain, items))
        if type(None) in (types := set(map(type, items))):
            raise ValueError(
                f'"{name}" is missing or null. Give it a value in column_defaults, pass as_python=["{name}"] to get '
                "None, or leave it out of columns_list."
            )
        if types.isdisjoint({list, dict}):
            return self._array(items, (name,))
        try:
            return [self._array(item, (name,)) for item in items]
        except RecursionError:
            raise ValueError(f'"{name}" is nested too deeply.') from None

    def parse_utf8(self, rows: list[bytes]) -> Sequence[Column] | None:
        """Objects whose wanted values are all scalars are parsed without the GIL, and several times as fast."""
        kinds = [(name.encode(errors="surrogatepass"), kind) for name, kind in self.flat.items()]
        if not kinds or (found := flat_values(tuple(rows), kinds, bool(self.given))) is None:
            return None
        return [
            list(map(Plain, items))
            if self._is_python(name)
            else np.array(items, object if kind == "str" else _KINDS[kind])
            for (name, kind), items in zip(self.flat.items(), found)
        ]

    def parse_from(self, lines: list[str], files: np.ndarray) -> Sequence[Column]:
        records = [_record(line) for line in lines]
        for key, by_file in self.partitions.items():
            for record, file in zip(records, files.tolist()):
                record.setdefault(key, by_file[file])
        if not self.given and (new := set().union(*records).difference(self.names)):
            raise ValueError(
                f'it has the key "{min(new)}", which most rows lack. Give that a value in column_defaults, name it in '
                f'as_python, name the columns in columns_list, or take rows whole with columns_list=["{ROW}"].'
            )
        for (name, *path), default in sorted(self.fills.items(), key=lambda fill: len(fill[0])):
            for record in records:
                record[name] = plain.fill(record.get(name), path, default)
        return [self._column(name, records) for name in self.names]
