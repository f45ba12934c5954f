"""Stores that `pyarrow.fs` reaches."""

import functools
from collections.abc import Callable
from typing import Any, TypeVar

import pyarrow as pa
from pyarrow import fs

from feedline.storage.requests import Refused
from feedline.storage.stores.base import FOLDER, Client, Info

T = TypeVar("T")

_OPEN_FILES = 256


def options_of(filesystem: Any) -> dict[str, Any]:
    """The arguments of an S3 or GCS file system, which Arrow shows only to `pickle`."""
    return dict(filesystem.__reduce__()[1][0])


def _info(found: Any) -> Info | None:
    if found.is_file:
        return Info.of(found.size, found.mtime_ns)
    return FOLDER if found.type == fs.FileType.Directory else None


class Arrow(Client):
    """`root` is what Arrow's paths have in the place of the first slash, such as "bucket/"."""

    def __init__(self, filesystem: Any, root: str) -> None:
        self.filesystem, self.root = filesystem, root
        self.retries = not isinstance(filesystem, fs.PyFileSystem)
        self._handle = functools.lru_cache(_OPEN_FILES)(self.open)  # opening a file takes a request

    def request(self, call: Callable[[], T]) -> T:
        try:
            return super().request(call)
        except pa.ArrowException as error:
            raise Refused(str(error)) from None

    def inner(self, path: str) -> str:
        return (self.root + path[1:]).rstrip("/") or self.root

    def info(self, path: str) -> Info | None:
        return _info(self.filesystem.get_file_info(self.inner(path)))

    def entries(self, path: str, recursive: bool) -> list[tuple[str, Info]]:
        found = self.filesystem.get_file_info(fs.FileSelector(base := self.inner(path), True, recursive))
        return [(below, info) for one in found if (info := _info(one)) and (below := one.path[len(base) :].strip("/"))]

    def open(self, path: str, known: Info) -> Any:
        return self.filesystem.open_input_file(self.inner(path))

    def read(self, path: str, known: Info, start: int, stop: int) -> tuple[bytes, Info | None]:
        handle = self._handle(path, known)
        if handle.size() != known.size:
            return b"", Info(handle.size(), known.time)
        return handle.read_at(stop - start, start), None

    def read_whole(self, path: str, limit: int) -> bytes | int:
        with self.filesystem.open_input_file(self.inner(path)) as file:
            return file.size() if file.size() > limit else file.read()

    def for_writing(self, path: str) -> tuple[Any, str]:
        return self.filesystem, self.inner(path)
