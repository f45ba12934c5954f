"""Indexes: what a scan of some data files found, such as each row's offset, kept so that later runs skip the scan.

An index is a dict of plain arrays. It is stored as an uncompressed `.npz`, so loading one runs no code, and the
archive's checksums expose a damaged one. Its file name is a hash of the data files' paths and of the reader's options.
Its array `_stamp` is a hash of the versions and of the files' sizes and times. So when a data file changes, the new
index replaces the old one.

The indexes of a set of files are held, and stored, as one: an `IndexSet`.
"""

import json
import logging
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any, overload

import numpy as np

from feedline.blocks.runs import ends_of, span
from feedline.common.hashing import digest_of
from feedline.storage.disk_cache import INDEXES, write_then_rename
from feedline.storage.places import File
from feedline.storage.pruning import grown, mark_used

log = logging.getLogger("feedline")

Index = dict[str, np.ndarray]  # arrays of numbers or of fixed-width text, never of objects

FORMAT = 1  # the version of the stored form, for all kinds of index


def _load(path: Path, stamp: str) -> Index | None:
    """The stored index, or None if it is missing, damaged or out of date."""
    try:
        with open(path, "rb") as file, np.load(file, allow_pickle=False) as stored:
            if stored["_stamp"] == stamp:
                mark_used(path)
                return {name: stored[name] for name in stored.files if name != "_stamp"}
    except Exception as error:  # whatever is wrong with it, it can be built again
        log.debug("The index %s is not used: %r", path, error)
    return None


def _store(path: Path, stamp: str, index: Index) -> None:
    """Store an index if possible. A full or read-only cache folder only costs the next run a scan."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with write_then_rename(path, permissions=0o600) as file:
            np.savez(file, _stamp=np.array(stamp), **index)  # type: ignore[arg-type]
        grown(path.stat().st_size)
    except OSError as error:
        log.info("The index %s cannot be kept: %s", path, error)


def cached_index(
    kind: str, version: int, files: Sequence[File], options: Any, build: Callable[[], Index], keep: bool = True
) -> Index:
    """The index of some files: from the cache folder if they are unchanged, and otherwise from `build`.

    `kind` names the format and starts the file's name. Increase `version` when the arrays change their meaning.
    `options` is whatever else they depend on, as a value with a stable `repr`. Without `keep`, a new one is not stored.
    """
    name = digest_of([options, [(file.store, file.path) for file in files]])
    stamp = digest_of([FORMAT, version, [(file.size, file.time) for file in files]])
    path = INDEXES.path(f"{kind}-{name}.npz")
    if (index := _load(path, stamp)) is None:
        index = build()
        if keep and all(file.time >= 0 for file in files):
            _store(path, stamp, index)
    return index


class IndexSet(Sequence[Index]):
    """The indexes of many files in three arrays, so that storing, loading and sending them takes no time per file.

    `data` has the bytes of all their arrays. `table[file, name]` has an array's offset there, its length and the number
    of its form, or -1 if the file has no such array. `about` is JSON: the names, and the forms, each of which is a
    dtype and the sizes of the further axes, or null for a 0-d array. A file's dict is made when it is first asked for.
    """

    VERSION = 1

    def __init__(self, arrays: Index) -> None:
        self.arrays = arrays
        self._names, forms = json.loads(arrays["about"].item())
        self._forms = [(np.dtype(dtype), axes) for dtype, axes in forms]
        self._made: dict[int, Index] = {}

    @classmethod
    def of(cls, indexes: list[Index]) -> "IndexSet":
        """It empties the indexes as it copies them, so that they are not held twice."""
        names = {name: place for place, name in enumerate(dict.fromkeys(name for index in indexes for name in index))}
        table, forms = np.full((len(indexes), len(names), 3), -1), dict[Any, int]()
        data, offset = (
            np.empty(sum(array.nbytes + 7 & ~7 for index in indexes for array in index.values()), np.uint8),
            0,
        )
        for row, index in zip(table, indexes):
            for name, array in index.items():
                form = forms.setdefault((array.dtype.str, array.shape[1:] if array.ndim else None), len(forms))
                row[names[name]] = offset, len(array) if array.ndim else 1, form
                np.ndarray(array.shape, array.dtype, data, offset)[...] = array
                data[offset + array.nbytes : (offset := offset + (array.nbytes + 7 & ~7))] = 0
            index.clear()
        return cls({"data": data, "table": table, "about": np.array(json.dumps([list(names), list(forms)]))})

    def __reduce__(self) -> tuple[Any, ...]:
        return IndexSet, (self.arrays,)

    def __len__(self) -> int:
        return len(self.arrays["table"])

    def _array(self, offset: int, length: int, form: int) -> np.ndarray:
        dtype, axes = self._forms[form]
        return np.ndarray(() if axes is None else (length, *axes), dtype, self.arrays["data"], offset)

    @overload
    def __getitem__(self, number: int) -> Index: ...
    @overload
    def __getitem__(self, number: slice) -> list[Index]: ...
    def __getitem__(self, number: Any) -> Any:
        if isinstance(number, slice):
            return [self[one] for one in range(len(self))[number]]
        if number not in self._made:
            places = zip(self._names, self.arrays["table"][number].tolist())
            self._made[number] = {name: self._array(*place) for name, place in places if place[0] >= 0}
        return self._made[number]

    def each(self, name: str) -> dict[int, np.ndarray]:
        """One array of every file that has it, by the file's number."""
        places = self.arrays["table"][:, self._names.index(name)].tolist() if name in self._names else []
        return {number: self._array(*place) for number, place in enumerate(places) if place[0] >= 0}


def pack_texts(name: str, texts: Iterable[str]) -> Index:
    """Strings as two arrays for an index: ["ab", "c"] gives `name`, the bytes of "abc", and `name_ends`, [0, 2, 3]."""
    encoded = [text.encode("utf-8", "surrogatepass") for text in texts]
    return {name: np.frombuffer(b"".join(encoded), np.uint8), f"{name}_ends": ends_of(map(len, encoded))}


def text_at(index: Index, name: str, number: int) -> str:
    """One of the strings that `pack_texts` stored under `name`."""
    return index[name][span(index[f"{name}_ends"], number)].tobytes().decode("utf-8", "surrogatepass")


def texts(index: Index, name: str) -> list[str]:
    """All the strings that `pack_texts` stored under `name`."""
    return [text_at(index, name, number) for number in range(len(index[f"{name}_ends"]) - 1)]
