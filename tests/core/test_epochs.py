"""The rules for epochs that every loader shares: `set_epoch`, looks, and what working ahead may never change."""

import numpy as np
import pytest
from support import firsts, flat, numbers, streamed

import feedline as ds

LOADERS = {
    "dataset": lambda dataset: dataset,
    "iterator": lambda dataset: dataset.create_tuple_iterator(),
    "to_device": lambda dataset: dataset.to_device("cpu", framework="numpy"),
    "device_que": lambda dataset: dataset.device_que(),
}
each_loader = pytest.mark.parametrize("make", LOADERS.values(), ids=LOADERS)
each_restarting_loader = pytest.mark.parametrize("make", [LOADERS["dataset"], LOADERS["to_device"]])


def shuffled(**options):
    return numbers(24, shuffle=True, **options).batch(4)


def unbroken(dataset, count=4):
    return [firsts(dataset) for _ in range(count)]


@each_loader
def test_set_epoch_chooses_the_order_and_later_loops_count_on(make):
    epochs, loader = unbroken(shuffled()), make(shuffled())
    assert len({str(epoch) for epoch in epochs}) == 4
    for epoch in (2, 0, 0, 1):
        loader.set_epoch(epoch)
        assert firsts(loader) == epochs[epoch]
    assert firsts(loader) == epochs[2]


@each_loader
def test_set_epoch_in_the_middle_of_a_loop_starts_that_epoch(make):
    epochs, loader = unbroken(shuffled()), make(shuffled())
    batches = iter(loader)
    next(batches), next(batches)
    loader.set_epoch(3)
    assert firsts(loader) == epochs[3]


@each_loader
def test_set_epoch_on_a_source_reaches_what_was_made_from_it(make):
    source = numbers(24, shuffle=True)
    epochs, loader = unbroken(shuffled()), make(source.batch(4))
    for epoch in (3, 1):
        source.set_epoch(epoch)
        assert firsts(loader) == epochs[epoch]


def test_set_epoch_checks_its_argument():
    for target in (shuffled(), shuffled().create_tuple_iterator()):
        with pytest.raises(ValueError, match="epoch"):
            target.set_epoch(-1)


class Rotating:
    """As PyTorch's DistributedSampler, it needs to be told the epoch."""

    epoch = 0

    def set_epoch(self, epoch):
        self.epoch = epoch

    def __len__(self):
        return 4

    def __iter__(self):
        return iter(np.roll(range(4), self.epoch).tolist())


@each_loader
def test_set_epoch_reaches_a_users_sampler(make):
    loader = make(ds.GeneratorDataset(list(range(4)), "x", sampler=Rotating()).batch(4))
    for epoch, order in [(1, [3, 0, 1, 2]), (2, [2, 3, 0, 1]), (0, [0, 1, 2, 3])]:
        loader.set_epoch(epoch)
        assert flat(loader) == order


@pytest.mark.parametrize("make", [LOADERS["iterator"], LOADERS["to_device"]])
@pytest.mark.parametrize("taken", [2, 6])
def test_the_usual_resume_loop_sets_the_epoch_of_its_state(make, taken):
    epochs, before, after = unbroken(shuffled()), make(shuffled()), make(shuffled())
    before.set_epoch(1)
    batches = iter(before)
    for _ in range(taken):
        next(batches)
    after.load_state_dict(before.state_dict())
    found = []
    for epoch in (1, 2):
        after.set_epoch(epoch)
        found.append(firsts(after))
    assert found == [epochs[1][taken:], epochs[2]]


class Curriculum:
    def __init__(self):
        self.level, self.length = 0, 4

    def __len__(self):
        return self.length

    def __getitem__(self, index):
        return self.level


@each_loader
@pytest.mark.parametrize("workers", [1, 2])
def test_a_change_to_a_source_between_epochs_is_seen(make, workers):
    source = Curriculum()
    loader = make(ds.GeneratorDataset(source, "x", num_parallel_workers=workers).batch(2))
    for source.level, source.length in [(0, 4), (1, 6), (2, 3)]:
        assert flat(loader) == [source.level] * source.length


@each_loader
def test_a_change_to_an_array_or_a_closure_between_epochs_is_seen(make):
    array, scale = np.zeros(4, int), [1]
    plain = make(ds.NumpySlicesDataset({"x": array}).batch(2))
    mapped = make(numbers(2).map(lambda x: x * scale[0]).batch(2))
    for epoch in range(3):
        array[:] = scale[0] = epoch
        assert (flat(plain), flat(mapped)) == ([epoch] * 4, [0, epoch])


@each_restarting_loader
def test_a_look_on_one_rank_keeps_the_shards_apart(make, caplog):
    ranks = [make(shuffled(num_shards=2, shard_id=rank)) for rank in range(2)]
    for _ in range(3):
        seen = next(iter(ranks[0]))[0].tolist()
        mine, theirs = flat(ranks[0]), flat(ranks[1])
        assert mine[:4] == seen and sorted(mine + theirs) == list(range(24))
    assert not caplog.text


def test_a_look_keeps_a_state_and_an_initial_step():
    def build():
        return shuffled(num_shards=2, shard_id=0)

    first, stepped = firsts(build()), build()
    stepped.set_init_step(1)
    next(iter(stepped))
    assert firsts(stepped) == first[1:]
    saved, loader = build().create_tuple_iterator(), LOADERS["to_device"](build())
    next(saved)
    loader.load_state_dict(saved.state_dict())
    next(iter(loader))
    assert firsts(loader) == first[1:]


def test_looks_in_place_of_a_loop_are_warned_of(caplog):
    dataset = shuffled(num_shards=2, shard_id=0)
    assert len({str(next(iter(dataset))[0]) for _ in range(5)}) == 1
    assert "each got the same batch" in caplog.text


def test_a_sharded_loop_that_is_left_early_is_warned_of_unless_the_epoch_is_set(caplog):
    for sets_epoch in (True, False):
        dataset = numbers(40, num_shards=2, shard_id=0).batch(2)
        for epoch in range(2):
            if sets_epoch:
                dataset.set_epoch(epoch)
            list(zip(range(3), dataset))
        assert ("was left early" in caplog.text) != sets_epoch


def test_asking_for_sizes_and_shapes_moves_no_sampler_on():
    class Counting(ds.Sampler):
        passes = 0

        def __iter__(self):
            self.passes += 1
            return iter([self.passes] * 3)

    dataset = numbers(9, sampler=Counting()).batch(2)
    assert (len(dataset), dataset.output_shapes()) == (2, [[2]])
    assert [flat(dataset), flat(dataset)] == [[1, 1, 1], [2, 2, 2]]


def test_asking_for_a_state_changes_no_batch():
    def build():
        return streamed(50).filter(lambda x: x % 3).shuffle(7).batch(3).create_tuple_iterator(num_epochs=1)

    asked = build()
    assert [(batch.tolist(), asked.state_dict())[0] for (batch,) in asked] == firsts(build())


def test_a_skip_after_a_shuffle_warns_that_it_is_no_split(caplog):
    firsts(numbers(10).skip(8))
    assert not caplog.text
    firsts(numbers(10).shuffle(10).skip(8))
    assert "split" in caplog.text
