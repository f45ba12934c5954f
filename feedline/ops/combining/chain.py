"""Views that put passes over their inputs one after another: repeat, concat and level."""

import bisect
import logging
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from feedline.common.errors import OpError
from feedline.ops.base import ENDLESS, CannotMove, Lap, Mark, Op, Part, Resume, Route, Size, View
from feedline.ops.joins import Flag, Merge, merged
from feedline.ops.ordering.shard import Shard

log = logging.getLogger("feedline")

# An endless repeat ends after this many empty passes in a row.
_EMPTY_PASSES = 100


@dataclass
class _Segments:
    first: int = 0  # the number of the first segment still in use
    starts: list[int] = field(default_factory=lambda: [0])  # where it and the later ones that are known start


class Chain(View):
    joins = True

    def segment(self, lap: Lap, index: int) -> tuple[Op, Lap] | None:
        """The input and lap of one segment, or None past the last."""
        raise NotImplementedError

    def _segments(self, lap: Lap) -> _Segments:
        return self.laps.get(lap) or self.laps.setdefault(lap, _Segments())

    def _grow(self, lap: Lap, want: int) -> Size:
        segments = self._segments(lap)
        starts = segments.starts
        while True:
            segment = self.segment(lap, segments.first + len(starts) - 1)
            if segment is None or (len(starts) > _EMPTY_PASSES + len(self.inputs) and self._dry(starts)):
                return Size(starts[-1], True)
            if starts[-1] > want:
                return Size(starts[-1], False)
            known, final = segment[0].size(segment[1], want - starts[-1])
            if not final:
                return Size(min(starts[-1] + known, ENDLESS), False)
            starts.append(starts[-1] + known)

    def _dry(self, starts: list[int]) -> bool:
        return starts[-1] == starts[-_EMPTY_PASSES - len(self.inputs)]

    def size(self, lap: Lap, want: int) -> Size:
        return self._grow(lap, want)

    def route(self, lap: Lap, positions: np.ndarray) -> Route:
        self._grow(lap, int(positions.max()) + 1)
        segments = self._segments(lap)
        starts = segments.starts
        indices, sources = np.unique(np.searchsorted(starts, positions, "right") - 1, return_inverse=True)
        groups = np.split(positions[np.argsort(sources, kind="stable")], np.cumsum(np.bincount(sources))[:-1])
        parts = []
        for index, group in zip(indices.tolist(), groups):
            child, inner = self.segment(lap, segments.first + index)  # type: ignore[misc]
            parts.append(Part(child, inner, group - starts[index]))
        return merged(parts, sources)

    def mark(self, lap: Lap, position: int) -> Mark:
        self._grow(lap, position)
        segments = self._segments(lap)
        done = bisect.bisect_right(segments.starts, position) - 1
        for index in range(done):
            child, inner = self.segment(lap, segments.first + index)  # type: ignore[misc]
            child.forget(inner)
        segments.first += done
        del segments.starts[:done]
        segment, start = self.segment(lap, segments.first), segments.starts[0]
        return [segments.first, start, segment and segment[0].mark(segment[1], position - start)]

    def restore(self, lap: Lap, mark: Mark, resume: Resume) -> None:
        first, start, below = mark
        self.laps[lap] = _Segments(first, [start])
        if (segment := self.segment(lap, first)) is not None:
            segment[0].restore(segment[1], below, resume.renumbered(self))


class Repeat(Chain):
    name = "repeat"

    def __init__(self, count: int | None) -> None:
        self.count = count

    def describe(self) -> str:
        return f"repeat({self.count or ''})"

    def identity(self) -> Any:
        return self.count

    def segment(self, lap: Lap, index: int) -> tuple[Op, Lap] | None:
        return (self.inputs[0], lap.repeat(index)) if self.count is None or index < self.count else None

    def size(self, lap: Lap, want: int) -> Size:
        if self.count is None and want >= ENDLESS // 2:
            size = self._grow(lap, self._segments(lap).starts[0] + 1)
            return Size(ENDLESS, False) if size.known and not size.final else size
        return self._grow(lap, want)


def same_columns(op: Op) -> list[str]:
    names = op.inputs[0].columns()
    for child in op.inputs[1:]:
        if (other := child.columns()) != names:
            raise OpError(f"{op.title}: the inputs have the columns {names} and {other}. Use project() or rename().")
    return names


class Concat(Chain):
    name = "concat"

    def columns(self) -> list[str]:
        return same_columns(self)

    def segment(self, lap: Lap, index: int) -> tuple[Op, Lap] | None:
        return (self.inputs[index], lap) if index < len(self.inputs) else None


class Level(Chain):
    """Gives every rank as many rows. A short rank reads its shard again, and those rows are marked as padding."""

    name = "level"

    def __init__(self, mode: str, rows: int | None) -> None:
        self.mode, self.rows = mode, rows

    def prepare(self) -> None:
        self.targets: dict[Lap, int] = {}

    def identity(self) -> Any:
        return self.mode, self.rows

    def segment(self, lap: Lap, index: int) -> tuple[Op, Lap] | None:
        return self.inputs[0], lap.repeat(index)

    def _for_rank(self, op: Op, rank: int) -> Op:
        copy = op.linked([self._for_rank(child, rank) for child in op.inputs])
        if isinstance(copy, Shard):
            copy.shard_id = rank % copy.num_shards
        return copy

    def _target(self, lap: Lap) -> int:
        if self.rows is not None:
            return self.rows
        if lap not in self.targets:
            shards = [op for op in self.walk() if isinstance(op, Shard)]
            widest = max(shards, key=lambda shard: shard.num_shards, default=Shard(1, 0))
            counts = [
                self.setup.count(self._for_rank(self.inputs[0], rank), lap.repeat(0))
                for rank in range(widest.num_shards)
            ]
            target = max(counts) if self.mode == "pad" else min(counts)
            if change := abs(target - counts[widest.shard_id]):
                verb = "pads" if self.mode == "pad" else "drops"
                log.warning(
                    "%s %s %d rows in epoch %d: the ranks have %s.", self.title, verb, change, lap.epoch, counts
                )
            self.targets = {known: rows for known, rows in self.targets.items() if known.epoch >= lap.epoch - 64}
            self.targets[lap] = target
        return self.targets[lap]

    def size(self, lap: Lap, want: int) -> Size:
        target = self._target(lap)
        known, final = self._grow(lap, min(want, target))
        if final and known < target:
            raise OpError(f"{self.title}: this rank has no rows to pad with.")
        return Size(min(known, target), known >= target)

    def route(self, lap: Lap, positions: np.ndarray) -> Route:
        parts, join = super().route(lap, positions)
        segments = self._segments(lap)
        padding = np.searchsorted(segments.starts, positions, "right") + segments.first > 1
        assert join is None or isinstance(join, Merge)
        return Route(parts, Flag(padding, join) if padding.any() else join)

    def restore(self, lap: Lap, mark: Mark, resume: Resume) -> None:
        if resume.moved:
            raise CannotMove(f"This state cannot move to another world size through {self.title}. Use serve().")
        super().restore(lap, mark, resume)
