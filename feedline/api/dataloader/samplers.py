"""The samplers of a `DataLoader`: plain iterables of indices."""

import itertools
import sys
from collections.abc import Iterable, Iterator
from typing import Any, Generic, TypeVar

import numpy as np

from feedline.common.checks import Count, Positive, checked

T_co = TypeVar("T_co", covariant=True)


class Sampler(Generic[T_co]):
    """The base class for a `DataLoader`'s samplers: define `__iter__`."""

    def __init__(self, data_source: Any = None) -> None:
        pass

    def __iter__(self) -> Iterator[T_co]:
        raise NotImplementedError(f"{type(self).__name__} must define __iter__.")


class SequentialSampler(Sampler[int]):
    """The indices of `data_source` in order."""

    def __init__(self, data_source: Any) -> None:
        self.data_source = data_source

    def __iter__(self) -> Iterator[int]:
        return iter(range(len(self)))

    def __len__(self) -> int:
        return len(self.data_source)


class RandomSampler(Sampler[int]):
    """`num_samples` random indices, by default all. Without a `generator`, they follow `numpy.random.seed`."""

    @checked
    def __init__(
        self,
        data_source: Any,
        replacement: bool = False,
        num_samples: Positive | None = None,
        generator: np.random.Generator | None = None,
    ) -> None:
        self.data_source, self.replacement, self.generator = data_source, replacement, generator
        self._num_samples = num_samples

    @property
    def num_samples(self) -> int:
        return self._num_samples or len(self.data_source)

    def __iter__(self) -> Iterator[int]:
        rng, size = self.generator or np.random.default_rng(np.random.randint(2**31)), len(self.data_source)
        if self.replacement:
            return iter(rng.integers(size, size=len(self)).tolist())
        orders = [rng.permutation(size).tolist() for _ in range(0, len(self), size or len(self) + 1)]
        return itertools.islice(itertools.chain(*orders), len(self))

    def __len__(self) -> int:
        return self.num_samples


def batches_of(items: Iterable[Any], size: int, drop_last: bool) -> Iterator[list[Any]]:
    remaining = iter(items)
    while (batch := list(itertools.islice(remaining, size))) and (len(batch) == size or not drop_last):
        yield batch


class BatchSampler(Sampler[list[Any]]):
    """Another sampler's indices in lists of `batch_size`."""

    @checked
    def __init__(self, sampler: Any, batch_size: Positive, drop_last: bool) -> None:
        self.sampler, self.batch_size, self.drop_last = sampler, batch_size, drop_last

    def __iter__(self) -> Iterator[list[Any]]:
        return batches_of(self.sampler, self.batch_size, self.drop_last)

    def __len__(self) -> int:
        whole, rest = divmod(len(self.sampler), self.batch_size)
        return whole + bool(rest and not self.drop_last)


def _rank_and_ranks() -> tuple[int, int]:
    """Those of MindSpore's communication group, if it has been started."""
    group = sys.modules.get("mindspore.communication")
    return (group.get_rank(), group.get_group_size()) if group and group.GlobalComm.INITED else (0, 1)


class DistributedSampler(Sampler[int]):
    """Every `num_replicas`-th index of one order, from `rank` on. Call `set_epoch` for a new order.

    Ranks get as many each: the order is padded from its start, or cut with `drop_last`.
    """

    @checked
    def __init__(
        self,
        dataset: Any,
        num_replicas: Positive | None = None,
        rank: Count | None = None,
        shuffle: bool = True,
        seed: Count = 0,
        drop_last: bool = False,
    ) -> None:
        self.rank = _rank_and_ranks()[0] if rank is None else rank
        self.num_replicas = num_replicas or _rank_and_ranks()[1]
        if self.rank >= self.num_replicas:
            raise ValueError(f"DistributedSampler: rank must be from 0 to {self.num_replicas - 1}, got {self.rank}.")
        self.dataset, self.shuffle, self.seed, self.drop_last, self.epoch = dataset, shuffle, seed, drop_last, 0

    def set_epoch(self, epoch: int) -> None:
        self.epoch = epoch

    def __iter__(self) -> Iterator[int]:
        size = len(self.dataset)
        order = np.random.default_rng(self.seed + self.epoch).permutation(size) if self.shuffle else np.arange(size)
        return iter(np.resize(order, len(self) * self.num_replicas)[self.rank :: self.num_replicas].tolist())

    def __len__(self) -> int:
        whole, rest = divmod(len(self.dataset), self.num_replicas)
        return whole + bool(rest and not self.drop_last)
