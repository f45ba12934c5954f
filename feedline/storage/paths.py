"""Finding files: from the paths, globs and URIs that users give to sorted lists of files.

A store is whatever `pyarrow.fs` reaches by URI, such as an S3 bucket. Local paths never import `pyarrow.fs`.
"""

import fnmatch
import functools
import glob
import os
import posixpath
import re
import stat
import sys
import urllib.parse
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Annotated, Any

from feedline.blocks.keys import derive
from feedline.common.checks import NOT_EMPTY, PathLike
from feedline.storage.requests import concurrently, retried

Paths = PathLike | Annotated[Sequence[PathLike], NOT_EMPTY]
# A file or folder that `Location.entries` found: its relative path, whether it is a folder, and in a store its
# `pyarrow.fs.FileInfo`. It is a plain tuple because a data set may have millions.
Entry = tuple[str, bool, Any]

_URI = re.compile(r"([a-z][a-z0-9+.-]+)://([^/?]*)([^?]*)(\?.*)?", re.IGNORECASE | re.DOTALL)
_WILD = re.compile(r"[*?[]")
_DEEPEST = 32

# In loops over every file of a data set, `str.encode` with these gives the bytes of `os.fsencode` in less time.
PATH_ENCODING, PATH_ERRORS = sys.getfilesystemencoding(), sys.getfilesystemencodeerrors()


@functools.cache
def _connect(store: str, pid: int) -> tuple[Any, str]:
    """A fork connects anew, and leaves its parent's connections alone."""
    from pyarrow import fs

    return retried(lambda: fs.FileSystem.from_uri(store))


@dataclass(frozen=True)
class Location:
    """The place of a file or folder, on this machine or in a store. It need not exist.

    `str()` of it is for messages, and shows no password and no options: "s3://key:secret@bucket/a?region=x" has the
    path "/a", the store "s3://key:secret@bucket?region=x", and is shown as "s3://bucket/a".
    """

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
        filesystem, root = _connect(self.store, os.getpid())
        return filesystem, (root.rstrip("/") + self.path).rstrip("/")

    def _info(self) -> Any:
        filesystem, path = self.remote()
        return retried(lambda: filesystem.get_file_info(path))

    def is_folder(self) -> bool:
        return self._info().type.name == "Directory" if self.store else os.path.isdir(self.path)

    def file(self) -> "File | None":
        """The regular file at this place, with its present size and time, or None if there is none."""
        if self.store:
            info = self._info()
            return File(self.path, self.store, info.size, info.mtime_ns or 0) if info.is_file else None
        try:
            status = os.stat(self.path)
        except (FileNotFoundError, NotADirectoryError):
            return None
        return File(self.path, "", status.st_size, status.st_mtime_ns) if stat.S_ISREG(status.st_mode) else None

    def entries(self, enter: Callable[[str], bool] | None = lambda name: True) -> Iterator[Entry]:
        """Walk this folder depth first, in the order of the names' bytes, and leave out what is hidden.

        A disk and a store give the same order: a, a/x.jpg, a-b, a-b/y.jpg, a.jpg. Of the folder's own subfolders, only
        those whose name `enter` accepts are walked, and with None, none are. Links are followed.

        A disk is read with no `stat` call per file, so an entry that is no folder may be a pipe or a broken link.
        A store is listed with one recursive request.
        """
        return self._store_entries(enter) if self.store else _disk_entries(self.path, "", enter)

    def _store_entries(self, enter: Callable[[str], bool] | None) -> Iterator[Entry]:
        from pyarrow import fs

        filesystem, path = self.remote()
        selector = fs.FileSelector(path, allow_not_found=True, recursive=enter is not None)
        listed = [(info.path[len(path) + 1 :], info) for info in retried(lambda: filesystem.get_file_info(selector))]
        for below, info in sorted(listed, key=lambda pair: pair[0].split("/")):
            top, *inner = names = below.split("/")
            if not any(map(is_hidden, names)) and (not inner or (enter and enter(top))):
                yield below, not info.is_file, info

    def walk(self, recursive: bool = True) -> list["File"]:
        """The regular files under this folder, with their sizes and times. Hidden ones are left out.

        They are sorted by whole path, which is not the order of `entries`: a-b/y.jpg, a.jpg, a/x.jpg.
        """
        entries = self.entries() if recursive else self.entries(enter=None)
        files = (self._listed_file(below, info) for below, is_folder, info in entries if not is_folder)
        return sorted(filter(None, files), key=_by_path)

    def _listed_file(self, below: str, info: Any) -> "File | None":
        if not self.store:
            return (self / below).file()
        return File(posixpath.join(self.path, below), self.store, info.size, info.mtime_ns or 0)


@dataclass(frozen=True)
class File(Location):
    """A file, with the size and modification time that it had when it was found."""

    size: int = 0
    time: int = 0  # of its last change, in nanoseconds

    @property
    def stamp(self) -> int:
        """A 64-bit hash of the size and time, by which a cache notices that the file has changed."""
        return derive(0, self.size, self.time)


def _disk_entries(folder: str, prefix: str, enter: Callable[[str], bool] | None) -> Iterator[Entry]:
    """`Location.entries` on a disk. `prefix` is the path of `folder` below the walk's root: "", "a/", "a/b/"."""
    if prefix.count("/") > _DEEPEST:
        raise OSError(f"{folder} is more than {_DEEPEST} folders deep; is there a loop of links?")
    with os.scandir(folder) as found:
        visible = [entry for entry in found if not is_hidden(entry.name)]
    for entry in sorted(visible, key=lambda entry: entry.name.encode(PATH_ENCODING, PATH_ERRORS)):
        try:
            is_folder = entry.is_dir()
        except NotADirectoryError:  # a broken link whose target leads through a file
            is_folder = False
        yield prefix + entry.name, is_folder, None
        if is_folder and enter and (prefix or enter(entry.name)):
            yield from _disk_entries(entry.path, f"{prefix}{entry.name}/", enter)


def _by_path(file: Location) -> tuple[str, bytes]:
    return file.store, os.fsencode(file.path)


def is_hidden(name: str) -> bool:
    """Whether listings skip this name: dot files, and the folder that macOS adds to archives."""
    return name.startswith(".") or name == "__MACOSX"


def locate(path: PathLike) -> Location:
    """Parse a path or a URI. In a URI, `?` starts the store's options, and the path is taken as it is written."""
    text = os.fsdecode(path)
    if not (uri := _URI.fullmatch(text)):
        return Location(os.path.abspath(os.path.expanduser(text)))
    if uri[1].lower() == "file":
        return Location(os.path.abspath(urllib.parse.unquote(uri[3])))
    return Location(uri[3].rstrip("/") or "/", f"{uri[1]}://{uri[2]}{uri[4] or ''}")


def _fits(names: Sequence[str], patterns: Sequence[str]) -> bool:
    """Whether a path matches a glob, both split at "/". The pattern "**" matches any number of names."""
    if patterns and patterns[0] == "**":
        return any(_fits(names[skipped:], patterns[1:]) for skipped in range(len(names) + 1))
    if not names or not patterns:
        return not names and not patterns
    return fnmatch.fnmatchcase(names[0], patterns[0]) and _fits(names[1:], patterns[1:])


def _matches(pattern: Location) -> list[File]:
    """The files that match a glob. A folder that exists, such as "run [1]", is taken as a name and not a pattern."""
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
    """Expand paths, globs and URIs to a sorted list of files. `ValueError` if one of them matches no file.

    A folder expands to the files under it whose names have one of the lower-case `endings`. `owner` is the public
    class or function that error messages name.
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
    """The first and the last of a source's places, if they are local. This is its value for `Op.paths`."""
    return [place.path for place in (*places[:1], *places[-1:]) if not place.store]
