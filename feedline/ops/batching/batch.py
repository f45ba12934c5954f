"""`batch` and `padded_batch`: with a fixed size, with a size from a function, or by a batch sampler."""

import collections
import functools
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field
from typing import Any, Self, TypeVar

import numpy as np

from feedline.blocks import columns
from feedline.blocks.block import Block
from feedline.common.errors import OpError, user_frames
from feedline.ops.base import RunsIn, View
from feedline.ops.batching.padding import PaddedGroup, PadInfo
from feedline.ops.joins import Group
from feedline.ops.maps import require_columns
from feedline.ops.ordering.samplers import as_indices, require_in_range
from feedline.ops.positions import ENDLESS, NOT_YET, Checkpoint, Lap, Size
from feedline.ops.progress import Pending, Progress
from feedline.ops.router import CannotMove, Part, Resume, Route, Router, Unread
from feedline.ops.transform import function_name
from feedline.ops.user_objects import pass_epoch_to, scratch_copy

BATCH_NUMBER = "\0batch"  # the hidden column through which `PerBatch` learns each batch's number
_BEHIND = 0  # as the batch size in a checkpoint: it is of an earlier batch than the one asked for


class BatchInfo:
    """Tells a `batch_size` or `per_batch_map` function which batch it is working on. Both numbers start at 0."""

    def __init__(self, batch: int, epoch: int) -> None:
        self._batch, self._epoch = batch, epoch

    def get_batch_num(self) -> int:
        return self._batch

    def get_epoch_num(self) -> int:
        return self._epoch


@dataclass
class _Listed(Group):
    """Leaves some columns as lists of rows, and adds each batch's number, for `PerBatch`."""

    names: Sequence[str]
    numbers: np.ndarray

    def stack(self, name: str, column: columns.Column) -> object:
        return columns.rows(column) if not self.names or name in self.names else super().stack(name, column)

    def __call__(self, blocks: list[Block]) -> Block:
        block = super().__call__(blocks)
        return block.with_columns({**block.columns, BATCH_NUMBER: self.numbers[: len(block)]})


def _runs(starts: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """The positions of runs of rows, one run after another."""
    if (starts[1:] == starts[:-1] + sizes[:-1]).all():
        return np.arange(starts[0], starts[-1] + sizes[-1])
    return np.repeat(starts - (np.cumsum(sizes) - sizes), sizes) + np.arange(sizes.sum())


class Batch(View):
    """Batches of `rows` rows. With `pad` they are padded; `listed` are the columns that a `PerBatch` takes as lists."""

    name = "batch"
    joins = batches = resizes = True
    pad: PadInfo | None = None
    listed: Sequence[str] | None = None  # empty for all

    def __init__(self, rows: int, drop_remainder: bool) -> None:
        self.batch_rows: int = rows
        self.drop_remainder = drop_remainder

    @property
    def stacks(self) -> bool:  # type: ignore[override]
        return self.pad is None and self.listed is None

    def describe(self) -> str:
        return f"{self.name}({self.batch_rows})"

    def identity(self) -> Any:
        return self.drop_remainder, self.pad

    def output_columns(self, inputs: Sequence[list[str]]) -> list[str]:
        require_columns(self, list(self.pad or ()), inputs[0])
        return inputs[0]


BatchT = TypeVar("BatchT", bound=Batch)


class _GroupingRouter(Router[BatchT]):
    def group(self, sizes: np.ndarray, positions: np.ndarray) -> Group:
        """The join that makes the batches at `positions` from runs of rows."""
        op, node = self.op, self.node.id
        if op.listed is not None:
            return _Listed(node, sizes, op.listed, positions)
        return Group(node, sizes) if op.pad is None else PaddedGroup(node, sizes, op.pad)

    def route(self, lap: Lap, positions: np.ndarray) -> Route:
        """A batch has the input rows up to the next one's first, or to the input's end."""
        starts, ends = self.first_rows(lap, positions), self.first_rows(lap, positions + 1)
        sizes = np.minimum(ends, self.inputs[0].size(lap, int(ends.max())).known) - starts
        return Route([Part(self.inputs[0], lap, _runs(starts, sizes))], self.group(sizes, positions))

    def within_input(self, lap: Lap, row: int) -> int:
        known, final = self.inputs[0].size(lap, row)
        return min(row, known) if final else row

    def first_rows(self, lap: Lap, batches: np.ndarray) -> np.ndarray:
        raise NotImplementedError

    def progress(self, lap: Lap, pending: Pending, parts: list[np.ndarray]) -> Progress:
        start = self.within_input(lap, int(self.first_rows(lap, np.array([pending.start]))[0]))
        if not len(batches := pending.earlier):
            return super().progress(lap, Pending(start), parts)
        starts = self.first_rows(lap, batches)
        rows = _runs(starts, np.minimum(self.first_rows(lap, batches + 1), start) - starts)
        return super().progress(lap, Pending(start, rows), parts)

    def restore_input(self, lap: Lap, checkpoint: Checkpoint, resume: Resume) -> tuple[int, int]:
        """Returns the number and the first row of the batch that a checkpoint stands at."""
        position, row, saved, below = checkpoint
        rows = self.op.batch_rows
        if saved == _BEHIND and rows > 0:
            raise CannotMove(f"This state was saved with computed batch sizes, and cannot move to {self.op.title}.")
        if saved not in (rows, _BEHIND) and resume.replay:
            raise CannotMove(
                f"This state was saved with batches of {saved}, and cannot move to {rows}: "
                f"{resume.replay} follows {self.op.title} and has read part of its input."
            )
        self.inputs[0].restore(lap, below, resume.renumbered(self.op))
        return position, row


class _BatchRouter(_GroupingRouter[Batch], of=Batch):
    def start(self) -> None:
        # A batch's number and its first row, from which the later ones follow. It is (0, 0) unless the lap was resumed
        # with another batch size: after 3 batches of 4, batches of 8 go on from (3, 12).
        self._anchors: dict[Lap, tuple[int, int]] = self.per_lap()

    def first_rows(self, lap: Lap, batches: Any) -> Any:
        first, row = self._anchors.get(lap, (0, 0))
        return row + (batches - first) * self.op.batch_rows

    def size(self, lap: Lap, want: int) -> Size:
        first, row = self._anchors.get(lap, (0, 0))
        known, final = self.inputs[0].size(lap, min(self.first_rows(lap, max(want, first)), ENDLESS))
        if known == ENDLESS:
            return Size(ENDLESS, False)
        # An anchor can lie past the input's end, if it was saved before that end was known. This then counts back.
        whole, rest = divmod(known - row, self.op.batch_rows)
        return Size(max(0, first + whole + bool(rest and final and not self.op.drop_remainder)), final)

    def unread(self, lap: Lap, position: int) -> list[Unread]:
        return super().unread(lap, self.within_input(lap, self.first_rows(lap, position)))

    def own_checkpoint(self, lap: Lap, position: int, inputs: list[Checkpoint]) -> Checkpoint:
        return [position, self.within_input(lap, self.first_rows(lap, position)), self.op.batch_rows, inputs[0]]

    def restore(self, lap: Lap, checkpoint: Checkpoint, resume: Resume) -> None:
        self._anchors[lap] = self.restore_input(lap, checkpoint, resume)


class ComputedBatch(Batch):
    """Batches whose sizes a function of the user's gives."""

    runs_in = RunsIn.TRAINER
    user_code = True

    def __init__(self, function: Callable[[BatchInfo], int], drop_remainder: bool) -> None:
        super().__init__(-1, drop_remainder)
        self.function = function

    def describe(self) -> str:
        return f"{self.name}({function_name(self.function)})"

    def functions(self) -> list[Any]:
        return [self.function]

    def rows_of(self, batch: int, epoch: int) -> int:
        try:
            rows = self.function(BatchInfo(batch, epoch))
        except Exception as error:
            cause = error.with_traceback(user_frames(error.__traceback__))
            raise OpError(f"{self.title}: batch_size failed for batch {batch}: {error!r}") from cause
        if not isinstance(rows, int | np.integer) or rows < 1:
            raise OpError(f"{self.title}: batch_size must return a positive int, got {rows!r} for batch {batch}.")
        return int(rows)


@dataclass
class _Edges:
    """Where the computed batches of a lap start, as far as is known. Sizes 2 and 3 give the starts 0, 2 and 5."""

    first: int = 0  # the number of the batch at `starts[0]`
    starts: list[int] = field(default_factory=lambda: [0])
    answers: collections.deque[int] = field(default_factory=collections.deque)  # later sizes, from the helper thread
    asking: Future[None] | None = None

    @property
    def count(self) -> int:
        """The number of batches whose ends are known."""
        return self.first + len(self.starts) - 1


class _ComputedBatchRouter(_GroupingRouter[ComputedBatch], of=ComputedBatch):
    def start(self) -> None:
        self._edges: dict[Lap, _Edges] = self.per_lap()

    def _ask(self, edges: _Edges, epoch: int, batch: int, row: int, batches: int, rows: int) -> None:
        """Call the function in order, from `batch` at `row`, until there are `batches` or they cover `rows`."""
        while batch < batches and row < rows:
            edges.answers.append(size := self.op.rows_of(batch, epoch))
            batch, row = batch + 1, row + size

    def _extend(self, lap: Lap, edges: _Edges, batches: int, rows: int) -> bool:
        """Find the end of one more batch. Returns False if the function has yet to give it."""
        while True:
            idle = edges.asking is None or edges.asking.done()  # read first: once it is done, all its answers are in
            if edges.answers:
                break
            if not idle:
                return False
            if edges.asking is not None:
                edges.asking.result()  # raises what the function raised for this batch
            ask = functools.partial(self._ask, edges, lap.epoch, edges.count, edges.starts[-1], batches, rows)
            edges.asking = self.routing.submit(self.op.title, ask)
        edges.starts.append(edges.starts[-1] + edges.answers.popleft())
        return True

    def size(self, lap: Lap, want: int) -> Size:
        edges = self._edges.setdefault(lap, _Edges())
        if want >= ENDLESS // 2 and self.inputs[0].size(lap, ENDLESS).known == ENDLESS:
            return Size(ENDLESS, False)
        while True:
            count, end = edges.count, edges.starts[-1]
            known, final = self.inputs[0].size(lap, end + (count < want))
            if known < end:  # only the last batch can be short, unless a restarted input has yet to catch up
                whole = edges.first + max(0, int(np.searchsorted(edges.starts, known, "right")) - 1)
                short = final and not self.op.drop_remainder and known > edges.starts[whole - edges.first]
                return Size(whole + short, final)
            if known == end or count >= want or not self._extend(lap, edges, want, known):
                return Size(count, final and known == end)

    def first_rows(self, lap: Lap, batches: np.ndarray) -> np.ndarray:
        edges = self._edges.setdefault(lap, _Edges())
        return np.array([edges.starts[index] for index in (batches - edges.first).tolist()])

    def _latest_known(self, lap: Lap, position: int) -> tuple[int, int]:
        """The batch at `position` and its first row, or if that is not yet known the last batch that is."""
        edges = self._edges.setdefault(lap, _Edges())
        self.size(lap, position)
        batch = min(position, edges.count)
        return batch, self.within_input(lap, edges.starts[batch - edges.first])

    def unread(self, lap: Lap, position: int) -> list[Unread]:
        return super().unread(lap, self._latest_known(lap, position)[1])

    def checkpoint(self, lap: Lap, position: int) -> Checkpoint:
        batch, row = self._latest_known(lap, position)
        return [batch, row, -1 if batch == position else _BEHIND, self.inputs[0].checkpoint(lap, row)]

    def restore(self, lap: Lap, checkpoint: Checkpoint, resume: Resume) -> None:
        batch, row = self.restore_input(lap, checkpoint, resume)
        self._edges[lap] = _Edges(batch, [row])

    def release(self, lap: Lap, position: int, keep_trace: bool = False) -> None:
        batch, row = self._latest_known(lap, position)
        if not keep_trace:
            edges = self._edges[lap]
            del edges.starts[: batch - edges.first]
            edges.first = batch
        self.inputs[0].release(lap, row, keep_trace)


class SampledBatch(Batch):
    """Batches whose rows an iterable of index lists names."""

    name = "batch_sampler"
    resizes = False
    runs_in = RunsIn.TRAINER
    user_code = True

    def __init__(self, sampler: Iterable[Iterable[int]], listed: Sequence[str] | None) -> None:
        super().__init__(-1, False)
        self.sampler, self.listed = sampler, listed

    def describe(self) -> str:
        return self.name

    def unobserved(self) -> Self:
        return self.replace(sampler=scratch_copy(self.sampler))

    def set_epoch(self, epoch: int) -> None:
        inner = getattr(self.sampler, "sampler", None)  # PyTorch's BatchSampler leaves the order to this one
        pass_epoch_to(self.sampler if hasattr(self.sampler, "set_epoch") else inner, epoch)

    def lists(self, rows: int) -> list[np.ndarray]:
        """Iterate the sampler once, over an input of this many rows."""
        try:
            lists = [require_in_range(self.name, as_indices(self.name, one), rows) for one in self.sampler]
            if not all(map(len, lists)):
                raise ValueError("it gave an empty batch.")
        except Exception as error:
            raise OpError(f"{self.title} failed: {error}") from error
        return lists


class _SampledBatchRouter(_GroupingRouter[SampledBatch], of=SampledBatch):
    def _lists(self, lap: Lap) -> list[np.ndarray] | None:
        if self.node.streamed:
            raise OpError(f"{self.op.title} names rows by index, so they cannot be skipped or replaced.")
        rows, final = self.inputs[0].size(lap, ENDLESS)
        return self.in_background(lap, lambda: self.op.lists(rows)) if final else None

    def size(self, lap: Lap, want: int) -> Size:
        return NOT_YET if (lists := self._lists(lap)) is None else Size(len(lists), True)

    def route(self, lap: Lap, positions: np.ndarray) -> Route:
        every = self._lists(lap)
        assert every is not None
        lists = [every[i] for i in positions.tolist()]
        sizes = np.array([len(one) for one in lists])
        return Route([Part(self.inputs[0], lap, np.concatenate(lists))], self.group(sizes, positions))

    def unread(self, lap: Lap, position: int) -> list[Unread]:
        return []

    def restore(self, lap: Lap, checkpoint: Checkpoint, resume: Resume) -> None:
        pass
