"""The base of the Parquet and Arrow IPC sources. A chunk, which is a row group or a record batch, is decoded whole."""

import functools
import itertools
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import pyarrow as pa

from feedline.blocks import columns
from feedline.blocks.arrow import cells
from feedline.blocks.columns import Column
from feedline.blocks.runs import ends_of, grouped
from feedline.ops.formats.record_source import RecordSource, require_known
from feedline.storage.copies import copy_path, local_copy, require_room
from feedline.storage.index import Index
from feedline.storage.paths import File
from feedline.storage.reading import ChunkCache
from feedline.storage.requests import concurrently

WINDOW_BYTES = 128 << 20
_WIDEST, _ON_DISK = 64, 8  # windows: the most chunks, and the number where they are too large for memory


class Tables(RecordSource):
    """Implement `survey` and `decode`.

    A process keeps the chunks of two windows. One that is larger than its share of those is decoded into the cache
    folder instead, and mapped from there.
    """

    def __init__(self, files: Sequence[File], wanted: Sequence[str], defaults: dict[str, Any]) -> None:
        super().__init__(files, wanted)
        self.defaults = defaults
        self._stored: dict[str, pa.DataType] = {}  # the columns of the files that are read, and their common types
        self._cache = ChunkCache(2 * WINDOW_BYTES)
        self.cost = 1e-4 if self.remote else self.cost

    def survey(self, file: File, advance: Callable[[int], None]) -> tuple[pa.Schema, np.ndarray, Index]:
        """The schema, the rows and the decoded bytes of each chunk, and any more arrays that `decode` needs."""
        raise NotImplementedError

    def decode(self, number: int, chunk: int) -> Iterator[pa.RecordBatch]:
        raise NotImplementedError

    def mapped(self, number: int) -> bool:
        """Whether a file's batches take no memory of their own."""
        return False

    def index_file(self, file: File, advance: Callable[[int], None]) -> Index:
        try:
            schema, chunks, more = self.survey(file, advance)
            schema = pa.schema([(field.name, cells.plain(field.type)) for field in schema])
        except (pa.ArrowException, OSError, ValueError) as error:
            raise ValueError(f"{file}: {error}") from None
        if len(set(schema.names)) < len(schema):
            raise ValueError(f"{file} has two columns of one name: {schema.names}.")
        rows, sizes = np.array(chunks, np.int64).reshape(-1, 2).T
        stored = np.frombuffer(schema.serialize(), np.uint8)
        return more | {"rows": rows.sum(), "chunks": ends_of(rows), "sizes": sizes, "schema": stored}

    def chunks(self, number: int) -> np.ndarray:
        return np.diff(self.catalog.indexes[number]["chunks"])

    @functools.cached_property
    def window(self) -> int:  # type: ignore[override]
        fit = WINDOW_BYTES // max(int(index["sizes"].max(initial=1)) for index in self.catalog.indexes)
        return min(fit, _WIDEST) if fit > 1 else _ON_DISK

    def _common_type(self, name: str, schemas: dict[File, pa.Schema]) -> pa.DataType:
        having = [(file, pa.schema([schema.field(name)])) for file, schema in schemas.items() if name in schema.names]
        common = having[0][1]
        for file, schema in having:
            try:
                common = pa.unify_schemas([common, schema], promote_options="permissive")
            except pa.ArrowException:
                types = f"{schema.types[0]} in {file}, and {common.types[0]} in {having[0][0]}"
                raise ValueError(f'the column "{name}" is {types}. Leave it out with columns_list.') from None
        return common.types[0]

    def check(self) -> None:
        distinct: dict[bytes, File] = {}
        for file, index in zip(self.catalog.files, self.catalog.indexes):
            distinct.setdefault(index["schema"].tobytes(), file)
        schemas = {file: pa.ipc.read_schema(pa.py_buffer(stored)) for stored, file in distinct.items()}
        fields = [field for schema in schemas.values() for field in schema]
        tops = {".".join(leaf.path): field.name for field in fields for leaf in cells.leaves(field.type, (field.name,))}
        require_known(self.wanted, list(tops), "columns_list", "the files have")
        names = self.wanted or [name for name in tops if not name.startswith("__index_level_")]
        self._stored.update(
            {top: self._common_type(top, schemas) for top in dict.fromkeys(tops[name] for name in names)}
        )
        leaves = {
            ".".join(leaf.path): leaf for top, kind in self._stored.items() for leaf in cells.leaves(kind, (top,))
        }
        names = [name for name in names if name in leaves]
        if not names:
            raise ValueError(f"{self.catalog.files[0]} has no columns.")
        require_known(list(self.defaults), names, "defaults", "the columns are")
        for name in names:
            leaf, advice = leaves[name], "Leave it out with columns_list"
            if leaf.field is None:
                raise ValueError(f'the column "{name}" is {self._stored[tops[name]]}, which is no array. {advice}.')
            if name in self.defaults:
                leaf = leaf._replace(default=cells.default_of(leaf.field, self.defaults[name]))
            elif lacking := [file for file, schema in schemas.items() if tops[name] not in schema.names]:
                raise ValueError(f'{lacking[0]} has no column "{name}". {advice}, or pass defaults.')
            self.fields[name] = leaf

    def origin(self, record: int) -> str:
        number, row = self.where_is(record)
        return f"{self.catalog.files[number]}, row {row}"

    def _uniform(self, number: int, chunk: int) -> Iterator[pa.RecordBatch]:
        """A chunk's batches, in the types that all files share."""
        file, rows = self.catalog.files[number], 0
        if not file.store and file.file() != file:
            raise ValueError("the file has changed since it was indexed.")
        try:
            for batch in self.decode(number, chunk):
                names, rows = batch.schema.names, rows + len(batch)
                arrays = [
                    batch.column(name).cast(kind) if name in names else pa.nulls(len(batch), kind)
                    for name, kind in self._stored.items()
                ]
                yield pa.RecordBatch.from_arrays(arrays, list(self._stored))
        except (pa.ArrowException, OSError) as error:
            raise ValueError(
                f"the chunk at offset {self.catalog.indexes[number]['offsets'][chunk]} cannot be read: {error}"
            ) from None
        if rows != (expected := self.chunks(number)[chunk]):
            raise ValueError(f"the file is damaged: a chunk should have {expected} rows, and has {rows}.")

    def _load(self, number: int, chunk: int) -> list[pa.RecordBatch] | Path:
        file, part = self.catalog.files[number], (chunk, str(self._stored))
        if (path := copy_path(file, part)).exists():
            return path
        batches, held, size = self._uniform(number, chunk), [], 0
        if self.catalog.indexes[number]["sizes"][chunk] <= WINDOW_BYTES // 2 or self.mapped(number):
            for batch in batches:  # the size in the index is only an estimate
                held.append(batch)
                if (size := size + batch.nbytes) > 2 * WINDOW_BYTES // self.window and not self.mapped(number):
                    break
            else:
                return held

        def write(out: BinaryIO) -> None:
            with pa.ipc.new_stream(out, pa.schema(self._stored)) as writer:
                for batch in itertools.chain(held, batches):
                    require_room(file, batch.nbytes)
                    writer.write_batch(batch)

        return local_copy(file, part, write)

    def _take(self, number: int, chunk: int, rows: np.ndarray) -> list[pa.RecordBatch]:
        share = WINDOW_BYTES // self.window
        batches = self._cache.get((number, chunk), lambda: self._load(number, chunk), lambda _: share)
        if isinstance(batches, Path):
            path = batches if batches.exists() else self._load(number, chunk)
            batches = list(pa.ipc.open_stream(pa.memory_map(str(path))))
        groups = grouped(ends_of(map(len, batches)), rows)[0] if len(batches) > 1 else [(0, rows)]
        # A slice costs far less than `take`, and both are copied when they are joined.
        return [
            piece
            for at, some in groups
            for piece in (
                [batches[at].take(some)] if len(some) > 8 else [batches[at].slice(row, 1) for row in some.tolist()]
            )
        ]

    @functools.cached_property
    def _all_chunks(self) -> tuple[np.ndarray, np.ndarray]:
        """Where the rows of each chunk of all files end, and where the chunks of each file end."""
        counts = [self.chunks(number) for number in range(len(self.catalog.files))]
        return ends_of(np.concatenate(counts)), ends_of(map(len, counts))

    def read_columns(self, records: np.ndarray, names: Sequence[str]) -> list[Column]:
        row_ends, chunk_ends = self._all_chunks
        groups, back = grouped(row_ends, records)

        def take(group: tuple[int, np.ndarray]) -> list[pa.RecordBatch]:
            number = int(np.searchsorted(chunk_ends, group[0], "right")) - 1
            return self._take(number, group[0] - int(chunk_ends[number]), group[1])

        # In the order of first use, so that loading the next window does not push out what is left of this one.
        turns = np.argsort(np.minimum.reduceat(np.argsort(back), ends_of(len(rows) for _, rows in groups)[:-1]))
        taken = concurrently(take, [groups[turn] for turn in turns], 4 if self.remote else 1)
        batch = pa.concat_batches([piece for turn in np.argsort(turns) for piece in taken[turn]])
        found = [cells.to_column(batch, self.fields[name]) for name in names]
        return [columns.take(column, back) for column in found]
