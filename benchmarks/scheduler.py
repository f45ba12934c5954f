"""How many tickets a second one scheduler sustains, and how many cores of the image job it feeds.

The replicas are SIMULATED. A simulated replica answers after the time that its images would take. Each task still
makes a real Ray call, to an actor that returns at once, so the scheduler pays what a call costs it. No pixels move.
"""

import argparse
import heapq
import itertools
import pickle
import tempfile
import threading
import time
from pathlib import Path

import numpy as np

import feedline as ds
from feedline import vision
from feedline.actors.counting import PlanRouting
from feedline.actors.executors.base import DEPTH
from feedline.actors.executors.ray import cluster
from feedline.actors.job import Report, Stored
from feedline.actors.scheduler.run import Run
from feedline.common import settings
from feedline.ops.positions import ENDLESS, Lap

IMAGE_BYTES = 224 * 224 * 3


class SimulatedExecutor:
    def __init__(self, listener, replicas, row_seconds, actor):
        self.listener, self.replicas, self.row_seconds, self.actor = listener, replicas, row_seconds, actor
        self.free_at = [0.0] * replicas
        self.load = self.tasks = 0
        self.due, self.order, self.lock, self.open = [], itertools.count(), threading.Lock(), True
        threading.Thread(target=self.clock, daemon=True).start()

    @property
    def task_seconds(self):
        from feedline.actors.executors.ray.executor import RayExecutor  # once the private Ray has imported Ray

        return RayExecutor.task_seconds.fget(self)

    def has_room(self):
        return self.load < DEPTH * self.replicas

    def submit(self, task):
        self.load += 1
        end = max(time.monotonic(), self.free_at[0]) + task.rows * self.row_seconds
        heapq.heapreplace(self.free_at, end)
        _, report = self.actor.run.remote(pickle.dumps(task.job))
        report.future().add_done_callback(lambda future: self.answered(end, task, future))

    def answered(self, end, *result):
        with self.lock:
            heapq.heappush(self.due, (end, next(self.order), result))

    def clock(self):
        while self.open:
            with self.lock:
                while self.due and self.due[0][0] <= time.monotonic():
                    self.listener.post(self.done, *heapq.heappop(self.due)[2])
            time.sleep(0.002)

    def done(self, task, future):
        self.load -= 1
        self.tasks += 1
        report = future.result()
        report.rows, report.nbytes, report.seconds = task.rows, task.rows * IMAGE_BYTES, task.rows * self.row_seconds
        self.listener.finished(task, Stored(), report)

    def tick(self):
        pass

    def close(self):
        self.open = False


class Echo:
    def run(self, packed):
        return None, Report(0, 0, 0.0)


def measure(dataset, actor, replicas, row_seconds, seconds, ticket_rows=ENDLESS):
    """Images and calls per second, and the scheduler process's share of one core."""
    made = []

    def executors(listener):
        made.append(SimulatedExecutor(listener, replicas, row_seconds, actor))
        return lambda stage: made[0]

    plan = dataset._plan(executor="ray")
    run = Run(plan, PlanRouting(plan), Lap(0), 0, 10**6, ticket_rows=ticket_rows, executors=executors)
    for length in (seconds, seconds):
        batches, tasks, began, cpu = 0, made[0].tasks, time.monotonic(), time.process_time()
        while (took := time.monotonic() - began) < length:
            ticket = run.take()
            run.commit(ticket.lap.epoch, ticket.start)
            batches += ticket.count
    run.close()
    return 64 * batches / took, (made[0].tasks - tasks) / took, (time.process_time() - cpu) / took


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--cores", type=int, default=1000)
    parser.add_argument("--ms", type=float, default=1.0, help="of one core for one image")
    parser.add_argument("--seconds", type=float, default=20)
    options = parser.parse_args()
    cluster.start(settings.current)
    import ray

    Echo.run = ray.method(num_returns=2)(Echo.run)
    actor = ray.remote(num_cpus=0)(Echo).remote()
    with tempfile.TemporaryDirectory() as folder:
        (Path(folder) / "class").mkdir()
        (Path(folder) / "class" / "never-read.jpg").touch()
        source = ds.ImageFolderDataset(folder, sampler=ds.RandomSampler(True, 1_281_167))
        dataset = source.map([vision.Decode(), vision.RandomResizedCrop(224)]).batch(64)
        _, ceiling, _ = measure(dataset, actor, 32, 0.0, options.seconds / 4, ticket_rows=1)
        rate, calls, cpu = measure(dataset, actor, options.cores, options.ms / 1e3, options.seconds)
    print(f"With replicas that answer at once: {ceiling:,.0f} tickets/s.")
    print(
        f"With {options.cores:,} simulated cores at {options.ms} ms an image: {rate:,.0f} images/s, which keeps "
        f"{np.floor(rate * options.ms / 1e3):,.0f} busy, in {calls:,.0f} calls/s and {cpu:.0%} of one core."
    )


if __name__ == "__main__":
    main()
