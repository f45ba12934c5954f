"""`map` with a model: a class that each replica builds once, batches of a stated size, or resources of its own."""

import argparse
import dataclasses
import enum
import functools
import inspect
import os
from collections.abc import Callable, Mapping
from types import SimpleNamespace
from typing import Any

import numpy as np

from feedline.blocks import columns, keys, values
from feedline.blocks.block import Block
from feedline.common.settings import ErrorSamplesMode
from feedline.ops.base import Kernel, RunsIn
from feedline.ops.context import Context
from feedline.ops.maps import Apply, Batched, ColumnMap
from feedline.ops.positions import ENDLESS, Lap, Size
from feedline.ops.resources import Resources
from feedline.ops.router import Router
from feedline.ops.signature import signature
from feedline.ops.steps import Step
from feedline.ops.transform import Function, function_name

_VALUES = (np.ndarray, np.generic, Mapping, list, tuple, str, bytes, int, float)


def is_model_class(operation: Any) -> bool:
    """Whether it is a class whose instances can be called, and could not be a row's values as those of `int` are."""
    if not isinstance(operation, type) or issubclass(operation, _VALUES) or hasattr(operation, "__array__"):
        return False
    return any("__call__" in vars(base) for base in operation.__mro__)


def _stable(argument: Any) -> Any:
    """What is the same of a constructor's argument in every process: plain values and records, or a name."""
    if dataclasses.is_dataclass(argument) and not isinstance(argument, type):
        return _stable({field.name: getattr(argument, field.name, None) for field in dataclasses.fields(argument)})
    if isinstance(argument, argparse.Namespace | SimpleNamespace):
        return _stable(vars(argument))
    if isinstance(argument, enum.Enum | np.dtype):
        return str(argument)
    if isinstance(argument, Mapping):
        return sorted((repr(_stable(key)), _stable(item)) for key, item in argument.items())
    if isinstance(argument, list | tuple):
        return list(map(_stable, argument))
    if isinstance(argument, set | frozenset):
        return sorted(repr(_stable(item)) for item in argument)
    if isinstance(argument, os.PathLike):
        return os.fspath(argument)
    if isinstance(argument, np.ndarray | np.generic):
        return signature(np.asarray(argument))
    return repr(argument) if isinstance(argument, str | bytes | int | float | None) else function_name(argument)


class ModelMap(ColumnMap):
    """Calls `function`, or if it `builds` the object that `function()` returns. That is then a `functools.partial`.

    With `rows_per_call`, call k gets the input's positions from k times that number on, whatever the tasks are.
    """

    name = "map"
    user_code = sequential = True
    draw: int = 0

    def __init__(
        self,
        function: Callable[..., Any],
        reads: list[str],
        writes: list[str],
        *,
        builds: bool,
        batched: bool,
        rows_per_call: int | None,
        resources: Resources | None,
        processes: bool,
    ) -> None:
        super().__init__(reads, writes)
        self.function, self.label, self.batched = function, function_name(function), batched
        self.builds = self.holds_resources = builds
        self.rows_per_call, self.resources = rows_per_call, resources
        self.runs_in = RunsIn.WORKER if processes or resources is not None else RunsIn.TRAINER

    def describe(self) -> str:
        batches = f", in batches of {self.rows_per_call}" if self.rows_per_call else ""
        return f"map({self.label}) on {', '.join(self.reads)}{batches}"

    def identity(self) -> Any:
        bound = self.function
        arguments = _stable([bound.args, bound.keywords]) if isinstance(bound, functools.partial) else None
        return self.label, arguments, self.reads, self.writes, self.rows_per_call

    def functions(self) -> list[Any]:
        return [self.function]

    def kernel(self) -> Kernel:
        return _ModelKernel(self)


class _ModelRouter(Router[ModelMap], of=ModelMap):
    def size(self, lap: Lap, want: int) -> Size:
        """While the input grows, only whole batches count."""
        rows = self.op.rows_per_call or 1
        known, final = self.inputs[0].size(lap, min(want + -want % rows, ENDLESS))
        return Size(known if final or known == ENDLESS else known - known % rows, final)


class _ModelKernel(Kernel):
    def __init__(self, op: ModelMap) -> None:
        self._op = op
        self._model: Any = None if op.builds else op.function

    def set_up(self, context: Context) -> None:
        context.step = f"{self._op.label}.__init__"
        with context.drawing(keys.Rng(context.row_key, self._op.draw)):
            self._model = self._op.function()

    def close(self) -> None:
        model, self._model = self._model, None
        if self._op.builds and inspect.isroutine(close := getattr(model, "close", None)):
            close()

    def apply(self, block: Block, context: Context) -> Block:
        op = self._op
        if op.rows_per_call is None:
            step = Step((Batched if op.batched else Function)(self._model), op.draw)
            return Apply([step], op.reads, op.writes, False).apply(block, context)
        done = []
        cut_short = len(block) % op.rows_per_call if block.error is not None else 0  # such a batch is never called
        for start in range(0, len(block) - cut_short, op.rows_per_call):
            done.append(self._batch(block.take(slice(start, start + op.rows_per_call)), context))
            if done[-1].error is not None:
                break
        return Block.concat([*done, Block.empty(block.error)])

    def _batch(self, batch: Block, context: Context) -> Block:
        """If a batch fails, its rows are tried alone. Those that fail then are bad, and the rest run together again.

        A batch that fails without a bad row is an error in every mode: to go on with the results of single rows would
        make values depend on a passing fault, such as a full GPU.
        """
        op = self._op
        try:
            return self._together(batch, context)
        except Exception as error:
            failure = self._failed(batch, error, context)

        def alone(index: int, rng: keys.Rng) -> None:
            self._called(batch.take(slice(index, index + 1)))

        _, good = context.each_row(op.label, batch, alone, op.draw, True, op.reads)
        if len(good) == len(batch):
            return failure
        if context.settings.error_mode == ErrorSamplesMode.RETURN or not len(good):
            return Block({}, good.tags[:0], good.error, good.gaps)
        try:
            return self._together(good, context)
        except Exception as error:
            return self._failed(good, error, context)

    def _together(self, batch: Block, context: Context) -> Block:
        with context.one_call(self._op.label, batch, self._op.draw):
            return self._op.placed(batch, self._called(batch))

    def _failed(self, batch: Block, error: Exception, context: Context) -> Block:
        fault = context.fault(error, batch.tag(0), self._op.reads, True)
        fault.advice = f"The {len(batch)} rows of the batch that starts there pass one by one, and fail together."
        return Block.empty(fault)

    def _called(self, batch: Block) -> list[columns.Column]:
        arguments = []
        for name in self._op.reads:
            array = columns.dense(column := batch.columns[name])
            arguments.append(list(map(values.shown, column)) if array is None else values.shown(array))
        result = self._model(*arguments)
        results = result if isinstance(result, tuple) else (result,)
        self._op.require_count(len(results))
        made = [list(map(values.as_value, one)) if isinstance(one, list) else values.as_value(one) for one in results]
        for name, column in zip(self._op.writes, made):
            if isinstance(column, dict) or getattr(column, "ndim", 1) == 0 or len(column) != len(batch):
                got = f"a list of {len(column)}" if isinstance(column, list) else values.describe(column)
                raise ValueError(f'"{name}" needs an array or a list with an item for each row of a batch, got {got}.')
        return made
