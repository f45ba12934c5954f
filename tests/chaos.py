"""Kill workers at seeded random moments under varied pipelines, and compare every batch with an unbroken run's.

python tests/chaos.py [--kills 100] [--seed 0]
"""

import argparse
import contextlib
import logging
import os
import random
import signal
import statistics
import tempfile
import threading
import time
from pathlib import Path

import numpy as np
from support import MEAN, STD, digest, numbers, streamed, use, write_photos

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


def kill_one(rng, killed):
    from feedline.actors.executors.ray import pool

    if busy := [worker.pid for worker in list(pool.shared().workers) if worker.users and worker.pid]:
        with contextlib.suppress(ProcessLookupError):  # the last kill's victim, not yet replaced
            os.kill(rng.choice(busy), signal.SIGKILL)
            killed.append(time.monotonic())


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--kills", type=int, default=100)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    logging.disable(logging.WARNING)
    rng, pauses = random.Random(options.seed), []
    ds.config.set_stall_timeout(60)
    ds.config.set_prefetch_size(2)
    with tempfile.TemporaryDirectory() as folder:
        choices = pipelines(write_photos(Path(folder), 24, size=(200, 300)))
        while len(pauses) < options.kills:
            name, fusion = rng.choice(list(choices)), rng.random() < 0.7
            ds.config.set_seed(rng.randrange(1000))
            use("inline")
            unbroken = choices[name]().create_tuple_iterator(num_epochs=2)
            expected = [digest(row) for _ in range(2) for row in unbroken]
            use("ray", fusion, rng.randint(1, 2))
            moments = rng.sample(range(len(expected) - 20), min(4, options.kills - len(pauses)))
            got, times, killed, timers = [], [], [], []
            with choices[name]().create_tuple_iterator(num_epochs=2) as iterator:
                for row in (row for _ in range(2) for row in iterator):
                    if len(got) in moments:
                        timers.append(threading.Timer(rng.random() / 50, kill_one, (random.Random(len(got)), killed)))
                        timers[-1].start()
                    got.append(digest(row))
                    times.append(time.monotonic())
                for timer in timers:
                    timer.join()
            assert got == expected, f"{name} changed under kills"
            gaps = np.diff(times)
            pauses += [max(gaps[np.array(times[1:]) > moment], default=0) for moment in killed]
            print(f"{name}, fusion {'on' if fusion else 'off'}: {len(killed)} kills, {len(got)} batches the same")
    print(f"{len(pauses)} kills; no batch lost, repeated or changed.")
    print(f"Longest later wait for a batch: median {statistics.median(pauses):.1f} s, worst {max(pauses):.1f} s.")


if __name__ == "__main__":
    main()
