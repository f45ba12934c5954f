"""The order and the shards of a source that is a list of files."""

from typing import Any

import numpy as np

from feedline.blocks.keys import derive
from feedline.blocks.runs import ends_of, grouped
from feedline.common.errors import OpError
from feedline.native._order import permute
from feedline.ops.base import CannotMove, Lap, Mark, Part, Resume, Route, Size
from feedline.ops.formats.file_source import FileSource
from feedline.ops.joins import Flag
from feedline.ops.ordering.samplers import Order, Population, Shuffle, shuffled_by
from feedline.ops.ordering.shard import Shard


def _in_runs(level: Shuffle, counts: np.ndarray, key: int) -> Order:
    return shuffled_by(level, Population(int(counts.sum()), np.array, counts), key)


def chunked(chunks: np.ndarray, window: int, key: int) -> Order:
    """Shuffle whole chunks, given by their numbers of rows, and then the rows of each `window` chunks."""
    by_chunk = _in_runs(Shuffle.FILES, chunks, key)
    turns = permute(np.arange(len(chunks)), len(chunks), len(chunks), key)
    within = _in_runs(Shuffle.INFILE, np.add.reduceat(chunks[turns], np.arange(0, len(chunks), window)), derive(key, 1))
    return Order(by_chunk.size, lambda positions: by_chunk.pick(within.pick(positions)))


def file_order(source: FileSource, numbers: np.ndarray, level: Shuffle, key: int) -> Order:
    """The order of the rows of some files, numbered as if there were no others."""
    counts = source.files()[numbers]
    mixes = level not in (Shuffle.FALSE, Shuffle.FILES) and counts.any()
    chunks: list[Any] = [source.chunks(number) for number in numbers.tolist()] if mixes else [None]
    if chunks[0] is None:
        return _in_runs(level, counts, key)
    if level != Shuffle.INFILE:
        return chunked(np.concatenate(chunks).astype(np.int64), source.window, key)
    ends = ends_of(counts)

    def pick(positions: np.ndarray) -> np.ndarray:
        groups, back = grouped(ends, positions)
        orders = [chunked(chunks[file].astype(np.int64), source.window, derive(key, file)) for file, _ in groups]
        return np.concatenate([ends[file] + order.pick(rows) for order, (file, rows) in zip(orders, groups)])[back]

    return Order(int(ends[-1]), pick)


class RowShard(Shard):
    """A shuffle level and a share of equal length: of a shuffled order every nth row, otherwise a consecutive range.

    Ranges are dealt as the strided shards of a table that has a column per rank, so they too move to another world
    size. The table's empty cells are padding in any world.
    """

    def __init__(self, level: Shuffle, num_shards: int, shard_id: int, limit: int | None) -> None:
        super().__init__(num_shards, shard_id, limit)
        self.level = level
        self._latest: tuple[Any, Order] | None = None

    def identity(self) -> Any:
        return type(self).__name__, self.level.value, self.limit

    @property
    def source(self) -> Any:
        return self.inputs[0]

    @property
    def shuffles(self) -> bool:
        return self.level != Shuffle.FALSE

    def _numbers(self) -> np.ndarray:
        """The files that the order is over."""
        return np.arange(len(self.source.catalog.files))

    def _order(self, lap: Lap) -> Order:
        key = self.order_key(lap), self.shard_id
        if self._latest is None or self._latest[0] != key:
            self._latest = key, file_order(self.source, self._numbers(), self.level, key[0])
        return self._latest[1]

    def _rows(self, lap: Lap, want: int) -> tuple[int, Size]:
        origin, size = super()._rows(lap, want)
        table = not self.shuffles and lap not in self.laps
        return origin, Size(size.known + -size.known % self.num_shards, True) if table else size

    def route(self, lap: Lap, positions: np.ndarray) -> Route:
        (part,), join = super().route(lap, positions)
        slots, total = part.positions, len(self.source)
        ranks = self.laps[lap][0].ranks if lap in self.laps else self.num_shards
        if not self.shuffles and ranks > 1:
            slots = slots % ranks * -(-total // ranks) + slots // ranks
            padding = (slots >= total) | (join.padding if isinstance(join, Flag) else False)
            slots, join = slots % total, Flag(padding) if padding.any() else None
        return Route([Part(self.source, lap, self._order(lap).pick(slots), slots)], join)

    def restore(self, lap: Lap, mark: Mark, resume: Resume) -> None:
        super().restore(lap, mark, resume)
        if not self.shuffles and lap in self.laps:
            first = self.laps[lap][0]
            self.laps[lap][0] = first._replace(total=first.end * first.ranks)


class FileShard(RowShard):
    """File j belongs to shard j mod n, whatever the shuffle level. Shards may differ in length and are not padded."""

    def prepare(self) -> None:
        if (files := len(self.source.catalog.files)) < self.num_shards:
            raise OpError(
                f"{self.source.title} cannot deal {files} file{'s' * (files > 1)} to {self.num_shards} shards. "
                "Pass shard_equal_rows=True to deal rows instead."
            )

    def _numbers(self) -> np.ndarray:
        return super()._numbers()[self.shard_id :: self.num_shards]

    def lengths(self) -> list[int]:
        """The number of rows of each shard."""
        totals = [int(self.source.files()[shard :: self.num_shards].sum()) for shard in range(self.num_shards)]
        return [min(total, self.limit or total) for total in totals]

    def size(self, lap: Lap, want: int) -> Size:
        return Size(self._order(lap).head(self.limit).size, True)

    def route(self, lap: Lap, positions: np.ndarray) -> Route:
        numbers, firsts = self._numbers(), self.source.catalog.ends
        ends = ends_of(self.source.files()[numbers])
        rows = self._order(lap).pick(positions)
        files = np.searchsorted(ends, rows, "right") - 1
        return Route([Part(self.source, lap, firsts[numbers[files]] + rows - ends[files])])

    def restore(self, lap: Lap, mark: Mark, resume: Resume) -> None:
        if resume.moved:
            raise CannotMove(
                f"This state cannot move to another world size: {self.source.title} deals whole files to the shards. "
                "Pass shard_equal_rows=True."
            )
        super().restore(lap, mark, resume)
