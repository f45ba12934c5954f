"""`TextFileDataset`, `CSVDataset` and `JsonLinesDataset`."""

from collections.abc import Sequence
from typing import Annotated, Any

from feedline.api.cache import DatasetCache
from feedline.api.pipeline import recorded
from feedline.api.sources.files import FilesDataset
from feedline.common.checks import DISTINCT, Count, Name, Positive, Rule
from feedline.ops.formats.json_lines import JsonLines
from feedline.ops.formats.lines import TextFile
from feedline.ops.ordering.samplers import Shuffle
from feedline.storage.paths import Paths, find_files

_DELIMITER = Rule(
    lambda x: len(x) == 1 and x.isascii() and x not in '"\r\n\0', "be one ASCII character, not a quote or a line end"
)
_Names = Annotated[Sequence[Name], DISTINCT]


class TextFileDataset(FilesDataset):
    """The lines of text files, without their line ends, in the column `text`. Empty lines are left out.

    `dataset_files` are paths, globs or URIs, and are sorted.
    """

    @recorded
    def __init__(
        self,
        dataset_files: Paths,
        num_samples: Count | None = None,
        num_parallel_workers: Positive | None = None,
        shuffle: bool | Shuffle = Shuffle.GLOBAL,
        num_shards: Positive | None = None,
        shard_id: int | None = None,
        cache: DatasetCache | None = None,
        *,
        encoding: str = "utf-8",
    ) -> None:
        op = TextFile(find_files(TextFile.name, dataset_files, (".txt",)), encoding)
        super().__init__(op, num_samples, num_parallel_workers, shuffle, num_shards, shard_id, cache)


class CSVDataset(FilesDataset):
    """The rows of CSV files. Each file's first line is its header, unless `column_names` is given.

    Columns are strings. An item of `column_defaults` makes its column int32, float32 or a string by its own type,
    and stands in for the column's empty fields.
    """

    @recorded
    def __init__(
        self,
        dataset_files: Paths,
        field_delim: Annotated[str, _DELIMITER] = ",",
        column_defaults: Sequence[int | float | str] | None = None,
        column_names: _Names | None = None,
        num_samples: Count | None = None,
        num_parallel_workers: Positive | None = None,
        shuffle: bool | Shuffle = Shuffle.GLOBAL,
        num_shards: Positive | None = None,
        shard_id: int | None = None,
        cache: DatasetCache | None = None,
        *,
        encoding: str = "utf-8",
    ) -> None:
        from feedline.ops.formats.delimited import Csv

        files = find_files(Csv.name, dataset_files, (".csv", ".tsv"))
        op = Csv(files, encoding, field_delim, column_defaults or (), column_names or ())
        super().__init__(op, num_samples, num_parallel_workers, shuffle, num_shards, shard_id, cache)


class JsonLinesDataset(FilesDataset):
    """Files with one JSON object to a line, and a column for each key or for those in `columns_list`.

    Numbers are int64 or float64, lists are arrays, objects are dicts, and a list of objects is a dict of arrays.
    Keys and types are taken from a sample of each file. `column_defaults` gives values for missing keys and nulls.
    """

    @recorded
    def __init__(
        self,
        dataset_files: Paths,
        columns_list: _Names | None = None,
        column_defaults: dict[Name, Any] | None = None,
        num_samples: Count | None = None,
        num_parallel_workers: Positive | None = None,
        shuffle: bool | Shuffle = Shuffle.GLOBAL,
        num_shards: Positive | None = None,
        shard_id: int | None = None,
        cache: DatasetCache | None = None,
        *,
        encoding: str = "utf-8",
    ) -> None:
        files = find_files(JsonLines.name, dataset_files, (".jsonl", ".ndjson", ".json"))
        op = JsonLines(files, encoding, columns_list or (), column_defaults or {})
        super().__init__(op, num_samples, num_parallel_workers, shuffle, num_shards, shard_id, cache)
