"""Where a plan needs a `Reshare`, so that the states of all its ranks can be loaded by another number of them."""

import hashlib
import itertools
from collections.abc import Iterator
from typing import Any

from feedline.common.settings import ErrorSamplesMode, Settings
from feedline.ops.base import View
from feedline.ops.node import Node
from feedline.ops.ordering.reshare import Reshare
from feedline.ops.ordering.shard import Shard


def _is_dealt(node: Node) -> bool:
    """Whether it gives a rank's share of some rows: it is a shard, or a source that has none."""
    return isinstance(node.op, Shard) or not node.inputs


def _dealt_nodes(node: Node) -> list[Node]:
    return [node] if _is_dealt(node) else [inner for child in node.inputs for inner in _dealt_nodes(child)]


def _keeps_positions(node: Node) -> bool:
    """Whether its rows are at the positions that a shard of rows, not of files, gave them."""
    if _is_dealt(node):
        return not any(op.deals_files for op in node.ops())
    op = node.op
    maps = op.one_to_one and (not isinstance(op, View) or op.pairs_rows)
    return maps and all(map(_keeps_positions, node.inputs))


def _obstacle(node: Node, cutter: str = "") -> str:
    """`cutter` names a later op that can leave one of these rows half read."""
    op = node.op
    if _is_dealt(node):
        twice = any(inner.inputs and inner.op.share and inner.op.share.ranks > 1 for inner in list(node.walk())[:-1])
        return f"{op.title} takes its rows from a shard" if twice else ""
    if not op.resizes:
        return f"{op.title} follows the sharding"
    if isinstance(op, View) and op.pairs_rows and not _keeps_positions(node):
        return f"{op.title} pairs rows that were dealt by file, or filtered or rearranged after the sharding"
    if cutter and (op.batches or (op.cuts_rows and isinstance(op, View))):
        return f"{cutter} takes apart what {op.title} has put together"
    return next(filter(None, (_obstacle(child, op.title if op.cuts_rows else cutter) for child in node.inputs)), "")


def why_not_resizable(root: Node) -> str:
    """What keeps a pipeline's unread rows from being traced back to its shards, or ""."""
    if len({node.share[:2] for node in _dealt_nodes(root)}) > 1:
        return "its sources are not all sharded alike"
    return _obstacle(root)


def _may_drift_apart(root: Node, settings: Settings) -> bool:
    """If not, all ranks are at the same place after the same steps, and the state of any one says it all."""
    return settings.error_mode != ErrorSamplesMode.RETURN or any(
        op.sequential or (op.share and not op.share.padded) or (isinstance(op, View) and op.levels) for op in root.ops()
    )


def _with_reshares(node: Node, ids: Iterator[int], even: bool) -> Node:
    if _is_dealt(node):
        by_file = any(op.deals_files for op in node.ops()[-2:])
        op = Reshare(even and node.share.padded, by_file)
        return Node(op, (node,), node.columns, passes=node.passes, throttled=node.throttled, resize_id=next(ids))
    inputs = tuple(_with_reshares(child, ids, even and node.op.one_to_one) for child in node.inputs)
    return node.replace(inputs=inputs, resize_id=next(ids) if isinstance(node.op, View) and node.op.sums_sizes else 0)


def with_reshares(root: Node, written: Node, settings: Settings) -> Node:
    """The tree with a `Reshare` after each shard, if it needs them and they can work."""
    if not _may_drift_apart(written, settings) or why_not_resizable(written):
        return root
    return _with_reshares(root, itertools.count(1), settings.error_mode != ErrorSamplesMode.SKIP)


def dealing(root: Node, written: Node) -> dict[str, Any] | None:
    """For a state: a hash of the ops that is the same in any world, and the sources that are dealt by file.

    Of the ops before a shard the places count too, since orders and keys derive from them, and so do batch sizes.
    """
    if not any(op.reshares for op in root.ops()):
        return None
    named = [(op, op.identity_in_any_world()) for op in written.ops()]
    ops = [(op.name, identity) for op, identity in named if identity is not None or not isinstance(op, Shard)]
    dealt = [
        [(one.place, isinstance(one.op, View) and one.op.batch_rows) for one in node.walk() if one.op.keyed]
        for node in (top.inputs[0] if top.inputs else top for top in _dealt_nodes(written))
    ]
    by_file = [node.resize_id for node in root.walk() if isinstance(node.op, Reshare) and node.op.by_file]
    return {"ops": hashlib.blake2b(repr((ops, dealt)).encode(), digest_size=8).hexdigest(), "by_file": by_file}
