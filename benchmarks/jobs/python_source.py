"""A random-access Python source whose rows cost 0.3 ms of CPU each, shuffled, in batches of 64."""

import time

import numpy as np
from harness import CORES, loader


def prepare(work, data):
    pass


class Rows:
    def __len__(self):
        return 200_000

    def __getitem__(self, index):
        until = time.thread_time() + 3e-4
        while time.thread_time() < until:
            pass
        return np.full(128, index, np.float32), np.array(index % 10)


def _mindspore_style(ds):
    train = ds.GeneratorDataset(Rows(), ["x", "y"], shuffle=True, num_parallel_workers=CORES).batch(64)
    iterator = train.create_tuple_iterator(output_numpy=True)
    while True:
        for x, _ in iterator:
            yield len(x)


@loader("feedline")
def feedline(work):
    import feedline as ds

    return _mindspore_style(ds)


@loader("mindspore")
def mindspore(work):
    import mindspore.dataset as ds

    return _mindspore_style(ds)


@loader("torch")
def pytorch(work):
    from torch.utils.data import DataLoader

    train = DataLoader(Rows(), 64, shuffle=True, num_workers=CORES, persistent_workers=True)
    while True:
        for x, _ in train:
            yield len(x)
