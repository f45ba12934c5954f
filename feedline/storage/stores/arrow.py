"""Stores that `pyarrow.fs` reaches."""

import datetime
import functools
from typing import Any

from pyarrow import fs

from feedline.storage.stores.base import FOLDER, Client, Info

_OPEN_FILES = 256
_GCS_PATIENCE = datetime.timedelta(seconds=15)  # Arrow's own is a quarter of an hour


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
        self._is_gcs = filesystem.type_name == "gcs"
        if self._is_gcs and not (options := options_of(filesystem))["retry_time_limit"]:
            filesystem = filesystem.__reduce__()[0](options | {"retry_time_limit": _GCS_PATIENCE})
        self.filesystem, self.root = filesystem, root
        self.retries = not isinstance(filesystem, fs.PyFileSystem)
        self._handle = functools.lru_cache(_OPEN_FILES)(self._open)  # opening a file takes a request

    def inner(self, path: str) -> str:
        return (self.root + path[1:]).rstrip("/") or self.root

    def info(self, path: str) -> Info | None:
        return _info(self.filesystem.get_file_info(self.inner(path)))

    def entries(self, path: str, recursive: bool) -> list[tuple[str, Info]]:
        found = self.filesystem.get_file_info(fs.FileSelector(base := self.inner(path), True, recursive))
        return [(below, info) for one in found if (info := _info(one)) and (below := one.path[len(base) :].strip("/"))]

    def _open(self, path: str, known: Info) -> Any:
        handle = self.filesystem.open_input_file(self.inner(path))
        if self._is_gcs:  # Arrow downloads such a file from its present position on, whatever range is read
            handle.seek(max(0, known.size - 1))
        return handle

    def read(self, path: str, known: Info, start: int, stop: int) -> tuple[bytes, Info | None]:
        handle = self._handle(path, known)
        if handle.size() != known.size:
            return b"", Info(handle.size(), known.time)
        return handle.read_at(stop - start, start), None

    def read_whole(self, path: str, limit: int) -> bytes | int:
        if self._is_gcs:  # a stream is opened without the GIL
            with self.filesystem.open_input_stream(self.inner(path), None) as stream:
                pieces: list[bytes] = []
                while sum(map(len, pieces)) <= limit and (piece := stream.read(1 << 20)):
                    pieces.append(piece)
                return b"".join(pieces) if (size := sum(map(len, pieces))) <= limit else size
        with self.filesystem.open_input_file(self.inner(path)) as file:
            return file.size() if file.size() > limit else file.read()

    def for_writing(self, path: str) -> tuple[Any, str]:
        return self.filesystem, self.inner(path)
