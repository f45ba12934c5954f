"""Files on a web server. S3's objects are read in the same way."""

import contextlib
import email.utils
import re
import urllib.parse
from collections.abc import Sequence
from typing import Any

from feedline.common.hashing import digest_of
from feedline.common.version import VERSION
from feedline.storage.requests import Refused
from feedline.storage.stores import connections
from feedline.storage.stores.base import Client, Info

_RANGE = re.compile(r"bytes (?:(\d+)-\d+|\*)/(\d+)")
_KEPT = "/?%:@!$&'()*+,;="  # in a URL, which is escaped already unless it has spaces or letters beyond ASCII
_LARGEST_UNRANGED = 8 << 20  # a file that a server without ranges may send whole for each of them


def _info(answer: Any) -> Info:
    headers = answer.headers
    if ranged := _RANGE.fullmatch(headers.get("Content-Range", "")):
        size = int(ranged[2])
    elif answer.status == 200 and headers.get("Content-Length", "").isdigit():
        size = int(headers["Content-Length"])
    else:
        raise Refused("the server does not tell the file's size.")
    if date := email.utils.parsedate_tz(headers.get("Last-Modified", "")):
        return Info.of(size, email.utils.mktime_tz(date) * 10**9)
    return Info.of(size, int(digest_of([headers["ETag"]])[:15], 16) if "ETag" in headers else None)


def _range_in(answer: Any, start: int, stop: int) -> tuple[bytes, Info | None]:
    if answer.status == 416:
        return b"", Info(start, 0) if "Content-Range" not in answer.headers else _info(answer)
    info = _info(answer)
    if answer.status == 200 and start and info.size > _LARGEST_UNRANGED:
        raise Refused("the server does not send ranges of a file. Download it first.")
    return answer.read(stop)[start:] if answer.status == 200 else answer.read(stop - start), info


def _whole_in(answer: Any, limit: int) -> bytes | int:
    if (size := answer.length) is not None:
        return size if size > limit else answer.read()
    return len(data) if len(data := answer.read(limit + 1)) > limit else data


class Getter:
    """Reads files with one GET each time, whose answer also tells the file's size and time."""

    browsing = True  # as for `connections.get`

    def prepared(self, path: str) -> tuple[str, dict[str, str]]:
        """The URL of a file, and the headers that give access to it."""
        raise NotImplementedError

    def _ask(self, path: str, start: int = 0, stop: int = 0) -> tuple[str, dict[str, str]]:
        url, headers = self.prepared(path)
        return url, (headers | {"Range": f"bytes={start}-{stop - 1}"} if stop else headers)

    def info(self, path: str) -> Info | None:
        """It asks for one byte, since a signed URL does not allow a HEAD."""
        with contextlib.suppress(FileNotFoundError), connections.get(*self._ask(path, 0, 1), self.browsing) as answer:
            answer.read(1)
            return _info(answer)
        return None

    def read(self, path: str, known: Info, start: int, stop: int) -> tuple[bytes, Info | None]:
        with connections.get(*self._ask(path, start, stop), self.browsing) as answer:
            return _range_in(answer, start, stop)

    def read_whole(self, path: str, limit: int) -> bytes | int:
        with connections.get(*self._ask(path), self.browsing) as answer:
            return _whole_in(answer, limit)

    def get_ranges(self, ranges: Sequence[tuple[str, int, int]]) -> list[tuple[bytes, Info | None] | None]:
        asks = [self._ask(*one) for one in ranges]
        return connections.get_many(asks, lambda turn, answer: _range_in(answer, *ranges[turn][1:]))

    def get_wholes(self, paths: Sequence[str], limit: int) -> list[bytes | int | None]:
        return connections.get_many(list(map(self._ask, paths)), lambda turn, answer: _whole_in(answer, limit))


class Web(Getter, Client):
    """`origin` may hold a user and a password. `query` goes with every request, as a signed URL needs."""

    lists = False

    def __init__(self, origin: str, query: str) -> None:
        parts = urllib.parse.urlsplit(origin)
        host = parts.netloc.rpartition("@")[2]
        self._origin, self._query = f"{parts.scheme}://{host}", query and f"?{urllib.parse.quote(query, _KEPT)}"
        self._headers = {"User-Agent": f"feedline/{VERSION}"} | connections.basic_login(parts, "Authorization")

    def prepared(self, path: str) -> tuple[str, dict[str, str]]:
        return self._origin + urllib.parse.quote(path, _KEPT) + self._query, self._headers

    def entries(self, path: str, recursive: bool) -> list[tuple[str, Info]]:
        return []

    def for_writing(self, path: str) -> tuple[Any, str]:
        raise Refused("files on a web server can only be read.")
