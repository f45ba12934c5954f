"""The scheduler over thousands of seeded schedules: the rows are exact, and the blocks held fit the budget."""

import random

import numpy as np
import pytest
from model_support import chunks, pipeline
from simulation import Simulation
from support import firsts, numbers, streamed

import feedline as ds
from feedline.actors.job import Lost


def plan_of(dataset, rng, **settings):
    """Placed as for worker processes, which gives the most stages. None is started."""
    return dataset._plan(executor="ray", fusion=rng.random() < 0.6, prefetch=rng.choice([1, 4, 1000]), **settings)


def test_random_pipelines_give_the_models_rows_on_any_schedule():
    ds.config.set_executor("inline")
    faults = 0
    for seed in range(50):
        rng = random.Random(seed)
        dataset, items = pipeline(rng)
        size = rng.randint(1, 5)
        plan = plan_of(dataset.batch(size), rng, memory_budget=rng.choice([200, None]))
        for schedule in range(3):
            simulation = Simulation(plan, random.Random(schedule), faults=8, resumes=schedule > 0)
            assert simulation.rows() == [chunks(items, size, False)] * 2, (seed, schedule)
            faults += simulation.faults_made
    assert faults > 100


class Shuffled(ds.Sampler):
    """Gives a new order each time that it is iterated, as PyTorch's RandomSampler does."""

    def __iter__(self):
        return iter(np.random.default_rng().permutation(self.dataset_size).tolist())


RANDOM = {
    "windows": lambda: numbers(40, shuffle=True).filter(lambda x: x % 4).shuffle(7).repeat(2).shuffle(5).batch(3),
    "mix": lambda: ds.mix([streamed(25).shuffle(4), numbers(9).batch(lambda info: 1).map(np.sum)]).batch(2),
    "level": lambda: numbers(31, num_shards=3, shard_id=1).filter(lambda x: x % 2).level().batch(2),
    "pack": lambda: numbers(30, shuffle=True).map(lambda x: np.full(x % 5 + 1, x)).pack(4).batch(2),
}


@pytest.mark.parametrize("name", RANDOM)
def test_random_orders_are_the_same_on_any_schedule(name):
    ds.config.set_executor("inline")
    unbroken = RANDOM[name]()
    expected = [firsts(unbroken), firsts(unbroken)]
    for seed in range(4 if name in ("level", "mix") else 20):  # these count rows in real runs
        rng = random.Random(seed)
        assert Simulation(plan_of(RANDOM[name](), rng), rng, faults=8, resumes=True).rows() == expected, seed


@pytest.mark.parametrize("mode", ["SKIP", "REPLACE"])
def test_bad_rows_are_handled_alike_on_any_schedule(mode):
    bad = {0, 7, 8, 20, 28, 29}
    ds.config.set_error_samples_mode(ds.ErrorSamplesMode[mode])
    dataset = numbers(30).map(lambda x: x // (int(x) not in bad or None)).batch(4)
    good = [x for x in range(30) if x not in bad]
    items = good if mode == "SKIP" else [next((y for y in good if y >= x), 27) for x in range(30)]
    for seed in range(40):
        rng = random.Random(seed)
        assert Simulation(plan_of(dataset, rng), rng, faults=8, resumes=True).rows() == [chunks(items, 4, False)] * 2, (
            seed
        )


def test_a_restart_keeps_the_order_that_a_users_sampler_gave():
    plan = plan_of(numbers(6, sampler=Shuffled()).map(abs), random.Random(0))
    for seed in range(700):
        epochs = Simulation(plan, random.Random(seed), faults=6).rows()
        assert [sorted(epoch) for epoch in epochs] == [list(range(6))] * 2, seed


def test_a_filtered_stream_is_exact_on_a_thousand_schedules():
    plan = plan_of(streamed(9).filter(lambda x: x % 3).batch(2), random.Random(1))
    for seed in range(1000):
        simulation = Simulation(plan, random.Random(seed), faults=8, epochs=1, resumes=True)
        assert simulation.rows() == [[[1, 2], [4, 5], [7, 8]]], seed


def test_an_endless_repeat_of_a_stream_that_gives_no_row_ends():
    plan = plan_of(streamed(2).batch(3, drop_remainder=True).repeat(), rng := random.Random(0))
    assert Simulation(plan, rng, faults=0, epochs=1).rows() == [[]]


ROW = 10_000  # bytes


def wide(x):
    return np.full(ROW // 8, x)


LARGE = {
    "indexed": (lambda: numbers(400).map(wide).batch(2), range(0, 400, 2)),
    "stream": (lambda: streamed(400).map(wide).batch(2), range(0, 400, 2)),
    "filter": (lambda: numbers(400).map(wide).filter(lambda x: x[0] % 2).batch(2), range(1, 400, 4)),
    "two_stages": (lambda: numbers(400).map(wide).map(abs, python_multiprocessing=True).batch(2), range(0, 400, 2)),
    "passed_over": (lambda: streamed(400).map(wide).filter(lambda x: True).skip(398).batch(2), [398]),
}


class FirstOfBatch(Simulation):
    def seen(self, value):
        return value[0, 0].item()


@pytest.mark.parametrize("name", LARGE)
def test_the_peak_of_held_bytes_stays_within_the_budget(name):
    build, expected = LARGE[name]
    peaks = []
    for seed in range(12):
        rng = random.Random(seed)
        budget = rng.choice([60, 100]) * ROW
        simulation = FirstOfBatch(plan_of(build(), rng, memory_budget=budget), rng, faults=rng.choice([0, 6]), epochs=1)
        assert simulation.rows() == [list(expected)], seed
        peaks.append(simulation.peak_bytes / budget)
    assert max(peaks) <= 1, np.argmax(peaks)
    assert max(peaks) > 0.3, "the budget never came into play"


class Tracing(Simulation):
    """Asks which rows are read after each step of the consumer, during which the run may have restarted."""

    def dawdle(self):
        super().dawdle()
        if self.has_fault():
            self.scheduler._restart(Lost("a block that was being worked ahead is gone"))
        epoch, position, _ = self.scheduler._taken
        self.found[position] = self.scheduler.progress(epoch, position)


def test_the_rows_that_a_state_calls_read_are_the_same_on_any_schedule():
    rows = numbers(60, num_shards=2, shard_id=1).shuffle(4).filter(lambda x: x % 4).shuffle(6)
    packs = rows.map(lambda x: np.full(x % 7, x)).pack(4).shuffle(3)
    dataset, seen = ds.mix([packs, packs.filter(lambda x, *_: x[0] % 3)], [1, 9]).batch(2), {}
    for seed in range(6):
        rng = random.Random(seed)
        simulation = Tracing(plan_of(dataset, rng), rng, faults=8, epochs=1, resumes=seed % 2)
        simulation.found = {}
        simulation.rows()
        for position, progress in simulation.found.items():
            assert progress is not None and seen.setdefault(position, progress) == progress, (seed, position)
    assert len(seen) > 5
