"""Reading and writing Parquet files."""

import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from feedline.blocks import values
from feedline.blocks.arrow import cells
from feedline.blocks.fields import EMPTY_TEXT
from feedline.ops.formats.output_base import Batches, Output, Totals
from feedline.ops.formats.record_source import PythonColumns
from feedline.ops.formats.tables import Tables
from feedline.storage.index import Index
from feedline.storage.paths import File
from feedline.storage.reading import open_file

PARQUET_VERSION = "1"  # of the files that `save` writes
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
    def form(self, name: str, value: np.ndarray) -> Any:
        return {"type": values.kind(value), "rank": value.ndim}

    def encoder(self, form: dict[str, Any]) -> Any:
        return lambda row: list(row.values())

    def arrays(self, rows: Sequence[Sequence[Any]]) -> list[pa.Array]:
        return [cells.from_rows(column) for column in zip(*rows)]

    def write(self, path: str, number: int, batches: Batches, totals: Totals) -> None:
        forms = totals.form.values()
        samples = [np.zeros([1] * form["rank"], EMPTY_TEXT.get(form["type"], form["type"])) for form in forms]
        types = [cells.from_rows([values.as_value(sample)]).type for sample in samples]
        schema = pa.schema(zip(totals.form, types), {"feedline": PARQUET_VERSION})
        options = {"use_dictionary": False, "write_statistics": False, "write_page_checksum": True}
        # Files' bytes, such as JPEGs, are compressed already. A column that is not named here is stored as it is.
        inner = ("", ".list.element", ".data", ".data.list.element", ".shape.list.element")
        compression = {name + leaf: "snappy" for name in totals.form for leaf in inner}
        with pq.ParquetWriter(path, schema, compression=compression, **options) as writer:
            for group in _row_groups(batches):
                writer.write_batch(pa.RecordBatch.from_arrays(group.columns[:-1], schema=schema), len(group))


def _row_groups(batches: Batches) -> Batches:
    """The rows regrouped by their sizes alone, wherever the batches end."""
    held, size = [], 0
    for batch in batches:
        while len(batch):
            ends = size + np.cumsum(batch.columns[-1].to_numpy())
            count = min(int(np.searchsorted(ends, _ROW_GROUP)) + 1, len(batch))
            held.append(batch.slice(0, count))
            batch, size = batch.slice(count), int(ends[count - 1])
            if size >= _ROW_GROUP:
                yield pa.concat_batches(held)
                held, size = [], 0
    if held:
        yield pa.concat_batches(held)
