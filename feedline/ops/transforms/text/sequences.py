"""Transforms of a sequence of tokens or ids."""

from typing import Annotated, Any, ClassVar

import numpy as np

from feedline.blocks import columns, values
from feedline.blocks.columns import Column
from feedline.common.checks import NOT_EMPTY, Positive, Rule, at_least
from feedline.ops.transform import op
from feedline.ops.transforms.general.columnar import Columnar, tidy
from feedline.ops.transforms.text.common import require_strings, string_vector


def _is_pad(pad: Any) -> bool:
    return list(map(type, pad)) == [str, int] and pad[1] >= 0


_Pad = Annotated[tuple[Any, ...] | list[Any], Rule(_is_pad, "be a (token, width) pair")]


def _sequences(column: Column, *ranks: int) -> list[np.ndarray]:
    rows = columns.rows(column)
    for row in rows:
        if row.ndim not in ranks:
            advice = " Tokenize it first." if values.is_text(row) and not row.ndim else ""
            wanted = " or ".join(map(str, ranks))
            raise ValueError(f"expected a sequence of rank {wanted}, got {values.describe(row)}.{advice}")
    return rows


@op
class Truncate(Columnar):
    """Keep at most the first `max_seq_len` items of a sequence, or of each row of a matrix.

    >>> Truncate(2)(["a", "b", "c"]).tolist()
    ['a', 'b']
    """

    max_seq_len: Positive

    sample = "tokens"
    example: ClassVar[dict[str, Any]] = {"max_seq_len": 3}

    def compute(self, column: Column) -> Column:
        return [row[..., : self.max_seq_len] for row in _sequences(column, 1, 2)]


@op
class TruncateSequencePair(Columnar):
    """Shorten the longer of two sequences, or on a tie the second, until together they fit in `max_length`.

    >>> [part.tolist() for part in TruncateSequencePair(3)([1, 2, 3], [4, 5])]
    [[1, 2], [4]]
    """

    max_length: Annotated[int, at_least(0, RuntimeError)]

    reads = 2
    sample = "pair"
    example: ClassVar[dict[str, Any]] = {"max_length": 7}

    def compute(self, firsts: Column, seconds: Column) -> tuple[Column, Column]:
        made: tuple[list[np.ndarray], list[np.ndarray]] = [], []
        for first, second in zip(_sequences(firsts, 1), _sequences(seconds, 1)):
            kept = min(len(second), max(self.max_length // 2, self.max_length - len(first)))
            made[0].append(tidy(first[: self.max_length - kept], first))
            made[1].append(tidy(second[:kept], second))
        return made


@op
class AddToken(Columnar):
    """Put `token` at the beginning or the end of a sequence of strings, or of each row of a matrix of them.

    >>> AddToken("[SEP]", begin=False)(["hi"]).tolist()
    ['hi', '[SEP]']
    """

    token: str
    begin: bool = True

    sample = "tokens"
    example: ClassVar[dict[str, Any]] = {"token": "[CLS]"}

    def compute(self, column: Column) -> Column:
        token, made = string_vector([self.token]), []
        for row in _sequences(column, 1, 2):
            require_strings(row)
            extra = token if row.ndim == 1 else np.broadcast_to(token, (len(row), 1))
            made.append(tidy(np.concatenate((extra, row) if self.begin else (row, extra), -1), token))
        return made


@op
class SlidingWindow(Columnar):
    """Turn a sequence into a matrix of all its runs of `width` items. A shorter one gives a matrix of no rows.

    >>> SlidingWindow(2)([1, 2, 3]).tolist()
    [[1, 2], [2, 3]]
    """

    width: Positive
    axis: Annotated[int, Rule(lambda axis: axis in (0, -1), "be 0 or -1", RuntimeError)] = 0

    sample = "tokens"
    example: ClassVar[dict[str, Any]] = {"width": 2}

    def compute(self, column: Column) -> Column:
        return [
            np.lib.stride_tricks.sliding_window_view(row, self.width).copy()
            if len(row) >= self.width
            else tidy(np.empty((0, self.width), row.dtype), row)
            for row in _sequences(column, 1)
        ]


@op
class Ngram(Columnar):
    """Join each run of `n` tokens with `separator`, for each `n` in turn. Too few tokens give one "".

    A pad is a token and how many of it, at most n - 1, to put on that side first.

    >>> Ngram([1, 2], left_pad=("<s>", 1))(["to", "be"]).tolist()
    ['to', 'be', '<s> to', 'to be']
    """

    n: Positive | Annotated[list[Positive], NOT_EMPTY]
    left_pad: _Pad = ("", 0)
    right_pad: _Pad = ("", 0)
    separator: str = " "

    sample = "tokens"
    cost = 1e-5
    example: ClassVar[dict[str, Any]] = {"n": [2, 3], "right_pad": ("_", 1)}

    def validate(self) -> None:
        self.left_pad, self.right_pad = tuple(self.left_pad), tuple(self.right_pad)

    def _grams(self, tokens: list[str], n: int) -> list[str]:
        left, right = ([token] * min(width, n - 1) for token, width in (self.left_pad, self.right_pad))
        padded = left + tokens + right
        return [self.separator.join(padded[i : i + n]) for i in range(len(padded) - n + 1)] or [""]

    def compute(self, column: Column) -> Column:
        sizes, made = [self.n] if isinstance(self.n, int) else self.n, []
        for row in _sequences(column, 1):
            require_strings(row)
            made.append(string_vector([gram for n in sizes for gram in self._grams(row.tolist(), n)]))
        return made
