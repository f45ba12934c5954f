"""The two ops behind `save`.

`Encode` stores each block as a part under a new random name, and says for each row where it went. So a block that is
computed twice does no harm, and only the consumer knows the order. `Assemble` then writes each file from its run of
rows, so the files do not depend on where blocks ended.
"""

import itertools
import json
import os
import secrets
import tempfile
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from feedline.blocks import columns, values
from feedline.blocks.block import Block
from feedline.blocks.runs import ends_of
from feedline.ops.base import Map, RunsIn, Source
from feedline.ops.context import Context
from feedline.ops.formats.output_base import Output, Totals, size_of
from feedline.storage.paths import Location, local_paths
from feedline.storage.staging import deliver, filesystem_of
from feedline.storage.stores import stays_in_process

_BYTES_PER_SECOND = 3e8


class Encode(Map):
    """Gives the columns `place` (the part, the row within it, and its size) and `form` (the columns' types)."""

    name = "save"
    cost = 5e-5
    fallible = False  # a row that cannot be stored is never skipped

    def __init__(self, output: Output, folder: Location) -> None:
        self.output, self.folder = output, folder
        self.runs_in = RunsIn.TRAINER if stays_in_process(folder.store) else RunsIn.ANY

    def output_columns(self, inputs: Sequence[list[str]]) -> list[str]:
        return ["place", "form"]

    def paths(self) -> list[str]:
        return local_paths([self.folder])

    def _form(self, name: str, value: Any) -> Any:
        if not isinstance(value, np.ndarray) or value.dtype.kind not in "biufOUS":
            raise ValueError(f'the column "{name}" holds {values.describe(value)}. Only numbers and text can be saved.')
        return self.output.form(name, value)

    def _store(self, rows: Sequence[Sequence[Any]]) -> np.ndarray:
        part, sizes = secrets.randbits(63), [size_of(row) for row in rows]
        arrays = [*self.output.arrays(rows), pa.array(sizes, pa.int64())]
        batch = pa.RecordBatch.from_arrays(arrays, list(map(str, range(len(arrays)))))
        filesystem, path = filesystem_of(self.folder / str(part))
        with filesystem.open_output_stream(path) as out, pa.ipc.new_stream(out, batch.schema) as writer:
            writer.write_batch(batch)
        return np.stack([np.full(len(rows), part), np.arange(len(rows)), sizes], axis=1)

    def apply(self, block: Block, context: Context) -> Block:
        kept = {name: columns.rows(column) for name, column in block.columns.items() if not name.startswith("_meta-")}
        encoded, forms, last = [], [], None
        context.step = self.name
        with context.meter.span(context.node, self.name) as span:
            for index, items in enumerate(zip(*kept.values())):
                row = dict(zip(kept, items))
                try:
                    if (form := {name: self._form(name, value) for name, value in row.items()}) != last:
                        last, text, encode = form, json.dumps(form), self.output.encoder(form)
                    encoded.append(encode(row))
                except ValueError as error:
                    return Block.empty(context.fault(error, block.tag(index)))
                forms.append(text)
            runs = itertools.groupby(zip(forms, encoded), lambda pair: pair[0])
            places = np.concatenate([self._store([row for _, row in run]) for _, run in runs])
            span.rows = len(block)
        return block.with_columns({"place": places, "form": values.text(forms)})


class Ledger:
    """The order of the encoded rows, as runs: a part, its first row and the number of rows."""

    def __init__(self) -> None:
        self.runs: list[np.ndarray] = []
        self.form = ""
        self.rows = self.largest_row = self.nbytes = 0

    def add(self, places: np.ndarray, forms: np.ndarray) -> None:
        self.form = self.form or str(forms[0])
        if (differs := forms != self.form).any():
            first, other = json.loads(self.form), json.loads(forms[differs][0])
            name = next(name for name in first if first[name] != other[name])
            raise RuntimeError(
                f'save: the column "{name}" is {first[name]} in row 0, and {other[name]} in row '
                f"{self.rows + differs.argmax()}. Give the rows one type and shape first."
            )
        firsts = np.flatnonzero((np.diff(places[:, :2], axis=0, prepend=-1) != [0, 1]).any(axis=1))
        self.runs.append(np.column_stack([places[firsts, :2], np.diff(firsts, append=len(places))]))
        self.rows += len(places)
        self.largest_row = max(self.largest_row, int(places[:, 2].max()))
        self.nbytes += int(places[:, 2].sum()) + 16 * len(places)


class Assemble(Source):
    """Row k writes file k into the staging folder, and is its name there."""

    name = "save"

    def __init__(self, output: Output, folder: Location, ledger: Ledger, names: list[str]) -> None:
        self.output, self.folder, self.runs = output, folder, np.concatenate(ledger.runs)
        self.runs_in = RunsIn.TRAINER if stays_in_process(folder.store) else RunsIn.ANY
        self.ends = ends_of(self.runs[:, 2])
        self.totals = Totals(json.loads(ledger.form), names, ledger.largest_row, ledger.nbytes)
        self.cost = ledger.nbytes / len(names) / _BYTES_PER_SECOND

    def __len__(self) -> int:
        return len(self.totals.names)

    def columns(self) -> list[str]:
        return ["name"]

    def paths(self) -> list[str]:
        return local_paths([self.folder])

    def origin(self, record: int) -> str:
        return self.totals.names[record]

    def _part(self, part: int) -> pa.RecordBatch:
        filesystem, path = filesystem_of(self.folder / str(part))
        with filesystem.open_input_stream(path) as file:
            return pa.ipc.open_stream(file.read_buffer()).read_next_batch()

    def _batches(self, start: int, stop: int) -> Iterator[pa.RecordBatch]:
        run, held = int(np.searchsorted(self.ends, start, "right")) - 1, None
        while start < stop:
            (part, first, _), (begin, end) = self.runs[run].tolist(), self.ends[run : run + 2].tolist()
            if held != part:
                held, batch = part, self._part(part)
            yield batch.slice(first + start - begin, min(end, stop) - start)
            start, run = end, run + 1

    def read_row(self, record: int) -> Sequence[Any]:
        start, stop = (-(-int(self.ends[-1]) * number // len(self)) for number in (record, record + 1))
        name = secrets.token_hex(8)
        with tempfile.TemporaryDirectory(dir=None if self.folder.store else self.folder.path) as scratch:
            self.output.write(path := os.path.join(scratch, name), record, self._batches(start, stop), self.totals)
            for ending in ("", *self.output.beside):
                deliver(path + ending, self.folder / (name + ending))
        return [values.text(name)]
