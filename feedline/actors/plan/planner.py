"""From a dataset's tree of nodes to a plan. Each step takes a tree and returns a new one."""

import itertools
from collections.abc import Iterator

from feedline.actors.plan.plan import Plan
from feedline.actors.plan.spools import Count, with_spools, without_spools
from feedline.common.settings import ErrorSamplesMode, Settings
from feedline.ops.base import View
from feedline.ops.node import Node
from feedline.ops.reshares import with_reshares
from feedline.ops.rewrite import rewritten


def plan_to_run(tree: Node, seed: int, settings: Settings) -> Plan:
    written = _resolved(_numbered(tree))
    root, tail = rewritten(written, settings)
    root = with_reshares(_with_throttles_last(root)[0], written, settings)
    root = with_spools(root, _drops_bad_rows(settings), counts_bad_rows=False)
    return Plan(root, seed, settings, written, tail)


def plan_to_look(tree: Node, seed: int, settings: Settings) -> Plan:
    """A plan for the same rows that calls no callback, waits at no `sync_wait` and moves no sampler on."""
    return plan_to_run(_unobserved(tree), seed, settings)


def plan_to_count(tree: Node, seed: int, settings: Settings) -> Plan:
    """A plan for the number of rows, in which bad rows count. It computes only what can change that number."""
    written = _resolved(_numbered(_unobserved(tree)))
    root = with_spools(_without_last_maps(written), _drops_bad_rows(settings), counts_bad_rows=True)
    return Plan(root.then(Count()), seed, settings, written)


def plan_to_count_part(part: Node, seed: int, settings: Settings) -> Plan:
    """A plan for the number of rows that a node of another plan will give, so rows that are skipped do not count."""
    written = _unobserved(without_spools(part))
    root = written if settings.error_mode == ErrorSamplesMode.SKIP else _without_last_maps(written)
    root = with_spools(root, _drops_bad_rows(settings), counts_bad_rows=False)
    return Plan(root.then(Count()), seed, settings, written)


def _drops_bad_rows(settings: Settings) -> bool:
    return settings.error_mode != ErrorSamplesMode.RETURN


def _unobserved(tree: Node) -> Node:
    return tree.rebuilt(lambda node: node.inputs[0] if (op := node.op.unobserved()) is None else node.replace(op=op))


def _numbered(tree: Node) -> Node:
    """Number what draws, as the user wrote it, so that no later rewrite changes a draw."""
    return _number(tree, itertools.count(), itertools.count(1), 1)


def _number(node: Node, places: Iterator[int], draws: Iterator[int], passes: float) -> Node:
    op = node.op
    inputs = tuple(_number(child, places, draws, passes * op.passes) for child in node.inputs)
    if op.holds_order:
        numbers = itertools.count(1)

        def number_within(inner: Node) -> Node:
            number = next(numbers) if inner.op.keyed else 0
            return inner.replace(split_place=inner.split_place or number)

        inputs = tuple(child.rebuilt(number_within) for child in inputs)
    return node.replace(op=op.numbered(draws), inputs=inputs, place=next(places) if op.keyed else 0, passes=passes)


def _resolved(tree: Node) -> Node:
    """Have each op find its data, and work out its columns."""

    def resolve(node: Node) -> Node:
        node.op.prepare()
        given = [child.columns for child in node.inputs]
        op = node.op.resolved(given)
        return node.replace(op=op, columns=op.output_columns(given))

    return tree.rebuilt(resolve)


def _with_throttles_last(node: Node, batched_later: bool = False) -> tuple[Node, list[Node]]:
    """Move each `sync_wait` behind the last batch op after it. Returns the tree, and those still on their way."""
    batches = isinstance(node.op, View) and node.op.batches
    below = [_with_throttles_last(child, batched_later or batches) for child in node.inputs]
    moving = [throttle for _, throttles in below for throttle in throttles]
    node = node.replace(inputs=tuple(child for child, _ in below), throttled=bool(moving))
    if node.op.throttles and batched_later:
        return node.inputs[0], [*moving, node]
    while moving and not batched_later:
        node = moving.pop().replace(inputs=(node,), columns=node.columns, throttled=False)
    return node, moving


def _without_last_maps(node: Node) -> Node:
    """A tree with the same number of rows, less the work that cannot change that number."""
    if not node.op.one_to_one or not node.inputs or node.op.reshares:  # which may hold its input's checkpoint
        return node.replace(op=node.op.for_counting())
    inputs = tuple(map(_without_last_maps, node.inputs))
    return node.replace(inputs=inputs) if isinstance(node.op, View) else inputs[0]
