"""Kill workers and nodes at seeded moments under varied pipelines, and compare every batch with an unbroken run's.

Most kills hit local workers, some with their fork servers. The rest hit the workers of a Ray cluster on loopback, and
a few its nodes, under Ray's stock health checks.
"""

import argparse
import contextlib
import logging
import random
import statistics
import tempfile
import time
from pathlib import Path

import numpy as np
import psutil
from cluster_support import local_cluster, processes_of
from support import MEAN, STD, digest, eventually, numbers, streamed, workers_of, write_photos

import feedline as ds
from feedline import vision


def work(x):
    time.sleep(0.001)
    return np.full(int(x) % 9 + 1, x + ds.rng().random())


def mapped(dataset):
    return dataset.map(work, python_multiprocessing=True)


def pipelines(photos):
    chain = [vision.Decode(), vision.RandomResizedCrop(64), vision.Normalize(MEAN, STD), vision.HWC2CHW()]
    return {
        "images": lambda: ds.ImageFolderDataset(photos).map(chain).repeat(40).batch(16),
        "stream": lambda: mapped(streamed(600)).shuffle(50).padded_batch(8, pad_info={}),
        "filter": lambda: mapped(numbers(600, shuffle=True)).filter(lambda x: len(x) % 3).map(np.sum).batch(8),
        "buckets": lambda: mapped(numbers(600, shuffle=True)).bucket_batch_by_length("x", [3, 6], [4, 6, 8]),
        "mix": lambda: ds.mix([mapped(numbers(300)), mapped(streamed(300))]).map(np.sum).shuffle(20).batch(8),
    }


def a_worker(rng, iterator):
    return [psutil.Process(rng.choice(pids))] if (pids := [replica.pid for replica in workers_of(iterator)]) else []


def all_helpers(rng, iterator):
    return psutil.Process().children(recursive=True)


def broken_run(rng, build, executor, choose_victims, kills):
    """Two epochs under kills. Returns, for each kill, the longest wait for a batch until the next kill."""
    ds.config.set_executor("inline")
    unbroken = build().create_tuple_iterator(num_epochs=2)
    expected = [digest(row) for _ in range(2) for row in unbroken]
    ds.config.set_executor(executor)
    ds.config.set_fusion(kills == 1 or rng.random() < 0.7)
    moments, got, waits = rng.sample(range(2, len(expected) - 20, 4), kills), [], []
    with build().create_tuple_iterator(num_epochs=2) as iterator:
        asked = 0.0
        for row in (row for _ in range(2) for row in iterator):
            if waits:
                waits[-1] = max(waits[-1], time.monotonic() - asked)
            got.append(digest(row))
            if len(got) in moments:
                time.sleep(rng.random() / 50)
                with contextlib.suppress(psutil.NoSuchProcess):  # the last kill's victim, not yet replaced
                    for number, process in enumerate(choose_victims(rng, iterator)):
                        process.kill()
                        waits += [] if number else [0.0]
            asked = time.monotonic()
    assert got == expected, "the batches changed under kills"
    return waits


def campaign(title, rng, choices, count, executor, choose_victims, at_once, before=lambda: None):
    waits = []
    while len(waits) < count:
        before()
        ds.config.set_seed(rng.randrange(1000))
        build = choices[rng.choice(list(choices))]
        waits += broken_run(rng, build, executor, choose_victims, min(at_once, count - len(waits)))
    if waits:
        wait = f"median {statistics.median(waits):.2f} s, worst {max(waits):.2f} s"
        print(f"{len(waits)} kills of {title} changed no batch. The longest wait after each: {wait}.", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--local", type=int, default=860, help="kills of local workers")
    parser.add_argument("--helpers", type=int, default=40, help="kills of every local helper process at once")
    parser.add_argument("--ray", type=int, default=90, help="kills of Ray workers")
    parser.add_argument("--nodes", type=int, default=10, help="kills of Ray nodes")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    logging.disable(logging.WARNING)
    rng = random.Random(options.seed)
    ds.config.set_stall_timeout(60)
    ds.config.set_prefetch_size(2)
    with tempfile.TemporaryDirectory() as folder:
        choices = pipelines(write_photos(Path(folder), 24, size=(200, 300)))
        campaign("local workers", rng, choices, options.local, "processes", a_worker, 15)
        campaign("all local helpers at once", rng, choices, options.helpers, "processes", all_helpers, 5)
        with local_cluster([{"num_cpus": 0}], quick_deaths=False) as cluster:
            nodes = {}

            def fill_cluster():
                while len(nodes) < 2:
                    node = cluster.add_node(num_cpus=1)
                    nodes[node.node_id] = node

            def a_node(rng, iterator):
                eventually(lambda: workers_of(iterator), 5)
                busy = sorted({replica.worker.node for replica in workers_of(iterator)} & nodes.keys())
                return processes_of(nodes.pop(rng.choice(busy))) if busy else []

            campaign("Ray workers", rng, choices, options.ray, "ray", a_worker, 6, fill_cluster)
            campaign("Ray nodes", rng, choices, options.nodes, "ray", a_node, 1, fill_cluster)


if __name__ == "__main__":
    main()
