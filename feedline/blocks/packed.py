"""Values laid out for shared memory. A block lies there as Arrow IPC, and is read in place."""

import io
import pickle
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from feedline.blocks.mapped import reduce_mapped
from feedline.blocks.shared import SharedFile

_ALIGNMENT = 64
_WORTH_A_PART = 4096  # bytes from which an array is laid out beside the pickle, and not copied into it


def aligned(size: int) -> int:
    return -(-size // _ALIGNMENT) * _ALIGNMENT


def _write_batch(batch: Any, sink: Any) -> int:
    with pa.ipc.new_stream(sink, batch.schema) as writer:
        writer.write_batch(batch)
    return sink.tell()


def _read_batch(data: memoryview) -> Any:
    return pa.ipc.open_stream(pa.py_buffer(data), options=pa.ipc.IpcReadOptions(use_threads=False)).read_next_batch()


def _classes_under(base: type) -> Iterator[type]:
    yield base
    children: list[type] = type.__subclasses__(base)
    for child in children:
        yield from _classes_under(child)


def _inherited_class(address: int, name: str, base: type) -> type:
    """A class that was defined inside a function. A fork has it at the same address as its parent."""
    for found in _classes_under(base):
        if id(found) == address and found.__qualname__ == name:
            return found
    raise pickle.UnpicklingError(f"the class {name} was made inside a worker process, so no other process has it.")


def _passed_file(index: int) -> SharedFile:
    """Stands in a pickle for one of the files that come with it. `_Unpickler` has those."""
    raise NotImplementedError


class _Pickler(pickle.Pickler):
    """Leaves record batches, large arrays and shared files out of the pickle, and lists them."""

    def __init__(self, pickled: io.BytesIO, parts: list[Any], files: list[SharedFile]) -> None:
        self._files, self._batches = files, (batches := list[pa.RecordBatch]())

        def stays_in_pickle(buffer: pickle.PickleBuffer) -> bool:
            if is_part := bool(batches) or buffer.raw().nbytes >= _WORTH_A_PART:
                parts.append(batches.pop() if batches else buffer.raw())
            return not is_part

        super().__init__(pickled, 5, buffer_callback=stays_in_pickle)

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, np.ndarray):
            return reduce_mapped(value)
        if isinstance(value, pa.RecordBatch):
            self._batches.append(value)
            return _read_batch, (pickle.PickleBuffer(bytearray()),)  # the batch takes this buffer's place
        if isinstance(value, SharedFile):
            self._files.append(value)
            return _passed_file, (len(self._files) - 1,)
        if isinstance(value, type) and "<locals>" in value.__qualname__:
            return _inherited_class, (id(value), value.__qualname__, value.__base__)
        return NotImplemented


class _Unpickler(pickle.Unpickler):
    files: Sequence[SharedFile] = ()

    def find_class(self, module: str, name: str) -> Any:
        found = super().find_class(module, name)
        return self.files.__getitem__ if found is _passed_file else found


def _address(data: memoryview) -> int:
    return np.frombuffer(data, np.uint8).ctypes.data


class Packed:
    """A value that is ready to be written as `size` bytes. The `files` within it must be passed on beside those.

    The bytes are the number of parts, the start and size of each, and the parts: a pickle, then each record batch as an
    Arrow IPC stream and each large array as it is. `unpacked` copies none of those.
    """

    def __init__(self, value: Any) -> None:
        self.files: list[SharedFile] = []
        self._parts: list[Any] = []
        _Pickler(pickled := io.BytesIO(), self._parts, self.files).dump(value)
        self._parts.insert(0, memoryview(pickled.getvalue()))
        self._sizes = [
            len(part) if isinstance(part, memoryview) else _write_batch(part, pa.MockOutputStream())
            for part in self._parts
        ]
        self._left: dict[int, int] = {}  # the address of each part that stays where it is, by its number
        self.size = aligned(8 + 16 * len(self._sizes)) + sum(map(aligned, self._sizes))

    def leave_in(self, memory: memoryview) -> list[memoryview]:
        """Refer to the arrays that lie in `memory`, and do not write them. Returns those.

        What `write` and `unpacked` get must then reach on to the end of `memory`.
        """
        start = _address(memory)
        for number, part in enumerate(self._parts):
            if number and isinstance(part, memoryview) and start <= (at := _address(part)) < start + len(memory):
                self._left[number] = at
                self.size -= aligned(len(part))
        return [self._parts[number] for number in self._left]

    def write(self, out: memoryview) -> None:
        numbers, start = [len(self._parts)], aligned(8 + 16 * len(self._parts))
        for number, (part, size) in enumerate(zip(self._parts, self._sizes)):
            if number in self._left:
                numbers += self._left[number] - _address(out), size
                continue
            if isinstance(part, memoryview):
                np.frombuffer(out, np.uint8, size, start)[:] = part  # NumPy drops the GIL
            else:
                _write_batch(part, pa.FixedSizeBufferWriter(pa.py_buffer(out[start : start + size])))
            numbers += start, size
            start += aligned(size)
        np.frombuffer(out, np.uint64, len(numbers))[:] = numbers


def _parts_of(data: memoryview) -> list[memoryview]:
    (count,) = data[:8].cast("Q")
    numbers = data[8 : 8 + 16 * count].cast("Q").tolist()
    return [data[start : start + size] for start, size in zip(numbers[::2], numbers[1::2])]


def unpacked(data: memoryview, files: Sequence[SharedFile] = ()) -> Any:
    """The value that a `Packed` wrote. Its arrays are read-only views of `data`."""
    pickled, *parts = _parts_of(data.toreadonly())
    unpickler = _Unpickler(io.BytesIO(pickled), buffers=parts)
    unpickler.files = files
    return unpickler.load()
