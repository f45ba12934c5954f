"""Encoded rows on their way into a saved file."""

import secrets
from collections.abc import Iterator, Sequence

import pyarrow as pa

from feedline.storage.paths import Location
from feedline.storage.staging import read_file, write_file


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
        write_file(self.place(part), data.getvalue())
        return part

    def _read(self, part: int) -> pa.RecordBatch:
        options = pa.ipc.IpcReadOptions(use_threads=False)
        return pa.ipc.open_stream(read_file(self.place(part)), options=options).read_next_batch()

    def rows(self, runs: Sequence[Sequence[int]]) -> Iterator[pa.RecordBatch]:
        held = None
        for part, first, count in runs:
            if held != part:
                held, batch = part, self._read(part)
            yield batch.slice(first, count)
