"""What a profile needs to know of a plan, as plain data: its ops, stages and steps, and how each could be changed."""

from typing import Any

from feedline.actors.plan.plan import Plan
from feedline.ops.base import Op, RunsIn, Source, Stream, View
from feedline.ops.cached import Cached
from feedline.ops.flat_map import FlatMap
from feedline.ops.maps import Apply, ColumnMap, Select
from feedline.ops.meter import CONSUMER
from feedline.ops.node import Node
from feedline.ops.sources.python import Indexed
from feedline.ops.transform import Function, Transform

Record = dict[str, Any]


def key(plan: Plan) -> str:
    """The same for each run of one pipeline."""
    return "\n".join([plan.explain(), *(node.op.title for node in plan.nodes)])


def of_plan(plan: Plan) -> Record:
    unit = "batches" if any(node.op.batches for node in plan.nodes) else "rows"
    unit = next((node.op.unit for node in plan.nodes if node.op.unit), unit)
    return {"unit": unit, "ops": _ops(plan), "stages": _stages(plan)}


def of_server(name: str) -> Record:
    """All that a rank knows of a pipeline that is served to it."""
    op = {"id": 0, "name": f"connect({name})", "where": "", "inputs": [], "stage": None}
    return {"unit": "batches", "ops": [op], "stages": []}


def _shown_inputs(node: Node) -> list[int]:
    return [one for child in node.inputs for one in ([child.id] if child.op.describe() else _shown_inputs(child))]


def _ops(plan: Plan) -> list[Record]:
    """The ops that `explain` shows, inputs first."""
    return [
        {"id": one.id, "name": name, "where": one.op.where, "inputs": _shown_inputs(one), "stage": _stage(plan, one)}
        for one in plan.nodes
        if (name := one.op.describe())
    ]


def _stage(plan: Plan, node: Node) -> int | None:
    return plan.stages.index(plan.stage_of[node.id]) if node.id in plan.stage_of else None


def _stages(plan: Plan) -> list[Record]:
    """`after` lists the stages whose rows reach this one."""
    return [
        {
            "user_code": stage.user_code,
            "after": sorted({_stage(plan, below) for node in stage.nodes for below in node.walk()} - {None, number}),  # type: ignore[type-var]
            "remote": stage.remote,
            "replicas": stage.replicas or 1,
        }
        for number, stage in enumerate(plan.stages)
    ]


def _transforms(op: Op) -> list[Transform]:
    mapper = op.unobserved() if isinstance(op, Stream) else op  # a map with callbacks is a stream
    return [step.transform for step in mapper.steps] if isinstance(mapper, Apply) else []


def namesakes(plan: Plan | None, node: int, step: str) -> list[int]:
    """Where in a map the transforms of this name are. Two lambdas share one."""
    transforms = [] if plan is None or node == CONSUMER else _transforms(plan.nodes[node].op)
    return [index for index, transform in enumerate(transforms) if transform.name == step]


def _draws(transform: Transform) -> bool:
    return any(inner.draws for inner in transform.unfused())


def _repeatable(op: Op) -> bool:
    """Whether it is worth advising a cache in its place."""
    if isinstance(op, Apply):
        return not any(map(_draws, _transforms(op)))
    if isinstance(op, Source):
        return not (op.user_code or op.runs_in == RunsIn.NEAR_DATA or isinstance(op, Cached))
    return isinstance(op, Select) or (isinstance(op, View) and not op.joins)


def _cacheable(node: Node, index: int | None) -> str:
    """What a cache could hold of this step: "all" of its result, that of its "decode" phase, or nothing."""
    op = node.op
    if op.user_code or not all(_repeatable(below) for child in node.inputs for below in child.ops()):
        return ""
    if index is None:
        return "all" if isinstance(op, Source) and _repeatable(op) else ""
    *earlier, transform = _transforms(op)[: index + 1]
    if any(map(_draws, earlier)):
        return ""
    return "all" if not _draws(transform) else "decode" if transform.unfused()[0].name == "Decode" else ""


def _scaling(node: Node) -> str:
    """What can run more of an op at once."""
    op = node.op
    if isinstance(op, Stream):
        return "nothing" if node.inputs else "indexing"
    if isinstance(op, FlatMap):
        return "nothing"
    return "processes" if op.user_code and isinstance(op, ColumnMap | Indexed) else "workers"


def step(plan: Plan | None, number: int, name: str, index: int | None) -> Record:
    """One transform of a map, a whole op of another kind, or the consumer's copy or push."""
    if plan is None or number == CONSUMER:
        own = {"op": CONSUMER, "step": name, "name": name, "where": "", "stage": None, "offloads": False}
        if plan is None or name != "copy":
            return own
        tail = [op for ops in plan.tail.values() for op in ops]
        parts = [node.op.name for node in plan.nodes if node.op.batches and node.id not in plan.stage_of][-1:]
        parts += [op.name for op in tail if not (op.offload and plan.settings.offload)]
        offloads = any(not op.offload for op in tail)
        return own | {"name": f"copy({'+'.join(parts)})" if parts else name, "offloads": offloads}
    node = plan.nodes[number]
    op = node.op
    whole = index is None and name in ("", op.name)
    return {
        "op": number,
        "step": name,
        "name": (op.describe() or op.name) if whole else f"{op.name}({name})",
        "where": op.where,
        "stage": _stage(plan, node),
        "function": index is not None and type(_transforms(op)[index]) is Function,
        "scaling": _scaling(node),
        "cacheable": _cacheable(node, index),
        "below": [below.id for below in node.walk()],
        "source_rows": sum(len(below) for below in node.ops() if isinstance(below, Source)),
    }
