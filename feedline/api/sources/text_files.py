"""`TextFileDataset`, `CSVDataset` and `JsonLinesDataset`."""

from collections.abc import Sequence
from typing import Annotated, Any, Literal

from feedline.api.cache import DatasetCache
from feedline.api.dataset import SourceDataset
from feedline.api.pipeline import recorded
from feedline.api.sources.arguments import AsPython, choose_sampler, python_columns
from feedline.api.sources.files import FilesDataset, level_of
from feedline.common.checks import DISTINCT, Count, Name, Positive, Rule
from feedline.ops.base import Share
from feedline.ops.formats.json_lines import JsonLines
from feedline.ops.formats.line_stream import LineStream, Parse
from feedline.ops.formats.lines import Lines, TextFile
from feedline.ops.node import Node
from feedline.ops.ordering.file_order import FileOrder
from feedline.ops.ordering.samplers import Shuffle
from feedline.ops.ordering.stream_shard import StreamShard
from feedline.storage.compression import codec_by_name
from feedline.storage.layouts import find_data, with_compressed
from feedline.storage.paths import Paths

_DELIMITER = Rule(
    lambda x: len(x) == 1 and x.isascii() and x not in '"\r\n\0', "be one ASCII character, not a quote or a line end"
)
_Names = Annotated[Sequence[Name], DISTINCT]


class LinesDataset(FilesDataset):
    """Text files by random access or, if any of them is compressed, all of them as a stream."""

    def __init__(
        self,
        text: Lines,
        num_samples: int | None,
        workers: int | None,
        shuffle: bool | Shuffle,
        num_shards: int | None,
        shard_id: int | None,
        cache: DatasetCache | None,
        equal_rows: bool,
    ) -> None:
        by_file = (num_shards or 1) > 1 and not equal_rows
        if not any(codec_by_name(file.name) for file in text.all_files):
            super().__init__(text, num_samples, workers, shuffle, num_shards, shard_id, cache, by_file)
            return
        if cache is not None:
            raise ValueError(
                f"{text.name}: compressed files are a stream, which a cache cannot hold. Use save instead."
            )
        choose_sampler(text.name, None, shuffle, num_samples, num_shards, shard_id)  # for its checks
        ranks, rank = num_shards or 1, shard_id or 0
        stream = LineStream(text, level_of(shuffle), Share(rank, ranks, padded=False) if by_file else None)
        shard = StreamShard(*((1, 0) if by_file else (ranks, rank)), num_samples or None)
        SourceDataset.__init__(self, stream, FileOrder(shard), workers, [Parse(stream)])

    def _tree(self) -> Node:
        tree, sampler = super()._tree(), self._sampler
        if not isinstance(self._op, LineStream) or sampler is None or sampler._chain()[0] is self._first_sampler:
            return tree
        # `use_sampler` replaces the order that the arguments gave, and a stream makes that order itself.
        level = level_of(sampler.is_shuffled())
        stream = self._op.replace(level=level, shuffles=sampler.is_shuffled(), share=None)
        return tree.rebuilt(lambda node: node.replace(op=stream) if isinstance(node.op, LineStream) else node)


class TextFileDataset(LinesDataset):
    """The lines of text files, without their line ends, in the column `text`. Empty lines are left out.

    `dataset_files` are paths, globs or URIs, and are sorted. Files that end in .gz, .zst, .bz2 or .xz are read as a
    stream. Without `shard_equal_rows`, shards take whole files and may differ in length. In a Hugging Face folder,
    `split` and `config_name` pick the files.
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
        shard_equal_rows: bool = True,
        split: Name | None = None,
        config_name: Name | None = None,
    ) -> None:
        op = TextFile(find_data(TextFile.name, dataset_files, with_compressed(".txt"), split, config_name), encoding)
        super().__init__(op, num_samples, num_parallel_workers, shuffle, num_shards, shard_id, cache, shard_equal_rows)


class CSVDataset(LinesDataset):
    """The rows of CSV files. Each file's first line is its header, unless `column_names` is given.

    Columns are strings. An item of `column_defaults` makes its column int32, float32 or a string by its own type,
    and stands in for the column's empty fields. `quoting` says how a quote is written within a quoted field, or with
    "none" that no field is quoted. The other arguments, and compressed files, are as for `TextFileDataset`.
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
        shard_equal_rows: bool = True,
        split: Name | None = None,
        config_name: Name | None = None,
        quoting: Literal["double", "none", "backslash"] | None = None,
    ) -> None:
        from feedline.ops.formats.delimited import Csv

        files = find_data(Csv.name, dataset_files, with_compressed(".csv", ".tsv"), split, config_name)
        op = Csv(files, encoding, field_delim, column_defaults or (), column_names or (), quoting)
        super().__init__(op, num_samples, num_parallel_workers, shuffle, num_shards, shard_id, cache, shard_equal_rows)


class JsonLinesDataset(LinesDataset):
    """Files with one JSON object to a line or an array of them: a column for each key, or for those in `columns_list`.

    Numbers are int64 or float64, lists are arrays, objects are dicts, and a list of objects is a dict of arrays.
    Keys and types are taken from a sample of each file. `column_defaults` gives values for missing keys and nulls.

    `as_python` gives all or some columns as plain Python values, with None for a missing key, and the column `__row__`
    is the whole object. The other arguments, and compressed files, are as for `TextFileDataset`.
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
        shard_equal_rows: bool = True,
        split: Name | None = None,
        config_name: Name | None = None,
        as_python: AsPython = False,
    ) -> None:
        endings = with_compressed(".jsonl", ".ndjson", ".json")
        files = find_data(JsonLines.name, dataset_files, endings, split, config_name)
        op = JsonLines(files, encoding, columns_list or (), column_defaults or {}, python_columns(as_python))
        super().__init__(op, num_samples, num_parallel_workers, shuffle, num_shards, shard_id, cache, shard_equal_rows)
