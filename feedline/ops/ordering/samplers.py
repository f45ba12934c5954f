"""Samplers: which rows a source gives, and in which order."""

import contextlib
import copy
import enum
import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence, Sized
from typing import Annotated, Any, NamedTuple, Self

import numpy as np

from feedline.blocks.keys import derive, uniform_many
from feedline.common.checks import Count, at_least, checked
from feedline.common.hashing import array_digest
from feedline.native._order import permute
from feedline.ops.user_objects import pass_epoch_to, scratch_copy

_PARTIAL_WINDOW = 1_000_000


class Shuffle(str, enum.Enum):  # noqa: UP042 - a member's str() is "Shuffle.FILES", as in MindSpore
    """How thoroughly a source is shuffled."""

    FALSE = "false"
    ADAPTIVE = "adaptive"
    GLOBAL = "global"
    PARTIAL = "partial"
    FILES = "files"
    INFILE = "infile"


class Order(NamedTuple):
    """One lap's order: how many rows, and a function from positions to the rows they stand for."""

    size: int
    pick: Callable[[np.ndarray], np.ndarray]

    def head(self, count: int | None) -> "Order":
        return Order(min(self.size, count or self.size), self.pick)


class Population(NamedTuple):
    """The rows that a sampler picks from."""

    size: int
    labels: Callable[[str], np.ndarray]
    files: np.ndarray | None  # rows per file


def listed(rows: np.ndarray) -> Order:
    return Order(len(rows), rows.take)


def shuffled(size: int, key: int, window: int | None = None) -> Order:
    return Order(size, lambda positions: permute(positions, size, window or size, key))


def shuffled_by(level: Shuffle | bool, rows: Population, key: int) -> Order:
    """The order for a shuffle level. Memory does not grow with the number of rows."""
    if level in (False, Shuffle.FALSE):
        return Order(rows.size, lambda positions: positions)
    if level == Shuffle.PARTIAL:
        return shuffled(rows.size, key, _PARTIAL_WINDOW)
    if level not in (Shuffle.FILES, Shuffle.INFILE):
        return shuffled(rows.size, key)
    if rows.files is None:
        raise ValueError(f"{level} needs a source that is a set of record files.")
    counts = np.asarray(rows.files, np.int64)
    starts = np.cumsum(counts) - counts
    files = np.arange(len(counts))
    if level == Shuffle.FILES:
        files = permute(files, len(files), len(files), key)
    ends = np.cumsum(counts[files])

    def pick(positions: np.ndarray) -> np.ndarray:
        turn = np.searchsorted(ends, positions, "right")
        file = files[turn]
        inside = positions - (ends[turn] - counts[file])
        if level == Shuffle.INFILE:
            for one in np.unique(file).tolist():
                inside[file == one] = shuffled(int(counts[one]), derive(key, one)).pick(inside[file == one])
        return starts[file] + inside

    return Order(rows.size, pick)


def as_indices(owner: str, indices: Any) -> np.ndarray:
    array = np.array(indices if hasattr(indices, "__len__") else list(indices))
    if array.size and (array.dtype.kind not in "iu" or array.ndim > 1):
        raise TypeError(f"{owner}: indices must be integers, got {array.dtype.name} of shape {array.shape}.")
    return array.astype(np.int64).reshape(-1)


def require_in_range(owner: str, indices: np.ndarray, size: int) -> np.ndarray:
    if len(wrong := indices[(indices < 0) | (indices >= size)]):
        raise ValueError(f"{owner} gave the index {wrong[0]}, but there are {size} rows.")
    return indices


def _by_position(indices: Any) -> Iterator[int]:
    """The items of an object with `__getitem__`: up to its length, or without one up to an `IndexError`."""
    with contextlib.suppress(*() if isinstance(indices, Sized) else (IndexError,)):
        for position in range(len(indices)) if isinstance(indices, Sized) else itertools.count():
            yield indices[position]


class BaseSampler:
    """What all samplers share."""

    num_samples: int | None = None
    child_sampler: "BaseSampler | None" = None
    _shuffles = False
    _user_code = False

    def add_child(self, sampler: "BaseSampler") -> None:
        """Run `sampler` first. This sampler then picks positions in its output."""
        if not isinstance(sampler, BaseSampler):
            raise TypeError(f"add_child: expected a sampler, got {type(sampler).__name__}.")
        if self.child_sampler is not None:
            raise RuntimeError(f"add_child: this {type(self).__name__} has a child already.")
        if any(link is self for link in sampler._chain()):
            raise RuntimeError("add_child: a sampler cannot be its own descendant.")
        self.child_sampler = sampler

    def get_child(self) -> "BaseSampler | None":
        return self.child_sampler

    def get_num_samples(self) -> int | None:
        """The most rows that this sampler and its children give, or None if the data decides."""
        below = self.child_sampler.get_num_samples() if self.child_sampler else None
        return min(filter(None, (self.num_samples, below)), default=None)

    def is_shuffled(self) -> bool:
        return any(link._shuffles for link in self._chain())

    def get_shuffle_mode(self) -> Shuffle:
        """How this sampler itself shuffles."""
        level = getattr(self, "shuffle", self._shuffles)
        return level if isinstance(level, Shuffle) else Shuffle.GLOBAL if level is True else Shuffle.FALSE

    def is_sharded(self) -> bool:
        return any(getattr(link, "num_shards", 1) > 1 for link in self._chain())

    def __bool__(self) -> bool:
        return True

    def _chain(self) -> list["BaseSampler"]:
        """The samplers in the order in which they run."""
        return [*(self.child_sampler._chain() if self.child_sampler else ()), self]

    def _order(self, rows: Population, key: int) -> Order:
        raise NotImplementedError

    def _stand_in(self) -> "BaseSampler":
        """A sampler that gives this one's next order, and leaves this one as it is."""
        return self

    def _set_epoch(self, epoch: int) -> None:
        pass

    def _identity(self) -> Any:
        fields = {name: value for name, value in vars(self).items() if name != "child_sampler"}
        return {name: array_digest(value) if isinstance(value, np.ndarray) else value for name, value in fields.items()}


class Sampler(BaseSampler):
    """The base class for samplers of your own: define `__iter__`, which can read `self.dataset_size`.

    `__getitem__` with `__len__` does as well. It is iterated once per epoch, in your process.
    """

    dataset_size = 0
    _user_code = True

    @checked
    def __init__(self, num_samples: Count | None = None) -> None:
        self.num_samples = num_samples

    def __iter__(self) -> Iterator[int]:
        if not hasattr(self, "__getitem__"):
            raise NotImplementedError(f"{type(self).__name__} must define __iter__.")
        return _by_position(self)

    def reset(self) -> None:
        """Called after each pass."""

    def get_indices(self) -> np.ndarray:
        """Iterate it once, up to `num_samples` indices. It may give them one by one or in arrays."""
        indices: list[Any] = list(itertools.islice(self, self._most()))
        if indices and np.ndim(indices[0]):
            indices = list(itertools.chain.from_iterable(indices))
        return as_indices(type(self).__name__, indices)

    def _most(self) -> int | None:
        return self.num_samples or None

    def _order(self, rows: Population, key: int) -> Order:
        self.dataset_size = rows.size
        indices = self.get_indices()
        self.reset()
        return listed(require_in_range(type(self).__name__, indices, rows.size))

    def _stand_in(self) -> "BaseSampler":
        return scratch_copy(self)

    def _set_epoch(self, epoch: int) -> None:
        pass_epoch_to(self, epoch)

    def _identity(self) -> Any:
        return self.num_samples


class IterableSampler(Sampler):
    """Any iterable of indices, such as a PyTorch sampler."""

    def __init__(self, sampler: Any, num_samples: int | None = None) -> None:
        super().__init__(num_samples)
        if not (isinstance(sampler, Iterable) or hasattr(sampler, "__getitem__")) or isinstance(sampler, str | type):
            raise TypeError(f"sampler must be a sampler or an iterable of indices, got {sampler!r}.")
        self.sampler = list(itertools.islice(sampler, self._most())) if isinstance(sampler, Iterator) else sampler

    def __iter__(self) -> Iterator[int]:
        return iter(self.sampler) if isinstance(self.sampler, Iterable) else _by_position(self.sampler)

    def _stand_in(self) -> "BaseSampler":
        return type(self)(scratch_copy(self.sampler), self.num_samples)

    def _set_epoch(self, epoch: int) -> None:
        pass_epoch_to(self.sampler, epoch)


class IterSampler(IterableSampler):
    """A sampler made of any object with `__iter__` or `__getitem__`, so that it can have or be a child.

    It gives `num_samples` indices at most, or without that as many as the object's `__len__` says.
    """

    def get_num_samples(self) -> int | None:
        return self._most()

    def _most(self) -> int | None:
        source = getattr(self, "sampler", None)
        return self.num_samples or (len(source) if isinstance(source, Sized) else None)


class SequentialSampler(BaseSampler):
    """Rows in order, from `start_index`."""

    @checked
    def __init__(
        self, start_index: Annotated[int, at_least(0, RuntimeError)] | None = None, num_samples: Count | None = None
    ) -> None:
        self.start_index, self.num_samples = start_index or 0, num_samples

    def _order(self, rows: Population, key: int) -> Order:
        start = self.start_index
        if start and start >= rows.size:
            raise ValueError(f"SequentialSampler starts at {start}, but there are {rows.size} rows.")
        return Order(rows.size - start, lambda positions: positions + start).head(self.num_samples)


class RandomSampler(BaseSampler):
    """Rows in a new random order each epoch. With `replacement`, `num_samples` may exceed the number of rows."""

    _shuffles = True

    @checked
    def __init__(
        self, replacement: bool = False, num_samples: Count | None = None, shuffle: Shuffle = Shuffle.GLOBAL
    ) -> None:
        if shuffle == Shuffle.FALSE or (replacement and shuffle not in (Shuffle.GLOBAL, Shuffle.ADAPTIVE)):
            raise ValueError(f"RandomSampler: {shuffle} does not fit replacement={replacement}.")
        self.replacement, self.num_samples, self.shuffle = replacement, num_samples, shuffle

    def get_num_samples(self) -> int | None:
        return self.num_samples if self.replacement and self.num_samples else super().get_num_samples()

    def _order(self, rows: Population, key: int) -> Order:
        if not self.replacement or not rows.size:
            return shuffled_by(self.shuffle, rows, key).head(self.num_samples)
        return Order(self.num_samples or rows.size, lambda at: (uniform_many(key, at) * rows.size).astype(np.int64))


class SubsetSampler(BaseSampler):
    """The rows at `indices`, in that order."""

    @checked
    def __init__(self, indices: Iterable[Any] | int, num_samples: Count | None = None) -> None:
        self.indices = as_indices(type(self).__name__, [indices] if isinstance(indices, int) else indices)
        self.num_samples = num_samples

    def get_num_samples(self) -> int | None:
        return min(len(self.indices), self.num_samples or len(self.indices))

    def _order(self, rows: Population, key: int) -> Order:
        indices = require_in_range(type(self).__name__, self.indices, rows.size)
        order = shuffled_by(self._shuffles, rows._replace(size=len(indices)), key)
        return Order(len(indices), lambda positions: indices[order.pick(positions)]).head(self.num_samples)


class SubsetRandomSampler(SubsetSampler):
    """The rows at `indices`, in a new random order each epoch."""

    _shuffles = True


class WeightedRandomSampler(BaseSampler):
    """Draws row i in proportion to `weights[i]`, as many times as there are rows unless `num_samples` is given."""

    _shuffles = True

    @checked
    def __init__(self, weights: Any, num_samples: Count | None = None, replacement: bool = True) -> None:
        array = np.atleast_1d(np.asarray(weights))
        if array.dtype.kind not in "iuf" or array.ndim > 1:
            raise TypeError("WeightedRandomSampler: weights must be a list of numbers.")
        if not np.isfinite(array).all() or (array < 0).any() or not array.any():
            raise RuntimeError("WeightedRandomSampler: weights must be finite, not negative, and not all zero.")
        self.weights, self.num_samples, self.replacement = array.astype(np.float64), num_samples, replacement

    def _order(self, rows: Population, key: int) -> Order:
        if len(self.weights) > rows.size:
            raise ValueError(f"WeightedRandomSampler has {len(self.weights)} weights for {rows.size} rows.")
        possible = np.flatnonzero(self.weights)
        weights = self.weights[possible]
        if not self.replacement:  # the order in which exponential clocks with these rates ring
            times = -np.log1p(-uniform_many(key, possible)) / weights
            return listed(possible[np.argsort(times, kind="stable")]).head(self.num_samples)
        edges = np.cumsum(weights)
        return Order(
            self.num_samples or rows.size,
            lambda at: possible[np.searchsorted(edges[:-1], uniform_many(key, at) * edges[-1], "right")],
        )


class PKSampler(BaseSampler):
    """`num_val` random rows of each class, grouped by class. Rows repeat only where a class has too few."""

    _shuffles = True

    @checked
    def __init__(
        self,
        num_val: Annotated[int, at_least(1, RuntimeError)],
        num_class: int | None = None,
        shuffle: bool = False,
        class_column: str = "label",
        num_samples: Count | None = None,
    ) -> None:
        if num_class is not None:
            raise NotImplementedError("PKSampler: num_class is not supported; every class is sampled.")
        self.num_val, self.shuffle, self.class_column, self.num_samples = num_val, shuffle, class_column, num_samples

    def _order(self, rows: Population, key: int) -> Order:
        labels = rows.labels(self.class_column)
        mixed = shuffled(rows.size, key).pick(np.arange(rows.size)) if rows.size else np.arange(0)
        by_class = mixed[np.argsort(labels[mixed], kind="stable")]
        _, starts, counts = np.unique(labels[by_class], return_index=True, return_counts=True)
        picks = by_class[starts[:, None] + np.arange(self.num_val) % counts[:, None]]
        classes = shuffled_by(self.shuffle, rows._replace(size=len(picks)), derive(key, 1))
        return listed(picks[classes.pick(np.arange(len(picks)))].reshape(-1)).head(self.num_samples)


class DistributedSampler(BaseSampler):
    """One of `num_shards` disjoint shares of the rows. All shards stride one order, new each epoch under `shuffle`.

    Shards are padded to one length with rows from the start. With an `offset` they are not, and position i goes to
    shard `(i + offset) % num_shards`.
    """

    @checked
    def __init__(
        self,
        num_shards: Annotated[int, at_least(1, RuntimeError)],
        shard_id: int,
        shuffle: bool | Shuffle = True,
        num_samples: Count | None = None,
        offset: int = -1,
    ) -> None:
        if not 0 <= shard_id < num_shards:
            raise RuntimeError(f"DistributedSampler: shard_id must be from 0 to {num_shards - 1}, got {shard_id}.")
        if not -1 <= offset <= num_shards:
            raise RuntimeError(f"DistributedSampler: offset must be from -1 to {num_shards}, got {offset}.")
        self.num_shards, self.shard_id, self.shuffle = num_shards, shard_id, shuffle
        self.num_samples, self.offset = num_samples, offset
        self._shuffles = shuffle not in (False, Shuffle.FALSE)

    def set_offset(self, offset: int) -> Self:
        """Change `offset`, before the sampler is used. Returns the sampler."""
        self.offset = DistributedSampler(self.num_shards, self.shard_id, offset=offset).offset
        return self

    def get_num_samples(self) -> int | None:
        below = self.child_sampler.get_num_samples() if self.child_sampler else None
        return min(filter(None, (self.num_samples, below and -(-below // self.num_shards))), default=None)


def as_sampler(sampler: Any, num_samples: int | None = None) -> BaseSampler:
    """A sampler as it is, or one that gives up to `num_samples` of some indices."""
    if isinstance(sampler, BaseSampler):
        return sampler
    fixed = isinstance(sampler, Sequence | np.ndarray | int) and not isinstance(sampler, str)
    return SubsetSampler(sampler, num_samples) if fixed else IterableSampler(sampler, num_samples)


def stacked(parent: BaseSampler, child: BaseSampler | None) -> BaseSampler:
    """`parent` with `child` at the far end of its chain. Neither is changed."""
    if child is None:
        return parent
    linked = copy.copy(parent)
    linked.child_sampler = stacked(parent.child_sampler, child) if parent.child_sampler else child
    return linked
