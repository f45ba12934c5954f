"""The last op of a pipeline that is saved: it encodes each block and stores it as a part."""

from collections.abc import Sequence

import numpy as np

from feedline.blocks import values
from feedline.blocks.arrow.arrays import from_numpy
from feedline.blocks.block import Block
from feedline.blocks.columns import Column
from feedline.common.errors import Fault
from feedline.ops.base import Map, RunsIn
from feedline.ops.context import Context
from feedline.ops.formats.output_base import Output, one_row
from feedline.ops.formats.parts import Parts
from feedline.storage.paths import local_paths
from feedline.storage.stores import stays_in_process


class Encode(Map):
    """Gives the columns `place` (the part, the row within it, and its size) and `form` (the columns' types)."""

    name = "save"
    cost = 5e-5
    fallible = False  # a row that cannot be stored is never skipped
    holds_resources = True  # no part may still be on its way when a failed save removes their folder

    def __init__(self, output: Output, parts: Parts) -> None:
        self.output, self.parts = output, parts
        self.runs_in = RunsIn.TRAINER if stays_in_process(parts.folder.store) else RunsIn.ANY

    def output_columns(self, inputs: Sequence[list[str]]) -> list[str]:
        return ["place", "form"]

    def paths(self) -> list[str]:
        return local_paths([self.parts.folder])

    def _first_fault(self, kept: dict[str, Column], block: Block, context: Context) -> Fault | None:
        """Find the row that cannot be stored, by encoding each alone."""
        for index in range(len(block)):
            try:
                self.output.encode(one_row(kept, index))
            except ValueError as error:
                return context.fault(error, block.tag(index))
        return None

    def apply(self, block: Block, context: Context) -> Block:
        kept = {name: column for name, column in block.columns.items() if not name.startswith("_meta-")}
        context.step = self.name
        if not kept:
            return Block.empty(context.fault(ValueError("it has only _meta- columns, which are not saved."), None))
        with context.meter.span(context.node, self.name) as span:
            try:
                arrays, sizes, forms = self.output.encode(kept)
            except ValueError as error:
                return Block.empty(self._first_fault(kept, block, context) or context.fault(error, None))
            part = self.parts.write([*arrays, from_numpy(np.asarray(sizes, np.int64), "int64")])
            span.rows = len(block)
        places = np.stack([np.full(len(block), part), np.arange(len(block)), sizes], axis=1)
        return block.with_columns({"place": places, "form": values.text(forms)})
