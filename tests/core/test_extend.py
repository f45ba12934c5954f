"""Sources and transforms from outside, used through public names alone."""

import dataclasses
import json
import os
import random
import runpy
import sys
import threading
import time
import uuid
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, Literal

import numpy as np
import pytest
from PIL import Image
from support import digests, firsts, numbers, rows, use

import feedline as ds
from feedline import transforms
from feedline.extend import CustomDataset, Rule, Source, Transform, at_least, between, check_contract

EXAMPLE_FILE = Path(__file__).parents[2] / "examples" / "extension.py"
EXAMPLE = runpy.run_path(str(EXAMPLE_FILE), run_name="extension")
Idx, RandomShift = EXAMPLE["Idx"], EXAMPLE["RandomShift"]


@pytest.fixture(autouse=True)
def inline(fresh_settings):
    use("inline")


class Noise(Transform):
    scale: Annotated[float, between(0, 10)] = 1.0
    sides: Literal["up", "both"] = "up"
    window: tuple[int, int] = (0, 1)
    size: Annotated[int, Rule(lambda n: n % 2 == 1, "be odd")] = 3

    def prepare(self):
        if self.window[0] > self.window[1]:
            raise ValueError("Noise: the window is empty.")
        self.low = 0 if self.sides == "up" else -self.scale

    def apply(self, x, rng):
        return x + rng.uniform(self.low, self.scale)


class Times(Transform):
    factor: int
    random = False

    def apply(self, x, rng):
        return x * self.factor


class Calls(Transform):
    function: Callable[..., Any]
    random = False

    def apply(self, x, rng):
        return self.function(x, rng)


class Listed(Source):
    items: list
    names: tuple[str, ...] = ("x",)
    stated: Any = None

    def columns(self):
        return self.names

    def __len__(self):
        return len(self.items)

    def read(self, index, resource):
        return self.items[index]

    def identity(self):
        return self.stated


def listed(*arguments, cache=None, **fields):
    return CustomDataset(Listed(*arguments, **fields), shuffle=False, cache=cache)


@pytest.mark.parametrize(
    ("build", "error", "message"),
    [
        (lambda: Noise(11), ValueError, "Noise: scale must be between 0 and 10, got 11."),
        (lambda: Noise("1"), TypeError, "Noise: scale must be float, got str '1'."),
        (lambda: Noise(sides="down"), ValueError, "Noise: sides must be 'up' or 'both', got 'down'."),
        (lambda: Noise(size=2), ValueError, "Noise: size must be odd, got 2."),
        (lambda: Noise(window=(1, 0)), ValueError, "Noise: the window is empty."),
        (lambda: Times(), TypeError, "factor"),
        (lambda: setattr(Times(2), "factor", 3), AttributeError, "Times cannot change once it is made"),
        (lambda: numbers(2).map(Noise), ValueError, "operations must be transforms or functions"),
        (lambda: CustomDataset([1]), TypeError, "CustomDataset: source must be Source, got list"),
        (lambda: type("Bare", (Transform,), {})(), TypeError, "Bare must define apply()."),
        (lambda: type("Bare", (Source,), {"columns": list})(), TypeError, "Bare must define __len__() and read()."),
        (lambda: type("Old", (Source,), {"__init__": print}), TypeError, "move __init__ to prepare()"),
        (lambda: type("Csv", (Source,), {"__annotations__": {"columns": list}}), TypeError, "hide the method columns"),
        (lambda: rows(listed([1], ("x", "x"))), ValueError, "Listed: the result of columns() must not repeat"),
        (lambda: rows(listed([1], ())), ValueError, "Listed: columns() must give at least one name"),
        (lambda: rows(listed([1], stated=np.zeros(9))), TypeError, "Listed: identity() must give a string"),
    ],
)
def test_refusals(build, error, message):
    with pytest.raises(error) as caught:
        build()
    assert message in str(caught.value)


def test_fields_give_the_repr_and_changed_copies():
    assert repr(Times(np.int64(2))) == "Times(factor=2)"
    assert dataclasses.replace(Noise(sides="both"), scale=3).low == -3


def test_eager_calls():
    class Divide(Transform):
        def apply(self, x, y, rng):
            return x // y, x % y

    assert [one.tolist() for one in Divide()([7, 9], 2)] == [[3, 4], [1, 1]]
    assert transforms.Compose([Times(2), lambda x: x + 1, Times(3)])(4).item() == 27
    draws = []
    for seed in (5, 5, 6):
        ds.config.set_seed(seed)
        draws.append([Noise()(0).item() for _ in range(2)])
    assert draws[0] == draws[1] != draws[2] and draws[0][0] != draws[0][1]
    given = np.ones(2)
    with pytest.raises(RuntimeError, match=r"Calls: .*read-only"):
        Calls(lambda x, rng: x.fill(5))(given)
    assert given.tolist() == [1, 1] and given.flags.writeable


@pytest.mark.parametrize(
    "items",
    [
        [1, 2],
        [0.5, 1.5],
        [True, False],
        ["a", "bc"],
        [b"a", b"b\0"],
        [[1], [2]],
        [[1, 2], [3, 4]],
        [["a", "b"], ["c", "d"]],
    ],
    ids=repr,
)
def test_plain_python_values(items):
    for given in (items, [(item,) for item in items], [{"x": item} for item in items]):
        assert firsts(listed(given)) == items
        assert firsts(listed(given).map(Calls(lambda x, rng: x.tolist())).batch(2)) == [items]


def test_several_columns_of_plain_values(host):
    given = [(1, "a", [0.5]), [2, "b", [1.5]], {"z": [2.5], "y": "c", "x": 3}]
    (batch,) = rows(listed(given, ("x", "y", "z")).map(Times(2)).batch(3))
    assert [column.tolist() for column in batch.values()] == [[2, 4, 6], ["a", "b", "c"], [[0.5], [1.5], [2.5]]]


def test_draws_follow_the_seed_the_epoch_the_row_and_the_op():
    def epochs(seed):
        ds.config.set_seed(seed)
        dataset = listed([(0, 0)] * 10, ("x", "y")).map(noise := Noise(), "x").map(noise, "y")
        return [float(value) for _ in range(2) for row in dataset for value in row]

    assert epochs(1) == epochs(1)
    assert len({*epochs(1), *epochs(2)}) == 80


def test_resume():
    def loader(scale=1, stated="a"):
        return CustomDataset(Listed(list(range(12)), stated=stated)).map(Noise(scale)).batch(2).create_tuple_iterator()

    first, second = loader(), loader()
    next(first), next(first)
    second.load_state_dict(state := json.loads(json.dumps(first.state_dict())))
    assert len(rest := firsts(first)) == 4 and firsts(second) == rest
    for other, named in [(loader(scale=2), "map at"), (loader(stated="b"), "Listed at")]:
        with pytest.raises(ValueError, match=f"{named} test_extend.py:.* does not match"):
            other.load_state_dict(state)


def test_json_round_trip(tmp_path):
    class Files(Listed):
        root: Path = Path()
        more: list[Path] = dataclasses.field(default_factory=list)

    def half(x, rng):
        return x / 2

    source = Files([2, 4], root=tmp_path, more=[tmp_path])
    dataset = CustomDataset(source).map([Calls(half), transforms.RandomApply([Noise(2, window=(1, 2))], 1.0)])
    ds.serialize(dataset, file := tmp_path / "pipeline.json")
    loaded = ds.deserialize(json_filepath=file, functions=[half])
    assert ds.compare(loaded, dataset) and digests(loaded) == digests(dataset)
    assert not ds.compare(numbers(2).map(Times(2)), numbers(2).map(Times(3)))
    with pytest.raises(RuntimeError, match=r'functions=\{"half"'):
        ds.deserialize(json_filepath=file)


@pytest.mark.parametrize(
    ("written", "message"),
    [
        (["planted_module:Times", {"factor": 2}], "Loading imports nothing"),
        (["os:system", {"command": "true"}], "Loading imports nothing"),
        ([f"{__name__}:Times", {"factor": "2"}], "Times: factor must be int"),
        ([f"{__name__}:Times", {"factor": 2, "apply": 1}], "Times: .*'apply'"),
        ([f"{__name__}:Times", [2]], "Times: "),
        ("Times", "Map: "),
    ],
)
def test_json_refusals(written, message, tmp_path, monkeypatch):
    (tmp_path / "planted_module.py").write_text("")
    monkeypatch.syspath_prepend(tmp_path)
    document = ds.serialize(numbers(3).map(Times(2)))
    assert document["operations"] == [{"$custom": [f"{__name__}:Times", {"factor": 2}]}]
    with pytest.raises(RuntimeError, match=message):
        ds.deserialize(document | {"operations": [{"$custom": written}]})
    assert "planted_module" not in sys.modules


def test_a_class_that_a_script_wrote_is_found_in_a_module():
    document = ds.serialize(numbers(3).map(Times(2))) | {"operations": [{"$custom": ["__main__:Times", {"factor": 5}]}]}
    assert firsts(ds.deserialize(document)) == [0, 5, 10]


def test_a_profile_names_the_ops(host):
    with ds.profile() as profile:
        rows(listed(list(range(20))).map([Times(2), Noise()]))
    counted = {op["name"]: op["rows"] for op in profile.summary()["ops"]}
    assert [counted.get(name) for name in ("Listed", "map(Times)", "map(Noise)")] == [20] * 3, counted


class Logged(Source):
    """Leaves a file for each resource, named after its process and thread, and renames that when it is closed."""

    folder: Path
    bad: Annotated[int, at_least(-1)] = -1

    def columns(self):
        return ["x"]

    def __len__(self):
        return 200

    def open(self):
        (path := self.folder / f"{os.getpid()}-{threading.get_ident()}.{uuid.uuid4().hex}.open").touch()
        return path

    def read(self, index, path):
        assert path.exists() and path.name.startswith(f"{os.getpid()}-{threading.get_ident()}.")
        if index == self.bad:
            raise KeyError("torn")
        return index

    def close(self, path):
        path.rename(path.with_suffix(".closed"))

    def origin(self, index):
        return f"line {index + 1}"


@pytest.mark.parametrize("ending", ["epochs", "close", "error"])
def test_each_worker_opens_one_resource_and_closes_it(host, ending, tmp_path):
    dataset = CustomDataset(Logged(tmp_path, 150 if ending == "error" else -1), shuffle=False)
    iterator = dataset.create_tuple_iterator(num_epochs=2)
    if ending == "epochs":
        assert [firsts(iterator), firsts(iterator)] == [list(range(200))] * 2
    elif ending == "close":
        next(iterator)
        iterator.close()
    else:
        with pytest.raises(RuntimeError, match=r"^Logged at test_extend.py:\d+ failed on row 150 \(line 151\): KeyErr"):
            firsts(iterator)
    deadline = time.monotonic() + 60
    while host != "inline" and list(tmp_path.glob("*.open")) and time.monotonic() < deadline:
        time.sleep(0.02)  # nothing waits for a worker process
    files = list(tmp_path.iterdir())
    assert {file.suffix for file in files} == {".closed"}
    assert len({file.name.split(".")[0] for file in files}) == len(files) <= 2


def test_a_look_closes_its_resource(tmp_path):
    assert CustomDataset(Logged(tmp_path)).output_shapes() == [[]]
    assert [file.suffix for file in tmp_path.iterdir()] == [".closed"]


def test_errors_name_the_op_and_the_row(host, tmp_path):
    failing = listed([1, 2, 0]).map(Calls(lambda x, rng: 6 // int(x)))
    with pytest.raises(RuntimeError, match=r'Calls \(map at test_extend.py:\d+\) failed on column "x" of row 2') as got:
        rows(failing)
    assert isinstance(got.value.__cause__, ZeroDivisionError)
    with pytest.raises(RuntimeError, match=r"open \(Logged at .*FileNotFoundError"):
        rows(CustomDataset(Logged(tmp_path / "absent")))
    with pytest.raises(RuntimeError, match=r"Listed at .* row 1: .*gave 2 values for the columns \['x'\]"):
        rows(listed([1, (2, 3)]))
    with pytest.raises(RuntimeError, match=r"Calls .* says random = False"):
        rows(numbers(2).map(Calls(lambda x, rng: rng.random())))
    ds.config.set_error_samples_mode(ds.ErrorSamplesMode.SKIP)
    assert firsts(failing) == [6, 3]


def test_no_cache_without_an_identity():
    with pytest.raises(RuntimeError, match=r"Listed at .* cannot be cached.*identity\(\)"):
        rows(listed([1, 2], cache=(cache := ds.DatasetCache(2001, spilling=True))))
    with pytest.raises(RuntimeError, match="Noise is random"):
        rows(numbers(2).map(Noise(), cache=cache))
    assert cache.get_stat().num_disk_cached == 0
    assert firsts(listed([1, 2], cache=ds.DatasetCache(2001, spilling=True, version="1"))) == [1, 2]
    assert cache.get_stat().num_disk_cached == 2


def test_instances_share_cached_rows_only_if_they_are_alike(host):
    class Computed(Listed):
        function: Callable[..., Any] = abs

        def read(self, index, resource):
            return self.function(self.items[index])

    def cached(items, function, factor):
        source = Computed(items, stated="same", function=function)
        return firsts(CustomDataset(source, shuffle=False).map(Times(factor), cache=cache))

    cache = ds.DatasetCache(2002, spilling=True)
    cases = [([1, 2], Times(1), 1), ([3, 4], Times(1), 1), ([1, 2], Times(5), 1), ([1, 2], Times(1), 7)]
    assert [cached(*case) for case in cases * 2] == [[1, 2], [3, 4], [5, 10], [7, 14]] * 2
    assert cache.get_stat().num_disk_cached == 8


class GlobalDraw(Transform):
    def apply(self, x, rng):
        return x + random.random()


class Difference(Transform):
    """Subtracts the row before, and starts again at row 0, so that only a resume or a second worker shows it."""

    def prepare(self):
        self.last = [0]

    def apply(self, x, rng):
        before, self.last[0] = self.last[0] if x else 0, int(x)
        return x - before


class IgnoresTheIndex(Listed):
    def open(self):
        return iter(self.items * 1000)

    def read(self, index, resource):
        return next(resource)


class ChangesItsField(Times):
    def prepare(self):
        self.factor += 1


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: numbers(8).map(GlobalDraw()), 'Batch 0 of epoch 0 differs on the executor "inline"'),
        (lambda: numbers(8).map(Difference()), "differs"),
        (lambda: CustomDataset(IgnoresTheIndex(list(range(8)))), "differs"),
        (
            lambda: numbers(8).map(ChangesItsField(1)),
            "Batch 0 of epoch 0 differs after the pipeline is written to JSON",
        ),
    ],
)
def test_the_check_fails_for_ops_that_break_the_contract(build, message):
    with pytest.raises(AssertionError, match=message):
        check_contract(build().batch(2), executors=["inline"])


def test_the_check_leaves_the_dataset_as_it_was():
    checked, fresh = (CustomDataset(Listed(list(range(9)))).map(Noise()).batch(2) for _ in range(2))
    check_contract(checked, executors=["inline"])
    assert digests(checked) == digests(fresh)
    with pytest.raises(ValueError, match="executors"):
        check_contract(checked, executors=["auto"])


# The example.


@pytest.mark.parametrize(("code", "dtype"), [(8, "u1"), (9, "i1"), (11, "i2"), (12, "i4"), (13, "f4"), (14, "f8")])
@pytest.mark.parametrize("shape", [(5,), (5, 3, 2)])
def test_the_examples_format(code, dtype, shape, tmp_path):
    data = np.random.default_rng(0).uniform(0, 120, shape).astype(dtype)
    content = bytes([0, 0, code, len(shape)]) + np.array(shape, ">u4").tobytes() + data.astype(">" + dtype).tobytes()
    (path := tmp_path / "a.idx").write_bytes(content)
    (batch,) = rows(CustomDataset(Idx(path), shuffle=False).batch(5))
    np.testing.assert_array_equal(batch["image"], data, strict=True)
    path.write_bytes(content[:-1])
    with pytest.raises(RuntimeError, match=rf"row 4 \(a.idx, offset {len(content) - data[4].nbytes}\).*ends early"):
        rows(CustomDataset(Idx(path)))
    path.write_bytes(content[:6])
    with pytest.raises(ValueError, match="not an IDX file"):
        Idx(path)


def test_the_examples_transform():
    image = np.random.default_rng(0).integers(1, 256, (5, 6, 3), np.uint8)
    crops = {Image.fromarray(image).crop((x, y, x + 6, y + 5)).tobytes() for x in (-1, 0, 1) for y in (-1, 0, 1)}
    assert {RandomShift(1)(image).tobytes() for _ in range(100)} == crops
    assert RandomShift(1, prob=0)(image).tolist() == image.tolist()


def test_the_example_keeps_the_contract_on_every_executor(capsys):
    EXAMPLE["main"]()
    assert capsys.readouterr().out == "5 batches of shape [8, 28, 28] keep the contract.\n"
