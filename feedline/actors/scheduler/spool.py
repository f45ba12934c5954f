"""The spool: holds the finished blocks of an op that changes the row count, and numbers their rows afresh."""

import bisect
import collections
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from feedline.actors.job import Receipt
from feedline.blocks.columns import Rows
from feedline.common.errors import Fault, OpError
from feedline.common.settings import ErrorSamplesMode
from feedline.ops.base import ENDLESS, CannotMove, Lap, Mark, Op, Resume, Size, Stream

if TYPE_CHECKING:
    from feedline.actors.scheduler.tickets import Ticket

# The share of bad rows is judged over at least this many rows, so that one early failure does not end a run.
_FEWEST_JUDGED = 100


class Piece(NamedTuple):
    """Rows of one block. `rows` says which, where they are not all of them in order."""

    start: int
    count: int  # type: ignore[assignment]
    handle: Any
    rows: np.ndarray | None
    nbytes: int


class Checkpoint(NamedTuple):
    """The output from `output` on can be made again from the input at `input`, restored to the mark `below`."""

    output: int
    input: int
    extra: Mark
    below: Mark
    bad: int


@dataclass
class Lane:
    """A spool's rows for one lap."""

    lap: Lap
    next: int = 0  # the input position of the next ticket
    opening: tuple[int, Mark] | None = (0, None)
    issued_all: bool = False
    tickets: collections.deque["Ticket"] = field(default_factory=collections.deque)
    pieces: list[Piece] = field(default_factory=list)
    checkpoints: list[Checkpoint] = field(default_factory=list)
    belows: list[tuple[int, Mark]] = field(default_factory=list)  # the input's marks that a stream may rewind to
    known: int = 0
    want: int = 0
    final: bool = False
    error: Fault | Exception | None = None
    held: int = 0  # bytes
    bad: int = 0
    holes: int = 0  # bad rows that wait for the next good one to replace them
    last_good: Piece | None = None


class Spool(Op):
    """Shows a growing size, so that the same views work behind it as behind a source. `laps` holds its lanes."""

    name = "spool"
    eager = True  # whether it may run ahead of what is asked of it
    laps: dict[Lap, Lane]

    def describe(self) -> str:
        return ""

    @property
    def stream(self) -> Stream | None:
        return self.inputs[0] if isinstance(self.inputs[0], Stream) else None

    @property
    def feed(self) -> Op | None:
        """The op whose positions this spool's tickets count."""
        return self.inputs[0] if self.stream is None else next(iter(self.stream.inputs), None)

    def _lane(self, lap: Lap) -> Lane:
        if lap not in self.laps:
            self.laps[lap] = Lane(lap, checkpoints=[Checkpoint(0, 0, None, None, 0)])
        return self.laps[lap]

    def size(self, lap: Lap, want: int) -> Size:
        if want >= ENDLESS // 2 and self.feed is not None and self.feed.size(lap, ENDLESS).known == ENDLESS:
            return Size(ENDLESS, False)
        lane = self._lane(lap)
        lane.want = max(lane.want, want)
        return Size(lane.known, lane.final)

    def release(self) -> None:
        """Let go of all blocks. Marks still work."""
        for lane in self.laps.values():
            lane.pieces, lane.last_good = [], None

    def absorb(self, lane: Lane, handle: Any, receipt: Receipt) -> None:
        """Take the next block."""
        rows, count = None, receipt.rows
        lane.bad += len(receipt.gaps)
        if self.setup.settings.error_mode == ErrorSamplesMode.REPLACE and (lane.holes or receipt.gaps):
            gaps = np.array([0] * lane.holes + list(receipt.gaps), np.int64)
            lane.holes = int((gaps == count).sum())
            rows = np.sort(np.concatenate([np.arange(count), gaps[gaps < count]]))
            count = len(rows)
        if count:
            self._append(lane, Piece(lane.known, count, handle, rows, receipt.nbytes))
            lane.last_good = Piece(0, 1, handle, np.array([receipt.rows - 1]), 0)
        lane.error = receipt.error

    def _append(self, lane: Lane, piece: Piece) -> None:
        lane.pieces.append(piece)
        lane.known += piece.count
        lane.held += piece.nbytes

    def end_ticket(self, lane: Lane, position: int, extra: Mark, last: bool, total: int) -> None:
        """After a ticket's blocks: the rest can be made from input `position`. `total` is the input's known size."""
        limit = self.setup.settings.error_limit
        if lane.bad > limit * max(total, _FEWEST_JUDGED) or (last and lane.bad and not lane.known):
            lane.error = OpError(
                f"{self.inputs[0].title}: {lane.bad} of {total} rows are bad, which is all of them or more than the "
                f"limit of {limit:.0%}. iterator.bad_rows lists them; config.set_error_samples_limit sets the limit."
            )
            return
        lane.final = last
        if last and lane.holes and (good := lane.last_good) is not None and good.rows is not None:
            self._append(lane, good._replace(start=lane.known, count=lane.holes, rows=good.rows.repeat(lane.holes)))
        del lane.belows[: max(0, bisect.bisect_right(lane.belows, position, key=lambda below: below[0]) - 1)]
        checkpoint = Checkpoint(lane.known, position, extra, lane.belows[0][1], lane.bad)
        if not lane.holes:
            if len(lane.checkpoints) > 1 and lane.checkpoints[-1].output == lane.known:
                lane.checkpoints.pop()
            lane.checkpoints.append(checkpoint)

    def locate(self, lap: Lap, positions: np.ndarray) -> tuple[list[tuple[Piece, Rows]], np.ndarray]:
        """The pieces that hold some rows, with the rows in each, and the piece of each position."""
        pieces = self.laps[lap].pieces
        low, high = (
            bisect.bisect_right(pieces, int(end), key=lambda piece: piece.start)
            for end in (positions.min(), positions.max())
        )
        pieces = pieces[low - 1 : high]
        starts = [piece.start for piece in pieces]
        used, sources = np.unique(np.searchsorted(starts, positions, "right") - 1, return_inverse=True)
        groups = np.split(positions[np.argsort(sources, kind="stable")], np.cumsum(np.bincount(sources))[:-1])
        found: list[tuple[Piece, Rows]] = []
        for index, group in zip(used.tolist(), groups):
            piece = pieces[index]
            rows = group - piece.start if piece.rows is None else piece.rows[group - piece.start]
            in_a_row = bool((np.diff(rows) == 1).all())
            found.append((piece, slice(int(rows[0]), int(rows[-1]) + 1) if in_a_row else rows))
        return found, sources

    def mark(self, lap: Lap, position: int) -> Mark:
        lane = self._lane(lap)
        passed = bisect.bisect_right(lane.pieces, position, key=lambda piece: piece.start + piece.count)
        lane.held -= sum(piece.nbytes for piece in lane.pieces[:passed])
        del lane.pieces[:passed]
        # Under REPLACE the last rows of a lap may need the good row before them, so start at least one row early.
        reach = position - (self.setup.settings.error_mode == ErrorSamplesMode.REPLACE)
        del lane.checkpoints[: max(0, bisect.bisect_right(lane.checkpoints, reach, key=lambda c: c.output) - 1)]
        return list(lane.checkpoints[0])

    def restore(self, lap: Lap, mark: Mark, resume: Resume) -> None:
        if resume.moved:
            raise CannotMove(
                f"This state cannot move to another world size: what {self.inputs[0].title} gives depends on the "
                "rank's own rows. Use serve() to share one pipeline among the ranks."
            )
        at = Checkpoint(*mark)
        self.laps[lap] = Lane(lap, at.input, (at.input, at.extra), known=at.output, checkpoints=[at], bad=at.bad)
        if self.feed is not None and at.below is not None:
            self.feed.restore(lap, at.below, Resume(replay=self.inputs[0].title))
