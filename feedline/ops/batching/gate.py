"""`sync_wait`: a view whose size is the number of rows released so far."""

from collections.abc import Callable
from typing import Any

import numpy as np

from feedline.common.errors import OpError
from feedline.ops.base import Home, Lap, Mark, Part, Resume, Route, Size, View


class Gate(View):
    """The planner moves it behind the last batch op, so that credit counts batches. No row is computed before its
    batch has passed the gate. `laps` holds, per lap, the credit that was spent before its position 0.
    """

    name = "sync_wait"
    home = Home.CALLER
    user_code = True

    def __init__(self, condition: str, credit: int, callback: Callable[[Any], Any] | None) -> None:
        self.condition, self.credit, self.callback = condition, credit, callback

    def describe(self) -> str:
        return f"sync_wait({self.condition})"

    def prepare(self) -> None:
        self.released = self.credit
        self.spent = 0
        self.blocking = False

    def release(self, count: int | None) -> None:
        self.released += count or self.credit

    def size(self, lap: Lap, want: int) -> Size:
        base = self.laps.setdefault(lap, self.spent)
        open_rows = self.released - base
        known, final = self.inputs[0].size(lap, min(want, open_rows))
        if known > open_rows or (known == open_rows and not final):
            self.blocking = want > open_rows
            return Size(open_rows, False)
        self.blocking = False
        if final:
            self.spent = max(self.spent, base + known)
        return Size(known, final)

    def route(self, lap: Lap, positions: np.ndarray) -> Route:
        self.spent = max(self.spent, self.laps.get(lap, 0) + int(positions.max()) + 1)
        return Route([Part(self.inputs[0], lap, positions)])

    def mark(self, lap: Lap, position: int) -> Mark:
        self.marked = (lap, self.laps.get(lap, self.spent))
        return [position, self.inputs[0].mark(lap, position)]

    def restore(self, lap: Lap, mark: Mark, resume: Resume) -> None:
        position, below = mark
        marked, base = getattr(self, "marked", (None, 0))
        self.laps[lap] = base if marked == lap else -position  # a restart keeps its credit; a new run starts afresh
        self.spent = self.laps[lap] + position
        super().restore(lap, below, resume)

    def stalled(self, seconds: float) -> None:
        if self.blocking and seconds > (timeout := self.setup.settings.callback_timeout):
            raise OpError(
                f'{self.title} waited {timeout} s for sync_update("{self.condition}"). Call it after every batch, '
                "an epoch's last included, or raise config.set_callback_timeout."
            )
