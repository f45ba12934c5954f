"""Dealing rows to ranks, and dealing the unread ones again when the world size changes."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from feedline.native._order import permute
from feedline.ops.base import ENDLESS, CannotMove, Lap, Mark, Part, Resume, Route, Size, View
from feedline.ops.joins import Flag


class _Deal(NamedTuple):
    """An earlier world that read part of a lap. Its ranks read their positions `origin` to `stop` of `total` rows."""

    ranks: int
    total: int
    origin: int
    stop: int
    shuffles: Sequence[Sequence[int]]  # (key, window, origin) of the shuffles that they read through, last first

    @property
    def end(self) -> int:
        return self.origin + -(-self.total // self.ranks)

    def _through_shuffles(self, positions: np.ndarray, inverse: bool) -> np.ndarray:
        for key, window, origin in self.shuffles[::-1] if inverse else self.shuffles:
            positions = permute(positions - origin, self.end - origin, window, key, inverse) + origin
        return positions

    def _holes(self) -> tuple[int, int]:
        """Where the unread padding rows lie among the unread rows, and how many there are."""
        holes = -self.total % self.ranks
        if not holes or self.stop >= self.end:
            return 0, 0
        step = int(self._through_shuffles(np.array([self.end - 1]), True)[0]) - self.stop
        return ((step + 1) * self.ranks - holes, holes) if step >= 0 else (0, 0)

    @property
    def unread(self) -> int:
        return max(0, self.end - self.stop) * self.ranks - self._holes()[1]

    def rows(self, unread: np.ndarray) -> np.ndarray:
        """Which of the `total` rows the given unread ones are."""
        first, holes = self._holes()
        steps, ranks = np.divmod(unread + holes * (unread >= first), self.ranks)
        return (self._through_shuffles(steps + self.stop, False) - self.origin) * self.ranks + ranks


class Shard(View):
    """Shard k of n takes positions k, k + n, ... and, unless `offset` is given, is padded to the longest shard.

    Every indexed source ends in one, if only as shard 0 of 1, so that its state can move to any world size.
    `laps` holds the earlier deals of a lap whose world size has changed.
    """

    name = "shard"
    passes_gaps = True

    def __init__(self, num_shards: int, shard_id: int, limit: int | None = None, offset: int = -1) -> None:
        self.num_shards, self.shard_id, self.limit, self.offset = num_shards, shard_id, limit, offset

    def describe(self) -> str:
        return f"shard({self.shard_id} of {self.num_shards})" if self.num_shards > 1 else ""

    def identity(self) -> Any:
        return self.limit, self.offset >= 0

    @property
    def _first(self) -> int:
        return (self.shard_id - max(self.offset, 0)) % self.num_shards

    def _rows(self, lap: Lap, want: int) -> tuple[int, Size]:
        """The position at which this world starts, and the rows that it shares out."""
        if deals := self.laps.get(lap):
            return deals[-1].stop, Size(deals[-1].unread, True)
        most = self.limit * self.num_shards if self.limit else ENDLESS
        size = self.inputs[0].size(lap, min(want * self.num_shards, most))
        return 0, Size(most, True) if self.limit and size.known >= most else size

    def size(self, lap: Lap, want: int) -> Size:
        origin, (total, final) = self._rows(lap, want)
        if total == ENDLESS:
            return Size(total, False)
        first = 0 if final and self.offset < 0 else self._first
        return Size(origin + max(0, -(-(total - first) // self.num_shards)), final)

    def route(self, lap: Lap, positions: np.ndarray) -> Route:
        if self.num_shards == 1 and lap not in self.laps:
            return Route([Part(self.inputs[0], lap, positions)])
        origin, (total, _) = self._rows(lap, int(positions.max()) + 1)
        rows = (positions - origin) * self.num_shards + self._first
        padding = rows >= total
        # A stream has let go of its first rows by now, so its last row pads.
        rows = np.minimum(rows, total - 1) if self.streamed else rows % total
        for deal in reversed(self.laps.get(lap, ())):
            rows = deal.rows(rows)
        return Route([Part(self.inputs[0], lap, rows)], Flag(padding) if padding.any() else None)

    def mark(self, lap: Lap, position: int) -> Mark:
        deals = self.laps.get(lap, [])
        # Only a stream is read in order. Under any other input nothing is held, and a later deal may need any row.
        floor = position * self.num_shards if self.streamed else 0
        earlier = [[*deal[:4], [list(shuffle) for shuffle in deal.shuffles]] for deal in deals]
        return [self.num_shards, position, earlier, self.inputs[0].mark(lap, floor)]

    def restore(self, lap: Lap, mark: Mark, resume: Resume) -> None:
        ranks, position, earlier, below = mark
        self.inputs[0].restore(lap, below, Resume(replay=resume.replay))
        deals = [_Deal(*deal) for deal in earlier]
        if resume.moved:
            if self.streamed or self.offset >= 0:
                cause = "an input that is streamed" if self.streamed else "shards of unequal length"
                raise CannotMove(f"This state cannot move to another world size: {self.title} has {cause}.")
            if deals:
                origin, total = deals[-1].stop, deals[-1].unread
            else:
                origin, total = 0, min(self.inputs[0].size(lap, ENDLESS).known, (self.limit or ENDLESS) * ranks)
            stop = resume.shuffles[0][3] if resume.shuffles else position
            deals.append(_Deal(ranks, total, origin, stop, [shuffle[:3] for shuffle in resume.shuffles]))
        if deals:
            self.laps[lap] = deals
