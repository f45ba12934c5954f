"""Callbacks around the rows of a `map`."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from feedline.blocks.block import Block
from feedline.common.checks import Positive, checked
from feedline.ops.base import Cursor, Home, Lap, Mark, Stream
from feedline.ops.context import Context
from feedline.ops.maps import Apply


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


class Watched(Stream):
    """A map that goes row by row, with callbacks in between."""

    name = "map"
    home = Home.CALLER
    user_code = True
    one_to_one = True

    def __init__(self, inner: Apply, callbacks: Sequence[DSCallback]) -> None:
        self.inner, self.callbacks = inner, callbacks
        self.repeats: float = 1  # passes per epoch, set by the planner

    def prepare(self) -> None:
        self.at, self.epoch, self.passes = RunContext(), -1, 0

    def describe(self) -> str:
        return f"{self.inner.describe()} with callbacks"

    def identity(self) -> Any:
        return self.inner.identity()

    def columns(self) -> list[str]:
        self.inner = self.inner.linked(self.inputs)
        self.inner.where = self.where
        return self.inner.columns()

    def call(self, method: str, every_step: bool = False) -> None:
        for callback in self.callbacks:
            if not every_step or (self.at.cur_step_num_in_epoch - 1) % callback.step_size == 0:
                getattr(callback, method)(replace(self.at))

    def open(self, lap: Lap, position: int, extra: Mark) -> Cursor:
        if self.epoch < 0:
            self.call("ds_begin")
        if self.epoch != lap.epoch:
            self.epoch, self.passes = lap.epoch, 0
            self.at.cur_epoch_num, self.at.cur_step_num_in_epoch = lap.epoch + 1, 0
            self.call("ds_epoch_begin")
        return _Rows(self, position)


class _Rows(Cursor):
    def __init__(self, op: Watched, position: int) -> None:
        self.op, self.position = op, position

    def step(self, block: Block, rows: int, last: bool, context: Context) -> Block:
        op, done = self.op, []
        for index in range(len(block)):
            op.at.cur_step_num += 1
            op.at.cur_step_num_in_epoch += 1
            op.call("ds_step_begin", every_step=True)
            done.append(op.inner.apply(block.take(slice(index, index + 1)), context))
            if done[-1].error is not None:
                return Block.concat(done)
            op.call("ds_step_end", every_step=True)
        self.position += len(block)
        op.passes += last
        if last and op.passes == op.repeats and block.error is None:
            op.call("ds_epoch_end")
        return Block.concat([*done, Block.empty(block.error)])

    def mark(self) -> tuple[int, Mark]:
        return self.position, None
