"""Files on a web server, and the GET requests that S3 shares with it."""

import contextlib
import email.utils
import functools
import os
import re
import urllib.parse
import urllib.request
from collections.abc import Iterator
from typing import Any

import urllib3

from feedline.common.hashing import digest_of
from feedline.storage.requests import MOST_THREADS, Refused
from feedline.storage.stores.base import Client, Info

_TIMEOUT = urllib3.Timeout(connect=10, read=30)
_REDIRECTS_ONLY = urllib3.Retry(total=None, connect=0, read=False, status=0, other=0, redirect=10)
_RANGE = re.compile(r"bytes (?:(\d+)-\d+|\*)/(\d+)")
_LARGEST_UNRANGED = 8 << 20  # a file that a server without ranges may send whole for each of them


class Unreachable(OSError):
    """No answer came."""


@functools.lru_cache(16)
def _connections(pid: int, proxy: str) -> Any:
    options: dict[str, Any] = {"maxsize": 2 * MOST_THREADS, "timeout": _TIMEOUT}
    if not proxy:
        return urllib3.PoolManager(**options)
    login = urllib.parse.unquote(urllib3.util.parse_url(proxy).auth or "")
    return urllib3.ProxyManager(proxy, proxy_headers=urllib3.make_headers(proxy_basic_auth=login or None), **options)


@contextlib.contextmanager
def _answer(url: str, headers: dict[str, str], proxy: str, redirects: bool) -> Iterator[Any]:
    """A successful answer to a GET, with its body unread. Errors do not show the URL, which may hold a signature."""
    try:
        answer = _connections(os.getpid(), proxy).request(
            "GET",
            url,
            headers={"Accept-Encoding": "identity", **headers},
            retries=_REDIRECTS_ONLY if redirects else False,
            preload_content=False,
            decode_content=False,
        )
        try:
            if (status := answer.status) not in (200, 206, 416):
                kind = {401: PermissionError, 403: PermissionError, 404: FileNotFoundError}.get(status, Refused)
                raise (OSError if status in (408, 429) or status >= 500 else kind)(f"HTTP {status} {answer.reason}.")
            yield answer
        finally:
            if answer.length_remaining != 0:
                answer.close()
            answer.release_conn()
    except urllib3.exceptions.HTTPError as error:
        raise Unreachable(str(getattr(error, "reason", None) or error)) from None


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


class Getter:
    """Reads files with one GET each time, whose answer also tells the file's size and time."""

    proxy = ""
    redirects = True

    def prepared(self, path: str) -> tuple[str, dict[str, str]]:
        """The URL of a file, and the headers that give access to it."""
        raise NotImplementedError

    def _get(self, path: str, start: int = 0, stop: int = 0) -> contextlib.AbstractContextManager[Any]:
        url, headers = self.prepared(path)
        wanted = {"Range": f"bytes={start}-{stop - 1}"} if stop else {}
        return _answer(url, headers | wanted, self.proxy, self.redirects)

    def info(self, path: str) -> Info | None:
        """It asks for one byte, since a signed URL does not allow a HEAD."""
        with contextlib.suppress(FileNotFoundError), self._get(path, 0, 1) as answer:
            answer.read(1)
            return _info(answer)
        return None

    def read(self, path: str, known: Info, start: int, stop: int) -> tuple[bytes, Info | None]:
        with self._get(path, start, stop) as answer:
            if answer.status == 416:
                return b"", Info(start, 0) if "Content-Range" not in answer.headers else _info(answer)
            info = _info(answer)
            if answer.status == 200 and start and info.size > _LARGEST_UNRANGED:
                raise Refused("the server does not send ranges of a file. Download it first.")
            return answer.read(stop)[start:] if answer.status == 200 else answer.read(stop - start), info

    def read_whole(self, path: str, limit: int) -> bytes | int:
        with self._get(path) as answer:
            if (size := answer.length_remaining) is not None:
                return size if size > limit else answer.read()
            return len(data) if len(data := answer.read(limit + 1)) > limit else data


class Web(Getter, Client):
    """`origin` may hold a user and a password. `query` goes with every request, as a signed URL needs."""

    lists = False

    def __init__(self, origin: str, query: str) -> None:
        parts = urllib.parse.urlsplit(origin)
        login, _, host = parts.netloc.rpartition("@")
        self._origin, self._query = f"{parts.scheme}://{host}", query and f"?{query}"
        self._headers = urllib3.make_headers(basic_auth=urllib.parse.unquote(login) or None)
        if not urllib.request.proxy_bypass(host):
            self.proxy = urllib.request.getproxies().get(parts.scheme, "")

    def prepared(self, path: str) -> tuple[str, dict[str, str]]:
        return self._origin + urllib.parse.quote(path, "/%:@!$&'()*+,;=") + self._query, self._headers

    def entries(self, path: str, recursive: bool) -> list[tuple[str, Info]]:
        return []

    def for_writing(self, path: str) -> tuple[Any, str]:
        raise Refused("files on a web server can only be read.")
