"""Placement, budgets and clean-up."""

import gc
import threading
import time

import numpy as np
import psutil
import pytest
from support import (
    MEAN,
    STD,
    digests,
    eventually,
    firsts,
    numbers,
    streamed,
    use,
)

import feedline as ds
from feedline import vision
from feedline.actors.scheduler import watch


def image_job(root):
    chain = [vision.Decode(), vision.RandomResizedCrop(32), vision.RandomHorizontalFlip()]
    return ds.ImageFolderDataset(root).map([*chain, vision.Normalize(MEAN, STD), vision.HWC2CHW()]).batch(4)


def test_explain(photos):
    assert image_job(photos).explain().startswith("stage 1: one thread per core in this process\n")
    larger = image_job(photos).repeat(40).explain()
    assert larger.startswith("stage 1: one process per core, and threads of this process until one is up\n")
    use("ray")
    assert image_job(photos).explain().splitlines() == [
        "stage 1: 2 Ray actors",
        "  ImageFolderDataset",
        "  RandomSampler",
        "  map(fused[Decode+RandomResizedCrop+RandomHorizontalFlip]) on image",
        "consumer: the loop that takes the batches",
        "  batch(4)",
        "  Normalize+HWC2CHW on image, fused with the copy",
    ]
    mixed = ds.ImageFolderDataset(photos).map([vision.Decode(), lambda image: image]).explain()
    assert "map(Decode) on image\n    slower: Decode makes whole images, as no built-in crop follows" in mixed
    assert "\nstage 2: 1 thread in this process\n  map(<lambda>)" in mixed
    use("ray", fusion=False)
    assert image_job(photos).explain().count("1 Ray actor\n") == 3


def test_more_workers_than_cores(host, photos):
    ds.config.set_num_parallel_workers(64)
    assert len(digests(image_job(photos))) == 6


@pytest.mark.parametrize("executor", ["processes", "ray"])
def test_leaving_loops_early_leaves_nothing_behind(executor, photos):
    def held():
        me = psutil.Process()
        return np.array([threading.active_count(), len(me.children(recursive=True)), me.num_fds()])

    use(executor)
    dataset = image_job(photos).map(abs, python_multiprocessing=True).repeat()
    (loop := iter(dataset)).__next__()
    before = held() + [0, 0, 10]
    del loop
    for _ in range(30):
        for _ in dataset:
            break
    gc.collect()
    assert eventually(lambda: not watch.runs and (held() <= before).all()), (held(), before)


def test_rows_larger_than_the_budget_still_come(host):
    ds.config.set_memory_budget(1000)
    dataset = streamed(12).map(lambda x: np.full(10_000, x), python_multiprocessing=True).filter(np.any).shuffle(5)
    assert sorted(row[0][0] for row in dataset) == list(range(1, 12))


def test_a_thousand_short_epochs_keep_nothing():
    iterator = streamed(6).shuffle(4).repeat(2).batch(4).create_tuple_iterator(num_epochs=1001)
    assert sum(len(firsts(iterator)) for _ in range(1000)) == 3000
    scheduler = iterator._reader.run._scheduler
    assert sum(len(kept) for router in scheduler.routing.routers for kept, _ in router._per_lap) < 30
    assert len(scheduler._epoch_sizes) < 4


def test_a_slow_row_does_not_idle_the_other_replicas():
    others = threading.Event()

    def work(x):
        time.sleep(0.002)
        if x == 400:
            others.set()
        return others.wait(30) if x == 20 else True

    assert all(firsts(numbers(500).map(work, num_parallel_workers=2)))
