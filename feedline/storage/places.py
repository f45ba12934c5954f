"""Places of files, on this machine or in a store, and the paths and URIs that users give for them.

Local paths import no client of a store.
"""

import os
import posixpath
import re
import socket
import stat
import sys
import urllib.parse
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

from feedline.blocks.keys import derive
from feedline.common.checks import PathLike
from feedline.storage.stores import FOLDER, Client, Given, Info, connect

# A file or folder that `Location.entries` found: its relative path, whether it is a folder, and in a store its
# `Info`. It is a plain tuple because a data set may have millions.
Entry = tuple[str, bool, Any]

_URI = re.compile(r"([a-z][a-z0-9+.-]+)://([^/?]*)([^?]*)(\?.*)?", re.IGNORECASE | re.DOTALL)
_DEEPEST = 32
HOST = socket.gethostname()

# In loops over every file of a data set, `str.encode` with these gives the bytes of `os.fsencode` in less time.
PATH_ENCODING, PATH_ERRORS = sys.getfilesystemencoding(), sys.getfilesystemencodeerrors()


class StorePath(os.PathLike):
    """A path, or a glob, within a file system object of Arrow or fsspec. It goes wherever a path does.

    The object brings its own credentials, and is pickled for the workers.

    >>> import fsspec
    >>> memory = fsspec.filesystem("memory")
    >>> memory.pipe("/corpus/a.txt", b"one")
    >>> [text.item() for (text,) in TextFileDataset(StorePath(memory, "/corpus") / "*.txt")]
    ['one']
    """

    def __init__(self, filesystem: Any, path: str) -> None:
        if not (hasattr(filesystem, "get_file_info") or hasattr(filesystem, "cat_file")) or isinstance(
            filesystem, type
        ):
            raise TypeError(f"StorePath: filesystem must be one of pyarrow.fs or of fsspec, got {filesystem!r}.")
        self.filesystem, self.path = filesystem, os.fspath(path)

    def __truediv__(self, name: str) -> "StorePath":
        return StorePath(self.filesystem, posixpath.join(self.path, name))

    def __repr__(self) -> str:
        return f"StorePath({type(self.filesystem).__name__}, {self.path!r})"

    def __fspath__(self) -> str:
        raise TypeError(f"{self!r} has no form as text. Use a URI here.")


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
        return f"{uri[1]}://{re.sub(r'.*:.*@', '', uri[2])}{self.path if uri[2] else self.path[1:]}"

    def __truediv__(self, name: str) -> "Location":
        path = posixpath.join(self.path, name)
        return Location(posixpath.normpath(path) if self.store else _as_opened(path), self.store)

    @property
    def name(self) -> str:
        return posixpath.basename(self.path)

    @property
    def parent(self) -> "Location":
        return Location(posixpath.dirname(self.path), self.store)

    @property
    def client(self) -> Client:
        """That of its store."""
        return connect(self.store)

    def as_given(self) -> str | StorePath:
        """What `locate` turns into this place."""
        if isinstance(self.store, Given):
            return StorePath(self.store.filesystem, self.path[not self.store.rooted :])
        store, mark, options = self.store.partition("?")
        return store + self.path + mark + options

    def info(self) -> Info | None:
        """The present size and time of a regular file, `FOLDER` for a folder, and None for anything else."""
        if self.store:
            client = self.client
            return client.request(lambda: client.info(self.path))
        try:
            status = os.stat(self.path)
        except (FileNotFoundError, NotADirectoryError):
            return None
        if stat.S_ISREG(status.st_mode):
            return Info(status.st_size, status.st_mtime_ns)
        return FOLDER if stat.S_ISDIR(status.st_mode) else None

    def is_folder(self) -> bool:
        return self.info() == FOLDER if self.store else os.path.isdir(self.path)

    def file(self, info: Info | None = None) -> "File | None":
        """The regular file at this place, or None if there is none. `info` is what a listing has told of it."""
        info = info or self.info()
        return File(self.path, self.store, *info) if info and info != FOLDER else None

    def present_stamp(self) -> int:
        """The `File.stamp` of the regular file at this place, or 0 if there is none."""
        return derive(0, *info) if (info := self.info()) and info != FOLDER else 0

    def entries(self, enter: Callable[[str], bool] | None = lambda name: True) -> Iterator[Entry]:
        """Walk this folder depth first, in the order of the names' bytes, and leave out what is hidden.

        A disk and a store give the same order: a, a/x.jpg, a-b, a-b/y.jpg, a.jpg. Of the folder's own subfolders, only
        those whose name `enter` accepts are walked, and with None, none are. Links are followed.

        A disk is read with no `stat` call per file, so an entry that is no folder may be a pipe or a broken link.
        A store is listed with one recursive request.
        """
        return self._store_entries(enter) if self.store else _disk_entries(self.path, "", enter)

    def _store_entries(self, enter: Callable[[str], bool] | None) -> Iterator[Entry]:
        client = self.client
        listed = client.request(lambda: client.entries(self.path, enter is not None))
        for below, info in sorted(listed, key=lambda pair: pair[0].split("/")):
            top, *inner = names = below.split("/")
            if not any(map(is_hidden, names)) and (not inner or (enter and enter(top))):
                yield below, info == FOLDER, info

    def walk(self, recursive: bool = True) -> list["File"]:
        """The regular files under this folder, with their sizes and times. Hidden ones are left out.

        They are sorted by whole path, which is not the order of `entries`: a-b/y.jpg, a.jpg, a/x.jpg.
        """
        entries = self.entries() if recursive else self.entries(enter=None)
        files = (self.below(name).file(info) for name, is_folder, info in entries if not is_folder)
        return sorted(filter(None, files), key=by_path)

    def below(self, name: str) -> "Location":
        """The place of a relative path that a listing gave, and that so needs no tidying."""
        return Location(f"{self.path.rstrip('/')}/{name}", self.store)


@dataclass(frozen=True)
class File(Location):
    """A file, with the size and modification time that it had when it was found."""

    size: int = 0
    time: int = 0  # as in `Info`
    partition: str = field(default="", repr=False, compare=False)  # its folders of the form "key=value/", if they count
    host: str = field(default=HOST, repr=False, compare=False)  # the machine that found it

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


def by_path(file: Location) -> tuple[str, bytes]:
    """The order of files. A store's options have no say in it, since those of a signed URL are new each time."""
    return file.store.partition("?")[0], file.path.encode(PATH_ENCODING, PATH_ERRORS)


def is_hidden(name: str) -> bool:
    """Whether listings skip this name: dot files, and the folder that macOS adds to archives."""
    return name.startswith(".") or name == "__MACOSX"


def _as_opened(path: str) -> str:
    """The absolute path of what `open` would open. After a link to a folder, ".." leads to that folder's parent."""
    through, up, rest = f"{path}/".rpartition("/../")
    if up and os.path.realpath(through + up) != os.path.realpath(os.path.abspath(through + up)):
        path = os.path.join(os.path.realpath(through + up), rest)
    return os.path.abspath(path)


def _within(filesystem: Any, path: str) -> Location:
    while hasattr(filesystem, "base_fs"):  # Arrow's SubTreeFileSystem
        filesystem, path = filesystem.base_fs, filesystem.base_path + path.lstrip("/")
    filesystem = getattr(getattr(filesystem, "handler", None), "fs", filesystem)  # fsspec's, in Arrow's adapter
    path = filesystem._strip_protocol(path) if hasattr(filesystem, "_strip_protocol") else path
    if type(filesystem).__name__ == "LocalFileSystem":
        return Location(_as_opened(path))
    return Location("/" + path.strip("/"), Given.of(filesystem, path.startswith("/")))


def locate(path: PathLike) -> Location:
    """Parse a path or a URI. In a URI, `?` starts the store's options, and the path is taken as it is written.

    A leading "~" stands for the home folder, unless something has that very name.
    """
    if isinstance(path, StorePath):
        return _within(path.filesystem, path.path)
    if not (text := os.fsdecode(path)):
        raise ValueError('A path is empty. The working folder is ".".')
    if not (uri := _URI.fullmatch(text)):
        is_home = text.startswith("~") and not os.path.lexists(text)
        return Location(_as_opened(os.path.expanduser(text) if is_home else text))
    if uri[1].lower() == "file":
        return Location(_as_opened(urllib.parse.unquote(uri[2] * (uri[2] != "localhost") + uri[3])))
    return Location(uri[3].rstrip("/") or "/", f"{uri[1]}://{uri[2]}{uri[4] or ''}")
