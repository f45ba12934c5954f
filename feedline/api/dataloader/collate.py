"""From samples to a batch. `tensor` makes a framework's tensor of an array of numbers."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

MakeTensor = Callable[[np.ndarray], Any]


def _like(first: Any, items: list[Any]) -> Any:
    """A list, or a named tuple if `first` is one."""
    return type(first)(*items) if hasattr(first, "_fields") else items


def collate(batch: Sequence[Any], tensor: MakeTensor) -> Any:
    """Stack numbers and arrays, and keep strings as a list. Dicts and sequences are collated item by item."""
    first = batch[0]
    if isinstance(first, str | bytes):
        return batch
    if isinstance(first, int | float | np.generic | np.ndarray) or hasattr(first, "asnumpy"):
        stacked = np.stack([one.asnumpy() if hasattr(one, "asnumpy") else one for one in batch])
        if stacked.dtype.kind not in "biufc":
            raise TypeError(f"default_collate: arrays of {stacked.dtype} cannot become a tensor. Pass a collate_fn.")
        return tensor(stacked)
    if isinstance(first, Mapping):
        return {key: collate([sample[key] for sample in batch], tensor) for key in first}
    if not isinstance(first, Sequence):
        raise TypeError(f"default_collate: it cannot stack a {type(first).__name__}. Pass a collate_fn.")
    if len(lengths := set(map(len, batch))) > 1:
        raise RuntimeError(f"default_collate: the samples have {sorted(lengths)} items. Pass a collate_fn.")
    return _like(first, [collate(items, tensor) for items in zip(*batch)])


def convert(data: Any, tensor: MakeTensor) -> Any:
    """Make a tensor of each NumPy array or scalar of numbers, within dicts and sequences too."""
    if isinstance(data, np.ndarray | np.generic):
        return tensor(np.asarray(data)) if data.dtype.kind in "biufc" else data
    if isinstance(data, Mapping):
        return {key: convert(item, tensor) for key, item in data.items()}
    if not isinstance(data, Sequence) or isinstance(data, bytes) or all(isinstance(one, str | bytes) for one in data):
        return data
    return _like(data, [convert(item, tensor) for item in data])
