"""Sources whose rows are runs of bytes at known places in their files."""

import functools
from collections.abc import Callable, Iterator, Sequence
from typing import BinaryIO

import numpy as np

from feedline.blocks.runs import back_to_back, ends_of, grouped
from feedline.ops.formats.record_source import RecordSource
from feedline.storage.compression import unpacked
from feedline.storage.copies import local_copy, require_room
from feedline.storage.index import Index
from feedline.storage.paths import File, Location
from feedline.storage.pruning import Lease
from feedline.storage.reading import read_range, read_remote
from feedline.storage.requests import AT_ONCE, concurrently
from feedline.storage.spans import SpanReader, Spans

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
    size = _SCAN_LOCAL if file.store else _SCAN_HEADERS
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

    A lane is a separately stored piece of a row: a MindRecord row has two, and the other formats' rows one.

    A compressed file is read from an unpacked copy, whose offsets those are. Small rows in a store are fetched and
    shuffled by chunk; all others are read one by one, in any order.
    """

    version = 2
    window = 32
    drops_gil = True
    scanner: Scanner

    def __init__(self, files: Sequence[File], wanted: Sequence[str]) -> None:
        super().__init__(files, wanted)
        self._reader, self._lease = SpanReader(4 * self.window * _CHUNK), Lease()
        self.cost = 1e-4 if self.remote else self.cost

    def scan(self, file: File, advance: Advance) -> Index:
        """`ValueError` need not name the file."""
        raise NotImplementedError

    def compression(self, file: File) -> str:
        """A file's codec, or "". It is asked once, when the file is indexed."""
        return ""

    def _compression_of(self, number: int) -> str:
        return str(self.catalog.indexes[number].get("_compression", ""))

    def plain_file(self, number: int) -> File:
        """The file that a file's spans lie in. A compressed one is unpacked now, unless this node has a copy."""
        return self._plain(self.catalog.files[number], self._compression_of(number))

    def _plain(self, file: File, compression: str, advance: Advance = lambda count: None) -> File:
        if not compression:
            return file

        def write(out: BinaryIO) -> None:
            for piece in unpacked(file, compression, 4 * _SCAN_LOCAL, advance):
                if not out.tell():  # refuse what is not of this format before unpacking it all
                    self.scanner(np.frombuffer(piece, np.uint8), 0, 2**62)
                require_room(file, len(piece))
                out.write(piece)

        copy = Location(str(local_copy(file, compression, write, self._lease))).file()
        assert copy is not None
        return copy

    def index_file(self, file: File, advance: Advance) -> Index:
        try:
            plain = self._plain(file, compression := self.compression(file), advance)
            index = self.scan(plain, advance if plain is file else lambda count: advance(0))
        except ValueError as error:
            raise ValueError(f"{file}: {error}") from None
        spans = index["spans"]
        firsts = np.flatnonzero(np.diff(spans[:, :, 0] // _CHUNK, axis=0, prepend=-1).any(axis=1))
        return index | {
            "rows": np.array(len(spans)),
            "chunks": np.append(firsts, len(spans)),
            "bytes": spans[..., 1].sum(),
            "_compression": np.array(compression),
        }

    @functools.cached_property
    def _by_chunk(self) -> bool:
        fetched = self.remote and not all(map(str, self.catalog.indexes.each("_compression").values()))
        return (
            fetched and sum(map(int, self.catalog.indexes.each("bytes").values())) < _LARGE_ROW * self.catalog.ends[-1]
        )

    def chunks(self, number: int) -> np.ndarray | None:
        return np.diff(self.catalog.indexes[number]["chunks"]) if self._by_chunk else None

    def origin(self, record: int) -> str:
        number, row = self.where_is(record)
        file, offset = self.catalog.files[number], self.catalog.indexes[number]["spans"][row, 0, 0]
        return f"{file}, offset {offset} when unpacked" if self._compression_of(number) else f"{file}, offset {offset}"

    def fetch(self, records: np.ndarray, lane: int = 0) -> tuple[np.ndarray, np.ndarray]:
        """A buffer with the rows' bytes, and the span of each row within it."""
        groups, back = grouped(self.catalog.ends, records)
        lengths = joined([self.catalog.indexes[number]["spans"][rows, lane] for number, rows in groups])[:, 1]
        places, ends = back_to_back(lengths), ends_of(len(rows) for _, rows in groups).tolist()
        spans = [self._spans(number, lane) for number, _ in groups]
        if groups and all(one.file.store and one.chunk_ends is None for one in spans):  # a request for each row
            files = [one.file for one, (_, rows) in zip(spans, groups) for _ in range(len(rows))]
            starts = np.concatenate([one.starts[rows] for one, (_, rows) in zip(spans, groups)]).tolist()
            return np.frombuffer(
                bytearray().join(read_remote(list(zip(files, starts, lengths.tolist())))), np.uint8
            ), places[back]
        data = np.empty(lengths.sum(), np.uint8)

        def fill(group: int) -> None:
            self._reader.read_into(spans[group], groups[group][1], data, places[ends[group] : ends[group + 1]])

        concurrently(fill, range(len(groups)), AT_ONCE if self.remote else 1)
        return data, places[back]

    def _spans(self, number: int, lane: int) -> Spans:
        """Where one lane of a file's rows lies."""
        file, index = self.plain_file(number), self.catalog.indexes[number]
        chunk_ends = index["chunks"] if file.store and self._by_chunk else None
        return Spans(file, index["spans"][:, lane, 0], index["spans"][:, lane, 1], chunk_ends, lane)
