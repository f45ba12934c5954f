"""Indexes: what a scan of some data files found, such as each row's offset, kept so that later runs skip the scan.

An index is a dict of plain arrays. It is stored as an uncompressed `.npz`, so loading one runs no code, and the
archive's checksums expose a damaged one. Its file name is a hash of the data files' paths and of the reader's options.
Its array `_stamp` is a hash of the versions and of the files' sizes and times. So when a data file changes, the new
index replaces the old one.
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

FORMAT = 1  # the version of the stored form, for all kinds of index


def _load(path: Path, stamp: str) -> Index | None:
    """The stored index, or None if it is missing, damaged or out of date."""
    try:
        with open(path, "rb") as file, np.load(file, allow_pickle=False) as stored:
            if stored["_stamp"] == stamp:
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
    except OSError as error:
        log.info("The index %s cannot be kept: %s", path, error)


def cached_index(kind: str, version: int, files: Sequence[File], options: Any, build: Callable[[], Index]) -> Index:
    """The index of some files: from the cache folder if they are unchanged, and otherwise from `build`.

    `kind` names the format and starts the file's name. Increase `version` when the arrays change their meaning.
    `options` is whatever else they depend on, as a value with a stable `repr`.
    """
    name = digest_of([options, [(file.store, file.path) for file in files]])
    stamp = digest_of([FORMAT, version, [(file.size, file.time) for file in files]])
    path = INDEXES.path(f"{kind}-{name}.npz")
    if (index := _load(path, stamp)) is None:
        _store(path, stamp, index := build())
    return index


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
