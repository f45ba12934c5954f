"""Whole columns as a user's function sees them.

NumPy's text arrays pad every string to the longest, at 4 bytes a character: a thousand short documents beside one of
10 MB would take 40 GB. So rows of text come in pieces, each of which is padded by little.
"""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from feedline.blocks import columns, values
from feedline.blocks.columns import Column

_SLACK = 1 << 16  # characters of padding that cost less than another call would


def _cuts(text: np.ndarray) -> Iterator[int]:
    """The rows at which a new piece begins, so that none is padded to more than twice its size plus `_SLACK`."""
    lengths = np.fromiter(map(len, text.flat), np.int64, text.size).reshape(len(text), -1)
    if lengths.max() * lengths.size <= 2 * lengths.sum() + _SLACK:
        return
    start = widest = total = 0
    widths, sizes = lengths.max(axis=1) * lengths.shape[1], lengths.sum(axis=1)
    for row, (width, size) in enumerate(zip(widths.tolist(), sizes.tolist())):
        widest, total = max(widest, width), total + size
        if widest * (row + 1 - start) > 2 * total + _SLACK and row > start:
            yield row
            start, widest, total = row, width, size


def shown_in_pieces(given: Sequence[Column]) -> Iterator[tuple[int, list[Any]]]:
    """The number of rows and the columns of each piece, in order. A column is an array if its rows are alike."""
    whole = [column if (array := columns.dense(column)) is None else array for column in given]
    texts = [one for one in whole if isinstance(one, np.ndarray) and one.dtype == object and one.size]
    starts = sorted({0}.union(*map(_cuts, texts)))
    for start, stop in zip(starts, [*starts[1:], len(given[0])]):
        parts = (column[start:stop] for column in whole)
        yield (
            stop - start,
            [list(map(values.shown, one)) if isinstance(one, list) else values.shown(one) for one in parts],
        )
