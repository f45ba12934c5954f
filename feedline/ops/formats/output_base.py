"""What a format implements so that `save` can write it. `import feedline` loads this, so it must not load pyarrow."""

import os
import re
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

import numpy as np

from feedline.blocks import columns

if TYPE_CHECKING:
    import pyarrow as pa

Row = dict[str, np.ndarray]
Batches: TypeAlias = Iterator["pa.RecordBatch"]


class Totals(NamedTuple):
    """What is known once all rows are encoded."""

    form: dict[str, Any]
    names: list[str]
    largest_row: int
    nbytes: int


class Output:
    """A format's writer. Implement `form`, `encoder` and `write`.

    Workers encode rows in any order and stage them as Arrow batches. Then `write` makes each file from its rows.
    """

    beside: tuple[str, ...] = ()  # the endings of the files that go with each

    def names(self, name: str, count: int) -> list[str]:
        """The names of `count` files: "a.parquet" for one, and "a-00000-of-00002.parquet" and so on for two."""
        stem, ending = os.path.splitext(name)
        return [name] if count == 1 else [f"{stem}-{number:05}-of-{count:05}{ending}" for number in range(count)]

    def is_earlier(self, name: str, other: str) -> bool:
        """Whether a file comes from a save under the same name, with any number of files."""
        stem, ending = map(re.escape, os.path.splitext(name))
        return bool(re.fullmatch(rf"{stem}(-\d{{5}}-of-\d{{5}})?{ending}", other))

    def form(self, name: str, value: np.ndarray) -> Any:
        """What must be the same for a column's value in every row, as a JSON value."""
        raise NotImplementedError

    def encoder(self, form: dict[str, Any]) -> Any:
        """A function that gives a row's stored parts: bytes or arrays."""
        raise NotImplementedError

    def arrays(self, rows: Sequence[Sequence[Any]]) -> list["pa.Array"]:
        """Encoded rows as an Arrow array for each part. By default the parts are bytes."""
        import pyarrow as pa

        return [pa.array(column, pa.large_binary()) for column in zip(*rows)]

    def write(self, path: str, number: int, batches: Batches, totals: Totals) -> None:
        """Write a local file. The batches have the columns of `arrays` and then each row's size."""
        raise NotImplementedError


def size_of(parts: Sequence[Any]) -> int:
    """About how many bytes an encoded row takes. The cuts between Parquet row groups follow from it."""
    return sum(len(part) if isinstance(part, bytes) else columns.nbytes(part) + 8 for part in parts)
