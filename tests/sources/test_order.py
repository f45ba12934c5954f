import json
import shutil

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sources_support import write
from support import firsts

import feedline as ds
from feedline.api.sources.files import FilesDataset
from feedline.ops.formats.lines import TextFile
from feedline.ops.ordering.file_order import chunked
from feedline.storage.paths import find_files


@pytest.fixture(autouse=True)
def inline():
    ds.config.set_executor("inline")


def files(root, *counts):
    """Files that hold the numbers from 0, given in reverse order."""
    ends = np.cumsum(counts)
    lines = ["".join(f"{n}\n" for n in range(end - count, end)) for count, end in zip(counts, ends)]
    return [write(root / f"{number}.txt", text) for number, text in enumerate(lines)][::-1]


def numbers(source):
    return [int(text) for text in firsts(source)]


def by_file(paths, shards, shard, shuffle=False, num_samples=None):
    op = TextFile(find_files("Test", paths), "utf-8")
    return FilesDataset(op, num_samples, None, shuffle, shards, shard, by_file=True)


def test_shuffle_levels(tmp_path):
    paths, runs = files(tmp_path, 10, 0, 10, 10, 10), np.arange(40).reshape(4, 10).tolist()

    def epochs(level):
        dataset = ds.TextFileDataset(paths, shuffle=level, num_parallel_workers=3)
        return [np.reshape(numbers(dataset), (4, 10)).tolist() for _ in range(4)]

    assert epochs(False) == [runs] * 4
    for level, keeps in [
        (ds.Shuffle.FILES, lambda epoch: sorted(epoch) == runs),
        (ds.Shuffle.INFILE, lambda epoch: list(map(sorted, epoch)) == runs),
        (True, lambda epoch: sorted(np.ravel(epoch)) == list(range(40)) and sorted(map(sorted, epoch)) != runs),
    ]:
        found = epochs(level)
        assert all(map(keeps, found)) and len(set(map(str, found))) > 1, level


def test_num_samples_cuts_after_shuffling_and_counts_per_shard(tmp_path):
    paths = files(tmp_path, 50, 50)
    picked = numbers(ds.TextFileDataset(paths, num_samples=20))
    assert len(set(picked)) == 20 and max(n % 50 for n in picked) > 20
    assert numbers(ds.TextFileDataset(paths, 2, shuffle=False, num_shards=2, shard_id=1)) == [50, 51]
    assert len(ds.TextFileDataset(paths, 500)) == len(ds.TextFileDataset(paths, 0)) == 100


@pytest.mark.parametrize(
    ("counts", "expected"),
    [
        ((7, 3), [[0, 1, 2, 3], [4, 5, 6, 7], [8, 9, 0, 1]]),
        ((10, 10, 3), [list(range(12)), [*range(12, 23), 0]]),
        ((3,), [[0, 1], [2, 0]]),
        ((2,), [[0], [1], [0], [1], [0]]),
        ((0,), [[], []]),
    ],
)
@pytest.mark.parametrize("shuffle", [False, True])
def test_shards_have_one_length_and_padding_is_marked(tmp_path, counts, expected, shuffle):
    paths, world = files(tmp_path, *counts), len(expected)
    shards = [ds.TextFileDataset(paths, shuffle=shuffle, num_shards=world, shard_id=k) for k in range(world)]
    marked = [list(shard.mark_padding()) for shard in shards]
    assert [len(shard) for shard in shards] == list(map(len, marked)) == list(map(len, expected))
    assert shuffle or [[int(text) for text, _ in shard] for shard in marked] == expected
    assert sorted(int(text) for shard in marked for text, padding in shard if not padding) == list(range(sum(counts)))


@pytest.mark.parametrize("shuffle", [False, True, ds.Shuffle.FILES])
@pytest.mark.parametrize("window", [None, 5])
@pytest.mark.parametrize("worlds", [(4, 3), (1, 3, 2), (5, 1)])
def test_a_state_moves_to_another_world_size(tmp_path, shuffle, window, worlds):
    paths, state, seen = files(tmp_path, 20, 17, 4), None, []
    for turn, world in enumerate(worlds, 1):
        saved = state
        for rank in range(world):
            dataset = ds.TextFileDataset(paths, shuffle=shuffle, num_shards=world, shard_id=rank)
            with (dataset.shuffle(window) if window else dataset).mark_padding().create_tuple_iterator() as iterator:
                if saved:
                    iterator.load_state_dict(saved)
                taken = list(iterator) if turn == len(worlds) else [next(iterator) for _ in range(3)]
                seen += [int(text) for text, padding in taken if not padding]
                state = json.loads(json.dumps(iterator.state_dict()))
    assert sorted(seen) == list(range(41))


def test_shards_of_whole_files(tmp_path):
    paths = files(tmp_path, 10, 10, 3)
    expected = [[*range(10), 20, 21, 22], list(range(10, 20))]
    assert [numbers(by_file(paths, 2, k)) for k in range(2)] == expected
    shuffled = [numbers(by_file(paths, 2, k, True)) for k in range(2)]
    assert list(map(sorted, shuffled)) == expected != shuffled
    assert [len(by_file(paths, 2, k, True, 11)) for k in range(2)] == [11, 10]
    assert [len(numbers(by_file(paths, 2, k).level())) for k in range(2)] == [13, 13]
    with pytest.raises(RuntimeError, match=r"3 files to 4 shards.*shard_equal_rows"):
        len(by_file(paths, 4, 0))
    with by_file(paths, 2, 0).create_tuple_iterator() as two, by_file(paths, 3, 0).create_tuple_iterator() as three:
        next(two)
        with pytest.raises(ValueError, match=r"TextFileDataset .* deals whole files"):
            three.load_state_dict(two.state_dict())
            next(three)


def test_a_state_follows_the_data_and_not_its_folder(tmp_path):
    files(tmp_path / "old", 5, 5)
    with ds.TextFileDataset(tmp_path / "old").create_tuple_iterator() as iterator:
        next(iterator)
        state, rest = iterator.state_dict(), numbers(iterator)

    def resumed():
        with ds.TextFileDataset(tmp_path / "new").create_tuple_iterator() as iterator:
            iterator.load_state_dict(state)
            return numbers(iterator)

    shutil.copytree(tmp_path / "old", tmp_path / "new", copy_function=shutil.copy)
    assert resumed() == rest
    write(tmp_path / "new" / "0.txt", "9\n" * 5)
    with pytest.raises(ValueError, match="TextFileDataset"):
        resumed()


def test_samplers_and_split(tmp_path):
    dataset = ds.TextFileDataset(files(tmp_path, 6, 4), shuffle=False, num_shards=2, shard_id=1)
    dataset.add_sampler(ds.SubsetSampler([3, 0]))
    assert numbers(dataset) == [8, 5]
    dataset.use_sampler(ds.SequentialSampler(7))
    assert numbers(dataset) == [7, 8, 9]
    big, small = ds.TextFileDataset(tmp_path).split([7, 3])
    assert sorted(numbers(big) + numbers(small)) == list(range(10))


@given(st.lists(st.integers(1, 9), min_size=1, max_size=30), st.integers(1, 6), st.integers(0, 2**63))
def test_a_chunked_order_finishes_each_window_of_chunks_before_the_next(chunks, window, key):
    order = chunked(np.array(chunks), window, key).pick(np.arange(sum(chunks)))
    assert sorted(order) == list(range(sum(chunks)))
    left, begun = list(chunks), set()
    for chunk in np.repeat(np.arange(len(chunks)), chunks)[order]:
        begun.add(chunk)
        left[chunk] -= 1
        assert sum(left[one] > 0 for one in begun) <= window
