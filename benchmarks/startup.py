"""How soon a Python source in worker processes gives its first batch, beside DataLoader, and how soon a program ends.

Each figure is the median over new processes, which alternate. All of them have imported PyTorch, as a trainer has.
"""

import argparse
import statistics
import subprocess
import sys
import time

from harness import CORES
from jobs.python_source import Rows


def feedline_loader():
    import feedline as ds

    return lambda: ds.GeneratorDataset(Rows(), ["x", "y"], num_parallel_workers=CORES).batch(64)


def pytorch_loader():
    from torch.utils.data import DataLoader

    return lambda: DataLoader(Rows(), 64, shuffle=True, num_workers=CORES)


LOADERS = {"feedline": feedline_loader, "pytorch": pytorch_loader, "no loader": lambda: lambda: [None]}


def child(name):
    """The loop is left in the middle of the epoch, so the workers are busy when the program ends."""
    import torch  # noqa: F401

    began = time.perf_counter()
    make, times = LOADERS[name](), []
    for _ in range(2):
        times.append(time.perf_counter())
        next(loop := iter(make()))
        times.append(time.perf_counter())
    print(times[1] - began, times[1] - times[0], times[3] - times[2], time.time(), flush=True)
    return loop


def measure(name):
    """The output ends only once every worker has closed it too."""
    done = subprocess.run([sys.executable, __file__, "--child", name], capture_output=True, text=True, check=True)
    *firsts, left = map(float, done.stdout.split())
    return *firsts, time.time() - left


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--child", choices=LOADERS, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.child:
        kept = child(options.child)
    else:
        rounds = [{name: measure(name) for name in LOADERS} for _ in range(options.rounds)]
        print(
            "| loader | first batch with the import, ms | without it | of a second loader | exit |\n" + "|---" * 5 + "|"
        )
        for name in LOADERS:
            medians = [statistics.median(column) for column in zip(*(one[name] for one in rounds))]
            print(f"| {name} | " + " | ".join(f"{1e3 * median:.0f}" for median in medians) + " |")
