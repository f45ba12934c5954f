"""`MindDataset`."""

from typing import Any

from feedline.api.cache import DatasetCache
from feedline.api.pipeline import recorded
from feedline.api.sources.arguments import SamplerLike, choose_sampler
from feedline.api.sources.files import FilesDataset
from feedline.common.checks import Count, Names, Positive, as_names
from feedline.ops.formats.mindrecord.source import MindRecords, find_set
from feedline.ops.ordering.samplers import Shuffle
from feedline.storage.paths import Paths


def _check_padding(names: list[str], sample: dict[str, Any] | None, count: int | None) -> None:
    if (sample is None) != (count is None):
        raise RuntimeError("MindDataset: padded_sample and num_padded go together; give both or neither.")
    if sample is not None and not names:
        raise RuntimeError("MindDataset: padded_sample needs columns_list.")
    if sample is not None and (missing := [name for name in names if name not in sample]):
        raise ValueError(f'MindDataset: padded_sample has no value for the column "{missing[0]}".')


class MindDataset(FilesDataset):
    """The rows of MindRecord files. One path stands for its whole set, and a list for just those files, in order.

    Columns come in ASCII order unless `columns_list` gives one. A bytes field has the shape (1,). `num_padded` copies
    of `padded_sample` are added before shuffling and sharding, and `mark_padding` marks them.
    """

    @recorded
    def __init__(
        self,
        dataset_files: Paths,
        columns_list: Names | None = None,
        num_parallel_workers: Positive | None = None,
        shuffle: bool | Shuffle | None = None,
        num_shards: Positive | None = None,
        shard_id: int | None = None,
        sampler: SamplerLike | None = None,
        padded_sample: dict[str, Any] | None = None,
        num_padded: Count | None = None,
        num_samples: Count | None = None,
        cache: DatasetCache | None = None,
    ) -> None:
        names = as_names(columns_list)
        _check_padding(names, padded_sample, num_padded)
        chosen = choose_sampler("MindDataset", sampler, shuffle, num_samples, num_shards, shard_id)
        if shuffle in (Shuffle.FILES, Shuffle.INFILE) and num_samples:
            raise ValueError(f"MindDataset: {shuffle} cannot be combined with num_samples.")
        files = find_set("MindDataset", dataset_files)
        op = MindRecords(files, names, padded_sample, num_padded or 0).replace(shards=num_shards or 1)
        if op.remote and sampler is None and not num_padded and shuffle not in (False, Shuffle.FALSE):
            super().__init__(op, num_samples, num_parallel_workers, shuffle, num_shards, shard_id, cache)
        else:  # only the order above goes by chunks; a sampler's shards take every nth row
            super().__init__(op, None, num_parallel_workers, None, None, None, cache, sampler=chosen)
