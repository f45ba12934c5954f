"""What a spool knows of its rows besides where they are held: the input row that each is from, its id and its items."""

import bisect
from collections.abc import Sequence

import numpy as np

from feedline.actors.job import Report
from feedline.actors.scheduler.tickets import Task, Ticket
from feedline.ops.progress import WHOLE, Pending
from feedline.ops.router import CannotMove
from feedline.ops.tracing import Counts, Grouped

# A *trace* is a table with a column for each row, and these lines. Only rows that are measured have the last three.
ORIGIN, ID, OFFSET, LENGTH = range(4)


def _counts(report: Report, node: int) -> np.ndarray:
    """A map is not called on a block that has only bad rows, which keep their places."""
    found = (note.counts for at, note in report.notes if at == node and isinstance(note, Counts))
    return next(found, np.ones(len(report.gaps), np.int64))


def origins(ticket: Ticket, tasks: Sequence[Task], recounting: Sequence[int]) -> list[np.ndarray]:
    """For each block of a finished ticket, the position from which each of its rows was made.

    `tasks` are all of the ticket's, and `recounting` the ids of the nodes in them that drop or add rows, lowest first.
    """
    places = np.arange(ticket.start, ticket.start + ticket.count)
    for node in recounting if tasks else ():
        top = min(task.node.id for task in tasks if task.node.id >= node)
        counts = np.concatenate([_counts(task.report, node) for task in tasks if task.node.id == top])
        places = np.repeat(places[: len(counts)], counts[: len(places)])  # they differ only after a failure
    found = []
    for report in (task.report for task in ticket.inputs if isinstance(task, Task)):
        mine, places = np.split(places, [report.rows + len(report.gaps)])
        bad = np.array(report.gaps, np.int64) + np.arange(len(report.gaps))
        found.append(np.delete(mine, bad[bad < len(mine)]))
    return found


def _unread_pieces(length: int, read: np.ndarray) -> list[tuple[int, int]]:
    """The offsets and lengths of what some ascending ranges leave of a row. One that is not measured stays whole."""
    if length == WHOLE:
        return [] if (read[:, 1] == WHOLE).any() else [(0, WHOLE)]
    pieces, at = [], 0
    for first, stop in [*read.tolist(), (length, length)]:
        if min(first, length) > at:
            pieces.append((at, min(first, length) - at))
        at = max(at, stop)
    return pieces


def without_parts(trace: np.ndarray, parts: np.ndarray) -> tuple[np.ndarray, np.ndarray] | None:
    """Puts the unread pieces of each row in its place. Gives the row of each piece and their trace, if any differ."""
    if len(trace) <= ID or not len(parts):
        return None
    lows, highs = (np.searchsorted(parts[:, 0], trace[ID], side) for side in ("left", "right"))
    if not len(cut := np.flatnonzero(highs > lows)):
        return None
    pieces = [_unread_pieces(int(trace[LENGTH, row]), parts[lows[row] : highs[row], 1:]) for row in cut.tolist()]
    counts = np.ones(trace.shape[1], np.int64)
    counts[cut] = list(map(len, pieces))
    rows = np.repeat(np.arange(len(counts)), counts)
    trace = trace.take(rows, axis=1)
    trace[OFFSET:, np.isin(rows, cut)] = np.array([one for row in pieces for one in row], np.int64).reshape(-1, 2).T
    return rows, trace


class Lineage:
    """The trace of a spool's rows in one lap, block by block. The rows from one input row are always in one block."""

    def __init__(self) -> None:
        self._starts: list[int] = []
        self._traces: list[np.ndarray] = []

    def append(self, start: int, trace: np.ndarray) -> None:
        self._starts.append(start)
        self._traces.append(trace)

    def _index(self, position: int) -> int:
        return bisect.bisect_right(self._starts, position) - 1

    def between(self, low: int, high: int) -> np.ndarray:
        blocks = slice(self._index(low), self._index(high - 1) + 1)
        parts = zip(self._starts[blocks], self._traces[blocks])
        return np.concatenate([trace[:, max(0, low - start) : high - start] for start, trace in parts], axis=1)

    def release(self, position: int) -> int | None:
        """Keep what `traced` needs for a position. Returns the first input position that it may name, if known."""
        if (index := self._index(position - 1)) < 0:
            return None
        del self._starts[:index], self._traces[:index]
        made_from = self._traces[0][ORIGIN]
        return int(made_from[min(position - self._starts[0], len(made_from)) - 1])

    def _family(self, position: int) -> tuple[int, int]:
        """The range of the rows that come from the same input row as this one."""
        index = self._index(position)
        if index < 0 or position - self._starts[index] >= self._traces[index].shape[1]:
            raise CannotMove
        start, made_from = self._starts[index], self._traces[index][ORIGIN]
        origin = made_from[position - start]
        low, high = np.searchsorted(made_from, [origin, origin + 1]).tolist()
        return start + low, start + high

    def traced(self, pending: Pending, parts: list[np.ndarray]) -> Pending:
        """The input rows that unread rows come from. What is read of those is added to `parts`."""
        low, high = self._family(min(pending.first, pending.start - 1))[0], self._family(pending.start - 1)[1]
        trace, unread = self.between(low, high), pending.mask(low, high)
        made_from = trace[ORIGIN]
        families = np.cumsum(np.r_[False, made_from[1:] != made_from[:-1]])
        waiting = np.zeros(families[-1] + 1, bool)
        waiting[families[unread]] = True
        if len(trace) > ID:
            read = trace[:, waiting[families] & ~unread]
            parts.append(np.stack([read[ID], read[OFFSET], read[OFFSET] + read[LENGTH]], axis=1))
            cut = trace[:, pending.parts[:, 0] - low]
            parts.append(np.column_stack([cut[ID], cut[OFFSET, :, None] + pending.parts[:, 1:]]))
        firsts = np.flatnonzero(np.r_[True, families[1:] != families[:-1]])
        return Pending(int(made_from[-1]) + 1, made_from[firsts[waiting]])


class BatchLineage:
    """The same for the batches of a stream that sorts rows into them. `first` is the position of the first it has."""

    def __init__(self, first: int = 0) -> None:
        self._first, self._batches = first, list[Grouped]()

    def extend(self, report: Report) -> None:
        self._batches += [note for _, note in report.notes if isinstance(note, Grouped)]

    def release(self, position: int) -> int | None:
        if (index := min(position - self._first, len(self._batches)) - 1) < 0:
            return None
        del self._batches[:index]
        self._first += index
        return int(self._batches[0].waiting.min(initial=self._batches[0].stop - 1))

    def traced(self, pending: Pending, parts: list[np.ndarray]) -> Pending:
        if not self._first < pending.start <= self._first + len(self._batches):
            raise CannotMove
        _, waiting, stop = self._batches[pending.start - 1 - self._first]
        passed_by = (self._batches[index].members for index in (pending.earlier - self._first).tolist())
        return Pending(stop, np.sort(np.concatenate([waiting, *passed_by])))
