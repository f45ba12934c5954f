"""The image job on the default executor, with its rate, a contact sheet of one batch, and a profile."""

import argparse
import sys
import time
from pathlib import Path

from made_up import write_photos

import feedline as ds
from feedline import vision

MEAN, STD = [123.675, 116.28, 103.53], [58.395, 57.12, 57.375]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, help="photographs in class folders; made-up ones if not given")
    parser.add_argument("--out", type=Path, default=Path("out"))
    parser.add_argument("--batches", type=int, default=150)
    options = parser.parse_args()
    options.out.mkdir(parents=True, exist_ok=True)
    root = options.data or write_photos(options.out / "photos")

    ds.config.set_monitor_sampling_interval(250)
    chain = [vision.Decode(), vision.RandomResizedCrop(224), vision.RandomHorizontalFlip()]
    chain += [vision.Normalize(MEAN, STD), vision.HWC2CHW()]
    train = ds.ImageFolderDataset(root, shuffle=True).map(chain, "image").repeat().batch(64).take(options.batches + 1)
    print(train.explain(), end="\n\n")

    batches = iter(train)
    next(batches)
    with ds.profile() as profile:
        began = time.perf_counter()
        for done, _ in enumerate(batches, 1):
            rate = 64 * done / (time.perf_counter() - began)
            if sys.stdout.isatty() or done == options.batches:
                bar = "#" * (30 * done // options.batches)
                print(f"\r[{bar:<30}] {done}/{options.batches} batches, {rate:,.0f} images/s ", end="", flush=True)

    train.preview(options.out / "batch.png", count=64)
    print(f"\nContact sheet: {options.out / 'batch.png'}\n\n{profile}\n")
    print(f"Report: {profile.save(options.out / 'profile')}")


if __name__ == "__main__":
    try:
        main()
    except (ValueError, ds.OpError) as error:
        sys.exit(str(error))
