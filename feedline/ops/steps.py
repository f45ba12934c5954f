"""The steps of a map, and the rules by which a family of transforms, such as vision, speeds up chains of its own.

A family adds its rules when it is imported, so the planner's rewrites know no transform by name.
"""

from collections.abc import Callable, Collection, Sequence
from typing import Any, NamedTuple

from feedline.blocks.keys import Rng
from feedline.common.errors import Blame
from feedline.ops.tail import TailOp
from feedline.ops.transform import Transform, as_transform


class Step(NamedTuple):
    """A transform, and the number that sets its draws apart from those of other transforms."""

    transform: Transform
    draw: int = 0


def numbered_steps(owner: str, chain: Any) -> list[Step]:
    """A transform or a list of them, as the steps of a chain that lies within a transform."""
    members = chain if isinstance(chain, list | tuple) else [chain]
    for member in members:
        if isinstance(member, type):
            raise TypeError(f"{owner}: got the class {member.__name__}. Call it, to make a transform.")
    parts = [part for member in members for part in as_transform(member).flattened()]
    return [Step(part, number) for number, part in enumerate(parts)]


def in_steps(steps: Sequence[Step], values: Sequence[Any], row: int) -> Any:
    """Apply steps in turn to the values of the row with this key. A failure names its transform."""
    for transform, draw in steps:
        try:
            result = transform.apply(*values, Rng(row, draw))
        except Blame:
            raise
        except Exception as error:
            raise Blame(transform.name) from error
        values = result if isinstance(result, tuple) else (result,)
    return values[0] if len(values) == 1 else tuple(values)


Split = tuple[list[Step], dict[int, list[TailOp]]]


class TailRule(NamedTuple):
    """Has the last steps of a map deferred, to run in the tail.

    `split(steps, outputs, offload, device_takes)` gets the map's steps, the numbers of its outputs that nothing later
    reads, whether to offload, and `Settings.offload`. It returns the new steps, and the tail ops of each output that
    it could serve.
    `endings` names the steps that it takes, for the error when `offload=True` finds none.
    """

    split: Callable[[Sequence[Step], Collection[int], bool, str], Split]
    endings: str


# Each returns steps that give the same values as those it is given, bit for bit.
FUSION_RULES: list[Callable[[Sequence[Step]], list[Step]]] = []
TAIL_RULES: list[TailRule] = []


def fused(steps: Sequence[Step]) -> list[Step]:
    """The steps with each known chain as one."""
    for rule in FUSION_RULES:
        steps = rule(steps)
    return list(steps)
