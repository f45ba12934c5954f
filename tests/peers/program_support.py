# ruff: noqa: F401, F821 - `program_runner` executes this with `ds` and `module` given, and programs use every name
"""The names that the programs see."""

import copy
import importlib
import itertools
import json
import os
import random
from pathlib import Path

import mindspore as ms
import numpy as np
from PIL import Image

vision, text, T = (importlib.import_module(f"{module}.{name}") for name in ("vision", "text", "transforms"))
A, TF = np.array, "a.tfrecord"
SKIP, REPLACE = ds.config.ErrorSamplesMode.SKIP, ds.config.ErrorSamplesMode.REPLACE
IMAGE = np.asarray(Image.fromarray(np.random.RandomState(0).randint(0, 256, (4, 5, 3), np.uint8)).resize((20, 16)))
PNG = np.fromfile("images/a/0.png", np.uint8)


def sub(name):
    return importlib.import_module(f"{module}.{name}")


class Numbers:
    def __init__(self, count=10):
        self.count = count

    def __getitem__(self, index):
        return (A(index),)

    def __len__(self):
        return self.count


def N(count=10, **options):
    """The numbers from 0, with random access."""
    return ds.GeneratorDataset(Numbers(count), ["x"], **(options or {"shuffle": False}))


def G(count=10, **options):
    """The numbers from 0, from a generator function."""
    return ds.GeneratorDataset(lambda: ((A(i),) for i in range(count)), ["x"], **options)


def R(*rows, names="x"):
    """The given rows, from a generator function."""
    return ds.GeneratorDataset(lambda: iter(rows), list(names))


def S(data, **options):
    return ds.NumpySlicesDataset(data, shuffle=False, **options)


def F(**options):
    """9 images in 3 classes."""
    return ds.ImageFolderDataset("images", **(options or {"shuffle": False}))


def M(**options):
    """The column `id` of 12 rows in 3 MindRecord files."""
    return ds.MindDataset("set.mr0", ["id"], **(options or {"shuffle": False}))


def V(dataset, column=-1):
    """One column as plain Python."""
    return [row[column].tolist() for row in dataset.create_tuple_iterator(num_epochs=1, output_numpy=True)]


def sized(dataset):
    return dataset.get_dataset_size(), V(dataset)


def count(dataset):
    return dataset.get_dataset_size(), len(V(dataset))


def epochs(dataset, number=2):
    rows = dataset.create_tuple_iterator(num_epochs=number, output_numpy=True)
    return [[row[-1].tolist() for row in rows] for _ in range(number)]


def child(parent, sampler):
    parent.add_child(sampler)
    return parent


def form(value):
    """The kind, dtype and shape of a result whose values are drawn or rounded."""
    if isinstance(value, tuple | list):
        return [form(item) for item in value]
    return type(value).__name__ == "ndarray", np.asarray(value).dtype, np.shape(value)


def kind(*values):
    """As a step of a map, it tells what the step before it gave."""
    return str([type(value).__name__ == "ndarray" for value in values])


def ran(made, *inputs):
    """What reads a dataset's first row, or calls a transform, and keeps nothing."""

    def run():
        if hasattr(made, "create_tuple_iterator"):
            next(made.create_tuple_iterator(num_epochs=1, output_numpy=True), None)
        elif inputs:
            made(*(one.copy() for one in inputs))

    return run


def write(folder, content, name="file.txt"):
    Path(folder, name).write_text(content)
    return os.path.join(folder, name)


def schema(**columns):
    made = ds.Schema()
    for name, arguments in columns.items():
        made.add_column(name, *arguments)
    return made


def fails_at(*numbers):
    return lambda x: A(1 // (int(x) not in numbers) * x)


class Backwards(ds.Sampler):
    def __iter__(self):
        return iter(range(self.dataset_size - 1, -1, -1))


class Plain:
    def __iter__(self):
        return iter([4, 2, 0, 1])


class Sized(Plain):
    def __len__(self):
        return 4


class ByIndex:
    def __getitem__(self, index):
        return [4, 2, 0, 1][index]

    def __len__(self):
        return 4


class OwnByIndex(ByIndex, ds.Sampler):
    pass


class OwnSized(Sized, ds.Sampler):
    pass
