import itertools
import json
import os
import threading
import traceback

import numpy as np
import pytest
import torch
from support import digests, firsts, numbers, rows, streamed

import feedline as ds


def test_each_kind_of_source_gives_every_epoch():
    class Iterable:
        def __iter__(self):
            return iter(range(4))

    class Restarting:
        def __iter__(self):
            self.items = iter(range(4))
            return self

        def __next__(self):
            return next(self.items)

    for source in (lambda: (i for i in range(4)), Iterable(), Restarting(), (i for i in range(4)), range(4)):
        dataset = ds.GeneratorDataset(source, "x", shuffle=False)
        assert len(dataset) == 4
        assert firsts(dataset) == firsts(dataset) == [0, 1, 2, 3]
    assert firsts(ds.GeneratorDataset(itertools.count, "x", num_samples=3)) == [0, 1, 2]
    assert sorted(mixed := firsts(streamed(50, shuffle=True))) == list(range(50)) != mixed


def test_an_iterable_with_a_length_is_not_run_to_count_it():
    class Sized:
        def __len__(self):
            return 7

        def __iter__(self):
            raise AssertionError

    assert len(ds.GeneratorDataset(Sized(), "x", num_shards=2, shard_id=1).batch(3)) == 2


def test_pytorch_and_hugging_face_datasets(host):
    import datasets

    tensors = torch.utils.data.TensorDataset(torch.arange(6.0).reshape(3, 2), torch.arange(3))
    (batch,) = rows(ds.GeneratorDataset(tensors, ["x", "y"], shuffle=False).batch(3))
    assert (batch["x"].dtype, batch["x"].tolist(), batch["y"].tolist()) == ("f4", [[0, 1], [2, 3], [4, 5]], [0, 1, 2])
    table = datasets.Dataset.from_dict({"text": ["a", "bc"], "label": [1, 0]})
    for source in (table, table.to_iterable_dataset()):
        (batch,) = rows(ds.GeneratorDataset(source, ["label", "text"], shuffle=False).batch(2))
        assert (batch["label"].tolist(), batch["text"].tolist()) == ([1, 0], ["a", "bc"])


class Pids:
    def __len__(self):
        return 4

    def __getitem__(self, index):
        return os.getpid()


def test_user_code_leaves_the_process_only_when_asked(host):
    here = {os.getpid()}
    assert set(firsts(ds.GeneratorDataset(Pids(), "x"))) == here
    assert set(firsts(ds.GeneratorDataset(Pids(), "x", num_parallel_workers=2, python_multiprocessing=False))) == here
    assert set(firsts(numbers(4).map(lambda x: os.getpid(), num_parallel_workers=8))) == here
    for asked in (
        ds.GeneratorDataset(Pids(), "x", num_parallel_workers=2),
        numbers(4).map(lambda x: os.getpid(), python_multiprocessing=True),
    ):
        assert here.isdisjoint(firsts(asked)) == (host != "inline")


def test_a_function_with_state_sees_rows_in_order(host):
    seen = []
    dataset = ds.GeneratorDataset(range(300), "x", shuffle=False, num_parallel_workers=2)
    assert firsts(dataset.map(lambda x: seen.append(int(x)) or x)) == seen == list(range(300))


def test_schema_and_types(tmp_path):
    class Float32:
        def __str__(self):
            return "Float32"

    schema = ds.Schema()
    schema.add_column("b", Float32(), [2])
    schema.add_column("a", "STRING", [])
    assert json.loads(schema.to_json())["columns"] == [
        {"name": "b", "type": "float32", "rank": 1, "shape": [2]},
        {"name": "a", "type": "string", "rank": 0, "shape": []},
    ]
    (tmp_path / "s.json").write_text(schema.to_json().replace("\n", "\r\n"), encoding="utf-8-sig")
    source = [(np.full(2, i, "f4"), str(i)) for i in range(4)]
    found = rows(ds.GeneratorDataset(source, schema=tmp_path / "s.json", shuffle=False, num_shards=2, shard_id=1))
    assert [row["a"].item() for row in found] == ["1", "3"]
    with pytest.raises(RuntimeError, match="declared as int32, but the source gave int64"):
        rows(ds.GeneratorDataset([1], "x", [np.int32]))
    with pytest.raises(TypeError, match="float33"):
        schema.add_column("c", "float33")
    (tmp_path / "deep.json").write_text("[" * 100_000)
    with pytest.raises(RuntimeError, match=r"deep\.json"):
        ds.Schema(tmp_path / "deep.json")
    found = rows(ds.RandomDataset(3, schema))
    assert [(row["b"].dtype, row["b"].shape, row["a"].dtype.kind) for row in found] == [("f4", (2,), "U")] * 3


def test_numpy_slices():
    assert ds.NumpySlicesDataset(([1], [2])).get_col_names() == ["column_0", "column_1"]
    assert ds.NumpySlicesDataset({"b": [1], "a": [2]}, ["p", "q"]).get_col_names() == ["p", "q"]
    assert firsts(ds.NumpySlicesDataset([[1], [2, 3]], shuffle=False)) == [[1], [2, 3]]
    assert firsts(ds.NumpySlicesDataset(np.array([["a", "bc"]]))) == [["a", "bc"]]
    for data in ([], ([1], [1, 2])):
        with pytest.raises(ValueError, match="rows"):
            ds.NumpySlicesDataset(data)


def test_fake_images():
    dataset = ds.FakeImageDataset(20, (4, 5, 3), 3, shuffle=False)
    assert (dataset.output_shapes(), dataset.output_types()) == ([[4, 5, 3], []], [np.uint8, np.uint32])
    assert {row[1].item() for row in dataset} == {0, 1, 2}
    assert digests(dataset) == digests(dataset) != digests(ds.FakeImageDataset(20, (4, 5, 3), 3, 1, shuffle=False))


def test_batch_sampler():
    source = [(i, [i, i]) for i in range(5)]
    assert firsts(ds.GeneratorDataset(source, ["a", "b"], batch_sampler=[[0, 1], [4]])) == [[0, 1], [4]]
    summed = ds.GeneratorDataset(source, ["a", "b"], batch_sampler=[[2, 3]], collate_fn=lambda a, b: (sum(a), b))
    assert [[value.tolist() for value in row] for row in summed] == [[5, [[2, 2], [3, 3]]]]


def explode(x):
    if x == 13:
        raise KeyError("thirteen")
    return x


def test_a_users_exception_is_the_cause(host):
    got = []
    with pytest.raises(RuntimeError, match=r"explode \(map at .*row 13.*KeyError: 'thirteen'") as caught:
        got.extend(row[0].tolist() for row in numbers(99).map(explode, python_multiprocessing=True).batch(3))
    assert got == np.arange(12).reshape(4, 3).tolist()
    assert type(caught.value.__cause__) is KeyError
    frames = "".join(traceback.format_exception(caught.value.__cause__))
    assert 'raise KeyError("thirteen")' in frames
    assert os.path.dirname(ds.__file__) + os.sep not in frames and "/ray/" not in frames


def test_a_generator_that_fails_gives_its_earlier_rows():
    got = []
    with pytest.raises(RuntimeError, match=r"GeneratorDataset.*row 13"):
        got.extend(row[0].item() for row in ds.GeneratorDataset(lambda: (explode(i) for i in range(99)), "x"))
    assert got == list(range(13))


def test_what_cannot_be_pickled_for_ray_says_what_to_do():
    ds.config.set_executor("ray")
    lock = threading.Lock()
    with pytest.raises(RuntimeError, match=r"cannot be sent.*lock.*python_multiprocessing=False"):
        rows(numbers(3).map(lambda x: lock.locked(), python_multiprocessing=True))


def test_global_generators_are_seeded_per_row_in_workers():
    def draw(x):
        import random

        import torch

        return np.array([np.random.rand(), random.random(), torch.rand(1).item(), ds.rng().random()])

    def epochs(workers):
        dataset = numbers(20).map(draw, num_parallel_workers=workers, python_multiprocessing=True)
        return firsts(dataset) + firsts(dataset)

    drawn = epochs(2)
    assert drawn == epochs(1)
    assert len(np.unique(drawn)) == 160
