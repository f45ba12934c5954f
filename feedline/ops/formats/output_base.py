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

TYPE_OF_ENDING = {
    ".mindrecord": "mindrecord",
    ".parquet": "parquet",
    ".tfrecord": "tfrecord",
    ".tfrecords": "tfrecord",
}


def split_ending(name: str) -> tuple[str, str]:
    """A file's stem, and the ending that stays behind its number."""
    return os.path.splitext(name)


class Totals(NamedTuple):
    """What is known of the rows up to a file's end, or for an output that `needs_all_rows`, of all of them."""

    form: dict[str, Any]
    names: list[str]  # of all the files; only for an output that `needs_all_rows`
    largest_row: int
    nbytes: int
    first_row: int = 0  # the number of the file's first row among all rows


class Output:
    """A format's writer. Implement `form`, `encoder` and `write`.

    Workers encode rows in any order and stage them as Arrow batches. Then `write` makes each file from its rows.
    """

    beside: tuple[str, ...] = ()  # the endings of the files that go with each
    needs_all_rows = False  # whether no file can be written before the last row is encoded

    def for_name(self, name: str) -> "Output":
        """The output for a file of this name, whose ending may ask for compression."""
        return self

    def names(self, name: str, count: int) -> list[str]:
        """The names of `count` files: "a.parquet" for one, and "a-00000-of-00002.parquet" and so on for two."""
        stem, ending = split_ending(name)
        return [name] if count == 1 else [f"{stem}-{number:05}-of-{count:05}{ending}" for number in range(count)]

    def is_earlier(self, name: str, other: str) -> bool:
        """Whether a file comes from a save under the same name, with any number of files."""
        stem, ending = map(re.escape, split_ending(name))
        return bool(re.fullmatch(rf"{stem}(-\d{{5,}}-of-\d{{5,}})?{ending}", other))

    def form(self, name: str, value: np.ndarray) -> Any:
        """What must be the same for a column's value in every row, as a JSON value."""
        raise NotImplementedError

    def merged(self, form: Any, other: Any) -> Any:
        """The form that covers two different ones of a column. Raises `ValueError` if there is none."""
        raise ValueError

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
