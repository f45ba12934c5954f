import numpy as np
import pytest
from support import firsts, numbers, rows, streamed

import feedline as ds


def abcd():
    return ds.NumpySlicesDataset({"a": [1], "b": [2], "c": [3], "d": [4]})


def plain(dataset):
    return [{name: value.tolist() for name, value in row.items()} for row in rows(dataset)]


def test_map_columns():
    assert list(plain(abcd().map(lambda a: -a))[0].items()) == [("a", -1), ("b", 2), ("c", 3), ("d", 4)]
    assert abcd().map(lambda c: (c, c), "c", ["y", "z"]).get_col_names() == list("yzabd")
    swapped = abcd().map(lambda d, b: (d, b), ["d", "b"], ["y", "z"])
    assert list(plain(swapped)[0].items()) == [("a", 1), ("z", 2), ("c", 3), ("y", 4)]
    assert plain(abcd().map([lambda a: (a, 5), lambda a, e: [a, e]]).project("a")) == [{"a": [1, 5]}]
    assert abcd().rename(["a", "b"], ["b", "a"]).project(["d", "a"]).get_col_names() == ["d", "a"]


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: abcd().map(lambda a: a, "e"), 'no column "e"'),
        (lambda: abcd().map(lambda a: a, "a", "b"), 'two columns would be named "b"'),
        (lambda: abcd().map(lambda a: (a, a)), "2 values came back"),
        (lambda: abcd().map(lambda a: None), "None"),
        (lambda: abcd().map(lambda a: a.sum(), batched=True), "one value for each row"),
        (lambda: abcd().zip(abcd()), "two columns"),
        (lambda: abcd() + numbers(1), "have the columns"),
        (lambda: numbers(9) + numbers(9).map(np.float32), "int64.*float32|float32.*int64"),
        (lambda: numbers(3).batch(lambda info: 0), "positive int"),
        (lambda: numbers(4).batch(2, per_batch_map=lambda x, info: x[:1]), "1 values came back"),
        (lambda: numbers(4).padded_batch(2, pad_info={"x": ([2], 0)}), "rank"),
        (lambda: numbers(4).padded_batch(2, pad_info={"y": None}), "no column"),
        (lambda: ragged().padded_batch(2, pad_info={"x": (None, "a")}), "the value 'a'"),
        (lambda: ragged().bucket_batch_by_length("x", [2], [1, 1], None, {"x": ([None], 0)}, True), "last boundary"),
    ],
)
def test_what_depends_on_the_data_fails_at_iteration(build, message):
    dataset = build()
    with pytest.raises(RuntimeError, match=message):
        rows(dataset)


@pytest.mark.parametrize(
    ("build", "error"),
    [
        (lambda d: d.take(0), ValueError),
        (lambda d: d.shuffle(1), ValueError),
        (lambda d: d.repeat(0), ValueError),
        (lambda d: d.batch(True), TypeError),
        (lambda d: d.batch(2, 1), TypeError),
        (lambda d: d.batch(2, input_columns="x"), ValueError),
        (lambda d: d.map(3), ValueError),
        (lambda d: d.map(abs, unknown=1), TypeError),
        (lambda d: d.filter(3), TypeError),
        (lambda d: d.zip([d]), TypeError),
        (lambda d: d.concat((d,)), TypeError),
        (lambda d: d.apply(len), TypeError),
        (lambda d: d.flat_map(abs), TypeError),
        (lambda d: d.padded_batch(2, pad_info={"x": ([-1], 0)}), ValueError),
        (lambda d: d.bucket_batch_by_length("x", [2, 1], [1, 1, 1]), ValueError),
        (lambda d: d.split([5, 4]), RuntimeError),
        (lambda d: d.split([0.5, 0.4]), ValueError),
        (lambda d: d.split([5, 0.5]), ValueError),
        (lambda d: d.split([0.99, 0.01]), RuntimeError),
        (lambda d: numbers(4, num_shards=2, shard_id=0).split([1, 1]), RuntimeError),
        (lambda d: d.sync_wait("a").shuffle(2), RuntimeError),
        (lambda d: d.sync_wait("a").sync_wait("a"), RuntimeError),
        (lambda d: d.sync_wait("a", 0), ValueError),
        (lambda d: d.sync_wait("a").sync_update("b"), RuntimeError),
        (lambda d: d.sync_wait("a").sync_update("a", 0), RuntimeError),
        (lambda d: d.create_tuple_iterator(num_epochs=0), RuntimeError),
        (lambda d: (d + d).use_sampler(ds.DistributedSampler(2, 0)), ValueError),
        (lambda d: (d + d).use_sampler(ds.SequentialSampler()), TypeError),
        (lambda d: ds.mix([d, d], [1]), ValueError),
    ],
)
def test_bad_arguments_fail_when_the_pipeline_is_built(build, error):
    with pytest.raises(error):
        build(numbers(10))


def test_batch_info():
    def tell(x, info):
        return np.array([info.get_epoch_num(), info.get_batch_num(), len(x)])

    dataset = numbers(5).batch(3, per_batch_map=tell).repeat(2)
    assert [firsts(dataset), firsts(dataset)] == [[[epoch, 0, 3], [epoch, 1, 2]] * 2 for epoch in range(2)]
    growing = numbers(8).batch(lambda info: info.get_batch_num() + 1, drop_remainder=True)
    assert (firsts(growing), len(growing), growing.get_batch_size()) == ([[0], [1, 2], [3, 4, 5]], 3, -1)
    assert firsts(numbers(4).batch(2).batch(2)) == [[[0, 1], [2, 3]]]
    two = abcd().batch(1, per_batch_map=lambda c, info: (c, c), input_columns="c", output_columns=["y", "z"])
    assert list(plain(two)[0].items()) == [("y", [3]), ("z", [3]), ("a", [1]), ("b", [2]), ("d", [4])]


def ragged():
    return ds.NumpySlicesDataset({"x": [[1], [2, 2, 2], [3, 3], [4]]}, shuffle=False)


def test_padded_batch(host):
    assert firsts(ragged().padded_batch(2, pad_info={})) == [[[1, 0, 0], [2, 2, 2]], [[3, 3], [4, 0]]]
    assert firsts(ragged().padded_batch(2, pad_info={"x": ([2], -1)})) == [[[1, -1], [2, 2]], [[3, 3], [4, -1]]]
    grids = ds.NumpySlicesDataset([np.ones((1, 2), int), np.ones((2, 1), int)], "x", shuffle=False)
    assert firsts(grids.padded_batch(2, pad_info={"x": ([None, 3], 7)})) == [
        [[[1, 1, 7], [7, 7, 7]], [[1, 7, 7], [1, 7, 7]]]
    ]
    words = ds.NumpySlicesDataset([["a"], [], ["bc", "d"]], "x", shuffle=False)
    assert firsts(words.padded_batch(3, pad_info={"x": (None, "<pad>")})) == [
        [["a", "<pad>"], ["<pad>"] * 2, ["bc", "d"]]
    ]


def test_buckets(host):
    assert firsts(ragged().bucket_batch_by_length("x", [2], [2, 3])) == [[[1], [4]], [[2, 2, 2], [3, 3, 0]]]
    to_boundary = ragged().bucket_batch_by_length("x", [3, 5], [2, 2, 2], None, {"x": ([None], 9)}, True, True)
    assert firsts(to_boundary) == [[[1, 9], [3, 3]]]


def test_concat_with_samplers():
    def shard(rank, source):
        joined = source + ds.PaddedDataset([{"x": -1}, {"x": -2}])
        joined.use_sampler(ds.DistributedSampler(3, rank, shuffle=False))
        return [(row["x"], row["is_padding"]) for row in plain(joined.mark_padding())]

    for source in (numbers(10), streamed(10)):
        assert shard(2, source) == [(2, False), (5, False), (8, False), (-2, True)]
        assert [x for x, _ in shard(0, source)] == [0, 3, 6, 9]
    joined = numbers(30) + streamed(20).map(lambda x: x + 100)
    joined.use_sampler(ds.RandomSampler())
    mixed = firsts(joined)
    assert sorted(mixed, key=lambda x: x >= 100) == [*range(30), *range(100, 120)] != mixed


def test_mix_keeps_its_shares():
    mixed = ds.mix([numbers(3000), numbers(7).map(lambda x: -1 - x).repeat()], [3, 1])
    found = np.array(firsts(mixed))
    assert len(found) == len(mixed) and abs(len(found) - 4000) < 60
    assert found[found >= 0].tolist() == list(range(3000))


@pytest.mark.parametrize("source", [lambda: numbers(40, shuffle=True), lambda: streamed(40).shuffle(9)])
def test_split_parts_keep_their_rows(source):
    train, test = source().map(lambda x: x + ds.rng().random() / 2).split([0.75, 0.25])
    epochs, held_out = [firsts(train), firsts(train)], {int(x) for x in firsts(test)}
    assert len(held_out) == 10 and held_out != set(range(30, 40))
    assert {int(x) for x in epochs[0]} == {int(x) for x in epochs[1]} == set(range(40)) - held_out
    assert [int(x) for x in epochs[0]] != [int(x) for x in epochs[1]] and not set(epochs[0]) & set(epochs[1])
    shards = []
    for rank in range(2):
        test.use_sampler(ds.DistributedSampler(2, rank, shuffle=False))
        shards += [int(x) for x in firsts(test)]
    assert sorted(shards) == sorted(held_out)


@pytest.mark.parametrize(
    "source",
    [
        lambda: ds.mix([numbers(20), numbers(20).map(lambda x: x + 20)], [1, 1]),
        lambda: numbers(40, shuffle=True).take(20).filter(lambda x: x < 20),
        lambda: numbers(1).flat_map(lambda x: numbers(10, shuffle=True)),
        lambda: (d := numbers(9, shuffle=True)).zip(d.rename("x", "y")).map(lambda x, y: 9 * x + y, ["x", "y"], "x"),
    ],
)
def test_split_holds_any_built_in_order_still(source):
    parts = source().split([0.5, 0.5])
    a, b, again = (set(firsts(part)) for part in (*parts, parts[0]))
    assert a == again and not a & b and [len(a), len(b)] == [len(part) for part in parts]
    assert any(x % 10 for x in a)


def test_rows_that_a_later_sampler_repeats_draw_afresh():
    part = numbers(4).map(lambda x: ds.rng().random()).split([2, 2])[0]
    part.use_sampler(ds.SubsetSampler([0, 0, 0]))
    assert len(set(firsts(part))) == 3


def test_counting_ends_and_passes_gates():
    assert numbers(10).repeat().filter(bool).get_dataset_size() == -1
    assert len(numbers(10).sync_wait("c").filter(bool).batch(2)) == 5


def test_edits_to_an_array_show_in_the_next_epoch():
    dataset = ds.NumpySlicesDataset(data := np.zeros(1, int))
    assert [(firsts(dataset), data.fill(epoch + 1))[0] for epoch in range(3)] == [[0], [1], [2]]


def test_split_sizes():
    assert [[len(part) for part in numbers(n).split([0.5, 0.5])] for n in (5, 7)] == [[3, 2], [3, 4]]


def test_epochs_of_an_iterator():
    iterator = numbers(3).create_dict_iterator(num_epochs=2)
    assert next(iterator)["x"].asnumpy() == 0
    assert [[row["x"].item() for row in iterator] for _ in range(2)] == [[1, 2], [0, 1, 2]]
    with pytest.raises(RuntimeError, match="all its epochs"):
        next(iterator)
    assert [value.item() for value in next(abcd().create_tuple_iterator(["c", "a"]))] == [3, 1]
    assert type(next(abcd().create_tuple_iterator(output_numpy=True))[0]) is np.ndarray


def test_a_dataset_counts_its_epochs(host):
    def three(read):
        dataset = numbers(20, shuffle=True)
        return [firsts(read(dataset)) for _ in range(3)]

    epochs = three(iter)
    assert len({tuple(epoch) for epoch in epochs}) == 3
    assert three(iter) == three(lambda dataset: dataset.create_tuple_iterator()) == epochs
    dataset = numbers(20, shuffle=True)
    firsts(dataset)
    ds.config.set_seed(1)
    assert firsts(dataset) == epochs[0]
    ds.config.set_seed(2)
    assert firsts(dataset) != epochs[0]


def test_asking_a_dataset():
    dataset = ragged().repeat(3).padded_batch(2, pad_info={})
    assert (dataset.get_batch_size(), dataset.get_repeat_count(), dataset.get_dataset_size()) == (2, 3, 6)
    assert (dataset.output_shapes(), dataset.output_shapes(estimate=True)) == ([[2, 3]], [[2, None]])
    assert (dataset.output_types(), dataset.num_classes(), dataset.get_class_indexing()) == ([np.int64], None, {})
    assert streamed(3).repeat().get_dataset_size() == -1
    calls = []
    counted = numbers(9).filter(lambda x: x < 4).map(lambda x: calls.append(x) or x)
    assert (len(counted), calls) == (4, [])


def test_every_setting_takes_its_own_value():
    getters = [name for name in dir(ds.config) if name.startswith("get_")]
    assert len(getters) > 10
    for name in getters:
        value = getattr(ds.config, name)()
        setter = getattr(ds.config, "s" + name[1:])
        setter(**value) if isinstance(value, dict) else setter(value)
        assert getattr(ds.config, name)() == value


def test_callbacks():
    calls = []

    class Log(ds.DSCallback):
        pass

    for hook in ("begin", "epoch_begin", "step_begin", "step_end", "epoch_end"):
        setattr(Log, f"ds_{hook}", lambda self, at, hook=hook: calls.append((hook, at.cur_epoch_num, at.cur_step_num)))
    dataset = numbers(2).map(lambda x: -x, callbacks=Log(step_size=3)).repeat(2)
    assert (len(dataset), dataset.output_shapes(), calls) == (4, [[]], [])
    assert firsts(dataset) == [0, -1, 0, -1]
    steps = [(hook, 1, step) for step in (1, 4) for hook in ("step_begin", "step_end")]
    assert calls == [("begin", 0, 0), ("epoch_begin", 1, 0), *steps, ("epoch_end", 1, 4)]


@pytest.mark.parametrize("source", [numbers, streamed])
@pytest.mark.parametrize("filtered", [False, True])
def test_each_batch_sees_the_last_update(host, source, filtered):
    state = {"a": 0, "b": 0}
    dataset = source(11).sync_wait("a", callback=lambda step: state.update(a=step))
    dataset = dataset.sync_wait("b", callback=lambda step: state.update(b=step))
    dataset = dataset.map(lambda x: (x, state["a"] + state["b"]), "x", ["x", "seen"], python_multiprocessing=True)
    dataset = (dataset.filter(lambda x, seen: x != 4) if filtered else dataset).batch(3)
    iterator, step = dataset.create_tuple_iterator(num_epochs=2), 0
    for _ in range(2):
        for _, seen in iterator:
            assert set(seen.tolist()) == {2 * step}
            step += 1
            dataset.sync_update("a", data=step)
            dataset.sync_update("b", data=step)
    assert step == 8


def test_a_gate_without_credit_raises():
    ds.config.set_callback_timeout(1)
    iterator = iter(numbers(10).batch(2).sync_wait("loss", 2))
    assert [next(iterator)[0].tolist() for _ in range(2)] == [[0, 1], [2, 3]]
    with pytest.raises(RuntimeError, match=r'sync_update\("loss"\)'):
        next(iterator)
