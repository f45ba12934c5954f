"""`mix`: interleaving several inputs at random, each in its own order."""

import bisect
from collections.abc import Sequence
from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np

from feedline.blocks.keys import derive
from feedline.native._order import permute
from feedline.ops.base import View
from feedline.ops.combining.chain import same_columns
from feedline.ops.joins import merged
from feedline.ops.positions import ENDLESS, NOT_YET, Checkpoint, Lap, Size
from feedline.ops.progress import NONE_READ, Handover, Pending, Progress, of_input
from feedline.ops.router import CannotMove, Part, Resume, Route, Router, Unread

_CHUNK = 1024


class Mix(View):
    """With weights it ends when an input runs out. Without, the inputs' sizes are the weights: every row comes once."""

    name = "mix"
    joins = resizes = True

    def __init__(self, weights: Sequence[float] | None) -> None:
        self.weights, self.sums_sizes = weights, not weights

    def identity(self) -> Any:
        return self.weights

    def output_columns(self, inputs: Sequence[list[str]]) -> list[str]:
        return same_columns(self, inputs)


class _Pattern(NamedTuple):
    """Which input each position of a lap takes its row from.

    Each chunk of 1,024 positions takes its exact share from every input, in a random order, so seeking is arithmetic.
    With weights 3 and 1, the inputs have given 1,536 and 512 rows before the third chunk.
    """

    shares: list[Fraction]  # each input's share of what the inputs before it leave
    total: int
    key: int

    @classmethod
    def of(cls, weights: Sequence[float], total: int, key: int) -> "_Pattern":
        exact = [Fraction(weight) for weight in weights]
        return cls([weight and weight / sum(exact[index:]) for index, weight in enumerate(exact)], total, key)

    def before_chunk(self, chunk: int) -> list[int]:
        """How many rows each input gives before a chunk."""
        left, counts = min(chunk * _CHUNK, self.total), []
        for share in self.shares:
            counts.append(left * share.numerator // share.denominator)
            left -= counts[-1]
        return counts

    def chunk(self, chunk: int) -> tuple[np.ndarray, np.ndarray]:
        """For each position of a chunk: its input, and its position there."""
        before = np.array(self.before_chunk(chunk))
        counts = np.array(self.before_chunk(chunk + 1)) - before
        length = int(counts.sum())
        order = permute(np.arange(length), length, _CHUNK, derive(self.key, chunk))
        sources = np.repeat(np.arange(len(counts)), counts)[order]
        offsets = np.empty(length, np.int64)
        offsets[np.argsort(sources, kind="stable")] = np.arange(length) + np.repeat(
            before - (np.cumsum(counts) - counts), counts
        )
        return sources, offsets

    def before(self, position: int) -> list[int]:
        """How many rows each input gives before a position."""
        chunk, rest = divmod(position, _CHUNK)
        extra = np.bincount(self.chunk(chunk)[0][:rest], minlength=len(self.shares))
        return (extra + self.before_chunk(chunk)).tolist()


class _MixRouter(Router[Mix], of=Mix):
    def _pattern(self, lap: Lap) -> _Pattern | None:
        """None while the inputs are being counted."""
        if self.op.weights:
            return _Pattern.of(self.op.weights, ENDLESS, self.order_key(lap))

        def from_sizes() -> _Pattern:
            sizes = [self.routing.count(child, lap) for child in self.node.inputs]
            return _Pattern.of(sizes, sum(sizes), self.order_key(lap))

        return self.in_background(lap, from_sizes)

    def size(self, lap: Lap, want: int) -> Size:
        if (pattern := self._pattern(lap)) is None:
            return NOT_YET
        total = pattern.total
        wants = [ENDLESS] * len(self.inputs) if want >= ENDLESS // 2 else pattern.before(min(want + 1, total))
        sizes = [child.size(lap, rows) for child, rows in zip(self.inputs, wants)]
        have = np.array([size.known for size in sizes])
        chunks = range(1, -(-total // _CHUNK) + 1)
        short = bisect.bisect_left(chunks, True, key=lambda chunk: bool((pattern.before_chunk(chunk) > have).any()))
        if short == len(chunks):
            return Size(total, total < ENDLESS)
        sources, offsets = pattern.chunk(short)
        first_missing = int(np.argmax(offsets >= have[sources]))
        return Size(short * _CHUNK + first_missing, sizes[sources[first_missing]].final)

    def route(self, lap: Lap, positions: np.ndarray) -> Route:
        pattern = self._pattern(lap)
        assert pattern is not None
        chunks, index = np.unique(positions // _CHUNK, return_inverse=True)
        table = np.zeros((2, len(chunks), _CHUNK), np.int64)
        for row, chunk in enumerate(chunks.tolist()):
            found = pattern.chunk(chunk)
            table[:, row, : len(found[0])] = found
        sources, offsets = table[:, index, positions % _CHUNK]
        used, part = np.unique(sources, return_inverse=True)
        return merged([Part(self.inputs[i], lap, offsets[sources == i]) for i in used.tolist()], part)

    def unread(self, lap: Lap, position: int) -> list[Unread]:
        pattern = self._pattern(lap) if position else None  # until it is known, no input has given a row
        taken = [0] * len(self.inputs) if pattern is None else pattern.before(position)
        return [Unread(child, lap, first) for child, first in zip(self.inputs, taken)]

    def release(self, lap: Lap, position: int, keep_trace: bool = False) -> None:
        if position and self._pattern(lap) is not None:
            super().release(lap, position, keep_trace)

    def own_checkpoint(self, lap: Lap, position: int, inputs: list[Checkpoint]) -> Checkpoint:
        return inputs

    def restore(self, lap: Lap, checkpoint: Checkpoint, resume: Resume) -> None:
        if resume.moved and not self.op.weights:
            raise CannotMove(
                f"This state cannot move to another world size through {self.op.title}: it has no weights."
            )
        for child, below in zip(self.inputs, checkpoint, strict=True):
            child.restore(lap, below, resume.renumbered(self.op))

    def progress(self, lap: Lap, pending: Pending, parts: list[np.ndarray]) -> Progress:
        routed = self.route(lap, pending.earlier).parts if len(pending.earlier) else []
        earlier = {part.input: part.positions for part in routed}
        return [
            child.progress(lap, Pending(start, earlier.get(child, pending.earlier[:0])), parts) if start else NONE_READ
            for child, _, start in self.unread(lap, pending.start)
        ]

    def share_out(self, lap: Lap, ranks: list[Progress], handover: Handover) -> None:
        for index, child in enumerate(self.inputs):
            child.share_out(lap, of_input(ranks, index), handover)
