"""Interleaving several inputs at random, each in its own order."""

import bisect
from collections.abc import Sequence
from fractions import Fraction
from typing import Any

import numpy as np

from feedline.blocks.keys import derive
from feedline.native._order import permute
from feedline.ops.base import ENDLESS, CannotMove, Lap, Mark, Part, Resume, Route, Size, View
from feedline.ops.combining.chain import same_columns
from feedline.ops.joins import merged

_CHUNK = 1024


class Mix(View):
    """Each chunk of positions takes its exact share from every input, in a random pattern, so seeking is arithmetic.

    With weights it ends when an input runs out. Without, the inputs' sizes are the weights and every row comes once.
    """

    name = "mix"
    joins = True

    def __init__(self, weights: Sequence[float] | None) -> None:
        self.weights = weights

    def identity(self) -> Any:
        return self.weights

    def columns(self) -> list[str]:
        return same_columns(self)

    def _shares(self, lap: Lap) -> tuple[list[Fraction], int]:
        """Each input's share of what the inputs before it leave, and the number of positions."""
        if lap not in self.laps:
            sizes = [] if self.weights else [self.setup.count(child, lap) for child in self.inputs]
            weights = [Fraction(weight) for weight in self.weights or sizes]
            shares = [weight and weight / sum(weights[index:]) for index, weight in enumerate(weights)]
            self.laps[lap] = shares, ENDLESS if self.weights else sum(sizes)
        return self.laps[lap]

    def _before(self, lap: Lap, chunk: int) -> list[int]:
        """How many rows each input gives before a chunk."""
        shares, total = self._shares(lap)
        left, counts = min(chunk * _CHUNK, total), []
        for share in shares:
            counts.append(left * share.numerator // share.denominator)
            left -= counts[-1]
        return counts

    def _pattern(self, lap: Lap, chunk: int) -> tuple[np.ndarray, np.ndarray]:
        """For each position of a chunk: its input, and its position there."""
        before = np.array(self._before(lap, chunk))
        counts = np.array(self._before(lap, chunk + 1)) - before
        length = int(counts.sum())
        order = permute(np.arange(length), length, _CHUNK, derive(self.order_key(lap), chunk))
        sources = np.repeat(np.arange(len(counts)), counts)[order]
        offsets = np.empty(length, np.int64)
        offsets[np.argsort(sources, kind="stable")] = np.arange(length) + np.repeat(
            before - (np.cumsum(counts) - counts), counts
        )
        return sources, offsets

    def _taken(self, lap: Lap, position: int) -> list[int]:
        """How many rows each input gives before a position."""
        chunk, rest = divmod(position, _CHUNK)
        extra = np.bincount(self._pattern(lap, chunk)[0][:rest], minlength=len(self.inputs))
        return (extra + self._before(lap, chunk)).tolist()

    def size(self, lap: Lap, want: int) -> Size:
        total = self._shares(lap)[1]
        wants = [ENDLESS] * len(self.inputs) if want >= ENDLESS // 2 else self._taken(lap, min(want + 1, total))
        sizes = [child.size(lap, rows) for child, rows in zip(self.inputs, wants)]
        have = np.array([size.known for size in sizes])
        chunks = range(1, -(-total // _CHUNK) + 1)
        chunk = bisect.bisect_left(chunks, True, key=lambda c: bool((self._before(lap, c) > have).any()))
        if chunk == len(chunks):
            return Size(total, total < ENDLESS)
        sources, offsets = self._pattern(lap, chunk)
        first = int(np.argmax(offsets >= have[sources]))
        return Size(chunk * _CHUNK + first, sizes[sources[first]].final)

    def route(self, lap: Lap, positions: np.ndarray) -> Route:
        chunks, index = np.unique(positions // _CHUNK, return_inverse=True)
        table = np.zeros((2, len(chunks), _CHUNK), np.int64)
        for row, chunk in enumerate(chunks.tolist()):
            pattern = self._pattern(lap, chunk)
            table[:, row, : len(pattern[0])] = pattern
        sources, offsets = table[:, index, positions % _CHUNK]
        used, part = np.unique(sources, return_inverse=True)
        return merged([Part(self.inputs[i], lap, offsets[sources == i]) for i in used.tolist()], part)

    def mark(self, lap: Lap, position: int) -> Mark:
        return [child.mark(lap, taken) for child, taken in zip(self.inputs, self._taken(lap, position))]

    def restore(self, lap: Lap, mark: Mark, resume: Resume) -> None:
        if resume.moved and not self.weights:
            raise CannotMove(f"This state cannot move to another world size through {self.title}: it has no weights.")
        for child, below in zip(self.inputs, mark, strict=True):
            child.restore(lap, below, resume.renumbered(self))
