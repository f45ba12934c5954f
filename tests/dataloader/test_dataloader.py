"""`feedline.torch.DataLoader` beside PyTorch's own."""

import collections
import copy
import dataclasses
import inspect
import itertools
import multiprocessing
import os
import pickle
import random
import signal
import threading
import time

import numpy as np
import psutil
import pytest
import torch
from support import eventually
from torch.utils import data
from torch_support import Noisy, Striped, described, epochs

import feedline as ds
from feedline import vision
from feedline.torch import DataLoader

pytestmark = pytest.mark.filterwarnings("ignore:This DataLoader will create", "ignore:.*pin_memory")

Point = collections.namedtuple("Point", "x y")


@dataclasses.dataclass
class Box:
    corner: torch.Tensor
    name: str


class Tagged(torch.Tensor):
    pass


SAMPLES = {
    "number": lambda i: i,
    "pair": lambda i: (torch.full((2, 3), i, dtype=torch.float16), i / 2),
    "nested": lambda i: {"a": [np.int16(i), f"s{i}\0"], "b": Point(np.full(3, i, np.uint8), b"x"), "c": i % 2 == 0},
    "ordered": lambda i: collections.OrderedDict(z=torch.tensor(i, dtype=torch.bfloat16), a=torch.empty(0, 2)),
    "large": lambda i: torch.arange(30_000.0).add(i).view(100, 100, 3).permute(2, 0, 1),
}
ODD_SAMPLES = {  # for a collate_fn of the user's
    "ragged": lambda i: (torch.arange(i), np.ones((i, 2), ">f4"), None, {i}),
    "objects": lambda i: Box(torch.arange(10_000)[i : i + 4 : 2], "é"),
    "special": lambda i: [
        torch.ones(2).as_subclass(Tagged),
        torch.eye(3).to_sparse(),
        torch.tensor([1j * i]).conj(),
        torch.ones(1, requires_grad=True),
        torch.ones(1, 3, 4, 5).contiguous(memory_format=torch.channels_last),
    ],
}


class Table(data.Dataset):
    def __init__(self, length, sample):
        self.length, self.sample, self.lock = length, sample, threading.Lock()  # so it cannot be pickled

    def __len__(self):
        return self.length

    def __getitem__(self, index):
        return self.sample(index)


class ByBatch(Table):
    def __getitems__(self, indices):
        return [self.sample(index + len(indices)) for index in indices]


class Lazy:
    """A batch sampler with no length, which fills one list again and again."""

    epoch = 0

    def set_epoch(self, epoch):
        self.epoch = epoch

    def __iter__(self):
        return (list(range(self.epoch, self.epoch + size)) for size in (1, 3, 2))


def arguments(rng):
    """A function that gives the same new arguments at each call."""
    length, size, drop = rng.choice([0, 1, 7, 12]), rng.choice([None, 1, 3, 4]), rng.random() < 0.3
    name = rng.choice([*SAMPLES, *ODD_SAMPLES])
    kind = rng.choice([Table, Table, ByBatch, Striped])
    order = (
        "plain" if kind is Striped or not length else rng.choice(["shuffle", "own", "weights", "ranks", "lazy", "list"])
    )

    def made():
        dataset = kind(length, (SAMPLES | ODD_SAMPLES)[name])
        given = {"dataset": dataset, "batch_size": size, "drop_last": drop and size is not None}
        given |= {"collate_fn": lambda samples: samples} if name in ODD_SAMPLES else {}
        if order == "lazy":
            return given | {"batch_size": 1, "drop_last": False, "batch_sampler": Lazy()}
        orders = {
            "plain": dict,
            "shuffle": lambda: {"shuffle": True},
            "own": lambda: {"shuffle": True, "generator": torch.Generator().manual_seed(3)},
            "weights": lambda: {"sampler": data.WeightedRandomSampler(range(1, length + 1), 9)},
            "ranks": lambda: {"sampler": data.DistributedSampler(dataset, 2, 1)},
            "list": lambda: {"sampler": [np.int64(0), length - 1, 0]},
        }
        return given | orders[order]()

    return made


@pytest.mark.parametrize("seed", range(35))
def test_batches_and_the_scripts_own_draws_are_those_of_pytorch(seed):
    made, workers = arguments(random.Random(seed)), [0, 0, 0, 1, 2][seed % 5]
    results = []
    for kind in (data.DataLoader, DataLoader):
        torch.manual_seed(seed)
        iterable = isinstance(made()["dataset"], data.IterableDataset)
        loader = kind(**made(), num_workers=workers if iterable or kind is DataLoader else 0)  # forks cost time
        results.append((epochs(loader, 2), torch.rand(1).item()))
    assert results[0] == results[1]


@pytest.mark.parametrize("name", [*SAMPLES, *ODD_SAMPLES])
def test_any_sample_crosses_processes_as_it_is(name):
    dataset = Table(3, (SAMPLES | ODD_SAMPLES)[name])
    assert epochs(DataLoader(dataset, None, num_workers=1, collate_fn=lambda x: x)) == [
        described([dataset[i] for i in range(3)])
    ]


def test_a_large_batch_is_stacked_as_pytorch_does():
    dataset = Table(2, lambda i: torch.arange(3 << 20, dtype=torch.int32).view(3, -1).add(i).T)
    (batch,) = DataLoader(dataset, 2, num_workers=1)
    assert torch.equal(batch, torch.stack([dataset[0], dataset[1]])) and batch.is_contiguous()


def test_arguments_and_attributes_are_those_of_pytorch():
    theirs, ours = (inspect.signature(kind).parameters for kind in (data.DataLoader, DataLoader))
    assert [(p.name, p.kind, p.default) for p in theirs.values()] == [
        (p.name, p.kind, p.default) for p in ours.values()
    ][:-2]
    assert list(ours)[-2:] == ["compile", "offload"]
    theirs, ours = (
        kind(range(9), 2, drop_last=True, num_workers=1, timeout=3) for kind in (data.DataLoader, DataLoader)
    )
    assert isinstance(ours, data.DataLoader) and len(ours) == len(theirs) == 4
    for name in [name for name in vars(theirs) if not name.startswith("_") and "sampler" not in name]:
        assert getattr(ours, name) == getattr(theirs, name), name
    with pytest.raises(ValueError, match="mutually exclusive"):
        DataLoader(range(9), shuffle=True, sampler=[0])
    next(iter(ours))
    assert epochs(pickle.loads(pickle.dumps(ours))) == epochs(copy.deepcopy(ours)) == epochs(theirs)


def test_draws_are_the_same_for_any_workers_and_differ_by_batch_epoch_and_seed():
    def run(seed, **options):
        torch.manual_seed(seed)
        state = random.getstate(), np.random.get_state()[1].tolist()
        loader = DataLoader(Noisy(12), 2, shuffle=True, **options)
        drawn = [batch[1].tolist() for _ in range(2) for batch in loader]
        assert state == (random.getstate(), np.random.get_state()[1].tolist())
        return drawn, torch.rand(1).item()

    expected = run(0)
    assert run(0, num_workers=1) == run(0, num_workers=3, persistent_workers=True) == expected
    assert len(np.unique([expected[0], run(1)[0]])) == 2 * 24 * 4


@pytest.mark.parametrize("normals", [1, 2])
def test_numpys_generator_is_left_as_it_was_with_or_without_a_spare_normal(normals):
    np.random.seed(0)
    np.random.randn(normals)
    list(DataLoader(Table(2, lambda i: np.random.randn(3))))
    assert np.random.randn(3).tolist() == np.random.RandomState(0).randn(normals + 3)[normals:].tolist()


def test_workers_know_who_they_are_and_are_set_up_once():
    def set_up(number):
        data.get_worker_info().dataset.mark = number, torch.initial_seed()

    def sample(index):
        info = data.get_worker_info()
        time.sleep(0.01)
        return info.id, info.num_workers, info.seed, *info.dataset.mark, os.getpid()

    loader = DataLoader(Table(8, sample), None, num_workers=2, worker_init_fn=set_up, persistent_workers=True)
    seen = set()
    assert eventually(lambda: seen.update(map(tuple, loader)) or len(seen) == 2)
    first, second = sorted(seen)
    assert first[:5] == (0, 2, first[2], 0, first[2]) and second[:5] == (1, 2, first[2] + 1, 1, first[2] + 1)
    next(iter(loader))  # a loop that is left early keeps them too
    assert set(map(tuple, loader)) <= seen
    loader = None
    assert eventually(lambda: not any(map(psutil.pid_exists, (first[5], second[5]))))


@pytest.mark.parametrize("persistent", [False, True])
def test_workers_see_the_dataset_anew_unless_they_persist(persistent):
    dataset = Table(2, lambda i: 0)
    loader = DataLoader(dataset, 2, num_workers=1, persistent_workers=persistent)
    assert next(iter(loader)).tolist() == [0, 0]
    dataset.sample = lambda i: 1
    assert next(iter(loader)).tolist() == [int(not persistent)] * 2


def test_without_workers_a_batch_is_made_on_the_loops_thread_when_it_is_asked_for():
    calls = []
    batches = iter(DataLoader(Table(9, lambda i: calls.append(threading.current_thread()) or i), 2))
    next(batches)
    assert calls == [threading.current_thread()] * 2


def test_an_endless_sampler_runs_only_prefetch_factor_batches_ahead():
    numbers = itertools.count()
    batches = iter(DataLoader(Table(0, abs), None, sampler=numbers, num_workers=2, prefetch_factor=3))
    assert list(itertools.islice(batches, 20)) == [*range(20)] and next(numbers) == 26


def test_two_loops_on_one_loader_are_independent():
    loader = DataLoader(range(4), None, num_workers=1)
    assert list(zip(loader, loader)) == [(i, i) for i in range(4)]


def test_a_dataset_may_use_the_trainers_queues_and_pipes():
    queue, (reading, writing) = multiprocessing.Queue(), os.pipe()
    loader = DataLoader(Table(6, lambda i: queue.put(i) or os.write(writing, b".")), 2, num_workers=2)
    assert len(list(loader)) == 3 and os.read(reading, 99) == b"......"
    assert sorted(queue.get(timeout=60) for _ in range(6)) == [*range(6)]


def test_an_iterable_may_wait_for_what_the_trainer_does_with_its_last_batch():
    class Echo(data.IterableDataset):
        def __iter__(self):
            return iter(queue.get, 30)

    (queue := multiprocessing.SimpleQueue()).put(0)
    assert [queue.put(x + 1) or x for x in DataLoader(Echo(), None, num_workers=1, timeout=60)] == [*range(30)]


def test_a_batch_outlives_the_buffer_that_its_dataset_reuses():
    buffer = torch.zeros(10_000)
    batches = list(DataLoader(Table(200, buffer.fill_), None, num_workers=1))
    assert [batch.add_(1)[0].item() for batch in batches] == [*range(1, 201)]


class Refused(Exception):
    def __init__(self, index, reason):
        super().__init__(f"{index} is {reason}")
        self.index, self.lock = index, threading.Lock()


@pytest.mark.parametrize(("kind", "workers"), [(Table, 0), (Table, 2), (Striped, 1)])
def test_an_exception_keeps_its_type_and_the_loop_can_go_on(kind, workers):
    def sample(index):
        if index == 1:
            raise Refused(index, "bad")
        return open("/no/such") if index == 2 else index

    batches = iter(DataLoader(kind(4, sample), None, num_workers=workers))
    assert next(batches) == 0
    with pytest.raises(Refused, match=r"^1 is bad") as caught:
        next(batches)
    assert caught.value.index == 1 and (not workers or "in sample" in caught.value.__notes__[0])
    with pytest.raises(FileNotFoundError) as caught:
        next(batches)
    assert caught.value.filename == "/no/such" and list(batches) == [3]


def test_an_error_in_worker_init_fn_or_in_sending_is_raised():
    with pytest.raises(ZeroDivisionError):
        next(iter(DataLoader(range(2), num_workers=1, worker_init_fn=lambda number: 1 / number)))
    with pytest.raises(TypeError, match="pickle"):
        next(iter(DataLoader(Table(1, lambda i: threading.Lock()), None, num_workers=1)))


def test_timeout():
    with pytest.raises(RuntimeError, match="No batch for"):
        next(iter(DataLoader(Table(1, lambda i: time.sleep(60)), num_workers=1, timeout=0.1)))
    with pytest.raises(ValueError, match="needs num_workers"):
        iter(DataLoader(range(1), timeout=1))


@pytest.mark.parametrize("kind", [Table, Striped])
def test_a_killed_worker_is_replaced_and_no_batch_changes(kind, tmp_path):
    def sample(index):
        if index == 9 and not (tmp_path / "died").exists():
            (tmp_path / "died").touch()
            os.kill(os.getpid(), signal.SIGKILL)
        return index, torch.rand(1)

    def run():
        torch.manual_seed(0)
        return epochs(DataLoader(kind(16, sample), 2, num_workers=2))

    assert run() == run() and (tmp_path / "died").exists()


def test_pin_memory_pins_where_there_is_an_accelerator(monkeypatch):
    with pytest.warns(UserWarning, match="no accelerator"):
        next(iter(DataLoader(range(2), pin_memory=True)))
    stand_ins = {"is_available": lambda: True, "current_accelerator": lambda: torch.device("cuda")}
    for name, function in (
        stand_ins | {"current_device_index": lambda: 3, "set_device_index": (chosen := []).append}
    ).items():
        monkeypatch.setattr(torch.accelerator, name, function)
    monkeypatch.setattr(torch.Tensor, "pin_memory", lambda tensor, *device: ("pinned", tensor.tolist()))
    for workers in (0, 1):
        assert list(DataLoader([{"x": 1}, {"x": 2}], 2, pin_memory=True, num_workers=workers)) == [
            {"x": ("pinned", [1, 2])}
        ]
    assert chosen == [3, 3]


@pytest.mark.parametrize("workers", [0, 1])
def test_the_profile_names_the_dataset_and_changes_no_batch(workers, tmp_path):
    torch.manual_seed(0)
    expected = epochs(loader := DataLoader(Noisy(8), 2, num_workers=workers))
    torch.manual_seed(0)
    with ds.profile() as profile:
        assert epochs(loader) == expected
    profile.save(tmp_path)
    assert any("Noisy" in file.read_text() for file in tmp_path.rglob("*.json"))


def test_a_datapipe_is_sharded_among_workers_as_under_pytorch():
    pipe = data.datapipes.iter.IterableWrapper(range(6)).sharding_filter()
    assert list(DataLoader(pipe, None, num_workers=2)) == [*range(6)]


@pytest.mark.parametrize("kind", [DataLoader, data.DataLoader])
def test_direct_calls_of_transforms_draw_afresh_in_each_worker_and_epoch(kind):
    class Crops(data.IterableDataset):
        def __iter__(self):
            return (vision.RandomCrop(1)(np.arange(250_000).reshape(500, 500)).item() for _ in range(3))

    def run():
        torch.manual_seed(0)
        loader = kind(Crops(), 3, num_workers=2)
        return [number for _ in range(2) for batch in loader for number in batch.tolist()]

    first = run()
    assert len(set(first)) == 12 and run() == first
