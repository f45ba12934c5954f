"""The order and the shards of a source that is a list of files."""

from typing import Any

import numpy as np

from feedline.blocks.keys import derive
from feedline.blocks.runs import ends_of, grouped
from feedline.common.errors import OpError
from feedline.native._order import permute
from feedline.ops.base import Share, View
from feedline.ops.formats.file_source import FileSource
from feedline.ops.joins import Flag
from feedline.ops.ordering.samplers import BaseSampler, Order, Population, Shuffle, shuffled_by
from feedline.ops.ordering.shard import Dealt, Shard, ShardRouter
from feedline.ops.positions import Checkpoint, Lap, Size
from feedline.ops.router import CannotMove, Part, Resume, Route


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


def _records(source: FileSource, numbers: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Those of some rows of some files, which are numbered as if there were no others."""
    ends = ends_of(source.files()[numbers])
    files = np.searchsorted(ends, rows, "right") - 1
    return source.catalog.ends[numbers[files]] + rows - ends[files]


class RowShard(Shard):
    """The order of a set of files, and a share of equal length for each rank.

    With shuffling, a rank takes every nth row of the shuffled order. Without, each reads one consecutive range: with
    10 rows and 3 ranks, 0-3, 4-7, and 8-9 with two rows of padding. Those rows are numbered as if they were dealt in
    turn (0, 4, 8, 1, 5, 9, ...), so that `ShardRouter` can share out the unread ones when the world size changes.
    """

    def __init__(self, source: FileSource, level: Shuffle, num_shards: int, shard_id: int, limit: int | None) -> None:
        super().__init__(num_shards, shard_id, limit)
        self.source, self.level, self.shuffles = source, level, level != Shuffle.FALSE

    def identity(self) -> Any:
        return type(self).__name__, self.level.value, self.limit

    def file_numbers(self) -> np.ndarray:
        """The files that the order is over."""
        return np.arange(len(self.source.catalog.files))

    def identity_in_any_world(self) -> Any:
        return self.level.value, self.limit

    def dealt(self, ranks: int, by_file: bool, key: int) -> Dealt:
        source, numbers = self.source, np.arange(len(self.source.catalog.files))
        if by_file:
            return self._dealt_files([numbers[rank::ranks] for rank in range(ranks)], key)
        order, total, longest = file_order(source, numbers, self.level, key), len(source), -(-len(source) // ranks)

        def locate(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            slots = rows if self.shuffles else rows % ranks * longest + rows // ranks
            return order.pick(slots), slots

        stops = [-((rank - total) // ranks) if self.shuffles else total - rank * longest for rank in range(ranks)]
        return Dealt([max(0, min(stop, self.limit or stop, longest)) for stop in stops], locate)

    def _dealt_files(self, shares: list[np.ndarray], key: int) -> Dealt:
        orders = [file_order(self.source, numbers, self.level, key).head(self.limit) for numbers in shares]

        def locate(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            (positions, ranks), records = np.divmod(rows, len(shares)), np.empty_like(rows)
            for rank in np.unique(ranks).tolist():
                theirs = ranks == rank
                records[theirs] = _records(self.source, shares[rank], orders[rank].pick(positions[theirs]))
            return records, records

        return Dealt([order.size for order in orders], locate)


class _RowShardRouter(ShardRouter[RowShard], of=RowShard):
    def start(self) -> None:
        super().start()
        self._orders: dict[Lap, Order] = self.per_lap()

    def order(self, lap: Lap) -> Order:
        if lap not in self._orders:
            self._orders[lap] = file_order(self.op.source, self.op.file_numbers(), self.op.level, self.order_key(lap))
        return self._orders[lap]

    def to_share(self, lap: Lap, want: int) -> tuple[int, Size]:
        if self.op.shuffles:
            return super().to_share(lap, want)
        if worlds := self.earlier.get(lap):
            return worlds[-1].stop, Size(worlds[-1].unread, True)
        rows = super().to_share(lap, want)[1].known
        return 0, Size(rows + -rows % self.op.num_shards, True)  # the padding of the last range is dealt too

    def route(self, lap: Lap, positions: np.ndarray) -> Route:
        (part,), join = super().route(lap, positions)
        slots, total = part.positions, len(self.op.source)
        ranks = self.earlier[lap][0].ranks if lap in self.earlier else self.op.num_shards
        if not self.op.shuffles and ranks > 1:
            slots = slots % ranks * -(-total // ranks) + slots // ranks
            padding = (slots >= total) | (join.padding if isinstance(join, Flag) else False)
            slots, join = slots % total, Flag(padding) if padding.any() else None
        return Route([Part(self.inputs[0], lap, self.order(lap).pick(slots), slots)], join)

    def restore(self, lap: Lap, checkpoint: Checkpoint, resume: Resume) -> None:
        super().restore(lap, checkpoint, resume)
        if not self.op.shuffles and lap in self.earlier:
            first = self.earlier[lap][0]
            self.earlier[lap][0] = first._replace(total=first.end * first.ranks)


class FileShard(RowShard):
    """File j belongs to shard j mod n, whatever the shuffle level. Shards may differ in length and are not padded."""

    deals_files = True

    def prepare(self) -> None:
        if (files := len(self.source.catalog.files)) < self.num_shards:
            raise OpError(
                f"{self.source.name} at {self.where} cannot deal {files} file{'s' if files > 1 else ''} to "
                f"{self.num_shards} shards. Pass shard_equal_rows=True to deal rows instead."
            )

    @property
    def share(self) -> Share:  # type: ignore[override]
        return Share(self.shard_id, self.num_shards, padded=False)

    def why_uneven(self) -> str:
        totals = [int(self.source.files()[shard :: self.num_shards].sum()) for shard in range(self.num_shards)]
        even = len({min(total, self.limit or total) for total in totals}) == 1
        return "" if even else f"the files of {self.source.name} at {self.where}, unless shard_equal_rows is set"

    def file_numbers(self) -> np.ndarray:
        return super().file_numbers()[self.shard_id :: self.num_shards]


class _FileShardRouter(_RowShardRouter, of=FileShard):
    def size(self, lap: Lap, want: int) -> Size:
        return Size(self.order(lap).head(self.op.limit).size, True)

    def route(self, lap: Lap, positions: np.ndarray) -> Route:
        records = _records(self.op.source, self.op.file_numbers(), self.order(lap).pick(positions))
        return Route([Part(self.inputs[0], lap, records)])

    def restore(self, lap: Lap, checkpoint: Checkpoint, resume: Resume) -> None:
        if resume.moved:
            raise CannotMove(
                f"This state cannot move to another world size: {self.inputs[0].op.title} deals whole files to the "
                "shards. Pass shard_equal_rows=True."
            )
        super().restore(lap, checkpoint, resume)


class FileOrder(BaseSampler):
    """The sampler that the `shuffle`, `num_samples` and sharding arguments of a set of files stand for."""

    def __init__(self, view: View) -> None:
        self.view = view
