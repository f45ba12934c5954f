"""`map` with a class, batches of a stated size and resources. What needs many workers or Ray is in tests/cluster."""

import dataclasses
import json
import os
import random
from pathlib import Path

import numpy as np
import psutil
import pytest
from journal import Doubler, noted
from support import eventually, firsts, flat, numbers, streamed

import feedline as ds
from feedline.actors.executors.capacity import room_for, visible_gpus


@pytest.fixture
def journal(tmp_path):
    ds.config.set_executor("inline")
    return str(tmp_path / "journal")


def doubled(rows, journal, bad=(), **options):
    return rows.map(Doubler, init_args=[journal], init_kwargs={"bad": bad}, **options)


def in_groups(items, size):
    return [items[start : start + size] for start in range(0, len(items), size)]


@pytest.mark.parametrize("options", [{}, {"batched": True}, {"batch_size": 4}])
def test_a_loader_builds_the_class_once_for_all_its_epochs_and_then_closes_it(journal, options):
    iterator = doubled(numbers(10), journal, **options).create_tuple_iterator(num_epochs=2)
    assert firsts(iterator) == list(range(0, 20, 2)) and not noted(journal, "closed")
    assert firsts(iterator) == list(range(0, 20, 2))
    assert len(noted(journal, "built")) == len(noted(journal, "closed")) == 1


def test_it_is_closed_after_an_error_and_after_a_loop_that_is_left(journal):
    with pytest.raises(ds.OpError, match=r'Doubler \(map at .*\) failed on column "x" of row 6: .*a bad row'):
        firsts(doubled(numbers(10), journal, bad=[6], batch_size=4))
    assert len(noted(journal, "closed")) == 1
    for _ in doubled(numbers(10**6), journal):
        break
    assert eventually(lambda: len(noted(journal, "closed")) == 2)


def test_gpu_replicas_are_processes_with_a_device_each_and_outlive_a_kill(journal, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "3,5")
    ds.config.set_executor("auto")
    rows = doubled(numbers(10**6), journal, batch_size=7, num_gpus=1, num_parallel_workers=2)
    with rows.create_tuple_iterator() as iterator:
        got = firsts(next(iterator) for _ in range(10))
        assert eventually(lambda: sorted(noted(journal, "built", "gpus")) == ["3", "5"])
        psutil.Process(killed := noted(journal, "built")[0]).kill()
        while len(noted(journal, "built")) < 3 or noted(journal, "built")[2] not in noted(journal, "called"):
            got += firsts(next(iterator) for _ in range(2000))
    assert got == list(range(0, 2 * len(got), 2))
    devices = noted(journal, "built", "gpus")
    assert devices[2:] == devices[:1] and os.environ["CUDA_VISIBLE_DEVICES"] == "3,5"
    assert sorted(noted(journal, "closed")) == sorted(set(noted(journal, "built")) - {killed, os.getpid()})
    assert all(rows == list(range(rows[0] // 7 * 7, rows[0] + 7)) for rows in noted(journal, "called", "rows"))


@pytest.mark.parametrize("seed", range(12))
def test_batches_are_consecutive_rows_whatever_comes_before_or_after_and_after_a_resume(journal, seed):
    draw = random.Random(seed)
    count, size, keeps = draw.randrange(30, 300), draw.randrange(1, 20), draw.choice([None, 2, 5])
    source = draw.choice([numbers, streamed])
    after = draw.choice([lambda d: d.batch(3), lambda d: d.shuffle(9), lambda d: d.skip(4), lambda d: d.repeat(2)])

    def before():
        return source(count).filter(lambda x: x % keeps) if keeps else source(count)

    expected = firsts(after(before().map(lambda x: 2 * x)))
    with after(doubled(before(), journal, batch_size=size)).create_tuple_iterator() as iterator:
        got = firsts(next(iterator) for _ in range(draw.randrange(1, len(expected))))
        state = json.loads(json.dumps(iterator.state_dict()))
    with after(doubled(before(), journal, batch_size=size)).create_tuple_iterator() as iterator:
        iterator.load_state_dict(state)
        assert got + firsts(iterator) == expected
    batches = in_groups([x for x in range(count) if not keeps or x % keeps], size)
    assert sorted(set(map(tuple, noted(journal, "called", "rows")))) == list(map(tuple, batches))


def test_a_function_takes_batches_too_and_gets_a_list_where_rows_differ():
    def sizes(x, y):
        assert isinstance(x, np.ndarray) and (isinstance(y, list) or len(y) == 1)
        return np.full(len(x), len(x)), [one[::-1] for one in y]

    rows = numbers(7).map(lambda x: (x, np.arange(x)), "x", ["x", "y"]).map(sizes, ["x", "y"], batch_size=3)
    assert [(int(x), y.tolist()) for x, y in rows] == [(3 if i < 6 else 1, list(range(i))[::-1]) for i in range(7)]
    with pytest.raises(ds.OpError, match="an item for each row"):
        firsts(numbers(7).map(np.sum, batch_size=3))


def test_an_earlier_failure_makes_no_short_batch(journal):
    with pytest.raises(ds.OpError, match="row 6"):
        firsts(doubled(numbers(9).map(lambda x: 1 // int(x != 6) * x), journal, batch_size=4))
    assert [4, 5] not in noted(journal, "called", "rows") and [0, 1, 2, 3] in noted(journal, "called", "rows")


@pytest.mark.parametrize("mode", [ds.config.ErrorSamplesMode.SKIP, ds.config.ErrorSamplesMode.REPLACE])
def test_a_bad_row_does_not_take_its_batch_with_it(journal, mode):
    ds.config.set_error_samples_mode(mode)
    ds.config.set_error_samples_limit(0.5)
    bad = [1, 4, 5, 6, 7, 17]
    iterator = iter(doubled(numbers(20), journal, bad=bad, batch_size=4))
    good = [x for x in range(20) if x not in bad]
    replaced = [next(one for one in good if one >= x) for x in range(20)]
    assert firsts(iterator) == [2 * x for x in (good if mode.name == "SKIP" else replaced)]
    assert len(iterator.bad_rows) == len(bad) and len(noted(journal, "built")) == 1


def test_neither_a_failed_build_nor_a_batch_that_fails_only_as_a_whole_is_skipped(journal):
    def small(x):
        assert len(x) < 3, "out of memory"
        return x

    ds.config.set_error_samples_mode(ds.config.ErrorSamplesMode.SKIP)
    with pytest.raises(ds.OpError, match=r"Doubler.__init__ \(map at .*\) failed: .*No such file"):
        firsts(doubled(numbers(9), journal + "/nowhere"))
    with pytest.raises(ds.OpError, match=r"(?s)out of memory.*pass one by one"):
        firsts(numbers(9).map(small, batch_size=4))


def test_only_questions_about_values_build_the_class(journal):
    rows = doubled(numbers(10), journal, batch_size=4, num_gpus=0).batch(3)
    assert (len(rows), rows.get_col_names(), rows.get_batch_size()) == (4, ["x"], 3)
    assert "map(Doubler) on x, in batches of 4" in rows.explain()
    train, _ = rows.split([3, 1])
    loaded = ds.deserialize(json.loads(rows.to_json()), functions=[Doubler])
    assert ds.compare(rows, loaded)
    with pytest.raises(ds.OpError, match="cannot be indexed"):
        train[0]
    assert not noted(journal, "built")
    assert rows.output_shapes() == [[3]]
    assert len(noted(journal, "built")) == len(noted(journal, "closed")) == 1
    assert flat(loaded) == list(range(0, 20, 2)) and len(firsts(train)) == 3


@dataclasses.dataclass
class Options:
    factor: int


class Scaler:
    def __init__(self, options, helper=None):
        self.factor = options.factor

    def __call__(self, x):
        return x * self.factor


def test_a_state_is_refused_for_other_arguments_and_other_batches(journal):
    def build(factor=2, size=4, **options):
        rows = numbers(20).map(Scaler, init_args=[Options(factor), object()], batch_size=size, **options)
        return rows.create_tuple_iterator()

    next(iterator := build())
    state = iterator.state_dict()
    for other in (build(factor=3), build(size=5)):
        with pytest.raises(ValueError, match=r"map at .* does not match"):
            other.load_state_dict(state)
    (resumed := build(num_cpus=1, num_parallel_workers=2)).load_state_dict(state)
    assert firsts(resumed) == list(range(2, 40, 2))


def test_a_class_of_values_is_still_called_for_each_row():
    class Wrapped:
        def __init__(self, x):
            self.x = x

        def __call__(self):
            return self.x + 1

    assert firsts(numbers(3).map(int)) == firsts(numbers(3).map(np.float32)) == [0, 1, 2]
    assert firsts(numbers(3).map([Wrapped, lambda one: one()])) == [1, 2, 3]
    assert not hasattr(numbers(3).map(int), "batch_size")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"num_gpus": 1, "num_parallel_workers": 3}, "3 replicas with 1 GPU each, .* room for 2: it has 2 GPUs"),
        ({"num_gpus": 0.6, "num_parallel_workers": 3}, "room for 2"),
        ({"num_cpus": 10**4}, r"1 replica with 10000 CPUs, .* it has \d+ CPU"),
        ({"memory": 2**50}, r"1,048,576 GiB of memory, .* it has [\d.,]+ GiB"),
        ({"resources": {"ssd": 1}}, 'it has 0 "ssd". Only the nodes of a Ray cluster'),
    ],
)
def test_a_request_that_this_machine_cannot_meet_fails_with_the_numbers(journal, monkeypatch, options, message):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0,1")
    ds.config.set_executor("auto")
    with pytest.raises(ds.OpError, match=message):
        firsts(doubled(numbers(3), journal, **options))
    assert not noted(journal, "built")


def test_the_maps_of_a_pipeline_share_the_gpus(journal, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0,-1,1")
    assert visible_gpus() == ["0"]
    with pytest.raises(ds.OpError, match="together ask for 2 GPUs, and this machine has 1 GPU"):
        firsts(doubled(doubled(numbers(3), journal, num_gpus=1), journal, num_gpus=1))
    assert room_for({"GPU": 0.1}, [{"GPU": 1}]) == 10
    assert room_for({"GPU": 1, "CPU": 4}, [{"GPU": 8, "CPU": 9}, {"CPU": 64}]) == 2


@pytest.mark.parametrize(
    ("operations", "options", "message"),
    [
        (Scaler, {}, "Scaler cannot be built: missing .* 'options'"),
        (abs, {"init_args": [1]}, "init_args needs a class that defines __call__"),
        ([abs, abs], {"batch_size": 2}, "batch_size needs one operation"),
        (ds.transforms.OneHot(3), {"num_gpus": 1}, "num_gpus is for a class or a function of your own"),
        (abs, {"num_gpus": 1.5}, "whole number or a fraction"),
        (abs, {"resources": {"GPU": 1}}, 'Pass "GPU" as num_gpus'),
        (abs, {"batch_size": 2, "offload": True}, "batch_size cannot be combined with offload"),
        (abs, {"batch_size": 2, "callbacks": ds.DSCallback()}, "cannot be combined with callbacks"),
        (Scaler, {"cache": ds.DatasetCache(1)}, "built once cannot be combined with cache"),
    ],
)
def test_arguments_that_cannot_work_are_refused(operations, options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        numbers(3).map(operations, **options)


def test_a_cache_may_come_before_a_model_and_not_after_it(journal):
    cached = numbers(5).map(lambda x: x + 1, cache=ds.DatasetCache(1))
    assert firsts(doubled(cached, journal, batch_size=2)) == [2, 4, 6, 8, 10]
    with pytest.raises(ds.OpError, match="a cache cannot hold what comes from map"):
        firsts(doubled(numbers(5), journal).map(abs, cache=ds.DatasetCache(1)))


def test_a_save_that_is_resumed_keeps_the_batches_and_calls_the_model_on_the_rest(journal, tmp_path):
    class Centred(Doubler):
        def __call__(self, x):
            assert x[0] != 1960 or len(noted(self.journal, "built")) != 2  # only the second save fails
            return super().__call__(x) - x.mean()

    def save(folder):
        rows = numbers(2000).map(Centred, init_kwargs={"journal": journal, "seconds": 0.002}, batch_size=70)
        paths = rows.save(tmp_path / folder / "x.parquet", 8, "parquet", resume=True)
        return [Path(path).read_bytes() for path in paths]

    expected = save("unbroken")
    with pytest.raises(ds.OpError, match="row 1960"):
        save("broken")
    before = len(noted(journal, "called"))
    assert save("broken") == expected
    assert 0 not in [rows[0] for rows in noted(journal, "called", "rows")[before:]]
