"""The path to an accelerator: GB/s against a bare pinned copy, and on CUDA the job "offload".

python benchmarks/gpu.py --data FOLDER

Other arguments go to run.py.
"""

import argparse
import itertools
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import torch
from harness import CORES

import feedline as ds

BATCH = 256


def per_second(batches, count, options):
    """The rate of what `count` counts in each batch, after a warm-up, up to the moment when the device is done."""
    for _ in range(2):
        total, began = 0, time.perf_counter()
        while time.perf_counter() - began < options.seconds:
            total += count(next(batches))
        torch.get_device_module(options.device).synchronize()
    rate = total / (time.perf_counter() - began)
    batches.close()
    return rate


def epochs(loader):
    return (images for _ in itertools.count() for images, *_ in loader)


def bare_copies(images, device):
    pinned = torch.from_numpy(images).pin_memory()
    target, stream = torch.empty_like(pinned, device=device), torch.accelerator.current_stream()
    while True:
        before = stream.record_event()
        yield target.copy_(pinned, non_blocking=True)
        before.synchronize()  # one copy stays queued, so that the link never rests


def measure(options):
    device = options.device
    images = np.random.default_rng(0).integers(0, 256, (8 * BATCH, 224, 224, 3), np.uint8)
    in_memory = ds.NumpySlicesDataset({"image": images}, shuffle=False).batch(BATCH).repeat()
    ours = per_second(epochs(in_memory.to_device(device)), torch.numel, options) / 1e9
    bare = per_second(bare_copies(images[:BATCH], device), torch.numel, options) / 1e9
    print(f"to_device {ours:.1f} GB/s, bare pinned copy {bare:.1f} GB/s: {ours / bare:.0%} (the aim is 95%)")
    if device.type == "cuda":
        job = [sys.executable, Path(__file__).with_name("run.py"), "offload", *options.rest]
        subprocess.run(job, check=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--push-seconds", dest="seconds", type=float, default=8)
    options, rest = parser.parse_known_args()
    options.rest = rest
    options.device = torch.accelerator.current_accelerator(check_available=True)
    if options.device is None:
        print(f"Nothing was measured: PyTorch {torch.__version__} finds no GPU or other accelerator.")
        return
    print(f"{torch.get_device_module(options.device).get_device_name()}, {CORES} cores, PyTorch {torch.__version__}")
    measure(options)


if __name__ == "__main__":
    main()
