"""What a release promises: its signatures, its seeded batches and its states.

`python tests/released_support.py NAME` records them in tests/data/released/NAME.json. Run that once, on the commit
that is released; tests/test_released.py then holds every later commit to the file. Pipelines may be added here, and
never changed.
"""

import enum
import inspect
import json
import runpy
import sys
from pathlib import Path

import numpy as np
from support import MEAN, STD, digest, digests, numbers, streamed

import feedline as ds
from feedline import text, transforms, vision

DATA = Path(__file__).parent / "data"
FOLDER = DATA / "released"
SEED = 7
TAKEN = 3  # batches before the state is saved


def noisy(x):
    return x + ds.rng().random()


def ragged(x):
    return np.arange(x % 7 + 1) + x


class Squares:
    def __len__(self):
        return 30

    def __getitem__(self, index):
        return index * index, f"row {index}", {"draw": ds.rng().random()}


class Backwards(ds.Sampler):
    def __iter__(self):
        return iter(range(self.dataset_size - 1, -1, -2))


def photos(**options):
    return ds.ImageFolderDataset(FOLDER / "photos", **options)


def image_job():
    chain = [vision.Decode(), vision.RandomResizedCrop(16), vision.RandomHorizontalFlip()]
    return photos().map([*chain, vision.Normalize(MEAN, STD), vision.HWC2CHW()], "image").batch(2)


def augmented():
    chain = [vision.Resize((20, 20)), vision.RandomColorAdjust(0.4, 0.4), vision.RandAugment(), noisy]
    rows = photos(decode=True, num_shards=2, shard_id=1).map(chain, "image").map(transforms.OneHot(3), "label")
    return rows.repeat(2).batch(2)


def cached():
    decoded = photos(sampler=ds.PKSampler(3, shuffle=True)).map(vision.Decode(), cache=ds.DatasetCache(4242))
    return decoded.map(vision.RandomCrop(8), "image").batch(2)


def words():
    vocab = text.Vocab.from_list(["<unk>", "row", "of", "file", *map(str, range(12))])
    chain = [text.WhitespaceTokenizer(), text.Lookup(vocab, "<unk>")]
    return ds.TextFileDataset(FOLDER / "lines-*.txt").map(chain).pack(7).batch(2)


def sharded_concat():
    joined = numbers(17, shuffle=True) + streamed(9).map(lambda x: x + 100)
    joined.use_sampler(ds.DistributedSampler(2, 1, shuffle=False))
    return joined.batch(2)


def resampled_files():
    rows = ds.TextFileDataset(FOLDER / "lines-*.txt", shuffle=ds.Shuffle.INFILE, num_shards=2, shard_id=0)
    rows.add_sampler(ds.RandomSampler(num_samples=12))
    return rows.batch(2)


PIPELINES = {
    "image_job": image_job,
    "augmented": augmented,
    "cached": cached,
    "words": words,
    "sharded_concat": sharded_concat,
    "resampled_files": resampled_files,
    "lines_in_order": lambda: ds.TextFileDataset(FOLDER / "lines-*.txt", shuffle=False, num_shards=4, shard_id=3),
    "tfrecord_by_file": lambda: ds.TFRecordDataset(DATA / "tfrecord/part-*", num_shards=2, shard_id=0).repeat(2),
    "mindrecord": lambda: ds.MindDataset(DATA / "mindrecord/three.mindrecord0", num_shards=2, shard_id=1),
    "windows": lambda: numbers(50, shuffle=True).skip(3).take(40).shuffle(16).map(noisy).batch(4),
    "filter": lambda: numbers(60, shuffle=True).filter(lambda x: ds.rng().random() < 0.6).shuffle(8).batch(4),
    "stream": lambda: streamed(41, shuffle=True, num_shards=3, shard_id=2).map(noisy).batch(3).repeat(2),
    "indexed": lambda: ds.GeneratorDataset(Squares(), ["a", "b", "c"], num_parallel_workers=2).batch(4),
    "own_sampler": lambda: numbers(30, sampler=Backwards()).map(noisy).batch(2),
    "batch_sampler": lambda: ds.GeneratorDataset(Squares(), list("abc"), batch_sampler=[[i, 9] for i in range(6)]),
    "zip": lambda: ds.zip((numbers(20, shuffle=True), streamed(19).rename("x", "y").map(noisy))).batch(4),
    "mix": lambda: ds.mix([numbers(30, shuffle=True), streamed(30).map(lambda x: -x)], [2, 1]).batch(5),
    "mix_all": lambda: ds.mix([numbers(14).filter(lambda x: x % 3), numbers(9, shuffle=True)]).batch(3),
    "split": lambda: numbers(40, shuffle=True).map(noisy).split([0.75, 0.25])[0].batch(4),
    "flat_map": lambda: (
        numbers(8, shuffle=True).flat_map(lambda x: streamed(int(x) + 1).shuffle(4).map(noisy)).map(noisy).batch(5)
    ),
    "buckets": lambda: numbers(30, shuffle=True).map(ragged).bucket_batch_by_length("x", [3, 6], [2, 3, 4]),
    "computed": lambda: numbers(40, shuffle=True).batch(lambda info: info.get_batch_num() % 3 + 1),
    "per_batch": lambda: numbers(20, shuffle=True).batch(3, per_batch_map=lambda x, info: [noisy(v) for v in x]),
    "level": lambda: numbers(41, num_shards=2, shard_id=1).filter(lambda x: x % 3).level().mark_padding().batch(2),
    "weighted": lambda: numbers(9, sampler=ds.WeightedRandomSampler(range(9), 30)).map(noisy).batch(7),
    "callbacks": lambda: numbers(20).map(noisy, callbacks=ds.DSCallback()).sync_wait("go", 99).map(noisy).batch(3),
}


def seeded(name):
    ds.config.set_seed(SEED)
    return PIPELINES[name]()


def loops():
    """The first rows of each loop, for the ways of looping that differ in how they count epochs."""
    found = {}
    for name, wrap in {
        "for": lambda dataset: dataset,
        "iterator": lambda dataset: dataset.create_tuple_iterator(),
        "to_device": lambda dataset: dataset.to_device("cpu", "numpy"),
    }.items():
        source = wrap(seeded("windows"))
        found[name] = [[digest(row) for _, row in zip(range(steps), source)] for steps in (1, 99, 2, 10, 99)]
    return found


def signatures():
    """The parameters of everything on the reference page, and the members of its enums."""
    script, found = runpy.run_path(str(Path(__file__).parents[1] / "docs" / "make_reference.py")), {}
    for title, entries in script["sections"]():
        for entry in entries:
            name = ".".join(filter(None, [title, entry.owner and entry.owner.__name__, entry.name]))
            found[name] = entry.value, script["_call"](entry)
    return found


def parameters(value):
    def shown(default):
        if default is inspect.Parameter.empty:
            return "required"
        return getattr(default, "__name__", None) or repr(default)

    given = inspect.signature(value).parameters.values()
    return [[one.name, one.kind.name, shown(one.default)] for one in given if one.name != "self"]


def surface(value, call):
    if isinstance(value, enum.EnumMeta):
        return {"members": {name: member.value for name, member in value.__members__.items()}}
    return {"parameters": parameters(value)} if "(" in call else {"fields": call.partition(": ")[2]}


def record():
    pipelines = {}
    for name in PIPELINES:
        dataset = seeded(name)
        epochs = [digests(dataset), digests(dataset)]
        with seeded(name).create_tuple_iterator() as iterator:
            digests(iterator)
            assert digests(next(iterator) for _ in range(TAKEN)) == epochs[1][:TAKEN] != epochs[1]
            pipelines[name] = {"epochs": epochs, "state": iterator.state_dict()}
    names = {name: surface(*found) for name, found in signatures().items()}
    return {"pipelines": pipelines, "loops": loops(), "names": names}


if __name__ == "__main__":
    ds.config.set_executor("inline")
    parts = [
        f'"{part}": {{\n' + ",\n".join(f" {json.dumps(key)}: {json.dumps(one)}" for key, one in items.items()) + "\n}"
        for part, items in record().items()
    ]
    (FOLDER / f"{sys.argv[1]}.json").write_text("{\n" + ",\n".join(parts) + "\n}\n")
