"""`CustomDataset` and `PerFileDataset`."""

import os
from collections.abc import Sequence
from typing import Annotated, Any

from feedline.api.cache import DatasetCache
from feedline.api.dataset import SourceDataset
from feedline.api.pipeline import recorded
from feedline.api.sources.arguments import SamplerLike, choose_sampler
from feedline.api.sources.tables import ParquetDataset
from feedline.api.sources.text_files import CSVDataset, JsonLinesDataset
from feedline.api.sources.webdataset import WebDataset
from feedline.common.checks import INT32_MAX, Count, Name, Names, PathLike, Positive, as_names, between
from feedline.ops.extensions import ExternalSource, FileReader, Source
from feedline.ops.per_file.lists import FileList, Loose, Members, Table, common_folder
from feedline.ops.per_file.source import PerFile
from feedline.storage import Paths, find_files, locate

_SHARDS = (".tar", ".tar.gz", ".tgz")
_TABLES: dict[tuple[str, ...], tuple[Any, dict[str, Any]]] = {
    (".csv",): (CSVDataset, {}),
    (".tsv",): (CSVDataset, {"field_delim": "\t"}),
    (".jsonl", ".ndjson", ".json"): (JsonLinesDataset, {}),
    (".parquet", ".parq", ".pq"): (ParquetDataset, {}),
}
_SAMPLING = {"num_samples", "num_parallel_workers", "shuffle", "sampler", "num_shards", "shard_id", "cache"}


class CustomDataset(SourceDataset):
    """The rows of a `Source` of your own, with the arguments that all sources have. It shuffles unless told not to.

    >>> class Squares(Source):
    ...     count: int
    ...     def columns(self):
    ...         return ["x"]
    ...     def __len__(self):
    ...         return self.count
    ...     def read(self, index, resource):
    ...         return (index * index,)
    >>> [int(x) for (x,) in CustomDataset(Squares(4), shuffle=False)]
    [0, 1, 4, 9]
    """

    @recorded
    def __init__(
        self,
        source: Source,
        *,
        num_samples: Count | None = None,
        num_parallel_workers: Positive | None = None,
        shuffle: bool | None = None,
        sampler: SamplerLike | None = None,
        num_shards: Positive | None = None,
        shard_id: int | None = None,
        cache: DatasetCache | None = None,
    ) -> None:
        chosen = choose_sampler("CustomDataset", sampler, shuffle, num_samples, num_shards, shard_id)
        super().__init__(ExternalSource(source), chosen, num_parallel_workers, cache=cache)


def _table(
    owner: str, files: Paths, ending: tuple[str, ...], path_column: str, root: Any, options: dict[str, Any]
) -> Table:
    if misplaced := options.keys() & _SAMPLING:
        raise ValueError(f"pass {min(misplaced)} as an argument of its own, and not in table_options.")
    tables = find_files(owner, files, ending)
    if root is None and len({table.parent for table in tables}) > 1:
        raise ValueError("the tables are in several folders. Pass the one that their paths start from as root.")
    kind, defaults = _TABLES[ending]
    return Table(
        kind(files, **defaults | options)._op, path_column, common_folder(tables) if root is None else locate(root)
    )


def _file_list(owner: str, files: Paths, endings: tuple[str, ...], **given: Any) -> FileList:
    """The list that the paths stand for. `given` are the arguments that only one kind of list takes."""
    paths = [files] if isinstance(files, str | os.PathLike) else files
    places = list(map(locate, paths))

    def only(kind: str, *taken: str) -> None:
        if unused := [name for name, value in given.items() if value is not None and name not in taken]:
            raise ValueError(f"{unused[0]} does not apply to {kind}, such as {places[0]}.")

    def all_end_in(suffixes: tuple[str, ...]) -> bool:
        return all(place.name.lower().endswith(suffixes) for place in places) and not set(suffixes) & set(endings)

    if len(places) == 1 and places[0].is_folder():
        only("a folder", "extensions", "class_indexing")
        return Loose.in_folder(places[0], endings, given["class_indexing"])
    if all_end_in(_SHARDS):
        only("tar shards", "extensions")
        return Members(WebDataset(files)._op, endings, bool(places[0].store))  # type: ignore[arg-type]
    if ending := next(filter(all_end_in, _TABLES), None):
        only("a table", "path_column", "root", "table_options")
        return _table(owner, files, ending, given["path_column"] or "path", given["root"], given["table_options"] or {})
    only("a list of files", "extensions")
    found = find_files(owner, files, endings)
    if given["extensions"] and not (found := [file for file in found if file.name.lower().endswith(endings)]):
        raise ValueError(f"none of the files ends in {', '.join(endings)}.")
    listings = {suffix for suffixes in (_SHARDS, *_TABLES) for suffix in suffixes} - {*endings}
    packed = tuple(suffix + codec for suffix in listings for codec in ("", ".gz", ".zst", ".bz2", ".xz"))
    if odd := next((file for file in found if file.name.lower().endswith(packed)), None):
        raise ValueError(f"{odd} is a table or an archive. Name only those, with their ending, and unpack a table.")
    return Loose.of_files(found)


class PerFileDataset(SourceDataset):
    """The rows that a `FileReader` makes of some files, wherever they are kept. It shuffles unless told not to.

    `files` are paths or URIs. A folder gives its files that have the reader's extensions, or `extensions`, and an int32
    `label` by subfolder, as in `ImageFolderDataset`; one without subfolders has no labels, nor has a glob. A CSV, TSV,
    JSON Lines or Parquet table gives the files in its column `path_column`, by default "path", and its other columns.
    Its paths start from `root`, by default its own folder, and `table_options` go to the dataset that reads it. Tar
    shards give each row's member with such an extension, and the other members as in `WebDataset`. `columns_list`
    picks among those other columns, and `with_path` adds the file's name as `path`.

    >>> class Size(FileReader):
    ...     extensions = (".bin",)
    ...     def columns(self):
    ...         return ["size"]
    ...     def read(self, file, part, row, rng):
    ...         return len(file.read())
    >>> np.zeros(3, np.uint8).tofile("three.bin")
    >>> [int(size) for (size,) in PerFileDataset(".", Size())]
    [3]
    """

    _op: PerFile

    @recorded
    def __init__(
        self,
        files: Paths,
        reader: FileReader,
        *,
        extensions: Sequence[Name] | None = None,
        class_indexing: dict[str, Annotated[int, between(-INT32_MAX - 1, INT32_MAX)]] | None = None,
        path_column: Name | None = None,
        root: PathLike | None = None,
        table_options: dict[str, Any] | None = None,
        columns_list: Names | None = None,
        with_path: bool = False,
        num_samples: Count | None = None,
        num_parallel_workers: Positive | None = None,
        shuffle: bool | None = None,
        sampler: SamplerLike | None = None,
        num_shards: Positive | None = None,
        shard_id: int | None = None,
        cache: DatasetCache | None = None,
    ) -> None:
        name = type(self).__name__
        endings = tuple("." + ending.lower().lstrip(".") for ending in extensions or reader.extensions)
        for_tables = {"path_column": path_column, "root": root, "table_options": table_options}
        try:
            listed = _file_list(
                name, files, endings, extensions=extensions, class_indexing=class_indexing, **for_tables
            )
        except ValueError as error:
            raise ValueError(f"{name}: {str(error).removeprefix(f'{name}: ')}") from None
        op = PerFile(name, listed, reader, None if columns_list is None else as_names(columns_list), with_path)
        chosen = choose_sampler(name, sampler, shuffle, num_samples, num_shards, shard_id)
        super().__init__(op, chosen, num_parallel_workers, cache=cache)

    def get_class_indexing(self) -> dict[str, int]:
        """The label of each subfolder. Pass it as another folder's `class_indexing` to give both the same labels."""
        return dict(self._op.list.classes or {})

    def num_classes(self) -> int | None:
        return len(self.get_class_indexing()) or None
