"""Caches of Python and NumPy sources: rows are computed once, and are never stale or another source's."""

import collections.abc
import functools
import itertools
import json
import os
import random
import sqlite3
import threading
import types
from pathlib import Path

import numpy as np
import pytest
from support import digests, firsts, numbers, rows, run_script, use

import feedline as ds
from feedline import transforms
from feedline.blocks.block import RECORD, Block
from feedline.ops.cache_index import CacheIndex, Segment

SESSIONS = itertools.count(1000)


@pytest.fixture(autouse=True)
def inline(fresh_settings):
    use("inline")


@pytest.fixture(params=[False, True], ids=["memory", "spilled"])
def cache(request):
    return ds.DatasetCache(next(SESSIONS), spilling=request.param)


@pytest.fixture
def memory():
    return ds.DatasetCache(next(SESSIONS))


class Counted:
    def __init__(self, items):
        self.items, self.offset, self.reads = list(items), 0, 0

    def get(self, index):
        self.reads += 1
        return self.items[index] + self.offset

    def set_epoch(self, epoch):
        self.offset = 100 * epoch


class Table(Counted, collections.abc.Sequence):
    def __len__(self):
        return len(self.items)

    def __getitem__(self, index):
        return self.get(index)


class Stream(Counted):
    def __iter__(self):
        return map(self.get, range(len(self.items)))


KINDS = pytest.mark.parametrize("kind", [Table, Stream])


def generated(source, cache, **options):
    return ds.GeneratorDataset(source, ["x"], cache=cache, **{"shuffle": False, **options})


def held(cache):
    return cache.get_stat().num_mem_cached + cache.get_stat().num_disk_cached


@KINDS
def test_rows_are_read_once_and_shuffled_afresh(kind, cache):
    source, twin = kind(range(50)), kind(range(50))
    cached, plain = generated(source, cache, shuffle=True), generated(kind(range(50)), None, shuffle=True)
    assert [firsts(cached) for _ in range(3)] == [firsts(plain) for _ in range(3)]
    assert firsts(generated(twin, cache)) == list(range(50))
    assert (source.reads, twin.reads, held(cache)) == (50, 0, 50)


@pytest.mark.parametrize("kind", [Table, Stream, np.array])
def test_maps_run_once(kind, cache):
    def double(x):
        calls.append(int(x))
        return 2 * x

    calls = []
    dataset = numbers(9) if kind is np.array else generated(kind(range(9)), None)
    iterator = dataset.map(double, cache=cache).create_tuple_iterator()
    assert [firsts(iterator) for _ in range(3)] == [list(range(0, 18, 2))] * 3
    assert calls == list(range(9))


@KINDS
@pytest.mark.parametrize("kept", [False, True], ids=["loops", "one iterator"])
def test_an_object_that_changes_between_epochs(kind, kept, cache):
    dataset = generated(source := kind([1, 2, 3]), cache)
    epochs = dataset.create_tuple_iterator() if kept else dataset
    assert firsts(epochs) == [1, 2, 3]
    source.offset = 10
    assert firsts(epochs) == [11, 12, 13]
    source.items[1] = 7
    assert firsts(epochs) == firsts(epochs) == [11, 17, 13]
    epochs.set_epoch(5)
    assert firsts(epochs) == [501, 507, 503]
    assert source.reads == 12
    assert firsts(generated(kind([1, 2, 3]), cache)) == [1, 2, 3]


def test_changes_reach_the_cache_of_worker_processes(cache):
    use("ray")
    iterator = generated(source := Table(range(6)), cache, num_parallel_workers=2).create_tuple_iterator()
    assert firsts(iterator) == firsts(iterator) == list(range(6))
    source.offset = 10
    assert firsts(iterator) == list(range(10, 16))
    assert held(cache) == 12


def test_a_closure_of_a_map_that_changes_between_epochs(cache):
    factor = 2
    iterator = numbers(3).map(lambda x: x * factor, cache=cache).create_tuple_iterator()
    assert firsts(iterator) == [0, 2, 4]
    factor = 3
    assert firsts(iterator) == [0, 3, 6]


@pytest.mark.parametrize("holder", [dict, types.SimpleNamespace])
def test_a_setting_beside_a_counter(holder, memory):
    def scaled(x):
        entries(state)["calls"] += 1
        return x * entries(state)["factor"]

    state, entries = holder(calls=0, factor=2), (lambda state: state) if holder is dict else vars
    dataset = numbers(3).map(scaled, cache=memory)
    assert firsts(dataset) == [0, 2, 4]
    entries(state)["factor"] = 3
    assert firsts(dataset) == firsts(dataset) == [0, 3, 6]
    assert entries(state)["calls"] == 6


def wrapped(value, depth):
    return types.SimpleNamespace(inner=wrapped(value, depth - 1)) if depth else value


def deep(n):
    chain = wrapped(n, 40)
    return lambda: [functools.reduce(getattr, ["inner"] * 40, chain)]


def repeated(n):
    lists = [[1], [2]]
    lists.append(lists[n - 1])
    return lambda: lists[2]


def subclassed(n):
    class Scaled(list):
        def __getitem__(self, index):
            return n * list.__getitem__(self, index)

    return Scaled([1])


def queued(n):
    class Queue(collections.deque):
        pass

    return Queue([n])


def slotted(n):
    class Slotted:
        __slots__ = ("n",)

        def __iter__(self):
            yield self.n

    (source := Slotted()).n = n
    return source


def masked(n):
    array = np.ma.array([1, 2], mask=[n != 1, n != 2])
    return lambda: array.compressed()


def memoized(n):
    function = functools.cache(lambda: n)
    return lambda: [function()]


def in_a_library_object(n):
    table = collections.OrderedDict(f=lambda: n)
    return lambda: [table["f"]()]


def with_an_attribute(n):
    def source():
        yield source.n

    source.n = n
    return source


def with_a_global(n):
    exec(f"N = {n}\ndef helper(): return N\ndef source(): yield helper()", namespace := {"__name__": "__main__"})
    return namespace["source"]


def one_shot(n):
    yield n


@pytest.mark.parametrize("version", [None, "1"])
@pytest.mark.parametrize(
    "make",
    [
        deep,
        repeated,
        subclassed,
        queued,
        slotted,
        masked,
        memoized,
        in_a_library_object,
        with_an_attribute,
        with_a_global,
        one_shot,
    ],
)
def test_sources_that_look_alike(make, version):
    cache = ds.DatasetCache(next(SESSIONS), version=version)
    assert [firsts(generated(make(n), cache)) for n in (1, 2, 1)] == [[1], [2], [1]]


def test_a_source_that_reads_the_environment(memory, monkeypatch):
    for part in ("1", "2"):
        monkeypatch.setenv("PART", part)
        assert firsts(generated(lambda: [os.environ["PART"]], memory)) == [part]
        monkeypatch.setenv("RANK", part)
        assert firsts(generated(lambda: [os.path.expandvars("$RANK")], memory)) == [part]


def test_files_that_a_source_names_or_maps(cache, tmp_path, monkeypatch):
    for index, text in enumerate(["a", "bb"]):
        (path := tmp_path / "text").write_text(text)
        assert firsts(generated(functools.partial(lambda path: [path.read_text()], path), cache)) == [text]
        (folder := tmp_path / text / "data").mkdir(parents=True)
        np.save(folder / "x.npy", [index])
        monkeypatch.chdir(folder.parent)
        assert firsts(generated(lambda root="data": np.load(f"{root}/x.npy"), cache)) == [index]
    np.save("whole.npy", np.arange(4))
    mapped, private = np.load("whole.npy", "r"), np.load("whole.npy", "c")
    assert [firsts(generated(part, cache)) for part in (mapped[:2], mapped[2:], private[:2])] == [
        [0, 1],
        [2, 3],
        [0, 1],
    ]
    private[0] = 9
    assert firsts(generated(private[:2], cache)) == [9, 1]


def test_a_long_table_of_paths(memory, tmp_path):
    (path := tmp_path / "text").write_text("a")
    table = [{"path": str(path), "times": 1} for _ in range(100)]
    dataset = generated(lambda: [Path(row["path"]).read_text() * row["times"] for row in table], memory)
    assert firsts(dataset) == ["a"] * 100
    path.write_text("bc")
    assert firsts(dataset) == ["bc"] * 100
    table[-1]["times"] = 2
    assert firsts(dataset) == ["bc"] * 99 + ["bcbc"]


def test_what_cannot_be_hashed_needs_a_version(caplog):
    def query(sql):
        return lambda: database.execute(sql)

    database, session = sqlite3.connect(":memory:", check_same_thread=False), next(SESSIONS)
    database.execute("create table t as select 1 as a, 2 as b")
    plain, first, second = (ds.DatasetCache(session, version=version) for version in (None, "1", "2"))
    with pytest.raises(RuntimeError, match=r"at test_cache_sources.py:\d+ holds a Connection.*version="):
        rows(generated(query("select a from t"), plain))
    assert firsts(numbers(1).map(lambda x: database.total_changes, cache=plain)) == [database.total_changes]
    assert "holds a Connection" in caplog.text
    assert [firsts(generated(query(f"select {name} from t"), first)) for name in "ab"] == [[1], [2]]
    database.execute("update t set a = 5")
    assert [firsts(generated(query("select a from t"), one)) for one in (first, second)] == [[1], [5]]
    database.close()


def test_a_file_that_is_opened_on_first_use(memory, tmp_path):
    class Lazy(Table):
        file, lock = None, threading.Lock()

        def __getitem__(self, index):
            self.file = self.file or open(path, "rb")  # noqa: SIM115
            return self.get(index)

    (path := tmp_path / "data").touch()
    dataset = generated(source := Lazy([1, 2]), memory)
    assert (firsts(dataset), firsts(dataset), source.reads) == ([1, 2], [1, 2], 2)
    source.offset = 1
    assert firsts(dataset) == [2, 3]
    source.file.close()


def test_a_later_run_finds_spilled_rows(tmp_path):
    script = """
        import dataclasses, sys
        import feedline as ds

        @dataclasses.dataclass
        class Words:
            words: set
            def __iter__(self):
                print("read", end=" ")
                return iter(sorted(self.words))

        cache = ds.DatasetCache(1, spilling=True)
        words = ds.GeneratorDataset(Words(set(sys.argv[1])), "x").map(lambda x: x.item().upper(), cache=cache)
        print(*(x.item() for (x,) in words))
    """
    assert [run_script(script, tmp_path, text).stdout for text in ("abc", "abc")] == ["read A B C\n", "A B C\n"]


# Arrays.


@pytest.mark.parametrize("shape", [(600, 2), (3, 5000)], ids=["small rows", "large rows"])
def test_arrays_that_differ_in_one_value(shape, cache):
    def sliced(array):
        return ds.NumpySlicesDataset(array, shuffle=False, cache=cache)

    dataset = sliced(array := np.zeros(shape))
    assert firsts(dataset) == array.tolist()
    array[1, -1] = 5
    assert firsts(sliced(np.zeros(shape))) == np.zeros(shape).tolist()
    assert firsts(dataset) == array.tolist()
    assert firsts(generated(np.zeros(shape), cache)) != firsts(generated(array, cache)) == array.tolist()


def test_transforms_that_differ_deep_in_an_array(memory):
    for middle in (1, 2):
        (extra := np.zeros(2001))[1000] = middle
        dataset = ds.NumpySlicesDataset(np.zeros((1, 1))).map(transforms.Concatenate(append=extra), cache=memory)
        assert sum(firsts(dataset)[0]) == middle


def test_changing_a_row_leaves_the_cache_alone(memory):
    dataset = ds.GeneratorDataset(
        lambda: [(np.zeros(2), {"ragged": [[1], [2, 3]], "y": [1]})], ["x", "d"], cache=memory
    )
    for _ in range(3):
        (row,) = rows(dataset)
        assert (row["x"].tolist(), row["d"]["ragged"], row["d"]["y"].tolist()) == ([0, 0], [[1], [2, 3]], [1])
        row["x"] += 1
        row["d"]["y"] += 1
        row["d"]["ragged"].clear()


# Streams, shards, resuming and bad rows.


def test_a_stream_that_is_left_early(cache):
    dataset = generated(source := Stream(range(3000)), cache)
    assert firsts(dataset.take(5)) == list(range(5))
    assert firsts(dataset) == list(range(3000))
    reads = source.reads
    assert firsts(dataset) == list(range(3000)) and source.reads == reads


def test_a_stream_that_carries_on_where_it_was_left(cache):
    class Queue(Counted):
        def __iter__(self):
            while self.items:
                yield self.items.pop()

    dataset = generated(Queue(range(3000)), cache)
    assert firsts(dataset.take(5)) == [2999, 2998, 2997, 2996, 2995]
    firsts(dataset)
    assert firsts(generated(Queue(range(3000)), cache)) == list(range(3000))[::-1]


@pytest.mark.parametrize("in_place", [False, True])
def test_a_stream_that_shuffles_itself_gives_each_row_once(in_place, cache):
    class Shuffled(Counted):
        def __iter__(self):
            random.shuffle(items := self.items if in_place else self.items.copy())
            return iter(items)

    dataset = generated(source := Shuffled(range(400)), None).map(abs, cache=cache)
    firsts(dataset.take(100))
    assert sorted(firsts(dataset)) == list(range(400))
    source.items.append(400)
    assert sorted(firsts(dataset)) == sorted(firsts(dataset)) == list(range(401))


@KINDS
def test_shards_share_a_cache(kind, cache):
    def shards(cache):
        datasets = [generated(kind(range(11)), cache, shuffle=True, num_shards=3, shard_id=rank) for rank in range(3)]
        return [firsts(dataset) for dataset in datasets * 2]

    assert shards(cache) == shards(None)
    assert held(cache) == 11


@KINDS
@pytest.mark.parametrize("warm", [False, True])
def test_resume_in_the_middle(kind, warm, cache):
    def loader(cache):
        dataset = generated(kind(range(30)), cache, shuffle=True).map(lambda x: x + ds.rng().random())
        return dataset.batch(4).create_tuple_iterator()

    plain, cached = loader(None), loader(cache)
    next(plain), next(plain)
    if warm:
        digests(loader(cache))
    cached.load_state_dict(json.loads(json.dumps(plain.state_dict())))
    assert [digests(cached) for _ in range(3)] == [digests(plain) for _ in range(3)]


@KINDS
def test_set_epoch_after_a_resume(kind, memory):
    first = generated(kind(range(4)), memory).create_tuple_iterator()
    assert firsts(first) == [0, 1, 2, 3]
    next(first)
    second = generated(kind(range(4)), memory).create_tuple_iterator()
    second.load_state_dict(first.state_dict())
    second.set_epoch(1)
    assert firsts(second) == [101, 102, 103]


@KINDS
def test_a_full_cache(kind, cache):
    cache = ds.DatasetCache(cache.session_id, size=1, spilling=cache.spilling)
    dataset = generated(kind(range(30)), None).map(lambda x: np.full(8192, x), cache=cache).map(np.max)
    assert [firsts(dataset) for _ in range(3)] == [list(range(30))] * 3
    assert 0 < held(cache) < 30


@KINDS
@pytest.mark.parametrize("where", ["source", "map"])
def test_bad_rows(kind, where, cache):
    class Holed(kind):
        def get(self, index):
            return self.items[index]

    def build(cache):
        source = Holed([1, 2, None if where == "source" else 0, 3, 6])
        return generated(source, None).map(lambda x: 6 // x.item(), cache=cache)

    for mode in (ds.ErrorSamplesMode.REPLACE, ds.ErrorSamplesMode.SKIP):
        ds.config.set_error_samples_mode(mode)
        assert firsts(build(cache)) == firsts(build(cache)) == firsts(build(None))
    assert firsts(build(cache)) == [6, 3, 2, 1]
    ds.config.set_error_samples_mode(ds.ErrorSamplesMode.RETURN)
    with pytest.raises(RuntimeError, match="row 2"):
        firsts(build(cache))


def test_a_stream_that_fails_is_not_taken_for_whole(cache):
    def source():
        yield from (1, 2)
        raise OSError("gone")

    for _ in range(2):
        with pytest.raises(RuntimeError, match="gone"):
            firsts(generated(source, cache))


def test_a_source_that_draws_is_refused(memory):
    with pytest.raises(RuntimeError, match="draws random numbers"):
        firsts(generated(lambda: (ds.rng().random() for _ in range(2)), memory))


def test_a_function_may_call_transforms_that_do_not_draw(memory):
    assert firsts(numbers(2).map(lambda x: transforms.OneHot(2)(x), cache=memory)) == [[1, 0], [0, 1]]
    with pytest.raises(RuntimeError, match="draws random numbers"):
        firsts(numbers(2).map(lambda x: transforms.RandomApply([transforms.Fill(1)])(x), cache=memory))


# The index.


def block_of(*records):
    tags = np.zeros((len(records), 3), np.uint64)
    tags[:, RECORD] = records
    return Block({"x": np.array(records)}, tags)


class Shelf:
    """A store that reports one more block each time that it is asked."""

    def __init__(self, **blocks):
        self.blocks, self.names = blocks, iter(blocks)

    def added(self):
        return [Segment(name := next(self.names), self.blocks[name].tags)]

    def open(self, name):
        return self.blocks[name]


def found(index, *records):
    hits = index.find(np.array(records), np.zeros(len(records), np.uint64))
    return {records[place]: int(block.columns["x"][row]) for place, (block, row) in hits.items()}


def test_two_threads_refresh_one_index():
    """The first thread stops between numbering a block and listing it, until the second has finished or must wait."""
    index, moved_on, lock = (
        CacheIndex(Shelf(a=block_of(0, 1), b=block_of(2, 3)), 4),
        threading.Event(),
        threading.Lock(),
    )
    second = threading.Thread(target=lambda: (index.refresh(), moved_on.set()))

    class TellingLock:
        def __enter__(self):
            if not lock.acquire(blocking=False):
                moved_on.set()
                lock.acquire()

        def __exit__(self, *error):
            lock.release()

    class PausingList(list):
        def append(self, name):
            if name == "a":
                second.start()
                moved_on.wait()
            super().append(name)

    index._lock, index._names = TellingLock(), PausingList(index._names)
    index.refresh()
    second.join()
    assert found(index, 0, 1, 2, 3) == {0: 0, 1: 1, 2: 2, 3: 3}


def test_find_checks_the_record_number_and_the_stamp():
    (index := CacheIndex(shelf := Shelf(a=block_of(0, 1, 2)), 3)).refresh()
    assert list(index.find(np.arange(3), np.array([0, 9, 0], np.uint64))) == [0, 2]
    shelf.blocks["a"] = block_of(2, 1)
    assert found(index, 0, 1, 2) == {1: 1}
