"""The consumer's one copy: from a parcel's blocks to rows that are the user's own."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from feedline.actors.job import Combine, Job
from feedline.actors.runner import Runner
from feedline.blocks import columns, memory, values
from feedline.blocks.block import Block
from feedline.common.errors import Fault
from feedline.ops.context import Context
from feedline.ops.joins import Group, Merge
from feedline.ops.meter import Meter
from feedline.ops.transforms.vision.finish import Finish

Allocate = Callable[[tuple[int, ...], np.dtype], np.ndarray]
_SMALL = 1 << 20


class Failed(Exception):
    """The next row could not be made. `Plan.error` turns the fault into the user's exception."""

    def __init__(self, fault: Fault) -> None:
        self.fault = fault


class Assembler:
    """Makes rows, each a list with a value per name. Every numeric array comes from `allocate`, if that is given.

    `finishes` are the steps that the copy applies, by column. It holds no plan, so it can be sent to another process.
    """

    def __init__(self, names: Sequence[str], finishes: dict[str, Finish], allocate: Allocate | None = None) -> None:
        self.names, self.finishes, self.allocate = list(names), finishes, allocate

    def rows(self, job: Job, blocks: Sequence[Block], meter: Meter) -> Iterator[list[Any]]:
        """Each row is made only when it is asked for. Raises `Failed` after the last good one."""
        if isinstance(job, Combine) and isinstance(job.join, Merge) and job.join.sources is None:
            for part in job.inputs:
                yield from self.rows(part, blocks, meter)
            return
        group = job.join if isinstance(job, Combine) and type(job.join) is Group else None
        block = Runner({}).evaluate(job.inputs[0] if group else job, blocks, Context(meter))  # type: ignore[union-attr]
        wanted = [(name, block.columns[name]) for name in self.names] if len(block) else []
        if group is None:
            for row in zip(*(columns.rows(column) for _, column in wanted)):
                yield [self._own(name, value) for name, value in zip(self.names, row)]
        else:
            bounds = group.bounds(block)
            for start, end in itertools.pairwise(bounds):
                try:
                    batch = [self._batch(name, column[start:end]) for name, column in wanted]
                except ValueError as mismatch:
                    raise Failed(group.fault(block, start, mismatch)) from None
                yield batch
                del batch
        if block.error is not None:
            raise Failed(block.error)

    def _own(self, name: str, value: Any) -> Any:
        if type(value) is not np.ndarray or value.dtype.kind in "OUS":
            if isinstance(value, dict) and self.allocate is not None:
                return {key: self._own("", item) for key, item in value.items()}
            return values.shown(value)
        if self.allocate is None and value.nbytes < _SMALL and name not in self.finishes:
            return value.copy()
        return self._copy(name, [value])[0, ...]

    def _batch(self, name: str, column: columns.Column) -> Any:
        if isinstance(column, list) and columns.alike(column) and not values.is_text(column[0]):
            if name in self.finishes or column[0].nbytes > 4096:
                return self._copy(name, column)
        return self._own(name, columns.stack(name, column))

    def _copy(self, name: str, items: list[np.ndarray]) -> np.ndarray:
        finish, first = self.finishes.get(name), items[0]
        shape, dtype = (first.shape, first.dtype) if finish is None else finish.result(first.shape)
        out = (self.allocate or memory.empty)((len(items), *shape), dtype)
        self.fill(out, items, finish)
        return out

    def fill(self, out: np.ndarray, items: Sequence[np.ndarray], finish: Finish | None) -> None:
        for index, item in enumerate(items):
            if finish is None:
                out[index] = item
            else:
                finish.into(item, out[index])
