"""Calling the user's functions as MindSpore does: a Python object stays one for as long as only Python code sees it."""

import copy
from collections.abc import Sequence
from typing import Any

import numpy as np

from feedline.blocks import values
from feedline.blocks.verbatim import Verbatim
from feedline.ops import meter
from feedline.ops.batching.per_batch import PerBatch
from feedline.ops.maps import Filter
from feedline.ops.sources.python import RowReader
from feedline.ops.steps import Step
from feedline.ops.transform import Function, taken


def _private(item: Any) -> Any:
    """A copy of the containers and arrays within an item, which the function that gave them may fill again."""
    if type(item) in (list, tuple):
        return type(item)(map(_private, item))
    if type(item) is dict:
        return {key: _private(inner) for key, inner in item.items()}
    return copy.copy(item) if isinstance(item, np.ndarray) else item


def _verbatim(value: Any) -> Any:
    """A dict with all but its arrays marked to stay as they are. Any other value is returned."""
    if not isinstance(value, dict):
        return value
    return {key: one if isinstance(one, np.ndarray) else Verbatim(_private(one)) for key, one in value.items()}


def _given(value: Any) -> Any:
    return _private(values.shown(value, copy=False)) if isinstance(value, dict) else values.shown(value)


class _Function(Function):
    """If it `hands_on`, the next step is a function too, and gets exactly what this one returned."""

    def __init__(self, step: Function, hands_on: bool) -> None:
        super().__init__(step.function)
        self.hands_on = hands_on

    def apply(self, *args: Any) -> Any:
        result = meter.call(self.function, *map(_given, args[:-1]))
        results = result if isinstance(result, tuple) else (result,)
        if self.hands_on:
            return tuple(Verbatim(_private(one)) for one in results)
        return taken(tuple(map(_verbatim, results)))


def adapted_steps(steps: Sequence[Step]) -> list[Step]:
    plain = [type(step.transform) is Function for step in steps] + [False]
    return [Step(_Function(step.transform, plain[i + 1])) if plain[i] else step for i, step in enumerate(steps)]  # type: ignore[arg-type]


class SourceReader(RowReader):
    @staticmethod
    def convert(value: Any) -> Any:
        return values.as_value(_verbatim(value))


class PerBatchMap(PerBatch):
    """A list of dicts gives a dict of lists, where `batch` alone would stack them."""

    def _batch(self, name: str, result: Any, rows: int) -> Any:
        dicts = isinstance(result, list) and len(result) == rows > 0 and all(isinstance(one, dict) for one in result)
        if dicts and all(one.keys() == result[0].keys() for one in result):
            result = {key: [one[key] for one in result] for key in result[0]}
        return super()._batch(name, _verbatim(result), rows)


class LenientFilter(Filter):
    """A predicate that returns None drops the row."""

    def _verdict(self, answer: Any) -> bool:
        return bool(answer)
