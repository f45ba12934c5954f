"""The base class of datasets that read a list of record or text files."""

from typing import Any

from feedline.api.dataset import SourceDataset
from feedline.api.sources.arguments import SamplerLike, choose_sampler
from feedline.ops.base import Op
from feedline.ops.formats.file_source import FileSource
from feedline.ops.ordering.file_order import FileOrder, FileShard, RowShard
from feedline.ops.ordering.samplers import Shuffle


def level_of(shuffle: bool | Shuffle | None) -> Shuffle:
    return shuffle if isinstance(shuffle, Shuffle) else Shuffle.FALSE if shuffle is False else Shuffle.GLOBAL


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
        level = level_of(shuffle)
        if sampler is None:
            view = (FileShard if by_file else RowShard)(op, level, num_shards or 1, shard_id or 0, num_samples or None)
            chosen = FileOrder(view)
        super().__init__(op, chosen, num_parallel_workers, decode, cache)
