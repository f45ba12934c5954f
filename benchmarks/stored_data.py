"""Data as it is stored: a slow object store, a set of many shards, and a compressed corpus at two sizes.

python benchmarks/stored_data.py [latency] [shards] [memory] [packing]

The store is the tests' own, in another process of this machine, so it takes its share of the cores.
"""

import argparse
import io
import itertools
import multiprocessing
import os
import resource
import shutil
import statistics
import sys
import tarfile
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import psutil
import run
from jobs import corpus
from jobs.compressed import packed_documents

sys.path.append(str(Path(__file__).parents[1] / "tests"))
os.environ["AWS_EC2_METADATA_DISABLED"] = "true"

SPAWN = multiprocessing.get_context("spawn")
IMAGES, SHARDS = 4000, 16


def in_new_process(function, *arguments):
    with ProcessPoolExecutor(1, SPAWN) as process:
        return process.submit(function, *arguments).result()


def tar_of(members):
    with tarfile.open(fileobj=(file := io.BytesIO()), mode="w") as archive:
        for name, data in members:
            (member := tarfile.TarInfo(name)).size = len(data)
            archive.addfile(member, io.BytesIO(data))
    return file.getvalue()


def serve(latency, channel):
    """The same JPEG of about 50 kB, as an image folder and as tar shards."""
    from store_support import Store
    from support import encode, picture

    store, image = Store(), encode(picture(375, 500), quality=85)
    shard = tar_of(member for n in range(IMAGES // SHARDS) for member in [(f"{n}.jpg", image), (f"{n}.cls", b"1")])
    for number in range(IMAGES):
        store.put(f"images/{number % 10}/{number}.jpg", image)
    for number in range(SHARDS):
        store.put(f"shards/{number}.tar", shard)
    store.before_read = lambda handler: store.requests.clear() or time.sleep(latency)
    channel.send({name: store.uri("s3", name) for name in ("images", "shards")})
    channel.recv()


def rate_from(uri, is_tar, decodes, seconds):
    import feedline as ds
    from feedline import vision

    rows = ds.WebDataset(uri) if is_tar else ds.ImageFolderDataset(uri)
    if decodes:
        rows = rows.map([vision.Decode(), vision.RandomResizedCrop(224)], "jpg" if is_tar else "image")
    batches = iter(rows.repeat().batch(32))
    next(batches)
    for length in (4, seconds):  # the first stretch lets the workers start
        count, began = 0, time.perf_counter()
        while (took := time.perf_counter() - began) < length:
            count += len(next(batches)[0])
    return count / took


def latency(options, folder):
    mine, theirs = SPAWN.Pipe()
    SPAWN.Process(target=serve, args=(options.latency, theirs), daemon=True).start()
    uris, rates = mine.recv(), {case: [] for case in itertools.product(("images", "shards"), (False, True))}
    for _, (name, decodes) in itertools.product(range(options.rounds), rates):
        rates[name, decodes].append(in_new_process(rate_from, uris[name], name == "shards", decodes, options.seconds))
    mine.send("stop")
    for (name, decodes), found in rates.items():
        work = "decoded and cropped" if decodes else "as bytes"
        print(f"{name} at {options.latency * 1000:.0f} ms a request, {work}: {statistics.median(found):,.0f} rows/s")


def first_batch(folder, state):
    import feedline as ds

    began = time.perf_counter()
    with ds.WebDataset(folder / "*.tar").batch(256).create_tuple_iterator() as iterator:
        if state:
            iterator.load_state_dict(state)
        next(iterator)
        return time.perf_counter() - began, iterator.state_dict()


def shards(options, folder):
    (folder / "one").write_bytes(tar_of((f"{number}.cls", b"1") for number in range(100)))
    for number in range(10_000):
        os.link(folder / "one", folder / f"{number:05}.tar")
    cold, state = in_new_process(first_batch, folder, None)
    resumed = statistics.median(in_new_process(first_batch, folder, state)[0] for _ in range(options.rounds))
    print(f"10,000 shards: first batch after {cold:.1f} s, and after {resumed:.2f} s when resuming in a new process")


def peak_of_an_epoch(files):
    import feedline as ds

    ds.config.set_executor("inline")  # so that this process holds all
    began, batches = time.perf_counter(), iter(ds.JsonLinesDataset(files, as_python=True).batch(256))
    rows, first = len(next(batches)[0]), time.perf_counter() - began
    rows += sum(len(batch[0]) for batch in batches)
    return rows, first, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss >> 10


def memory(options, folder):
    content = in_new_process(packed_documents, 3000)
    for size in (2, 20):
        for number in range(16):
            (folder / f"{number}.jsonl.gz").write_bytes(content * size)
        rows, first, peak = in_new_process(peak_of_an_epoch, folder / "*.jsonl.gz")
        print(f"{rows:,} shuffled documents: first batch after {first:.1f} s, peak {peak} MiB")


def packing(options, folder):
    """The job `corpus` of run.py. The larger corpus has each file ten times."""
    in_new_process(corpus.write_corpus, folder, options.data)
    for times in (1, 10):
        for copy, file in itertools.product(range(times), folder.glob("*.jsonl.gz")):
            (folder / f"{times}").mkdir(exist_ok=True)
            os.link(file, folder / f"{times}" / f"{copy}-{file.name}")
        (job := SPAWN.Process(target=corpus.save_with_feedline, args=(folder, folder / f"{times}"))).start()
        tree, peak, began = psutil.Process(job.pid), 0, time.perf_counter()
        while job.is_alive():
            peak = max(peak, run.over_tree(tree, run.memory))
            job.join(0.25)
        assert job.exitcode == 0
        print(f"{times} times the corpus: {time.perf_counter() - began:.1f} s, peak {peak >> 20} MiB")
        shutil.rmtree(folder / "out")


def main():
    parts = {part.__name__: part for part in (latency, shards, memory, packing)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("parts", nargs="*", default=list(parts))
    parser.add_argument("--latency", type=float, default=0.03, help="seconds")
    parser.add_argument("--data", type=Path, default=corpus.default_data(), help="text files, for packing")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--seconds", type=float, default=4)
    options = parser.parse_args()
    for name in options.parts:
        with tempfile.TemporaryDirectory(prefix="feedline-bench-") as folder:
            os.environ["FEEDLINE_CACHE_DIR"] = f"{folder}/.cache"
            parts[name](options, Path(folder))


if __name__ == "__main__":
    main()
