"""Handling samplers and sources that the user wrote, of which feedline knows only a method or two."""

import copy
from collections.abc import Iterable
from typing import Any, TypeVar

import numpy as np

T = TypeVar("T")

_GENERATOR_METHODS = ("getstate", "get_state", "bit_generator")  # those of `random`, of PyTorch and of NumPy


def pass_epoch_to(target: Any, epoch: int) -> None:
    """Call `set_epoch` on an object that has it, as PyTorch's samplers and Hugging Face's iterables do."""
    if callable(set_epoch := getattr(target, "set_epoch", None)):
        set_epoch(epoch)


def scratch_copy(sampler: T, depth: int = 4) -> T:
    """A copy of a sampler that can be iterated without moving the original on to its next order.

    It has counters, lists, arrays, random generators and inner samplers of its own. It shares the rest, since a
    sampler often refers to a whole data set.
    """
    if not hasattr(sampler, "__dict__"):
        return sampler
    twin = copy.copy(sampler)
    for name, value in vars(sampler).items():
        if isinstance(value, list | dict | np.ndarray):
            vars(twin)[name] = copy.copy(value)
        elif any(hasattr(type(value), method) for method in _GENERATOR_METHODS):
            vars(twin)[name] = copy.deepcopy(value)
        elif depth and isinstance(value, Iterable) and not hasattr(value, "__getitem__"):
            vars(twin)[name] = scratch_copy(value, depth - 1)
    return twin
