"""Datasets made of others: concatenations, mixes, zips and the parts of a split."""

from collections.abc import Sequence
from typing import Annotated

from feedline.api.dataset import Dataset
from feedline.api.pipeline import Call, Node, recorded
from feedline.api.sources.arguments import SourceDataset
from feedline.common import settings
from feedline.common.checks import NOT_EMPTY, Rule, at_least, checked
from feedline.ops.base import ENDLESS, Op
from feedline.ops.batching.batch import Batch
from feedline.ops.combining.chain import Concat
from feedline.ops.combining.mix import Mix
from feedline.ops.maps import Witness
from feedline.ops.ordering.samplers import BaseSampler, DistributedSampler, RandomSampler
from feedline.ops.ordering.shard import Shard
from feedline.ops.ordering.views import Split, Unsplit, Zip

_FINITE = Rule(lambda weight: weight < float("inf"), "be finite")


class _Joined(Dataset):
    """Rows from several inputs that must have the same columns and types."""

    def _tree(self) -> Op:
        seen: dict[int, dict[str, str]] = {}
        inputs = [Witness(self._op.name, i, seen).linked([dataset._tree()]) for i, dataset in enumerate(self._inputs)]
        for witness in inputs:
            witness.where = self._op.where
        return self._op.linked(inputs)


class ConcatDataset(_Joined):
    """One dataset after another."""

    def __init__(self, datasets: Sequence[Node]) -> None:
        plain = [isinstance(dataset, ConcatDataset) and dataset._sampler is None for dataset in datasets]
        flat = [inner for i, dataset in enumerate(datasets) for inner in (dataset._inputs if plain[i] else [dataset])]
        super().__init__(Concat(), flat)
        self._sampler: BaseSampler | None = None

    @checked
    def use_sampler(self, sampler: DistributedSampler | RandomSampler) -> None:
        """Deal the joined rows to ranks without padding, or interleave the inputs at random. Changes it in place."""
        if any(isinstance(op, Batch) for op in self._ops()):
            raise TypeError("use_sampler: the inputs are batched; use the sampler first, then batch.")
        unsupported = sampler.replacement if isinstance(sampler, RandomSampler) else sampler.is_shuffled()
        if unsupported or sampler.num_samples or sampler.child_sampler:
            raise ValueError(
                "use_sampler: a concatenation takes DistributedSampler(shuffle=False) or RandomSampler(), "
                "without num_samples or a child."
            )
        self._sampler = sampler
        self._epochs.edited()

    def _tree(self) -> Op:
        tree, sampler = super()._tree(), self._sampler
        if isinstance(sampler, DistributedSampler):
            tree = Shard(sampler.num_shards, sampler.shard_id, None, max(sampler.offset, 0)).linked([tree])
        elif sampler is not None:
            tree = Mix(None).linked(tree.inputs)
        tree.where = self._op.where
        return tree


@recorded
def zip(datasets: tuple[Dataset, ...]) -> Dataset:
    """The datasets' columns side by side, until the shortest one ends."""
    if len(datasets) < 2:
        raise ValueError("zip: expected at least two datasets.")
    return Dataset(Zip(), datasets)


@recorded
def mix(
    datasets: Annotated[Sequence[Dataset], NOT_EMPTY],
    weights: Sequence[Annotated[float, at_least(0), _FINITE]] | None = None,
) -> Dataset:
    """Interleave datasets at random, each in its own order.

    Each gives its share of `weights`, and the epoch ends when one runs out; `repeat()` keeps one from doing so.
    Without weights, every row of every dataset comes once.
    """
    if weights is not None and (len(weights) != len(datasets) or not any(weights)):
        raise ValueError(f"mix: expected {len(datasets)} weights that are not all zero, got {weights}.")
    return _Joined(Mix(weights and [float(weight) for weight in weights]), datasets)


def _part_sizes(sizes: Sequence[float], total: int) -> list[int]:
    if all(isinstance(size, int) for size in sizes):
        if min(sizes) < 1:
            raise ValueError(f"split: every size must be positive, got {sizes}.")
        if sum(sizes) != total:
            raise RuntimeError(f"split: the sizes add up to {sum(sizes)}, but there are {total} rows.")
        return [int(size) for size in sizes]
    if not all(isinstance(size, float) and 0 < size <= 1 for size in sizes) or abs(sum(sizes) - 1) > 1e-5:
        raise ValueError(f"split: sizes must be all ints, or all fractions that add up to 1, got {sizes}.")
    counts = [round(size * total) for size in sizes]
    excess = sum(counts) - total
    giver = next((index for index, count in enumerate(counts) if count > excess), None)
    if 0 in counts or giver is None:
        raise RuntimeError(f"split: {total} rows are too few for the fractions {sizes}; a part would be empty.")
    counts[giver] -= excess
    return counts


def split(dataset: Dataset, sizes: Sequence[float], randomize: bool) -> tuple[SourceDataset, ...]:
    if dataset._sharded():
        raise RuntimeError("split: the dataset is sharded. Split first, then shard a part with use_sampler().")
    # Without a seed the split must still be the same on every rank and in the next job, or parts would leak.
    seed = settings.DEFAULT_SEED if settings.current.seed is None else settings.current.seed
    if (total := Dataset(Unsplit(seed), [dataset])._count()) == ENDLESS:
        raise RuntimeError("split: the dataset repeats without end. Split first, then repeat.")
    parts, start = [], 0
    for index, size in enumerate(_part_sizes(sizes, total)):
        sampler = RandomSampler() if dataset.is_shuffled() else None
        parts.append(SourceDataset(Split(start, start + size, total, seed, randomize), sampler, inputs=[dataset]))
        parts[-1]._call = Call("split", {"sizes": list(sizes), "randomize": randomize, "part": index, "seed": seed})
        start += size
    return tuple(parts)
