"""Reading and writing TFRecord files of `tf.train.Example` messages."""

import functools
import itertools
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from feedline.blocks import columns, memory, values
from feedline.blocks.columns import Column
from feedline.blocks.fields import Field, filled
from feedline.blocks.ragged import Ragged
from feedline.blocks.runs import ends_of
from feedline.native import _records
from feedline.ops.formats.output_base import Batches, RecordOutput, Totals, bytes_of
from feedline.ops.formats.record_source import require_known
from feedline.ops.formats.spans import Advance, SpanSource, joined, walk
from feedline.storage.index import Index
from feedline.storage.paths import File
from feedline.storage.reading import read_range

BYTES, FLOATS, INTS = 1, 2, 3  # the kinds of feature, by their field numbers
_INFERRED = {BYTES: "uint8", FLOATS: "float32", INTS: "int64"}
_PROBED = 100  # the records in which a feature's kind is looked for
_MAGIC = {b"\x1f\x8b": "GZIP", b"\x78\x01": "ZLIB", b"\x78\x5e": "ZLIB", b"\x78\x9c": "ZLIB", b"\x78\xda": "ZLIB"}


class _Feature(NamedTuple):
    field: Field
    kind: int
    declared: bool
    default: np.ndarray | None


def _kind_of(type_name: str) -> int:
    return BYTES if type_name in ("string", "bytes") else FLOATS if type_name.startswith("float") else INTS


class TFRecords(SpanSource):
    name = "TFRecordDataset"
    scanner = staticmethod(_records.scan_tfrecords)

    def __init__(
        self,
        files: Sequence[File],
        wanted: Sequence[str],
        schema: dict[str, Field],
        defaults: dict[str, Any],
        compression: str,
    ) -> None:
        super().__init__(files, wanted)
        self.schema, self.defaults, self.compression_type = schema, defaults, compression

    def compression(self, file: File) -> str:
        return self.compression_type

    def index_options(self) -> Any:
        return self.compression_type

    def scan(self, file: File, advance: Advance) -> Index:
        found = []
        try:
            for spans, _ in walk(file, self.scanner, advance):
                found.append(spans)
        except ValueError as error:
            if not found and (looks := _MAGIC.get(read_range(file, 0, min(2, file.size)))):
                raise ValueError(f'{error} It looks compressed: pass compression_type="{looks}".') from None
            raise
        return {"spans": joined(found)[:, None]}

    def _probe(self) -> tuple[list[str], dict[str, int]]:
        """The first record's features, and the kinds of those and of the wanted ones. Bad records are passed over."""
        first: list[str] | None = None
        kinds: dict[str, int] = {}
        empty: dict[str, int] = {}  # the kind of an empty list says little, and never conflicts with a schema
        failure = None
        for record in range(min(len(self), _PROBED)):
            try:
                features = _records.list_features(self.fetch(np.array([record]))[0])
            except ValueError as error:
                failure = failure or ValueError(f"{self.origin(record)}: {error}")
                continue
            first = [name for name, _, _ in features] if first is None else first
            kinds = {name: kind for name, kind, count in features if count} | kinds
            empty = {name: kind for name, kind, _ in features} | empty
            if all(map(kinds.get, self.wanted or self.schema or [*first, *self.defaults])):
                break
        if first is None and failure and not self.schema:
            raise failure
        return first or [], kinds if self.schema else empty | kinds

    def check(self) -> None:
        require_known(self.wanted, list(self.schema) or self.wanted, "columns_list", "the schema has")
        first, kinds = self._probe()
        names = self.wanted or list(self.schema) or sorted({*first, *self.defaults})
        if not names:
            raise ValueError(f"{self.catalog.files[0]} has no record with features, so give a schema.")
        require_known(list(self.defaults), names, "defaults", "the columns are")
        if not self.schema and len(self):
            require_known(names, sorted({*kinds, *self.defaults}), "columns_list", "the first records have")
        for name in names:
            kind = kinds.get(name)
            if field := self.schema.get(name):
                kind = kind or (BYTES if field.type == "uint8" else _kind_of(field.type))
                if (kind == BYTES) != (_kind_of(field.type) == BYTES) and field.type != "uint8":
                    held = "bytes" if kind == BYTES else _INFERRED[kind]
                    raise ValueError(f'the feature "{name}" holds {held}, which cannot become {field.type}.')
            else:
                kind = kind or _kind_of(values.kind(values.as_value(self.defaults.get(name, 0))))
                field = Field(name, _INFERRED[kind], (-1,))
            default = field.value(self.defaults[name]) if name in self.defaults else None
            self.fields[name] = _Feature(field, kind, bool(self.schema), default)

    def read_columns(self, records: np.ndarray, names: Sequence[str]) -> list[Column]:
        data, spans = self.fetch(records)
        ordered = sorted(names)
        lists, counts = _records.find_features(data, spans, ordered, [self.fields[name].kind for name in ordered])
        # One allocation holds all the numbers, so that its memory is used again. Fresh pages cost more than parsing.
        ends = ends_of(counts.clip(0).sum(axis=1))
        found, room = {}, memory.empty((int(ends[-1]),), np.int64)
        for name, mine, count, out in zip(ordered, lists, counts, np.split(room, ends[1:])):
            feature, present = self.fields[name], count >= 0
            if present.all():
                found[name] = _column(feature, data, mine, count, out)
            elif feature.default is None:
                raise ValueError(f'the record has no feature "{name}". Pass defaults={{"{name}": ...}} to fill it in.')
            else:
                found[name] = filled(
                    _column(feature, data, mine[present], count[present], out), present, feature.default
                )
        return [found[name] for name in names]


def _as_declared(field: Field, flat: np.ndarray) -> np.ndarray:
    """Numbers as a schema's bools, or floats without their fractions for its integers. `cast` checks the range."""
    if field.type == "bool":
        return flat != 0
    if flat.dtype.kind != "f" or _kind_of(field.type) == FLOATS:
        return flat
    if (wrong := ~(np.abs(flat) < 2.0**63)).any():
        raise ValueError(f'"{field.name}" holds {flat[wrong][0]}, which is out of range for {field.type}.')
    return flat.astype(np.int64)


def _joined_bytes(field: Field, data: np.ndarray, spans: np.ndarray) -> np.ndarray:
    """A record's byte strings end to end. Only their equal length lets them be told apart again."""
    if len(set(spans[:, 1].tolist())) > 1:
        raise ValueError(f'"{field.name}" has byte strings of several lengths. Declare it as "string" or "bytes".')
    flat = np.concatenate([data[:0], *(data[start : start + size] for start, size in spans.tolist())])
    return flat.reshape(field.sizes(flat.size))


def _column(feature: _Feature, data: np.ndarray, lists: np.ndarray, counts: np.ndarray, room: np.ndarray) -> Column:
    field = feature.field
    if feature.kind != BYTES:
        flat = room.view(_INFERRED[feature.kind])[: len(room)]
        (_records.read_ints if feature.kind == INTS else _records.read_floats)(data, lists, flat)
        return field.column(field.cast(_as_declared(field, flat)), counts)
    spans = np.empty((counts.sum(), 2), np.int64)
    _records.read_bytes(data, lists, spans)
    if field.type != "uint8":
        return field.column(field.texts(data, spans), counts)
    if (counts == 1).all():
        return field.raw_column(data, spans)
    if feature.declared and (counts > 1).any():
        return [_joined_bytes(field, data, row) for row in np.split(spans, np.cumsum(counts)[:-1])]
    several = field._replace(type="bytes")
    return [
        several.texts(data, row) if len(row) > 1 else columns.row(field.raw_column(data, row.sum(axis=0)[None]), 0)
        for row in np.split(spans, np.cumsum(counts)[:-1])
    ]


@functools.lru_cache(4096)
def _head(number: int, size: int) -> bytes:
    return _records.pack_varints(np.array([number << 3 | 2, size]))


def _row_by_row(*pieces: Iterable[bytes]) -> list[bytes]:
    """Each row's pieces, joined."""
    return list(map(b"".join, zip(*pieces)))


def _messages(number: int, bodies: Iterable[bytes]) -> list[bytes]:
    """Each body as a field of that number."""
    bodies = list(bodies)
    return _row_by_row(map(_head, itertools.repeat(number), map(len, bodies)), bodies)


def _feature_kind(column: Ragged) -> int:
    return BYTES if column.kind == "uint8" and column.rank else _kind_of(column.kind)


def _features(name: str, column: Ragged) -> list[bytes]:
    """Each row's `Feature`. Arrays are flattened, and one of uint8 is a single byte string."""
    kind, flat = _feature_kind(column), column.elements
    if values.is_text(flat):
        runs = _messages(1, map(str.encode, flat.tolist()) if column.kind == "string" else flat.tolist())
        return _messages(kind, map(b"".join, column.split(runs)))
    if kind == INTS:
        packed = map(_records.pack_varints, column.split(Field(name, "int64", ()).cast(flat)))
    else:
        packed = map(np.ndarray.tobytes, column.split(flat.astype(_INFERRED[kind], copy=False)))
    return _messages(kind, _messages(1, packed))


class TFRecordOutput(RecordOutput):
    def form(self, name: str, column: Ragged) -> Any:
        return ("bytes", "floats", "integers")[_feature_kind(column) - 1]

    def records(self, block: dict[str, Ragged], form: dict[str, Any]) -> Iterable[Sequence[bytes]]:
        entries = []
        for name, column in block.items():
            (key,) = _messages(1, [name.encode()])
            entries.append(_messages(1, map(key.__add__, _messages(2, _features(name, column)))))
        return zip(map(_records.frame_tfrecord, _messages(1, _row_by_row(*entries))))

    def write(self, path: str, number: int, batches: Batches, totals: Totals) -> None:
        with open(path, "wb") as file:
            file.writelines(bytes_of(batch.column(0)) for batch in batches)
