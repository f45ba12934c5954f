"""Reading rows that are byte ranges of a file: lines of text, TFRecord records, tar members, MindRecord rows."""

import os
from collections.abc import Callable
from typing import NamedTuple, TypeVar

import numpy as np

from feedline.blocks.runs import grouped, span
from feedline.native import _records
from feedline.storage.paths import File
from feedline.storage.reading import ChunkCache, read_range, read_ranges, require_unchanged
from feedline.storage.requests import concurrently

T = TypeVar("T")

_NEAR = 4096  # local rows that start this close together, on average, are read with one system call
_LONGEST_READ = 16 << 20  # of such a call


class Spans(NamedTuple):
    """Where the rows of one file lie: row i is `lengths[i]` bytes from the offset `starts[i]`.

    `chunk_ends` groups the rows of a file in a store into chunks that are fetched whole: with [0, 100, 250], asking for
    row 7 fetches rows 0 to 99. With None, only the rows asked for are fetched. `lane` tells the `Spans` of one file
    apart, for a format that stores each row in several pieces.
    """

    file: File
    starts: np.ndarray
    lengths: np.ndarray
    chunk_ends: np.ndarray | None = None
    lane: int = 0


class SpanReader:
    """Reads rows of local and remote files, and keeps up to `limit` bytes of the remote chunks that it used last.

    A request to a store takes far longer than a small row does to send, hence the chunks. `rows` must be
    ascending and not empty. Threads may share a reader.
    """

    def __init__(self, limit: int) -> None:
        self._chunks = ChunkCache(limit)

    def read(self, spans: Spans, rows: np.ndarray) -> list[bytes]:
        """Each row as `bytes`, for a parser in Python. The rows of a local file must lie in the file in order."""
        if spans.file.store and spans.chunk_ends is not None:
            return [row for part in self._from_chunks(spans, spans.chunk_ends, rows, _sliced) for row in part]
        starts, lengths = spans.starts[rows], spans.lengths[rows]
        if not spans.file.store and starts[-1] - starts[0] < min(_NEAR * len(rows), _LONGEST_READ):
            first, stop = int(starts[0]), int(starts[-1] + lengths[-1])
            return _sliced(read_range(spans.file, first, stop - first), starts - first, lengths)
        return read_ranges(spans.file, starts, lengths)

    def read_into(self, spans: Spans, rows: np.ndarray, out: np.ndarray, places: np.ndarray) -> None:
        """Put the rows into the uint8 array `out`, for a native parser.

        `places` has each row's offset and length in `out`, with no gaps between them. Local rows are read straight to
        there, without the GIL.
        """
        if not spans.file.store:
            _read_local(spans.file, spans.starts[rows], out, places)
            return
        if spans.chunk_ends is None:
            found = b"".join(self.read(spans, rows))
        else:
            found = b"".join(self._from_chunks(spans, spans.chunk_ends, rows, _gathered))
        out[places[0, 0] :][: len(found)] = np.frombuffer(found, np.uint8)

    def _from_chunks(
        self, spans: Spans, ends: np.ndarray, rows: np.ndarray, extract: Callable[[bytes, np.ndarray, np.ndarray], T]
    ) -> list[T]:
        """Call `extract(chunk, offsets, lengths)` for the rows of each chunk. Chunks are fetched concurrently.

        `extract` copies the rows out, so rows from many chunks do not hold all those chunks in memory.
        """

        def from_chunk(group: tuple[int, np.ndarray]) -> T:
            chunk, picked = group
            starts, lengths = spans.starts[inside := span(ends, chunk)], spans.lengths[inside]
            first, data = self._chunks.get(
                (spans.file, spans.lane, chunk),
                lambda: _read_across(spans.file, starts, lengths),
                weigh=lambda loaded: len(loaded[1]),
            )
            return extract(data, starts[picked] - first, lengths[picked])

        return concurrently(from_chunk, grouped(ends, rows)[0])


def _read_across(file: File, starts: np.ndarray, lengths: np.ndarray) -> tuple[int, bytes]:
    """The offset and the bytes of the shortest range that covers all these rows."""
    first, stop = int(starts.min()), int((starts + lengths).max())
    return first, read_range(file, first, stop - first)


def _sliced(data: bytes, offsets: np.ndarray, lengths: np.ndarray) -> list[bytes]:
    return [data[start:stop] for start, stop in zip(offsets.tolist(), (offsets + lengths).tolist())]


def _gathered(data: bytes, offsets: np.ndarray, lengths: np.ndarray) -> memoryview:
    out = np.empty(lengths.sum(), np.uint8)
    _records.gather(np.frombuffer(data, np.uint8), np.stack([offsets, lengths], axis=1), out)
    return out.data


def _read_local(file: File, offsets: np.ndarray, out: np.ndarray, places: np.ndarray) -> None:
    descriptor = os.open(file.path, os.O_RDONLY)  # cheaper than a file object, and a shuffled block opens many files
    try:
        _records.read_spans(descriptor, offsets, out, places)
    finally:
        try:
            require_unchanged(file, descriptor)  # also after a failure, which a change would explain
        finally:
            os.close(descriptor)
