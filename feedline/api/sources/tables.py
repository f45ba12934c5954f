"""`ParquetDataset` and `ArrowDataset`."""

from typing import Any

from feedline.api.cache import DatasetCache
from feedline.api.pipeline import recorded
from feedline.api.sources.arguments import AsPython, SamplerLike, python_columns
from feedline.api.sources.files import FilesDataset
from feedline.common.checks import Count, Name, Names, Positive, as_names
from feedline.ops.ordering.samplers import Shuffle
from feedline.storage.layouts import find_data
from feedline.storage.paths import Paths


class ParquetDataset(FilesDataset):
    """The rows of Parquet files, or of those under a folder.

    Lists become arrays, a Hugging Face image its file's bytes as uint8, and other structs a column per field, named
    `outer.inner`. The files' schemas are unified. `defaults` stand in for nulls and for columns that a file lacks.
    Shuffling permutes the row groups, and then the rows of several at a time.

    `as_python` gives all or some columns as plain Python values, with None for a null, and the column `__row__` is the
    whole row as a dict. In a Hugging Face folder, `split` and `config_name` pick the files. Folders named `key=value`
    add a column.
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
        from feedline.ops.formats.parquet import Parquet

        files = find_data(Parquet.name, dataset_files, (".parquet", ".parq", ".pq"), split, config_name)
        op = Parquet(files, as_names(columns_list), defaults or {}, python_columns(as_python))
        super().__init__(op, num_samples, num_parallel_workers, shuffle, num_shards, shard_id, cache, sampler=sampler)


class ArrowDataset(FilesDataset):
    """The rows of Arrow IPC files or streams, which include Feather files and Hugging Face's `save_to_disk`.

    Columns and arguments are as for `ParquetDataset`, with record batches in the place of row groups.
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
        from feedline.ops.formats.arrow_ipc import ArrowIPC

        files = find_data(ArrowIPC.name, dataset_files, (".arrow", ".arrows", ".feather", ".ipc"), split, config_name)
        op = ArrowIPC(files, as_names(columns_list), defaults or {}, python_columns(as_python))
        super().__init__(op, num_samples, num_parallel_workers, shuffle, num_shards, shard_id, cache, sampler=sampler)
