"""Reading a file's bytes. Reads from a store are ranged, concurrent and retried; local ones are system calls.

Every read ends with a look at the file's size and time, so no byte of a file that has changed is handed out.
"""

import collections
import functools
import io
import itertools
import os
import threading
import time
import weakref
from collections.abc import Callable, Hashable, Sequence
from typing import Any, BinaryIO, TypeVar

import numpy as np

from feedline.storage.places import HOST, File, Location
from feedline.storage.requests import AT_ONCE, concurrently, round_trips
from feedline.storage.stores import Client, Info

T = TypeVar("T")

_GAP = 64 << 10  # ranges closer than this are cheaper to fetch from a store as one
_FEWEST_IN_BULK = 5  # requests; fewer get a thread each
_REQUEST = 4 << 20  # the most bytes in one request

# How a file looks from here, where that is not as it was found: this machine has a copy of its own, or a store's
# answers to reads have another time than its listings.
_seen_as: dict[File, Info] = {}
_checked_at: dict[File, float] = {}  # for stores that have a `check_interval`


def _require(file: File, now: Info | None) -> None:
    known = Info(file.size, file.time)
    if now and not file.store and file.host != HOST:
        known = _seen_as.setdefault(file, Info(file.size, now.time))
    if now != known and (change := known.change_to(now)):
        raise OSError(f"{file} has changed since it was found: {change}.")


def require_unchanged(file: File, descriptor: int | None = None) -> None:
    """Raise `OSError` if a file is not as it was found. `descriptor` is the local file, if that is open."""
    if descriptor is not None:
        status = os.fstat(descriptor)
        return _require(file, Info(status.st_size, status.st_mtime_ns))
    if file.store and (interval := file.client.check_interval):
        if time.monotonic() < _checked_at.setdefault(file, time.monotonic()) + interval:
            return None
        del _checked_at[file]
    return _require(file, file.info())


def _fetch(file: File, start: int, stop: int) -> tuple[bytes, Info | None]:
    """One range from a store, in one request. A short answer counts as a failure, and is retried."""
    client, known = file.client, Info(file.size, file.time)

    def request() -> tuple[bytes, Info | None]:
        data, now = client.read(file.path, known, start, stop)
        if len(data) != stop - start and not known.change_to(now := now or client.info(file.path)):
            raise OSError(f"the store sent {len(data):,} of {stop - start:,} bytes.")
        return data, now if now or len(data) == stop - start else Info(0, 0)

    try:
        return client.request(request)
    except OSError as error:
        raise OSError(f"{file} cannot be read at offset {start:,}: {error}") from None


def _in_bulk(places: Sequence[Location], read_many: Callable[[Client], list[T | None]]) -> list[T | None]:
    """What a store's way of making many requests gives, if the places are many and in one store."""
    if len(places) < _FEWEST_IN_BULK or not places[0].store or len({place.store for place in places}) > 1:
        return [None] * len(places)
    try:
        with round_trips(len(places)):
            return read_many(places[0].client)
    except OSError:  # each request on its own will name its file
        return [None] * len(places)


def _completed(found: list[T | None], read: Callable[[int], T], threads: int = AT_ONCE) -> list[T]:
    """The results with each None replaced by what `read` gives for its index."""
    missing = iter(concurrently(read, [index for index, one in enumerate(found) if one is None], threads))
    return [next(missing) if one is None else one for one in found]


def _fetch_all(cuts: list[tuple[File, int, int]]) -> list[bytes]:
    """Ranges from stores, with one request each."""
    ranges = [(file.path, start, stop) for file, start, stop in cuts]
    found = _in_bulk([file for file, _, _ in cuts], lambda client: client.read_many(ranges))
    found = [one if one and len(one[0]) == stop - start else None for one, (_, start, stop) in zip(found, ranges)]
    answers = _completed(found, lambda index: _fetch(*cuts[index]))
    seen = {(file, now) for (file, _, _), (_, now) in zip(cuts, answers)}
    concurrently(require_unchanged, [file for file, now in seen if now is None])
    for file, now in seen:
        if now and _seen_as.get(file, Info(file.size, file.time)).change_to(now):
            _require(file, file.info() if now.size == file.size else now)
            _seen_as[file] = now
    return [data for data, _ in answers]


def read_remote(ranges: Sequence[tuple[File, int, int]]) -> list[bytes]:
    """Each (file, start, length) from stores, in few requests: near ranges are joined, and long ones are split.

    With a `_GAP` of 4 and a `_REQUEST` of 50, the ranges 0-10, 12-15 and 100-180 of a file take the requests 0-15,
    100-150 and 150-180, which run at the same time.
    """
    spans: list[list[Any]] = []  # a file, a start and a stop
    span_of = [0] * len(ranges)
    for index in sorted(range(len(ranges)), key=lambda index: (id(ranges[index][0]), ranges[index][1])):
        file, start, length = ranges[index]
        if not spans or file is not spans[-1][0] or start > spans[-1][2] + _GAP:
            spans.append([file, start, start])
        spans[-1][2] = max(spans[-1][2], start + length)
        span_of[index] = len(spans) - 1
    cuts = [
        [(file, at, min(at + _REQUEST, stop)) for at in range(start, stop, _REQUEST)] for file, start, stop in spans
    ]
    pieces = iter(_fetch_all(list(itertools.chain(*cuts))))
    data = [b"".join(itertools.islice(pieces, len(parts))) for parts in cuts]
    inside = [start - spans[span][1] for (_, start, _), span in zip(ranges, span_of)]
    return [data[span][at : at + length] for span, at, (_, _, length) in zip(span_of, inside, ranges)]


def read_ranges(file: File, starts: Sequence[int] | np.ndarray, lengths: Sequence[int] | np.ndarray) -> list[bytes]:
    """The bytes of each range of a file, in the order given.

    A range past the file's end raises `ValueError` before any is read. A file that has changed raises `OSError`.
    """
    firsts, counts = np.asarray(starts).tolist(), np.asarray(lengths).tolist()
    for start, length in zip(firsts, counts):
        if start < 0 or length < 0 or start + length > file.size:
            raise ValueError(f"{file} ends at offset {file.size:,}, short of {length:,} bytes at offset {start:,}.")
    if file.store:
        return read_remote([(file, start, length) for start, length in zip(firsts, counts)])
    with open(file.path, "rb", buffering=0) as local:
        descriptor = local.fileno()
        found = [os.pread(descriptor, length, start) for start, length in zip(firsts, counts)]
        require_unchanged(file, descriptor)
    for index, (data, start, length) in enumerate(zip(found, firsts, counts)):
        if len(data) < length:  # one call gives at most 2 GiB
            found[index] += read_range(file, start + len(data), length - len(data))
    return found


def read_range(file: File, start: int = 0, length: int | None = None) -> bytes:
    """The bytes of one range of a file, by default all of it."""
    return read_ranges(file, [start], [file.size - start if length is None else length])[0]


def read_whole(place: Location, limit: int) -> np.ndarray:
    """A whole file as uint8, such as an image whose size is not known yet. One above `limit` bytes is refused."""
    data: bytes | int
    if place.store:
        client = place.client
        try:
            data = client.request(functools.partial(client.read_whole, place.path, limit))
        except OSError as error:
            kind = FileNotFoundError if isinstance(error, FileNotFoundError) else OSError
            raise kind(f"{place} cannot be read: {error}") from None
    else:
        with open(place.path, "rb", buffering=0) as local:
            data = size if (size := os.fstat(local.fileno()).st_size) > limit else local.read()
    if isinstance(data, int):
        raise ValueError(f"{place} has {data:,} bytes; the limit is {limit:,}.")
    return np.frombuffer(data, np.uint8)


def read_files(places: Sequence[Location], limit: int) -> list[np.ndarray]:
    """`read_whole` for many files, with up to `AT_ONCE` requests in flight. The first file that fails raises."""
    threads = AT_ONCE if any(place.store for place in places) else 1
    found = _in_bulk(places, lambda client: client.read_many_whole([place.path for place in places], limit))
    arrays = [np.frombuffer(data, np.uint8) if isinstance(data, bytes) else None for data in found]
    return _completed(arrays, lambda index: read_whole(places[index], limit), threads)


class _RangedFile(io.RawIOBase):
    """A file as a raw Python file. Each read is a `read_range`."""

    def __init__(self, file: File) -> None:
        self.file, self.position = file, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self.position = offset + (0, self.position, self.file.size)[whence]
        return self.position

    def readall(self) -> bytes:
        return self.read(max(0, self.file.size - self.position)) or b""

    def readinto(self, buffer: Any) -> int:
        if (count := min(len(buffer), self.file.size - self.position)) <= 0:
            return 0
        buffer[:count] = read_range(self.file, self.position, count)
        self.position += count
        return count


def open_file(file: File, buffer: int = 1 << 20) -> BinaryIO:
    """Open a file for a scan or for a library. It is seekable, and reads `buffer` bytes at a time from a store."""
    return io.BufferedReader(_RangedFile(file), max(1, min(buffer, file.size)) if file.store else 64 << 10)


_chunk_caches: "weakref.WeakSet[ChunkCache]" = weakref.WeakSet()


def _empty_chunk_caches() -> None:
    """After a fork, a thread that stayed behind may hold their locks."""
    for cache in _chunk_caches:
        cache._empty()


os.register_at_fork(after_in_child=_empty_chunk_caches)


class ChunkCache:
    """An LRU cache in memory for chunks: parts of a file that are loaded whole, such as Parquet row groups.

    It holds up to `limit` bytes, but always keeps the newest chunk, however large. Threads may share it, and a chunk
    that several want at once is loaded once. Pickling drops the contents, so a worker gets an empty cache.
    """

    def __init__(self, limit: int) -> None:
        self.limit = limit
        self._empty()
        _chunk_caches.add(self)

    def _empty(self) -> None:
        self._held = 0
        self._chunks: collections.OrderedDict[Hashable, tuple[Any, int]] = collections.OrderedDict()
        self._lock = threading.Lock()
        self._loading: weakref.WeakValueDictionary[Hashable, Any] = weakref.WeakValueDictionary()

    def __reduce__(self) -> tuple[Any, ...]:
        return ChunkCache, (self.limit,)

    def get(self, key: Hashable, load: Callable[[], T], weigh: Callable[[Any], int] = len) -> T:
        """The chunk under `key`, from `load` if it is not held. `weigh` gives a chunk's size in bytes."""
        with self._lock:
            turn = self._loading.setdefault(key, threading.Lock())
        with turn:  # a second thread waits for the first one's load
            with self._lock:
                if key in self._chunks:
                    self._chunks.move_to_end(key)
                    return self._chunks[key][0]
            chunk = load()
            with self._lock:
                self._chunks[key] = chunk, weigh(chunk)
                self._held += self._chunks[key][1]
                while self._held > self.limit and len(self._chunks) > 1:
                    self._held -= self._chunks.popitem(last=False)[1][1]
            return chunk
