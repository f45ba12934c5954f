"""The MindRecord format: a JSON header, and rows that each have a record of scalars and a record of blobs."""

import json
import re
import struct
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from feedline.blocks import values
from feedline.blocks.columns import Column
from feedline.blocks.fields import Field
from feedline.blocks.runs import span
from feedline.native import _records
from feedline.ops.formats.spans import Advance, joined, walk
from feedline.storage.paths import File
from feedline.storage.reading import read_range

HEADER_SIZES, PAGE_SIZES = (16 << 10, 128 << 20), (32 << 10, 256 << 20)
MOST_FILES = 1000
BLOB, RAW = 0, 1  # the lanes of a row
_NUMBERS = ("int32", "int64", "float32", "float64")
_BLOB_SIZE = struct.Struct(">Q")
_SCALAR_TYPES = {"int": 1, "flo": 2, "str": 3}


def _field(name: Any, entry: Any) -> Field:
    if not isinstance(name, str) or not re.fullmatch(r"[0-9A-Za-z_]+", name):
        raise ValueError(f"a MindRecord field's name has only letters, digits and _, got {name!r}.")
    if not isinstance(entry, dict) or entry.keys() - {"shape"} != {"type"}:
        raise ValueError(f'the field "{name}" needs a "type" and may have a "shape", got {entry!r}.')
    if entry["type"] not in (*_NUMBERS, "string", "bytes"):
        raise ValueError(f'the type of "{name}" must be {", ".join(_NUMBERS)}, string or bytes, got {entry["type"]!r}.')
    if "shape" not in entry:
        return Field(name, entry["type"], (1,) if entry["type"] == "bytes" else ())
    shape = entry["shape"]
    sizes = isinstance(shape, list | tuple) and all(type(size) is int and (size > 0 or size == -1) for size in shape)
    if entry["type"] not in _NUMBERS or not sizes or not 0 < len(shape) <= 32 or shape.count(-1) > 1:
        raise ValueError(
            f'"{name}" cannot have the shape {shape!r}: it is for numbers, with positive sizes and one -1.'
        )
    return Field(name, entry["type"], tuple(shape))


def _packed_text(text: str) -> bytes:
    data = text.encode()
    return (bytes([0xA0 + len(data)]) if len(data) < 32 else struct.pack(">BI", 0xDB, len(data))) + data


def _packed_scalar(value: Any) -> bytes:
    if isinstance(value, str):
        return _packed_text(value)
    if isinstance(value, float):
        return struct.pack(">Bd", 0xCB, value)
    return bytes([value]) if 0 <= value < 128 else struct.pack(">Bq", 0xD3, value)


class Layout:
    """A schema, and how rows of it are stored. Version 2.0 differs only in leaving integer arrays unpacked."""

    def __init__(self, schema: Mapping[str, Any], version: str = "3.0") -> None:
        if not schema:
            raise ValueError("the schema has no fields.")
        fields = [_field(name, entry) for name, entry in schema.items()]
        self.fields, self.version = {field.name: field for field in sorted(fields)}, version
        self.blobs = [name for name, field in self.fields.items() if field.shape]
        self.scalars = [name for name, field in self.fields.items() if not field.shape]
        self.arrays = {name for name in self.blobs if self.fields[name].type != "bytes"}

    def schema(self) -> dict[str, Any]:
        return {
            name: {"type": kind} | ({"shape": list(shape)} if shape and kind != "bytes" else {})
            for name, kind, shape in self.fields.values()
        }

    def _packs(self, field: Field) -> bool:
        return field.type.startswith("int") and self.version != "2.0"

    def read_scalars(self, data: np.ndarray, spans: np.ndarray, names: Sequence[str]) -> dict[str, Column]:
        fields = [self.fields[name] for name in sorted(names)]
        types = [_SCALAR_TYPES[field.type[:3]] for field in fields]
        return {
            field.name: field.texts(data, texts) if kind == 3 else field.cast(integers if kind == 1 else reals)
            for field, kind, integers, reals, texts in zip(
                fields, types, *_records.find_scalars(data, spans, sorted(names), types)
            )
        }

    def read_blobs(self, data: np.ndarray, spans: np.ndarray, names: Sequence[str]) -> dict[str, Column]:
        found: dict[str, Column] = {}
        for name, parts in zip(self.blobs, _records.split_blobs(data, spans, len(self.blobs))):
            field = self.fields[name]
            if name not in names:
                continue
            if field.type == "bytes":
                found[name] = field.texts(data, parts)[:, None]
            elif self._packs(field):
                counts = _records.count_packed(data, parts)
                _records.unpack_ints(data, parts, flat := np.empty(counts.sum(), np.int64))
                found[name] = field.column(field.cast(flat), counts)
            else:
                found[name] = field.raw_column(data, parts)
        return found

    def _value(self, name: str, row: Mapping[str, Any]) -> np.ndarray:
        if name not in row:
            raise ValueError(f'the field "{name}" is missing.')
        field, given = self.fields[name], row[name]
        array = given if type(given) is np.ndarray and given.dtype.kind in "biuf" else values.as_value(given)
        if isinstance(array, np.ndarray) and field.type == "bytes" and array.dtype == np.uint8 and array.ndim == 1:
            return values.text(array.tobytes())
        text = field.type not in _NUMBERS
        if not isinstance(array, np.ndarray) or (text and values.kind(array) != field.type):
            raise ValueError(f'the field "{name}" holds {field.type}, got {values.describe(array)}.')
        sizes = field.sizes(array.size)
        if array.ndim > 1 and array.size > 1 and array.shape != sizes:
            raise ValueError(f'the field "{name}" has the shape {list(field.shape)}, got {list(array.shape)}.')
        return array if text else field.cast(array)

    def _blobs(self, name: str, rows: Iterable[Any]) -> list[bytes]:
        if name not in self.arrays:
            return list(rows)
        return list(map(_records.pack_ints if self._packs(self.fields[name]) else np.ndarray.tobytes, rows))

    def encode_columns(self, found: Mapping[str, Iterable[Any]], count: int) -> Iterator[tuple[bytes, bytes]]:
        """The two payloads of each row, from values of the fields' types: flat arrays, or else Python's scalars."""
        scalars: list[Iterable[bytes]] = [[struct.pack(">BH", 0xDE, len(self.scalars) or 1)] * count]
        for name, items in [(name, found[name]) for name in self.scalars] or [("id", [0] * count)]:
            scalars += [[_packed_text(name)] * count, map(_packed_scalar, items)]
        blobs: list[Any] = [self._blobs(name, found[name]) for name in self.blobs] or [[bytes(4)] * count]
        if len(blobs) > 1:
            blobs = [part for runs in blobs for part in (map(_BLOB_SIZE.pack, map(len, runs)), runs)]
        return zip(map(b"".join, zip(*blobs)), map(b"".join, zip(*scalars)))

    def encode(self, row: Mapping[str, Any]) -> tuple[bytes, bytes]:
        """A row's two payloads. Fields that the schema lacks are left out."""
        found = {name: self._value(name, row) for name in (*self.scalars, *self.blobs)}
        flat = {name: [one.reshape(-1) if name in self.arrays else one.item()] for name, one in found.items()}
        return next(self.encode_columns(flat, 1))


def set_names(name: str, count: int) -> list[str]:
    """The names of the files of a set."""
    return [name] if count == 1 else [f"{name}{number:0{len(str(count - 1))}}" for number in range(count)]


def layout_of(header: dict[str, Any]) -> Layout:
    return Layout(header["schema"][0]["schema"], header["version"])


def _check_header(header: Any) -> None:
    if header["version"] not in ("2.0", "3.0"):
        raise ValueError(f"its version is {header['version']!r}, and 2.0 and 3.0 are known")
    layout_of(header)
    pages, names = header["page"] or [], header["shard_addresses"]
    numbers = [header["header_size"], header["page_size"], header["shard_id"]]
    for page in pages:
        numbers += [page[key] for key in ("page_type_id", "page_size", "start_row_id", "end_row_id")]
        numbers += [group[key] for group in page["row_group_ids"] for key in ("id", "offset")]
    if not all(type(number) is int and 0 <= number < 2**48 for number in numbers):
        raise ValueError("a size or an offset is no whole number in range")
    for number, page in enumerate(pages):
        if page["page_id"] != number or page["page_size"] > header["page_size"] or not page["page_type"]:
            raise ValueError(f"page {number} is out of place, or too large")
    if not header["shard_id"] < len(names) <= MOST_FILES or not all(isinstance(name, str) for name in names):
        raise ValueError("its list of the set's files is wrong")


def read_header(file: File) -> dict[str, Any]:
    length = int.from_bytes(read_range(file, 0, min(8, file.size)), "little")
    try:
        if length + 8 > min(file.size, HEADER_SIZES[1]):
            raise ValueError(f"it claims {length:,} bytes")
        header = json.loads(read_range(file, 8, length))
        _check_header(header)
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
        if read_range(file, max(0, file.size - 7)) == b"ENCRYPT":
            raise ValueError("the file is encrypted, and encrypted MindRecord files cannot be read.") from None
        cause = error if isinstance(error, ValueError) else repr(error)
        raise ValueError(f"at offset 0, the header is damaged, or this is no MindRecord file: {cause}.") from None
    return header


def locate_rows(file: File, header: dict[str, Any], advance: Advance) -> np.ndarray:
    """The span of each lane of each row, from the page table and the length prefixes."""

    def records(page: dict[str, Any], start: int, stop: int) -> np.ndarray:
        base = header["header_size"] + page["page_id"] * header["page_size"]
        if base + stop > file.size:
            raise ValueError(
                f"at offset {file.size}, the file is cut short: page {page['page_id']} ends at {base + stop}."
            )
        return joined([spans for spans, _ in walk(file, _records.scan_prefixed, advance, base + start, base + stop)])

    pages, raw, rows = header["page"] or [], {}, [np.empty((0, 2, 2), np.int64)]
    for page in (page for page in pages if page["page_type"] == "RAW_DATA"):
        groups = sorted((group["offset"], group["id"]) for group in page["row_group_ids"])
        edges = np.minimum([offset for offset, _ in groups] + [page["page_size"]], page["page_size"])
        for number, (_, group) in enumerate(groups):
            raw[group] = page, span(edges, number)
    blob_pages = [page for page in pages if page["page_type"] == "BLOB_DATA"]
    for page in sorted(blob_pages, key=lambda page: page["start_row_id"]):
        count, blobs = page["end_row_id"] - page["start_row_id"], records(page, 0, page["page_size"])
        other, part = raw.pop(page["page_type_id"], (page, slice(0, 0)))
        scalars = records(other, part.start, part.stop)
        if not len(blobs) == len(scalars) == count:
            raise ValueError(
                f"at offset {header['header_size'] + page['page_id'] * header['page_size']}, a row group is damaged: "
                f"it should have {count} rows, and has {len(blobs)} blob records and {len(scalars)} scalar records."
            )
        rows.append(np.stack([blobs, scalars], axis=1))
    return np.concatenate(rows)
