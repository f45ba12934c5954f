"""feedline pipelines as the datasets of a `DataLoader`, and inside PyTorch's own workers."""

import itertools
import json

import numpy as np
import pytest
import torch
from support import firsts, flat, numbers, streamed
from torch.utils import data

import feedline as ds
from feedline.common import settings
from feedline.torch import DataLoader


def noisy(rows):
    return rows.map(lambda x: x + ds.rng().random())


@pytest.fixture
def on_rank(monkeypatch):
    """Stands in for a process group of two. The tests in `tests/clients` have real ones."""

    def enter(rank):
        for name, value in {"is_initialized": True, "get_world_size": 2, "get_rank": rank}.items():
            monkeypatch.setattr(torch.distributed, name, lambda value=value: value)

    return enter


PIPELINES = {
    "rows": (lambda: noisy(numbers(10, shuffle=True)), 4),
    "batches": (lambda: noisy(numbers(10, shuffle=True)).batch(4), 1),
    "stream": (lambda: noisy(streamed(10).shuffle(5)), 4),
    "mapped batches": (lambda: noisy(numbers(10, shuffle=True)).batch(4).map(np.abs), None),
}


@pytest.mark.parametrize("name", PIPELINES)
def test_epochs_are_the_pipelines_own_and_follow_set_epoch(name):
    build, size = PIPELINES[name]
    plain = build().batch(4) if size == 4 else build()
    expected = [firsts(plain) for _ in range(4)]
    loader = DataLoader(build(), size)
    assert [firsts(loader), firsts(loader)] == expected[:2] and isinstance(next(iter(loader))[0], torch.Tensor)
    for setter in (loader.set_epoch, loader.sampler.set_epoch, loader.dataset.pipeline.set_epoch):
        setter(2)
        assert [firsts(loader), firsts(loader)] == expected[2:]


@pytest.mark.parametrize(
    "make",
    [
        lambda rank: DataLoader(numbers(12, shuffle=True), 2),
        lambda rank: DataLoader(numbers(12), 2, shuffle=True),
        lambda rank: DataLoader(numbers(12, shuffle=True).batch(2)),
        lambda rank: DataLoader(numbers(12, shuffle=True, num_shards=2, shard_id=rank), 2),
        lambda rank: DataLoader(rows := numbers(12, shuffle=True), 2, sampler=data.DistributedSampler(rows)),
        lambda rank: DataLoader(streamed(12).shuffle(6), 2),
    ],
)
def test_ranks_get_every_row_once_although_they_are_seeded_differently_and_one_peeks(make, on_rank):
    settings.current.seed = None
    seen = []
    for rank in range(2):
        on_rank(rank)
        torch.manual_seed(rank)
        loader = make(rank)
        if rank:
            next(iter(loader))
        seen.append([flat(loader)])
        getattr(loader.sampler, "set_epoch", abs)(1)
        seen[-1].append(flat(loader))
        assert loader.dataset.pipeline._streamed() or len(loader) == 3
    assert [sorted(first + second) for first, second in zip(*seen)] == [[*range(12)]] * 2
    assert seen[0][0] != seen[0][1]


@pytest.mark.parametrize("streams", [False, True])
def test_collate_fn_gets_tuples_of_tensors_and_strings(streams):
    rows = [(np.arange(n), f"s{n}") for n in range(1, 6)]
    pipeline = ds.GeneratorDataset((lambda: iter(rows)) if streams else rows, ["x", "s"], shuffle=False)
    loader = DataLoader(pipeline, 2, drop_last=True, collate_fn=lambda rows: [(x.sum().item(), s) for x, s in rows])
    assert list(loader) == [[(0, "s1"), (1, "s2")], [(3, "s3"), (6, "s4")]]


def test_torchs_seed_decides_an_unseeded_pipeline():
    settings.current.seed = None
    runs = [torch.manual_seed(seed) and flat(DataLoader(numbers(20, shuffle=True), 4)) for seed in (0, 0, 1)]
    assert runs[0] == runs[1] != runs[2]


def test_a_row_that_a_sampler_gives_twice_draws_afresh():
    assert len(set(flat(DataLoader(noisy(numbers(3)), 2, sampler=[1, 1, 1, 1])))) == 4


def test_after_an_error_the_same_batch_is_tried_again():
    failures = [ZeroDivisionError()]

    def fail_once(x):
        if x == 3 and failures:
            raise failures.pop()
        return x

    batches = iter(DataLoader(numbers(6).map(fail_once), 2))
    next(batches)
    with pytest.raises(ds.OpError, match="row 3"):
        next(batches)
    assert flat(batches) == [2, 3, 4, 5]


def test_what_cannot_work_is_refused():
    for message, make in {
        "read in order": lambda: DataLoader(streamed(4), shuffle=True),
        "makes batches itself": lambda: DataLoader(numbers(4).batch(2), 3),
        "does not end in batch": lambda: DataLoader(numbers(4).batch(2), sampler=[0]),
        "pipeline of 4 rows": lambda: list(DataLoader(numbers(4), sampler=[4])),
        "no worker_init_fn": lambda: iter(DataLoader(numbers(4), worker_init_fn=print)),
        "Only feedline.torch": lambda: list(data.DataLoader(DataLoader(numbers(4)).dataset)),
    }.items():
        with pytest.raises((ValueError, IndexError, TypeError), match=message):
            make()


class Wrapping(data.IterableDataset):
    def __init__(self, pipeline):
        self.pipeline = pipeline

    def __iter__(self):
        pipeline = self.pipeline(data.get_worker_info()) if callable(self.pipeline) else self.pipeline
        return (int(x) for (x,) in pipeline)


def test_inside_pytorchs_workers_a_pipeline_is_right_or_refused():
    def read(pipeline, workers):
        return list(data.DataLoader(Wrapping(pipeline), None, num_workers=workers))

    with pytest.raises(RuntimeError, match="would give every row of NumpySlicesDataset"):
        read(numbers(6), 2)
    with pytest.raises(RuntimeError, match="would repeat the first epoch"):
        read(shuffled := numbers(6, shuffle=True), 1)
    shuffled.set_epoch(3)
    assert read(shuffled, 1) == firsts(shuffled)
    assert sorted(read(lambda info: numbers(6, num_shards=info.num_workers, shard_id=info.id), 2)) == [*range(6)]


@pytest.mark.parametrize("sharded", [True, False])
@pytest.mark.parametrize("steps", [[3, 1, 2, 2], [2, 99, 1, 5]])
def test_the_states_of_four_ranks_that_filter_and_pack_resume_on_three(sharded, steps, monkeypatch):
    def loader(world, rank):
        for name, value in {"is_initialized": True, "get_world_size": world, "get_rank": rank}.items():
            monkeypatch.setattr(torch.distributed, name, lambda value=value: value)
        rows = numbers(120, **({"num_shards": world, "shard_id": rank} if sharded else {"shuffle": True}))
        packs = rows.filter(lambda x: x % 5).map(lambda x: 10 * x + np.arange(3)).pack(4)
        return DataLoader(packs.mark_padding().map(lambda x, pad: x * ~pad, ["x", "is_padding"], "x"), 2)

    read, states = [], []
    for rank, count in enumerate(steps):
        old = loader(4, rank)
        read += flat(itertools.islice(old, count))
        states.append(json.loads(json.dumps(old.state_dict())))
    for rank in range(3):
        (new := loader(3, rank)).load_state_dict(states)
        read += flat(new)
    tokens = [10 * x + n for x in range(120) if x % 5 for n in range(3)]
    assert sorted(set(read) - {0}) == tokens
    assert np.count_nonzero(read) - len(tokens) == (0 if sharded else 4), "the loader's own shards get a pack to pad"
    (ordinary := loader(3, 2)).set_epoch(1)
    assert firsts(new) == firsts(ordinary)
    with pytest.raises(ValueError, match="lacks the state of rank 0"):
        new.load_state_dict(states[1:])
    (same := loader(4, 3)).load_state_dict(states)
    assert firsts(same) == firsts(loader(4, 3))[steps[3] :]
