"""`sync_wait`: a view whose size is the number of rows that the trainer has let through so far."""

import weakref
from collections.abc import Callable
from typing import Any

import numpy as np

from feedline.common.errors import OpError
from feedline.ops.base import RunsIn, View
from feedline.ops.positions import ENDLESS, Checkpoint, Lap, Size
from feedline.ops.router import Resume, Route, Router

readers: weakref.WeakSet[Any] = weakref.WeakSet()  # those of this process, which may be waiting at a gate


def grant(condition: str, count: int | None = None) -> None:
    """Add credit to the gates of that name in every running pipeline."""
    for reader in list(readers):
        reader.sync_update(condition, count)


class Gate(View):
    """Lets `credit` rows through, and more with each `sync_update`. No row is computed before it may pass.

    The planner moves it behind the last batch op, so that credit counts batches.
    """

    name = "sync_wait"
    runs_in = RunsIn.TRAINER
    user_code = throttles = resizes = True
    keyed = False

    def __init__(self, condition: str, credit: int, callback: Callable[[Any], Any] | None) -> None:
        self.condition, self.credit, self.callback = condition, credit, callback
        self.awaited = f'sync_update("{condition}"). Call it after every batch, an epoch\'s last included'
        self.switch = {"disabled": False}  # shared by all copies

    def disable(self) -> None:
        self.switch["disabled"] = True
        grant(self.condition, 0)  # wakes the runs that wait

    def describe(self) -> str:
        return f"sync_wait({self.condition})"

    def unobserved(self) -> None:
        return None


class _GateRouter(Router[Gate], of=Gate):
    """Credit runs on from lap to lap. With 7 granted and 5 spent in earlier laps, this lap's size is 2."""

    def start(self) -> None:
        self._granted, self._spent = self.op.credit, 0
        self._spent_before: dict[Lap, int] = self.per_lap(outlasts_restart=True)
        self._blocking = False

    def sync_update(self, condition: str, count: int | None) -> None:
        if condition == self.op.condition:
            self._granted += self.op.credit if count is None else count

    def size(self, lap: Lap, want: int) -> Size:
        before = self._spent_before.setdefault(lap, self._spent)
        allowed = ENDLESS if self.op.switch["disabled"] else self._granted - before
        known, final = self.inputs[0].size(lap, min(want, allowed))
        if known > allowed or (known == allowed and not final):
            self._blocking = want > allowed
            return Size(allowed, False)
        self._blocking = False
        if final:
            self._spent = max(self._spent, before + known)
        return Size(known, final)

    def route(self, lap: Lap, positions: np.ndarray) -> Route:
        self._spent = max(self._spent, self._spent_before.get(lap, 0) + int(positions.max()) + 1)
        return super().route(lap, positions)

    def own_checkpoint(self, lap: Lap, position: int, inputs: list[Checkpoint]) -> Checkpoint:
        return [position, inputs[0]]

    def restore(self, lap: Lap, checkpoint: Checkpoint, resume: Resume) -> None:
        position, below = checkpoint
        self._spent = self._spent_before.setdefault(lap, -position) + position  # a new run starts with fresh credit
        super().restore(lap, below, resume)

    def release(self, lap: Lap, position: int, keep_trace: bool = False) -> None:
        self._spent_before.setdefault(lap, self._spent - position)  # the rows before an initial step cost none
        super().release(lap, position, keep_trace)

    def stalled(self, seconds: float) -> None:
        if self._blocking and seconds > (timeout := self.routing.settings.callback_timeout):
            raise OpError(
                f"{self.op.title} waited {timeout} s for {self.op.awaited}, or raise config.set_callback_timeout."
            )
