"""A plan: a pipeline as it will run. It is frozen like its nodes, so any number of runs can use one."""

import functools
import hashlib
import itertools

from feedline.actors.executors.ray import cluster
from feedline.actors.plan.forking import survives_fork
from feedline.actors.plan.placement import Stage, place
from feedline.actors.plan.spools import Spool
from feedline.blocks.block import PADDING, RECORD, SOURCE
from feedline.common.errors import Fault, OpError
from feedline.common.settings import Settings
from feedline.ops.base import RunsIn, View
from feedline.ops.node import Node
from feedline.ops.signature import code_signature
from feedline.ops.tail import Tail


class Plan:
    """`root` is the tree that runs, and `tail` finishes its rows. `written` is the tree before it was rewritten."""

    def __init__(self, root: Node, seed: int, settings: Settings, written: Node, tail: Tail | None = None) -> None:
        ids = itertools.count()
        self.root = root.rebuilt(lambda node: node.replace(id=next(ids)))
        self.nodes = list(self.root.walk())  # by id
        self.seed, self.settings, self.written, self.tail = seed, settings, written, tail or {}

    @functools.cached_property
    def stage_of(self) -> dict[int, Stage]:
        """By node id. A view that has none is worked out by whoever reads it."""
        executor = self.settings.executor
        needs_new_interpreters = executor == "auto" and not survives_fork(self.written)  # only Ray's workers are that
        return place(self.root, self.settings, cluster.is_chosen(executor) or needs_new_interpreters)

    @functools.cached_property
    def stages(self) -> list[Stage]:
        return list(dict.fromkeys(self.stage_of.values()))

    @property
    def has_spools(self) -> bool:
        return any(isinstance(node.op, Spool) for node in self.nodes)

    @property
    def visible_columns(self) -> list[str]:
        """The columns that loaders give."""
        return [name for name in self.written.columns if not name.startswith("_meta-")]

    @functools.cached_property
    def crosses_epochs(self) -> bool:
        """Whether a run may work ahead into an epoch that the trainer has not begun.

        It may not if it reads the user's functions, objects or arrays, which the trainer can change between epochs.
        """
        return all(op.runs_in == RunsIn.ANY and not op.user_code for op in self.written.ops())

    def is_outdated(self) -> bool:
        return any(op.is_outdated() for op in self.written.ops())

    @functools.cached_property
    def fingerprint(self) -> list[tuple[str, str]]:
        """The title and a hash of each op as the user wrote it, whatever the placement, batch size or world size."""
        return [
            (op.title, hashlib.blake2b(repr((op.name, op.identity())).encode(), digest_size=4).hexdigest())
            for op in self.written.ops()
        ]

    @functools.cached_property
    def code(self) -> list[tuple[Node, str]]:
        """Each node that calls code from outside feedline, with a hash of that code."""
        found = ((node, node.op.functions()) for node in self.written.walk())
        return [(node, code_signature(functions)[:8]) for node, functions in found if functions]

    # Messages.

    def row_name(self, tag: tuple[int, ...]) -> str:
        return self.nodes[tag[SOURCE] % PADDING].op.row_name(tag[RECORD])

    def step_name(self, node: int, step: str) -> str:
        op = self.nodes[node].op
        return op.title if step in ("", op.name) else f"{step} ({op.title})"

    def error(self, fault: Fault | Exception) -> Exception:
        """The exception that the user sees."""
        if not isinstance(fault, Fault):
            return fault
        names = ", ".join(f'"{name}"' for name in fault.columns)
        columns = f"{'columns' if len(fault.columns) > 1 else 'column'} {names} of " if names else ""
        where = f" on {columns}{self.row_name(fault.tag)}" if fault.tag else ""
        error = OpError(f"{self.step_name(fault.node, fault.step)} failed{where}: {fault.message}")
        error.__cause__ = fault.cause
        return error

    def explain(self) -> str:
        consumer = "consumer: the loop that takes the batches"
        lines, heading = [], ""
        for node in self.nodes:
            if not (line := node.op.describe()):
                continue
            before = heading
            if (stage := self.stage_of.get(node.id)) is not None:
                heading = f"stage {self.stages.index(stage) + 1}: {stage.describe()}"
            elif isinstance(node.op, View) and node.op.joins:
                staged_later = any(later.id in self.stage_of for later in self.nodes[node.id :])
                heading = "with the next stage:" if staged_later else consumer
            lines += [heading, f"  {line}"] if heading != before else [f"  {line}"]
            lines += [f"    slower: {remark}" for remark in node.op.remarks()]
        tail = [(op, column) for column, ops in self.tail.items() for op in ops]
        if on_host := [f"  {op.name} on {column}, fused with the copy" for op, column in tail if not op.offload]:
            lines += on_host if heading == consumer else [consumer, *on_host]
        if any(op.offload for op, _ in tail):
            lines.append("device: that of to_device; any other loop leaves this to the host")
            lines += [f"  {op.name} on {column}" for op, column in tail if op.offload]
            lines += dict.fromkeys(f"    slower: {op.held_back}" for op, _ in tail if op.held_back)
        return "\n".join(lines)
