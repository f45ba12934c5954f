"""`FileWriter` and `FileReader`: MindRecord files outside a pipeline."""

import contextlib
import itertools
import os
import tempfile
import weakref
from collections.abc import Generator, Iterator, Mapping, Sequence
from typing import Annotated, Any

import numpy as np

from feedline.blocks import columns, values
from feedline.common.checks import DISTINCT, NOT_EMPTY, Names, PathLike, Positive, Rule, as_names, between, checked
from feedline.ops.formats.mindrecord.format import (
    HEADER_SIZES,
    MOST_FILES,
    PAGE_SIZES,
    Layout,
    layout_of,
    read_header,
    set_names,
)
from feedline.ops.formats.mindrecord.source import MindRecords, find_set, whole_set
from feedline.ops.formats.mindrecord.writer import MindFile, indexable, new_header, require_fit
from feedline.storage.paths import Location, Paths, find_file, locate
from feedline.storage.requests import concurrently
from feedline.storage.staging import Staged, Staging, deliver, require_free

_WORDS = Rule(lambda size: size % 4 == 0, "be a multiple of 4")
_ROWS_AT_ONCE = 64


class FileWriter:
    """Writes rows to a set of `shard_num` MindRecord files, which appear when `commit` is called.

    With several files, 0, 1, ... is appended to `file_name`.
    """

    @checked
    def __init__(
        self, file_name: PathLike, shard_num: Annotated[int, between(1, MOST_FILES)] = 1, overwrite: bool = False
    ) -> None:
        self._target, self._overwrite = locate(file_name), overwrite
        self._names = set_names(self._target.name, shard_num)
        self._layout: Layout | None = None
        self._options: dict[str, Any] = {"header_size": 16 << 20, "page_size": 32 << 20}
        self._files: list[MindFile] = []
        self._calls, self._committed = 0, False
        require_free("FileWriter", self._places(), overwrite)

    def _places(self) -> list[Location]:
        return [self._target.parent / (name + ending) for name in self._names for ending in ("", ".db")]

    @classmethod
    @checked
    def open_for_append(cls, file_name: PathLike) -> "FileWriter":
        """A writer that adds rows to the local set that a file belongs to. Readers see them after `commit`."""
        files = whole_set("open_for_append", find_file("open_for_append", file_name))
        if files[0].store:
            raise ValueError(f"open_for_append: {files[0]} is in an object store, whose files cannot grow.")
        writer = cls(files[0].path, overwrite=True)
        writer._names = [file.name for file in files]
        writer._stage()
        writer._files = [MindFile(file.path, read_header(file) | {"shard_addresses": writer._names}) for file in files]
        writer._layout = layout_of(writer._files[0].header)
        return writer

    def _configure(self, method: str, **options: Any) -> None:
        if self._files:
            raise RuntimeError(f"{method}: the files have been started, so this cannot change any more.")
        self._options |= options

    def _schema(self, method: str) -> Layout:
        if self._committed:
            raise RuntimeError(f"{method}: this writer has committed. FileWriter.open_for_append adds more rows.")
        if self._layout is None:
            raise RuntimeError(f"{method}: call add_schema first.")
        return self._layout

    @checked
    def add_schema(self, content: dict, desc: str | None = None) -> None:
        """Name the fields: `{"label": {"type": "int32"}, "boxes": {"type": "float32", "shape": [-1, 4]}}`.

        The types are int32, int64, float32 and float64, which may have a shape, and string and bytes.
        """
        if self._layout is not None:
            raise RuntimeError("add_schema: this writer has a schema already.")
        try:
            self._layout = Layout(content)
        except ValueError as error:
            raise ValueError(f"add_schema: {error}") from None
        self._configure("add_schema", desc=desc or "")

    @checked
    def add_index(self, index_fields: Annotated[Sequence[str], NOT_EMPTY, DISTINCT]) -> None:
        """Choose the scalar fields that the `.db` files hold for MindSpore. By default they hold all."""
        allowed = indexable(self._schema("add_index"))
        if wrong := [name for name in index_fields if name not in allowed]:
            raise ValueError(f'add_index: "{wrong[0]}" cannot be indexed. These scalar fields can: {allowed}.')
        self._configure("add_index", indexed=list(dict.fromkeys([*self._options.get("indexed", ()), *index_fields])))

    @checked
    def set_header_size(self, header_size: Annotated[int, between(*HEADER_SIZES), _WORDS]) -> None:
        """The room for each file's schema and page table: 16 KiB to 128 MiB, by default 16 MiB."""
        self._configure("set_header_size", header_size=header_size)

    @checked
    def set_page_size(self, page_size: Annotated[int, between(*PAGE_SIZES), _WORDS]) -> None:
        """The size that a row must fit: 32 KiB to 256 MiB, by default 32 MiB."""
        self._configure("set_page_size", page_size=page_size)

    def _stage(self) -> None:
        self._staging = Staging.create(self._target)
        self._scratch = tempfile.TemporaryDirectory(dir=None if self._target.store else self._staging.scratch.path)
        self._clean = weakref.finalize(self, _clean, os.getpid(), self._scratch, self._staging)

    def _started(self, method: str) -> list[MindFile]:
        layout = self._schema(method)
        if not self._files:
            self._stage()
            header = new_header(layout, self._names, **self._options)
            paths = [os.path.join(self._scratch.name, name) for name in self._names]
            self._files = [MindFile(path, header | {"shard_id": number}) for number, path in enumerate(paths)]
        return self._files

    @checked
    def write_raw_data(self, raw_data: list, parallel_writer: bool = False) -> None:
        """Add a list of dicts. If one of them does not fit the schema, it is named and none is written.

        The list is cut into one consecutive part per file. With `parallel_writer`, whole lists go to the files in turn.
        """
        layout, rows = self._schema("write_raw_data"), []
        page_size = (self._files[0].header if self._files else self._options)["page_size"]
        for number, row in enumerate(raw_data):
            try:
                if not isinstance(row, Mapping):
                    raise TypeError(f"expected a dict, got {type(row).__name__}.")
                rows.append(layout.encode(row))
                require_fit(rows[-1], page_size)
            except (TypeError, ValueError) as error:
                kind = TypeError if isinstance(error, TypeError) else ValueError
                raise kind(f"write_raw_data: raw_data[{number}]: {error}") from None
        files = self._started("write_raw_data")
        files = [files[self._calls % len(files)]] if parallel_writer else files
        self._calls += 1
        each, spare = divmod(len(rows), len(files))
        shortest, rest = set(sorted(files, key=lambda file: file.rows)[:spare]), iter(rows)
        for file in files:
            if count := each + (file in shortest):
                file.add(itertools.islice(rest, count))
                file.header_bytes()

    def commit(self) -> None:
        """Finish the files and their `.db` indexes, and put them in place."""
        files, staged = self._started("commit"), []
        require_free("commit", self._places(), self._overwrite)
        for file, name in zip(files, self._names):
            file.finish(index := os.path.join(self._scratch.name, name + ".db"))
            for path in (index, file.path):
                if os.path.dirname(path) == self._scratch.name:
                    staged.append(Staged(base := os.path.basename(path), base, os.path.getsize(path)))
                    deliver(path, self._staging.files / base)
        places = [self._target.parent / file.name for file in staged]
        self._staging.publish(staged, [place for place in places if place.file()])
        self._committed = True
        self._clean()


def _clean(owner: int, scratch: tempfile.TemporaryDirectory, staging: Staging) -> None:
    if os.getpid() == owner:
        scratch.cleanup()
        with contextlib.suppress(OSError):
            staging.remove()


class FileReader:
    """Reads MindRecord rows in order, in this process. One path stands for its whole set, a list for just those files.

    `num_consumer` threads read the rows. `operator` must be None.
    """

    @checked
    def __init__(
        self, file_name: Paths, num_consumer: Positive = 4, columns: Names | None = None, operator: None = None
    ) -> None:
        self._source = MindRecords(find_set("FileReader", file_name), as_names(columns), name="FileReader")
        self._source.prepare()
        self._rows = _rows(self._source, num_consumer)

    def get_next(self) -> Iterator[dict[str, Any]]:
        """The rows not yet read, as dicts of Python numbers, strings, bytes and NumPy arrays."""
        return self._rows

    def len(self) -> int:
        return len(self._source)

    def schema(self) -> dict[str, Any]:
        return self._source.layout.schema()

    def close(self) -> None:
        self._rows.close()


def _rows(source: MindRecords, threads: int) -> Generator[dict[str, Any], None, None]:
    def plain(name: str, value: np.ndarray) -> Any:
        return value.item() if value.ndim == 0 or source.fields[name].type == "bytes" else values.shown(value)

    def read(records: range) -> list[Any] | None:
        """None means: go row by row, which finds the bad one."""
        try:
            return list(zip(*map(columns.rows, source.read_block(np.array(records)))))
        except ValueError:
            return None

    everything = range(len(source))
    for first in everything[:: threads * _ROWS_AT_ONCE]:
        parts = [everything[start:][:_ROWS_AT_ONCE] for start in everything[first::_ROWS_AT_ONCE][:threads]]
        for records, block in zip(parts, concurrently(read, parts, threads)):
            for index, record in enumerate(records):
                try:
                    row = block[index] if block else source.read_row(record)
                except ValueError as error:
                    raise RuntimeError(f"FileReader: {source.origin(record)}: {error}") from None
                yield {name: plain(name, value) for name, value in zip(source.fields, row)}
