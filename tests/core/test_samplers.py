import collections

import numpy as np
import pytest
import torch
from support import firsts, numbers, run_script, streamed

import feedline as ds
from feedline.native._order import permute


def picked(sampler, count=10):
    dataset = numbers(count, sampler=sampler)
    found = firsts(dataset)
    assert len(found) == len(dataset)
    return found


def test_fixed_samplers():
    assert picked(ds.SequentialSampler(7)) == [7, 8, 9]
    assert picked(ds.SequentialSampler(2, 3)) == [2, 3, 4]
    assert picked([3, 3, 0]) == picked(ds.SubsetSampler([3, 3, 0, 1], 3)) == [3, 3, 0]
    assert picked(iter([5, 1])) == [5, 1]
    assert picked(torch.utils.data.SequentialSampler(range(3))) == [0, 1, 2]
    parent = ds.SequentialSampler(1, 3)
    parent.add_child(child := ds.SequentialSampler(4, 5))
    assert (picked(parent), parent.get_child(), parent.get_num_samples()) == ([5, 6, 7], child, 3)


def test_random_samplers():
    assert sorted(picked(ds.RandomSampler(), 50)) == list(range(50)) != picked(ds.RandomSampler(), 50)
    assert len(set(firsts(numbers(50, num_samples=50)))) == 50
    assert len(drawn := picked(ds.RandomSampler(True, 200))) == 200 and set(drawn) == set(range(10))
    assert sorted(picked(ds.SubsetRandomSampler([9, 2, 2, 4]))) == [2, 2, 4, 9]


def test_every_order_of_four_rows_is_as_likely():
    orders = collections.Counter(tuple(permute(np.arange(4), 4, 4, key)) for key in range(24_000))
    assert len(orders) == 24
    assert sum((count - 1000) ** 2 / 1000 for count in orders.values()) < 50  # chi-squared, 23 degrees of freedom


def test_a_large_shuffle_leaves_no_trace_of_the_order():
    order = permute(np.arange(300_000), 300_000, 300_000, 5)
    assert np.array_equal(np.sort(order), np.arange(300_000))
    assert all(abs(np.corrcoef(order[:-lag], order[lag:])[0, 1]) < 0.01 for lag in (1, 2, 512))
    assert np.array_equal(permute(order, 300_000, 300_000, 5, inverse=True), np.arange(300_000))


def test_a_billion_rows_need_no_list():
    class Billion:
        def __len__(self):
            return 10**9

        def __getitem__(self, index):
            return index

    (batch,) = firsts(ds.GeneratorDataset(Billion(), "x", num_shards=8, shard_id=3).batch(1000).take(1))
    assert len(set(batch)) == 1000 and 4e8 < np.mean(batch) < 6e8


def test_weights():
    counts = np.bincount(picked(ds.WeightedRandomSampler([1, 0, 3], 4000), 3))
    assert counts[1] == 0 and 900 < counts[0] < 1100
    assert sorted(picked(ds.WeightedRandomSampler([1, 0, 3, 1e-9], replacement=False), 4)) == [0, 2, 3]


def test_weighted_sampling_with_sharding():
    def shard(count, rank):
        sampler = ds.DistributedSampler(count, rank, shuffle=False)
        sampler.add_child(ds.WeightedRandomSampler(range(10), 30))
        return picked(sampler)

    assert [shard(3, rank) for rank in range(3)] == [shard(1, 0)[rank::3] for rank in range(3)]


def test_pk(photos):
    labels = [row[1].item() for row in ds.ImageFolderDataset(photos, sampler=ds.PKSampler(10))]
    assert labels == [0] * 10 + [1] * 10 + [2] * 10
    files = [row[0].tobytes() for row in ds.ImageFolderDataset(photos, sampler=ds.PKSampler(8, shuffle=True))]
    assert len(set(files)) == 24


def test_shards():
    def shards(**options):
        return [picked(ds.DistributedSampler(3, rank, shuffle=False, **options)) for rank in range(3)]

    assert shards() == [[0, 3, 6, 9], [1, 4, 7, 0], [2, 5, 8, 1]]
    assert shards(offset=1) == [[2, 5, 8], [0, 3, 6, 9], [1, 4, 7]]
    assert shards(num_samples=2) == [[0, 3], [1, 4], [2, 5]]
    assert [firsts(streamed(7, num_shards=3, shard_id=rank)) for rank in range(3)] == [[0, 3, 6], [1, 4, 6], [2, 5, 6]]


def test_unseeded_ranks_agree_and_unseeded_runs_differ(tmp_path):
    script = """
        import sys
        from support import firsts, numbers
        shard = numbers(40, num_shards=2, shard_id=int(sys.argv[1]))
        print([firsts(shard), firsts(shard), firsts(numbers(40, shuffle=True)), firsts(numbers(40).split([9, 31])[0])])
    """
    a, b = (eval(run_script(script, tmp_path, rank).stdout) for rank in range(2))
    assert sorted(a[0] + b[0]) == sorted(a[1] + b[1]) == list(range(40))
    assert a[0] != a[1] and a[2] != b[2] and a[3] == b[3]


def test_a_sampler_of_ones_own():
    class Backwards(ds.Sampler):
        passes = 0

        def __iter__(self):
            self.passes += 1
            return iter(range(self.dataset_size - 1, self.passes, -1))

    dataset = numbers(5, sampler=Backwards())
    assert [firsts(dataset), firsts(dataset)] == [[4, 3, 2], [4, 3]]
    assert picked(Backwards(num_samples=2)) == [9, 8]


def test_samplers_change_a_source_in_place():
    source = numbers(10, sampler=ds.SequentialSampler(4))
    later = source.batch(2)
    source.add_sampler(ds.SequentialSampler(1, 3))
    assert firsts(later) == [[5, 6], [7]]
    source.use_sampler(ds.SubsetSampler([9]))
    assert firsts(later) == [[9]]
    with pytest.raises(ValueError, match="random access"):
        streamed(3).use_sampler(ds.SubsetSampler([1]))


@pytest.mark.parametrize("sampler", [[10], [-1], ds.SequentialSampler(10), ds.WeightedRandomSampler([1] * 11)])
def test_samplers_that_do_not_fit_the_data(sampler):
    with pytest.raises(RuntimeError, match="10 rows"):
        picked(sampler)


@pytest.mark.parametrize(
    ("build", "error"),
    [
        (lambda root: ds.ImageFolderDataset(root, sampler=[1], shuffle=False), RuntimeError),
        (lambda root: ds.ImageFolderDataset(root, num_shards=2), RuntimeError),
        (lambda root: ds.ImageFolderDataset(root, num_shards=2, shard_id=2), ValueError),
        (lambda root: ds.ImageFolderDataset(root, num_samples=-1), ValueError),
        (lambda root: ds.ImageFolderDataset(root, shuffle=1), TypeError),
        (lambda root: ds.ImageFolderDataset(root, shuffle=ds.Shuffle.GLOBAL), TypeError),
        (lambda root: ds.GeneratorDataset([1], "x", sampler=[0], shuffle=True), ValueError),
        (lambda root: ds.GeneratorDataset([1], "x", shard_id=0), ValueError),
        (lambda root: ds.GeneratorDataset([1], "x", sampler=ds.PKSampler(1)), ValueError),
        (lambda root: ds.GeneratorDataset(iter([1]), "x", sampler=[0]), ValueError),
        (lambda root: ds.DistributedSampler(2, 2), RuntimeError),
        (lambda root: ds.DistributedSampler(2, 0, offset=3), RuntimeError),
        (lambda root: ds.SequentialSampler(-1), RuntimeError),
        (lambda root: ds.SubsetSampler(["a"]), TypeError),
        (lambda root: ds.WeightedRandomSampler([0, 0]), RuntimeError),
        (lambda root: ds.PKSampler(2, num_class=3), NotImplementedError),
        (lambda root: ds.RandomSampler(1), TypeError),
    ],
)
def test_refusals(photos, build, error):
    with pytest.raises(error):
        build(photos)
