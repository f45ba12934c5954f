"""The sizes and the ops of the parts of a `split`."""

import itertools
from collections.abc import Sequence

from feedline.api.pipeline import Pipeline
from feedline.common import settings
from feedline.ops.ordering.views import HeldOrder, Split
from feedline.ops.positions import ENDLESS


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


def split_ops(dataset: Pipeline, sizes: Sequence[float], randomize: bool) -> list[Split]:
    if dataset._tree().is_sharded:
        raise RuntimeError("split: the dataset is sharded. Split first, then shard a part with use_sampler().")
    # Without a seed the split must still be the same on every rank and in the next job, or parts would leak.
    seed = settings.DEFAULT_SEED if settings.current.seed is None else settings.current.seed
    if (total := Pipeline(HeldOrder(seed), [dataset])._count()) == ENDLESS:
        raise RuntimeError("split: the dataset repeats without end. Split first, then repeat.")
    ends = [0, *itertools.accumulate(_part_sizes(sizes, total))]
    return [Split(start, stop, total, seed, randomize) for start, stop in itertools.pairwise(ends)]
