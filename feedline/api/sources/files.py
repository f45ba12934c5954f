"""The base class of datasets that read a list of record or text files."""

import copy
from typing import Any

from feedline.api.sources.arguments import SamplerLike, SourceDataset, choose_sampler
from feedline.ops.base import Op
from feedline.ops.formats.file_source import FileSource
from feedline.ops.ordering.file_order import FileShard, RowShard
from feedline.ops.ordering.sampled import sampled
from feedline.ops.ordering.samplers import BaseSampler, Shuffle


def _after_first(sampler: BaseSampler) -> BaseSampler | None:
    """A chain of samplers less the one that runs first."""
    if sampler.child_sampler is None:
        return None
    rest = copy.copy(sampler)
    rest.child_sampler = _after_first(sampler.child_sampler)
    return rest


class FilesDataset(SourceDataset):
    """Rows from sorted files, in one fixed order unless they are shuffled.

    `num_samples` counts per shard and cuts after shuffling. Shards are padded to one length: consecutive ranges of
    the rows, or every nth row of a shuffled order. With `by_file` they take whole files instead.
    """

    def __init__(
        self,
        op: FileSource,
        num_samples: int | None,
        num_parallel_workers: int | None,
        shuffle: bool | Shuffle | None,
        num_shards: int | None,
        shard_id: int | None,
        cache: Any = None,
        by_file: bool = False,
        sampler: SamplerLike | None = None,
        decode: tuple[Op, ...] = (),
    ) -> None:
        chosen = choose_sampler(op.name, sampler, shuffle, num_samples, num_shards, shard_id)
        level = shuffle if isinstance(shuffle, Shuffle) else Shuffle.FALSE if shuffle is False else Shuffle.GLOBAL
        self._own = chosen if sampler is None else None
        self._shard = (FileShard if by_file else RowShard)(level, num_shards or 1, shard_id or 0, num_samples or None)
        super().__init__(op, chosen, num_parallel_workers, decode, cache)

    def _sampled(self, rows: Op, sampler: BaseSampler | None) -> Op:
        if sampler is None or sampler._chain()[0] is not self._own:
            return super()._sampled(rows, sampler)
        shard = self._shard.linked([rows])
        shard.where = self._op.where
        return sampled(shard, rest, shard.where) if (rest := _after_first(sampler)) else shard
