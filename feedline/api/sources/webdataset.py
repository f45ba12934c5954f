"""`WebDataset`."""

import os
import re
from collections.abc import Sequence
from typing import Any

from feedline.api.cache import DatasetCache
from feedline.api.pipeline import recorded
from feedline.api.sources.arguments import AsPython, SamplerLike, python_columns
from feedline.api.sources.files import FilesDataset
from feedline.common.checks import Count, Name, Names, PathLike, Positive, as_names
from feedline.ops.formats.webdataset import ENDINGS, Shards
from feedline.ops.ordering.samplers import Shuffle
from feedline.storage.layouts import find_data
from feedline.storage.paths import Paths

_JOINT = re.compile(r"(?<=\.tar)::|(?<=gz)::|(?<=\.zst)::|(?<=\.bz2)::|(?<=\.xz)::|(?<=})::")


def _parts(path: PathLike) -> Sequence[PathLike]:
    """The paths that "::" joins, as the `webdataset` library writes a list."""
    return _JOINT.split(path) if isinstance(path, str) and not os.path.lexists(path) else [path]


class WebDataset(FilesDataset):
    """Tar shards, in which neighbouring members with one stem make up a row. Paths may hold `{000..127}` and `{a,b}`.

    The columns are the first row's extensions. `columns_list` may also name `__key__`, and alternatives such as
    "jpg;png". `cls` is an int64, `txt` a string, `json` and `npy` are parsed, and all else is its bytes as uint8.
    `defaults` gives the values of members that some rows lack. `as_python` gives all or some columns as plain Python
    values, and None for a missing member. `split` and `config_name` are as for `ParquetDataset`. Shards that `save`
    wrote give the columns that were saved.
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
        as_python: AsPython = False,
        split: Name | None = None,
        config_name: Name | None = None,
    ) -> None:
        given = [dataset_files] if isinstance(dataset_files, str | os.PathLike) else dataset_files
        paths = [path for one in given for path in _parts(one)]
        files = find_data(Shards.name, paths, ENDINGS, split, config_name)
        op = Shards(files, as_names(columns_list), defaults or {}, python_columns(as_python))
        super().__init__(op, num_samples, num_parallel_workers, shuffle, num_shards, shard_id, cache, sampler=sampler)
