"""A million rows in memory, of 16 float32 features and a label, shuffled, in batches of 256."""

import numpy as np
from harness import loader

ROWS = 1_000_000


def prepare(work, data):
    pass


def _arrays():
    return np.random.default_rng(0).random((ROWS, 16), np.float32), np.arange(ROWS)


def _lengths(train):
    while True:
        for x, _ in train:
            yield len(x)


@loader("feedline")
def feedline(work):
    import feedline as ds

    train = ds.NumpySlicesDataset(_arrays(), ["x", "y"], shuffle=True).batch(256)
    return _lengths(train.create_tuple_iterator(output_numpy=True))


@loader("mindspore")
def mindspore(work):
    import mindspore.dataset as ds

    train = ds.NumpySlicesDataset(_arrays(), ["x", "y"], shuffle=True).batch(256)
    return _lengths(train.create_tuple_iterator(output_numpy=True))


@loader("torch")
def pytorch(work):
    import torch
    from torch.utils.data import DataLoader, TensorDataset

    return _lengths(DataLoader(TensorDataset(*map(torch.from_numpy, _arrays())), 256, shuffle=True))


@loader("torch")
def pytorch_batch_sampler(work):
    """Automatic batching off: the dataset is indexed with a whole batch of indices."""
    import torch
    from torch.utils.data import BatchSampler, DataLoader, RandomSampler, TensorDataset

    rows = TensorDataset(*map(torch.from_numpy, _arrays()))
    return _lengths(DataLoader(rows, batch_size=None, sampler=BatchSampler(RandomSampler(rows), 256, False)))
