"""What must not grow: the time to resume, and the memory of the process tree."""

import argparse
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import psutil
from jobs.images import link_photos
from run import memory, over_tree

import feedline as ds
from feedline import vision


def tree_mib():
    return over_tree(psutil.Process(), memory) >> 20


def image_job(folder):
    chain = [vision.Decode(), vision.RandomResizedCrop(224), vision.Normalize([120], [60]), vision.HWC2CHW()]
    return ds.ImageFolderDataset(folder).map(chain)


def first_batch_of_a_small_pipeline():
    began = time.perf_counter()
    code = "import feedline as ds; next(iter(ds.NumpySlicesDataset([1, 2]).map(abs).batch(2))); print(flush=True)"
    with subprocess.Popen([sys.executable, "-c", code], stdout=subprocess.PIPE) as child:
        child.stdout.readline()
        print(f"First batch of a small pipeline: {time.perf_counter() - began:.2f} s after starting Python.")


def resuming():
    dataset = ds.NumpySlicesDataset(np.arange(10_000_000)).shuffle(1000).batch(10)
    for row in (10, 9_000_000):
        dataset.set_init_step(row // 10)
        state, times = dataset.create_tuple_iterator().state_dict(), []
        for _ in range(9):
            began = time.perf_counter()
            with dataset.create_tuple_iterator() as iterator:
                iterator.load_state_dict(state)
                next(iterator)
                times.append(time.perf_counter() - began)
        print(f"Resuming at row {row:,} of 10 million: {1e3 * np.median(times):.1f} ms to the first batch.")


def memory_over_time(work, data):
    ds.config.set_executor("processes")
    for rows in (640, 640, 6400):
        if not (work / str(rows)).exists():
            link_photos(work / str(rows), data, rows)
        peak = max(tree_mib() for step, _ in enumerate(image_job(work / str(rows)).batch(64)) if step % 9 == 0)
        print(f"An epoch of {rows:,} images: {peak} MiB.")
    with image_job(work / "6400").batch(64).create_tuple_iterator() as iterator:
        next(iterator)
        print("A sleeping consumer, every 2 s:", [time.sleep(2) or tree_mib() for _ in range(4)], "MiB.")
    with image_job(work / "640").take(8).batch(4).create_tuple_iterator() as iterator:
        sizes = [tree_mib() for epoch in range(1, 1001) if list(iterator) and epoch % 250 == 0]
        print("Short epochs, every 250:", sizes, "MiB.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="photographs in class folders")
    first_batch_of_a_small_pipeline()
    resuming()
    with tempfile.TemporaryDirectory() as folder:
        memory_over_time(Path(folder), parser.parse_args().data.resolve())
