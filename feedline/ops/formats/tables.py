"""The base of the Parquet and Arrow IPC sources. A chunk, which is a row group or a record batch, is decoded whole."""

import functools
import itertools
import os
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import numpy as np
import pyarrow as pa

from feedline.blocks import columns, plain
from feedline.blocks.arrow import cells, forms, saved
from feedline.blocks.arrow.python import to_python
from feedline.blocks.columns import Column
from feedline.blocks.plain import Plain
from feedline.blocks.runs import ends_of, grouped, span
from feedline.ops.formats.record_source import ROW, PythonColumns, RecordSource, require_known
from feedline.storage.copies import copy_path, local_copy, require_room
from feedline.storage.index import Index
from feedline.storage.partitions import partition_columns
from feedline.storage.paths import File
from feedline.storage.pruning import Lease
from feedline.storage.reading import ChunkCache, require_unchanged
from feedline.storage.requests import AT_ONCE, concurrently

WINDOW_BYTES = 128 << 20
_WIDEST, _ON_DISK = 64, 8  # windows: the most chunks, and the number where they are too large for memory
_RAW = "\0"  # before the name of a column that a chunk holds in its file's own type, for `as_python` or its form
_FORMED = {forms.KEY: b"formed"}


class _Chunks(NamedTuple):
    """The chunks of all files: the rows in each, where those end, and where the chunks of each file end."""

    rows: np.ndarray
    row_ends: np.ndarray
    ends: np.ndarray


def _indexed(field: pa.Field) -> pa.Field:
    """A field as the index has it: in its `plain` type, and marked if only its form says what was saved in it."""
    form = forms.stored_form(field)
    return pa.field(
        field.name, cells.plain(field.type), metadata=form and (None if forms.is_regular(form) else _FORMED)
    )


def _listed(value: Any) -> Any:
    """A saved value with lists in the place of its arrays."""
    if isinstance(value, dict):
        return {key: _listed(item) for key, item in value.items()}
    return value.tolist() if isinstance(value, np.ndarray) else value


class Tables(RecordSource):
    """Implement `survey` and `decode`.

    A process keeps the chunks of two windows. One that is larger than its share of those is decoded into the cache
    folder instead, and mapped from there.
    """

    version = 2

    def __init__(
        self, files: Sequence[File], wanted: Sequence[str], defaults: dict[str, Any], as_python: PythonColumns = False
    ) -> None:
        super().__init__(files, wanted)
        self.defaults, self.as_python, self.partitions = defaults, as_python, partition_columns(files)
        self._stored: dict[str, pa.DataType] = {}  # the columns that are read as arrays, and their common types
        self._raw: list[str] = []  # those that are read as Python values or by their forms, whose types need not agree
        self._cache, self._lease = ChunkCache(2 * WINDOW_BYTES), Lease()
        self.cost = 1e-4 if self.remote else self.cost

    def identity(self) -> Any:
        more = (self._raw and (self._raw, self.defaults), self.partitions)
        return (super().identity(), more) if any(more) else super().identity()

    def to_decode(self, present: Sequence[str]) -> list[str]:
        """Which of a file's columns are read."""
        return [name for name in dict.fromkeys([*self._stored, *self._raw]) if name in present]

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
            schema = pa.schema(map(_indexed, schema))
        except (pa.ArrowException, OSError, ValueError) as error:
            raise ValueError(f"{file}: {error}") from None
        if len(set(schema.names)) < len(schema):
            raise ValueError(f"{file} has two columns of one name: {schema.names}.")
        rows, sizes = np.array(chunks, np.int64).reshape(-1, 2).T
        stored = np.frombuffer(schema.serialize(), np.uint8)
        return more | {"rows": rows.sum(), "chunks": ends_of(rows), "sizes": sizes, "schema": stored}

    def chunks(self, number: int) -> np.ndarray:
        return self._all_chunks.rows[span(self._all_chunks.ends, number)]

    @functools.cached_property
    def window(self) -> int:  # type: ignore[override]
        fit = WINDOW_BYTES // int(np.concatenate([*self.catalog.indexes.each("sizes").values()]).max(initial=1))
        return min(fit, _WIDEST) if fit > 1 else _ON_DISK

    def _common_type(self, name: str, schemas: dict[File, pa.Schema]) -> pa.DataType:
        having = [(file, pa.schema([schema.field(name)])) for file, schema in schemas.items() if name in schema.names]
        common = having[0][1]
        for file, schema in having:
            try:
                common = pa.unify_schemas([common, schema], promote_options="permissive")
            except pa.ArrowException:
                types = f"{schema.types[0]} in {file}, and {common.types[0]} in {having[0][0]}"
                raise ValueError(
                    f'the column "{name}" is {types}. Leave it out with columns_list, or name it in as_python.'
                ) from None
        return common.types[0]

    def _schemas(self) -> dict[File, pa.Schema]:
        """The first file with each schema. Partition columns come last, unless a file has them itself."""
        distinct: dict[bytes, File] = {}
        for file, stored in zip(self.catalog.files, self.catalog.indexes.each("schema").values()):
            distinct.setdefault(stored.tobytes(), file)
        schemas = {file: pa.ipc.read_schema(pa.py_buffer(stored)) for stored, file in distinct.items()}
        for key, found in self.partitions.items():
            field = pa.field(key, pa.int32() if any(isinstance(one, int) for one in found) else pa.large_string())
            schemas = {file: one if key in one.names else one.append(field) for file, one in schemas.items()}
        return schemas

    def _choose_names(self, schemas: dict[File, pa.Schema]) -> dict[str, str]:
        """The columns to give, each with the file's column that it lies in, or with "" if it is one of `_raw`."""
        fields = [field for schema in schemas.values() for field in schema]
        stored = list(dict.fromkeys(field.name for field in fields))
        python = stored if self.as_python is True else self.as_python or []
        require_known(python, stored, "as_python", "the files have")
        formed = {field.name for field in fields if field.metadata}
        tops: dict[str, str] = {}
        for field in fields:
            inner = {".".join(leaf.path): field.name for leaf in cells.leaves(field.type, (field.name,))}
            tops |= {field.name: ""} if field.name in python or field.name in formed else inner
        require_known([name for name in self.wanted if name != ROW], list(tops), "columns_list", "the files have")
        names = self.wanted or [name for name in tops if not name.startswith("__index_level_")]
        whole = [name for name in stored if not name.startswith("__index_level_")] if ROW in names else []
        self._raw[:] = dict.fromkeys([*whole, *(name for name in names if tops.get(name) == "")])
        return {name: tops.get(name, "") for name in names}

    def check(self) -> None:
        tops = self._choose_names(schemas := self._schemas())
        self._stored.update({top: self._common_type(top, schemas) for top in dict.fromkeys(tops.values()) if top})
        leaves = {
            ".".join(leaf.path): leaf for top, kind in self._stored.items() for leaf in cells.leaves(kind, (top,))
        }
        if not (names := [name for name, top in tops.items() if name in leaves or not top]):
            raise ValueError(f"{self.catalog.files[0]} has no columns.")
        require_known(
            [name for name in self.defaults if not self._raw_place(name)], names, "defaults", "the columns are"
        )
        for name in names:
            if not (top := tops[name]):
                self.fields[name] = None
                continue
            leaf, advice = leaves[name], "Leave it out with columns_list, name it in as_python"
            if leaf.field is None:
                raise ValueError(f'the column "{name}" is {self._stored[top]}, which is no array. {advice}.')
            if name in self.defaults:
                leaf = cells.with_default(leaf, self._stored[top], self.defaults[name])
            elif lacking := [file for file, schema in schemas.items() if top not in schema.names]:
                raise ValueError(f'{lacking[0]} has no column "{name}". {advice}, or pass defaults.')
            self.fields[name] = leaf

    def _raw_place(self, name: str) -> list[str]:
        """The column and the keys within it that a default of a Python value belongs to, or [] if it is none."""
        place = [name] if name in self._raw else name.split(".")
        return place if place[0] in self._raw else []

    def origin(self, record: int) -> str:
        number, row = self.where_is(record)
        return f"{self.catalog.files[number]}, row {row}"

    def _require_unchanged(self, file: File) -> None:
        """Arrow reads local files itself. Reads from a store have their own check."""
        if not file.store:
            require_unchanged(file)

    def _array(self, batch: pa.RecordBatch, number: int, name: str) -> pa.Array:
        if name in batch.schema.names:
            return batch.column(name)
        return pa.repeat(self.partitions[name][number], len(batch)) if name in self.partitions else pa.nulls(len(batch))

    def _uniform(self, number: int, chunk: int) -> Iterator[pa.RecordBatch]:
        """A chunk's batches: the `_stored` columns in the types that all files share, and then the `_raw` ones."""
        file, rows = self.catalog.files[number], 0
        self._require_unchanged(file)
        try:
            for batch in self.decode(number, chunk):
                rows += len(batch)
                arrays = {
                    name: cells.cast(self._array(batch, number, name), kind) for name, kind in self._stored.items()
                }
                arrays |= {_RAW + name: self._array(batch, number, name) for name in self._raw}
                marks = {_RAW + field.name: field.metadata for field in batch.schema} if self._raw else {}
                fields = [pa.field(name, array.type, metadata=marks.get(name)) for name, array in arrays.items()]
                yield pa.RecordBatch.from_arrays(list(arrays.values()), schema=pa.schema(fields))
        except (pa.ArrowException, OSError) as error:
            raise ValueError(
                f"the chunk at offset {self.catalog.indexes[number]['offsets'][chunk]} cannot be read: {error}"
            ) from None
        self._require_unchanged(file)
        if rows != (expected := self.chunks(number)[chunk]):
            raise ValueError(f"the file is damaged: a chunk should have {expected} rows, and has {rows}.")

    def _load(self, number: int, chunk: int) -> list[pa.RecordBatch] | Path:
        file = self.catalog.files[number]
        part = chunk, str(self._stored), *self._raw, *file.partition.split("/")[:-1]
        if os.path.exists(path := copy_path(file, part)):
            self._lease.hold(path)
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
            first = held or [next(batches)]
            with pa.ipc.new_stream(out, first[0].schema) as writer:
                for batch in itertools.chain(first, batches):
                    require_room(file, batch.nbytes)
                    writer.write_batch(batch)

        return local_copy(file, part, write, self._lease)

    def _take(self, number: int, chunk: int, rows: np.ndarray) -> list[pa.RecordBatch]:
        share = WINDOW_BYTES // self.window
        if self.mapped(number):  # to touch what has been cut off a mapped file would end the process
            self._require_unchanged(self.catalog.files[number])
        batches = self._cache.get((number, chunk), lambda: self._load(number, chunk), lambda _: share)
        if isinstance(batches, Path):
            path = batches if batches.exists() else self._load(number, chunk)
            batches = list(pa.ipc.open_stream(pa.memory_map(str(path))))
        groups = grouped(ends_of(map(len, batches)), rows)[0] if len(batches) > 1 else [(0, rows)]
        # A slice costs far less than `take`, and both are copied when they are joined. Views cannot be taken.
        most_sliced = len(rows) if self._raw and "_view" in str(batches[0].schema.types) else 8
        return [
            piece
            for at, some in groups
            for piece in (
                [batches[at].take(some)]
                if len(some) > most_sliced
                else [batches[at].slice(row, 1) for row in some.tolist()]
            )
        ]

    @functools.cached_property
    def _all_chunks(self) -> _Chunks:
        counts = [ends[1:] - ends[:-1] for ends in self.catalog.indexes.each("chunks").values()]
        return _Chunks(rows := np.concatenate(counts), ends_of(rows), ends_of(map(len, counts)))

    def _raw_values(self, top: str, piece: pa.RecordBatch, as_python: bool) -> tuple[list[Any], bool]:
        """A column's values with the defaults filled in, and whether they are `Plain`."""
        array, form = piece.column(_RAW + top), forms.stored_form(piece.schema.field(_RAW + top))
        if form is not None and not (as_python and forms.is_regular(form)):
            found, is_plain = saved.to_values(array, form), forms.parts(form)[0] == "python"
            found = list(map(_listed, found)) if as_python and not is_plain else found
        elif as_python or array.null_count == len(array):
            found, is_plain = to_python(array), True
        else:
            raise ValueError(f'`save` wrote the column "{top}" of other files, and not of this. Name it in as_python.')
        for key, default in sorted(self.defaults.items()):
            if (place := self._raw_place(key)) and place[0] == top:
                found = [plain.fill(value, place[1:], default) for value in found]
        return found, is_plain or as_python

    def _raw_column(self, name: str, pieces: list[pa.RecordBatch]) -> Column:
        column: list[Any] = []
        for piece in pieces:
            if name == ROW:
                rows = zip(*(self._raw_values(top, piece, True)[0] for top in self._raw))
                column += [Plain(dict(zip(self._raw, row))) for row in rows]
            else:
                found, is_plain = self._raw_values(
                    name, piece, self.as_python is True or name in (self.as_python or ())
                )
                column += map(Plain if is_plain else saved.as_held, found)
        return column

    def read_columns(self, records: np.ndarray, names: Sequence[str]) -> list[Column]:
        _, row_ends, chunk_ends = self._all_chunks
        groups, back = grouped(row_ends, records)

        def take(group: tuple[int, np.ndarray]) -> list[pa.RecordBatch]:
            number = int(np.searchsorted(chunk_ends, group[0], "right")) - 1
            return self._take(number, group[0] - int(chunk_ends[number]), group[1])

        # In the order of first use, so that loading the next window does not push out what is left of this one.
        turns = np.argsort(np.minimum.reduceat(np.argsort(back), ends_of(len(rows) for _, rows in groups)[:-1]))
        threads = max(4, min(self.window, AT_ONCE) // 2) if self.remote else 1
        taken = concurrently(take, [groups[turn] for turn in turns], threads)
        pieces = [piece for turn in np.argsort(turns) for piece in taken[turn]]
        batch = pa.concat_batches([piece.select(list(self._stored)) for piece in pieces] if self._raw else pieces)

        def column(name: str) -> Column:
            if self.fields[name] is None:
                return self._raw_column(name, pieces)
            return cells.to_column(batch, self.fields[name], name in self.defaults and not np.ndim(self.defaults[name]))

        return [columns.take(column(name), back) for name in names]
