"""Dealing out the rows that an earlier group of ranks left unread, in place of a source's usual shard."""

import bisect
from dataclasses import dataclass
from typing import Any, Protocol, cast

import numpy as np

from feedline.ops.base import View
from feedline.ops.joins import Flag
from feedline.ops.ordering.remainder import Remainder
from feedline.ops.ordering.shard import OPEN_ENDED, Locate, Shard
from feedline.ops.positions import ENDLESS, Checkpoint, Lap, Size
from feedline.ops.progress import ALL_READ, NONE_READ, Handover, Pending, Progress
from feedline.ops.router import CannotMove, Part, Resume, Route, Router, Unread


class Reshare(View):
    """The planner puts one after each source's `Shard`, or after a stream that has none. Usually it does nothing.

    In a lap that earlier ranks began, it passes the shard by: rank k of n takes every nth unread row from the kth on.
    With `pads`, the last row fills up the ranks that are one short. `by_file` says that the shard deals whole files.
    """

    name = "reshare"
    passes_gaps = reshares = True
    keyed = False

    def __init__(self, pads: bool, by_file: bool) -> None:
        self.pads, self.by_file = pads, by_file

    def describe(self) -> str:
        return ""


class JoinsShares(Protocol):
    """The router of the spool behind a stream that deals whole files."""

    def joined(self, shares: list[tuple[Checkpoint, Pending, int]]) -> Checkpoint:
        """The checkpoint from which it gives, for each rank in turn, its unread rows up to a stop."""


@dataclass
class _Unread:
    """The unread rows of a lap. Each group of ranks, oldest first, has left a part of what the one before it left."""

    groups: list[Remainder]
    locate: Locate | None

    def __post_init__(self) -> None:
        self.most = self.before(ENDLESS)

    def before(self, row: int) -> int:
        for group in self.groups:
            row = group.before(row)
        return row

    def rows(self, numbers: np.ndarray) -> np.ndarray:
        for group in reversed(self.groups):
            numbers = group.rows(numbers)
        return numbers

    def row(self, number: int) -> int:
        """That of the last one, for a number past it."""
        return int(self.rows(np.array([min(number, self.most - 1)]))[0]) if self.most else 0


class _ReshareRouter(Router[Reshare], of=Reshare):
    """Its value in the `Rest` has these keys.

    - `groups`: for each earlier group of ranks, each rank's unread positions and its stop.
    - `by_file`: whether the first group was dealt whole files.
    - `below`: a checkpoint of the rows, if they are a stream, from before the first unread one.
    """

    def start(self) -> None:
        self._shard = op if isinstance(op := self.inputs[0].op, Shard) else Shard(1, 0)
        self._rank, self._ranks, _ = self.node.share
        self._unread: dict[Lap, _Unread] = self.per_lap()
        # A stream runs ahead of the trainer, so its checkpoints are kept here: a position, its row, and the checkpoint.
        self._marks: dict[Lap, list[tuple[int, int, Checkpoint]]] = self.per_lap()

    @property
    def _rows(self) -> Router[Any]:
        """The router of the rows that are shared out."""
        return self.inputs[0].inputs[0] if self.inputs[0].op is self._shard else self.inputs[0]

    def _left(self, lap: Lap) -> _Unread | None:
        """None in a lap that no earlier ranks began."""
        if lap not in self._unread and (saved := self.routing.rest.get(self.node.resize_id, lap)) is not None:
            groups = [Remainder([Pending.from_json(one) for one, _ in g], [n for _, n in g]) for g in saved["groups"]]
            dealt = self._shard.dealt(groups[0].ranks, saved["by_file"], self.inputs[0].order_key(lap))
            self._unread[lap] = _Unread(groups, dealt.locate)
            if saved["below"] is not None:
                self._rows.restore(lap, saved["below"], Resume())
        return self._unread.get(lap)

    def _total(self, lap: Lap, left: _Unread, want: int) -> Size:
        """The unread rows that are known to exist, for all ranks."""
        if left.locate is not None or not left.most:
            return Size(left.most, True)
        known, final = self._rows.size(lap, ENDLESS if want >= OPEN_ENDED else want and left.row(want - 1) + 1)
        total = left.before(known)
        if known == ENDLESS and total >= OPEN_ENDED // 2:
            return Size(ENDLESS, False)
        return Size(total, final or total == left.most)

    def size(self, lap: Lap, want: int) -> Size:
        if (left := self._left(lap)) is None:
            return super().size(lap, want)
        total, final = self._total(lap, left, want * self._ranks)
        first = 0 if final and self.op.pads else self._rank
        return Size(total if total == ENDLESS else max(0, -((first - total) // self._ranks)), final)

    def route(self, lap: Lap, positions: np.ndarray) -> Route:
        if (left := self._left(lap)) is None:
            return super().route(lap, positions)
        numbers, total = positions * self._ranks + self._rank, self._total(lap, left, 0).known
        rows, padding = left.rows(np.minimum(numbers, total - 1)), numbers >= total
        part = Part(self._rows, lap, *(left.locate(rows) if left.locate else (rows, None)))
        return Route([part], Flag(padding) if padding.any() else None)

    def _row_at(self, lap: Lap, position: int) -> int:
        """The first row of a stream that any rank needs from a position on."""
        left = self._left(lap)
        return position * self._shard.num_shards if left is None else left.row(position * self._ranks)

    def unread(self, lap: Lap, position: int) -> list[Unread]:
        if self._left(lap) is None:
            return super().unread(lap, position)
        return [Unread(self._rows, lap, self._row_at(lap, position) if self.node.streamed else 0)]

    def restore(self, lap: Lap, checkpoint: Checkpoint, resume: Resume) -> None:
        (self.inputs[0] if self._left(lap) is None else self._rows).restore(lap, checkpoint, resume)

    def release(self, lap: Lap, position: int, keep_trace: bool = False) -> None:
        if not self.node.streamed:
            return super().release(lap, position)
        marks = self._marks.setdefault(lap, [])
        if not marks or marks[-1][0] < position:
            row = self._row_at(lap, position)
            marks.append((position, row, self._rows.checkpoint(lap, row)))
        if marks[-1][0] == position:
            super().release(lap, position)
        if not keep_trace:
            del marks[: max(0, bisect.bisect_right(marks, position, key=lambda mark: mark[0]) - 1)]

    def progress(self, lap: Lap, pending: Pending, parts: list[np.ndarray]) -> Progress:
        if self.inputs[0].was_moved(lap):
            raise CannotMove
        marks = self._marks.get(lap, [])
        index = bisect.bisect_right(marks, pending.first, key=lambda mark: mark[0])
        return [pending.to_json(), *(marks[index - 1][1:] if index else (0, None))]

    def share_out(self, lap: Lap, ranks: list[Progress], handover: Handover) -> None:
        saved, by_file = self.routing.rest.get(self.node.resize_id, lap), self.node.resize_id in handover.by_file
        ranks = [[Pending(0).to_json(), 0, None] if one is NONE_READ else one for one in ranks]
        if saved is None:
            stops = self._shard.dealt(len(ranks), by_file, self.inputs[0].order_key(lap)).stops
            first = max(self._shard.offset, 0) % len(ranks)  # the rank that has the first row
            ranks = ranks[first:] + ranks[:first]
        else:
            stops, by_file = [OPEN_ENDED] * len(ranks), saved["by_file"]
        lanes = [
            (None, Pending(0), 0) if one is ALL_READ else (one[2], Pending.from_json(one[0]), stop)
            for one, stop in zip(ranks, stops, strict=True)
        ]
        begun = [one for one in ranks if one is not ALL_READ]
        below = min(begun, key=lambda one: (one[2] is not None, one[1]))[2] if begun else None
        if self.node.streamed and (by_file or self.op.by_file):
            if saved is None:
                below, lanes, by_file = cast(JoinsShares, self._rows).joined(lanes), [(0, Pending(0), OPEN_ENDED)], True
            elif not by_file:
                raise CannotMove(f"This epoch began with shards of rows, and {self._shard.title} deals whole files.")
        group = [[pending.to_json(), stop] for _, pending, stop in lanes]
        if saved is not None:
            below = saved["below"] if below is None else below
        groups = [*(saved["groups"] if saved else ()), group]
        handover.rest.put(self.node.resize_id, lap, {"groups": groups, "by_file": by_file, "below": below})
