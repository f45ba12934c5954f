"""Indexes, and their copies in the user's cache folder.

A stored index is an uncompressed `.npz` of plain arrays, so loading one runs no code, and the archive's checksums
expose a torn one. Its name stands for the files' paths and the options; its array `_stamp` stands for the versions and
the files' sizes and times. A file that changes therefore replaces its old index.
"""

import logging
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from feedline.blocks.runs import ends_of, span
from feedline.common.hashing import digest_of
from feedline.storage.disk_cache import INDEXES, write_then_rename
from feedline.storage.paths import File

log = logging.getLogger("feedline")

Index = dict[str, np.ndarray]  # arrays of numbers or of fixed-width text, never of objects

FORMAT = 1


def _load(path: Path, stamp: str) -> Index | None:
    try:
        with open(path, "rb") as file, np.load(file, allow_pickle=False) as stored:
            if stored["_stamp"] == stamp:
                return {name: stored[name] for name in stored.files if name != "_stamp"}
    except Exception as error:  # whatever is wrong with it, it can be built again
        log.debug("The index %s is not used: %r", path, error)
    return None


def _store(path: Path, stamp: str, index: Index) -> None:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with write_then_rename(path, permissions=0o600) as file:
            np.savez(file, _stamp=np.array(stamp), **index)  # type: ignore[arg-type]
    except OSError as error:
        log.info("The index %s cannot be kept: %s", path, error)


def cached_index(kind: str, version: int, files: Sequence[File], options: Any, build: Callable[[], Index]) -> Index:
    """The index that `build` makes of some files, from the cache folder if they have not changed since.

    Raise `version` when the arrays change their meaning. `options` is whatever else they depend on.
    """
    name = digest_of([options, [(file.store, file.path) for file in files]])
    stamp = digest_of([FORMAT, version, [(file.size, file.time) for file in files]])
    path = INDEXES.path(f"{kind}-{name}.npz")
    if (index := _load(path, stamp)) is None:
        _store(path, stamp, index := build())
    return index


def pack_texts(name: str, texts: Iterable[str]) -> Index:
    """Strings as the two arrays `name` and `name_ends`, for `text_at`."""
    encoded = [text.encode("utf-8", "surrogatepass") for text in texts]
    return {name: np.frombuffer(b"".join(encoded), np.uint8), f"{name}_ends": ends_of(map(len, encoded))}


def text_at(index: Index, name: str, number: int) -> str:
    return index[name][span(index[f"{name}_ends"], number)].tobytes().decode("utf-8", "surrogatepass")


def texts(index: Index, name: str) -> list[str]:
    return [text_at(index, name, number) for number in range(len(index[f"{name}_ends"]) - 1)]
