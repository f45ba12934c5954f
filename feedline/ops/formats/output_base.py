"""What a format implements so that `save` can write it. `import feedline` loads this, so it must not load pyarrow."""

import contextlib
import functools
import json
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

import numpy as np

from feedline.blocks import columns, values
from feedline.blocks.columns import Column
from feedline.blocks.ragged import Ragged
from feedline.storage import compression

if TYPE_CHECKING:
    import pyarrow as pa

Batches: TypeAlias = Iterator["pa.RecordBatch"]

TYPE_OF_ENDING = {
    ".mindrecord": "mindrecord",
    ".parquet": "parquet",
    ".tfrecord": "tfrecord",
    ".tfrecords": "tfrecord",
    ".tgz": "tar",
} | {
    ending + packed: kind
    for ending, kind in ((".jsonl", "jsonl"), (".ndjson", "jsonl"), (".tar", "tar"))
    for packed in ("", *compression.ENDINGS)
}
_OTHER_CODECS = (".br", ".lz4", ".lzma", ".snappy", ".zip", ".7z")


def split_ending(name: str) -> tuple[str, str]:
    """A file's stem, and the ending that stays behind its number, such as ".parquet" or ".tar.gz"."""
    stem, ending = os.path.splitext(name)
    shorter, inner = os.path.splitext(stem)
    is_double = ending.lower() in compression.ENDINGS and inner.lower() in (".json", ".jsonl", ".ndjson", ".tar")
    return (shorter, inner + ending) if is_double else (stem, ending)


class Totals(NamedTuple):
    """What is known of the rows up to a file's end, or for an output that `needs_all_rows`, of all of them."""

    form: dict[str, Any]
    names: list[str]  # of all the files; only for an output that `needs_all_rows`
    largest_row: int
    nbytes: int
    first_row: int = 0  # the number of the file's first row among all rows


class Encoded(NamedTuple):
    """A block's rows as they are staged. Each row's size and form depend on that row alone."""

    arrays: list["pa.Array"]
    sizes: np.ndarray  # about how many bytes each row takes
    forms: list[str]  # for each row, a JSON object that says what each column holds


class Output:
    """A format's writer. Implement `encode` and `write`.

    Workers encode blocks in any order and stage them as Arrow batches. Then `write` makes each file from its rows.
    """

    beside: tuple[str, ...] = ()  # the endings of the files that go with each
    drops_gil = False  # whether threads write files side by side, so that one machine needs no processes for that
    needs_all_rows = False  # whether no file can be written before the last row is encoded
    rewrites = False  # whether a file must be written again if later rows widen the form, so that all have one schema

    def for_name(self, name: str) -> "Output":
        """The output for a file of this name, whose ending may ask for compression."""
        return self

    def names(self, name: str, count: int, always_numbered: bool) -> list[str]:
        """The names of `count` files: "a.parquet" for one, and "a-00000-of-00002.parquet" and so on for two."""
        stem, ending = split_ending(name)
        numbered = [f"{stem}-{number:05}-of-{count:05}{ending}" for number in range(count)]
        return numbered if count > 1 or always_numbered else [name]

    def is_earlier(self, name: str, other: str) -> bool:
        """Whether a file comes from a save under the same name, with any number of files."""
        stem, ending = map(re.escape, split_ending(name))
        return bool(re.fullmatch(rf"{stem}(-\d{{5,}}-of-\d{{5,}})?{ending}", other))

    def encode(self, block: dict[str, Column]) -> Encoded:
        """Encode one or more rows. A `ValueError` says why one of them cannot be stored."""
        raise NotImplementedError

    def merged(self, form: Any, other: Any) -> Any:
        """The form that covers two different ones of a column. Raises `ValueError` if there is none."""
        raise ValueError

    def write(self, path: str, number: int, batches: Batches, totals: Totals) -> None:
        """Write a local file. The batches have the `Encoded.arrays` and then each row's size."""
        raise NotImplementedError

    def rewrite(self, path: str, earlier: "pa.NativeFile", totals: Totals) -> None:
        """Write a local file with the rows of one that `write` made, in a wider form."""
        raise NotImplementedError


class CompressedOutput(Output):
    """A format whose files are compressed as a whole, if their name asks for it."""

    def __init__(self, codec: str = "") -> None:
        self.codec = codec

    def for_name(self, name: str) -> Output:
        if (ending := os.path.splitext(name)[1].lower()) in _OTHER_CODECS:
            raise ValueError(
                f"save: {name} would not be {ending[1:]}. End it in .gz, .zst, .bz2 or .xz to compress it."
            )
        return type(self)("GZIP" if ending == ".tgz" else compression.ENDINGS.get(ending, ""))


class RecordOutput(Output):
    """A format that takes only arrays, and stores each row as a few runs of bytes. Implement `form` and `records`."""

    def form(self, name: str, column: Ragged) -> Any:
        """What must be the same for a column in every row, as a JSON value. None if it is not, among these rows."""
        raise NotImplementedError

    def records(self, block: dict[str, Ragged], form: dict[str, Any]) -> Iterable[Sequence[bytes]]:
        raise NotImplementedError

    def _forms_and_records(self, block: dict[str, Column]) -> tuple[list[str], list[Sequence[bytes]]]:
        """Rows that differ in type or form are taken one by one."""
        count, whole = len(next(iter(block.values()))), {}
        for name, column in block.items():
            with in_column(name):
                if (ragged := Ragged.of(column)) is None and count == 1:
                    found = values.describe(columns.row(column, 0))
                    raise ValueError(f'{found}. This format takes only numbers and text. Pass file_type="parquet"')
                if ragged is not None and ragged.empty_kinds <= {ragged.kind}:
                    whole[name] = ragged
                    if ragged.kind == "string":
                        "".join(ragged.elements.tolist()).encode()  # a lone surrogate fails here, with its column
        form = {name: self.form(name, column) for name, column in whole.items()}
        if len(form) == len(block) and None not in form.values():
            return [json.dumps(form)] * count, list(self.records(whole, form))
        rows = [self._forms_and_records(one_row(block, index)) for index in range(count)]
        return [forms[0] for forms, _ in rows], [records[0] for _, records in rows]

    def encode(self, block: dict[str, Column]) -> Encoded:
        import pyarrow as pa

        forms, records = self._forms_and_records(block)
        runs = list(zip(*records))
        sizes = np.sum([np.fromiter(map(len, run), np.int64) for run in runs], axis=0)
        return Encoded([pa.array(run, pa.large_binary()) for run in runs], sizes, forms)


def one_row(block: dict[str, Column], index: int) -> dict[str, Column]:
    return {name: column[index : index + 1] for name, column in block.items()}


def bytes_of(array: "pa.Array") -> "pa.Buffer":
    """The values of a `large_string` or `large_binary` array, one after the other, without a copy."""
    _, offsets, data = array.buffers()
    ends = np.frombuffer(offsets, np.int64, len(array) + 1, 8 * array.offset)
    return data[ends[0] : ends[-1]]


def row_forms(by_column: dict[str, list[str]], count: int) -> list[str]:
    """`Encoded.forms` from each column's forms as JSON: one for each row, or one for all."""
    keys = list(map(json.dumps, by_column))

    @functools.cache
    def joined(*forms: str) -> str:
        return "{" + ", ".join(f"{key}: {form}" for key, form in zip(keys, forms)) + "}"

    if all(len(forms) == 1 for forms in by_column.values()):
        return list(map(joined, *by_column.values())) * count
    return list(map(joined, *(forms * (count // len(forms)) for forms in by_column.values())))


@contextlib.contextmanager
def in_column(name: str) -> Iterator[None]:
    """Completes a `ValueError` that says what a value is, such as "a set, which JSON cannot store"."""
    try:
        yield
    except RecursionError:
        raise ValueError(f'the column "{name}" holds a value that is nested too deeply.') from None
    except UnicodeEncodeError:
        raise ValueError(f'the column "{name}" holds a lone surrogate, which UTF-8 cannot store.') from None
    except ValueError as error:
        raise ValueError(f'the column "{name}" holds {error}.') from None
