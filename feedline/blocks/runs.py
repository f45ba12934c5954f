"""Consecutive runs of items, such as the rows of each file or the bytes of each string.

Runs are described by their `ends`: 0, and then the position after each run. Runs of 3, 0 and 2 items have the ends
[0, 3, 3, 5].
"""

from collections.abc import Iterable, Sequence

import numpy as np

Groups = list[tuple[int, np.ndarray]]  # a run's number, and positions within that run


def ends_of(lengths: Iterable[int] | np.ndarray) -> np.ndarray:
    """The ends of runs with these lengths, as int64."""
    counts = lengths if isinstance(lengths, np.ndarray) else np.fromiter(lengths, np.int64)
    return np.concatenate([[0], np.cumsum(counts, dtype=np.int64)])


def span(ends: np.ndarray, number: int) -> slice:
    """The positions of one run: with the ends [0, 3, 3, 5], run 2 is `slice(3, 5)`."""
    return slice(*ends[number : number + 2].tolist())


def back_to_back(lengths: np.ndarray) -> np.ndarray:
    """The start and the length of each run: the lengths [3, 0, 2] give [[0, 3], [3, 0], [3, 2]]."""
    return np.stack([np.cumsum(lengths) - lengths, lengths], axis=1)


def by_run(starts: Sequence[int] | np.ndarray, positions: np.ndarray) -> tuple[Groups, np.ndarray]:
    """Group positions by the run that each lies in, in their given order. Runs begin at `starts`.

    Returns (run, offsets in it) for each run in use, and the group of each position. With starts 0, 10 and 20,
    the positions 21, 3, 20 give the groups (0, [3]) and (2, [1, 0]), and [1, 0, 1].
    """
    first, last = np.searchsorted(starts, [positions.min(), positions.max()], "right").tolist()
    if first == last:
        return [(first - 1, positions - starts[first - 1])], np.zeros(len(positions), np.int64)
    used, groups = np.unique(np.searchsorted(starts, positions, "right") - 1, return_inverse=True)
    members = np.split(positions[np.argsort(groups, kind="stable")], np.cumsum(np.bincount(groups))[:-1])
    return [(index, some - starts[index]) for index, some in zip(used.tolist(), members)], groups


def grouped(ends: np.ndarray, records: np.ndarray) -> tuple[Groups, np.ndarray]:
    """Sort positions by the run that they lie in, so that each run is visited once.

    Returns a (run, ascending positions within the run) pair for each run that has any, and the indices that put the
    groups' joined results back in the order of `records`. With the ends [0, 3, 3, 5], the records [4, 0, 3] give the
    groups (0, [0]) and (2, [0, 1]), and the indices [2, 0, 1].
    """
    order = np.argsort(records, kind="stable")
    back = np.empty_like(order)
    back[order] = np.arange(len(order))
    return by_run(ends, records[order])[0] if len(records) else [], back
