"""Sources whose rows are runs of bytes at known places in their files."""

import functools
import os
from collections.abc import Callable, Iterator, Sequence
from typing import Any, BinaryIO

import numpy as np

from feedline.blocks.runs import back_to_back, ends_of, grouped
from feedline.native import _records
from feedline.ops.formats.record_source import RecordSource
from feedline.storage.copies import inflate, local_copy, require_room
from feedline.storage.index import Index
from feedline.storage.paths import File, Location
from feedline.storage.reading import ChunkCache, read_range, read_ranges
from feedline.storage.requests import concurrently

Advance = Callable[[int], None]
Scanner = Callable[[np.ndarray, int, int], tuple[np.ndarray, list[bytes], int, int]]

_SCAN_LOCAL, _SCAN_REMOTE, _SCAN_HEADERS = 1 << 20, 16 << 20, 4096
_CHUNK = 2 << 20
_LARGE_ROW = 32 << 10  # from this size a row is worth a request of its own


def walk(
    file: File, scanner: Scanner, advance: Advance, start: int = 0, end: int | None = None
) -> Iterator[tuple[np.ndarray, list[bytes]]]:
    """The spans and names of the records in a range of a file, some at a time. Large local ones are stepped over."""
    end = file.size if end is None else end
    size = _SCAN_HEADERS
    while start < end:
        chunk = np.frombuffer(read_range(file, start, min(size, end - start)), np.uint8)
        spans, names, after, need = scanner(chunk, start, end)
        yield spans, names
        advance(after - start)
        sparse = after - start > _LARGE_ROW * len(spans) > 0
        start, size = after, max(need, _SCAN_REMOTE if file.store else _SCAN_HEADERS if sparse else _SCAN_LOCAL)


def joined(spans: Sequence[np.ndarray]) -> np.ndarray:
    return np.concatenate([np.empty((0, 2), np.int64), *spans])


class SpanSource(RecordSource):
    """Implement `scan`. Its array "spans" holds an offset and a size for each lane of each row.

    A compressed file is read from an unpacked copy, whose offsets those are. Small rows in a store are fetched and
    shuffled by chunk; all others are read one by one, in any order.
    """

    window = 32
    drops_gil = True
    scanner: Scanner

    def __init__(self, files: Sequence[File], wanted: Sequence[str]) -> None:
        super().__init__(files, wanted)
        self._cache = ChunkCache(4 * self.window * _CHUNK)
        self.cost = 1e-4 if self.remote else self.cost

    def scan(self, file: File, advance: Advance) -> Index:
        """`ValueError` need not name the file."""
        raise NotImplementedError

    def compression(self, file: File) -> str:
        return ""

    def _plain(self, file: File, advance: Advance = lambda count: None) -> File:
        if not (compression := self.compression(file)):
            return file

        def write(out: BinaryIO) -> None:
            for piece in inflate(file, compression, advance):
                if not out.tell():  # refuse what is not of this format before unpacking it all
                    self.scanner(np.frombuffer(piece, np.uint8), 0, 2**62)
                require_room(file, len(piece))
                out.write(piece)

        copy = Location(str(local_copy(file, compression, write))).file()
        assert copy is not None
        return copy

    def index_file(self, file: File, advance: Advance) -> Index:
        try:
            plain = self._plain(file, advance)
            index = self.scan(plain, advance if plain is file else lambda count: advance(0))
        except ValueError as error:
            raise ValueError(f"{file}: {error}") from None
        spans = index["spans"]
        firsts = np.flatnonzero(np.diff(spans[:, :, 0] // _CHUNK, axis=0, prepend=-1).any(axis=1))
        return index | {
            "rows": np.array(len(spans)),
            "chunks": np.append(firsts, len(spans)),
            "bytes": spans[..., 1].sum(),
        }

    @functools.cached_property
    def _by_chunk(self) -> bool:
        fetched = self.remote and not all(map(self.compression, self.catalog.files))
        return (
            fetched and sum(int(index["bytes"]) for index in self.catalog.indexes) < _LARGE_ROW * self.catalog.ends[-1]
        )

    def chunks(self, number: int) -> np.ndarray | None:
        return np.diff(self.catalog.indexes[number]["chunks"]) if self._by_chunk else None

    def origin(self, record: int) -> str:
        number, row = self.where_is(record)
        file, offset = self.catalog.files[number], self.catalog.indexes[number]["spans"][row, 0, 0]
        return f"{file}, offset {offset}{' when unpacked' * bool(self.compression(file))}"

    def fetch(self, records: np.ndarray, lane: int = 0) -> tuple[np.ndarray, np.ndarray]:
        """A buffer with the rows' bytes, and the span of each row within it."""
        groups, back = grouped(self.catalog.ends, records)
        spans = joined([self.catalog.indexes[number]["spans"][rows, lane] for number, rows in groups])
        places, ends = back_to_back(spans[:, 1]), ends_of(len(rows) for _, rows in groups).tolist()
        data = np.empty(spans[:, 1].sum(), np.uint8)

        def fill(group: int) -> None:
            (number, rows), mine = groups[group], slice(*ends[group : group + 2])
            file = self._plain(self.catalog.files[number])
            if not file.store:
                _read_local(file, spans[mine, 0], data, places[mine])
                return
            parts: Any = self._chunk_parts(number, rows, lane) if self._by_chunk else read_ranges(file, *spans[mine].T)
            found = np.frombuffer(b"".join(parts), np.uint8)
            data[places[mine.start, 0] :][: len(found)] = found

        concurrently(fill, range(len(groups)), 8 if self.remote else 1)
        return data, places[back]

    def _chunk_parts(self, number: int, rows: np.ndarray, lane: int) -> list[np.ndarray]:
        file, index = self.catalog.files[number], self.catalog.indexes[number]

        def part(group: tuple[int, np.ndarray]) -> np.ndarray:
            chunk, inside = group
            spans = index["spans"][slice(*index["chunks"][chunk : chunk + 2]), lane]
            start, stop = int(spans[:, 0].min()), int(spans.sum(axis=1).max())
            whole = self._cache.get((number, chunk, lane), lambda: read_range(file, start, stop - start))
            out = np.empty(spans[inside, 1].sum(), np.uint8)
            _records.gather(np.frombuffer(whole, np.uint8), spans[inside] - [start, 0], out)
            return out

        return concurrently(part, grouped(index["chunks"], rows)[0])


def _read_local(file: File, offsets: np.ndarray, data: np.ndarray, places: np.ndarray) -> None:
    with open(file.path, "rb", buffering=0) as local:
        if (size := os.fstat(local.fileno()).st_size) != file.size:
            raise ValueError(f"the file has changed since it was indexed: it had {file.size:,} bytes and has {size:,}.")
        _records.read_spans(local.fileno(), offsets, data, places)
