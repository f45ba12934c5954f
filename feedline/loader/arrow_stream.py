"""A dataset as an Arrow stream. A stream has one schema, so types follow from dtypes and ranks, never from shapes."""

import itertools
from collections.abc import Iterator

import pyarrow as pa

from feedline.actors.assembler import ColumnAssembler
from feedline.actors.reader import Reader
from feedline.blocks.arrow import record_batch
from feedline.loader.loader import Loader, Origin


class _Capsule:
    def __init__(self, capsule: object) -> None:
        self._capsule = capsule

    def __arrow_c_schema__(self) -> object:
        return self._capsule


class ArrowStream(Loader):
    """One epoch as Arrow record batches."""

    def __init__(self, reader: Reader, origin: Origin) -> None:
        reader.assembler = ColumnAssembler(reader.names)
        super().__init__(reader, origin)
        self._progress.epochs_left = 1

    def export(self, requested_schema: object | None) -> object:
        """An `ArrowArrayStream` capsule. The first block is made now, for its types."""
        names, cast = self.get_col_names(), requested_schema is not None
        schema = pa.schema(_Capsule(requested_schema)) if cast else None
        if schema is not None and schema.names != names:
            raise ValueError(f"Arrow stream: the requested schema has the columns {schema.names}, the dataset {names}.")
        blocks = iter(self)
        head = [record_batch(names, block, schema, cast) for block in itertools.islice(blocks, 1)]
        schema = schema or (head[0].schema if head else pa.schema([(name, pa.null()) for name in names]))

        def batches() -> Iterator[pa.RecordBatch]:
            with self:
                while head:
                    yield head.pop()
                yield from (record_batch(names, block, schema, cast) for block in blocks)

        return pa.RecordBatchReader.from_batches(schema, batches()).__arrow_c_stream__()
