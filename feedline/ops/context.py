"""What a kernel gets from the process that runs it: the loop over rows, with errors, randomness and timing seen to."""

import contextlib
import random
import sys
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

import numpy as np

from feedline.blocks import keys
from feedline.blocks.block import KEY, Block
from feedline.blocks.keys import Rng
from feedline.common.errors import Blame, Fault, user_frames
from feedline.common.settings import ErrorSamplesMode, Settings
from feedline.ops.meter import Meter
from feedline.ops.positions import Lap

T = TypeVar("T")

_DRAWS = "it draws random numbers, so its result cannot be cached. Put the cache before it."


class Cancelled(BaseException):
    """The run that the work belongs to has closed."""


class Finished(Exception):
    """Raised by the function of `each_row` when this row and the rest do not exist."""


class Context:
    """The state of one task. Other threads read `node`, `step` and `tag` to say what a stalled task is doing.

    In a worker process (`own_process`) the global random generators are reseeded for each row of user code. `trail` is
    called before each row of a task that has killed a worker, so that the row can be named if it does so again.
    """

    # Set for each op that the task comes to.
    node: int  # its id
    lap: Lap
    row_key: int  # what the keys of its own rows derive from
    passes: float  # the laps that it makes in one epoch

    def __init__(
        self,
        settings: Settings,
        meter: Meter,
        own_process: bool = False,
        trail: Callable[["Context"], None] | None = None,
    ) -> None:
        self.settings, self.meter, self.own_process, self.trail = settings, meter, own_process, trail
        self.cancelled = False
        self.step = ""  # the transform or the function that is running
        self.faults: list[Fault] = []  # of the rows that were left out
        self.notes: list[tuple[int, Any]] = []  # (node id, value) for `Router.noted`
        self.fallbacks: list[Fault] = []  # of blocks that failed although each of their rows passed
        self._block: Block | None = None
        self._row = 0
        self._block_failure: Exception | None = None
        self._caching = False

    @property
    def tag(self) -> tuple[int, ...] | None:
        """That of the row being worked on."""
        block, row = self._block, self._row
        return block.tag(row) if block is not None and row < len(block) else None

    def note(self, value: Any) -> None:
        """Leave a value for this op's `noted`, which gets it in the trainer's process."""
        self.notes.append((self.node, value))

    @contextlib.contextmanager
    def without_draws(self) -> Iterator[None]:
        """For work whose results are cached: a row fails if it draws random numbers."""
        self._caching = True
        try:
            yield
        finally:
            self._caching = False

    @contextlib.contextmanager
    def drawing(self, rng: Rng) -> Iterator[None]:
        """Goes around user code that is not called for one row, and gives it the generators that a row would get."""
        self._enter_row(rng)
        try:
            yield
        finally:
            keys.active.rng = None

    @contextlib.contextmanager
    def one_call(self, step: str, batch: Block, draw: int) -> Iterator[None]:
        """Goes around a call of user code on rows that are never taken apart. It draws as their first row would."""
        self.step, self._block, self._row = f"a batch of {step}", batch, 0
        if self.cancelled:
            raise Cancelled
        if self.trail is not None:
            self.trail(self)
        with self.meter.span(self.node, step) as span, self.drawing(Rng(batch.tag(0)[KEY], draw)):
            yield
            span.rows = len(batch)

    def whole(self, step: str, block: Block, function: Callable[[], T | None]) -> T | None:
        """Try a step on a whole block at once. After None, call `each_row`, which also finds a bad row."""
        if self.trail is not None:
            return None
        self.step, self._block, self._row = step, block, 0
        with self.meter.span(self.node, step) as span:
            span.over(block)
            try:
                result = function()
            except Exception as error:
                result, self._block_failure = None, error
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
        block_failure, self._block_failure = self._block_failure, None
        results: list[T] = []
        bad: list[int] = []
        with self.meter.span(self.node, step) as span:
            span.over(block)
            try:
                for index, key in enumerate(block.tags[:, KEY].tolist()):
                    self._row = index
                    if self.cancelled:
                        raise Cancelled
                    if self.trail is not None:
                        self.trail(self)
                    rng = Rng(key, draw)
                    if user_code:
                        self._enter_row(rng)
                    try:
                        result = function(index, rng)
                        if self._caching and rng.used:
                            raise ValueError(_DRAWS)
                        results.append(result)
                    except Finished:
                        block = block.cut(index, None)
                        break
                    except Exception as error:
                        fault = self.fault(error, block.tag(index), columns, user_code)
                        if self.settings.error_mode == ErrorSamplesMode.RETURN:
                            return results, block.cut(index, fault)
                        self.faults.append(fault)
                        bad.append(index)
                    span.row_done()
            finally:
                keys.active.rng = None
                span.rows = len(results) + len(bad)
        if bad:
            good = np.delete(np.arange(len(block)), bad)
            block = block.keep(good)
            block.gaps = sorted([*block.gaps, *np.searchsorted(good, bad).tolist()])
        elif block_failure is not None:
            self.fallbacks.append(self.fault(block_failure, None, columns, user_code))
        return results, block

    def _enter_row(self, rng: Rng) -> None:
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
        """An exception of the present step as data. Only the user's own frames stay in its traceback."""
        step: Any = self.step
        while isinstance(error, Blame) and error.__cause__ is not None:
            step, error = error.args[0], error.__cause__
        frames = user_frames(error.__traceback__) if user_code else None
        return Fault(self.node, step, tag, error.with_traceback(frames), tuple(columns), frames is not None)
