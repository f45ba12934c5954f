"""Row keys, and the random numbers drawn from them.

Each row carries a 64-bit key that follows from the seed, the epoch and the row's position. An op's draws for a row are
a hash of that key, the op's id and a counter. So they do not depend on which worker runs the op or in what order, and
there is no generator state to save. Saved states and seeded results rely on these numbers never changing.
"""

import itertools
import secrets
import threading
from collections.abc import Sequence
from typing import TypeVar

import numpy as np

from feedline.common import settings
from feedline.native._order import derive as derive

T = TypeVar("T")
_GOLDEN, _FIRST, _SECOND = 0x9E3779B97F4A7C15, 0xBF58476D1CE4E5B9, 0x94D049BB133111EB


def derive_many(keys: np.ndarray | int, values: np.ndarray | int) -> np.ndarray:
    """`derive(keys[i], values[i])` for each i, as uint64. Either argument may be one number."""
    steps = (np.atleast_1d(values).astype(np.uint64) + np.uint64(1)) * np.uint64(_GOLDEN)
    z = np.asarray(keys, np.uint64) + steps
    z = (z ^ (z >> np.uint64(30))) * np.uint64(_FIRST)
    z = (z ^ (z >> np.uint64(27))) * np.uint64(_SECOND)
    return z ^ (z >> np.uint64(31))


def uniform_many(keys: np.ndarray | int, counters: np.ndarray | int) -> np.ndarray:
    """Floats in [0, 1): element i is draw number `counters[i]` of an `Rng` with the key `keys[i]`."""
    return (derive_many(keys, counters) >> np.uint64(11)) * 2.0**-53


class Rng:
    """The random numbers of one op for one row. They are the same wherever and whenever the row is computed."""

    # Draw number n is `derive(row, op, n)`, of the row's key and the op's id.
    __slots__ = ("_drawn", "_idle", "op", "row")

    def __init__(self, row: int, op: int) -> None:
        self.row = row
        self.op = op
        self._drawn = 0
        self._idle = 0  # the draws that seeded a transform that is not random

    @property
    def used(self) -> bool:
        """Whether anything has been drawn."""
        return self._drawn > self._idle

    def bits(self) -> int:
        """The next 64 random bits."""
        self._drawn += 1
        return derive(self.row, self.op, self._drawn - 1)

    def random(self) -> float:
        """A float from 0 up to 1."""
        return (self.bits() >> 11) * 2.0**-53

    def uniform(self, low: float, high: float) -> float:
        """A float from `low` up to `high`."""
        return low + (high - low) * ((self.bits() >> 11) * 2.0**-53)

    def integer(self, low: int, high: int) -> int:
        """An integer from `low` to `high`, both included."""
        return low + (self.bits() * (high - low + 1) >> 64)

    def choice(self, options: Sequence[T]) -> T:
        """One of some options."""
        return options[self.integer(0, len(options) - 1)]

    def child(self) -> "Rng":
        """An independent generator, for a transform nested in another. It takes one draw from this one."""
        return Rng(self.bits(), 0)

    def numpy(self) -> np.random.Generator:
        """A NumPy generator seeded with the next draw, for arrays and other distributions."""
        return np.random.Generator(np.random.PCG64(self.bits()))


class _Row(threading.local):
    """The generators of the row that user code on this thread is working on. They are None between rows."""

    rng: Rng | None = None
    generator: np.random.Generator | None = None


active = _Row()
_eager_calls = itertools.count()


def restart_eager_draws() -> None:
    """Count direct calls of transforms from 0 again, so that setting a seed repeats their draws."""
    global _eager_calls
    _eager_calls = itertools.count()


def eager_rng(draws: bool = True) -> Rng:
    """The generator for a transform that user code calls directly, as in `RandomCrop(8)(image)`.

    Inside a pipeline's function it derives from the row. Outside, it derives from the seed and the count of such calls.
    A transform that never `draws` moves the row's generator on too, but does not make the row random.
    """
    if active.rng is not None:
        active.rng._idle += not draws
        return active.rng.child()
    seed = settings.current.seed
    return Rng((secrets.randbits(64) if draws else 0) if seed is None else seed, next(_eager_calls))


def rng() -> np.random.Generator:
    """The random generator of the row that the calling function is working on.

    Inside a pipeline's function or source, its draws depend on the seed, the epoch and the row alone.
    """
    if active.rng is None:
        raise RuntimeError("feedline.rng() works only inside a function or source that a pipeline calls for one row.")
    if active.generator is None:
        active.generator = active.rng.numpy()
    return active.generator
