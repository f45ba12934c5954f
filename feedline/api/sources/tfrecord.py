"""`TFRecordDataset`."""

from typing import Any, Literal

from feedline.api.cache import DatasetCache
from feedline.api.pipeline import recorded
from feedline.api.sources.arguments import SamplerLike
from feedline.api.sources.files import FilesDataset
from feedline.blocks.fields import Field
from feedline.common.checks import Count, Names, PathLike, Positive, as_names
from feedline.ops.formats.tfrecord import TFRecords
from feedline.ops.ordering.samplers import Shuffle
from feedline.ops.schema import Schema, as_schema
from feedline.storage.paths import Paths, find_files


def _shape(column: dict[str, Any]) -> tuple[int, ...]:
    """A column none of whose sizes is known is flat, whatever its rank."""
    shape = tuple(column.get("shape", [-1]))
    return (-1,) if set(shape) == {-1} else shape


def _fields(schema: Schema) -> dict[str, Field]:
    fields = [Field(column["name"], column["type"], _shape(column)) for column in schema.columns]
    for name, kind, shape in fields:
        if shape.count(-1) > 1:
            raise RuntimeError(f'TFRecordDataset: "{name}" has several unknown sizes, and a record stores no shape.')
        if not kind.startswith(("int", "uint", "float", "bool", "string", "bytes")):
            raise ValueError(f'TFRecordDataset: "{name}" is declared as {kind}, which no feature can become.')
    return {field.name: field for field in fields}


class TFRecordDataset(FilesDataset):
    """The `tf.train.Example` records of TFRecord files, with both checksums verified.

    Without a `schema` the columns are the first record's features, sorted, each 1-D: int64, float32, uint8 for one
    byte string and bytes for several. A schema selects, casts and reshapes them. `defaults` gives the values of
    features that some records lack.

    Shards take whole files, unless `shard_equal_rows` deals rows. A compressed file is unpacked once into the cache
    folder, so that it too can be read in any order.
    """

    @recorded
    def __init__(
        self,
        dataset_files: Paths,
        schema: Schema | PathLike | None = None,
        columns_list: Names | None = None,
        num_samples: Count | None = None,
        num_parallel_workers: Positive | None = None,
        shuffle: bool | Shuffle = Shuffle.GLOBAL,
        num_shards: Positive | None = None,
        shard_id: int | None = None,
        shard_equal_rows: bool = False,
        cache: DatasetCache | None = None,
        compression_type: Literal["", "GZIP", "ZLIB"] | None = None,
        *,
        sampler: SamplerLike | None = None,
        defaults: dict[str, Any] | None = None,
    ) -> None:
        files, names = find_files("TFRecordDataset", dataset_files), as_names(columns_list)
        declared = Schema() if schema is None else as_schema(schema)
        op = TFRecords(files, names, _fields(declared), defaults or {}, compression_type or "")
        limit = num_samples or declared.num_rows
        by_file = (num_shards or 1) > 1 and not shard_equal_rows and not (compression_type and limit)
        # The default level cannot be told from one that was given, so it does not conflict with a sampler.
        level = None if sampler is not None and shuffle is Shuffle.GLOBAL else shuffle
        super().__init__(op, limit, num_parallel_workers, level, num_shards, shard_id, cache, by_file, sampler)
