"""The base class of datasets whose rows a sampler picks, and the arguments that all sources share."""

from collections.abc import Iterable
from typing import Any

from feedline.api.dataset import Dataset
from feedline.api.pipeline import Node
from feedline.common.checks import checked
from feedline.ops.base import Op
from feedline.ops.ordering.sampled import sampled
from feedline.ops.ordering.samplers import (
    BaseSampler,
    DistributedSampler,
    RandomSampler,
    SequentialSampler,
    Shuffle,
    as_sampler,
    stacked,
)
from feedline.ops.ordering.shard import Shard
from feedline.ops.ordering.views import Shuffle as ShuffleWindow
from feedline.ops.ordering.views import Take

SamplerLike = BaseSampler | Iterable[int] | int

# Rows that can only be read in order are shuffled within windows of this many.
STREAM_WINDOW = 1024


def choose_sampler(
    owner: str,
    sampler: SamplerLike | None,
    shuffle: bool | Shuffle | None,
    num_samples: int | None,
    num_shards: int | None,
    shard_id: int | None,
    conflict: type[Exception] = RuntimeError,
) -> BaseSampler:
    """The sampler that a source's arguments stand for. Shuffling is on unless it is turned off."""
    if (num_shards is None) != (shard_id is None):
        raise conflict(f"{owner}: num_shards and shard_id go together; give both or neither.")
    if num_shards is not None and shard_id is not None and not 0 <= shard_id < num_shards:
        raise ValueError(f"{owner}: shard_id must be from 0 to {num_shards - 1}, got {shard_id}.")
    if sampler is not None:
        others = {"shuffle": shuffle, "num_samples": num_samples, "num_shards": num_shards}
        if given := [name for name, value in others.items() if value is not None]:
            raise conflict(f"{owner}: sampler cannot be combined with {given[0]}; say that in the sampler instead.")
        return as_sampler(sampler)
    level = {None: Shuffle.GLOBAL, True: Shuffle.GLOBAL, False: Shuffle.FALSE}.get(shuffle, shuffle)  # type: ignore[arg-type]
    assert isinstance(level, Shuffle)
    if num_shards is not None and shard_id is not None:
        return DistributedSampler(num_shards, shard_id, level, num_samples)
    return SequentialSampler(0, num_samples) if level == Shuffle.FALSE else RandomSampler(False, num_samples, level)


def _in_order(rows: Op, sampler: BaseSampler | None, where: str) -> Op:
    """A chain of samplers as views that need no random access."""
    for link in sampler._chain() if sampler else ():
        shard = link if isinstance(link, DistributedSampler) else DistributedSampler(1, 0)
        plain = isinstance(link, DistributedSampler) or (isinstance(link, SequentialSampler) and not link.start_index)
        if not plain and (not isinstance(link, RandomSampler) or link.replacement):
            raise ValueError(f"{type(link).__name__} needs random access, and these rows can only be read in order.")
        views: list[Op] = [Shard(shard.num_shards, shard.shard_id, None, shard.offset)] * (shard.num_shards > 1)
        views += [ShuffleWindow(STREAM_WINDOW)] * link._shuffles + [Take(link.num_samples or 0)] * bool(
            link.num_samples
        )
        for view in views:
            rows = view.linked([rows])
            rows.where = where
    return rows


class SourceDataset(Dataset):
    """A dataset whose rows a sampler picks."""

    def __init__(
        self,
        op: Op,
        sampler: BaseSampler | None,
        num_parallel_workers: int | None = None,
        decode: Iterable[Op] = (),
        cache: Any = None,
        inputs: Iterable[Node] = (),
    ) -> None:
        """`decode` are maps that belong to the source, such as the one that `decode=True` asks for."""
        super().__init__(op, list(inputs))
        self._sampler, self._decode, self._cache = sampler, list(decode), cache
        self._first_sampler = sampler
        for one in (op, *self._decode):
            one.workers, one.where = num_parallel_workers, op.where

    def _rows(self) -> Op:
        """The ops that the sampler picks from."""
        return super()._tree()

    def _sampled(self, rows: Op, sampler: BaseSampler | None) -> Op:
        streamed = any(not op.one_to_one for op in rows.walk())
        return (_in_order if streamed else sampled)(rows, sampler, self._op.where)

    def _tree(self) -> Op:
        tree = self._sampled(self._rows(), self._sampler)
        for op in self._decode:
            tree = op.linked([tree])
        tree.cache = self._cache
        return tree

    @checked
    def use_sampler(self, new_sampler: BaseSampler) -> None:
        """Replace this dataset's sampler, in place."""
        self._sampled(self._rows(), new_sampler)
        self._sampler = new_sampler
        self._epochs.edited()

    @checked
    def add_sampler(self, new_sampler: BaseSampler) -> None:
        """Let another sampler pick from what the present one gives, in place."""
        self.use_sampler(stacked(new_sampler, self._sampler))
