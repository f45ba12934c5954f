"""The last op of a pipeline that is saved: it encodes each block and stores it as a part."""

import itertools
import json
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from feedline.blocks import columns, values
from feedline.blocks.block import Block
from feedline.ops.base import Map, RunsIn
from feedline.ops.context import Context
from feedline.ops.formats.output_base import Output, size_of
from feedline.ops.formats.parts import Parts
from feedline.storage.paths import local_paths
from feedline.storage.stores import stays_in_process


class Encode(Map):
    """Gives the columns `place` (the part, the row within it, and its size) and `form` (the columns' types)."""

    name = "save"
    cost = 5e-5
    fallible = False  # a row that cannot be stored is never skipped

    def __init__(self, output: Output, parts: Parts) -> None:
        self.output, self.parts = output, parts
        self.runs_in = RunsIn.TRAINER if stays_in_process(parts.folder.store) else RunsIn.ANY

    def output_columns(self, inputs: Sequence[list[str]]) -> list[str]:
        return ["place", "form"]

    def paths(self) -> list[str]:
        return local_paths([self.parts.folder])

    def _form(self, name: str, value: Any) -> Any:
        if not isinstance(value, np.ndarray) or value.dtype.kind not in "biufOUS":
            raise ValueError(f'the column "{name}" holds {values.describe(value)}. Only numbers and text can be saved.')
        return self.output.form(name, value)

    def _store(self, rows: Sequence[Sequence[Any]]) -> np.ndarray:
        sizes = [size_of(row) for row in rows]
        part = self.parts.write([*self.output.arrays(rows), pa.array(sizes, pa.int64())])
        return np.stack([np.full(len(rows), part), np.arange(len(rows)), sizes], axis=1)

    def apply(self, block: Block, context: Context) -> Block:
        kept = {name: columns.rows(column) for name, column in block.columns.items() if not name.startswith("_meta-")}
        encoded, forms, last = [], [], None
        context.step = self.name
        with context.meter.span(context.node, self.name) as span:
            for index, items in enumerate(zip(*kept.values())):
                row = dict(zip(kept, items))
                try:
                    if (form := {name: self._form(name, value) for name, value in row.items()}) != last:
                        last, text, encode = form, json.dumps(form), self.output.encoder(form)
                    encoded.append(encode(row))
                except ValueError as error:
                    return Block.empty(context.fault(error, block.tag(index)))
                forms.append(text)
            runs = itertools.groupby(zip(forms, encoded), lambda pair: pair[0])
            places = np.concatenate([self._store([row for _, row in run]) for _, run in runs])
            span.rows = len(block)
        return block.with_columns({"place": places, "form": values.text(forms)})
