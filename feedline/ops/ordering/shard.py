"""Sharing rows out among ranks, and sharing the unread ones out again when the world size changes."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Self, TypeVar

import numpy as np

from feedline.native._order import permute
from feedline.ops.base import Share, View
from feedline.ops.joins import Flag
from feedline.ops.positions import ENDLESS, NOT_YET, Checkpoint, Lap, Size
from feedline.ops.router import CannotMove, Part, Resume, Route, Router, Unread

OPEN_ENDED = 2**44  # as a shard's number of rows: it has as many as its input gives
Locate = Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]


class Dealt(NamedTuple):
    """How a number of ranks shared out a lap. Position p of rank r, out of n, counts as row p * n + r.

    `stops` has each rank's number of rows, without padding. `locate` gives the input positions and the slots of some
    rows. Without it the rows are the input's positions, and end where those do.
    """

    stops: list[int]
    locate: Locate | None = None


class Shard(View):
    """Shard k of n takes positions k, k + n, ... and, unless `offset` is given, is padded to the longest shard.

    With 7 rows and 3 ranks they get 0 3 6, 1 4 0 and 2 5 1, where the second 0 and 1 are padding. `limit` is the most
    rows per shard. Every indexed source ends in one, if only as shard 0 of 1, so that its state can move to any
    world size.
    """

    name = "shard"
    passes_gaps = True

    def __init__(self, num_shards: int, shard_id: int, limit: int | None = None, offset: int = -1) -> None:
        self.num_shards, self.shard_id, self.limit, self.offset = num_shards, shard_id, limit, offset

    @property
    def share(self) -> Share:  # type: ignore[override]
        return Share(self.shard_id, self.num_shards, padded=self.offset < 0)

    def describe(self) -> str:
        return f"shard({self.shard_id} of {self.num_shards})" if self.num_shards > 1 else ""

    def identity(self) -> Any:
        return self.limit, self.offset >= 0

    def identity_in_any_world(self) -> Any:
        return (self.limit, self.offset) if self.limit or self.offset >= 0 else None

    def dealt(self, ranks: int, by_file: bool, key: int) -> Dealt:
        """`key` is that of its order in the lap."""
        return Dealt([self.limit or OPEN_ENDED] * ranks)

    def for_rank(self, rank: int) -> Self:
        return self.replace(shard_id=rank % self.num_shards)


class EarlierWorld(NamedTuple):
    """A group of ranks that read part of a lap before the world size changed.

    They shared out `total` rows, and each read its positions from `origin` up to `stop`. With 10 rows, 3 ranks and
    `stop=2`, rows 0 to 5 are read, and the next world shares out rows 6 to 9 from its position 2 on. If the ranks read
    through `shuffles`, each a (key, window, origin), the rows that they read are scattered, and those say where.
    """

    ranks: int
    total: int
    origin: int
    stop: int
    shuffles: Sequence[Sequence[int]]  # last first

    @property
    def end(self) -> int:
        """The position at which its ranks would have finished the lap."""
        return self.origin + -(-self.total // self.ranks)

    def _through_shuffles(self, positions: np.ndarray, inverse: bool) -> np.ndarray:
        for key, window, origin in self.shuffles[::-1] if inverse else self.shuffles:
            positions = permute(positions - origin, self.end - origin, window, key, inverse) + origin
        return positions

    def _unread_padding(self) -> tuple[int, int]:
        """Where its padding rows lie among its unread rows, and how many there are. They are not shared out again."""
        count = -self.total % self.ranks
        if not count or self.stop >= self.end:
            return 0, 0
        step = int(self._through_shuffles(np.array([self.end - 1]), True)[0]) - self.stop
        return ((step + 1) * self.ranks - count, count) if step >= 0 else (0, 0)

    @property
    def unread(self) -> int:
        """How many rows it left."""
        return max(0, self.end - self.stop) * self.ranks - self._unread_padding()[1]

    def rows(self, unread: np.ndarray) -> np.ndarray:
        """Which of the `total` rows the given unread ones are."""
        first, padding = self._unread_padding()
        steps, ranks = np.divmod(unread + padding * (unread >= first), self.ranks)
        return (self._through_shuffles(steps + self.stop, False) - self.origin) * self.ranks + ranks


ShardT = TypeVar("ShardT", bound=Shard)


class ShardRouter(Router[ShardT], of=Shard):
    def start(self) -> None:
        self.earlier: dict[Lap, list[EarlierWorld]] = self.per_lap()  # oldest first; no entry if there is none

    @property
    def _first(self) -> int:
        return (self.op.shard_id - max(self.op.offset, 0)) % self.op.num_shards

    def to_share(self, lap: Lap, want: int) -> tuple[int, Size]:
        """The position at which this world starts, and the rows that it shares out."""
        ranks, limit = self.op.num_shards, self.op.limit
        if worlds := self.earlier.get(lap):
            known, final = self.inputs[0].size(lap, worlds[0].total)
            return worlds[-1].stop, Size(worlds[-1].unread, True) if final or known >= worlds[0].total else NOT_YET
        most = limit * ranks if limit else ENDLESS
        size = self.inputs[0].size(lap, min(want * ranks, most))
        return 0, Size(most, True) if limit and size.known >= most else size

    def size(self, lap: Lap, want: int) -> Size:
        origin, (total, final) = self.to_share(lap, want)
        if total == ENDLESS:
            return Size(total, False)
        first = 0 if final and self.op.offset < 0 else self._first
        return Size(origin + max(0, -(-(total - first) // self.op.num_shards)), final)

    def route(self, lap: Lap, positions: np.ndarray) -> Route:
        if self.op.num_shards == 1 and lap not in self.earlier:
            return super().route(lap, positions)
        origin, (total, _) = self.to_share(lap, int(positions.max()) + 1)
        rows = (positions - origin) * self.op.num_shards + self._first
        padding = rows >= total
        # A stream has let go of its first rows by now, so its last row pads.
        rows = np.minimum(rows, total - 1) if self.node.streamed else rows % total
        for world in reversed(self.earlier.get(lap, ())):
            rows = world.rows(rows)
        return Route([Part(self.inputs[0], lap, rows)], Flag(padding) if padding.any() else None)

    def unread(self, lap: Lap, position: int) -> list[Unread]:
        # Only a stream is read in order. Any other input holds nothing, and a later world may need any of its rows.
        return super().unread(lap, position * self.op.num_shards if self.node.streamed else 0)

    def own_checkpoint(self, lap: Lap, position: int, inputs: list[Checkpoint]) -> Checkpoint:
        earlier = [[*world[:4], [list(shuffle) for shuffle in world.shuffles]] for world in self.earlier.get(lap, [])]
        return [self.op.num_shards, position, earlier, inputs[0]]

    def was_moved(self, lap: Lap) -> bool:
        return lap in self.earlier

    def restore(self, lap: Lap, checkpoint: Checkpoint, resume: Resume) -> None:
        ranks, position, earlier, below = checkpoint
        super().restore(lap, below, Resume(replay=resume.replay))
        worlds = [EarlierWorld(*world) for world in earlier]
        if resume.moved:
            if self.node.streamed or self.op.offset >= 0:
                cause = "an input that is streamed" if self.node.streamed else "shards of unequal length"
                raise CannotMove(f"This state cannot move to another world size: {self.op.title} has {cause}.")
            if worlds:
                origin, total = worlds[-1].stop, worlds[-1].unread
            else:
                origin, total = 0, min(self.inputs[0].size(lap, ENDLESS).known, (self.op.limit or ENDLESS) * ranks)
            stop = resume.shuffles[0].position if resume.shuffles else position
            worlds.append(EarlierWorld(ranks, total, origin, stop, [shuffle[:3] for shuffle in resume.shuffles]))
        if worlds:
            self.earlier[lap] = worlds
