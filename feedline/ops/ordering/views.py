"""Views of one input, and zip."""

import functools
from dataclasses import replace
from typing import Any

import numpy as np

from feedline.native._order import permute
from feedline.ops.base import ENDLESS, Lap, Mark, Part, Resume, Route, Size, View
from feedline.ops.joins import side_by_side
from feedline.ops.maps import require_distinct


class Take(View):
    name = "take"

    def __init__(self, count: int) -> None:
        self.count = count

    def describe(self) -> str:
        return f"take({self.count})"

    def identity(self) -> Any:
        return self.count

    def size(self, lap: Lap, want: int) -> Size:
        size = self.inputs[0].size(lap, min(want, self.count))
        return Size(self.count, True) if size.known >= self.count else size

    def route(self, lap: Lap, positions: np.ndarray) -> Route:
        return Route([Part(self.inputs[0], lap, positions)])

    def restore(self, lap: Lap, mark: Mark, resume: Resume) -> None:
        super().restore(lap, mark, resume.renumbered(self))


class Skip(Take):
    name = "skip"

    def describe(self) -> str:
        return f"skip({self.count})"

    def size(self, lap: Lap, want: int) -> Size:
        known, final = self.inputs[0].size(lap, min(want + self.count, ENDLESS))
        return Size(known if known == ENDLESS else max(0, known - self.count), final)

    def route(self, lap: Lap, positions: np.ndarray) -> Route:
        return Route([Part(self.inputs[0], lap, positions + self.count)])

    def mark(self, lap: Lap, position: int) -> Mark:
        return self.inputs[0].mark(lap, position + self.count)


class Shuffle(View):
    """Permutes positions within consecutive windows. `laps` holds where they start after a change of world size."""

    name = "shuffle"
    shuffles = True
    passes_gaps = True

    def __init__(self, window: int) -> None:
        self.window = window

    def describe(self) -> str:
        return f"shuffle({self.window})"

    def identity(self) -> Any:
        return self.window

    def _floor(self, lap: Lap, position: int) -> int:
        return position - (position - self.laps.get(lap, 0)) % self.window

    def size(self, lap: Lap, want: int) -> Size:
        known, final = self.inputs[0].size(lap, min(self._floor(lap, want + self.window - 1), ENDLESS))
        return Size(known if final or known == ENDLESS else self._floor(lap, known), final)

    def route(self, lap: Lap, positions: np.ndarray) -> Route:
        origin = self.laps.get(lap, 0)
        total = self.size(lap, int(positions.max()) + 1).known - origin
        shuffled = permute(positions - origin, total, self.window, self.order_key(lap)) + origin
        return Route([Part(self.inputs[0], lap, shuffled)])

    def mark(self, lap: Lap, position: int) -> Mark:
        return [self.laps.get(lap, 0), position, self.inputs[0].mark(lap, self._floor(lap, position))]

    def restore(self, lap: Lap, mark: Mark, resume: Resume) -> None:
        self.laps[lap], position, below = mark
        half_read = self._floor(lap, position) < position
        if resume.moved:
            position = resume.shuffles[0][3] if resume.shuffles else position
            if half_read or resume.shuffles:
                mine = (self.order_key(lap), self.window, self.laps[lap], position)
                resume = replace(resume, shuffles=(*resume.shuffles, mine))
            self.laps[lap] = position
        super().restore(lap, below, replace(resume, replay=self.title) if half_read else resume)


class Split(View):
    """The rows `start` to `stop` of a fixed order of the input, whose own order is held still."""

    name = "split"
    passes_gaps = True

    def __init__(self, start: int, stop: int, total: int, seed: int, randomize: bool) -> None:
        self.start, self.stop, self.total, self.seed, self.randomize = start, stop, total, seed, randomize

    def describe(self) -> str:
        return f"split({self.stop - self.start} of {self.total})"

    def identity(self) -> Any:
        return self.start, self.stop, self.total, self.seed, self.randomize

    def _pick(self, positions: np.ndarray) -> np.ndarray:
        positions = positions + self.start
        return permute(positions, self.total, self.total, self.seed) if self.randomize else positions

    @functools.cached_property
    def members(self) -> np.ndarray:
        """The rows in the input's order, so that a streamed input can let go of them as they pass."""
        return np.sort(self._pick(np.arange(self.stop - self.start)))

    def _inner(self, lap: Lap) -> Lap:
        return lap._replace(frozen=self.seed)

    def size(self, lap: Lap, want: int) -> Size:
        count = self.stop - self.start
        if not self.streamed:
            return Size(count, True)
        known, final = self.inputs[0].size(self._inner(lap), int(self.members[min(max(want, 1), count) - 1]) + 1)
        ready = int(np.searchsorted(self.members, known))
        return Size(ready, final or ready == count)

    def route(self, lap: Lap, positions: np.ndarray) -> Route:
        picked = self.members[positions] if self.streamed else self._pick(positions)
        return Route([Part(self.inputs[0], self._inner(lap), picked)])

    def mark(self, lap: Lap, position: int) -> Mark:
        floor = int(self.members[min(position, len(self.members) - 1)]) if self.streamed else 0
        return self.inputs[0].mark(self._inner(lap), floor)

    def restore(self, lap: Lap, mark: Mark, resume: Resume) -> None:
        super().restore(self._inner(lap), mark, Resume(replay=self.title))


class Unsplit(Split):
    """Counts the rows that a split will divide. Their number may depend on the order that it holds still."""

    def __init__(self, seed: int) -> None:
        super().__init__(0, 0, 0, seed, False)

    def size(self, lap: Lap, want: int) -> Size:
        return self.inputs[0].size(self._inner(lap), want)

    def mark(self, lap: Lap, position: int) -> Mark:
        return self.inputs[0].mark(self._inner(lap), position)


class Zip(View):
    name = "zip"
    joins = passes_gaps = True

    def columns(self) -> list[str]:
        return require_distinct(self, [name for child in self.inputs for name in child.columns()])

    def size(self, lap: Lap, want: int) -> Size:
        sizes = [child.size(lap, want) for child in self.inputs]
        known = min(size.known for size in sizes)
        return Size(known, any(size == (known, True) for size in sizes))

    def route(self, lap: Lap, positions: np.ndarray) -> Route:
        return Route([Part(child, lap, positions) for child in self.inputs], side_by_side)

    def mark(self, lap: Lap, position: int) -> Mark:
        return [child.mark(lap, position) for child in self.inputs]

    def restore(self, lap: Lap, mark: Mark, resume: Resume) -> None:
        for child, below in zip(self.inputs, mark, strict=True):
            child.restore(lap, below, resume.renumbered(self))
