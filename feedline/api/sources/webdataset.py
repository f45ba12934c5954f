"""`WebDataset`."""

import os
from typing import Any

from feedline.api.cache import DatasetCache
from feedline.api.pipeline import recorded
from feedline.api.sources.arguments import SamplerLike
from feedline.api.sources.files import FilesDataset
from feedline.common.checks import Count, Names, Positive, as_names
from feedline.ops.formats.webdataset import ENDINGS, Shards, expand_braces
from feedline.ops.ordering.samplers import Shuffle
from feedline.storage.paths import Paths, find_files


class WebDataset(FilesDataset):
    """Tar shards, in which neighbouring members with one stem make up a row. Paths may hold ranges: `{000..127}`.

    The columns are the first row's extensions. `columns_list` may also name `__key__`, and alternatives such as
    "jpg;png". `cls` is an int64, `txt` a string, `json` and `npy` are parsed, and all else is its bytes as uint8.
    `defaults` gives the values of members that some rows lack.
    """

    @recorded
    def __init__(
        self,
        dataset_files: Paths,
        columns_list: Names | None = None,
        *,
        num_samples: Count | None = None,
        num_parallel_workers: Positive | None = None,
        shuffle: bool | Shuffle | None = None,
        num_shards: Positive | None = None,
        shard_id: int | None = None,
        sampler: SamplerLike | None = None,
        cache: DatasetCache | None = None,
        defaults: dict[str, Any] | None = None,
    ) -> None:
        given = [dataset_files] if isinstance(dataset_files, str | os.PathLike) else dataset_files
        paths = [path for pattern in given for path in expand_braces(os.fsdecode(pattern))]
        op = Shards(find_files(Shards.name, paths, ENDINGS), as_names(columns_list), defaults or {})
        super().__init__(op, num_samples, num_parallel_workers, shuffle, num_shards, shard_id, cache, sampler=sampler)
