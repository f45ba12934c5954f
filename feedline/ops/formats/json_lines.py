"""Files with one JSON object to a line."""

import collections
import contextlib
import json
import reprlib
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from feedline.blocks import values
from feedline.blocks.columns import Column
from feedline.ops.formats.lines import Lines
from feedline.storage.index import Index, pack_texts, texts
from feedline.storage.paths import File

_SAMPLED = 128  # rows from the start of each file, and as many from all over it
# A kind is the type of the values at one place in the objects. "" is none yet.
_KINDS: dict[str, Any] = {"": np.float64, "bool": np.bool_, "int": np.int64, "float": np.float64, "str": str}
_TAKES: dict[str, set[type]] = {"bool": {bool}, "int": {int}, "float": {int, float}, "str": {str}}

Place = tuple[str, ...]  # a column, and the keys that lead further down


def _usual(counts: collections.Counter[str]) -> str:
    """The kind that takes the most values, so that a stray one is the one at fault."""
    present = [kind for kind in _TAKES if counts[kind]]
    return max(present, key=lambda kind: sum(counts[one.__name__] for one in _TAKES[kind]), default="")


def _record(line: str) -> dict[str, Any]:
    try:
        record = json.loads(line)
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


class JsonLines(Lines):
    name = "JsonLinesDataset"
    cost = 1e-5

    def __init__(self, files: Sequence[File], encoding: str, names: Sequence[str], defaults: dict[str, Any]) -> None:
        super().__init__(files, encoding)
        try:
            self.defaults = json.loads(json.dumps(defaults))
        except TypeError as error:
            raise TypeError(f"{self.name}: column_defaults must hold JSON values. {error}.") from None
        if names and (unused := [name for name in defaults if name not in names]):
            raise ValueError(f'{self.name}: column_defaults has "{unused[0]}", and columns_list does not.')
        self.given = list(names)
        self.names = list(names)  # this and `kinds` are filled in place, for all copies
        self.kinds: dict[Place, str] = {}

    def identity(self) -> Any:
        return super().identity(), self.names, self.defaults

    def columns(self) -> list[str]:
        return list(self.names)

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
            raise ValueError(f"{file} does not have one JSON object to a line: {failures[0]}")
        return index | pack_texts("kinds", [json.dumps([*pair, count]) for pair, count in seen.items()])

    def check(self) -> None:
        seen = [json.loads(item) for index in self.catalog.indexes for item in texts(index, "kinds")]
        counts: dict[Place, collections.Counter[str]] = collections.defaultdict(collections.Counter)
        for place, kind, count in (*seen, *((*pair, 1) for pair in _kinds(self.defaults, ()))):
            counts[tuple(place)][kind] += count
        self.kinds.update({place: _usual(found) for place, found in counts.items()})
        present = list(dict.fromkeys(place[0] for place in self.kinds if place))
        self.names[:] = self.given or present
        if not self.names:
            raise ValueError(f"{self.catalog.files[0]} has no rows to take the columns from.")

    def _array(self, items: Any, place: Place) -> Any:
        """A value or nested lists of them as an array. Objects become a dict, of arrays if they are in a list."""
        grid = np.array(items, object)
        types = set(map(type, grid.flat))
        name = ".".join(place)
        if types == {dict}:
            keys = dict.fromkeys(key for item in grid.flat for key in item)
            return {key: self._array(_under(items, key), (*place, key)) for key in keys}
        if not types and (below := [inner for inner in self.kinds if inner[:-1] == place]):
            return {inner[-1]: self._array(items, inner) for inner in below}
        if type(None) in types:
            advice = "Give it a value in column_defaults" if len(place) == 1 else "Fill it in"
            raise ValueError(f'"{name}" is missing or null. {advice}, or leave "{place[0]}" out of columns_list.')
        if types & {list, dict}:
            raise ValueError(f'the items of "{name}" differ in shape, so it is no array.')
        kind = self.kinds.get(place) or _usual(collections.Counter(one.__name__ for one in types))
        if wrong := types - _TAKES.get(kind, set()):
            value = next(item for item in grid.flat if type(item) in wrong)
            float_among_ints = kind == "int" and type(value) is float and len(place) == 1
            advice = f' Pass column_defaults={{"{name}": 0.0}}.' if float_among_ints else ""
            raise ValueError(f'"{name}" holds {reprlib.repr(value)} among values of the type {kind}.{advice}')
        with contextlib.suppress(OverflowError):
            return values.text(grid) if kind == "str" else grid.astype(_KINDS[kind])
        raise ValueError(f'"{name}" holds a number that does not fit in 64 bits.')

    def _column(self, name: str, records: list[dict[str, Any]]) -> Column:
        default = self.defaults.get(name)
        items = [default if (item := record.get(name)) is None else item for record in records]
        if {list, dict}.isdisjoint(map(type, items)):
            return self._array(items, (name,))
        return [self._array(item, (name,)) for item in items]

    def parse(self, lines: list[str]) -> Sequence[Column]:
        records = [_record(line) for line in lines]
        if not self.given and (new := set().union(*records).difference(self.names)):
            raise ValueError(f'it has the key "{min(new)}", which most rows lack. Name the columns in columns_list.')
        return [self._column(name, records) for name in self.names]
