"""Sharing out a stream that is the same on every rank, in a way that a state can carry to another world size."""

from typing import Any

import numpy as np

from feedline.ops.joins import Flag
from feedline.ops.ordering.shard import Shard
from feedline.ops.positions import ENDLESS, Checkpoint, Lap, Size
from feedline.ops.router import CannotMove, Part, Resume, Route, Router, Unread


class StreamShard(Shard):
    """Shard k of n takes every nth row from the kth on, and is padded with the stream's last row.

    The ranks go through the stream in step, so at any position they have read all its rows up to some point. After 3
    ranks have taken 4 rows each, 2 ranks carry on at their position 4 with the rows 12, 14, ... and 13, 15, ...
    """

    def identity(self) -> Any:
        return type(self).__name__, self.limit


class _StreamShardRouter(Router[StreamShard], of=StreamShard):
    def start(self) -> None:
        # The position at which this world began, the stream's row there, and the row before which it ends.
        self._origins: dict[Lap, list[int]] = self.per_lap()

    def _origin(self, lap: Lap) -> list[int]:
        return self._origins.get(lap, [0, 0, min(ENDLESS, (self.op.limit or ENDLESS) * self.op.num_shards)])

    def _row_at(self, lap: Lap, position: Any) -> Any:
        """The first row of all the ranks' at a position."""
        origin, row, _ = self._origin(lap)
        return row + (position - origin) * self.op.num_shards

    def _stream_size(self, lap: Lap, want: int) -> Size:
        end = self._origin(lap)[2]
        size = self.inputs[0].size(lap, min(self._row_at(lap, want), end))
        return Size(end, True) if size.known >= end else size

    def size(self, lap: Lap, want: int) -> Size:
        (origin, row, _), (known, final) = self._origin(lap), self._stream_size(lap, want)
        ranks = self.op.num_shards
        return Size(origin + max(0, known - row + (ranks - 1 if final else 0)) // ranks, final)

    def route(self, lap: Lap, positions: np.ndarray) -> Route:
        rows = self._row_at(lap, positions) + self.op.shard_id
        total = self._stream_size(lap, int(positions.max()) + 1).known
        padding = rows >= total
        return Route([Part(self.inputs[0], lap, np.minimum(rows, total - 1))], Flag(padding) if padding.any() else None)

    def unread(self, lap: Lap, position: int) -> list[Unread]:
        return super().unread(lap, max(self._origin(lap)[1], self._row_at(lap, position)))

    def own_checkpoint(self, lap: Lap, position: int, inputs: list[Checkpoint]) -> Checkpoint:
        return [self._origin(lap), position, self._row_at(lap, position), inputs[0]]

    def was_moved(self, lap: Lap) -> bool:
        return self._origin(lap)[0] > 0

    def restore(self, lap: Lap, checkpoint: Checkpoint, resume: Resume) -> None:
        origin, position, row, below = checkpoint
        if resume.moved and resume.shuffles:
            raise CannotMove(
                f"This state cannot move to another world size: a shuffle follows the stream of {self.op.title}, and "
                "it was saved in the middle of a shuffle window. Shuffle in the source."
            )
        self._origins[lap] = [position, row, origin[2]] if resume.moved else list(origin)
        super().restore(lap, below, Resume(replay=resume.replay))
