"""The part of a benchmark that runs inside a loader's own environment. It needs only the standard library."""

import importlib
import os
import sys
import time
from pathlib import Path

CORES = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()


def loader(environment):
    """Mark a generator function that takes the work folder and yields each batch's number of rows, without end.

    In a job with `RUNS_ONCE`, it yields twice: 0 when it is ready, and its number of rows when it has done the job.
    """

    def mark(function):
        function.environment = environment
        return function

    return mark


def loaders(job):
    return {name: value for name, value in vars(job).items() if callable(value) and hasattr(value, "environment")}


def start_ray(work, **options):
    """Ray for a peer. It listens on loopback alone and, with that file in the home folder, probes no metadata host."""
    (work / "ray_bootstrap_config.yaml").write_text("{}")
    os.environ.update(HOME=str(work), RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0", RAY_USAGE_STATS_ENABLED="0")
    os.environ.update(AWS_EC2_METADATA_DISABLED="true", NO_GCE_CHECK="true")
    import ray

    ray.init(address="local", include_dashboard=False, resources={"TPU": 0}, object_store_memory=2 << 30, **options)
    return ray


def main(job, name, work, warm_up, seconds, channel):
    """Tell the parent when the first batch comes, and when the timed stretch starts and ends."""
    report = os.fdopen(int(channel), "w", buffering=1)
    batches = getattr(importlib.import_module(f"jobs.{job}"), name)(Path(work))
    next(batches)
    print("first", file=report)
    for word, length in (("start", float(warm_up)), ("stop", float(seconds))):
        rows, began = 0, time.perf_counter()
        while (took := time.perf_counter() - began) < length:
            rows += next(batches)
        print(word, rows, took, file=report)
    sys.stdin.read()  # the parent measures the process tree before it goes
    batches.close()


if __name__ == "__main__":
    main(*sys.argv[1:])
