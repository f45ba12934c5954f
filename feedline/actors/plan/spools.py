"""Where a plan needs spools: after each op whose number of rows is known only once they are computed."""

import enum

from feedline.ops.base import Map, Op, Source, Stream, View
from feedline.ops.lengths import ByLength, Identify, Measure
from feedline.ops.node import Node


class Spool(Op):
    """Holds the finished blocks of its input and numbers their rows afresh, so that views can address them.

    Behind a filter that keeps the input rows 0, 3 and 4, those are the spool's positions 0, 1 and 2.
    """

    name = "spool"

    def __init__(self, follows: str, traces: bool) -> None:
        self.follows = follows  # the title of the op that messages name in its place
        self.traces = traces  # whether it must be able to say which input rows are unread

    def describe(self) -> str:
        return ""


class Count(View):
    """Tops a plan that is run for its number of rows. It gives no rows, and ends once its input's size is final."""

    name = "count"

    def describe(self) -> str:
        return ""


class _Drift(enum.IntEnum):
    """How far the rows that a node gives can stray from the positions that it was asked for."""

    NONE = 0
    GAPS = 1  # bad rows may be missing, and the block says where
    ANY = 2  # any number of rows may come


def maps_before_spool(node: Node) -> list[Node]:
    """The run of maps that ends with a spool's input, last first."""
    return [node, *maps_before_spool(node.inputs[0])] if isinstance(node.op, Map) else []


def _spooled(node: Node, follows: Op | None = None) -> Node:
    op = Spool((follows or node.op).title, any(one.reshares for one in node.ops()))
    if op.traces and not isinstance(node.op, Measure) and any(one.op.cuts_rows for one in maps_before_spool(node)):
        node = Node(Identify(), (node,), node.columns, throttled=node.throttled, streamed=node.streamed)
    return Node(op, (node,), node.columns, throttled=node.throttled, streamed=True)


def _with_lengths(node: Node, op: ByLength, child: Node, drift: _Drift) -> Node:
    """The node behind a spool that knows the length of each row."""
    measure = op.measure()
    measured = Node(measure, (child,), measure.reads, throttled=child.throttled, streamed=child.streamed)
    spool = _spooled(measured, child.op if drift else op)
    return node.replace(op=op.replace(own_spool=not drift), inputs=(spool,), streamed=True)


def _bearable(op: Op) -> _Drift:
    """The most drift in its input that an op can pass on."""
    if isinstance(op, Map) and not op.rows_per_call:
        return _Drift.ANY
    return _Drift.GAPS if isinstance(op, View) and op.passes_gaps else _Drift.NONE


def _add_spools(node: Node, drops_bad_rows: bool, counts_bad_rows: bool) -> tuple[Node, _Drift]:
    op, bearable = node.op, _bearable(node.op)
    counts_bad_rows = counts_bad_rows and op.one_to_one
    below = [_add_spools(child, drops_bad_rows, counts_bad_rows) for child in node.inputs]
    if isinstance(op, ByLength):
        return _with_lengths(node, op, *below[0]), _Drift.NONE
    inputs = tuple(child if drift <= bearable else _spooled(child) for child, drift in below)
    node = node.replace(inputs=inputs, streamed=any(child.streamed for child in inputs))
    if isinstance(op, Stream) or op.rows_per_call:  # a spool's tickets are consecutive, whatever is read from it
        return _spooled(node), _Drift.NONE
    if not op.one_to_one:
        return node, _Drift.ANY
    drifts = [drift for _, drift in below if drift <= bearable]
    if drops_bad_rows and not counts_bad_rows and (isinstance(op, Source) or (isinstance(op, Map) and op.fallible)):
        drifts.append(_Drift.GAPS)
    return node, max(drifts, default=_Drift.NONE)


def with_spools(root: Node, drops_bad_rows: bool, counts_bad_rows: bool) -> Node:
    """The tree with a spool after each stream, and after each run of maps that may not give one row per position.

    `drops_bad_rows` says that a failing row is left out. With `counts_bad_rows` the tree is only to be counted, and
    such a row counts as if it were there wherever that spares computing it.
    """
    root, drift = _add_spools(root, drops_bad_rows, counts_bad_rows)
    return _spooled(root) if drift else root


def without_spools(root: Node) -> Node:
    return root.rebuilt(lambda node: node.inputs[0] if isinstance(node.op, Spool | Measure | Identify) else node)
