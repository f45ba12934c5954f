"""The steps of a map, and the rules by which a family of transforms, such as vision, speeds up chains of its own.

A family adds its rules when it is imported, so the planner's rewrites know no transform by name.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from feedline.ops.tail import TailOp
from feedline.ops.transform import Transform


class Step(NamedTuple):
    """A transform, and the number that sets its draws apart from those of other transforms."""

    transform: Transform
    draw: int = 0


class TailRule(NamedTuple):
    """Takes the last steps of a map out of it, to run in the tail.

    `split(earlier, steps, offload)` gets the steps that earlier maps applied to the column, the map's own steps, and
    whether the user asked to offload. It returns the steps that stay and the tail ops, if any. `endings` names the
    steps that it takes, for the error when `offload=True` finds none.
    """

    split: Callable[[Sequence[Step], Sequence[Step], bool], tuple[list[Step], list[TailOp]]]
    endings: str


# Each returns steps that give the same values as those it is given, bit for bit.
FUSION_RULES: list[Callable[[Sequence[Step]], list[Step]]] = []
TAIL_RULES: list[TailRule] = []


def fused(steps: Sequence[Step]) -> list[Step]:
    """The steps with each known chain as one."""
    for rule in FUSION_RULES:
        steps = rule(steps)
    return list(steps)
