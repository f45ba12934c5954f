"""A loader of samples that are any Python objects, with the API of `mindspore.dataset.dataloader`."""

from collections.abc import Sequence
from typing import Any

from feedline.api.dataloader.collate import collate, convert
from feedline.api.dataloader.datasets import Dataset, IterableDataset, TensorDataset
from feedline.api.dataloader.loader import DataLoader, get_worker_info
from feedline.api.dataloader.samplers import BatchSampler, DistributedSampler, RandomSampler, Sampler, SequentialSampler
from feedline.blocks.values import as_tensor

__all__ = [
    "BatchSampler",
    "DataLoader",
    "Dataset",
    "DistributedSampler",
    "IterableDataset",
    "RandomSampler",
    "Sampler",
    "SequentialSampler",
    "TensorDataset",
    "default_collate",
    "default_convert",
    "get_worker_info",
]


def default_collate(batch: Sequence[Any]) -> Any:
    """Stack numbers and arrays, and keep strings as a list. Dicts and sequences are collated item by item.

    >>> default_collate([(1, "a"), (2, "b")])
    [array([1, 2]), ('a', 'b')]
    """
    return collate(batch, as_tensor)


def default_convert(data: Any) -> Any:
    """Give each NumPy array or scalar of numbers `asnumpy()`, within dicts and sequences too."""
    return convert(data, as_tensor)
