"""The op that gives each file of a list to a `FileReader`."""

import contextlib
from collections.abc import Sequence
from typing import Any, Self

import numpy as np

from feedline.blocks import values
from feedline.blocks.block import Block
from feedline.blocks.keys import Rng
from feedline.common.checks import Names, as_names, check
from feedline.common.errors import OpError
from feedline.ops.base import Source
from feedline.ops.context import Context
from feedline.ops.extensions import FileReader, is_bundled
from feedline.ops.maps import require_columns, require_distinct
from feedline.ops.per_file.lists import Entry, FileList
from feedline.ops.snapshot import Watch
from feedline.storage import concurrently

_AHEAD = 32  # the files in a store whose first bytes are fetched at once


class PerFile(Source):
    """With 3 rows per file, record 7 is part 1 of file 2. The columns are the reader's, the list's and "path"."""

    drops_gil = True

    def __init__(
        self, name: str, files: FileList, reader: FileReader, wanted: Sequence[str] | None, with_path: bool
    ) -> None:
        self.name, self.list, self.declared, self.wanted, self.with_path = name, files, reader, wanted, with_path
        self.made = as_names(check(name, "the result of columns()", reader.columns(), Names))
        self.parts, self.cost = reader.rows_per_file, reader.cost
        self.third_party, self.watch = not is_bundled(type(reader)), Watch(files=False)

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
        if column not in self.list.columns():
            raise ValueError(f'PKSampler needs the column "{column}", and the files come with {self.list.columns()}.')
        found = [self.list.row(number, [column])[column].item() for number in range(len(self.list))]
        return np.repeat(found, self.parts)

    def _fetched(self, number: int) -> Entry | None:
        """A file in a store, with its first bytes in its buffer. None leaves the failure to the row's own turn."""
        with contextlib.suppress(OSError, ValueError):
            entry = self.list.open(number, self.others)
            entry.file.read(1)
            entry.file.seek(0)
            return entry
        return None

    def read(self, block: Block, records: np.ndarray, context: Context) -> Block:
        numbers, parts = (array.tolist() for array in np.divmod(records, self.parts))
        ahead: dict[int, Entry | None] = {}

        def one_row(index: int, rng: Rng) -> list[Any]:
            if self.list.remote and index not in ahead:
                ahead.update(enumerate(concurrently(self._fetched, numbers[index : index + _AHEAD]), index))
            name, file, row = ahead.pop(index, None) or self.list.open(numbers[index], self.others)
            with file:
                made = self.declared.read(file, parts[index], values.shown(row), rng)
            if len(made := made if isinstance(made, tuple) else (made,)) != len(self.made):
                raise ValueError(f"read() gave {len(made)} values for the columns {self.made}.")
            return [*map(values.as_value, made), *row.values(), *[values.text(name)] * self.with_path]

        rows, block = context.each_row(self.name, block, one_row, user_code=self.third_party)
        return block.with_columns(dict(zip(self.columns(), map(list, zip(*rows)))))
