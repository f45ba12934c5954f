"""The path to an accelerator: GB/s against a bare pinned copy, and images/s against DataLoader with `pin_memory`.

python benchmarks/gpu.py --data FOLDER
"""

import argparse
import importlib.util
import itertools
import tempfile
import time
from pathlib import Path

import numpy as np
import torch
from harness import CORES
from trainer_wait import MEAN, STD, photos, pipeline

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
    batches.close()  # not timed: DataLoader waits here for its workers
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


def data_loader(data, device):
    """torchvision's decoder and uint8 transforms in the workers, and normalising on the device, as with offload."""
    from torchvision import datasets, io
    from torchvision.transforms import v2

    transform = v2.Compose([v2.RandomResizedCrop(224), v2.RandomHorizontalFlip()])
    folder = datasets.ImageFolder(data, transform, loader=lambda path: io.decode_image(path, mode="RGB"))
    sampler = torch.utils.data.RandomSampler(folder, num_samples=1000 * BATCH)  # so that no epoch ends
    loader = torch.utils.data.DataLoader(folder, BATCH, sampler=sampler, num_workers=CORES, pin_memory=True)
    mean, std = (torch.tensor(values, device=device)[:, None, None] for values in (MEAN, STD))
    return ((images.to(device, non_blocking=True) - mean) / std for images in epochs(loader))


def measure(options):
    device = options.device
    images = np.random.default_rng(0).integers(0, 256, (8 * BATCH, 224, 224, 3), np.uint8)
    in_memory = ds.NumpySlicesDataset({"image": images}, shuffle=False).batch(BATCH).repeat()
    ours = per_second(epochs(in_memory.to_device(device)), torch.numel, options) / 1e9
    bare = per_second(bare_copies(images[:BATCH], device), torch.numel, options) / 1e9
    print(f"to_device {ours:.1f} GB/s, bare pinned copy {bare:.1f} GB/s: {ours / bare:.0%} (the aim is 90%)")
    for offload in (False, True):
        rate = per_second(epochs(pipeline(options.data, BATCH, offload).to_device(device)), len, options)
        print(f"feedline, offload={offload}: {rate:.0f} images/s")
    if importlib.util.find_spec("torchvision") is None:
        raise SystemExit("DataLoader was not measured: install torchvision.")
    print(f"DataLoader, pin_memory=True: {per_second(data_loader(options.data, device), len, options):.0f} images/s")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--data", type=Path, help="photographs in class folders; made-up ones if not given")
    parser.add_argument("--seconds", type=float, default=8)
    options = parser.parse_args()
    options.device = torch.accelerator.current_accelerator(check_available=True)
    if options.device is None:
        print(f"Nothing was measured: PyTorch {torch.__version__} finds no GPU or other accelerator.")
        return
    print(f"{torch.get_device_module(options.device).get_device_name()}, {CORES} cores, PyTorch {torch.__version__}")
    with tempfile.TemporaryDirectory(prefix="feedline-bench-") as folder:
        options.data = photos(options, folder)
        measure(options)


if __name__ == "__main__":
    main()
