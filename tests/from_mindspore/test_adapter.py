"""Where the adapter differs from `feedline`. The expected values are MindSpore's, as in tests/peers."""

import copy
import inspect
import pickle
import random

import numpy as np
import pytest
from PIL import Image

import feedline
import feedline.mindspore as ds
from feedline.mindspore import text, transforms, vision

IMAGE = np.arange(8 * 6 * 3, dtype=np.uint8).reshape(8, 6, 3)


@pytest.fixture(autouse=True)
def inline():
    ds.config.set_executor("inline")


def numbers(count, **options):
    return ds.GeneratorDataset(range(count), "x", **(options or {"shuffle": False}))


def rows(dataset):
    return [row[0] for row in dataset.create_tuple_iterator(num_epochs=1, output_numpy=True)]


def values(dataset):
    return [value.tolist() for value in rows(dataset)]


def test_it_has_every_name_with_the_same_signature():
    pairs = [(feedline, ds), (feedline.vision, vision), (feedline.text, text), (feedline.transforms, transforms)]
    for plain, adapter in pairs:
        for name in set(plain.__all__) - {"WaitedDSCallback"}:
            ours, theirs = getattr(adapter, name), getattr(plain, name)
            if ours is not theirs and callable(theirs) and name not in ("Dataset", "deserialize"):
                assert issubclass(ours, theirs) and inspect.signature(ours) == inspect.signature(theirs), name


def test_whatever_is_made_from_its_datasets_is_its_own():
    def other():
        return numbers(4).rename("x", "y")

    made = [numbers(4).batch(2), numbers(4) + numbers(2), ds.zip((numbers(4), other())), numbers(4).split([2, 2])[0]]
    made += [ds.mix([numbers(2), numbers(2)]), copy.deepcopy(made[0]), pickle.loads(pickle.dumps(made[0]))]
    assert all(isinstance(one, ds.Dataset) for one in made) and isinstance(made[0], ds.BatchDataset)
    assert not isinstance(feedline.FakeImageDataset().batch(2), ds.Dataset)


def test_the_same_batches_plan_and_json_as_feedline(photos):
    def build(module):
        v = module.vision
        chain = [v.Decode(), v.RandomResizedCrop(8), v.RandAugment(), v.Normalize([1] * 3, [2] * 3), v.HWC2CHW()]
        return module.ImageFolderDataset(photos, sampler=module.RandomSampler(num_samples=4)).map(chain).batch(2)

    ours, plain = build(ds), build(feedline)
    np.testing.assert_array_equal(rows(ours), rows(plain))
    assert (ours.explain(), ours.to_json(), ours.num_classes()) == (plain.explain(), feedline.serialize(plain), 3)
    assert isinstance(ds.deserialize(ours.to_json()), ds.Dataset)
    assert not isinstance(feedline.deserialize(ours.to_json()), ds.Dataset)


def test_functions_get_python_objects_as_they_were():
    ds.config.set_executor("processes")

    def source():
        tokens = []
        for i in range(2):
            tokens[:] = [i, 5]
            yield {"n": i, "tokens": tokens, "word": "ab"}

    def step(row):
        row["tokens"].append(len(row["word"]))
        return {"tokens": row["tokens"], "is_int": type(row["n"]) is int}

    mapped = ds.GeneratorDataset(source, "x").map(step, python_multiprocessing=True)
    assert rows(mapped) == [{"tokens": [0, 5, 2], "is_int": True}, {"tokens": [1, 5, 2], "is_int": True}]
    assert rows(mapped.batch(2))[0]["tokens"].tolist() == [[0, 5, 2], [1, 5, 2]]
    assert values(numbers(2).map([lambda x: [int(x)], lambda items: items + [7]])) == [[0, 7], [1, 7]]


def test_many_bad_rows_are_skipped_until_a_limit_is_set():
    ds.config.set_error_samples_mode(ds.ErrorSamplesMode.SKIP)
    halved = numbers(200).map(lambda x: int(x) // (int(x) % 2))
    assert values(halved) == list(range(1, 200, 2))
    ds.config.set_error_samples_limit(0.1)
    with pytest.raises(RuntimeError, match="limit of 10%"):
        values(halved)


def test_sizes_steps_and_seeds():
    assert len(numbers(5).batch(2).repeat()) == 3
    assert values(numbers(3).filter(lambda x: True if x else None)) == [1, 2]
    (source := numbers(4)).set_init_step(2)
    assert values(mapped := source.map(abs)) == [2, 3] and mapped.get_init_step() == 2
    twice = values(numbers(9, shuffle=True).repeat(2))
    assert twice[:9] == values(numbers(9, shuffle=True)) != twice[9:]
    ds.config.set_seed(3)
    assert (random.random(), np.random.rand()) == (random.Random(3).random(), np.random.RandomState(3).rand())


def test_a_sampler_ends_at_its_length():
    class Endless(ds.Sampler):
        def __iter__(self):
            while True:
                yield 1

        def __len__(self):
            return 2

    assert values(numbers(3, sampler=Endless())) == [1, 1]


@pytest.mark.parametrize(
    ("chain", "is_array"),
    [
        ([vision.ToPIL(), vision.Resize(4)], False),
        ([vision.ToPIL(), vision.Rotate(9), vision.Resize(4)], True),
        ([Image.fromarray, vision.Resize(4)], True),
        ([Image.fromarray, vision.Grayscale(), vision.Resize(4)], False),
    ],
)
def test_what_follows_a_pil_image(chain, is_array):
    assert values(ds.NumpySlicesDataset([IMAGE]).map([*chain, lambda x: isinstance(x, np.ndarray)])) == [is_array]


def test_direct_calls_on_pil_images():
    assert isinstance(vision.Rotate(9)(Image.fromarray(IMAGE)), np.ndarray)
    (tensor,) = transforms.Compose([vision.ToTensor()])(Image.fromarray(IMAGE))
    assert tensor.shape == transforms.Compose([vision.ToTensor()])(IMAGE).shape == (3, 8, 6)


def test_tokens_and_offsets():
    def parts(tokenizer, line):
        return [part.tolist() for part in tokenizer(line)]

    assert parts(text.WhitespaceTokenizer(True), " ") == [[""], [0], [0]]
    basic = text.BasicTokenizer(True, with_offsets=True)
    assert parts(basic, "Café，北 Straße\x01a") == [
        ["cafe", ",", "北", "strasse", "a"],
        [0, 4, 5, 9, 17],
        [4, 5, 8, 16, 18],
    ]
    bert = text.BertTokenizer(text.Vocab.from_list(["cafe", "##s"]), lower_case=True, with_offsets=True)
    assert parts(bert, "Cafés z") == [["cafe", "##s", "[UNK]"], [0, 4, 6], [4, 5, 7]]
    assert values(ds.NumpySlicesDataset(["a", ""], shuffle=False).map(text.UnicodeCharTokenizer())) == [["a"], [""]]


@pytest.mark.parametrize(
    ("call", "error"),
    [
        (lambda: numbers(2).map([]), RuntimeError),
        (lambda: numbers(2).map(abs, ("x",)), TypeError),
        (lambda: numbers(2).map(abs, num_parallel_workers=10**6), ValueError),
        (lambda: numbers(2).batch(lambda: 2), ValueError),
        (lambda: numbers(2).batch(2, per_batch_map=lambda x: x, input_columns="x"), ValueError),
        (lambda: ds.GeneratorDataset(iter([1]), "x", num_shards=2, shard_id=0), ValueError),
        (lambda: ds.WeightedRandomSampler((1, 2)), TypeError),
        (lambda: vision.RandomPerspective(1), TypeError),
    ],
)
def test_bad_arguments(call, error):
    with pytest.raises(error):
        call()
