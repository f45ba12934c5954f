"""A pipeline as a tree of nodes."""

import dataclasses
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

from feedline.blocks.keys import derive
from feedline.ops.base import Op, Share
from feedline.ops.positions import Lap


@dataclass(frozen=True, eq=False)
class Node:
    """An op at its place in a pipeline. A dataset gives `op` and `inputs`, and the planner fills in the rest.

    Nodes are frozen too, so each step of planning returns a new tree.
    """

    op: Op
    inputs: tuple["Node", ...] = ()
    columns: list[str] = field(default_factory=list)
    id: int = 0  # its index in `Plan.nodes`
    place: int = 0  # its number among the keyed ops. Adding or merging maps changes no place, and so no random draw
    split_place: int = 0  # its number within the input of the nearest split, on which all the parts agree
    resize_id: int = 0  # its number among those that keep a value in the `Rest`. It is the same in every world
    passes: float = 1  # the laps that it makes in one epoch
    throttled: bool = False  # whether it lies before a sync_wait, and so must not work ahead
    streamed: bool = False  # whether its rows come from a spool, through which they pass only once

    def replace(self, **changes: Any) -> "Node":
        return dataclasses.replace(self, **changes)

    def then(self, op: Op) -> "Node":
        """A node that applies `op` to this one's rows."""
        return Node(op, (self,))

    def walk(self) -> Iterator["Node"]:
        """The nodes of this tree, inputs first."""
        for child in self.inputs:
            yield from child.walk()
        yield self

    def ops(self) -> list[Op]:
        return [node.op for node in self.walk()]

    def rebuilt(self, change: Callable[["Node"], "Node"]) -> "Node":
        """The tree with `change` applied to each node, inputs first."""
        return change(self.replace(inputs=tuple(child.rebuilt(change) for child in self.inputs)))

    @property
    def share(self) -> Share:
        """That of its op with the most shards."""
        return max((op.share for op in self.ops() if op.share), key=lambda one: one.ranks, default=Share(0, 1, True))

    @property
    def is_sharded(self) -> bool:
        return self.share.ranks > 1

    def order_key(self, seed: int, lap: Lap) -> int:
        """The key of this node's random order in a lap."""
        if lap.frozen >= 0:
            return derive(lap.frozen, self.split_place)
        return derive(seed, 0, self.place, lap.epoch, *lap.repeats)

    def row_key(self, seed: int, lap: Lap) -> int:
        """The key that the keys of this node's own rows derive from."""
        return derive(seed, 1, self.place, lap.epoch, *lap.repeats)
