"""Which ops share a stage, and whether each stage runs on Ray or in the user's process."""

import functools
import os
from dataclasses import dataclass, field

from feedline.actors.scheduler.spool import Spool
from feedline.common.settings import Settings
from feedline.ops.base import Home, Op, Source, Stream, View
from feedline.ops.batching.batch import Batch
from feedline.ops.cached import Cached

EXECUTORS = ("auto", "ray", "inline")
HEAVY = 2e-5  # seconds per row from which an op is worth sending to another process
SMALL = 1.0  # seconds of work per epoch below which a pipeline does not wait for Ray


@dataclass(eq=False)
class Stage:
    """Ops that run in one call, on any of some replicas."""

    remote: bool
    replicas: int | None  # None: as many as there are cores
    exclusive: bool = False  # its Ray actors run no other stage of this pipeline
    ops: list[Op] = field(default_factory=list)
    warm_start: bool = False  # may run in the user's process until Ray is up

    @property
    def user_code(self) -> bool:
        return any(op.user_code for op in self.ops if not isinstance(op, View))

    @property
    def stateful(self) -> bool:
        return any(isinstance(op, Stream) for op in self.ops)

    @functools.cached_property
    def ordered(self) -> bool:
        """Whether it must see its rows in order."""
        return self.stateful or (self.user_code and self.replicas == 1)

    def describe(self) -> str:
        unit = "Ray actor" if self.remote else "thread"
        count = (
            f"one {unit} per core" if self.replicas is None else f"{self.replicas} {unit}{'s' * (self.replicas > 1)}"
        )
        if self.remote:
            return count + (", and threads of this process until Ray is up" if self.warm_start else "")
        return f"{count} in this process"


def _is_small(root: Op) -> bool:
    work = [op for op in root.walk() if op.home in (Home.ANY, Home.MEMORY) and op.cost >= HEAVY]
    leaves = [op for op in root.walk() if not op.inputs]
    if not work or not all(isinstance(op, Source) for op in leaves):
        return not work
    return sum(len(op) for op in leaves if isinstance(op, Source)) * sum(op.cost for op in work) < SMALL


def _assembled_by_consumer(root: Op) -> list[Op]:
    """The last plain batch op of each branch, with the views after it."""
    if isinstance(root, Batch):
        return [root] if root.plain else []
    below = [op for child in root.inputs for op in _assembled_by_consumer(child)] if isinstance(root, View) else []
    return [*below, root] if below else []


class _Placer:
    def __init__(self, root: Op, settings: Settings) -> None:
        executor = "inline" if settings.debug else settings.executor
        if executor not in EXECUTORS:
            raise ValueError(f"FEEDLINE_EXECUTOR must be one of {EXECUTORS}, got {os.environ['FEEDLINE_EXECUTOR']!r}.")
        self.settings, self.inline = settings, executor == "inline"
        self.forced = executor == "ray" or (executor == "auto" and not settings.fusion)
        self.on_ray = self.forced or (not self.inline and not _is_small(root))
        self.stages: dict[int, Stage] = {}
        self.shared: dict[tuple[bool, int | None], Stage] = {}
        built_in = [op for op in root.walk() if not op.user_code]
        asked = [op.workers or settings.workers for op in built_in if op.workers or op.cost >= HEAVY]
        self.replicas = None if None in asked else max(filter(None, asked), default=settings.workers)
        self.tail = _assembled_by_consumer(root) if settings.fusion else []

    def _shared(self, remote: bool, replicas: int | None) -> Stage:
        replicas = 1 if self.settings.debug else replicas
        return self.shared.setdefault((remote, replicas), Stage(remote, replicas))

    def _own(self, op: Op) -> Stage | None:
        """The stage that an op asks for, or None if it is light enough to go with a neighbour."""
        stream, unfused = isinstance(op, Stream), not self.settings.fusion
        if isinstance(op, Spool) or not op.describe() or (isinstance(op, View) and not (unfused and op.joins)):
            return None
        if not isinstance(op, View) and (op.home == Home.CALLER or (op.home == Home.WORKER and self.inline)):
            threads = op.home == Home.CALLER and not stream and not self.settings.debug
            return Stage(False, (threads and op.workers) or 1)
        remote = op.home == Home.WORKER or (self.on_ray and (op.home != Home.MEMORY or self.forced))
        if stream or unfused:
            return Stage(remote, 1 if stream else op.workers or 1, exclusive=unfused)
        if op.home == Home.WORKER:
            return self._shared(True, op.workers or self.settings.workers)
        if op.cost >= HEAVY or (op.home == Home.MEMORY and not remote):
            return self._shared(remote, self.replicas if op.cost >= HEAVY or op.drops_gil else 1)
        return None

    def upward(self, op: Op) -> None:
        """Give each op its own stage, or the one that all its inputs have."""
        for child in op.inputs:
            self.upward(child)
        stage = self._own(op)
        below = {self.stages.get(child.id) for child in op.inputs}
        if stage is None and len(below) == 1 and not isinstance(op, Spool) and op not in self.tail:
            stage = below.pop()
        if stage is not None:
            self.stages[op.id] = stage

    def downward(self, op: Op, above: Stage | None) -> None:
        """Give the ops that still have none the stage of the op that reads them. A view needs none."""
        if op.id not in self.stages and not isinstance(op, View | Spool):
            streams = [self.stages.get(inner.inputs[0].id) for inner in op.walk() if isinstance(inner, Spool)]
            remote = self.forced and all(stage is None or stage.remote for stage in streams)
            fits = above is not None and (above.remote or not remote)
            replicas = self.replicas if remote or op.drops_gil else 1
            self.stages[op.id] = above if above and fits else self._shared(remote, replicas)
        for child in op.inputs:
            self.downward(child, None if isinstance(op, Spool) else self.stages.get(op.id, above))
        below = {self.stages.get(child.id) for child in op.inputs}
        if isinstance(op, Spool):  # its input's blocks must be made somewhere
            self.stages.setdefault(op.inputs[0].id, self._shared(self.forced, self.replicas if self.forced else 1))
        if op.id not in self.stages and isinstance(op, View) and op not in self.tail and len(below) == 1:
            if (stage := below.pop()) is not None:
                self.stages[op.id] = stage


def place(root: Op, settings: Settings) -> dict[int, Stage]:
    """The stage of each op, by id. A view without one is worked out by whoever reads it."""
    placer = _Placer(root, settings)
    placer.upward(root)
    placer.downward(root, None)
    for op in root.walk():
        if op.id in placer.stages:
            placer.stages[op.id].ops.append(op)
    for stage in placer.stages.values():
        in_actor = any(isinstance(op, Cached) and not op.store.spilling for op in stage.ops)
        stage.warm_start = stage.remote and not (placer.forced or stage.user_code or stage.stateful or in_actor)
    return placer.stages
