"""Callbacks around the rows of a `map`."""

import uuid
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

from feedline.blocks.block import Block
from feedline.common.checks import Positive, checked
from feedline.ops.base import Cursor, Kernel, RunsIn, Stream
from feedline.ops.batching.gate import Gate, grant
from feedline.ops.context import Context
from feedline.ops.maps import Apply
from feedline.ops.positions import Checkpoint, Lap


@dataclass
class RunContext:
    """Where a map is in its rows. Epochs and steps count from 1."""

    cur_epoch_num: int = 0
    cur_step_num: int = 0
    cur_step_num_in_epoch: int = 0


class DSCallback:
    """The base class for the `callbacks` of a `map`. Override the methods that you need.

    They run in your process, in row order. The step methods run for every `step_size`-th row, from the first.
    """

    step_size = 1

    @checked
    def __init__(self, step_size: Positive = 1) -> None:
        self.step_size = step_size

    def ds_begin(self, ds_run_context: RunContext) -> None:
        """Before the first epoch."""

    def ds_epoch_begin(self, ds_run_context: RunContext) -> None:
        """Before an epoch's first row."""

    def ds_epoch_end(self, ds_run_context: RunContext) -> None:
        """After an epoch's last row."""

    def ds_step_begin(self, ds_run_context: RunContext) -> None:
        """Before a row is mapped."""

    def ds_step_end(self, ds_run_context: RunContext) -> None:
        """After a row is mapped."""


class WaitedDSCallback(DSCallback):
    """A callback of both a `map` and the trainer, through which training can steer the map.

    The trainer calls `step_end` and `epoch_end` with a context of its own. If `sync_step_begin` is overridden, no row
    of a batch is mapped before the step on the batch before it has ended. Set `step_size` to the batch size.
    """

    _after_step: tuple[Any, ...] = ()  # the trainer's context, until it has been passed on
    _after_epoch: tuple[Any, ...] = ()
    _condition = ""

    def sync_epoch_begin(self, train_run_context: Any, ds_run_context: RunContext) -> None:
        """Before each epoch but the first, once training on the one before has ended."""

    def sync_step_begin(self, train_run_context: Any, ds_run_context: RunContext) -> None:
        """Before each step but the first, once training on the one before has ended."""

    def step_end(self, run_context: Any) -> None:
        """The trainer has finished a step."""
        self._after_step = (run_context,)
        grant(self._condition)

    def epoch_end(self, run_context: Any) -> None:
        """The trainer has finished an epoch."""
        self._after_epoch = (run_context,)

    def ds_step_begin(self, ds_run_context: RunContext) -> None:
        contexts, self._after_step = self._after_step, ()
        for context in contexts:
            self.sync_step_begin(context, ds_run_context)

    def ds_epoch_begin(self, ds_run_context: RunContext) -> None:
        contexts, self._after_epoch = self._after_epoch, ()
        for context in contexts:
            self.sync_epoch_begin(context, ds_run_context)

    def _gate(self) -> Gate | None:
        """What holds the map back between steps. Between epochs, a pipeline with user code waits anyway."""
        if type(self).sync_step_begin is WaitedDSCallback.sync_step_begin:
            return None
        self._condition = self._condition or uuid.uuid4().hex
        advice = f"{type(self).__name__}.step_end. Pass it to the trainer's callbacks too"
        return Gate(self._condition, 1, None).replace(awaited=advice)


class MapWithCallbacks(Stream):
    """A map that goes row by row in the trainer's process, with the user's callbacks in between."""

    name = "map"
    runs_in = RunsIn.TRAINER
    user_code = one_to_one = resizes = True
    keyed = False

    def __init__(self, mapper: Apply, callbacks: Sequence[DSCallback]) -> None:
        self.mapper, self.callbacks = mapper, callbacks

    def describe(self) -> str:
        return f"{self.mapper.describe()} with callbacks"

    def identity(self) -> Any:
        return self.mapper.identity()

    def functions(self) -> list[Any]:
        return self.mapper.functions()

    def resolved(self, inputs: Sequence[list[str]]) -> Self:
        return self.replace(mapper=self.unobserved().resolved(inputs))

    def output_columns(self, inputs: Sequence[list[str]]) -> list[str]:
        return self.mapper.output_columns(inputs)

    def numbered(self, draws: Iterator[int]) -> Self:
        return self.replace(mapper=self.mapper.numbered(draws))

    def unobserved(self) -> Apply:
        return self.mapper.replace(where=self.where)

    def kernel(self) -> Kernel:
        return _CallbackKernel(self)


class _CallbackKernel(Kernel):
    """Keeps the counters that callbacks see, from lap to lap."""

    def __init__(self, op: MapWithCallbacks) -> None:
        self.op, self.at = op, RunContext()
        self.epoch, self.laps_done = -1, 0

    def call(self, method: str, every_step: bool = False) -> None:
        for callback in self.op.callbacks:
            if not every_step or (self.at.cur_step_num_in_epoch - 1) % callback.step_size == 0:
                getattr(callback, method)(replace(self.at))

    def open(self, lap: Lap, position: int, extra: Checkpoint) -> Cursor:
        if self.epoch < 0:
            self.call("ds_begin")
        if self.epoch != lap.epoch:
            self.epoch, self.laps_done = lap.epoch, 0
            self.at.cur_epoch_num, self.at.cur_step_num_in_epoch = lap.epoch + 1, 0
            self.call("ds_epoch_begin")
        return _CallbackCursor(self, position)


class _CallbackCursor(Cursor):
    def __init__(self, kernel: _CallbackKernel, position: int) -> None:
        self.kernel, self.position = kernel, position

    def step(self, block: Block, rows: int, last: bool, context: Context) -> Block:
        kernel, done = self.kernel, []
        for index in range(len(block)):
            kernel.at.cur_step_num += 1
            kernel.at.cur_step_num_in_epoch += 1
            kernel.call("ds_step_begin", every_step=True)
            done.append(kernel.op.mapper.apply(block.take(slice(index, index + 1)), context))
            if done[-1].error is not None:
                return Block.concat(done)
            kernel.call("ds_step_end", every_step=True)
        self.position += len(block)
        kernel.laps_done += last
        if last and kernel.laps_done == context.passes and block.error is None:
            kernel.call("ds_epoch_end")
        return Block.concat([*done, Block.empty(block.error)])

    def checkpoint(self) -> tuple[int, Checkpoint]:
        return self.position, None
