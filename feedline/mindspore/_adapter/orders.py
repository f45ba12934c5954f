"""A sampler's order in the first pass of a `repeat`, which in MindSpore is its order without the `repeat`.

So ranks whose shards come from one seed stay disjoint in their first epoch, whether they repeat or not.
"""

from typing import Any

from feedline.mindspore._adapter.classes import as_kind
from feedline.ops.node import Node
from feedline.ops.ordering.sampled import Sampled, SampledRouter
from feedline.ops.positions import Lap


class _Sampled(Sampled):
    def identity(self) -> Any:
        return super().identity(), "first pass as without repeat"


class _Router(SampledRouter, of=_Sampled):
    def order_key(self, lap: Lap) -> int:
        return super().order_key(lap if any(lap.repeats) else lap._replace(repeats=()))


def with_plain_first_pass(tree: Node) -> Node:
    def change(node: Node) -> Node:
        shuffles = isinstance(node.op, Sampled) and node.op.shuffles
        return node.replace(op=as_kind(node.op, _Sampled)) if shuffles else node

    return tree.rebuilt(change)
