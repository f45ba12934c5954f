"""Reading and writing Parquet files."""

import functools
import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from feedline.blocks import values
from feedline.blocks.arrow import forms, saved
from feedline.blocks.arrow.arrays import from_numpy, to_numpy
from feedline.blocks.columns import Column
from feedline.ops.formats.output_base import Batches, Encoded, Output, Totals, in_column, row_forms
from feedline.ops.formats.record_source import PythonColumns
from feedline.ops.formats.tables import Tables
from feedline.storage.index import Index
from feedline.storage.paths import File
from feedline.storage.reading import open_file

PARQUET_VERSION = "2"  # of the files that `save` writes. Those of version 1 have only arrays, and no forms
_ROW_GROUP = 8 << 20  # the bytes after which `save` ends a row group
_BATCH_BYTES = 16 << 20  # about how much of a row group is decoded at a time
_FOOTERS = 64  # that a process keeps


@functools.lru_cache(_FOOTERS)
def _footer(file: File) -> pq.FileMetaData:
    with _opened(file) as source:
        return pq.read_metadata(source)


def _opened(file: File, mapped: bool = False) -> Any:
    return open_file(file, 64 << 10) if file.store else pa.memory_map(file.path) if mapped else pa.OSFile(file.path)


class Parquet(Tables):
    """Page checksums cost more than decoding does, so a process verifies each row group's only once."""

    name = "ParquetDataset"

    def __init__(
        self, files: Sequence[File], wanted: Sequence[str], defaults: dict[str, Any], as_python: PythonColumns = False
    ) -> None:
        super().__init__(files, wanted, defaults, as_python)
        self._verified: set[tuple[int, int]] = set()

    def survey(self, file: File, advance: Callable[[int], None]) -> tuple[pa.Schema, Any, Index]:
        try:
            footer = _footer(file)
        except pa.ArrowException as error:
            raise ValueError(f"the footer before offset {file.size} cannot be read: {error}") from None
        version = (footer.metadata or {}).get(forms.KEY, b"")
        if version.isdigit() and int(version) > int(PARQUET_VERSION):
            raise ValueError(f"a later feedline saved it, in the layout {int(version)}. Upgrade feedline to read it.")
        chunks, offsets = [], []
        for group in map(footer.row_group, range(footer.num_row_groups)):
            parts = [group.column(number) for number in range(group.num_columns)]
            if not 0 <= group.num_rows <= min((part.num_values for part in parts), default=0):
                raise ValueError(f"the footer is damaged: a row group claims {group.num_rows} rows.")
            chunks.append(
                (group.num_rows, sum(max(part.total_uncompressed_size, 8 * part.num_values) for part in parts))
            )
            offsets.append(parts[0].dictionary_page_offset or parts[0].data_page_offset if parts else 0)
        return footer.schema.to_arrow_schema(), chunks, {"offsets": np.array(offsets, np.int64)}

    def decode(self, number: int, chunk: int) -> Iterator[pa.RecordBatch]:
        file, size = self.catalog.files[number], int(self.catalog.indexes[number]["sizes"][chunk])
        rows = min(max(1, int(self.chunks(number)[chunk]) * _BATCH_BYTES // max(size, 1)), 1 << 16)
        verify = (number, chunk) not in self._verified
        buffered = _BATCH_BYTES if size > 4 * _BATCH_BYTES else 0
        with _opened(file, mapped=not buffered) as source:
            reader = pq.ParquetFile(
                source,
                metadata=_footer(file),
                buffer_size=buffered,
                pre_buffer=False,
                page_checksum_verification=verify,
            )
            names = self.to_decode(reader.schema_arrow.names)
            yield from reader.iter_batches(rows, [chunk], names, use_threads=False)
        self._verified.add((number, chunk))


class ParquetOutput(Output):
    """A part holds each column in a form that covers its own rows, and then those forms, as JSON."""

    drops_gil = True
    rewrites = True  # other readers take the first file's schema for all

    def encode(self, block: dict[str, Column]) -> Encoded:
        found = {}
        for name, column in block.items():
            with in_column(name):
                found[name] = saved.to_saved(column)
        sizes = np.sum([column.sizes for column in found.values()], axis=0)
        text = json.dumps({name: column.form for name, column in found.items()})
        described = pa.DictionaryArray.from_arrays(
            from_numpy(np.zeros(len(sizes), np.int8), "int8"), from_numpy(values.text(text), "string")
        )
        by_row = row_forms({name: column.row_forms for name, column in found.items()}, len(sizes))
        return Encoded([*(column.array for column in found.values()), described], sizes, by_row)

    def merged(self, form: Any, other: Any) -> Any:
        both = forms.merged(form, other)
        if both in forms.JSON_FORMS and {forms.parts(form)[0], forms.parts(other)[0]} <= {"array", "empty"}:
            raise ValueError  # arrays that change their dtype are a mistake, and no reason to store them as text
        return both

    def write(self, path: str, number: int, batches: Batches, totals: Totals) -> None:
        groups = _row_groups(_in_forms(batch, totals.form) for batch in batches)
        _write(path, totals.form, (group.columns[:-1] for group in groups))

    def rewrite(self, path: str, earlier: pa.NativeFile, totals: Totals) -> None:
        file = pq.ParquetFile(earlier, page_checksum_verification=True)
        had = {field.name: forms.stored_form(field) for field in file.schema_arrow}

        def widened(number: int) -> list[pa.Array]:
            group = file.read_row_group(number, use_threads=False)
            return [
                saved.converted(group[name].combine_chunks(), had[name], form) for name, form in totals.form.items()
            ]

        _write(path, totals.form, map(widened, range(file.num_row_groups)))


def _write(path: str, form: dict[str, Any], row_groups: Iterable[list[pa.Array]]) -> None:
    fields = [forms.field_of(name, inner) for name, inner in form.items()]
    schema = pa.schema(fields, {forms.KEY: PARQUET_VERSION})
    options: dict[str, Any] = {"use_dictionary": False, "write_statistics": False, "write_page_checksum": True}
    options |= {"write_batch_size": 1 << 16}  # values at a time; the default of 1,024 costs long lists a sixth more
    codecs = dict(pair for field in fields for pair in _codecs(field.type, field.name))
    with pq.ParquetWriter(path, schema, compression=codecs, **options) as writer:
        for arrays in row_groups:
            writer.write_batch(pa.RecordBatch.from_arrays(arrays, schema=schema), len(arrays[0]))


def _codecs(kind: pa.DataType, path: str) -> Iterator[tuple[str, str]]:
    """The compression of each leaf of a type. Files' bytes, such as JPEGs, are compressed already.

    For token ids, zstd alone is both quicker and smaller than a dictionary or deltas. Pixels gain little from it.
    """
    if isinstance(kind, pa.ListType | pa.LargeListType):
        yield from _codecs(kind.value_type, f"{path}.list.element")
    elif isinstance(kind, pa.StructType):
        for field in kind:
            yield from _codecs(field.type, f"{path}.{field.name}")
    elif kind in (pa.binary(), pa.large_binary()):
        yield path, "none" if path.endswith(".bytes") else "snappy"
    else:
        yield path, "zstd"


def _in_forms(batch: pa.RecordBatch, wanted: dict[str, Any]) -> pa.RecordBatch:
    """Some rows of a part in a file's forms, and their sizes."""
    *arrays, described, sizes = batch.columns
    staged = json.loads(described.dictionary[0].as_py())
    found = {name: saved.converted(array, form, wanted[name]) for array, (name, form) in zip(arrays, staged.items())}
    return pa.RecordBatch.from_arrays([*map(found.get, wanted), sizes], [*wanted, ""])


def _row_groups(batches: Batches) -> Batches:
    """The rows regrouped by their sizes alone, wherever the batches end."""
    held, size = [], 0
    for batch in batches:
        while len(batch):
            ends = size + np.cumsum(to_numpy(batch.columns[-1]))
            count = min(int(np.searchsorted(ends, _ROW_GROUP)) + 1, len(batch))
            held.append(batch.slice(0, count))
            batch, size = batch.slice(count), int(ends[count - 1])
            if size >= _ROW_GROUP:
                yield pa.concat_batches(held)
                held, size = [], 0
    if held:
        yield pa.concat_batches(held)
