"""Rewrites of a pipeline's maps that change no value: merging, splitting, fusing, and deferring to the consumer."""

from collections.abc import Sequence

from feedline.ops.base import Home, Op, View
from feedline.ops.batching.batch import Batch
from feedline.ops.cached import Cached
from feedline.ops.maps import Apply, ColumnMap, MarkPadding, Select, Step
from feedline.ops.transforms.vision import fused
from feedline.ops.transforms.vision.finish import Finish, Ready, split_finish


def _separable(steps: Sequence[Step]) -> int:
    """How many leading steps are built in and give plain values, as many as they took."""
    for count, step in enumerate(steps):
        if step.transform.user_code or step.transform.gives_pil or not step.transform.keeps_columns:
            return count
    return len(steps)


def regroup(op: Op) -> Op:
    """Give the built-in start of a user's map an op of its own, and merge built-in maps of the same columns."""
    op.inputs = [regroup(child) for child in op.inputs]
    if type(op) is not Apply:
        return op
    if op.home == Home.CALLER and (count := _separable(op.steps)):
        head = op.with_steps(op.steps[:count], op.inputs)
        head.writes, head.offload = head.reads, False
        return op.with_steps(op.steps[count:], [_merged(head)])
    return op if op.user_code else _merged(op)


def _merged(op: Apply) -> Apply:
    child = op.inputs[0]
    same = type(child) is Apply and child.reads == child.writes == op.reads
    if isinstance(child, Apply) and same and _separable(child.steps) == len(child.steps):
        op = op.with_steps(child.steps + op.steps, child.inputs)
        op.workers = max(filter(None, (op.workers, child.workers)), default=None)
        op.offload |= child.offload
    return op


def fuse_kernels(root: Op) -> None:
    for op in root.walk():
        if type(op) is Apply:
            op.steps = fused.fuse(op.steps)


def _passes_rows(op: Op) -> bool:
    return isinstance(op, View) and len(op.inputs) == 1 and not isinstance(op, Batch)


def _earlier_steps(op: Apply) -> list[Step]:
    """The steps that the maps just before this one apply to its first column."""
    column, child = op.reads[0], op.inputs[0]
    while (type(child) is Apply and column not in child.writes) or _passes_rows(child):
        child = child.inputs[0]
    if isinstance(child, Cached):
        return child.steps.get(column, [])
    return [*_earlier_steps(child), *child.steps] if type(child) is Apply and child.writes[0] == column else []


def defer(root: Op, only_offloaded: bool) -> dict[str, Finish]:
    """Take trailing steps that the consumer's copy can do out of their maps. Returns them by final column name."""
    finishes = {}
    names = {name: name for name in root.columns()}  # a column's name at the current op, to its final name
    op = root
    while len(op.inputs) == 1 and names:
        if type(op) is Apply and len(op.writes) == 1 and op.writes[0] in names and (op.offload or not only_offloaded):
            op.steps, finish = split_finish(_earlier_steps(op), op.steps, op.offload)
            if finish is not None:
                finishes[names[op.writes[0]]] = finish
        if isinstance(op, ColumnMap):
            names = {name: final for name, final in names.items() if name not in op.writes}
        elif isinstance(op, Select):
            names = {old: names[new] for old, new in op.pairs(op.inputs[0].columns()) if new in names}
        elif not isinstance(op, View | MarkPadding) or (isinstance(op, Batch) and not op.plain):
            break
        op = op.inputs[0]
    for op in root.walk():
        if isinstance(op, Apply) and op.offload and not any(isinstance(step.transform, Ready) for step in op.steps):
            raise ValueError(
                f"{op.title}: offload=True needs a map that ends in Normalize, or in Normalize and HWC2CHW, "
                "and no later op that reads its column."
            )
    return finishes
