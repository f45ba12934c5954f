"""Numbering the rows that ranks have left unread, when each has stopped at a place of its own."""

from collections.abc import Sequence

import numpy as np

from feedline.ops.progress import Pending


class Remainder:
    """The unread rows of a table with a column per rank. Position p of rank r, out of n, is its row p * n + r.

    Rank r has yet to read `unread[r]`, as far as its position `stops[r]`. If 3 ranks have read 1, 3 and 2 rows, the
    unread ones are 3, 6, 8, 9, 10, 11, ... and these are numbered 0, 1, 2, ... It takes no memory per row, apart from
    the `earlier` ones: between the positions at which any rank starts or stops lie *bands*, in which the same ranks
    have rows at every position.
    """

    def __init__(self, unread: Sequence[Pending], stops: Sequence[int]) -> None:
        self.ranks = ranks = len(unread)
        starts, ends = np.array([one.start for one in unread]), np.array(stops)
        self._edges = edges = np.unique(np.r_[0, starts, ends])
        active = (starts <= edges[:, None]) & (edges[:, None] < ends)
        self._cells = np.flatnonzero(active)  # band * ranks + rank, for each rank in each of its bands
        self._widths = active.sum(axis=1)
        self._first_cells = np.cumsum(self._widths) - self._widths
        self._before = np.r_[0, np.cumsum(np.diff(edges) * self._widths[:-1])]  # the rows before each band
        earlier = [one.earlier[one.earlier < stops[rank]] * ranks + rank for rank, one in enumerate(unread)]
        self._earlier = np.sort(np.concatenate(earlier))
        self._earlier_numbers = self._in_bands_before(self._earlier) + np.arange(len(self._earlier))

    def _in_bands_before(self, rows: np.ndarray) -> np.ndarray:
        positions, ranks = np.divmod(rows, self.ranks)
        bands = np.searchsorted(self._edges, positions, "right") - 1
        beside = np.searchsorted(self._cells, bands * self.ranks + ranks) - self._first_cells[bands]
        return self._before[bands] + (positions - self._edges[bands]) * self._widths[bands] + beside

    def before(self, row: int) -> int:
        """How many unread rows lie before a row of the table."""
        return int(self._in_bands_before(np.array(row)) + np.searchsorted(self._earlier, row))

    def rows(self, numbers: np.ndarray) -> np.ndarray:
        """The rows of the table that have these numbers among the unread ones."""
        passed = np.searchsorted(self._earlier_numbers, numbers)
        is_earlier = np.searchsorted(self._earlier_numbers, numbers, "right") > passed
        found = np.empty_like(numbers)
        found[is_earlier] = self._earlier[passed[is_earlier]]
        numbers = (numbers - passed)[~is_earlier]
        bands = np.searchsorted(self._before, numbers, "right") - 1
        steps, cells = np.divmod(numbers - self._before[bands], self._widths[bands])
        ranks = self._cells[self._first_cells[bands] + cells] % self.ranks
        found[~is_earlier] = (self._edges[bands] + steps) * self.ranks + ranks
        return found
