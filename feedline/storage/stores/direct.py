"""Stores that Arrow lists and writes, and whose reads feedline sends itself.

Arrow asks for an object's size before it reads, keeps few connections, and hides the headers that would show a replaced
object. So a read is one GET of feedline's own, wherever the credentials for that are to be had.
"""

import functools
from collections.abc import Callable, Sequence
from typing import TypeVar

from feedline.storage.requests import Refused, retried
from feedline.storage.stores.arrow import Arrow
from feedline.storage.stores.base import Info
from feedline.storage.stores.connections import Unreachable
from feedline.storage.stores.web import Getter

T = TypeVar("T")


class Direct(Arrow):
    """Implement `getter`. If its request is turned away and Arrow's is not, Arrow makes all further ones."""

    _proven = False  # whether a request of the getter's has succeeded

    def getter(self) -> Getter | None:
        """What reads by Arrow's paths, "bucket/key", or None if only Arrow can."""
        raise NotImplementedError

    @functools.cached_property
    def _getter(self) -> Getter | None:
        return self.getter()

    def _either(self, direct: Callable[[Getter], T], through_arrow: Callable[[], T]) -> T:
        if getter := self._getter:
            try:
                result = retried(lambda: direct(getter)) if self.retries else direct(getter)
                self._proven = True
                return result
            except (PermissionError, Refused):
                pass
            except Unreachable:
                if self._proven:
                    raise
        result, self._getter = through_arrow(), None
        return result

    def read(self, path: str, known: Info, start: int, stop: int) -> tuple[bytes, Info | None]:
        through_arrow = functools.partial(super().read, path, known, start, stop)
        return self._either(lambda getter: getter.read(self.inner(path), known, start, stop), through_arrow)

    def read_whole(self, path: str, limit: int) -> bytes | int:
        through_arrow = functools.partial(super().read_whole, path, limit)
        return self._either(lambda getter: getter.read_whole(self.inner(path), limit), through_arrow)

    def read_many(self, ranges: Sequence[tuple[str, int, int]]) -> list[tuple[bytes, Info | None] | None]:
        if not (self._proven and (getter := self._getter)):
            return super().read_many(ranges)
        return getter.get_ranges([(self.inner(path), start, stop) for path, start, stop in ranges])

    def read_many_whole(self, paths: Sequence[str], limit: int) -> list[bytes | int | None]:
        if not (self._proven and (getter := self._getter)):
            return super().read_many_whole(paths, limit)
        return getter.get_wholes(list(map(self.inner, paths)), limit)
