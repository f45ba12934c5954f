"""`flat_map`."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from feedline.blocks import columns, keys, values
from feedline.blocks.block import KEY, RECORD, Block
from feedline.ops.base import Map, RunsIn
from feedline.ops.context import Context
from feedline.ops.tracing import recounted
from feedline.ops.transform import function_name

# From a row's values and a seed, the rows that it stands for, each as a dict of columns.
Expand = Callable[[list[Any], int], Iterable[dict[str, Any]]]


class FlatMap(Map):
    """Replaces each row by any number of rows, whose keys mix in their index."""

    name = "flat_map"
    runs_in = RunsIn.TRAINER
    user_code = cuts_rows = True
    one_to_one = False
    draw: int = 0

    def __init__(self, function: Callable[..., Any], expand: Expand, names: list[str]) -> None:
        self.function, self.label, self.expand, self.names = function, function_name(function), expand, names

    def describe(self) -> str:
        return f"flat_map({self.label})"

    def identity(self) -> Any:
        return self.label

    def functions(self) -> list[Any]:
        return [self.function]

    def output_columns(self, inputs: Sequence[list[str]]) -> list[str]:
        return self.names

    def apply(self, block: Block, context: Context) -> Block:
        rows = list(zip(*map(columns.rows, block.columns.values())))
        frozen, records = context.lap.frozen, block.tags[:, RECORD].tolist()

        def children(index: int, rng: keys.Rng) -> list[dict[str, Any]]:
            key = rng.row if frozen < 0 else keys.derive(frozen, records[index])  # a split needs the order held still
            made = list(self.expand([values.shown(value) for value in rows[index]], keys.derive(key, 2) >> 32))
            if made and list(made[0]) != self.names:
                raise ValueError(f"it gave the columns {list(made[0])}, and {self.names} for the first row.")
            return made

        families, block = context.each_row(self.label, block.with_columns({}), children, self.draw, True)
        counts = np.array([len(family) for family in families], np.int64)
        block = recounted(block, counts, context)
        ranks = np.arange(len(block)) - np.repeat(np.cumsum(counts) - counts, counts)
        block.tags[:, KEY] = keys.derive_many(block.tags[:, KEY], ranks)
        flat = [row for family in families for row in family]
        return block.with_columns({name: [values.as_value(row[name]) for row in flat] for name in self.names})
