"""A loader that is stopped and resumed from its state gives the batches of an unbroken one."""

import io
import itertools
import json
import random
from pathlib import Path

import numpy as np
import pytest
import torch
from support import numbers, streamed
from torch.utils import data
from torch_support import Noisy, Striped, described

import feedline as ds
from feedline.torch import DataLoader


class Counting(data.Sampler):
    """It counts its own epochs."""

    epoch = 0

    def set_epoch(self, epoch):
        self.epoch = epoch

    def __len__(self):
        return 6

    def __iter__(self):
        self.epoch += 1
        return iter(np.random.default_rng(self.epoch).permutation(6).tolist())


class OwnGenerator(data.Sampler):
    def __init__(self):
        self.rng = np.random.default_rng(torch.initial_seed())

    def __iter__(self):
        return (int(self.rng.integers(6)) for _ in range(6))


class FromGlobals(data.Sampler):
    def __iter__(self):
        return iter(random.sample(np.random.permutation(6).tolist(), 6))


class Stateful(data.IterableDataset):
    """Reading it again would give other rows."""

    def __init__(self):
        self.next = 0

    def __iter__(self):
        while self.next < 6:
            self.next += 1
            yield self.next
        self.next = 0

    def state_dict(self):
        return {"next": self.next}

    def load_state_dict(self, state):
        self.next = state["next"]


def noise(x):
    return x, ds.rng().random()


def drawing(index):
    return index, torch.rand(1)


LOADERS = {
    "shuffled": lambda: DataLoader(Noisy(6), 2, shuffle=True),
    "generator": lambda: DataLoader(
        Noisy(6), 2, shuffle=True, generator=torch.Generator().manual_seed(torch.initial_seed())
    ),
    "ranks": lambda: DataLoader(Noisy(12), 2, sampler=data.DistributedSampler(range(12), 2, 0)),
    "counting": lambda: DataLoader(Noisy(6), 2, sampler=Counting()),
    "own generator": lambda: DataLoader(Noisy(6), 2, sampler=OwnGenerator()),
    "globals": lambda: DataLoader(Noisy(6), 2, sampler=FromGlobals()),
    "iterable": lambda: DataLoader(Striped(6, abs), 2),
    "stateful": lambda: DataLoader(Stateful(), 2),
    "pipeline": lambda: DataLoader(numbers(6, shuffle=True).map(noise, "x", ["x", "y"]).batch(2)),
    "stream": lambda: DataLoader(streamed(6).shuffle(4).map(noise, "x", ["x", "y"]), 2),
    "workers": lambda: DataLoader(Noisy(6), 2, shuffle=True, num_workers=1, persistent_workers=True),
    "iterable in workers": lambda: DataLoader(Striped(6, drawing), 2, num_workers=2),
    "stateful in a worker": lambda: DataLoader(Stateful(), 2, num_workers=1),
}


def built(name, seed):
    ds.config.set_seed(seed)
    torch.manual_seed(seed)
    random.seed(seed)
    np.random.seed(seed)
    return LOADERS[name]()


def steps(loader, first_epoch=0):
    for epoch in itertools.count(first_epoch):
        if isinstance(loader.sampler, data.DistributedSampler):
            loader.sampler.set_epoch(epoch)
        for batch in loader:
            yield described(batch), loader.generator is None and torch.rand(1).item()  # as dropout would


@pytest.mark.parametrize("name", LOADERS)
def test_a_resumed_run_is_the_unbroken_one(name):
    loader, expected, states = built(name, 0), [], []
    for step in itertools.islice(steps(loader), 7):
        expected.append(step)
        states.append(json.dumps(loader.state_dict()))
    for taken in (2, 3) if "worker" in name else range(1, 7):
        loader = built(name, 1)
        loader.load_state_dict(json.loads(states[taken - 1]))
        assert loader.state_dict() == json.loads(states[taken - 1])
        assert list(itertools.islice(steps(loader, (taken - 1) // 3), 7 - taken)) == expected[taken:], taken


@pytest.mark.parametrize("name", ["shuffled", "counting", "stateful", "pipeline", "stream"])
@pytest.mark.parametrize("loops", [0, 1])
def test_a_state_from_between_loops_resumes_at_the_next(name, loops):
    loader = built(name, 0)
    for _ in range(loops):
        list(loader)
    torch.save(loader.state_dict(), file := io.BytesIO())
    expected = described(list(loader))
    loader = built(name, 0)
    loader.load_state_dict(torch.load(io.BytesIO(file.getvalue()), weights_only=True))
    assert described(list(loader)) == expected


def test_set_epoch_after_loading_says_which_epoch_is_meant():
    def loop(state, epoch):
        (loader := built("ranks", 0)).load_state_dict(state)
        batches = iter(loader)  # as Lightning does, before it sets the epoch
        if epoch is not None:
            loader.sampler.set_epoch(epoch)
        return [index for indices, _ in batches for index in indices.tolist()]

    (loader := built("ranks", 0)).sampler.set_epoch(4)
    fourth, states = list(loader.sampler), [loader.state_dict() for _ in loader]
    loader.sampler.set_epoch(5)
    assert loop(states[0], None) == loop(states[0], 4) == fourth[2:]
    assert loop(states[2], 4) == []
    assert loop(states[0], 5) == loop(states[2], 5) == list(loader.sampler)


def test_a_state_of_version_1_still_loads():
    (loader := built("shuffled", 1)).load_state_dict(
        json.loads((Path(__file__).parents[1] / "data/dataloader-state-v1.json").read_text())
    )
    torch.manual_seed(0)
    expected = list(built("shuffled", 0))[1:]
    assert described(list(loader)) == described(expected)


def test_a_state_that_does_not_fit_is_refused():
    next(iter(loader := built("shuffled", 0)))
    state = loader.state_dict()
    for other, given, message in [
        (DataLoader(Noisy(6), 3), state, "batch size was 2, and now that is 3"),
        (DataLoader(Noisy(7), 2), state, "length of the dataset was 6"),
        (built("iterable", 0), state, "another kind of dataset"),
        (loader, {"_num_yielded": 1}, "not the state of"),
        (loader, state | {"feedline.torch": 2}, "format version 2"),
        (loader, state | {"generators": None}, "damaged"),
    ]:
        with pytest.raises(ValueError, match=message):
            other.load_state_dict(given)


@pytest.mark.parametrize("iterable", [False, True])
def test_a_sampler_or_an_iterable_that_does_not_repeat_itself_is_reported(iterable, caplog):
    counter = itertools.count()
    loader = DataLoader(Striped(4, lambda i: next(counter))) if iterable else DataLoader(range(99), sampler=counter)
    next(iter(loader))
    loader.load_state_dict(loader.state_dict())
    next(iter(loader))
    assert "twice or not at all" in caplog.text
