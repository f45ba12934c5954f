"""The base of sources whose rows lie in a list of files, each with an index of its own."""

import functools
import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

import numpy as np

from feedline.blocks.runs import ends_of, grouped
from feedline.common import limits
from feedline.common.errors import OpError
from feedline.common.hashing import digest_of
from feedline.common.progress import Progress
from feedline.ops.base import Source
from feedline.storage.index import Index, cached_index
from feedline.storage.paths import File, local_paths
from feedline.storage.reading import read_ranges
from feedline.storage.requests import AT_ONCE, concurrently

T = TypeVar("T")

_PROBES, _PROBE = 4, 4096


@dataclass
class Catalog:
    """The files and what is known of them. All the copies of one source share it."""

    files: list[File]
    indexes: list[Index] = field(default_factory=list)
    ends: np.ndarray = field(default_factory=lambda: ends_of([]))  # 0, and the record number after each file
    digest: str = ""  # set once the rest is


class _CalledOff(Exception):
    """Ends the indexing of the other files once one has failed or the user has interrupted it."""


class FileSource(Source):
    """Implement `index_file`, `columns` and `read_block` or `read_row`; extend `origin` with the line or offset."""

    version = 1  # of the stored index
    window = 8  # the chunks whose rows are mixed at a time

    def __init__(self, files: Sequence[File]) -> None:
        self.catalog = Catalog(list(files))

    def index_file(self, file: File, advance: Callable[[int], None]) -> Index:
        """Scan one file. The array "rows" of the result is its number of rows. Runs on several threads at once.

        Call `advance` with each number of bytes passed. Raise `ValueError` or `OSError`, naming the file.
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

    def _indexed(self, file: File, progress: Progress, stop: threading.Event) -> Index:
        passed = 0

        def advance(count: int) -> None:
            nonlocal passed
            if stop.is_set():
                raise _CalledOff
            passed += count
            progress.advance(count)

        def build() -> Index:
            index = {name: np.asarray(array) for name, array in self.index_file(file, advance).items()}
            length = min(_PROBE, file.size)
            probes = read_ranges(file, np.linspace(0, file.size - length, _PROBES, dtype=np.int64), [length] * _PROBES)
            return index | {"_digest": np.array(digest_of([file.size, *probes, *index.values()]))}

        index = cached_index(type(self).__name__.lower(), self.version, [file], self.index_options(), build)
        progress.advance(file.size - passed)
        return index

    def prepare(self) -> None:
        if (catalog := self.catalog).digest:
            return
        stop = threading.Event()
        try:
            with Progress(f"Indexing {self.name}", sum(file.size for file in catalog.files)) as progress:
                one = functools.partial(self._indexed, progress=progress, stop=stop)
                threads = AT_ONCE if self.remote else limits.usable_cores()
                catalog.indexes = concurrently(one, catalog.files, threads, stop.set)
            catalog.ends = ends_of(int(index["rows"]) for index in catalog.indexes)
            self.check()
        except (OSError, ValueError) as error:
            raise OpError(f"{self.title}: {error}") from None
        catalog.digest = digest_of(index["_digest"] for index in catalog.indexes)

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

    def by_file(self, records: np.ndarray, read: Callable[[int, np.ndarray], T]) -> tuple[list[T], np.ndarray]:
        """Call `read(file number, rows within it)` per file, concurrently for a store.

        Returns the results, and the indices that put their joined rows back in the order of `records`.
        """
        groups, back = grouped(self.catalog.ends, records)
        return concurrently(lambda group: read(*group), groups, AT_ONCE if self.remote else 1), back
