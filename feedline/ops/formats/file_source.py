"""The base of sources whose rows lie in a list of files, each with an index of its own."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

import numpy as np

from feedline.blocks.runs import ends_of, grouped
from feedline.common import limits
from feedline.common.errors import OpError
from feedline.common.hashing import digest_of
from feedline.common.progress import Progress
from feedline.ops.base import RunsIn, Source
from feedline.storage.index import Index, IndexSet, cached_index
from feedline.storage.paths import File, local_paths
from feedline.storage.reading import read_ranges
from feedline.storage.requests import AT_ONCE, concurrently
from feedline.storage.stores import stays_in_process

T = TypeVar("T")

_PROBES, _PROBE = 4, 4096
_MANY_FILES = 32  # from which a set has one index in the cache folder
_COSTLY = 1 << 20  # the bytes from which a file of such a set has its own too, so that a changed set need not scan it
_SCANNED_AT_ONCE = 256 << 20  # about the bytes of remote files that are in memory while they are indexed


@dataclass
class Catalog:
    """The files and what is known of them. All the copies of one source share it."""

    files: list[File]
    indexes: IndexSet = field(default_factory=lambda: IndexSet.of([]))
    ends: np.ndarray = field(default_factory=lambda: ends_of([]))  # 0, and the record number after each file
    digest: str = ""  # set once the rest is


class _CalledOff(Exception):
    """Ends the indexing of a file once an earlier one has failed or the user has interrupted it."""


class FileSource(Source):
    """Implement `index_file`, `columns` and `read_block` or `read_row`; extend `origin` with the line or offset."""

    version = 1  # of the stored index
    window = 8  # the chunks whose rows are mixed at a time

    def __init__(self, files: Sequence[File]) -> None:
        self.catalog = Catalog(list(files))
        if any(map(stays_in_process, {file.store for file in files})):
            self.runs_in = RunsIn.TRAINER

    def index_file(self, file: File, advance: Callable[[int], None]) -> Index:
        """Scan one file. The array "rows" of the result is its number of rows. Runs on several threads at once.

        Call `advance` with each number of bytes passed. Raise `ValueError` or `OSError`, naming the file. Saved states
        hold a hash of the arrays, less those whose names begin with "_".
        """
        raise NotImplementedError

    def index_options(self) -> Any:
        """The arguments that `index_file` depends on, as a value with a stable `repr`."""
        return None

    def check(self) -> None:
        """Called once all files are indexed. Raise `ValueError` if they do not fit together."""

    def chunks(self, number: int) -> np.ndarray | None:
        """The rows in each chunk of a file, where a chunk is much cheaper to read than its rows one by one.

        None, for every file alike, allows a full shuffle. Otherwise the order goes through `window` chunks at a time.
        """
        return None

    def _index_of(self, file: File, advance: Callable[[int], None]) -> Index:
        index = {name: np.asarray(array) for name, array in self.index_file(file, advance).items()}
        length = min(_PROBE, file.size)
        probes = read_ranges(file, np.linspace(0, file.size - length, _PROBES, dtype=np.int64), [length] * _PROBES)
        hashed = [array for name, array in index.items() if not name.startswith("_")]
        return index | {"_digest": np.array(digest_of([file.size, *probes, *hashed]))}

    def _index_each(self, kind: str) -> IndexSet:
        files = self.catalog.files
        total, failed = sum(file.size for file in files), [len(files)]

        def index(number: int) -> Index:
            file, passed = files[number], 0

            def advance(count: int) -> None:
                nonlocal passed
                if min(failed) < number:
                    raise _CalledOff
                passed += count
                progress.advance(count)

            keep = len(files) < _MANY_FILES or file.size >= _COSTLY or bool(file.store)
            try:
                found = cached_index(
                    kind, self.version, [file], self.index_options(), lambda: self._index_of(file, advance), keep
                )
            except Exception:
                failed.append(number)
                raise
            progress.advance(file.size - passed)
            return found

        in_flight = min(AT_ONCE, max(16, _SCANNED_AT_ONCE * len(files) // max(total, 1)))
        threads = in_flight if self.remote else limits.usable_cores()
        with Progress(f"Indexing {self.name}", total) as progress:
            return IndexSet.of(concurrently(index, range(len(files)), threads, lambda: failed.append(-1)))

    def _index_all(self) -> IndexSet:
        files, kind = self.catalog.files, type(self).__name__.lower()
        if len(files) < _MANY_FILES:
            return self._index_each(kind)
        options = IndexSet.VERSION, self.index_options()
        return IndexSet(
            cached_index(f"{kind}-set", self.version, files, options, lambda: self._index_each(kind).arrays)
        )

    def prepare(self) -> None:
        if (catalog := self.catalog).digest:
            return
        try:
            catalog.indexes = self._index_all()
            catalog.ends = ends_of(map(int, catalog.indexes.each("rows").values()))
            self.check()
        except (OSError, ValueError) as error:
            raise OpError(f"{self.title}: {error}") from None
        catalog.digest = digest_of(digest.tobytes() for digest in catalog.indexes.each("_digest").values())

    @property
    def remote(self) -> bool:
        return bool(self.catalog.files[-1].store)  # local files sort first

    def __len__(self) -> int:
        return int(self.catalog.ends[-1])

    def identity(self) -> Any:
        """Covers the files' sizes, their indexes and samples of their bytes, and not their names or times."""
        return self.catalog.digest

    def paths(self) -> list[str]:
        return local_paths(self.catalog.files)

    def files(self) -> np.ndarray:
        return np.diff(self.catalog.ends)

    def where_is(self, record: int) -> tuple[int, int]:
        """The number of a record's file, and the record's number within it."""
        number = int(np.searchsorted(self.catalog.ends, record, "right")) - 1
        return number, record - int(self.catalog.ends[number])

    def origin(self, record: int) -> str:
        return str(self.catalog.files[self.where_is(record)[0]])

    def stamp(self, record: int) -> int:
        return self.catalog.files[self.where_is(record)[0]].stamp

    def data_stamps(self, most: int | None) -> list[int]:
        return [file.stamp for file in self.catalog.files]

    def by_file(self, records: np.ndarray, read: Callable[[int, np.ndarray], T]) -> tuple[list[T], np.ndarray]:
        """Call `read(file number, rows within it)` per file, concurrently for a store.

        Returns the results, and the indices that put their joined rows back in the order of `records`.
        """
        groups, back = grouped(self.catalog.ends, records)
        return concurrently(lambda group: read(*group), groups, AT_ONCE if self.remote else 1), back
