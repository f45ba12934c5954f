"""The user's function of a whole batch."""

from collections.abc import Callable, Sequence
from typing import Any

from feedline.blocks import columns, values
from feedline.blocks.block import Block
from feedline.blocks.keys import Rng
from feedline.ops.base import RunsIn
from feedline.ops.batching.batch import BATCH_NUMBER, BatchInfo
from feedline.ops.context import Context
from feedline.ops.maps import ColumnMap
from feedline.ops.transform import function_name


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
        self.runs_in = RunsIn.WORKER if processes else RunsIn.TRAINER

    def describe(self) -> str:
        return f"{self.name}({function_name(self.function)})"

    def identity(self) -> Any:
        return function_name(self.function), self.reads, self.writes

    def functions(self) -> list[Any]:
        return [self.function]

    def default_reads(self, present: list[str]) -> list[str]:
        return present

    def _batch(self, name: str, result: Any, rows: int) -> Any:
        if not isinstance(result, list):
            return values.as_value(result)
        if len(result) != rows and not self.collate:
            raise ValueError(f'{len(result)} values came back for column "{name}" of a batch of {rows} rows.')
        return columns.stack(name, [values.as_value(item) for item in result])

    def apply(self, block: Block, context: Context) -> Block:
        given, numbers = block.columns, block.columns[BATCH_NUMBER]

        def one_batch(index: int, rng: Rng) -> list[Any]:
            lists = [[values.shown(value) for value in given[name][index]] for name in self.reads]
            rows = len(lists[0])
            info = () if self.collate else (BatchInfo(int(numbers[index]), context.lap.epoch),)
            result = self.function(*lists, *info)
            result = result if isinstance(result, tuple) else (result,)
            self.require_count(len(result))
            return [self._batch(name, item, rows) for name, item in zip(self.writes, result)]

        block = block.with_columns({name: column for name, column in given.items() if name != BATCH_NUMBER})
        results, block = context.each_row(function_name(self.function), block, one_batch, self.draw, True, self.reads)
        return self.placed(block, [list(column) for column in zip(*results)] or [[] for _ in self.writes])
