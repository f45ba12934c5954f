"""Rewrites of a pipeline's maps that change no value: caching, merging, pruning, fusing, and splitting off the tail."""

from collections.abc import Sequence
from typing import NamedTuple

from feedline.common.settings import Settings
from feedline.ops.base import Op, RunsIn, View
from feedline.ops.cached import with_caches
from feedline.ops.maps import Apply, ColumnMap, MarkPadding, Select
from feedline.ops.node import Node
from feedline.ops.steps import TAIL_RULES, Step, fused
from feedline.ops.tail import Tail, TailOp


def rewritten(root: Node, settings: Settings) -> tuple[Node, Tail]:
    """The tree as it will run, and the tail that finishes its rows."""
    fuses = settings.fusion and not settings.debug
    root = with_caches(root, settings.fusion)
    if settings.fusion:
        root = root.rebuilt(_regrouped).rebuilt(_pruned)
    splitter = _TailSplitter(settings, only_offloaded=not fuses)
    root = splitter.split(root, {name: _Column(name) for name in root.columns})
    for op in root.ops():
        if isinstance(op, Apply) and op.offload:
            endings = "; or in ".join(rule.endings for rule in TAIL_RULES)
            raise ValueError(
                f"{op.title}: offload=True needs a map that ends in {endings}, and no later op that reads its column."
            )
    return root.rebuilt(_with_fused_steps) if fuses else root, splitter.tail


def _with_fused_steps(node: Node) -> Node:
    return node.replace(op=node.op.replace(steps=fused(node.op.steps))) if isinstance(node.op, Apply) else node


def _separable(steps: Sequence[Step]) -> int:
    """How many leading steps are built in and give plain values, as many as they took."""
    for count, step in enumerate(steps):
        if step.transform.user_code or step.transform.gives_pil or not step.transform.keeps_columns:
            return count
    return len(steps)


def _regrouped(node: Node) -> Node:
    """Give the built-in start of a user's map an op of its own, so that it can leave the trainer's process."""
    op = node.op
    if not isinstance(op, Apply):
        return node
    if op.runs_in == RunsIn.TRAINER and (count := _separable(op.steps)):
        head = op.replace(steps=op.steps[:count], writes=op.reads, offload=False)
        below = _merged(node.replace(op=head, columns=node.inputs[0].columns))
        return node.replace(op=op.replace(steps=op.steps[count:]), inputs=(below,))
    return node if op.user_code else _merged(node)


def _merged(node: Node) -> Node:
    """A built-in map, as one op with the built-in map before it if that works on the same columns."""
    op, (below,) = node.op, node.inputs
    earlier = below.op
    if not (isinstance(op, Apply) and isinstance(earlier, Apply) and earlier.reads == earlier.writes == op.reads):
        return node
    if _separable(earlier.steps) < len(earlier.steps):
        return node
    workers = max(filter(None, (op.workers, earlier.workers)), default=None)
    both = op.replace(steps=earlier.steps + op.steps, workers=workers, offload=op.offload or earlier.offload)
    return node.replace(op=both, inputs=below.inputs)


def _pruned(node: Node) -> Node:
    """Tell the op before a `project` which of its columns that drops."""
    if not isinstance(node.op, Select) or node.op.others:
        return node
    (below,) = node.inputs
    return node.replace(inputs=(below.replace(op=below.op.without(set(below.columns) - set(node.op.renamed))),))


def _leaves_values_alone(op: Op) -> bool:
    return isinstance(op, MarkPadding) or (isinstance(op, View) and op.one_to_one and (op.stacks or not op.batches))


class _Column(NamedTuple):
    """A column that may still get a tail: what the consumer calls it, and the later steps that would join the tail."""

    name: str
    later: tuple[TailOp, ...] = ()


class _TailSplitter:
    """Walks up from the consumer, and defers the last steps of each column that nothing else reads."""

    def __init__(self, settings: Settings, only_offloaded: bool) -> None:
        self._device_takes, self._only_offloaded = settings.offload, only_offloaded
        self._automatic = settings.auto_offload and bool(settings.offload)
        self.tail: Tail = {}

    def split(self, node: Node, free: dict[str, _Column]) -> Node:
        op = node.op
        if len(node.inputs) != 1 or not free:
            return node
        passed: dict[str, _Column] = {}
        if isinstance(op, Apply):
            if all(step.transform.passes_deferred for step in op.steps) and (column := free.get(op.writes[0])):
                own = [TailOp(step.transform.name, op.offload) for step in op.steps]
                passed = {op.reads[0]: column._replace(later=(*own, *column.later))}
            else:
                op = self._deferring(op, free)
        if isinstance(op, ColumnMap):
            free = {name: column for name, column in free.items() if name not in (*op.reads, *op.writes)} | passed
        elif isinstance(op, Select):
            free = {old: free[new] for old, new in op.pairs(node.inputs[0].columns) if new in free}
        elif not _leaves_values_alone(op):
            return node
        below = self.split(node.inputs[0], free)
        if any(column.name in self.tail for column in passed.values()):
            op = op.replace(offload=False)
        return node.replace(op=op, inputs=(below,))

    def _deferring(self, op: Apply, free: dict[str, _Column]) -> Apply:
        outputs = {index: free[name] for index, name in enumerate(op.writes) if name in free}
        asked = op.offload or any(later.offload for column in outputs.values() for later in column.later)
        offload = asked or self._automatic
        for rule in TAIL_RULES if outputs and (offload or not self._only_offloaded) else ():
            steps, tails = rule.split(op.steps, outputs, offload, self._device_takes)
            if tails and tails.keys() <= outputs.keys():
                for index, ops in tails.items():
                    name, later = outputs[index]
                    self.tail[name] = [*ops, *(one._replace(offload=offload) for one in later)]
                return op.replace(steps=steps, offload=False)
        return op
