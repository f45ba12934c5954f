"""`PerFileDataset` and `ImageTableDataset`, and the lists of files that their arguments stand for."""

import contextlib
import os
from collections.abc import Iterator, Sequence
from typing import Annotated, Any

from feedline.api.cache import DatasetCache
from feedline.api.dataset import SourceDataset
from feedline.api.pipeline import recorded
from feedline.api.sources.arguments import SamplerLike, choose_sampler
from feedline.api.sources.image_folder import decoding
from feedline.api.sources.tables import ParquetDataset
from feedline.api.sources.text_files import CSVDataset, JsonLinesDataset
from feedline.api.sources.webdataset import WebDataset
from feedline.common.checks import INT32_MAX, Count, Name, Names, PathLike, Positive, as_names, between, check
from feedline.ops.extensions import FileReader
from feedline.ops.formats import webdataset
from feedline.ops.per_file.images import ImageTable
from feedline.ops.per_file.lists import FileList, Loose, Members, common_folder
from feedline.ops.per_file.source import PerFile
from feedline.ops.per_file.tables import Cells, HeldCells, StoredCells, Table
from feedline.storage import Paths, find_files, locate
from feedline.storage.layouts import with_compressed

_TABLES: dict[tuple[str, ...], tuple[Any, dict[str, Any]]] = {
    (".csv",): (CSVDataset, {}),
    (".tsv",): (CSVDataset, {"field_delim": "\t"}),
    (".jsonl", ".ndjson", ".json"): (JsonLinesDataset, {}),
    (".parquet", ".parq", ".pq"): (ParquetDataset, {}),
}
_FOR_TABLES = ("path_column", "label_column", "root", "table_options", "class_indexing")
_Classes = dict[str, Annotated[int, between(-INT32_MAX - 1, INT32_MAX)]]
_SAMPLING = {"num_samples", "num_parallel_workers", "shuffle", "sampler", "num_shards", "shard_id", "cache"}


def _all_end_in(files: Paths, suffixes: tuple[str, ...]) -> bool:
    paths = [files] if isinstance(files, str | os.PathLike) else files
    return all(locate(path).name.lower().endswith(suffixes) for path in paths)


def _table(owner: str, table: Any, given: dict[str, Any], columns_list: Any) -> Table:
    """`given` has the arguments that `_FOR_TABLES` names."""
    options, root = given["table_options"] or {}, None if given["root"] is None else locate(given["root"])
    if misplaced := options.keys() & _SAMPLING:
        raise ValueError(f"pass {min(misplaced)} as an argument of its own, and not in table_options.")
    if HeldCells.takes(table):
        if options:
            raise ValueError("table_options does not apply to a table in memory.")
        cells: Cells = HeldCells(table)
    else:
        if not (
            ending := next((one for one in _TABLES if _all_end_in(check(owner, "table", table, Paths), one)), None)
        ):
            raise ValueError(f"a table's name must end in {', '.join(one[0] for one in _TABLES)}.")
        files, (kind, defaults) = find_files(owner, table, ending), _TABLES[ending]
        if root is None and len({file.parent for file in files}) > 1:
            raise ValueError("the tables are in several folders. Pass the one that their paths start from as root.")
        cells, root = StoredCells(kind(table, **defaults | options)._op), root or common_folder(files)
    wanted = None if columns_list is None else as_names(columns_list)
    return Table(cells, root, given["path_column"], given["label_column"], given["class_indexing"], wanted)


def _file_list(owner: str, files: Any, endings: tuple[str, ...], given: dict[str, Any], columns_list: Any) -> FileList:
    """The list that `files` stands for. `given` are the arguments that only some kinds of list take."""

    def only(kind: str, *taken: str) -> None:
        if unused := [name for name, value in given.items() if value is not None and name not in taken]:
            raise ValueError(f"{unused[0]} does not apply to {kind}.")

    def all_end_in(suffixes: tuple[str, ...]) -> bool:
        return _all_end_in(files, suffixes) and not set(suffixes) & set(endings)

    if not (held := HeldCells.takes(files)):
        check(owner, "files", files, Paths)
        first, *more = map(locate, [files] if isinstance(files, str | os.PathLike) else files)
        if not more and first.is_folder():
            only("a folder", "extensions", "class_indexing")
            return Loose.in_folder(first, endings, given["class_indexing"])
    if held or any(map(all_end_in, _TABLES)):
        only("a table", *_FOR_TABLES)
        return _table(owner, files, given, columns_list)
    if all_end_in(webdataset.ENDINGS):
        only("tar shards", "extensions")
        return Members(WebDataset(files)._op, endings, first.store)  # type: ignore[arg-type]
    only("a list of files", "extensions")
    found = find_files(owner, files, endings)
    if given["extensions"] and not (found := [file for file in found if file.name.lower().endswith(endings)]):
        raise ValueError(f"none of the files ends in {', '.join(endings)}.")
    listings = {suffix for suffixes in (webdataset.ENDINGS, *_TABLES) for suffix in suffixes} - {*endings}
    packed = with_compressed(*listings)
    if odd := next((file for file in found if file.name.lower().endswith(packed)), None):
        raise ValueError(f"{odd} is a table or an archive. Name only those, with their ending, and unpack a table.")
    return Loose.of_files(found)


@contextlib.contextmanager
def _named(owner: str) -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise ValueError(f"{owner}: {str(error).removeprefix(f'{owner}: ')}") from None


class _ListDataset(SourceDataset):
    _list: FileList

    def get_class_indexing(self) -> dict[str, int]:
        """The label of each class. Pass it as another dataset's `class_indexing` to give both the same labels."""
        return dict(self._list.classes or {})

    def num_classes(self) -> int | None:
        """The number of classes that have names, or None."""
        return len(self.get_class_indexing()) or None


class PerFileDataset(_ListDataset):
    """The rows that a `FileReader` makes of some files, wherever they are kept. It shuffles unless told not to.

    `files` are paths or URIs. A folder gives its files that have the reader's extensions, or `extensions`, and an int32
    `label` by subfolder, as in `ImageFolderDataset`; one without subfolders has no labels, nor has a glob. A table,
    stored or in memory, gives the files that it names and its other columns, as in `ImageTableDataset`. Tar shards
    give each row's member with such an extension, and the other members as in `WebDataset`. `columns_list` picks
    among those other columns, and `with_path` adds the file's name as `path`.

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

    @recorded
    def __init__(
        self,
        files: Any,
        reader: FileReader,
        *,
        extensions: Sequence[Name] | None = None,
        class_indexing: _Classes | None = None,
        path_column: Name | None = None,
        label_column: Name | None = None,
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
        given = dict(zip(_FOR_TABLES, (path_column, label_column, root, table_options, class_indexing)))
        with _named(name):
            self._list = listed = _file_list(name, files, endings, {**given, "extensions": extensions}, columns_list)
        op = PerFile(name, listed, reader, None if columns_list is None else as_names(columns_list), with_path)
        chosen = choose_sampler(name, sampler, shuffle, num_samples, num_shards, shard_id)
        super().__init__(op, chosen, num_parallel_workers, cache=cache)


class ImageTableDataset(_ListDataset):
    """The images that a table names: the column `image` (the file's bytes as uint8), and the table's other columns.

    `table` is the path of CSV, TSV, JSON Lines or Parquet files, which are read with `table_options`; or a DataFrame,
    an Arrow table, a dict of columns, or a list of dicts or of (path, label) pairs. Its paths are in `path_column`, by
    default "path", and start from `root`, by default the table's folder or the working one.

    Class names in `label_column`, by default "label", become int32 numbers in the byte order of the names, or by
    `class_indexing`. Whole numbers, also as text, stay what they are, as int32. `columns_list` picks among the other
    columns, and `with_path` keeps the paths as `path`.

    >>> ds.vision.write_png("a.png", np.zeros((4, 6, 3), np.uint8))
    >>> images = ImageTableDataset([("a.png", "dog"), ("a.png", "cat")], decode=True, shuffle=False)
    >>> [(image.shape, int(label)) for image, label in images]
    [((4, 6, 3), 1), ((4, 6, 3), 0)]
    """

    @recorded
    def __init__(
        self,
        table: Any,
        path_column: Name | None = None,
        root: PathLike | None = None,
        decode: bool = False,
        *,
        label_column: Name | None = None,
        class_indexing: _Classes | None = None,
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
        given = dict(zip(_FOR_TABLES, (path_column, label_column, root, table_options, class_indexing)))
        with _named(ImageTable.name):
            self._list = listed = _table(ImageTable.name, table, given, columns_list)
        chosen = choose_sampler(ImageTable.name, sampler, shuffle, num_samples, num_shards, shard_id)
        super().__init__(ImageTable(listed, with_path), chosen, num_parallel_workers, [decoding()] * decode, cache)
