"""Stores that fsspec reaches. Arrow's adapter for them loses the files' times and asks twice before each read."""

import contextlib
import datetime
from collections.abc import Iterator
from typing import Any

from feedline.common.hashing import digest_of
from feedline.storage.requests import Refused
from feedline.storage.stores.base import FOLDER, Client, Info

# The keys under which file systems tell when a file was written, or which version it is. The first that is set counts.
_VERSIONS = ("blob_id", "mtime", "LastModified", "last_modified", "Last-Modified", "ETag", "etag", "CRC", "created")
_HUB_CHECK_INTERVAL = 60.0  # the Hugging Face Hub limits such requests


def _info(found: dict[str, Any]) -> Info:
    if found["type"] == "directory":
        return FOLDER
    if found.get("size") is None:
        raise Refused("the file system does not tell the file's size.")
    version = next(filter(None, map(found.get, _VERSIONS)), None)
    version = version.timestamp() if isinstance(version, datetime.datetime) else version
    if isinstance(version, float):
        return Info.of(found["size"], int(version * 10**9))
    return Info.of(found["size"], version and int(digest_of([version])[:15], 16))


@contextlib.contextmanager
def _as_os_errors() -> Iterator[None]:
    """File systems raise the exceptions of their own HTTP clients."""
    try:
        yield
    except (OSError, MemoryError):
        raise
    except Exception as error:
        raise (Refused if isinstance(error, ValueError | NotImplementedError) else OSError)(repr(error)) from error


class Spec(Client):
    """`root` is what the file system's paths have in the place of the first slash, such as "hf://datasets/"."""

    def __init__(self, filesystem: Any, root: str) -> None:
        import fsspec

        self._filesystem, self._root = filesystem, root
        is_hub = filesystem.protocol == "hf"
        self.retries = is_hub or bool(getattr(filesystem, "retries", 0))
        self.check_interval = _HUB_CHECK_INTERVAL if is_hub else 0.0
        self._reads_ranges = type(filesystem).cat_file is not fsspec.AbstractFileSystem.cat_file

    def _inner(self, path: str) -> str:
        return self._filesystem._strip_protocol(self._root + path[1:])

    def info(self, path: str) -> Info | None:
        with _as_os_errors(), contextlib.suppress(FileNotFoundError):
            self._filesystem.invalidate_cache(self._inner(path))
            return _info(self._filesystem.info(self._inner(path)))
        return None

    def entries(self, path: str, recursive: bool) -> list[tuple[str, Info]]:
        with _as_os_errors(), contextlib.suppress(FileNotFoundError):
            self._filesystem.invalidate_cache(inner := self._inner(path))
            found = self._filesystem.find(inner, maxdepth=None if recursive else 1, withdirs=True, detail=True)
            depth = len(list(filter(None, inner.split("/"))))  # names may come back in another spelling
            named = (("/".join(list(filter(None, name.split("/")))[depth:]), one) for name, one in found.items())
            return [(below, _info(one)) for below, one in named if below]
        return []

    def read(self, path: str, known: Info, start: int, stop: int) -> tuple[bytes, Info | None]:
        with _as_os_errors():
            if self._reads_ranges:
                return self._filesystem.cat_file(self._inner(path), start=start, end=stop), None
            with self._filesystem.open(
                self._inner(path), "rb", cache_type="none"
            ) as file:  # or it reads megabytes more
                file.seek(start)
                return file.read(stop - start), None

    def read_whole(self, path: str, limit: int) -> bytes | int:
        with _as_os_errors():
            if self._reads_ranges:
                data = self._filesystem.cat_file(self._inner(path), start=0, end=limit + 1)
                return len(data) if len(data) > limit else data
            with self._filesystem.open(self._inner(path), "rb") as file:
                size = file.seek(0, 2)
                file.seek(0)
                return size if size > limit else file.read()

    def make_folder(self, path: str) -> None:
        if not self._filesystem.async_impl:  # those are object stores, where this would make a missing bucket
            with _as_os_errors():
                self._filesystem.makedirs(self._inner(path), exist_ok=True)

    def for_writing(self, path: str) -> tuple[Any, str]:
        from pyarrow import fs

        self._filesystem.invalidate_cache(self._inner(path))  # other processes write there too
        return fs.PyFileSystem(fs.FSSpecHandler(self._filesystem)), self._inner(path)


def at(origin: str, options: dict[str, str]) -> Spec:
    """The client for a URI without its path. `options` go to the file system's constructor."""
    try:
        import fsspec

        flags = {name: value == "true" for name, value in options.items() if value in ("true", "false")}
        return Spec(fsspec.url_to_fs(origin, **options | flags)[0], f"{origin}/")
    except ImportError as error:
        raise ValueError(
            f"{origin.partition(':')[0]}:// needs fsspec and its package for that store. {error}"
        ) from None
