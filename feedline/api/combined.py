"""The functions that make one dataset of several."""

from collections.abc import Sequence
from typing import Annotated

from feedline.api.dataset import Dataset, JoinedDataset
from feedline.api.pipeline import recorded
from feedline.common.checks import NOT_EMPTY, Rule, at_least
from feedline.ops.combining.mix import Mix
from feedline.ops.combining.zip import Zip

_FINITE = Rule(lambda weight: weight < float("inf"), "be finite")


@recorded
def zip(datasets: tuple[Dataset, ...]) -> Dataset:
    """The datasets' columns side by side, until the shortest one ends."""
    if len(datasets) < 2:
        raise ValueError("zip: expected at least two datasets.")
    return datasets[0]._joined(Zip(), datasets)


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
    return datasets[0]._kind(JoinedDataset)(Mix(weights and [float(weight) for weight in weights]), datasets)
