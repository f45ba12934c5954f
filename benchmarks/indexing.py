"""How indexing and reading scale with the data, and how soon a COCO file of train2017's size opens.

python benchmarks/indexing.py [scaling] [coco] [sharing] [--work FOLDER]

Every figure comes from a new process with an empty index cache. The inputs are made up, and kept under `--work`.
"""

import argparse
import json
import multiprocessing
import os
import random
import resource
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import psutil

import feedline as ds

MB = 1e6
IMAGE = b"P5 640 480 255 "  # only a header: nothing here decodes it
COCO_OBJECTS = 860_000


def write_lines(path, count, line, header=""):
    for part in range(4):
        with open(path / f"{part}.data", "w") as file:
            file.write(header)
            file.writelines(line(n) + "\n" for n in range(part, count, 4))


def write_folder(path, count):
    for n in range(count):
        (path / str(n % 10)).mkdir(exist_ok=True)
        (path / f"{n % 10}/{n}.jpg").write_bytes(IMAGE)


def write_voc(path, count):
    for name in ("Annotations", "JPEGImages", "ImageSets/Main"):
        (path / name).mkdir(parents=True)
    box = "<bndbox><xmin>1</xmin><ymin>2</ymin><xmax>30</xmax><ymax>40</ymax></bndbox>"
    for n in range(count):
        (path / f"JPEGImages/{n}.jpg").write_bytes(IMAGE)
        objects = f"<object><name>class{n % 20}</name>{box}</object>" * 3
        (path / f"Annotations/{n}.xml").write_text(f"<annotation>{objects}</annotation>")
    (path / "ImageSets/Main/train.txt").write_text("\n".join(map(str, range(count))))


def write_coco(path, count):
    """As in train2017: 7.3 objects to an image, and 520 bytes to an object, most of them a polygon."""
    rng, images = random.Random(0), count * 10 // 73
    (path / "a.jpg").write_bytes(IMAGE)
    polygons = [json.dumps([round(rng.uniform(0, 480), 2) for _ in range(2 * rng.randint(4, 45))]) for _ in range(999)]
    head = {
        "images": [{"id": n, "file_name": "a.jpg", "height": 480, "width": 640} for n in range(images)],
        "categories": [{"id": n, "name": str(n)} for n in range(80)],
    }
    with open(path / "coco.json", "w") as file:
        file.write(json.dumps(head)[:-1] + ', "annotations": [')
        for n in range(count):
            file.write(
                f'{"," * (n > 0)}{{"segmentation": [{polygons[n % 999]}], "area": 702.1057499999998, "iscrowd": 0, '
                f'"image_id": {n * 7919 % images}, "bbox": [473.07, 395.93, 38.65, 28.67], "category_id": {n % 80}, '
                f'"id": {n}}}'
            )
        file.write("]}")


def open_coco(path, **options):
    return ds.CocoDataset(path, path / "coco.json", **options)


WORDS = "lorem ipsum " * 8
# The smaller number of rows, the writer, and the dataset.
FORMATS = {
    "text": (
        300_000,
        lambda path, count: write_lines(path, count, lambda n: f"{n} {WORDS}"),
        lambda path: ds.TextFileDataset(path / "*"),
    ),
    "csv": (
        300_000,
        lambda path, count: write_lines(path, count, lambda n: f'{n},{n / 7},"{WORDS}"', "n,x,text\n"),
        lambda path: ds.CSVDataset(path / "*", column_defaults=[0, 0.0]),
    ),
    "jsonl": (
        300_000,
        lambda path, count: write_lines(path, count, lambda n: f'{{"n": {n}, "text": "{WORDS}"}}'),
        lambda path: ds.JsonLinesDataset(path / "*"),
    ),
    "folder": (10_000, write_folder, ds.ImageFolderDataset),
    "voc": (1_500, write_voc, lambda path: ds.VOCDataset(path, "Detection")),
    "coco": (20_000, write_coco, open_coco),
}


def inputs(work, name, count):
    path = work / f"{name}-{count}"
    if not path.exists():
        unfinished = Path(tempfile.mkdtemp(dir=work))
        FORMATS[name][1](unfinished, count)
        unfinished.rename(path)
    return path


def fresh(function, *arguments):
    with tempfile.TemporaryDirectory() as cache:
        os.environ["FEEDLINE_CACHE_DIR"] = cache
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            return pool.submit(function, *arguments).result()


def timed(function):
    began = time.perf_counter()
    function()
    return time.perf_counter() - began


def stored_bytes():
    return sum(path.stat().st_size for path in Path(os.environ["FEEDLINE_CACHE_DIR"]).rglob("*.npz"))


def index_and_read(name, path):
    """Seconds to index, the bytes of the stored index, and the most that a second of shuffled reading adds."""
    ds.config.set_executor("inline")
    dataset, process = FORMATS[name][2](path), psutil.Process()
    seconds = timed(dataset.get_dataset_size)
    before = most = process.memory_info().rss
    end = time.perf_counter() + 1
    for count, _ in enumerate(dataset.repeat()):
        if not count % 1000:
            most = max(most, process.memory_info().rss)
            if time.perf_counter() > end:
                break
    return seconds, stored_bytes(), most - before


def scaling(work):
    print(f"{'':8}{'rows':>11}{'indexing, s':>13}{'x':>6}{'stored index, MB':>18}{'reading adds, MB':>18}")
    for name, (count, *_) in FORMATS.items():
        first = None
        for rows in (count, 10 * count):
            seconds, stored, added = fresh(index_and_read, name, inputs(work, name, rows))
            first = first or seconds
            print(f"{name:8}{rows:11,}{seconds:13.3f}{seconds / first:6.1f}{stored / MB:18.1f}{added / MB:18.1f}")


def opening(path, options):
    if options is None:
        from pycocotools.coco import COCO

        times = [timed(lambda: COCO(path / "coco.json"))] * 2
    else:
        times = [timed(lambda: len(open_coco(path, **options))) for _ in range(2)]
    return *times, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024, stored_bytes()


def coco(work):
    path = inputs(work, "coco", COCO_OBJECTS)
    print(f"{COCO_OBJECTS:,} objects in {(path / 'coco.json').stat().st_size / MB:.0f} MB")
    for name, options in {"pycocotools": None, "boxes": {}, "masks": {"masks": True}}.items():
        first, again, peak, stored = fresh(opening, path, options)
        print(f"{name:12}{first:5.1f} s, again {again:4.1f} s, peak {peak / MB:,.0f} MB, index {stored / MB:.0f} MB")


def private_to_workers(path):
    ds.config.set_executor("ray")
    with open_coco(path, task="Stuff", num_parallel_workers=2).create_tuple_iterator() as rows:
        for _ in range(20_000):
            next(rows)
        workers = [child for child in psutil.Process().children(True) if child.name().startswith("ray::")]
        return stored_bytes(), max(sum(part.anonymous for part in worker.memory_maps()) for worker in workers)


def sharing(work):
    """A worker's own memory must not grow with the index."""
    for count in (200_000, COCO_OBJECTS):
        stored, private = fresh(private_to_workers, inputs(work, "coco", count))
        print(f"An index of {stored / MB:.0f} MB: a worker has {private / MB:.0f} MB of its own")


def main():
    checks = {"scaling": scaling, "coco": coco, "sharing": sharing}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("checks", nargs="*", metavar="CHECK", help=", ".join(checks))
    parser.add_argument("--work", type=Path, default=Path(tempfile.gettempdir()) / "feedline-indexing")
    options = parser.parse_args()
    if unknown := set(options.checks) - set(checks):
        parser.error(f"there is no check {unknown.pop()}")
    options.work.mkdir(parents=True, exist_ok=True)
    for name in options.checks or checks:
        checks[name](options.work)


if __name__ == "__main__":
    main()
