"""Paths, globs and URIs, and the files that they stand for. Local paths never load `pyarrow.fs`."""

import fnmatch
import functools
import glob
import os
import posixpath
import re
import stat
import urllib.parse
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Annotated, Any

from feedline.blocks.keys import derive
from feedline.common.checks import NOT_EMPTY, PathLike
from feedline.storage.requests import concurrently, retried

Paths = PathLike | Annotated[Sequence[PathLike], NOT_EMPTY]

_URI = re.compile(r"([a-z][a-z0-9+.-]+)://([^/?]*)([^?]*)(\?.*)?", re.IGNORECASE | re.DOTALL)
_WILD = re.compile(r"[*?[]")
_DEEPEST = 32


@functools.cache
def _connect(store: str) -> tuple[Any, str]:
    from pyarrow import fs

    return retried(lambda: fs.FileSystem.from_uri(store))


@dataclass(frozen=True)
class Location:
    """Where a file or folder is. `str()` of it is for messages: it shows no password and no options."""

    path: str  # absolute, on this machine or within the store
    store: str = field(default="", repr=False)  # the URI without its path, or "" for this machine

    def __str__(self) -> str:
        if not (uri := _URI.fullmatch(self.store)):
            return self.path
        return f"{uri[1]}://{re.sub(r'.*:.*@', '', uri[2])}{self.path}"

    def __truediv__(self, name: str) -> "Location":
        return Location(posixpath.normpath(posixpath.join(self.path, name)), self.store)

    @property
    def name(self) -> str:
        return posixpath.basename(self.path)

    @property
    def parent(self) -> "Location":
        return Location(posixpath.dirname(self.path), self.store)

    def remote(self) -> tuple[Any, str]:
        """The store's `pyarrow.fs.FileSystem`, one per process, and the path to give to it."""
        filesystem, root = _connect(self.store)
        return filesystem, (root.rstrip("/") + self.path).rstrip("/")

    def _info(self) -> Any:
        filesystem, path = self.remote()
        return retried(lambda: filesystem.get_file_info(path))

    def is_folder(self) -> bool:
        return self._info().type.name == "Directory" if self.store else os.path.isdir(self.path)

    def file(self) -> "File | None":
        """The file here, as it is now, or None if there is none."""
        if self.store:
            info = self._info()
            return File(self.path, self.store, info.size, info.mtime_ns or 0) if info.is_file else None
        try:
            status = os.stat(self.path)
        except (FileNotFoundError, NotADirectoryError):
            return None
        return File(self.path, "", status.st_size, status.st_mtime_ns) if stat.S_ISREG(status.st_mode) else None

    def walk(self, recursive: bool = True) -> list["File"]:
        """The files under this folder that are not hidden, sorted."""
        found = self._remote_files(recursive) if self.store else self._local_files(_DEEPEST if recursive else None)
        return sorted(found, key=_by_path)

    def _local_files(self, depth: int | None) -> Iterator["File"]:
        if depth == 0:
            raise OSError(f"{self} is more than {_DEEPEST} folders deep; is there a loop of links?")
        for inner in (self / name for name in os.listdir(self.path) if not is_hidden(name)):
            if file := inner.file():
                yield file
            elif depth and inner.is_folder():
                yield from inner._local_files(depth - 1)

    def remote_entries(self, recursive: bool) -> Iterator[tuple[str, Any]]:
        """The relative path and the `FileInfo` of the files and folders under this one that are not hidden."""
        from pyarrow import fs

        filesystem, path = self.remote()
        for info in retried(lambda: filesystem.get_file_info(fs.FileSelector(path, True, recursive))):
            if not any(map(is_hidden, (below := info.path[len(path) + 1 :]).split("/"))):
                yield below, info

    def _remote_files(self, recursive: bool) -> Iterator["File"]:
        for below, info in self.remote_entries(recursive):
            if info.is_file:
                yield File(posixpath.join(self.path, below), self.store, info.size, info.mtime_ns or 0)


@dataclass(frozen=True)
class File(Location):
    """A file as it was when it was found."""

    size: int = 0
    time: int = 0  # of its last change, in nanoseconds

    @property
    def stamp(self) -> int:
        return derive(0, self.size, self.time)


def _by_path(file: Location) -> tuple[str, bytes]:
    return file.store, os.fsencode(file.path)


def is_hidden(name: str) -> bool:
    return name.startswith(".") or name == "__MACOSX"


def locate(path: PathLike) -> Location:
    """A path or a URI. In a URI, `?` starts the store's options, and the path is taken as it is written."""
    text = os.fsdecode(path)
    if not (uri := _URI.fullmatch(text)):
        return Location(os.path.abspath(os.path.expanduser(text)))
    if uri[1].lower() == "file":
        return Location(os.path.abspath(urllib.parse.unquote(uri[3])))
    return Location(uri[3].rstrip("/") or "/", f"{uri[1]}://{uri[2]}{uri[4] or ''}")


def _fits(names: Sequence[str], patterns: Sequence[str]) -> bool:
    if patterns and patterns[0] == "**":
        return any(_fits(names[skipped:], patterns[1:]) for skipped in range(len(names) + 1))
    if not names or not patterns:
        return not names and not patterns
    return fnmatch.fnmatchcase(names[0], patterns[0]) and _fits(names[1:], patterns[1:])


def _matches(pattern: Location) -> list[File]:
    folder = pattern
    while _WILD.search(folder.path) and not folder.is_folder():
        folder = folder.parent
    rest = pattern.path[len(folder.path) :].lstrip("/")
    if not pattern.store:
        found = ((folder / name).file() for name in glob.iglob(rest, root_dir=folder.path, recursive=True))
        return [file for file in found if file]
    files = folder.walk("/" in rest or rest == "**") if rest else []
    return [file for file in files if _fits(file.path[len(folder.path) :].lstrip("/").split("/"), rest.split("/"))]


def _expand(owner: str, place: Location, endings: tuple[str, ...]) -> list[File]:
    if file := place.file():
        return [file]
    if not place.is_folder():
        if not (found := _matches(place)):
            raise ValueError(
                f"{owner}: {'no file matches' if _WILD.search(place.path) else 'there is no file'} {place}."
            )
        return found
    if not endings:
        raise ValueError(f"{owner}: {place} is a folder. Name its files, for example as {place / '*'}.")
    if not (found := [file for file in place.walk() if file.name.lower().endswith(endings)]):
        raise ValueError(f"{owner}: the folder {place} has no files ending in {', '.join(endings)}.")
    return found


def find_files(owner: str, paths: Paths, endings: tuple[str, ...] = ()) -> list[File]:
    """The files that paths, globs and URIs stand for, sorted. `ValueError` if one of them stands for none.

    A folder stands for the files under it whose names have one of the lower-case `endings`.
    """
    places = [locate(path) for path in ([paths] if isinstance(paths, str | os.PathLike) else paths)]
    expand = functools.partial(_expand, owner, endings=endings)
    found = concurrently(expand, places) if any(place.store for place in places) else map(expand, places)
    return sorted((file for files in found for file in files), key=_by_path)


def find_file(owner: str, path: PathLike) -> File:
    """The one file at a path or a URI, or `ValueError`."""
    if not (file := locate(path).file()):
        raise ValueError(f"{owner}: there is no file {locate(path)}.")
    return file


def find_folder(owner: str, path: PathLike) -> Location:
    """The folder at a path or a URI, or `ValueError`."""
    if not (folder := locate(path)).is_folder():
        raise ValueError(f"{owner}: there is no folder {folder}.")
    return folder


def local_paths(places: Sequence[Location]) -> list[str]:
    """What `Op.paths` returns for a source that reads these."""
    return [place.path for place in (*places[:1], *places[-1:]) if not place.store]
