"""The part of a benchmark that runs inside a loader's own environment. It needs only the standard library."""

import importlib
import os
import sys
import time
from pathlib import Path

CORES = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()


def loader(environment):
    """Mark a generator function that takes the work folder and yields each batch's number of rows, without end."""

    def mark(function):
        function.environment = environment
        return function

    return mark


def loaders(job):
    return {name: value for name, value in vars(job).items() if callable(value) and hasattr(value, "environment")}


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
