"""The formats that `save` writes: how each stores a row, and how stored rows become a file."""

import os
import re
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from feedline.blocks import columns, values
from feedline.blocks.arrow import cells
from feedline.ops.formats import tfrecord
from feedline.ops.formats.mind_format import HEADER_SIZES, PAGE_SIZES, Layout, set_names
from feedline.ops.formats.mind_writer import MindFile, new_header

Row = dict[str, np.ndarray]
PARQUET_VERSION = "1"
_ROW_GROUP = 8 << 20
_WIDER = {"uint32": "int64", "uint64": "int64", "float16": "float32"}


class Totals(NamedTuple):
    """What is known once all rows are encoded."""

    form: dict[str, Any]
    names: list[str]
    largest_row: int
    nbytes: int


class Output:
    beside: tuple[str, ...] = ()  # the endings of the files that go with each

    def names(self, name: str, count: int) -> list[str]:
        stem, ending = os.path.splitext(name)
        return [name] if count == 1 else [f"{stem}-{number:05}-of-{count:05}{ending}" for number in range(count)]

    def is_earlier(self, name: str, other: str) -> bool:
        """Whether a file comes from a save under the same name, with any number of files."""
        stem, ending = map(re.escape, os.path.splitext(name))
        return bool(re.fullmatch(rf"{stem}(-\d{{5}}-of-\d{{5}})?{ending}", other))

    def form(self, name: str, value: np.ndarray) -> Any:
        """What must be the same for a column's value in every row, as a JSON value."""
        raise NotImplementedError

    def encoder(self, form: dict[str, Any]) -> Any:
        """A function that gives a row's stored parts: bytes or arrays."""
        raise NotImplementedError

    def arrays(self, rows: Sequence[Sequence[Any]]) -> list[pa.Array]:
        return [pa.array(column, pa.large_binary()) for column in zip(*rows)]

    def write(self, path: str, number: int, batches: Iterator[pa.RecordBatch], totals: Totals) -> None:
        """Write a local file. The batches have the columns of `arrays` and then each row's size."""
        raise NotImplementedError


def size_of(parts: Sequence[Any]) -> int:
    return sum(len(part) if isinstance(part, bytes) else columns.nbytes(part) + 8 for part in parts)


class TFRecordOutput(Output):
    def form(self, name: str, value: np.ndarray) -> Any:
        return ("bytes", "floats", "integers")[tfrecord.feature_kind(value) - 1]

    def encoder(self, form: dict[str, Any]) -> Any:
        return lambda row: [tfrecord.encode_example(row)]

    def write(self, path: str, number: int, batches: Iterator[pa.RecordBatch], totals: Totals) -> None:
        with open(path, "wb") as file:
            for batch in batches:
                file.writelines(batch.column(0).to_pylist())


class MindOutput(Output):
    beside = (".db",)

    def names(self, name: str, count: int) -> list[str]:
        return set_names(name, count)

    def is_earlier(self, name: str, other: str) -> bool:
        return False  # a header lists its set's files, and "data10" may be another set than "data1"

    def form(self, name: str, value: np.ndarray) -> Any:
        kind = values.kind(value)
        if values.is_text(value):
            if value.size != 1:
                raise ValueError(f'MindRecord holds one text per field, and "{name}" is {values.describe(value)}.')
            return {"type": kind}
        kind = _WIDER.get(kind, kind if value.itemsize > 2 else "int32")
        return {"type": kind, "shape": [-1, *value.shape[1:]]} if value.ndim else {"type": kind}

    def encoder(self, form: dict[str, Any]) -> Any:
        layout = Layout(form)

        def encode(row: Row) -> tuple[bytes, bytes]:
            if (size := size_of(parts := layout.encode(row))) + 8 > PAGE_SIZES[1]:
                raise ValueError(f"the row takes {size:,} bytes, and MindRecord's limit is {PAGE_SIZES[1]:,}.")
            return parts

        return encode

    def write(self, path: str, number: int, batches: Iterator[pa.RecordBatch], totals: Totals) -> None:
        # Pages are no larger than the data needs, since a store keeps the unused part too.
        needed = max(totals.largest_row + 8, min(totals.nbytes // len(totals.names), 32 << 20), 1 << 20)
        page_size = 1 << (needed - 1).bit_length()
        header_size = min((1 << 20) + 2048 * (totals.nbytes // page_size), HEADER_SIZES[1])
        file = MindFile(
            path, new_header(Layout(totals.form), totals.names, header_size, page_size) | {"shard_id": number}
        )
        file.add(row for batch in batches for row in zip(batch.column(0).to_pylist(), batch.column(1).to_pylist()))
        file.finish(path + ".db")


class ParquetOutput(Output):
    def form(self, name: str, value: np.ndarray) -> Any:
        return {"type": values.kind(value), "rank": value.ndim}

    def encoder(self, form: dict[str, Any]) -> Any:
        return lambda row: list(row.values())

    def arrays(self, rows: Sequence[Sequence[Any]]) -> list[pa.Array]:
        return [cells.from_rows(column) for column in zip(*rows)]

    def write(self, path: str, number: int, batches: Iterator[pa.RecordBatch], totals: Totals) -> None:
        kinds = {"string": "U1", "bytes": "S1"}
        samples = [np.zeros([1] * form["rank"], kinds.get(form["type"], form["type"])) for form in totals.form.values()]
        types = [cells.from_rows([values.as_value(sample)]).type for sample in samples]
        schema = pa.schema(zip(totals.form, types), {"feedline": PARQUET_VERSION})
        options = {"use_dictionary": False, "write_statistics": False, "write_page_checksum": True}
        # Files' bytes, such as JPEGs, are compressed already. A column that is not named here is stored as it is.
        inner = ("", ".list.element", ".data", ".data.list.element", ".shape.list.element")
        compression = {name + leaf: "snappy" for name in totals.form for leaf in inner}
        with pq.ParquetWriter(path, schema, compression=compression, **options) as writer:
            for group in _row_groups(batches):
                writer.write_batch(pa.RecordBatch.from_arrays(group.columns[:-1], schema=schema), len(group))


def _row_groups(batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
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


OUTPUTS = {"mindrecord": MindOutput(), "tfrecord": TFRecordOutput(), "parquet": ParquetOutput()}
