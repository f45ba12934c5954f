"""How much of its time a trainer waits for batches when its step takes 25% longer than a batch takes to make.

python benchmarks/trainer_wait.py --data FOLDER

The step is a sleep, as the host sees an accelerator's work. A first process finds the time per batch with no step at
all, in its fastest stretch. A second one trains, and times every `next` after the first batch, those that end an
epoch included.
"""

import argparse
import concurrent.futures
import importlib
import multiprocessing
import sys
import tempfile
import time
from pathlib import Path

import feedline as ds
from feedline import vision

MEAN, STD = [123.675, 116.28, 103.53], [58.395, 57.12, 57.375]


def photos(options, folder):
    """The folder that `--data` names, or made-up photographs in `folder`."""
    sys.path.append(str(Path(__file__).parents[1] / "examples"))
    return options.data or importlib.import_module("made_up").write_photos(Path(folder), 1024)


def pipeline(data, batch_size=64, offload=False):
    chain = [vision.Decode(), vision.RandomResizedCrop(224), vision.RandomHorizontalFlip()]
    chain += [vision.Normalize(MEAN, STD), vision.HWC2CHW()]
    return ds.ImageFolderDataset(data, shuffle=True).map(chain, "image", offload=offload).batch(batch_size, True)


def train(loader, step, seconds):
    """The seconds spent waiting, the seconds in all, the steps and the epoch ends, from the first batch on."""
    loop = iter(loader)
    next(loop)
    began, waited, steps, ends = time.perf_counter(), 0.0, 0, 0
    while (took := time.perf_counter() - began) < seconds:
        time.sleep(step)
        asked = time.perf_counter()
        while next(loop, None) is None:
            loop, ends = iter(loader), ends + 1
        waited, steps = waited + time.perf_counter() - asked, steps + 1
    return waited, took, steps, ends


def run(options, step, stretches):
    source = pipeline(options.data)
    if options.served:
        source.serve("wait", 1)
        source = ds.connect("wait", 0)
    with source.to_device(options.device, options.framework) as loader:
        return [train(loader, step, seconds) for seconds in stretches]


def in_new_process(*arguments):
    with concurrent.futures.ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(run, *arguments).result()


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--data", type=Path, help="photographs in class folders; made-up ones if not given")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--framework", default="torch")
    parser.add_argument("--served", action="store_true", help="read through serve and connect, as one rank")
    parser.add_argument("--seconds", type=float, default=8)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory(prefix="feedline-bench-") as folder:
        options.data = photos(options, folder)
        batch = min(took / steps for _, took, steps, _ in in_new_process(options, 0, [2] * 5))
        print(f"A batch takes {1000 * batch:.1f} ms to make, so a step takes {1250 * batch:.1f} ms.", flush=True)
        results = in_new_process(options, 1.25 * batch, [options.seconds] * 2)
    for label, (waited, took, steps, ends) in zip(["From a cold start", "After that"], results):
        print(f"{label}: waited {waited / took:.2%} of {took:.1f} s ({steps} steps, {ends} epoch ends).")


if __name__ == "__main__":
    main()
