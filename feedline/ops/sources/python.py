"""A user's Python object as a source of rows."""

import os
import pickle
import tempfile
import threading
import uuid
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence, Sized
from typing import Any, Self

import numpy as np

from feedline.blocks import values
from feedline.blocks.block import Block
from feedline.blocks.keys import Rng
from feedline.native._order import tags
from feedline.ops.base import Cursor, Op, RunsIn, Source, Stream
from feedline.ops.context import Context, Finished
from feedline.ops.positions import Checkpoint, Lap
from feedline.ops.snapshot import Watch
from feedline.ops.transform import function_name
from feedline.ops.user_objects import pass_epoch_to

_END: Any = object()


class RowReader:
    """Turns what a source gives into one value per column."""

    convert = staticmethod(values.as_value)

    def __init__(self, names: Sequence[str], kinds: Sequence[str | None] | None) -> None:
        self.names, self.kinds = list(names), kinds

    def __call__(self, item: Any) -> list[Any]:
        names = self.names
        if not isinstance(item, tuple | list):
            by_name = len(names) > 1 and isinstance(item, Mapping)
            if by_name and (missing := [name for name in names if name not in item]):
                raise ValueError(f"the source gave a dict with the keys {list(item)}, which lacks {missing}.")
            item = [item[name] for name in names] if by_name else (item,)
        if len(item) != len(names):
            raise ValueError(f"the source gave {len(item)} values for the columns {names}.")
        row = list(map(self.convert, item))
        for name, kind, value in zip(names, self.kinds or (), row, strict=False):
            if kind and values.kind(value) != kind:
                raise TypeError(f'column "{name}" is declared as {kind}, but the source gave {values.kind(value)}.')
        return row


class _PythonSource(Op):
    """What the two ways of reading a user's object share."""

    name = "GeneratorDataset"
    user_code = True

    def __init__(self, source: Any, reader: RowReader) -> None:
        self.source, self.reader = source, reader
        self.watch = None if isinstance(source, Recording) else Watch(files=True)

    def describe(self) -> str:
        return f"{self.name}({function_name(self.source)})"

    def functions(self) -> list[Any]:
        return [self.source]

    def set_epoch(self, epoch: int) -> None:
        pass_epoch_to(self.source, epoch)


class Indexed(_PythonSource, Source):
    """An object with `__getitem__` and `__len__`."""

    length = 0  # as it was when the pipeline was planned

    def __init__(self, source: Any, reader: RowReader, processes: bool) -> None:
        super().__init__(source, reader)
        self.runs_in = RunsIn.WORKER if processes else RunsIn.TRAINER

    def identity(self) -> Any:
        return function_name(self.source), self.reader.names, len(self)

    def resolved(self, inputs: Sequence[list[str]]) -> Self:
        return super().resolved(inputs).replace(length=len(self.source))

    def is_outdated(self) -> bool:
        return len(self.source) != self.length or super().is_outdated()

    def __len__(self) -> int:
        return self.length

    def columns(self) -> list[str]:
        return self.reader.names

    def read_row(self, record: int) -> Sequence[Any]:
        return self.reader(self.source[record])


class Recording:
    """Lets an iterator be read many times. Its items go to a nameless temporary file as they are first read."""

    def __init__(self, iterator: Iterator[Any]) -> None:
        self.__name__ = function_name(iterator)
        self.token = uuid.uuid4().hex
        self._iterator, self._lock = iterator, threading.Lock()
        self._file = tempfile.SpooledTemporaryFile(8 << 20)  # noqa: SIM115 - it lives as long as the dataset
        self._end = 0
        self._unpicklable: list[Any] = []
        self._failure: Exception | None = None

    def __del__(self) -> None:
        self._file.close()

    def __iter__(self) -> Iterator[Any]:
        offset = 0
        while True:
            with self._lock:
                if offset == self._end and not self._record():
                    return
                self._file.seek(offset)
                pickled, item = pickle.load(self._file)
                offset = self._file.tell()
            yield item if pickled else self._unpicklable[item]

    def _record(self) -> bool:
        if self._failure is not None:  # a generator that raised would otherwise seem to have ended
            raise self._failure
        try:
            item = next(self._iterator, _END)
        except Exception as error:
            self._failure = error
            raise
        if item is _END:
            return False
        try:
            data = pickle.dumps((True, item), pickle.HIGHEST_PROTOCOL)
        except (pickle.PickleError, TypeError, AttributeError):
            data = pickle.dumps((False, len(self._unpicklable)))
            self._unpicklable.append(item)
        self._file.seek(self._end)
        self._end += self._file.write(data)
        return True


class Iterated(_PythonSource, Stream):
    """An iterable, or a callable that returns one. It cannot seek, so resuming reads it again and discards."""

    runs_in = RunsIn.TRAINER

    def identity(self) -> Any:
        return function_name(self.source), self.reader.names

    def cache_scope(self) -> Any:
        """An iterator cannot be hashed, so it shares no rows. And many iterables ask which rank they are on."""
        if isinstance(self.source, Recording):
            return self.source.token
        return [os.environ.get(name) for name in ("RANK", "WORLD_SIZE", "RANK_ID", "RANK_SIZE")]

    def output_columns(self, inputs: Sequence[list[str]]) -> list[str]:
        return self.reader.names

    def for_counting(self) -> Op:
        return Indexed(self.source, self.reader, False).resolved(()) if isinstance(self.source, Sized) else self

    def open(self, lap: Lap, position: int, extra: Checkpoint) -> Cursor:
        return _Items(self, position, extra)


class _Items(Cursor):
    """Under `checks_replay`, its checkpoint has a checksum of the rows so far."""

    def __init__(self, op: Iterated, start: int, expected: int | None) -> None:
        self.op, self.start, self.expected = op, start, expected
        self.checksum: int | None = None
        self.items: Iterator[Any] | None = None
        self.position = 0

    def _next(self) -> Any:
        if self.items is None:
            source = self.op.source
            self.items = iter(source if isinstance(source, Iterable) else source())
        return next(self.items, _END)

    def step(self, block: Block, rows: int, last: bool, context: Context) -> Block:
        checks = context.settings.checks_replay
        convert = self._summed if checks else self.op.reader
        while self.position < self.start and not self.done:
            skipped = self._read(min(self.start - self.position, 4096), context, convert if checks else lambda item: ())
            if skipped.error is not None:
                return Block.empty(skipped.error)
        if checks and self.expected not in (None, self.checksum):
            cause = f"its first {self.start:,} rows are not those of the earlier run."
            return Block.empty(context.fault(ValueError(f'{cause} If that does no harm, pass resume="force".'), None))
        self.expected = None
        return self._read(rows, context, convert)

    def _summed(self, item: Any) -> Sequence[Any]:
        row = self.op.reader(item)
        self.checksum = zlib.crc32(values.checksum(row).to_bytes(4), self.checksum or 0)
        return row

    def _read(self, count: int, context: Context, convert: Callable[[Any], Sequence[Any]]) -> Block:
        failure = None

        def one_row(index: int, rng: Rng) -> Sequence[Any]:
            nonlocal failure
            try:
                item = self._next()
            except Exception as error:  # a failed iterator cannot go on, whatever the error mode
                item, failure = _END, context.fault(error, context.tag, user_code=True)
            if item is _END:
                self.done = True
                raise Finished
            self.position += 1
            return convert(item)

        numbers = np.arange(self.position, self.position + (0 if self.done else count))
        block = Block({}, tags(context.row_key, numbers, numbers, context.node))
        results, block = context.each_row(self.op.name, block, one_row, user_code=True)
        block.error = block.error or failure
        return block.with_columns(dict(zip(self.op.reader.names, map(list, zip(*results)))))

    def checkpoint(self) -> tuple[int, Checkpoint]:
        return self.position, self.checksum
