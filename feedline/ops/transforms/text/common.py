"""What text transforms share."""

import functools
import importlib
import itertools
import os
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from feedline.blocks import columns, values
from feedline.blocks.columns import Column
from feedline.common.checks import PathLike
from feedline.ops.transforms.general.columnar import Columnar

MOST_WORDS = 1 << 18  # that a tokenizer remembers in each process


def library(name: str) -> Any:
    """A package of the `text` extra."""
    try:
        return importlib.import_module(name)
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError(f"This needs the package {name}: pip install 'feedline[text]'.") from error


def read_lines(owner: str, path: PathLike, error: type[Exception] = RuntimeError) -> Iterator[str]:
    """The lines of a UTF-8 file, without their ends."""
    try:
        with open(path, encoding="utf-8-sig") as file:
            for line in file:
                yield line.removesuffix("\n")
    except (OSError, UnicodeDecodeError) as failure:
        raise error(f"{owner}: cannot read {os.fspath(path)} as UTF-8 text: {failure}") from None


class Lazy:
    """Leaves its cached properties behind when it is pickled. A worker makes its own."""

    def __getstate__(self) -> dict[str, Any]:
        return {
            name: value
            for name, value in vars(self).items()
            if not isinstance(getattr(type(self), name, None), functools.cached_property)
        }


class Memo(dict[Any, Any]):
    """The results of a function of a word. Most of any text is a few words again and again."""

    def __init__(self, function: Callable[[str], Any]) -> None:
        self.function = function

    def __missing__(self, word: str) -> Any:
        result = self.function(word)
        if len(word) <= 32:  # a longer one is unlikely to come again
            if len(self) >= MOST_WORDS:
                self.clear()
            self[word] = result
        return result


def require_strings(value: np.ndarray) -> None:
    if value.size and not isinstance(value.flat[0], str):
        advice = " Decode it with text.to_str." if values.is_text(value) else ""
        raise ValueError(f"expected strings, got {values.describe(value)}.{advice}")


def texts(column: Column) -> list[str]:
    """The one string of each row."""
    found = column.tolist() if isinstance(column, np.ndarray) else [value.tolist() for value in column]
    if not all(map(isinstance, found, itertools.repeat(str))):
        odd = next(row for row, item in zip(columns.rows(column), found) if not isinstance(item, str))
        require_strings(odd)
        raise ValueError(f"expected one string per row, got {values.describe(odd)}.")
    return found


def string_vector(strings: Sequence[str]) -> np.ndarray:
    return np.fromiter(strings, object, len(strings)) if strings else np.empty(0, "U1")


def cut(flat: np.ndarray, lengths: Sequence[int]) -> list[np.ndarray]:
    """Consecutive parts of an array."""
    return [flat[start:end] for start, end in itertools.pairwise(itertools.accumulate(lengths, initial=0))]


def spread(flat: np.ndarray | int, used: np.ndarray, blank: np.ndarray | np.generic) -> np.ndarray:
    """A matrix of `blank`, of its dtype, with `flat` in the `used` places."""
    made = np.full(used.shape, blank)
    made[used] = flat
    return made


class PerString(Lazy, Columnar):
    """A transform of each string of a value of any shape."""

    sample = "tokens"
    cost = 1e-5

    def convert(self, strings: list[str]) -> np.ndarray:
        """An array whose first axis has an entry for each string."""
        raise NotImplementedError

    def compute(self, column: Column) -> Column:
        items = [column] if isinstance(column, np.ndarray) else column
        strings: list[str] = []
        for item in items:
            require_strings(item)
            strings += item.ravel().tolist()
        flat = self.convert(strings)
        made = cut(flat, [item.size for item in items])
        for index, item in enumerate(items):
            if item.ndim != 1 or not item.size:
                part = made[index].reshape(item.shape + flat.shape[1:])
                made[index] = part.astype("U1") if part.dtype == object and not part.size else part
        return made[0] if isinstance(column, np.ndarray) else made
