"""The check that the inputs of a `concat` or a `mix` hold the same types, which shows only in their rows."""

import numpy as np

from feedline.blocks import columns, values
from feedline.blocks.block import Block
from feedline.common.errors import OpError
from feedline.ops.base import Map
from feedline.ops.context import Context
from feedline.ops.router import Router


class SameTypes(Map):
    """Follows input number `index` of the op called `name`, and reports each block's types to its router.

    The routers of one `group`, one for each input, compare them.
    """

    fallible = False

    def __init__(self, name: str, where: str, index: int, group: int) -> None:
        self.name, self.where, self.index, self.group = name, where, index, group

    def describe(self) -> str:
        return ""

    def apply(self, block: Block, context: Context) -> Block:
        firsts = {name: columns.row(column, 0) for name, column in block.columns.items()}
        context.note({name: f"{values.kind(v)} of rank {np.ndim(v)}" for name, v in firsts.items() if np.size(v)})
        return block


class _SameTypesRouter(Router[SameTypes], of=SameTypes):
    def noted(self, note: dict[str, str]) -> None:
        seen: dict[int, dict[str, str]] = self.routing.shared.setdefault((SameTypes, self.op.group), {})
        if self.op.index in seen:
            return
        other, theirs = next(iter(seen.items()), (0, {}))
        for name in theirs.keys() & note.keys():
            if theirs[name] != note[name]:
                raise OpError(
                    f'{self.op.title}: column "{name}" holds {theirs[name]} in input {other} '
                    f"and {note[name]} in input {self.op.index}."
                )
        seen[self.op.index] = note
