"""GET requests over connections that are kept open. urllib3 would do this too, for six times the CPU of a request."""

import base64
import collections
import contextlib
import functools
import http.client
import os
import select
import ssl
import urllib.parse
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from typing import Any, TypeVar

from feedline.storage.requests import AT_ONCE, MOST_THREADS, Refused, concurrently, in_background

T = TypeVar("T")

_TIMEOUT = 30.0  # the seconds for which a server may say nothing
_MOST_REDIRECTS = 10
_LARGE_BODY = 512 << 10  # bytes that a socket does not take in while nobody reads it
_REDIRECTS = (301, 302, 303, 307, 308)


class Unreachable(OSError):
    """No whole answer came."""


def basic_login(url: urllib.parse.SplitResult, header: str) -> dict[str, str]:
    """The header for the user and the password in a URL, if it has them."""
    login = urllib.parse.unquote(url.netloc.rpartition("@")[0])
    return {header: f"Basic {base64.b64encode(login.encode()).decode()}"} if login else {}


_tls = functools.cache(ssl.create_default_context)


class _Server:
    """One process's idle connections to one server, which it may reach through a proxy."""

    def __init__(self, scheme: str, host: str, proxy: str) -> None:
        if scheme not in ("http", "https"):
            raise Refused(f"the server redirects to {scheme}://, which is not followed.")
        self._is_secure, self._host = scheme == "https", host
        self._proxy = urllib.parse.urlsplit(proxy if "://" in proxy else f"//{proxy}")
        self.idle: collections.deque[http.client.HTTPConnection] = collections.deque(maxlen=2 * MOST_THREADS)

    def _connection(self) -> http.client.HTTPConnection:
        peer = self._proxy.netloc.rpartition("@")[2] or self._host
        if not self._is_secure:
            return http.client.HTTPConnection(peer, timeout=_TIMEOUT)
        connection = http.client.HTTPSConnection(peer, timeout=_TIMEOUT, context=_tls())
        if self._proxy.netloc:
            connection.set_tunnel(self._host, headers=basic_login(self._proxy, "Proxy-Authorization"))
        return connection

    def connected(self, count: int) -> list[http.client.HTTPConnection]:
        """Up to so many open connections: idle ones, and new ones, which are opened at the same time."""

        def connect(_: int) -> http.client.HTTPConnection | None:
            with contextlib.suppress(OSError):
                (connection := self._connection()).connect()
                return connection
            return None

        found: list[http.client.HTTPConnection] = []
        with contextlib.suppress(IndexError):
            while len(found) < count:
                found.append(self.idle.pop())
        return found + list(filter(None, concurrently(connect, range(count - len(found)))))

    def ask(self, target: str, headers: dict[str, str]) -> tuple[http.client.HTTPConnection, http.client.HTTPResponse]:
        if self._proxy.netloc and not self._is_secure:
            target, headers = f"http://{self._host}{target}", headers | basic_login(self._proxy, "Proxy-Authorization")
        while True:
            try:
                connection, is_new = self.idle.pop(), False
            except IndexError:
                connection, is_new = self._connection(), True
            try:
                connection.request("GET", target, headers=headers)
                return connection, connection.getresponse()
            except BaseException as error:
                connection.close()
                if is_new or not isinstance(error, ConnectionError | ssl.SSLError):  # else it was idle for too long
                    raise


@functools.lru_cache(32)
def _server(pid: int, scheme: str, host: str, proxy: str) -> _Server:
    return _Server(scheme, host, proxy)


@functools.lru_cache(32)
def _proxy_for(scheme: str, host: str) -> str:
    import urllib.request

    return "" if urllib.request.proxy_bypass(host) else urllib.request.getproxies().get(scheme, "")


def _is_reusable(connection: http.client.HTTPConnection, answer: http.client.HTTPResponse) -> bool:
    """End an answer. Unless it was read to its end, its connection is closed too."""
    if not answer.isclosed() or answer.length:
        connection.close()
    answer.close()
    return connection.sock is not None


def _failure(answer: http.client.HTTPResponse) -> OSError:
    kind = {401: PermissionError, 403: PermissionError, 404: FileNotFoundError}.get(answer.status, Refused)
    passes = answer.status in (408, 429) or answer.status >= 500
    return (OSError if passes else kind)(f"HTTP {answer.status} {answer.reason}.")


@contextlib.contextmanager
def get(url: str, headers: dict[str, str], browsing: bool) -> Iterator[http.client.HTTPResponse]:
    """An answer with the status 200, 206 or 416, whose body is unread. Errors do not show the URL, which may be signed.

    With `browsing`, redirects are followed and the environment's proxies are used.
    """
    for _ in range(_MOST_REDIRECTS):
        scheme, host, path, query, _ = urllib.parse.urlsplit(url)
        server = _server(os.getpid(), scheme, host, _proxy_for(scheme, host) if browsing else "")
        try:
            connection, answer = server.ask((path or "/") + (query and f"?{query}"), headers)
        except ssl.SSLCertVerificationError as error:
            raise Refused(str(error)) from None
        except (OSError, http.client.HTTPException) as error:
            raise Unreachable(
                f"{host} does not answer: {error if isinstance(error, OSError) else type(error).__name__}."
            ) from None
        try:
            if answer.status in (200, 206, 416):
                yield answer
                return
            answer.read(1 << 16)
            if not (browsing and answer.status in _REDIRECTS):
                raise _failure(answer)
        except http.client.HTTPException as error:
            raise Unreachable(f"the answer of {host} broke off: {error!r}.") from None
        finally:
            server.idle.extend([connection] * _is_reusable(connection, answer))
        url = urllib.parse.urljoin(url, answer.headers.get("Location", ""))
        if urllib.parse.urlsplit(url)[:2] != (scheme, host):
            headers = {name: value for name, value in headers.items() if name != "Authorization"}
    raise Refused(f"the server redirects more than {_MOST_REDIRECTS} times.")


def get_many(
    asks: Sequence[tuple[str, dict[str, str]]], take: Callable[[int, http.client.HTTPResponse], T]
) -> list[T | None]:
    """Many GETs from one thread, `AT_ONCE` of them in flight. With a thread each, they would take twice the CPU.

    Each ask is a URL and headers, and `take` reads the answer to the ask of that number. Where anything fails, or a URL
    has another host than the first, the result is None, and `get` is the way to try again and to learn why.
    """
    scheme, host, *_ = urllib.parse.urlsplit(asks[0][0])
    server, origin, results = (
        _server(os.getpid(), scheme, host, ""),
        f"{scheme}://{host}/",
        list[Any]([None] * len(asks)),
    )
    turns, poll = (turn for turn, (url, _) in enumerate(asks) if url.startswith(origin)), select.poll()
    waiting: dict[int, tuple[http.client.HTTPConnection, int]] = {}  # by socket
    large: list[Future[None]] = []

    def send(connection: http.client.HTTPConnection) -> None:
        if (turn := next(turns, None)) is None:
            server.idle.append(connection)
            return
        try:
            connection.request("GET", asks[turn][0][len(origin) - 1 :], headers=asks[turn][1])
        except OSError:
            connection.close()
            return
        waiting[connection.sock.fileno()] = connection, turn
        poll.register(connection.sock, select.POLLIN)

    def finish(connection: Any, turn: int, answer: http.client.HTTPResponse, then: Callable[[Any], None]) -> None:
        with contextlib.suppress(OSError, http.client.HTTPException):
            results[turn] = take(turn, answer) if answer.status in (200, 206) else None
        if _is_reusable(connection, answer):
            then(connection)

    try:
        for connection in server.connected(min(len(asks), AT_ONCE)):
            send(connection)
        while waiting and (ready := poll.poll(1000 * _TIMEOUT)):
            for socket, _ in ready:
                poll.unregister(socket)
                connection, turn = waiting.pop(socket)
                try:
                    answer = connection.getresponse()
                except (OSError, http.client.HTTPException):
                    connection.close()
                    continue
                if (answer.length or 0) > _LARGE_BODY and len(large) < AT_ONCE:
                    large.append(in_background(functools.partial(finish, connection, turn, answer, server.idle.append)))
                else:
                    finish(connection, turn, answer, send)
    finally:
        for connection, _ in waiting.values():
            connection.close()
    for body in large:
        if not body.cancel():
            body.result()
    return results
