"""What MindSpore's programs call, in plain feedline."""

import copy
import itertools
import json
import random
import subprocess
import sys

import numpy as np
import pytest
from support import numbers

import feedline as ds
from feedline import dataloader, text, transforms, vision
from feedline.engine.datasets import BatchDataset, MapDataset, RepeatDataset


@pytest.fixture(autouse=True)
def inline():
    ds.config.set_executor("inline")


def values(dataset):
    return [row[-1].tolist() for row in dataset]


class ByIndex:
    def __getitem__(self, position):
        return [4, 2, 0, 1][position]


class Doubles(ds.Sampler):
    def __getitem__(self, position):
        return 2 * position

    def __len__(self):
        return 3


def test_no_framework_is_imported():
    code = "import sys, feedline.mindspore, feedline.dataloader; print({'mindspore', 'torch'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"


@pytest.mark.parametrize("seed", range(12))
def test_indexing_gives_the_first_epoch(seed):
    rng = random.Random(seed)
    makers = [
        lambda: ds.RandomSampler(rng.random() < 0.5),
        lambda: ds.DistributedSampler(2, rng.randrange(2)),
        lambda: ds.SequentialSampler(1),
        lambda: ds.SubsetRandomSampler([0, 1, 2, 2, 1, 0]),
        lambda: ds.IterSampler([2, 1, 0, 0, 1, 2]),
    ]
    data = list(range(100, 130))
    dataset = ds.GeneratorDataset([(x,) for x in data], "x") if seed % 2 else ds.NumpySlicesDataset(data)
    dataset = dataset.split([20, 10])[0] if seed % 3 == 0 else dataset
    for _ in range(2):
        dataset[0]  # what it keeps must go when the sampler changes
        dataset.add_sampler(rng.choice(makers)())
    assert [dataset[i][0] for i in range(len(dataset))] == values(dataset)
    assert copy.deepcopy(dataset)[1] == dataset[1]


def test_indexing_files_and_its_refusals(photos):
    image, label = ds.ImageFolderDataset(photos, shuffle=False, decode=True)[23]
    assert (image.ndim, label) == (3, 2)
    for index, error in [(-1, RuntimeError), (3, RuntimeError), ("a", TypeError), (slice(2), TypeError)]:
        with pytest.raises(error, match="index"):
            numbers(3)[index]
    with pytest.raises(RuntimeError, match="only be read in order"):
        ds.GeneratorDataset(iter([1]), "x")[0]


def test_a_dataset_as_a_source():
    assert values(ds.GeneratorDataset(numbers(4), "y")) == [0, 1, 2, 3]
    assert values(ds.GeneratorDataset(numbers(4), "y", sampler=[3, 1])) == [3, 1]
    assert values(ds.GeneratorDataset(numbers(4).batch(2), "y")) == [[0, 1], [2, 3]]


def test_samplers_in_every_form():
    assert values(numbers(9, sampler=ByIndex())) == [4, 2, 0, 1]
    assert values(numbers(9, sampler=Doubles())) == [0, 2, 4]
    assert values(ds.GeneratorDataset(range(9), "x", sampler=ByIndex(), num_samples=2, shuffle=False)) == [4, 2]
    assert values(numbers(9, sampler=ds.IterSampler(itertools.count(3), 2))) == [3, 4]
    parent = ds.SequentialSampler(1)
    parent.add_child(ds.IterSampler(ByIndex()))
    assert values(numbers(9, sampler=parent)) == [2, 0, 1]
    assert values(numbers(9, sampler=ds.DistributedSampler(3, 0, False).set_offset(1))) == [2, 5, 8]


def test_a_pipeline_shows_its_steps():
    source = ds.GeneratorDataset(rows := [1, 2, 3], "x", shuffle=False)
    last = RepeatDataset(source.map(abs).batch(2, per_batch_map=lambda x, info: x), 2)
    (batched,) = last.children
    assert (type(batched), type(batched.children[0])) == (BatchDataset, MapDataset)
    assert (last.count, batched.batch_size, batched.drop_remainder) == (2, 2, False)
    assert batched.children[0].children == [source]
    assert (source.source, source.column_names, source.source_len, source.children) == (rows, ["x"], 3, [])
    assert not hasattr(last, "source") and values(last) == [[1, 2], [3]] * 2


def test_disable_sync():
    ds.config.set_callback_timeout(5)
    gated = numbers(4).sync_wait("go")
    rows = iter(gated)
    next(rows)
    gated.disable_sync()
    assert gated.is_sync() and values(rows) == [1, 2, 3] and values(gated) == [0, 1, 2, 3]


def test_a_waited_callback_steers_the_next_batch():
    class Steer(ds.WaitedDSCallback):
        shift = 0

        def sync_step_begin(self, train_run_context, ds_run_context):
            self.shift = train_run_context

        def sync_epoch_begin(self, train_run_context, ds_run_context):
            seen.append((train_run_context, ds_run_context.cur_epoch_num))

    steer, seen = Steer(2), []
    rows = numbers(4).map(lambda x: x + steer.shift, callbacks=steer).batch(2).create_tuple_iterator(num_epochs=2)
    for epoch in range(2):
        for (batch,) in rows:
            seen.append(batch.tolist())
            steer.step_end(100 * len(seen))
        steer.epoch_end(f"epoch {epoch}")
    assert seen == [[0, 1], [102, 103], ("epoch 0", 2), [200, 201], [402, 403]]


def test_debug_hooks_see_every_step_and_change_no_draw(caplog):
    class Note(ds.debug.DebugHook):
        def compute(self, *args):
            seen.append((self.prev_op_name, self.is_first_op, args[0][0].dtype.name))

    def build():
        return numbers(1).map([transforms.TypeCast("float32"), lambda x: np.float16(ds.rng().random())])

    seen, plain = [], values(build())
    ds.config.set_debug_mode(True, [Note(), ds.debug.PrintMetaDataHook()])
    assert values(build()) == plain
    ds.config.set_debug_mode(False)
    assert seen == [("TypeCast", True, "int64"), ("TypeCast", False, "float32"), ("<lambda>", False, "float16")]
    assert "A row after TypeCast: float32 of shape ()" in caplog.text


def test_loading_settings(tmp_path):
    file = tmp_path / "settings.json"
    file.write_text(json.dumps({"seed": 5, "opConnectorSize": 7, "logFilePath": "/tmp"}), encoding="utf-8-sig")
    ds.config.load(file)
    file.write_text(json.dumps({"seed": 6, "opConnectorSize": 8, "numParallelWorkers": "many"}))
    with pytest.raises(RuntimeError, match=r"settings\.json.*many"):
        ds.config.load(file)
    assert (ds.config.get_seed(), ds.config.get_prefetch_size()) == (5, 7)


def test_a_data_frame_gives_its_columns():
    pandas = pytest.importorskip("pandas")
    frame = pandas.DataFrame({"a": [1, 2], "b": ["x", "y"]}, index=[1, 0])
    assert [[v.item() for v in row] for row in ds.NumpySlicesDataset(frame, shuffle=False)] == [[1, "x"], [2, "y"]]
    assert values(ds.NumpySlicesDataset(frame["a"], shuffle=False)) == [1, 2]


def test_slices_of_dicts():
    found = ds.NumpySlicesDataset([{"a": 1}, {"a": 2}], shuffle=False)
    assert [row["a"].item() for (row,) in found] == [1, 2]


def test_filtering_wikipedia():
    lines = ["Anarchism, 1984!", "#REDIRECT [[x]]", "a<ref n=x>b</ref>c &amp; d", "p <a\nb> q", "&" * 50_000 + "<a" * 9]
    cleaned = ["anarchism one nine eight four", "", "ac d", "p q", " ".join("a" * 9)]
    assert text.FilterWikipediaXML()(lines).tolist() == cleaned


class Samples(dataloader.Dataset):
    def __len__(self):
        return 5

    def __getitem__(self, index):
        return {"x": np.full(2, index), "name": f"row {index}", "draw": np.random.rand()}


@pytest.mark.parametrize("workers", [0, 2])
def test_data_loader(workers):
    ds.config.set_executor("processes")
    loader = dataloader.DataLoader(Samples(), 2, num_workers=workers)
    first, second = list(loader), list(loader)
    assert [(batch["x"][:, 0].asnumpy().tolist(), batch["name"][0]) for batch in first] == [
        ([0, 1], "row 0"),
        ([2, 3], "row 2"),
        ([4], "row 4"),
    ]
    assert len({draw for batch in first + second for draw in batch["draw"].tolist()}) == 10 and len(loader) == 3
    with pytest.raises(RuntimeError if workers else ZeroDivisionError):
        list(dataloader.DataLoader(Samples(), collate_fn=lambda batch: 1 / 0, num_workers=workers))


@pytest.mark.parametrize("iterable", [False, True])
def test_transforms_in_a_dataset_draw_afresh_in_each_loop_without_workers(iterable):
    def draw():
        return vision.RandomCrop(1)(np.arange(250_000).reshape(500, 500)).item()

    class Indexed(dataloader.Dataset):
        def __len__(self):
            return 3

        def __getitem__(self, index):
            return draw()

    class Iterated(dataloader.IterableDataset):
        def __iter__(self):
            return (draw() for _ in range(3))

    def loops():
        ds.config.set_seed(3)
        loaders = [dataloader.DataLoader(Iterated() if iterable else Indexed(), 3) for _ in range(2)]
        return [number for loader in 2 * loaders for batch in loader for number in batch.tolist()]

    assert len(set(loops())) == 12 and loops() == loops()


def test_workers_share_an_iterable_dataset():
    class Part(dataloader.IterableDataset):
        def __iter__(self):
            return iter(range(self.start, 7, 2))

    def set_up(worker):
        dataloader.get_worker_info().dataset.start = worker

    loader = dataloader.DataLoader(Part(), 2, num_workers=2, worker_init_fn=set_up, collate_fn=tuple)
    assert list(loader) == [(0, 2), (1, 3), (4, 6), (5,)]
