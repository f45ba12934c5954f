"""What an op gets from its host: the loop over rows, with errors, randomness and timing taken care of."""

import random
import sys
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np

from feedline.blocks import keys
from feedline.blocks.block import KEY, Block
from feedline.blocks.keys import Rng
from feedline.common.errors import Blame, Fault, user_frames
from feedline.common.settings import ErrorSamplesMode
from feedline.ops.base import Lap, Op
from feedline.ops.meter import Meter

T = TypeVar("T")


class Cancelled(BaseException):
    """The run that the work belongs to has closed."""


class Finished(Exception):
    """Raised by the function of `each_row` when this row and the rest do not exist."""


class Context:
    """The state of one job. Other threads read `op`, `step` and `tag` to say what a stalled job is doing."""

    def __init__(self, meter: Meter, own_process: bool = False, trail: Callable[["Context"], None] | None = None):
        self.meter = meter
        self.own_process = own_process  # global generators may be reseeded only in a worker process
        self.trail = trail  # told of each row before work on it starts, when a job is suspected of crashing
        self.cancelled = False
        self.faults: list[Fault] = []
        self.notes: list[tuple[int, Any]] = []  # (op id, value) for `Op.noted`
        self.op: Op
        self.lap: Lap
        self.step = ""
        self._block: Block | None = None
        self._row = 0

    @property
    def tag(self) -> tuple[int, ...] | None:
        block, row = self._block, self._row
        return block.tag(row) if block is not None and row < len(block) else None

    def whole(self, step: str, block: Block, function: Callable[[], T | None]) -> T | None:
        """Try built-in work on a whole block. None means: go row by row, which also finds a bad row."""
        if self.trail is not None:
            return None
        self.step, self._block, self._row = step, block, 0
        with self.meter.span(self.op.id, step) as span:
            try:
                result = function()
            except Exception:
                result = None
            span.rows = 0 if result is None else len(block)
        return result

    def each_row(
        self,
        step: str,
        block: Block,
        function: Callable[[int, Rng], T],
        draw: int = 0,
        user_code: bool = False,
        columns: Sequence[str] = (),
    ) -> tuple[list[T], Block]:
        """Call `function(index, rng)` per row. Returns the results, and the block less the rows that gave none."""
        self.step, self._block = step, block
        results: list[T] = []
        bad: list[int] = []
        with self.meter.span(self.op.id, step) as span:
            try:
                for index, key in enumerate(block.tags[:, KEY].tolist()):
                    self._row = index
                    if self.cancelled:
                        raise Cancelled
                    if self.trail is not None:
                        self.trail(self)
                    rng = Rng(key, draw)
                    if user_code:
                        self.enter_row(rng)
                    try:
                        results.append(function(index, rng))
                    except Finished:
                        block = block.cut(index, None)
                        break
                    except Exception as error:
                        fault = self.fault(error, block.tag(index), columns, user_code)
                        if self.op.setup.settings.error_mode == ErrorSamplesMode.RETURN:
                            return results, block.cut(index, fault)
                        self.faults.append(fault)
                        bad.append(index)
                    span.lap(block, index)
            finally:
                keys.active.rng = None
                span.rows = len(results) + len(bad)
        if bad:
            good = np.delete(np.arange(len(block)), bad)
            block = block.keep(good)
            block.gaps = sorted([*block.gaps, *np.searchsorted(good, bad).tolist()])
        return results, block

    def enter_row(self, rng: Rng) -> None:
        """Point `feedline.rng()` at a row, and in a worker process the global generators too."""
        keys.active.rng, keys.active.generator = rng, None
        if self.own_process:
            seed = keys.derive(rng.row, rng.op, 1)
            random.seed(seed)
            np.random.seed(seed >> 32)
            if (generator := getattr(sys.modules.get("torch"), "default_generator", None)) is not None:
                generator.manual_seed(seed)

    def fault(
        self, error: BaseException, tag: tuple[int, ...] | None, columns: Sequence[str] = (), user_code: bool = False
    ) -> Fault:
        step: Any = self.step
        while isinstance(error, Blame) and error.__cause__ is not None:
            step, error = error.args[0], error.__cause__
        frames = user_frames(error.__traceback__) if user_code else None
        return Fault(self.op.id, step, tag, error.with_traceback(frames), tuple(columns), frames is not None)
