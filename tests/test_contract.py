"""Every op gives the same batches on every host, for any worker count, and after a resume."""

import numpy as np
import pytest
from support import MEAN, STD, check_contract, encode, numbers, picture, streamed

import feedline as ds
from feedline import vision
from feedline.ops.transform import REGISTRY

ROWS = 24


def _images():
    return [picture(20, 24, seed) for seed in range(ROWS)]


def _boxes():
    return [np.array([[2 + i % 3, 3, 10, 8, 1], [8, 6 + i % 2, 12, 9, 2]], np.float32) for i in range(ROWS)]


def _words(index):
    return ["the", "quick", "Brown", "fox", "café", "jumps", "42"][index % 3 :][:4]


# What a transform is fed, by its `sample` attribute: a list of values per column.
SAMPLES = {
    "encoded": lambda: [[np.frombuffer(encode(image), np.uint8) for image in _images()]],
    "image": lambda: [_images()],
    "rgba": lambda: [[np.dstack([image, image[..., :1]]) for image in _images()]],
    "chw": lambda: [[image.transpose(2, 0, 1).astype(np.float32) / 255 for image in _images()]],
    "boxes": lambda: [_images(), _boxes()],
    "batch": lambda: [[np.stack(_images()[i % 20 : i % 20 + 4]) for i in range(ROWS)], [np.eye(4, dtype="f4")] * ROWS],
    "label": lambda: [[np.array(i % 4, np.int32) for i in range(ROWS)]],
    "numbers": lambda: [[np.arange(i, i + 6, dtype=np.int32) % 5 for i in range(ROWS)]],
    "pair": lambda: [[np.arange(i % 5 + 2) for i in range(ROWS)], [np.arange(i % 3 + 4) for i in range(ROWS)]],
    "text": lambda: [[" ".join(_words(i)) for i in range(ROWS)]],
    "tokens": lambda: [[_words(i) for i in range(ROWS)]],
    "digits": lambda: [[[str(i), "7"] for i in range(ROWS)]],
}


@pytest.mark.parametrize("kind", REGISTRY, ids=lambda kind: kind.__name__)
def test_transform(kind):
    columns = dict(zip("ab", SAMPLES[kind.sample]()))
    arguments = kind.example() if callable(kind.example) else kind.example
    outputs = kind(**arguments)(*(np.asarray(column[0]) for column in columns.values()))
    names = [f"out{i}" for i in range(len(outputs) if isinstance(outputs, tuple) else 1)]

    def build():
        return ds.NumpySlicesDataset(columns, shuffle=False).map(kind(**arguments), list(columns), names)

    check_contract(build, varies=kind(**arguments).draws)


def noisy(x):
    return x + ds.rng().random()


def ragged():
    return numbers(30, shuffle=True).map(lambda x: np.arange(x % 7 + 1))


class Squares:
    def __len__(self):
        return 30

    def __getitem__(self, index):
        return index * index, f"row {index}", {"draw": ds.rng().random()}


PIPELINES = {
    "shuffle": lambda: numbers(50).shuffle(16).batch(4),
    "repeat": lambda: numbers(7, shuffle=True).batch(3).repeat(3),
    "skip_take": lambda: numbers(50, shuffle=True).skip(5).take(20).batch(6),
    "filter in workers": lambda: numbers(60).filter(lambda x: ds.rng().random() < 0.6, python_multiprocessing=True),
    "batched filter": lambda: numbers(60, shuffle=True).filter(lambda x: x % 3 > 0, batched=True).batch(4),
    "filter": lambda: numbers(60, shuffle=True).filter(lambda x: ds.rng().random() < 0.6).shuffle(8).batch(4),
    "stream": lambda: streamed(40).map(noisy).shuffle(10).batch(3).repeat(2),
    "stream_shard": lambda: streamed(41, num_shards=3, shard_id=2).map(noisy).batch(3),
    "processes": lambda: numbers(40).map(noisy, python_multiprocessing=True).batch(8),
    "indexed": lambda: ds.GeneratorDataset(Squares(), ["a", "b", "c"], num_parallel_workers=2).batch(4),
    "zip": lambda: ds.zip((numbers(20, shuffle=True), streamed(15).rename("x", "y"))).batch(4),
    "concat": lambda: (numbers(10, shuffle=True) + streamed(9).map(lambda x: x + 100)).shuffle(6).batch(4),
    "mix": lambda: ds.mix([numbers(30), streamed(30).map(lambda x: -x)], [2, 1]).batch(5),
    "split": lambda: numbers(40, shuffle=True).map(noisy).split([0.75, 0.25])[0].batch(4),
    "flat_map": lambda: numbers(8, shuffle=True).flat_map(lambda x: numbers(int(x) + 1)).map(noisy).batch(5),
    "padded": lambda: ragged().padded_batch(4, pad_info={}),
    "bucket": lambda: ragged().bucket_batch_by_length("x", [3, 6], [2, 3, 4]),
    "by_length": lambda: ragged().batch_by_length(14, "x", window=8),
    "computed": lambda: numbers(40, shuffle=True).batch(lambda info: info.get_batch_num() % 3 + 1),
    "per_batch": lambda: numbers(20, shuffle=True).batch(
        4, per_batch_map=lambda x, i: [v + i.get_batch_num() for v in x]
    ),
    "level": lambda: numbers(21, num_shards=2, shard_id=1).filter(lambda x: x % 3).level().mark_padding().batch(2),
    "weighted": lambda: numbers(9, sampler=ds.WeightedRandomSampler(range(9), 30)).map(noisy).batch(7),
    "fake": lambda: ds.FakeImageDataset(12, (8, 8, 3)).map(vision.RandomHorizontalFlip()).project("image").batch(5),
}


@pytest.mark.parametrize("name", PIPELINES)
def test_dataset_op(name):
    check_contract(PIPELINES[name], varies=True)


@pytest.mark.parametrize("name", ["indexed", "stream", "filter", "bucket", "mix"])
def test_a_killed_worker_and_resumes_at_several_points(name):
    ds.extend.check_contract(PIPELINES[name](), executors=["processes"])


@pytest.mark.parametrize("antialias", [False, True])
@pytest.mark.parametrize("training", [True, False])
def test_image_job(photos, training, antialias):
    def build():
        geometry = (
            [vision.RandomResizedCrop(32, antialias=antialias), vision.RandomHorizontalFlip()]
            if training
            else [vision.Resize(37, antialias=antialias), vision.CenterCrop(31)]
        )
        chain = [vision.Decode(), *geometry, vision.Normalize(MEAN, STD), vision.HWC2CHW()]
        return ds.ImageFolderDataset(photos, shuffle=training).map(chain, "image").batch(5)

    check_contract(build, varies=training)
