"""The arguments that all sources share."""

from collections.abc import Iterable, Sequence
from typing import Protocol, runtime_checkable

from feedline.common.checks import Name, as_names
from feedline.ops.formats.record_source import PythonColumns
from feedline.ops.ordering.samplers import (
    BaseSampler,
    DistributedSampler,
    RandomSampler,
    SequentialSampler,
    Shuffle,
    as_sampler,
)


@runtime_checkable
class Indexable(Protocol):
    def __getitem__(self, position: int, /) -> int: ...


SamplerLike = BaseSampler | Iterable[int] | Indexable | int
AsPython = bool | Name | Sequence[Name]


def choose_sampler(
    owner: str,
    sampler: SamplerLike | None,
    shuffle: bool | Shuffle | None,
    num_samples: int | None,
    num_shards: int | None,
    shard_id: int | None,
    conflict: type[Exception] = RuntimeError,
    with_indices: bool = False,
) -> BaseSampler:
    """The sampler that a source's arguments stand for. Shuffling is on unless it is turned off.

    `with_indices` allows `num_samples`, `shuffle=False` and one shard beside a `sampler` that is only some indices.
    """
    if (num_shards is None) != (shard_id is None):
        raise conflict(f"{owner}: num_shards and shard_id go together; give both or neither.")
    if num_shards is not None and shard_id is not None and not 0 <= shard_id < num_shards:
        raise ValueError(f"{owner}: shard_id must be from 0 to {num_shards - 1}, got {shard_id}.")
    if sampler is not None:
        others = {"shuffle": shuffle, "num_samples": num_samples, "num_shards": num_shards}
        if with_indices and not isinstance(sampler, BaseSampler):
            others = {"shuffle": shuffle or None, "num_shards": None if num_shards == 1 else num_shards}
        if given := [name for name, value in others.items() if value is not None]:
            raise conflict(f"{owner}: sampler cannot be combined with {given[0]}; say that in the sampler instead.")
        return as_sampler(sampler, num_samples)
    level = {None: Shuffle.GLOBAL, True: Shuffle.GLOBAL, False: Shuffle.FALSE}.get(shuffle, shuffle)  # type: ignore[arg-type]
    assert isinstance(level, Shuffle)
    if num_shards is not None and shard_id is not None:
        return DistributedSampler(num_shards, shard_id, level, num_samples)
    return SequentialSampler(0, num_samples) if level == Shuffle.FALSE else RandomSampler(False, num_samples, level)


def python_columns(as_python: AsPython) -> PythonColumns:
    return as_python if isinstance(as_python, bool) else as_names(as_python)
