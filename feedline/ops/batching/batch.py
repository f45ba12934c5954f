"""Batching: `batch`, with a fixed or a computed size, and `per_batch_map`."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from feedline.blocks import columns, values
from feedline.blocks.block import Block
from feedline.blocks.keys import Rng
from feedline.common.errors import OpError, user_frames
from feedline.ops.base import ENDLESS, CannotMove, Home, Lap, Mark, Part, Resume, Route, Size, View
from feedline.ops.batching.padding import PaddedGroup, PadInfo
from feedline.ops.context import Context
from feedline.ops.joins import Group
from feedline.ops.maps import ColumnMap, require_columns
from feedline.ops.ordering.samplers import as_indices, require_in_range
from feedline.ops.transform import function_name

_INFO = "\0batch"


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
        return block.with_columns({**block.columns, _INFO: self.numbers[: len(block)]})


def _runs(starts: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """The positions of runs of rows, one run after another."""
    if (starts[1:] == starts[:-1] + sizes[:-1]).all():
        return np.arange(starts[0], starts[-1] + sizes[-1])
    return np.repeat(starts - (np.cumsum(sizes) - sizes), sizes) + np.arange(sizes.sum())


class Batch(View):
    """Batches of one size. `laps` holds a batch's number and its first row, from which the later ones follow."""

    name = "batch"
    joins = True
    pad: PadInfo | None = None
    listed: Sequence[str] | None = None  # the columns that a `PerBatch` takes; empty for all

    def __init__(self, rows: int, drop_remainder: bool) -> None:
        self.rows, self.drop_remainder = rows, drop_remainder

    @property
    def plain(self) -> bool:
        return self.pad is None and self.listed is None

    def describe(self) -> str:
        return f"{self.name}({self.rows})"

    def identity(self) -> Any:
        return self.drop_remainder, self.pad

    def columns(self) -> list[str]:
        present = self.inputs[0].columns()
        require_columns(self, list(self.pad or ()), present)
        return present

    def _start(self, lap: Lap, batch: Any) -> Any:
        first, row = self.laps.get(lap, (0, 0))
        return row + (batch - first) * self.rows

    def size(self, lap: Lap, want: int) -> Size:
        first, row = self.laps.get(lap, (0, 0))
        known, final = self.inputs[0].size(lap, min(self._start(lap, max(want, first)), ENDLESS))
        if known == ENDLESS:
            return Size(ENDLESS, False)
        whole, rest = divmod(max(0, known - row), self.rows)
        return Size(first + whole + bool(rest and final and not self.drop_remainder), final)

    def _spans(self, lap: Lap, positions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return self._start(lap, positions), self._start(lap, positions + 1)

    def route(self, lap: Lap, positions: np.ndarray) -> Route:
        starts, ends = self._spans(lap, positions)
        sizes = np.minimum(ends, self.inputs[0].size(lap, int(ends.max())).known) - starts
        return Route([Part(self.inputs[0], lap, _runs(starts, sizes))], self.group(sizes, positions))

    def group(self, sizes: np.ndarray, positions: np.ndarray) -> Group:
        if self.listed is not None:
            return _Listed(self.id, sizes, self.listed, positions)
        return Group(self.id, sizes) if self.pad is None else PaddedGroup(self.id, sizes, self.pad)

    def mark(self, lap: Lap, position: int) -> Mark:
        row = self._start(lap, position)
        known, final = self.inputs[0].size(lap, row)
        row = min(row, known) if final else row
        return [position, row, self.rows, self.inputs[0].mark(lap, row)]

    def restore(self, lap: Lap, mark: Mark, resume: Resume) -> None:
        position, row, rows, below = mark
        if rows != self.rows and resume.replay:
            raise CannotMove(
                f"This state was saved with batches of {rows}, and cannot move to {self.rows}: "
                f"{resume.replay} follows {self.title} and has read part of its input."
            )
        self.laps[lap] = (position, row)
        super().restore(lap, below, resume.renumbered(self))


class ComputedBatch(Batch):
    """Batches whose sizes a function gives. `laps` holds a batch's number and the first rows from that batch on."""

    home = Home.CALLER
    user_code = True

    def __init__(self, function: Callable[[BatchInfo], int], drop_remainder: bool) -> None:
        super().__init__(-1, drop_remainder)
        self.function = function

    def describe(self) -> str:
        return f"{self.name}({function_name(self.function)})"

    def _ask(self, batch: int, epoch: int) -> int:
        try:
            rows = self.function(BatchInfo(batch, epoch))
        except Exception as error:
            cause = error.with_traceback(user_frames(error.__traceback__))
            raise OpError(f"{self.title}: batch_size failed for batch {batch}: {error!r}") from cause
        if not isinstance(rows, int | np.integer) or rows < 1:
            raise OpError(f"{self.title}: batch_size must return a positive int, got {rows!r} for batch {batch}.")
        return int(rows)

    def size(self, lap: Lap, want: int) -> Size:
        first, starts = self.laps.setdefault(lap, (0, [0]))
        if want >= ENDLESS // 2 and self.inputs[0].size(lap, ENDLESS).known == ENDLESS:
            return Size(ENDLESS, False)
        while True:
            count = first + len(starts) - 1
            known, final = self.inputs[0].size(lap, starts[-1] + (count < want))
            if known < starts[-1]:
                short = final and not self.drop_remainder
                return Size(max(first, count - (not short)), final)
            if known == starts[-1] or count >= want:
                return Size(count, final and known == starts[-1])
            starts.append(starts[-1] + self._ask(count, lap.epoch))

    def _start(self, lap: Lap, batch: Any) -> Any:
        self.size(lap, batch)
        first, starts = self.laps[lap]
        done = min(batch - first, len(starts) - 1)
        row = starts[done]
        for later in range(first + done, batch):  # only while a restarted input has yet to catch up
            row += self._ask(later, lap.epoch)
        self.laps[lap] = (batch, [row, *starts[done + 1 :]])
        return row

    def _spans(self, lap: Lap, positions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        self.size(lap, int(positions.max()) + 1)
        first, starts = self.laps[lap]
        edges = np.array([starts[i : i + 2] for i in (positions - first).tolist()])
        return edges[:, 0], edges[:, 1]

    def restore(self, lap: Lap, mark: Mark, resume: Resume) -> None:
        super().restore(lap, mark, resume)
        self.laps[lap] = (mark[0], [mark[1]])


class SampledBatch(Batch):
    """Batches whose rows an iterable of index lists names. `laps` holds each lap's lists."""

    name = "batch_sampler"
    home = Home.CALLER
    user_code = True

    def __init__(self, batches: Iterable[Iterable[int]]) -> None:
        super().__init__(-1, False)
        self.batches = batches

    def describe(self) -> str:
        return self.name

    def _lists(self, lap: Lap) -> list[np.ndarray]:
        if self.streamed:
            raise OpError(f"{self.title} names rows by index, so they cannot be skipped or replaced.")
        if lap not in self.laps:
            rows = self.inputs[0].size(lap, ENDLESS).known
            try:
                lists = [require_in_range(self.name, as_indices(self.name, one), rows) for one in self.batches]
                if not all(map(len, lists)):
                    raise ValueError("it gave an empty batch.")
            except Exception as error:
                raise OpError(f"{self.title} failed: {error}") from error
            self.laps[lap] = lists
        return self.laps[lap]

    def size(self, lap: Lap, want: int) -> Size:
        return Size(len(self._lists(lap)), True)

    def route(self, lap: Lap, positions: np.ndarray) -> Route:
        lists = [self._lists(lap)[i] for i in positions.tolist()]
        sizes = np.array([len(one) for one in lists])
        return Route([Part(self.inputs[0], lap, np.concatenate(lists))], self.group(sizes, positions))

    def mark(self, lap: Lap, position: int) -> Mark:
        return None

    def restore(self, lap: Lap, mark: Mark, resume: Resume) -> None:
        pass


class PerBatch(ColumnMap):
    """`per_batch_map`, or with `collate` a `collate_fn`: that gets no `BatchInfo`, and may change the length."""

    name = "per_batch_map"
    user_code = True
    draw: int = 0

    def __init__(
        self,
        function: Callable[..., Any],
        reads: Sequence[str],
        writes: Sequence[str],
        processes: bool,
        collate: bool = False,
    ) -> None:
        super().__init__(reads, writes)
        self.function, self.collate = function, collate
        self.home = Home.WORKER if processes else Home.CALLER

    def describe(self) -> str:
        return f"{self.name}({function_name(self.function)})"

    def identity(self) -> Any:
        return function_name(self.function), self.reads, self.writes

    def default_reads(self, present: list[str]) -> list[str]:
        return present

    def _batch(self, name: str, result: Any, rows: int) -> Any:
        if not isinstance(result, list):
            return values.as_value(result)
        if len(result) != rows and not self.collate:
            raise ValueError(f'{len(result)} values came back for column "{name}" of a batch of {rows} rows.')
        return columns.stack(name, [values.as_value(item) for item in result])

    def apply(self, block: Block, context: Context) -> Block:
        given, numbers = block.columns, block.columns[_INFO]

        def one_batch(index: int, rng: Rng) -> list[Any]:
            lists = [[values.shown(value) for value in given[name][index]] for name in self.reads]
            rows = len(lists[0])
            info = () if self.collate else (BatchInfo(int(numbers[index]), context.lap.epoch),)
            result = self.function(*lists, *info)
            result = result if isinstance(result, tuple) else (result,)
            self.require_count(len(result))
            return [self._batch(name, item, rows) for name, item in zip(self.writes, result)]

        block = block.with_columns({name: column for name, column in given.items() if name != _INFO})
        results, block = context.each_row(function_name(self.function), block, one_batch, self.draw, True, self.reads)
        return self.placed(block, [list(column) for column in zip(*results)] or [[] for _ in self.writes])
