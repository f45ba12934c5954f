"""Views that cut or shuffle the rows of one input: `take`, `skip`, `shuffle` and `split`."""

import functools
from dataclasses import replace
from typing import Any

import numpy as np

from feedline.native._order import permute
from feedline.ops.base import View
from feedline.ops.positions import ENDLESS, NOT_YET, Checkpoint, Lap, Size
from feedline.ops.progress import Pending, Progress
from feedline.ops.router import HalfReadShuffle, Resume, Route, Router, Unread


class Take(View):
    name = "take"
    ends_early = True

    def __init__(self, count: int) -> None:
        self.count = count

    def describe(self) -> str:
        return f"take({self.count})"

    def identity(self) -> Any:
        return self.count


class _TakeRouter(Router[Take], of=Take):
    def size(self, lap: Lap, want: int) -> Size:
        size = self.inputs[0].size(lap, min(want, self.op.count))
        return Size(self.op.count, True) if size.known >= self.op.count else size

    def restore(self, lap: Lap, checkpoint: Checkpoint, resume: Resume) -> None:
        super().restore(lap, checkpoint, resume.renumbered(self.op))


class Skip(View):
    name = "skip"

    def __init__(self, count: int) -> None:
        self.count = count

    def describe(self) -> str:
        return f"skip({self.count})"

    def identity(self) -> Any:
        return self.count


class _SkipRouter(Router[Skip], of=Skip):
    def size(self, lap: Lap, want: int) -> Size:
        known, final = self.inputs[0].size(lap, min(want + self.op.count, ENDLESS))
        return Size(known if known == ENDLESS else max(0, known - self.op.count), final)

    def route(self, lap: Lap, positions: np.ndarray) -> Route:
        return super().route(lap, positions + self.op.count)

    def unread(self, lap: Lap, position: int) -> list[Unread]:
        return super().unread(lap, position + self.op.count)

    def restore(self, lap: Lap, checkpoint: Checkpoint, resume: Resume) -> None:
        super().restore(lap, checkpoint, resume.renumbered(self.op))


class ShuffleWindows(View):
    """Permutes positions within consecutive windows: with a window of 4, within 0-3, within 4-7 and so on."""

    name = "shuffle"
    shuffles = passes_gaps = resizes = True

    def __init__(self, window: int) -> None:
        self.window = window

    def describe(self) -> str:
        return f"shuffle({self.window})"

    def identity(self) -> Any:
        return self.window


class _ShuffleRouter(Router[ShuffleWindows], of=ShuffleWindows):
    def start(self) -> None:
        # Where the windows start: at 0, or after a change of world size at the position that was saved.
        self._origins: dict[Lap, int] = self.per_lap()

    def _window_start(self, lap: Lap, position: int) -> int:
        return position - (position - self._origins.get(lap, 0)) % self.op.window

    def size(self, lap: Lap, want: int) -> Size:
        known, final = self.inputs[0].size(lap, min(self._window_start(lap, want + self.op.window - 1), ENDLESS))
        return Size(known if final or known == ENDLESS else self._window_start(lap, known), final)

    def route(self, lap: Lap, positions: np.ndarray) -> Route:
        origin = self._origins.get(lap, 0)
        total = self.size(lap, int(positions.max()) + 1).known - origin
        return super().route(lap, permute(positions - origin, total, self.op.window, self.order_key(lap)) + origin)

    def unread(self, lap: Lap, position: int) -> list[Unread]:
        return super().unread(lap, self._window_start(lap, position))

    def own_checkpoint(self, lap: Lap, position: int, inputs: list[Checkpoint]) -> Checkpoint:
        return [self._origins.get(lap, 0), position, inputs[0]]

    def restore(self, lap: Lap, checkpoint: Checkpoint, resume: Resume) -> None:
        self._origins[lap], position, below = checkpoint
        half_read = self._window_start(lap, position) < position
        if resume.moved:  # the shard below needs this shuffle to tell which of its rows were read
            position = resume.shuffles[0].position if resume.shuffles else position
            if half_read or resume.shuffles:
                mine = HalfReadShuffle(self.order_key(lap), self.op.window, self._origins[lap], position)
                resume = replace(resume, shuffles=(*resume.shuffles, mine))
            self._origins[lap] = position
        super().restore(lap, below, replace(resume, replay=self.op.title) if half_read else resume)

    def progress(self, lap: Lap, pending: Pending, parts: list[np.ndarray]) -> Progress:
        low, high = (self._window_start(lap, end) for end in (pending.first, pending.start + self.op.window - 1))
        high = min(high, self.size(lap, pending.start).known) if high > low else low
        unread = np.zeros(high - low, bool)
        if len(positions := low + np.flatnonzero(pending.mask(low, high))):
            unread[self.route(lap, positions).parts[0].positions - low] = True
        return super().progress(lap, Pending(high, low + np.flatnonzero(unread)), parts)


class HeldOrder(View):
    """All the input's rows, with its orders held still by `seed`. It counts the rows that a `split` will divide."""

    name = "split"
    holds_order = passes_gaps = True

    def __init__(self, seed: int) -> None:
        self.seed = seed


class _HeldOrderRouter(Router[HeldOrder], of=HeldOrder):
    def size(self, lap: Lap, want: int) -> Size:
        return super().size(lap._replace(frozen=self.op.seed), want)

    def unread(self, lap: Lap, position: int) -> list[Unread]:
        return super().unread(lap._replace(frozen=self.op.seed), position)


class Split(View):
    """The rows `start` to `stop` of a fixed permutation of the input's `total`, with the input's orders held still."""

    name = "split"
    holds_order = passes_gaps = True

    def __init__(self, start: int, stop: int, total: int, seed: int, randomize: bool) -> None:
        self.start, self.stop, self.total, self.seed, self.randomize = start, stop, total, seed, randomize

    def describe(self) -> str:
        return f"split({self.stop - self.start} of {self.total})"

    def identity(self) -> Any:
        return self.start, self.stop, self.total, self.seed, self.randomize

    def pick(self, positions: np.ndarray) -> np.ndarray:
        positions = positions + self.start
        return permute(positions, self.total, self.total, self.seed) if self.randomize else positions


class _SplitRouter(Router[Split], of=Split):
    @functools.cached_property
    def _members(self) -> np.ndarray:
        """The part's rows in the input's order, so that a streamed input can let go of them as they pass."""
        return np.sort(self.op.pick(np.arange(self.op.stop - self.op.start)))

    def _held(self, lap: Lap) -> Lap:
        return lap._replace(frozen=self.op.seed)

    def size(self, lap: Lap, want: int) -> Size:
        count = self.op.stop - self.op.start
        if not self.node.streamed:
            known, final = super().size(self._held(lap), self.op.total)
            return Size(count, True) if final or known >= self.op.total else NOT_YET
        known, final = super().size(self._held(lap), int(self._members[min(max(want, 1), count) - 1]) + 1)
        ready = int(np.searchsorted(self._members, known))
        return Size(ready, final or ready == count)

    def route(self, lap: Lap, positions: np.ndarray) -> Route:
        picked = self._members[positions] if self.node.streamed else self.op.pick(positions)
        return super().route(self._held(lap), picked)

    def unread(self, lap: Lap, position: int) -> list[Unread]:
        first = int(self._members[min(position, len(self._members) - 1)]) if self.node.streamed else 0
        return super().unread(self._held(lap), first)

    def restore(self, lap: Lap, checkpoint: Checkpoint, resume: Resume) -> None:
        super().restore(self._held(lap), checkpoint, Resume(replay=self.op.title))
