"""The loader's one copy: from the blocks of a finished ticket to rows that are the user's own."""

import itertools
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import Any

import numpy as np

from feedline.actors.job import Combine, Job
from feedline.actors.runner import joined
from feedline.blocks import columns, deferred, memory, values
from feedline.blocks.block import Block
from feedline.blocks.deferred import Deferred, Stacked, Value
from feedline.common.errors import Fault
from feedline.ops.joins import Group, Merge
from feedline.ops.meter import Meter

Row = list[Any]  # a value per column. Behind a batch op, a row is a batch
Allocate = Callable[[tuple[int, ...], np.dtype], np.ndarray]
_SMALL = 1 << 20  # bytes below which a plain copy beats reused memory
_WORTH_A_PASS = 4096  # bytes of a value from which it is copied straight into its batch


class Failed(Exception):
    """The next row could not be made. `Plan.error` turns the fault into the user's exception."""

    def __init__(self, fault: Fault) -> None:
        self.fault = fault


class Assembler:
    """Makes rows with the columns `names`. Stacking a batch and making what is deferred are that same copy.

    Every numeric array comes from `allocate`, if that is given. The columns that are `left` stay deferred, for a
    device. It holds no plan, so a rank of `serve` can have one.
    """

    whole_tickets = False  # whether `rows` gives one item for all of a ticket's rows

    def __init__(self, names: Sequence[str], *, allocate: Allocate | None = None, left: Collection[str] = ()) -> None:
        self.names, self.allocate, self.left = list(names), allocate, left

    def rows(self, job: Job, blocks: Sequence[Block], meter: Meter) -> Iterator[Row]:
        """Each row is made only when it is asked for. Raises `Failed` after the last good one."""
        if isinstance(job, Combine) and isinstance(job.join, Merge) and job.join.sources is None:
            for part in job.inputs:
                yield from self.rows(part, blocks, meter)
            return
        group = job.join if isinstance(job, Combine) and type(job.join) is Group else None
        block = joined(job.inputs[0] if group else job, blocks, meter)  # type: ignore[union-attr]
        wanted = [(name, block.columns[name]) for name in self.names] if len(block) else []
        if group is None:
            for row in zip(*(columns.rows(column) for _, column in wanted)):
                yield [self._own(name, value) for name, value in zip(self.names, row)]
        else:
            for start, end in itertools.pairwise(group.bounds(block)):
                try:
                    batch = [self._batch(name, column[start:end]) for name, column in wanted]
                except ValueError as mismatch:
                    raise Failed(group.fault(block, start, mismatch)) from None
                yield batch
                del batch
        if block.error is not None:
            raise Failed(block.error)

    def _own(self, name: str, value: Any) -> Any:
        if isinstance(value, Deferred):
            return value if name in self.left else self.copy(value)
        if type(value) is not np.ndarray or value.dtype.kind in "OUS":
            if isinstance(value, dict) and self.allocate is not None:
                return {key: self._own("", item) for key, item in value.items()}
            return values.shown(value)
        return value.copy() if self.allocate is None and value.nbytes < _SMALL else self.copy(value)

    def _batch(self, name: str, column: columns.Column) -> Any:
        if isinstance(column, list) and columns.alike(column) and not values.is_text(column[0]):
            if column[0].nbytes > _WORTH_A_PASS:
                return self.copy(Stacked(column))
        return self._own(name, deferred.stack(name, column))

    def room(self, shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
        return (self.allocate or memory.empty)(shape, dtype)

    def copy(self, value: Value) -> np.ndarray:
        self.fill(out := self.room(value.shape, value.dtype), value)
        return out

    def fill(self, out: np.ndarray, value: Value) -> None:
        deferred.write(value, out)


def _finished(column: columns.Column) -> columns.Column:
    return list(map(deferred.made, column)) if isinstance(column, list) else column


class ColumnAssembler(Assembler):
    """Gives all of a ticket's rows at once, as columns."""

    whole_tickets = True

    def rows(self, job: Job, blocks: Sequence[Block], meter: Meter) -> Iterator[Row]:
        if len(block := joined(job, blocks, meter)):
            yield [_finished(block.columns[name]) for name in self.names]
        if block.error is not None:
            raise Failed(block.error)
