"""Which nodes share a stage, and whether each stage runs in worker processes or on threads of the trainer's."""

import functools
import math
import os
from dataclasses import dataclass, field

from feedline.actors.plan.spools import Spool
from feedline.common.settings import Settings
from feedline.ops.base import Map, RunsIn, Source, Stream, View
from feedline.ops.node import Node
from feedline.ops.resources import Resources, in_words

EXECUTORS = ("auto", "inline", "processes", "ray")
HEAVY = 2e-5  # seconds per row from which an op is worth sending to another process
SMALL = 1.0  # seconds of work per epoch below which a pipeline starts no worker processes


@dataclass(eq=False)
class Stage:
    """Neighbouring nodes that one task runs in turn, on any of some replicas."""

    remote: bool  # whether its replicas are worker processes
    replicas: int | None  # None: as many as there are cores
    exclusive: bool = False  # its workers run no other stage of this pipeline
    nodes: list[Node] = field(default_factory=list)
    on_ray: bool = False  # whether those workers are Ray actors, and not local processes
    warm_start: bool = False  # it runs on threads until its workers are up
    resources: Resources | None = None  # of each replica. Such a stage is one op's, and has workers of its own

    @property
    def title(self) -> str:
        return self.nodes[-1 if self.resources is None else 0].op.title

    @property
    def wanted(self) -> int:
        """The replicas of a stage with resources."""
        return self.replicas or 1

    def asks(self, on_cluster: bool) -> str:
        """Its request, for messages."""
        assert self.resources is not None
        each = in_words(self.resources.amounts(on_cluster))
        wish = f"{self.wanted} replicas with {each} each" if self.wanted > 1 else f"1 replica with {each}"
        return f"{self.title} asks for {wish}"

    @property
    def computing(self) -> list[Node]:
        """Its nodes that have kernels. Views have none: the scheduler has turned them into positions and joins."""
        return [node for node in self.nodes if not isinstance(node.op, View)]

    @functools.cached_property
    def user_code(self) -> bool:
        return any(node.op.user_code for node in self.computing)

    @property
    def outside_code(self) -> bool:
        """Whether it needs code that a new interpreter with only feedline would lack."""
        return self.user_code or any(node.op.third_party for node in self.computing)

    @property
    def holds_resources(self) -> bool:
        return any(node.op.holds_resources for node in self.nodes)

    @property
    def builds(self) -> bool:
        return any(node.op.builds for node in self.nodes)

    @functools.cached_property
    def stateful(self) -> bool:
        return any(isinstance(node.op, Stream) for node in self.nodes)

    @functools.cached_property
    def ordered(self) -> bool:
        """Whether it must see its rows in order."""
        return self.stateful or (self.user_code and self.replicas == 1)

    def describe(self) -> str:
        unit = "thread" if not self.remote else "Ray actor" if self.on_ray else "process"
        many = f"{self.replicas} {unit}{'es' if unit == 'process' else 's'}"
        count = {None: f"one {unit} per core", 1: f"1 {unit}"}.get(self.replicas, many)
        if not self.remote:
            return f"{count} in this process"
        if self.resources is not None and (amounts := self.resources.amounts()):
            return f"{count} with {in_words(amounts)}{' each' * (self.wanted > 1)}"
        return f"{count}, and threads of this process until one is up" if self.warm_start else count


def _is_small(root: Node) -> bool:
    heavy = [op for op in root.ops() if op.runs_in in (RunsIn.ANY, RunsIn.NEAR_DATA) and op.cost >= HEAVY]
    leaves = [node for node in root.walk() if not node.inputs]
    rows = sum(max(1, len(node.op)) * node.passes if isinstance(node.op, Source) else math.inf for node in leaves)
    return not heavy or rows * sum(op.cost for op in heavy) < SMALL


def _assembled_by_consumer(node: Node) -> list[Node]:
    """The last batch op of each branch, if it only stacks, with the views after it."""
    if not isinstance(node.op, View):
        return []
    if node.op.batches:
        return [node] if node.op.stacks else []
    below = [inner for child in node.inputs for inner in _assembled_by_consumer(child)]
    return [*below, node] if below else []


class _Placer:
    """Places nodes in two passes, so that rows change process as seldom as possible.

    On the way up from the sources, a node that is heavy or has user code gets the stage that it asks for, and a light
    one joins the stage of its inputs. On the way down, a node that still has none joins the stage that reads it. A
    node that has resources of its own shares them only with the maps after it that do no work, such as `project`.
    """

    def __init__(self, root: Node, settings: Settings, on_ray: bool) -> None:
        executor = "inline" if settings.debug else settings.executor
        if executor not in EXECUTORS:
            raise ValueError(f"FEEDLINE_EXECUTOR must be one of {EXECUTORS}, got {os.environ['FEEDLINE_EXECUTOR']!r}.")
        self.settings, self.on_ray, self.inline = settings, on_ray, executor == "inline"
        self.forced = not self.inline and (executor != "auto" or not settings.fusion)  # even light ops use workers
        self.uses_workers = self.forced or (not self.inline and not _is_small(root))
        self.stages: dict[int, Stage] = {}
        self._shared_stages: dict[tuple[bool, int | None], Stage] = {}
        built_in = [op for op in root.ops() if not op.user_code]
        asked = [op.workers or settings.workers for op in built_in if op.workers or op.cost >= HEAVY]
        self.replicas = None if None in asked else max(filter(None, asked), default=settings.workers)
        self.left_to_consumer = _assembled_by_consumer(root) if settings.fusion else []

    def _shared(self, remote: bool, replicas: int | None) -> Stage:
        replicas = 1 if self.settings.debug else replicas
        return self._shared_stages.setdefault((remote, replicas), Stage(remote, replicas))

    def _asked_for(self, node: Node) -> Stage | None:
        """The stage that a node asks for, or None if it is light enough to go with a neighbour."""
        op, unfused = node.op, not self.settings.fusion
        stream, view = isinstance(op, Stream), isinstance(op, View)
        if not op.describe() or (isinstance(op, View) and not (unfused and op.joins)):
            return None
        if op.resources is not None:
            return Stage(not self.inline, 1 if self.inline else op.workers or 1, resources=op.resources)
        if not view and (op.runs_in == RunsIn.TRAINER or (op.runs_in == RunsIn.WORKER and self.inline)):
            parallel = op.runs_in == RunsIn.TRAINER and not stream and not self.settings.debug
            return Stage(False, (parallel and op.workers) or 1)
        near_data = op.runs_in == RunsIn.NEAR_DATA
        remote = op.runs_in == RunsIn.WORKER or (self.uses_workers and (self.forced or not near_data))
        if stream and op.drops_gil and op.runs_in == RunsIn.ANY and not (self.forced or self.on_ray):
            return Stage(False, 1)  # its rows would pass through this process anyway
        if stream or unfused:
            return Stage(remote, 1 if stream else op.workers or 1, exclusive=unfused)
        if op.runs_in == RunsIn.WORKER:
            return self._shared(True, op.workers or self.settings.workers)
        if op.cost >= HEAVY or (near_data and not remote):
            return self._shared(remote, self.replicas if op.cost >= HEAVY or op.drops_gil else 1)
        return None

    def _of_inputs(self, node: Node) -> Stage | None:
        """The one stage that all of a node's inputs have, if the node may join it."""
        below = {self.stages.get(child.id) for child in node.inputs}
        may_join = not isinstance(node.op, Spool) and node not in self.left_to_consumer
        stage = below.pop() if may_join and len(below) == 1 else None
        does_no_work = isinstance(node.op, Map) and not (node.op.fallible or node.op.cost)
        return stage if stage is None or stage.resources is None or does_no_work else None

    def upward(self, node: Node) -> None:
        for child in node.inputs:
            self.upward(child)
        if (stage := self._asked_for(node) or self._of_inputs(node)) is not None:
            self.stages[node.id] = stage

    def downward(self, node: Node, above: Stage | None) -> None:
        op, spool = node.op, isinstance(node.op, Spool)
        if node.id not in self.stages and not spool and not isinstance(op, View):
            spooled = [self.stages.get(inner.inputs[0].id) for inner in node.walk() if isinstance(inner.op, Spool)]
            remote = self.forced and all(stage is None or stage.remote for stage in spooled)
            if above is not None and above.resources is None and (above.remote or not remote):
                self.stages[node.id] = above
            else:
                self.stages[node.id] = self._shared(remote, self.replicas if remote or op.drops_gil else 1)
        for child in node.inputs:
            self.downward(child, None if spool else self.stages.get(node.id, above))
        if spool:  # its input's blocks must be made somewhere, even if that input is a view
            self.stages.setdefault(node.inputs[0].id, self._shared(self.forced, self.replicas if self.forced else 1))
        elif node.id not in self.stages and (stage := self._of_inputs(node)) is not None:
            self.stages[node.id] = stage


def place(root: Node, settings: Settings, on_ray: bool) -> dict[int, Stage]:
    """The stage of each node that has one, by id."""
    placer = _Placer(root, settings, on_ray)
    placer.upward(root)
    placer.downward(root, None)
    for node in root.walk():
        if node.id in placer.stages:
            placer.stages[node.id].nodes.append(node)
    for stage in placer.stages.values():
        stays_put = any(node.op.stays_put for node in stage.nodes) if on_ray else stage.outside_code  # a fork is quick
        stage.on_ray = stage.remote and on_ray
        stage.warm_start = stage.remote and not (placer.forced or stage.user_code or stage.stateful or stays_put)
    return placer.stages
