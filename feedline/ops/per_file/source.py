"""The op that gives each file of a list to a `FileReader`."""

import contextlib
import functools
from collections.abc import Sequence
from typing import Any, Self

import numpy as np

from feedline.blocks import columns, values
from feedline.blocks.block import Block
from feedline.blocks.keys import Rng
from feedline.common.checks import Names, as_names, check
from feedline.common.errors import OpError
from feedline.ops.base import RunsIn, Source
from feedline.ops.context import Context
from feedline.ops.extensions import FileReader, is_bundled, is_final
from feedline.ops.maps import require_columns, require_distinct
from feedline.ops.per_file.lists import Entry, FileList
from feedline.ops.snapshot import Watch
from feedline.storage import concurrently, stays_in_process

_AHEAD = 32  # the files in a store whose first bytes are fetched at once


class PerFile(Source):
    """With 3 rows per file, record 7 is part 1 of file 2. The columns are the reader's, the list's and "path"."""

    name = "PerFileDataset"  # as a pipeline file has it, and so as a state must; messages show `called`
    drops_gil = True

    def __init__(
        self, called: str, files: FileList, reader: FileReader, wanted: Sequence[str] | None, with_path: bool
    ) -> None:
        self.called, self.list, self.declared, self.wanted, self.with_path = called, files, reader, wanted, with_path
        self.made = as_names(check(called, "the result of columns()", reader.columns(), Names))
        self.parts, self.cost = reader.rows_per_file, reader.cost
        self.third_party, self.watch = not is_bundled(type(reader)), Watch(files=False)
        self.runs_in = RunsIn.TRAINER if stays_in_process(files.store) else RunsIn.ANY

    @property
    def title(self) -> str:
        return self.called + super().title.removeprefix(self.name)

    def describe(self) -> str:
        return self.called

    def prepare(self) -> None:
        try:
            self.list.load()
        except (OSError, ValueError) as error:
            raise OpError(f"{self.title}: {error}") from None

    def resolved(self, inputs: Sequence[list[str]]) -> Self:
        require_columns(self, self.others, self.list.columns())
        require_distinct(self, self.columns())
        return super().resolved(inputs)

    @property
    def others(self) -> Sequence[str]:
        return self.list.columns() if self.wanted is None else self.wanted

    def __len__(self) -> int:
        return len(self.list) * self.parts

    def columns(self) -> list[str]:
        return [*self.made, *self.others, *["path"] * self.with_path]

    def identity(self) -> Any:
        return self.list.identity(), type(self.declared).__name__, self.declared._fingerprint(), self.columns()

    def functions(self) -> list[Any]:
        return [self.declared] if self.third_party else []

    def origin(self, record: int) -> str:
        return self.list.origin(record // self.parts)

    def stamp(self, record: int) -> int:
        return self.list.stamp(record // self.parts)

    def paths(self) -> list[str]:
        return self.list.paths()

    def labels(self, column: str) -> np.ndarray:
        return np.repeat(self.list.classes_of_rows(column), self.parts)

    def _fetched(self, names: Sequence[str], number: int) -> Entry | None:
        """A file in a store, with its first bytes in its buffer. None leaves the failure to the row's own turn."""
        with contextlib.suppress(OSError, ValueError):
            entry = self.list.open(number, names)
            entry.file.read(1)
            entry.file.seek(0)
            return entry
        return None

    def read(self, block: Block, records: np.ndarray, context: Context) -> Block:
        numbers, parts = (array.tolist() for array in np.divmod(records, self.parts))
        ahead: dict[int, Entry | None] = {}
        known = context.whole(self.called, block, lambda: self.list.rows(records // self.parts, self.others))
        unknown = self.others if known is None else ()
        fetched = functools.partial(self._fetched, unknown)

        def one_row(index: int, rng: Rng) -> list[Any]:
            if self.list.store and index not in ahead:
                ahead.update(enumerate(concurrently(fetched, numbers[index : index + _AHEAD]), index))
            name, file, row = ahead.pop(index, None) or self.list.open(numbers[index], unknown)
            row |= {other: columns.row(column, index) for other, column in zip(self.others, known or ())}
            with file:
                made = self.declared.read(file, parts[index], values.shown(row), rng)
            if len(made := made if isinstance(made, tuple) else (made,)) != len(self.made):
                raise ValueError(f"read() gave {len(made)} values for the columns {self.made}.")
            made = [one if is_final(self.declared, one) else values.as_value(one) for one in made]
            return [*made, *row.values(), *[values.text(name)] * self.with_path]

        rows, block = context.each_row(self.called, block, one_row, user_code=self.third_party)
        return block.with_columns(dict(zip(self.columns(), map(list, zip(*rows)))))
