"""How many tickets a second one scheduler sustains, and how many cores of the image job it feeds.

The replicas are SIMULATED. A simulated replica answers after the time that its images would take. Each task still
makes a real Ray call, to an actor that returns at once, so the scheduler pays what a call costs it. No pixels move.
"""

import argparse
import heapq
import itertools
import tempfile
import threading
import time
from pathlib import Path

import numpy as np

import feedline as ds
from feedline import vision
from feedline.actors.executors.ray import cluster
from feedline.actors.executors.threads import DEPTH
from feedline.actors.job import Receipt, Stored
from feedline.actors.scheduler.run import Run
from feedline.common import settings
from feedline.ops.base import Lap

IMAGE_BYTES = 224 * 224 * 3


class SimulatedCrew:
    def __init__(self, foreman, replicas, row_seconds, actor):
        self.foreman, self.replicas, self.row_seconds, self.actor = foreman, replicas, row_seconds, actor
        self.free_at = [0.0] * replicas
        self.load = self.tasks = 0
        self.due, self.order, self.lock, self.open = [], itertools.count(), threading.Lock(), True
        threading.Thread(target=self.clock, daemon=True).start()

    @property
    def task_seconds(self):
        from feedline.actors.executors.ray.executor import RayCrew

        return RayCrew.task_seconds.fget(self)

    def has_room(self):
        return self.load < DEPTH * self.replicas

    def submit(self, task, call):
        from feedline.actors.executors.ray.op_actor import (
            pack_call,  # only once the private Ray has imported Ray its own way
        )

        self.load += 1
        end = max(time.monotonic(), self.free_at[0]) + task.rows * self.row_seconds
        heapq.heapreplace(self.free_at, end)
        block, receipt = self.actor.run.remote(pack_call("", call))
        receipt.future().add_done_callback(lambda future: self.answered(end, task, block, future))

    def answered(self, end, *result):
        with self.lock:
            heapq.heappush(self.due, (end, next(self.order), result))

    def clock(self):
        while self.open:
            with self.lock:
                while self.due and self.due[0][0] <= time.monotonic():
                    self.foreman.post(self.done, *heapq.heappop(self.due)[2])
            time.sleep(0.002)

    def done(self, task, block, future):
        self.load -= 1
        self.tasks += 1
        receipt = future.result()
        receipt.rows, receipt.nbytes, receipt.seconds = task.rows, task.rows * IMAGE_BYTES, task.rows * self.row_seconds
        self.foreman.finished(task, Stored(block, ""), receipt)

    def tick(self):
        pass

    def close(self):
        self.open = False


class Echo:
    def run(self, packed):
        return None, Receipt(0, 0, 0.0, None, (), [], [])


def measure(dataset, actor, replicas, row_seconds, seconds, **overrides):
    """Images and calls per second, and the scheduler process's share of one core."""
    crews = []

    def hire(stages, foreman):
        crews.extend(SimulatedCrew(foreman, replicas, row_seconds, actor) for _ in stages)
        return dict(zip(stages, crews))

    run = Run(dataset._plan(executor="ray", **overrides), Lap(0), 0, 10**6, hire)
    for length in (seconds, seconds):
        batches, tasks, began, cpu = 0, crews[0].tasks, time.monotonic(), time.process_time()
        while (took := time.monotonic() - began) < length:
            parcel = run.take()
            run.commit(parcel.epoch, parcel.start)
            batches += parcel.count
    run.close()
    return 64 * batches / took, (crews[0].tasks - tasks) / took, (time.process_time() - cpu) / took


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--cores", type=int, default=1000)
    parser.add_argument("--ms", type=float, default=1.0, help="of one core for one image")
    parser.add_argument("--seconds", type=float, default=20)
    options = parser.parse_args()
    cluster.start(settings.current).result()
    import ray

    Echo.run = ray.method(num_returns=2)(Echo.run)
    actor = ray.remote(num_cpus=0)(Echo).remote()
    with tempfile.TemporaryDirectory() as folder:
        (Path(folder) / "class").mkdir()
        (Path(folder) / "class" / "never-read.jpg").touch()
        source = ds.ImageFolderDataset(folder, sampler=ds.RandomSampler(True, 1_281_167))
        dataset = source.map([vision.Decode(), vision.RandomResizedCrop(224)]).batch(64)
        _, ceiling, _ = measure(dataset, actor, 32, 0.0, options.seconds / 4, parcel_rows=1)
        rate, calls, cpu = measure(dataset, actor, options.cores, options.ms / 1e3, options.seconds)
    print(f"With replicas that answer at once: {ceiling:,.0f} tickets/s.")
    print(
        f"With {options.cores:,} simulated cores at {options.ms} ms an image: {rate:,.0f} images/s, which keeps "
        f"{np.floor(rate * options.ms / 1e3):,.0f} busy, in {calls:,.0f} calls/s and {cpu:.0%} of one core."
    )


if __name__ == "__main__":
    main()
