"""Encoded rows on their way into a saved file."""

import secrets
from collections.abc import Iterator, Sequence

import pyarrow as pa

from feedline.storage.paths import Location
from feedline.storage.requests import concurrently, round_trips
from feedline.storage.staging import read_file, write_file

_FETCHED_AT_ONCE = 8


class Parts:
    """A folder with a compressed Arrow stream for each block, under a random number.

    So a block that is computed twice does no harm. A *run* is a part's number, a first row and a number of rows.
    """

    def __init__(self, folder: Location) -> None:
        self.folder = folder

    def place(self, part: int) -> Location:
        return self.folder / f"{part}.part"

    def write(self, arrays: Sequence[pa.Array]) -> int:
        part, batch = secrets.randbits(52), pa.RecordBatch.from_arrays(arrays, list(map(str, range(len(arrays)))))
        data, options = pa.BufferOutputStream(), pa.ipc.IpcWriteOptions(compression="lz4", use_threads=False)
        with pa.ipc.new_stream(data, batch.schema, options=options) as writer:
            writer.write_batch(batch)
        with round_trips():
            write_file(self.place(part), data.getvalue())
        return part

    def _read(self, part: int) -> pa.RecordBatch:
        options = pa.ipc.IpcReadOptions(use_threads=False)
        return pa.ipc.open_stream(read_file(self.place(part)), options=options).read_next_batch()

    def rows(self, runs: Sequence[Sequence[int]]) -> Iterator[pa.RecordBatch]:
        """The rows of some runs. From a store, several parts are fetched at a time."""
        held: dict[int, pa.RecordBatch] = {}
        step = _FETCHED_AT_ONCE if self.folder.store else 1
        for group in (runs[start : start + step] for start in range(0, len(runs), step)):
            held = {run[0]: held.get(run[0]) for run in group}
            missing = [part for part, batch in held.items() if batch is None]
            held |= zip(missing, concurrently(self._read, missing))
            yield from (held[part].slice(first, count) for part, first, count in group)
