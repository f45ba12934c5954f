"""Iterators that give `mindspore.Tensor`."""

import importlib
from typing import Any

import numpy as np

from feedline.loader import iterators


def as_tensor(array: np.ndarray) -> Any:
    """A tensor that shares the array's memory. Text stays an array."""
    if array.dtype.kind not in "biufc":
        return array
    return importlib.import_module("mindspore").Tensor.from_numpy(np.asarray(array, order="C"))


def _handed(value: Any, tensors: bool) -> Any:
    """A value as the program gets it. Within dicts, lists and tuples, each number or string becomes an array too."""
    if isinstance(value, dict):
        return {key: _handed(item, tensors) for key, item in value.items()}
    if type(value) in (list, tuple):
        return type(value)(_handed(item, tensors) for item in value)
    if isinstance(value, int | float | str | np.generic):
        value = np.array(value)
    return as_tensor(value) if tensors and isinstance(value, np.ndarray) else value


class Iterator(iterators.Iterator):
    """Gives a dataset's rows, as tensors unless `output_numpy` was set."""

    def __next__(self) -> Any:
        return _handed(super().__next__(), not self._output_numpy)


class Loop(Iterator, iterators.Loop):
    """`iter(dataset)`."""
