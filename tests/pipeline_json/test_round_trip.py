"""Every source, op, sampler and transform gives the same rows after a trip through JSON."""

import json
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays
from PIL import Image
from pipeline_json.inputs import DATA, mapped, reloaded, two_epochs
from support import digest, digests, encode, firsts, numbers, picture, rows
from test_contract import SAMPLES

import feedline as ds
from feedline import audio, extend, transforms, vision
from feedline.api.pipeline import RECORDED
from feedline.api.pipeline_json.reading import Builder
from feedline.api.pipeline_json.writing import Writer, op_type
from feedline.ops.ordering.samplers import BaseSampler
from feedline.ops.transform import REGISTRY


class Doubles(extend.Source):
    count: int

    def columns(self):
        return ["x"]

    def __len__(self):
        return self.count

    def read(self, index, resource):
        return 2 * index


def check_round_trip(dataset, functions=()):
    loaded = reloaded(dataset, functions=functions)
    assert ds.serialize(loaded) == ds.serialize(dataset)
    assert ds.compare(loaded, dataset)
    expected = two_epochs(dataset)
    assert expected[0] and two_epochs(loaded) == expected
    with dataset.create_dict_iterator(output_numpy=True) as old, loaded.create_dict_iterator(output_numpy=True) as new:
        next(old)
        new.load_state_dict(old.state_dict())
        assert digests(new) == digests(old)


@pytest.mark.parametrize("kind", REGISTRY, ids=lambda kind: kind.__name__)
def test_transform(kind):
    arguments = kind.example() if callable(kind.example) else kind.example
    outputs = kind(**arguments)(*(np.asarray(column[0]) for column in SAMPLES[kind.sample]()))
    names = [f"out{i}" for i in range(len(outputs) if isinstance(outputs, tuple) else 1)]
    functions = list(arguments.values()) if kind(**arguments).user_code else []
    check_round_trip(mapped(kind.sample, kind(**arguments), names), functions)


def schema():
    made = ds.Schema()
    made.add_column("id", np.int64, [1])
    made.add_column("box", "float32")
    return made


def count_up():
    return iter(range(9))


def odd(x):
    return bool(x % 2)


def ramp(x):
    return np.arange(x % 5 + 1)


def twice(x):
    return numbers(2).map(lambda y: y + x)


def backwards(xs, info):
    return xs[::-1]


def growing(info):
    return info.get_batch_num() + 1


class Evens(ds.Sampler):
    def __iter__(self):
        return iter(range(0, self.dataset_size, 2))


EVENS = Evens()
FUNCTIONS = [count_up, odd, ramp, twice, backwards, growing, EVENS]


def using(dataset, method, *samplers):
    for sampler in samplers:
        getattr(dataset, method)(sampler)
    return dataset


def chained(parent, child):
    parent.add_child(child)
    return parent


PIPELINES = {
    "folder": lambda: ds.ImageFolderDataset(Path("photos"), 5, class_indexing={"class1": 4, "$a": 1}, decode=True),
    "coco": lambda: ds.CocoDataset("coco/images", "coco/coco.json", decode=True),
    "voc": lambda: ds.VOCDataset("voc", decode=True),
    "manifest": lambda: ds.ManifestDataset("manifest/data.manifest"),
    "mnist": lambda: ds.MnistDataset("mnist", "train", num_shards=2, shard_id=1),
    "fashion": lambda: ds.FashionMnistDataset("mnist", "train"),
    "celeba": lambda: ds.CelebADataset("celeba", usage="train"),
    "cityscapes": lambda: ds.CityscapesDataset("city", decode=True),
    "clue": lambda: ds.CLUEDataset("clue.json", "WSC"),
    "per_file": lambda: audio.AudioDataset("photos", extensions=[".jpg"], with_path=True),
    "image_table": lambda: ds.ImageTableDataset(
        [(path, path.parent.name) for path in sorted(Path("photos").glob("*/*"))], decode=True
    ),
    "cifar10": lambda: ds.Cifar10Dataset("cifar10"),
    "cifar100": lambda: ds.Cifar100Dataset("cifar100"),
    "cached": lambda: ds.ImageFolderDataset("photos", cache=ds.DatasetCache(3, 10, spilling=True)),
    "csv": lambda: ds.CSVDataset("table.csv", column_defaults=[1.0, ""], shuffle=ds.Shuffle.FILES),
    "text": lambda: ds.TextFileDataset(["table.csv", "lines.jsonl"]),
    "json_lines": lambda: ds.JsonLinesDataset("lines.jsonl"),
    "mind": lambda: ds.MindDataset("scalars-only.mindrecord"),
    "tfrecord": lambda: ds.TFRecordDataset("plain.tfrecord", schema(), defaults={"id": np.array([4])}),
    "parquet": lambda: ds.ParquetDataset("table.parquet", "a"),
    "arrow": lambda: ds.ArrowDataset("table.arrow"),
    "web": lambda: ds.WebDataset("shard.tar"),
    "generator": lambda: ds.GeneratorDataset(count_up, "x", [np.int64]),
    "custom": lambda: extend.CustomDataset(Doubles(6), num_samples=4),
    "listed": lambda: ds.GeneratorDataset([(1, "a"), (2, "b")], ["x", "y"]),
    "slices": lambda: ds.NumpySlicesDataset((np.arange(200.0).reshape(100, 2), [b"a\0"] * 100, range(100))),
    "columns": lambda: ds.NumpySlicesDataset({"z": [1, 2], "a": [3, 4]}),
    "padded": lambda: numbers(3) + ds.PaddedDataset([{"x": np.int64(-1)}]),
    "random": lambda: ds.RandomDataset(5, schema()),
    "fake": lambda: ds.FakeImageDataset(6, (4, 4, 3)).project("label").rename("label", "y").skip(1).take(4),
    "batch": lambda: numbers(20).shuffle(5).batch(3, True).repeat(2),
    "per_batch": lambda: numbers(9).batch(growing, per_batch_map=backwards).batch(1),
    "filter": lambda: numbers(21, num_shards=2, shard_id=1).filter(odd).level().mark_padding(),
    "flat_map": lambda: numbers(4).flat_map(twice),
    "padded_batch": lambda: numbers(9).map(ramp).padded_batch(2, pad_info={"x": ([6], -1)}),
    "bucket": lambda: numbers(9).map(ramp).bucket_batch_by_length("x", [3], [2, 3]),
    "by_length": lambda: numbers(9).map(ramp).batch_by_length(8, "x"),
    "pack": lambda: numbers(9).map(ramp).pack(4, pad_value={"x": -1}),
    "nested": lambda: numbers(9).map(transforms.Compose([ramp, transforms.RandomApply([transforms.Fill(1)])])),
    "sync_wait": lambda: numbers(4).sync_wait("go", 100),
    "zip": lambda: ds.zip((numbers(5), numbers(4).rename("x", "y"))).zip(numbers(6).rename("x", "z")),
    "mix": lambda: ds.mix([numbers(9), numbers(5).repeat()], [2, 1]),
    "dealt": lambda: using(numbers(4) + numbers(3), "use_sampler", ds.DistributedSampler(2, 1, False)) + numbers(2),
    "split": lambda: using(numbers(20, shuffle=True).split([0.5, 0.5])[1], "add_sampler", ds.DistributedSampler(2, 0)),
    "sampler": lambda: numbers(20, sampler=chained(ds.SequentialSampler(1, 5), ds.RandomSampler(True, 30))),
    "own_sampler": lambda: numbers(20, sampler=chained(ds.SubsetRandomSampler([1, 5, 7]), EVENS)),
    "weighted": lambda: using(numbers(9), "use_sampler", ds.WeightedRandomSampler(range(9), 4, False)),
    "added": lambda: using(numbers(20, shuffle=True), "add_sampler", EVENS, ds.SubsetSampler([3, 1])),
    "classes": lambda: ds.ImageFolderDataset("photos", sampler=ds.PKSampler(1, shuffle=True)),
    "files_added": lambda: using(
        ds.TextFileDataset("table.csv", shuffle=False, num_shards=2, shard_id=1), "add_sampler", ds.RandomSampler()
    ),
}


@pytest.mark.parametrize("name", PIPELINES)
def test_pipeline(name, inputs):
    check_round_trip(PIPELINES[name](), FUNCTIONS)


def test_the_pipelines_above_cover_every_source_op_and_sampler(inputs):
    text = "".join(build().to_json() for build in PIPELINES.values())
    unnamed = (ds.Dataset, ds.BatchDataset, ds.RepeatDataset, ds.Sampler, ds.IterSampler)  # calls, or the user's code
    classes = [kind for kind in vars(ds).values() if isinstance(kind, type) and kind not in unnamed]
    public = [kind.__name__ for kind in classes if issubclass(kind, ds.Dataset | BaseSampler)]
    assert [name for name in (*public, *RECORDED) if f'"{op_type(name)}"' not in text] == []


def test_a_split_keeps_its_rows_and_random_data_its_values_under_another_seed():
    part, made = numbers(40).split([30, 10])[1], ds.RandomDataset(shuffle=False).take(2)
    expected, saved = (firsts(part), digests(rows(made))), (ds.serialize(part), ds.serialize(made))
    ds.config.set_seed(2)
    assert firsts(numbers(40).split([30, 10])[1]) != expected[0]
    assert (firsts(ds.deserialize(saved[0])), digests(rows(ds.deserialize(saved[1])))) == expected
    assert ds.config.get_seed() == 2


@pytest.mark.parametrize("upright", [False, True])
def test_decoding_keeps_its_orientation_setting(tmp_path, upright):
    exif = Image.Exif()
    exif[0x0112] = 6
    (tmp_path / "a").mkdir()
    (tmp_path / "a" / "turned.jpg").write_bytes(encode(picture(8, 16), exif=exif))
    ds.config.set_exif_orientation(upright)
    files = ds.ImageFolderDataset(tmp_path)
    decoders = [vision.Decode(), transforms.Compose([vision.Decode()]), vision.RandomCropDecodeResize(8)]
    pipelines = [ds.ImageFolderDataset(tmp_path, decode=True), *map(files.map, decoders)]
    expected = list(map(two_epochs, pipelines))
    ds.config.set_exif_orientation(not upright)
    assert [two_epochs(reloaded(one)) for one in pipelines] == expected
    assert reloaded(pipelines[0]).output_shapes()[0] == ([16, 8, 3] if upright else [8, 16, 3])
    assert ds.config.get_exif_orientation() != upright


def test_a_list_that_grows_after_the_call_does_not_change_the_file():
    operations = [transforms.Fill(1)]
    dataset = numbers(2).map(operations)
    operations.append(transforms.Fill(2))
    assert firsts(reloaded(dataset)) == [1, 1]


_KEYS = st.sampled_from(["a", "$tuple", "$python", "sampler_name", "tensor_op_name", 1, (1, 2), None])
_DTYPES = st.sampled_from(["?", "u1", "i8", "u8", "f2", "f4", "f8", "c8", "U3", "S3"])
_LEAVES = st.one_of(
    *(st.none(), st.booleans(), st.integers(), st.floats(), st.text(), st.binary(), st.slices(9), st.just(...)),
    st.sampled_from([*vision.Inter, *ds.Shuffle, np.float32, int, np.dtype("int8"), np.float64(2), range(1, 9, 2)]),
    arrays.arrays(_DTYPES, arrays.array_shapes(min_dims=0, min_side=0, max_side=9)),
)


def _spelt(value):
    if isinstance(value, np.ndarray):
        return value.dtype.kind, value.dtype.kind in "US" or value.itemsize, value.shape, repr(value.tolist())
    if isinstance(value, list | tuple | dict):
        return type(value), [_spelt(item) for item in (value.items() if isinstance(value, dict) else value)]
    return type(value), digest(value)


@given(st.recursive(_LEAVES, lambda inner: st.lists(inner) | st.tuples(inner) | st.dictionaries(_KEYS, inner)))
def test_any_argument_comes_back_with_its_type(value):
    text = json.dumps(Writer().value(value), allow_nan=False)
    assert _spelt(Builder({}).value(json.loads(text))) == _spelt(value)


def test_the_stored_file_of_version_1_loads():
    dataset = ds.deserialize(
        json_filepath=DATA / "pipeline-json" / "version-1.json", functions={"negative": np.negative}
    )
    assert [[value.tolist() for value in row] for row in dataset] == [
        [[[-4.0, -5.0, 9.0], [-2.0, -3.0, 9.0]], [2, 1], [[[7]], [[7]]]]
    ]


def test_compare_sees_arguments_data_samplers_and_code():
    def shifted(by):
        return numbers(3).map(lambda x: x + by)

    assert ds.compare(shifted(1), shifted(1)) and not ds.compare(shifted(1), shifted(2))
    assert not ds.compare(numbers(3).batch(2), numbers(3).batch(2, True))
    assert not ds.compare(numbers(3), using(numbers(3), "use_sampler", ds.RandomSampler()))
    assert not ds.compare(ds.NumpySlicesDataset(np.arange(999)), ds.NumpySlicesDataset(np.arange(999) % 998))
    assert not ds.compare(ds.NumpySlicesDataset(([1], [2])), ds.NumpySlicesDataset([[1], [2]]))
    assert ds.compare(numbers(3).map(vision.Resize((2, 3)), "x"), numbers(3).map([vision.Resize([2, 3])], ["x"]))


def test_show_prints_json_without_the_data(capsys):
    ds.show(numbers(100_000).batch(2), indentation=4)
    shown = capsys.readouterr().out
    assert json.loads(shown)["batch_size"] == 2 and shown.startswith('{\n    "op_type": "Batch"') and len(shown) < 2000
