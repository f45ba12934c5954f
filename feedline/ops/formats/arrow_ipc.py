"""Reading Arrow IPC files, which include Feather files and those of Hugging Face's `save_to_disk`."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import pyarrow as pa

from feedline.ops.formats.tables import Tables
from feedline.storage.index import Index
from feedline.storage.paths import File
from feedline.storage.reading import open_file, read_range


class ArrowIPC(Tables):
    """Both the file and the stream format. A stream with dictionaries can only be read from its start: one chunk."""

    name = "ArrowDataset"

    @contextlib.contextmanager
    def _reader(self, file: File, random_access: bool) -> Iterator[tuple[Any, Any]]:
        with pa.PythonFile(open_file(file, 64 << 10), "r") if file.store else pa.memory_map(file.path) as source:
            options = pa.ipc.IpcReadOptions(use_threads=False)
            yield source, (pa.ipc.open_file if random_access else pa.ipc.open_stream)(source, options=options)

    def survey(self, file: File, advance: Callable[[int], None]) -> tuple[pa.Schema, Any, Index]:
        random_access = read_range(file, 0, min(6, file.size)) == b"ARROW1"
        chunks, offsets, offset = [], [], 0
        try:
            with self._reader(file, random_access) as (source, reader):
                batches = map(reader.get_batch, range(reader.num_record_batches)) if random_access else reader
                offset = 0 if random_access else source.tell()
                for batch in batches:
                    batch.validate()
                    chunks.append((len(batch), batch.get_total_buffer_size()))
                    offsets.append(offset)
                    offset = offset + chunks[-1][1] if random_access else source.tell()
                    advance(offset - offsets[-1])
                if reader.stats.num_dictionary_batches and not random_access:
                    chunks, offsets = [np.sum(chunks, axis=0).tolist()], [0]
        except (pa.ArrowException, OSError) as error:
            raise ValueError(
                f"at offset {offset}, the file is cut short, damaged or no Arrow IPC file: {error}"
            ) from None
        return reader.schema, chunks, {"offsets": np.array(offsets, np.int64), "random_access": np.array(random_access)}

    def mapped(self, number: int) -> bool:
        file = self.catalog.files[number]
        return not file.store and self.catalog.indexes[number]["sizes"].sum() <= file.size

    def decode(self, number: int, chunk: int) -> Iterator[pa.RecordBatch]:
        index = self.catalog.indexes[number]
        with self._reader(self.catalog.files[number], bool(index["random_access"])) as (source, reader):
            if index["random_access"]:
                batches = [reader.get_batch(chunk)]
            elif offset := int(index["offsets"][chunk]):
                source.seek(offset)
                batches = [reader.read_next_batch()]
            else:
                batches = reader
            for batch in batches:
                batch = batch.select(self.to_decode(batch.schema.names))
                batch.validate(full=True)
                yield batch
