"""The two ops behind `save`.

`Encode` stores each block as a part under a new random name, and says for each row where it went. So a block that is
computed twice does no harm, and only the consumer knows the order. `Assemble` then writes each file from its run of
rows, so the files do not depend on where blocks ended.
"""

import json
import os
import secrets
import tempfile
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from feedline.blocks import values
from feedline.blocks.runs import ends_of
from feedline.ops.base import RunsIn, Source
from feedline.ops.formats.output_base import Output, Totals
from feedline.ops.formats.parts import Parts
from feedline.storage.paths import Location, local_paths
from feedline.storage.staging import deliver
from feedline.storage.stores import stays_in_process

_BYTES_PER_SECOND = 3e8


class Ledger:
    """The order of the encoded rows, as runs: a part, its first row and the number of rows."""

    def __init__(self, output: Output) -> None:
        self.output = output
        self.runs: list[np.ndarray] = []
        self.form: dict[str, Any] = {}
        self.rows = self.largest_row = self.nbytes = 0

    def add(self, places: np.ndarray, forms: np.ndarray) -> None:
        for index in np.flatnonzero(np.concatenate([[True], forms[1:] != forms[:-1]])).tolist():
            form = json.loads(forms[index])
            self.form = self.form or form
            for name, before in self.form.items():
                try:
                    self.form[name] = before if before == form[name] else self.output.merged(before, form[name])
                except ValueError:
                    raise RuntimeError(
                        f'save: the column "{name}" is {before} in row 0, and {form[name]} in row '
                        f"{self.rows + index}. Give the rows one type and shape first."
                    ) from None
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
        self.totals = Totals(ledger.form, names, ledger.largest_row, ledger.nbytes)
        self.cost = ledger.nbytes / len(names) / _BYTES_PER_SECOND

    def __len__(self) -> int:
        return len(self.totals.names)

    def columns(self) -> list[str]:
        return ["name"]

    def paths(self) -> list[str]:
        return local_paths([self.folder])

    def origin(self, record: int) -> str:
        return self.totals.names[record]

    def _batches(self, start: int, stop: int) -> Iterator[pa.RecordBatch]:
        run, held = int(np.searchsorted(self.ends, start, "right")) - 1, None
        while start < stop:
            (part, first, _), (begin, end) = self.runs[run].tolist(), self.ends[run : run + 2].tolist()
            if held != part:
                held, batch = part, Parts(self.folder)._read(part)
            yield batch.slice(first + start - begin, min(end, stop) - start)
            start, run = end, run + 1

    def read_row(self, record: int) -> Sequence[Any]:
        start, stop = (-(-int(self.ends[-1]) * number // len(self)) for number in (record, record + 1))
        name = secrets.token_hex(8)
        with tempfile.TemporaryDirectory(dir=None if self.folder.store else self.folder.path) as scratch:
            self.output.write(
                path := os.path.join(scratch, name),
                record,
                self._batches(start, stop),
                self.totals._replace(first_row=start),
            )
            for ending in ("", *self.output.beside):
                deliver(path + ending, self.folder / (name + ending))
        return [values.text(name)]
