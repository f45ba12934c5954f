"""Views that put passes over their inputs one after another: `repeat`, `concat` and `level`."""

import bisect
import logging
import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

import numpy as np

from feedline.blocks.runs import by_run
from feedline.common.errors import OpError
from feedline.ops.base import Op, View
from feedline.ops.joins import Flag, Merge, merged
from feedline.ops.positions import ENDLESS, NOT_YET, Checkpoint, Lap, Size
from feedline.ops.progress import ALL_READ, NONE_READ, Handover, Pending, Progress
from feedline.ops.router import CannotMove, Part, Resume, Route, Router, Unread

log = logging.getLogger("feedline")

ViewT = TypeVar("ViewT", bound=View)

_EMPTY_PASSES = 100  # an endless repeat ends after this many empty passes in a row


@dataclass
class _Passes:
    """The passes of a lap that are still in use, as far as they are known. Only the last has no known end."""

    first: int = 0  # the number of the first
    starts: list[int] = field(default_factory=lambda: [0])  # the position at which each starts
    empty: int = 0  # how many of the latest had no rows

    def holding(self, position: int) -> int:
        """The index in `starts` of the pass that a position lies in."""
        return bisect.bisect_right(self.starts, position) - 1


class _ChainRouter(Router[ViewT]):
    """Rows that come in passes, each over one lap of one input. Two passes of 5 rows start at positions 0 and 5."""

    def start(self) -> None:
        self._passes: dict[Lap, _Passes] = self.per_lap()

    def pass_at(self, lap: Lap, number: int) -> tuple[Router[Any], Lap] | None:
        """The input and the lap of one pass, or None past the last."""
        raise NotImplementedError

    def passes(self, lap: Lap) -> _Passes:
        return self._passes.get(lap) or self._passes.setdefault(lap, _Passes(self.begun(lap)[0]))

    def begun(self, lap: Lap) -> list[int]:
        """The range of the passes that earlier ranks have left a rest of."""
        return self.routing.rest.get(self.node.resize_id, lap) or [0, 0]

    def grow(self, lap: Lap, want: int) -> Size:
        """Find where passes start, up to the one that holds position `want`."""
        passes = self.passes(lap)
        starts, most_empty = passes.starts, _EMPTY_PASSES + len(self.inputs)
        while True:
            last = self.pass_at(lap, passes.first + len(starts) - 1)
            if last is None or passes.empty >= most_empty:
                return Size(starts[-1], True)
            if starts[-1] > want:
                return Size(starts[-1], False)
            known, final = last[0].size(last[1], want - starts[-1])
            if not final:
                return Size(min(starts[-1] + known, ENDLESS), False)
            starts.append(starts[-1] + known)
            passes.empty = 0 if known else passes.empty + 1

    def size(self, lap: Lap, want: int) -> Size:
        return self.grow(lap, want)

    def route(self, lap: Lap, positions: np.ndarray) -> Route:
        self.grow(lap, int(positions.max()) + 1)
        passes = self.passes(lap)
        groups, sources = by_run(passes.starts, positions)
        parts = [Part(*self.pass_at(lap, passes.first + index), rows) for index, rows in groups]  # type: ignore[misc, call-arg]
        return merged(parts, sources)

    def unread(self, lap: Lap, position: int) -> list[Unread]:
        self.grow(lap, position)
        passes = self.passes(lap)
        index = passes.holding(position)
        current = self.pass_at(lap, passes.first + index)
        return [] if current is None else [Unread(*current, position - passes.starts[index])]

    def own_checkpoint(self, lap: Lap, position: int, inputs: list[Checkpoint]) -> Checkpoint:
        passes = self.passes(lap)
        index = passes.holding(position)
        return [passes.first + index, passes.starts[index], inputs[0] if inputs else None]

    def restore(self, lap: Lap, checkpoint: Checkpoint, resume: Resume) -> None:
        first, start, below = checkpoint
        self._passes[lap] = _Passes(first, [start])
        if (current := self.pass_at(lap, first)) is not None:
            current[0].restore(current[1], below, resume.renumbered(self.op))

    def release(self, lap: Lap, position: int, keep_trace: bool = False) -> None:
        super().release(lap, position, keep_trace)
        passes = self.passes(lap)
        done = passes.holding(position)
        for index in range(done):
            child, inner = self.pass_at(lap, passes.first + index)  # type: ignore[misc]
            if keep_trace:
                child.release(inner, passes.starts[index + 1] - passes.starts[index], keep_trace)
            else:
                child.forget(inner)
        if not keep_trace:
            passes.first += done
            del passes.starts[:done]

    def progress(self, lap: Lap, pending: Pending, parts: list[np.ndarray]) -> Progress:
        """The number of the first pass that has unread rows, and the progress of each from there on that is begun."""
        self.grow(lap, pending.start)
        passes, found = self.passes(lap), []
        low, high = passes.holding(pending.first), passes.holding(pending.start - 1)
        for index in range(low, high + 1):
            child, inner = self.pass_at(lap, passes.first + index)  # type: ignore[misc]
            start, stop = passes.starts[index], min([pending.start, *passes.starts[index + 1 : index + 2]])
            earlier = pending.earlier[(pending.earlier >= start) & (pending.earlier < stop)] - start
            found.append(child.progress(inner, Pending(stop - start, earlier), parts) if stop > start else ALL_READ)
        return [passes.first + low, found]

    def share_out(self, lap: Lap, ranks: list[Progress], handover: Handover) -> None:
        """Of passes without end, a rank that has finished the lap leaves nothing in those that the others began."""
        first, stop = self.begun(lap)
        ranks = [[first, []] if one is NONE_READ else one for one in ranks]
        reading = [one for one in ranks if one is not ALL_READ]
        stop = max([stop, *(number + len(passes) for number, passes in reading)])
        if len(self.inputs) > 1 or (len(reading) < len(ranks) and self.op.passes < math.inf):
            stop = int(len(self.inputs) * self.op.passes)
        first = min((number for number, _ in reading), default=stop)
        for number in range(first, stop):
            child, inner = self.pass_at(lap, number)  # type: ignore[misc]
            child.share_out(inner, [_in_pass(one, number) for one in ranks], handover)
        handover.rest.put(self.node.resize_id, lap, [first, stop])


def _in_pass(progress: Progress, number: int) -> Progress:
    """A rank's progress in one pass of a chain."""
    if progress is ALL_READ or number < progress[0]:
        return ALL_READ
    first, passes = progress
    return passes[number - first] if number - first < len(passes) else NONE_READ


class Repeat(View):
    name = "repeat"
    joins = sums_sizes = resizes = True

    def __init__(self, count: int | None) -> None:
        self.count, self.passes = count, count or math.inf

    def describe(self) -> str:
        return f"repeat({self.count or ''})"

    def identity(self) -> Any:
        return self.count


class _RepeatRouter(_ChainRouter[Repeat], of=Repeat):
    def pass_at(self, lap: Lap, number: int) -> tuple[Router[Any], Lap] | None:
        return (self.inputs[0], lap.repeat(number)) if number < self.op.passes else None

    def size(self, lap: Lap, want: int) -> Size:
        if self.op.count is None and want >= ENDLESS // 2:  # one row shows that there is no end
            size = self.grow(lap, self.passes(lap).starts[0] + 1)
            return Size(ENDLESS, False) if size.known and not size.final else size
        return self.grow(lap, want)


def same_columns(op: Op, inputs: Sequence[list[str]]) -> list[str]:
    for other in inputs[1:]:
        if other != inputs[0]:
            raise OpError(
                f"{op.title}: the inputs have the columns {inputs[0]} and {other}. Use project() or rename()."
            )
    return inputs[0]


class Concat(View):
    name = "concat"
    joins = sums_sizes = resizes = True

    def output_columns(self, inputs: Sequence[list[str]]) -> list[str]:
        return same_columns(self, inputs)


class _ConcatRouter(_ChainRouter[Concat], of=Concat):
    def pass_at(self, lap: Lap, number: int) -> tuple[Router[Any], Lap] | None:
        return (self.inputs[number], lap) if number < len(self.inputs) else None


class Level(View):
    """Gives every rank as many rows. A short rank reads its shard again, and those rows are marked as padding."""

    name = "level"
    joins = sums_sizes = levels = resizes = True

    def __init__(self, mode: str, rows: int | None) -> None:
        self.mode, self.rows = mode, rows

    def identity(self) -> Any:
        return self.mode, self.rows


class _LevelRouter(_ChainRouter[Level], of=Level):
    def pass_at(self, lap: Lap, number: int) -> tuple[Router[Any], Lap] | None:
        return self.inputs[0], lap.repeat(number)

    def _rows_on(self, rank: int, lap: Lap) -> int:
        theirs = self.node.inputs[0].rebuilt(lambda node: node.replace(op=node.op.for_rank(rank)))
        return self.routing.count(theirs, lap.repeat(0))

    def _count_all_ranks(self, lap: Lap) -> int:
        mine = self.node.share
        counts = [self._rows_on(rank, lap) for rank in range(mine.ranks)]
        target, verb = (max(counts), "pads") if self.op.mode == "pad" else (min(counts), "drops")
        if change := abs(target - counts[mine.rank]):
            log.warning("%s %s %d rows in epoch %d: the ranks have %s.", self.op.title, verb, change, lap.epoch, counts)
        return target

    def begun(self, lap: Lap) -> list[int]:
        return [0, 0]

    def _stated_rows(self, lap: Lap, ranks: int) -> int:
        """Each rank's, if the op has `rows`. What earlier ranks had yet to give is divided among these."""
        left = self.routing.rest.get(self.node.resize_id, lap)
        return (self.op.rows or 0) if left is None else -(-left // ranks)

    def size(self, lap: Lap, want: int) -> Size:
        if self.op.rows:
            target: int | None = self._stated_rows(lap, self.node.share.ranks)
        else:
            target = self.in_background(lap, lambda: self._count_all_ranks(lap))
        if target is None:
            return NOT_YET
        known, final = self.grow(lap, min(want, target))
        if final and known < target:
            raise OpError(f"{self.op.title}: this rank has no rows to pad with.")
        return Size(min(known, target), known >= target)

    def route(self, lap: Lap, positions: np.ndarray) -> Route:
        parts, join = super().route(lap, positions)
        passes = self.passes(lap)
        padding = np.searchsorted(passes.starts, positions, "right") + passes.first > 1
        assert join is None or isinstance(join, Merge)
        return Route(parts, Flag(padding, join) if padding.any() else join)

    def restore(self, lap: Lap, checkpoint: Checkpoint, resume: Resume) -> None:
        if resume.moved:
            raise CannotMove(f"This state cannot move to another world size through {self.op.title}. Use serve().")
        super().restore(lap, checkpoint, resume)

    def progress(self, lap: Lap, pending: Pending, parts: list[np.ndarray]) -> Progress:
        """The rows that it has given, and the progress of its first pass. The later ones are only padding."""
        return [pending.start - len(pending.earlier), _in_pass(super().progress(lap, pending, parts), 0)]

    def share_out(self, lap: Lap, ranks: list[Progress], handover: Handover) -> None:
        self.inputs[0].share_out(lap.repeat(0), [one[1] if isinstance(one, list) else one for one in ranks], handover)
        if self.op.rows:
            given = [0 if one is NONE_READ else one[0] for one in ranks if one is not ALL_READ]
            handover.rest.put(self.node.resize_id, lap, len(given) * self._stated_rows(lap, len(ranks)) - sum(given))
