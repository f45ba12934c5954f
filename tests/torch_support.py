"""Datasets and comparisons that the tests of `feedline.torch` share."""

import dataclasses
import random
import sys

import numpy as np
import torch
from torch.utils import data

import feedline as ds


class Noisy(data.Dataset):
    """Each sample is its index, and a draw from each generator."""

    def __init__(self, length):
        self.length = length

    def __len__(self):
        return self.length

    def __getitem__(self, index):
        draws = [random.random(), np.random.rand(), torch.rand((), dtype=torch.float64), ds.rng().random()]
        return index, torch.tensor(draws, dtype=torch.float64)


class Reporting(Noisy):
    """It tells a queue whether its process has Lightning loaded, as a fork of the tests' has."""

    def __init__(self, length, queue):
        self.length, self.queue = length, queue

    def __getitem__(self, index):
        self.queue.put("lightning" in sys.modules)
        return super().__getitem__(index)


class Striped(data.IterableDataset):
    """Worker 0 gives the first three quarters, so the workers end at different times."""

    def __init__(self, length, sample):
        self.length, self.sample = length, sample

    def __iter__(self):
        info, most = data.get_worker_info(), self.length * 3 // 4
        if info is None or info.num_workers == 1:
            return map(self.sample, range(self.length))
        return map(
            self.sample, range(most + info.id - 1, self.length, info.num_workers - 1) if info.id else range(most)
        )


def described(value):
    """A value that is equal only for the same structure, types, dtypes and numbers."""
    if isinstance(value, torch.Tensor):
        channels_last = value.ndim == 4 and value.is_contiguous(memory_format=torch.channels_last)
        return type(value), value.dtype, value.shape, value.requires_grad, channels_last, value.to_dense().tolist()
    if isinstance(value, np.ndarray):
        return value.dtype.name, value.shape, value.flags.writeable, value.tolist()
    if dataclasses.is_dataclass(value):
        return type(value), described(vars(value))
    if isinstance(value, dict):
        return type(value), [(key, described(item)) for key, item in value.items()]
    return type(value), list(map(described, value)) if isinstance(value, list | tuple) else value


def epochs(loader, count=1):
    """Epochs as a script runs them, described."""
    result = []
    for epoch in range(count):
        for sampler in (loader.sampler, loader.batch_sampler):
            getattr(sampler, "set_epoch", abs)(epoch)
        result.append(described(list(loader)))
    return result
