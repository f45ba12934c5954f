"""From a tree of ops to a plan: numbers, spools, rewrites and stages."""

import functools
import hashlib
import itertools
import math
from collections.abc import Iterator
from typing import Any

from feedline.actors.plan.placement import Stage, place
from feedline.actors.scheduler.spool import Spool
from feedline.blocks.block import PADDING, RECORD, SOURCE
from feedline.common.errors import Fault, OpError
from feedline.common.settings import ErrorSamplesMode
from feedline.ops import rewrite
from feedline.ops.base import Home, Map, Op, Setup, Source, Stream, View
from feedline.ops.batching.batch import Batch
from feedline.ops.batching.gate import Gate
from feedline.ops.cached import with_caches
from feedline.ops.callbacks import Watched
from feedline.ops.combining.chain import Repeat
from feedline.ops.maps import Apply
from feedline.ops.ordering.shard import Shard
from feedline.ops.ordering.views import Split
from feedline.ops.transforms.vision.finish import Finish

_EXACT, _GAPS, _RECOUNTED = range(3)  # how an op's rows relate to the positions asked for


def _copied(op: Op) -> Op:
    """A fresh copy of a tree, without spools."""
    return _copied(op.inputs[0]) if isinstance(op, Spool) else op.linked([_copied(child) for child in op.inputs])


def _unwatched(op: Op) -> Op:
    """A tree without gates and callbacks."""
    op.inputs = [_unwatched(child) for child in op.inputs]
    return op.inputs[0] if isinstance(op, Gate) else op.inner.linked(op.inputs) if isinstance(op, Watched) else op


def _number(op: Op, places: Iterator[int], draws: Iterator[int], repeats: float = 1) -> None:
    """Number what draws, so that adding or regrouping other ops leaves every draw as it is."""
    for child in op.inputs:
        _number(child, places, draws, repeats * (op.count or math.inf) if isinstance(op, Repeat) else repeats)
    if not isinstance(op, Map | Watched | Gate):
        op.place = next(places)
    if isinstance(op, Split):
        placed = [inner for inner in op.inputs[0].walk() if not isinstance(inner, Map | Watched | Gate)]
        for number, inner in enumerate(placed, 1):
            inner.split_place = inner.split_place or number
    if isinstance(op, Watched):
        op.repeats, op.inner = repeats, op.inner.linked(())
    mapper = op.inner if isinstance(op, Watched) else op
    if isinstance(mapper, Apply):
        mapper.steps = [step._replace(draw=next(draws)) if step.transform.draws else step for step in mapper.steps]
    elif isinstance(op, Map) and op.draw is not None:
        op.draw = next(draws)


def _hoist_gates(op: Op, batched_later: bool = False) -> tuple[Op, list[Op]]:
    """Move each gate behind the last batch op that follows it. Returns the tree, and the gates still on their way."""
    results = [_hoist_gates(child, batched_later or isinstance(op, Batch)) for child in op.inputs]
    op.inputs, gates = [child for child, _ in results], [gate for _, moving in results for gate in moving]
    if isinstance(op, Gate) and batched_later:
        return op.inputs[0], [*gates, op]
    op.gated = bool(gates)
    while gates and not batched_later:
        gate = gates.pop()
        gate.inputs, op = [op], gate
    return op, gates


def _spooled(op: Op) -> Op:
    spool = Spool().linked([op])
    spool.setup, spool.eager = op.setup, not (op.gated or op.setup.settings.peeking)
    return spool


def _add_spools(op: Op, tolerant: bool, counting: bool) -> tuple[Op, int]:
    """Put a spool after each stream, and after each run of maps that may not give one row per position."""
    counting = counting and op.one_to_one
    results = [_add_spools(child, tolerant, counting) for child in op.inputs]
    passes = _RECOUNTED if isinstance(op, Map) else _GAPS if isinstance(op, View) and op.passes_gaps else _EXACT
    op.inputs = [child if loss <= passes else _spooled(child) for child, loss in results]
    loss = max((loss for _, loss in results if loss <= passes), default=_EXACT)
    if isinstance(op, View):
        op.streamed = any(isinstance(inner, Spool) for inner in op.walk())
    if isinstance(op, Stream):
        return _spooled(op), _EXACT
    if tolerant and not counting and (isinstance(op, Source) or (isinstance(op, Map) and op.fallible)):
        loss = max(loss, _GAPS)
    return op, loss if op.one_to_one else _RECOUNTED


def _without_last_maps(op: Op) -> Op:
    """A tree with the same number of rows, less the work that cannot change that number."""
    if not op.one_to_one or not op.inputs:
        return op.for_counting()
    op.inputs = [_without_last_maps(child) for child in op.inputs]
    return op if isinstance(op, View) and not isinstance(op, Gate) else op.inputs[0]


class Plan:
    """A tree of ops that is ready to run once. It takes the tree over."""

    def __init__(self, root: Op, setup: Setup, counting: bool = False, skips_count: bool = False) -> None:
        self.setup, self.settings, self.counting = setup, setup.settings, counting
        for op in root.walk():
            op.setup = setup
            op.prepare()
        self.names: list[str] = [] if skips_count else root.columns()
        self._described = list(root.walk())
        self.finishes: dict[str, Finish] = {}
        if counting and not (skips_count and self.settings.error_mode == ErrorSamplesMode.SKIP):
            root = _without_last_maps(root)
        if not counting:
            self._described = [op.linked(()) for op in self._described]  # as they are before the rewrites
            root = with_caches(root, self.settings.fusion)
            root = rewrite.regroup(root) if self.settings.fusion else root
            self.finishes = rewrite.defer(root, only_offloaded=not self.settings.fusion or self.settings.debug)
            if self.settings.fusion and not self.settings.debug:
                rewrite.fuse_kernels(root)
        tolerant = self.settings.error_mode != ErrorSamplesMode.RETURN
        root, loss = _add_spools(_hoist_gates(root)[0], tolerant, counting and not skips_count)
        self.root = root if loss == _EXACT else _spooled(root)
        self.ops = list(self.root.walk())
        for number, op in enumerate(self.ops):
            op.id = number
            if isinstance(op, Watched):
                op.inner.id, op.inner.setup = number, setup
        self.stage_of = place(self.root, self.settings)
        self.stages: list[Stage] = list(dict.fromkeys(self.stage_of.values()))
        self.spools = [op for op in self.ops if isinstance(op, Spool)]

    @classmethod
    def of(cls, root: Op, setup: Setup, counting: bool = False) -> "Plan":
        """The plan for a dataset's tree."""
        root = _unwatched(root) if setup.settings.peeking or counting else root
        _number(root, itertools.count(), itertools.count(1))
        return cls(root, setup, counting)

    @classmethod
    def for_counting(cls, part: Op, setup: Setup) -> "Plan":
        """The plan that counts the rows of a part of another plan, less any that are skipped."""
        return cls(_unwatched(_copied(part)), setup, counting=True, skips_count=True)

    @property
    def visible(self) -> list[str]:
        """The columns that iterators give."""
        return [name for name in self.names if not name.startswith("_meta-")]

    @property
    def calls_user(self) -> bool:
        """Whether it reads objects of the user's process, which may change between epochs."""
        return any(op.home in (Home.CALLER, Home.MEMORY) for op in self.ops)

    @property
    def world(self) -> list[int]:
        """The distinct numbers of shards."""
        return sorted({op.num_shards for op in self.ops if isinstance(op, Shard)})

    @functools.cached_property
    def fingerprint(self) -> list[tuple[str, str]]:
        """The name and a hash of each op as the user wrote it, whatever the placement, batch size or world size."""
        return [
            (op.title, hashlib.blake2b(repr((op.name, op.identity())).encode(), digest_size=4).hexdigest())
            for op in self._described
        ]

    def row_name(self, tag: tuple[int, ...]) -> str:
        origin = self.ops[tag[SOURCE] % PADDING].origin(tag[RECORD])
        return f"row {tag[RECORD]} ({origin})" if origin else f"row {tag[RECORD]}"

    def step_name(self, op_id: int, step: str) -> str:
        op = self.ops[op_id]
        return op.title if step in ("", op.name) else f"{step} ({op.title})"

    def error(self, fault: Fault | Exception) -> Exception:
        """The exception that the user sees."""
        if not isinstance(fault, Fault):
            return fault
        names = ", ".join(f'"{name}"' for name in fault.columns)
        column = f"column{'s' * (len(fault.columns) > 1)} {names} of " if names else ""
        where = f" on {column}{self.row_name(fault.tag)}" if fault.tag else ""
        error = OpError(f"{self.step_name(fault.op, fault.step)} failed{where}: {fault.message}")
        error.__cause__ = fault.cause
        return error

    def explain(self) -> str:
        lines, stage_numbers = [], {stage: number for number, stage in enumerate(self.stages, 1)}
        heading: Any = None
        for op in self.ops:
            stage = self.stage_of.get(op.id)
            if not op.describe():
                continue
            if (stage is not None or getattr(op, "joins", False)) and (place := stage or "reader") != heading:
                heading = place
                last = all(later.id not in self.stage_of for later in self.ops[op.id :])
                reader = "consumer: the loop that takes the batches" if last else "with the next stage:"
                lines.append(f"stage {stage_numbers[stage]}: {stage.describe()}" if stage else reader)
            lines.append(f"  {op.describe()}")
        if self.finishes and heading != "reader":
            lines.append("consumer: the loop that takes the batches")
        lines += [f"  {finish.name} on {name}, fused with the copy" for name, finish in self.finishes.items()]
        return "\n".join(lines)
