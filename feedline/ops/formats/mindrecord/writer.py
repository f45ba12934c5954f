"""Writing MindRecord files, for `FileWriter` and `save`, and the SQLite index without which MindSpore refuses one."""

import contextlib
import json
import os
import sqlite3
import struct
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from feedline.blocks.columns import Column
from feedline.blocks.fields import EMPTY_TEXT
from feedline.blocks.ragged import Ragged
from feedline.blocks.runs import back_to_back
from feedline.ops.formats.mindrecord.format import (
    BLOB,
    HEADER_SIZES,
    PAGE_SIZES,
    RAW,
    Layout,
    layout_of,
    locate_rows,
    set_names,
)
from feedline.ops.formats.output_base import Batches, Encoded, RecordOutput, Totals
from feedline.storage.paths import Location
from feedline.storage.reading import read_ranges

_PLACES = (
    "ROW_ID", "PAGE_ID_RAW", "PAGE_OFFSET_RAW", "PAGE_OFFSET_RAW_END",
    "ROW_GROUP_ID", "PAGE_ID_BLOB", "PAGE_OFFSET_BLOB", "PAGE_OFFSET_BLOB_END",
)  # fmt: skip
_SQL_TYPES = {"int": "INTEGER", "flo": "REAL", "str": "TEXT"}
_WIDER = {"uint32": "int64", "uint64": "int64", "float16": "float32"}  # what `save` stores these types as
_INDEXED_AT_ONCE = 4096
_MOST_INDEXED = 900  # SQLite allows 2,000 columns, and each field takes two


def indexable(layout: Layout) -> list[str]:
    """The fields that SQLite can have a column for. It ignores letter case."""
    return list(
        {name.lower(): name for name in layout.scalars if not name[0].isdigit() and name.lower() != "inc"}.values()
    )


def new_header(
    layout: Layout, names: Sequence[str], header_size: int, page_size: int, indexed: Sequence[str] = (), desc: str = ""
) -> dict[str, Any]:
    """The header of a set's files, less `shard_id` and `page`."""
    return {
        "version": layout.version,
        "header_size": header_size,
        "page_size": page_size,
        "schema": [{"desc": desc, "schema": layout.schema(), "blob_fields": layout.blobs}],
        "index_fields": [{"index_field": name, "schema_id": 0} for name in indexed or indexable(layout)[:_MOST_INDEXED]]
        or None,
        "shard_addresses": list(names),
        "statistics": None,
        "compression_size": 0,
    }


def require_fit(row: tuple[bytes, bytes], page_size: int) -> None:
    if (size := max(map(len, row)) + 8) > page_size:
        raise ValueError(f"it takes {size:,} bytes, and a page has {page_size:,}. Call set_page_size first.")


class MindFile:
    """Adds rows to a local file. They go where no row of its present header lies, which holds until `finish`."""

    def __init__(self, path: str, header: dict[str, Any]) -> None:
        self.path, self.header = path, header
        self.pages: list[dict[str, Any]] = header.get("page") or []
        groups = [page for page in self.pages if page["page_type"] == "BLOB_DATA"]
        self.rows, self._groups = max((page["end_row_id"] for page in groups), default=0), len(groups)
        self._blob: Any = groups[-1] if groups else None
        self._raw: Any = next((page for page in reversed(self.pages) if page["page_type"] == "RAW_DATA"), None)

    def _new_page(self, kind: str, number: int, row: int, groups: list[dict[str, int]]) -> dict[str, Any]:
        page = {"page_id": len(self.pages), "shard_id": self.header["shard_id"], "page_size": 0, "page_type": kind}
        self.pages.append(
            page | {"page_type_id": number, "start_row_id": row, "end_row_id": row, "row_group_ids": groups}
        )
        return self.pages[-1]

    def _fits(self, page: dict[str, Any] | None, payload: bytes) -> bool:
        return page is not None and page["page_size"] + 8 + len(payload) <= self.header["page_size"]

    def add(self, rows: Iterable[tuple[bytes, bytes]]) -> None:
        """Each row must fit a page."""
        descriptor = os.open(self.path, os.O_RDWR | os.O_CREAT, 0o666)
        with open(descriptor, "wb") as blobs, open(self.path, "r+b") as scalars:
            for blob, raw in rows:
                if not (self._fits(self._blob, blob) and self._fits(self._raw, raw)):
                    self._blob = self._new_page("BLOB_DATA", self._groups, self.rows, [{"id": 0, "offset": 0}])
                    if not self._fits(self._raw, raw):
                        self._raw = self._new_page("RAW_DATA", len(self.pages) - self._groups - 1, 0, [])
                    self._raw["row_group_ids"].append({"id": self._groups, "offset": self._raw["page_size"]})
                    self._groups += 1
                for out, page, payload in ((blobs, self._blob, blob), (scalars, self._raw, raw)):
                    offset = self.header["header_size"] + page["page_id"] * self.header["page_size"] + page["page_size"]
                    if out.tell() != offset:
                        out.seek(offset)
                    out.write(struct.pack("<Q", len(payload)))
                    out.write(payload)
                    page["page_size"] += 8 + len(payload)
                self._blob["end_row_id"] = self.rows = self.rows + 1

    def header_bytes(self) -> bytes:
        self.header["page"] = self.pages or None
        text = json.dumps(self.header, separators=(",", ":"), sort_keys=True).encode()
        if len(text) + 8 > self.header["header_size"]:
            raise ValueError(
                f"the header takes {len(text) + 8:,} bytes, and has room for {self.header['header_size']:,}. "
                "Use set_header_size, or set_page_size for fewer pages."
            )
        return struct.pack("<Q", len(text)) + text

    def finish(self, index_path: str) -> None:
        """Write the index, and then the header."""
        header = self.header_bytes()
        self.add(())
        self._write_index(index_path)
        with open(self.path, "r+b") as file:
            os.fsync(file.fileno())
            file.write(header)

    def _write_index(self, path: str) -> None:
        file, header, layout = Location(self.path).file(), self.header, layout_of(self.header)
        assert file is not None
        spans, allowed = locate_rows(file, header, lambda count: None), indexable(layout)
        names = [entry["index_field"] for entry in header["index_fields"] or () if entry["index_field"] in allowed]
        groups = np.array([page["page_type_id"] for page in self.pages], np.int64)
        declared = [f"{name} INT NOT NULL" for name in _PLACES]
        declared += [
            f"INC_{k} INT, {name}_0 {_SQL_TYPES[layout.fields[name].type[:3]]}" for k, name in enumerate(names)
        ]
        key = ", ".join(["ROW_ID", *(f"INC_{k}" for k in range(len(names)))])
        with contextlib.closing(sqlite3.connect(path)) as database, database:
            database.execute("PRAGMA journal_mode = OFF")
            database.execute("PRAGMA synchronous = OFF")
            database.execute(f"CREATE TABLE INDEXES({', '.join(declared)}, PRIMARY KEY({key}))")
            database.execute("CREATE TABLE SHARD_NAME(NAME TEXT NOT NULL)")
            database.execute("INSERT INTO SHARD_NAME VALUES(?)", [header["shard_addresses"][header["shard_id"]]])
            insert = f"INSERT INTO INDEXES VALUES({', '.join(['?'] * len(_PLACES) + ['0, ?'] * len(names))})"
            for first in range(0, len(spans), _INDEXED_AT_ONCE):
                some = spans[first : first + _INDEXED_AT_ONCE]
                pages, starts = np.divmod(some[..., 0] - 8 - header["header_size"], header["page_size"])
                blob, raw = np.stack([pages, starts, starts + 8 + some[..., 1]]).transpose(2, 0, 1)[[BLOB, RAW]]
                sizes = some[:, RAW, 1]
                data = np.frombuffer(b"".join(read_ranges(file, some[:, RAW, 0], sizes)), np.uint8)
                found: Any = layout.read_scalars(data, back_to_back(sizes), names)
                cells = [first + np.arange(len(some)), *raw, groups[blob[0]], *blob, *(found[name] for name in names)]
                database.executemany(insert, zip(*(column.tolist() for column in cells)))


class MindOutput(RecordOutput):
    beside = (".db",)
    needs_all_rows = True  # each header lists all the files, and they share one page size

    def names(self, name: str, count: int, always_numbered: bool) -> list[str]:
        return set_names(name, count) if count > 1 or not always_numbered else [f"{name}0"]

    def is_earlier(self, name: str, other: str) -> bool:
        return False  # a header lists its set's files, and "data10" may be another set than "data1"

    def form(self, name: str, column: Ragged) -> Any:
        kind, shapes = column.kind, column.shapes
        if kind in EMPTY_TEXT:
            if (wrong := column.counts != 1).any():
                shape = tuple(shapes[wrong][0].tolist())
                raise ValueError(f'MindRecord holds one text per field, and "{name}" is {kind} of shape {shape}.')
            return {"type": kind}
        if (shapes[:, 1:] != shapes[0, 1:]).any():
            return None
        kind = _WIDER.get(kind, kind if column.dtype.itemsize > 2 else "int32")
        return {"type": kind, "shape": [-1, *shapes[0, 1:].tolist()]} if column.rank else {"type": kind}

    def records(self, block: dict[str, Ragged], form: dict[str, Any]) -> Iterable[Sequence[bytes]]:
        layout, found = Layout(form), {}
        for name, column in block.items():
            flat = column.elements if column.kind in EMPTY_TEXT else layout.fields[name].cast(column.elements)
            found[name] = column.split(flat) if name in layout.arrays else flat.tolist()
        return layout.encode_columns(found, len(column.counts))

    def encode(self, block: dict[str, Column]) -> Encoded:
        if (size := (encoded := super().encode(block)).sizes.max()) + 8 > PAGE_SIZES[1]:
            raise ValueError(f"the row takes {size:,} bytes, and MindRecord's limit is {PAGE_SIZES[1]:,}.")
        return encoded

    def write(self, path: str, number: int, batches: Batches, totals: Totals) -> None:
        # Pages are no larger than the data needs, since a store keeps the unused part too.
        needed = max(totals.largest_row + 8, min(totals.nbytes // len(totals.names), 32 << 20), 1 << 20)
        page_size = 1 << (needed - 1).bit_length()
        header_size = min((1 << 20) + 2048 * (totals.nbytes // page_size), HEADER_SIZES[1])
        file = MindFile(
            path, new_header(Layout(totals.form), totals.names, header_size, page_size) | {"shard_id": number}
        )
        file.add(row for batch in batches for row in zip(batch.column(0).to_pylist(), batch.column(1).to_pylist()))
        file.finish(path + ".db")
