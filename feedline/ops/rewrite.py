"""Rewrites of a pipeline's maps that change no value: caching, merging, fusing, and moving steps to the tail."""

from collections.abc import Sequence

from feedline.common.settings import Settings
from feedline.ops.base import Op, RunsIn, View
from feedline.ops.cached import Cached, with_caches
from feedline.ops.maps import Apply, ColumnMap, MarkPadding, Select
from feedline.ops.node import Node
from feedline.ops.steps import TAIL_RULES, Step, fused
from feedline.ops.tail import Tail, TailOp


def rewritten(root: Node, settings: Settings) -> tuple[Node, Tail]:
    """The tree as it will run, and the tail that finishes its rows."""
    fuses = settings.fusion and not settings.debug
    root = with_caches(root, settings.fusion)
    if settings.fusion:
        root = root.rebuilt(_regrouped)
    splitter = _TailSplitter(only_offloaded=not fuses)
    root = splitter.split(root, {name: name for name in root.columns})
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


def _earlier_steps(node: Node, column: str) -> list[Step]:
    """The steps that the maps just before a node apply to one of its input's columns."""

    def leaves_it_alone(below: Node) -> bool:
        if isinstance(below.op, Apply):
            return column not in below.op.writes
        return isinstance(below.op, View) and len(below.inputs) == 1 and not below.op.batches

    below = node.inputs[0]
    while leaves_it_alone(below):
        below = below.inputs[0]
    op = below.op
    if isinstance(op, Cached):
        return op.steps.get(column, [])
    return [*_earlier_steps(below, op.reads[0]), *op.steps] if isinstance(op, Apply) and op.writes[0] == column else []


def _leaves_values_alone(op: Op) -> bool:
    return isinstance(op, MarkPadding) or (isinstance(op, View) and (op.stacks or not op.batches))


class _TailSplitter:
    """Walks up from the consumer, and takes tail ops out of the last map of each column that nothing else reads."""

    def __init__(self, only_offloaded: bool) -> None:
        self._only_offloaded = only_offloaded
        self.tail: Tail = {}

    def split(self, node: Node, names: dict[str, str]) -> Node:
        """`names` maps the columns that may still get a tail to what the consumer calls them."""
        op = node.op
        if len(node.inputs) != 1 or not names:
            return node
        if isinstance(op, Apply) and len(op.writes) == 1 and op.writes[0] in names:
            steps, tail_ops = self._split_steps(node, op)
            if tail_ops:
                self.tail[names[op.writes[0]]] = tail_ops
                node = node.replace(op=op.replace(steps=steps, offload=False))
        if isinstance(op, ColumnMap):
            names = {name: final for name, final in names.items() if name not in (*op.reads, *op.writes)}
        elif isinstance(op, Select):
            names = {old: names[new] for old, new in op.pairs(node.inputs[0].columns) if new in names}
        elif not _leaves_values_alone(op):
            return node
        return node.replace(inputs=(self.split(node.inputs[0], names),))

    def _split_steps(self, node: Node, op: Apply) -> tuple[list[Step], list[TailOp]]:
        if op.offload or not self._only_offloaded:
            for rule in TAIL_RULES:
                steps, tail_ops = rule.split(_earlier_steps(node, op.reads[0]), op.steps, op.offload)
                if tail_ops:
                    return steps, tail_ops
        return op.steps, []
