"""Telling the scheduler how long each row is, so that a view can cut rows by length without touching them."""

import itertools
import operator
from collections.abc import Sequence
from typing import NamedTuple, Protocol

import numpy as np

from feedline.blocks import columns, values
from feedline.blocks.block import KEY, PADDING, SOURCE, Block
from feedline.blocks.columns import Column
from feedline.blocks.keys import Rng
from feedline.common.errors import Fault
from feedline.ops.base import Map, View
from feedline.ops.context import Context
from feedline.ops.positions import Checkpoint, Lap
from feedline.ops.progress import WHOLE
from feedline.ops.router import Resume, Router
from feedline.ops.transforms.general.columnar import filled

Dtypes = tuple[str, ...]  # one for each column
_form = operator.attrgetter("ndim", "dtype")


class Lengths(NamedTuple):
    """The note that `Measure` leaves for a block. `dtypes` has an entry per row, or one for all that have items."""

    lengths: np.ndarray
    tags: np.ndarray
    dtypes: list[Dtypes]

    @property
    def ids(self) -> np.ndarray:
        """64 bits that stand for each row on whichever rank reads it. A copy that pads a shard has others."""
        return (self.tags[:, KEY] ^ (self.tags[:, SOURCE] & np.uint64(PADDING))).view(np.int64)


class Identify(Map):
    """Notes the rows' tags in place of a `Measure`, so that a spool can pass over those that other ranks have read."""

    name = "identify"
    fallible = False

    def describe(self) -> str:
        return ""

    def apply(self, block: Block, context: Context) -> Block:
        context.note(Lengths(np.full(len(block), WHOLE), block.tags, []))
        return block


def _of_vectors(column: Column) -> tuple[np.ndarray, str] | None:
    """The lengths and the dtype of a column, if its rows are vectors of numbers and those with items have one type."""
    if isinstance(column, np.ndarray):
        fits = column.ndim == 2 and not values.is_text(column)
        return (np.full(len(column), column.shape[1]), column.dtype.str) if fits else None
    if not all(issubclass(kind, np.ndarray) for kind in set(map(type, column))):
        return None
    forms = set(map(_form, column))
    if any(ndim != 1 or dtype.kind in "OUS" for ndim, dtype in forms):
        return None
    lengths = list(map(len, column))
    if len(forms) > 1 and len(forms := set(map(_form, itertools.compress(column, lengths)))) != 1:
        return None
    return np.array(lengths), forms.pop()[1].str


class Measure(Map):
    """Keeps the columns `reads`, checks that they hold vectors side by side, and notes the length of each row.

    A bad row stays in its place with the length 0, so that positions are the same in every error mode.
    """

    fallible = False

    def __init__(
        self, name: str, where: str, reads: Sequence[str], pad: Sequence[float], longest: int | None = None
    ) -> None:
        self.name, self.where, self.reads, self.pad, self.longest = name, where, list(reads), pad, longest

    def describe(self) -> str:
        return ""

    def _of_block(self, block: Block) -> Lengths | None:
        found = [one for column in block.columns.values() if (one := _of_vectors(column))]
        if len(found) < len(self.reads):
            return None
        lengths = found[0][0]
        if any((other != lengths).any() for other, _ in found[1:]) or (self.longest and lengths.max() > self.longest):
            return None
        return Lengths(lengths, block.tags, [tuple(dtype for _, dtype in found)])

    def _of_row(self, vectors: list[np.ndarray]) -> tuple[int, Dtypes]:
        for name, vector in zip(self.reads, vectors):
            if not isinstance(vector, np.ndarray) or vector.ndim != 1 or values.is_text(vector):
                raise ValueError(f'expected vectors of numbers, and column "{name}" holds {values.describe(vector)}.')
            if len(vector) != (length := len(vectors[0])):
                raise ValueError(f'column "{self.reads[0]}" has {length} items and "{name}" has {len(vector)}.')
        if self.longest and length > self.longest:
            raise ValueError(f"its {length} items do not fit in {self.longest}. Truncate it, or pass split=True.")
        return length, tuple(vector.dtype.str for vector in vectors)

    def apply(self, block: Block, context: Context) -> Block:
        block = block.with_columns({name: block.columns[name] for name in self.reads})
        if (note := context.whole(self.name, block, lambda: self._of_block(block))) is None:
            lengths, dtypes = np.zeros(len(block), np.int64), [Dtypes()] * len(block)

            def measure(index: int, rng: Rng) -> None:
                lengths[index], dtypes[index] = self._of_row([columns.row(c, index) for c in block.columns.values()])

            _, good = context.each_row(self.name, Block({}, block.tags), measure, columns=self.reads)
            if good.error is not None:
                block = block.cut(len(good), good.error)
            note = Lengths(lengths[: len(block)], block.tags, dtypes[: len(block)])
        context.note(note)
        return block


class MeasureRouter(Router[Measure], of=Measure):
    """Checks what no block can tell alone: that all rows of a lap have the dtypes of the first."""

    def start(self) -> None:
        self._dtypes: dict[Lap, Dtypes] = self.per_lap()

    def _require(self, lap: Lap, dtypes: Dtypes) -> None:
        if lap not in self._dtypes:
            for pad, dtype in zip(self.op.pad, dtypes):
                filled((), "pad_value", pad, np.empty(0, dtype))
        for name, here, before in zip(self.op.reads, dtypes, self._dtypes.setdefault(lap, dtypes)):
            if here != before:
                raise ValueError(f'column "{name}" holds {np.dtype(here)} here, and {np.dtype(before)} before.')

    def checked(self, lap: Lap, note: Lengths) -> tuple[np.ndarray, dict[int, Fault]]:
        """The lengths of the lap's next block, with 0 for each bad row, and the faults of those by index."""
        if note.dtypes == [self._dtypes.get(lap)]:
            return note.lengths, {}
        lengths, faults = note.lengths.copy(), {}
        for index in np.flatnonzero(lengths).tolist():
            try:
                self._require(lap, note.dtypes[index % len(note.dtypes)])
            except (ValueError, TypeError) as error:
                tag, cause = tuple(note.tags[index].tolist()), error.with_traceback(None)
                lengths[index], faults[index] = 0, Fault(self.node.id, self.op.name, tag, cause, tuple(self.op.reads))
        return lengths, faults

    def own_checkpoint(self, lap: Lap, position: int, inputs: list[Checkpoint]) -> Checkpoint:
        return [list(self._dtypes.get(lap, ())), inputs[0]]

    def restore(self, lap: Lap, checkpoint: Checkpoint, resume: Resume) -> None:
        dtypes, below = checkpoint
        if dtypes:
            self._dtypes[lap] = tuple(np.dtype(dtype).str for dtype in dtypes)
        super().restore(lap, below, resume)


class ByLength(View):
    """A view that needs the length of each input row. The planner puts its `measure` and a spool before it."""

    one_to_one = False
    cuts_rows = True
    own_spool = False  # set by the planner: whether the input would have had no spool otherwise

    def measure(self) -> Measure:
        raise NotImplementedError


class KnowsLengths(Protocol):
    """The router of a spool behind a `Measure`."""

    def pieces(self, lap: Lap, low: int, high: int) -> tuple[np.ndarray, np.ndarray]:
        """The offset and the length of each row in a range. Earlier ranks may have read the items before an offset."""
