"""What a profile needs to know of a plan, as plain data: its ops, stages and steps, and how each could be changed."""

from typing import Any

from feedline.actors.plan.planner import Plan
from feedline.ops.base import Home, Op, Source, Stream, View
from feedline.ops.batching.batch import Batch, PerBatch
from feedline.ops.batching.bucket import Bucket
from feedline.ops.cached import Cached
from feedline.ops.callbacks import Watched
from feedline.ops.flat_map import FlatMap
from feedline.ops.maps import Apply, Select
from feedline.ops.meter import CONSUMER
from feedline.ops.sources.python import Indexed, Iterated
from feedline.ops.transform import Function, Transform
from feedline.ops.transforms.vision.fused import Fused

Record = dict[str, Any]


def key(plan: Plan) -> str:
    """The same for each run of one pipeline."""
    return "\n".join([plan.explain(), *(op.title for op in plan.ops)])


def of_plan(plan: Plan) -> Record:
    unit = "batches" if any(isinstance(op, Batch | Bucket) for op in plan.ops) else "rows"
    return {"unit": unit, "ops": _ops(plan), "stages": _stages(plan)}


def of_server(name: str) -> Record:
    """All that a rank knows of a pipeline that is served to it."""
    op = {"id": 0, "name": f"connect({name})", "where": "", "inputs": [], "stage": None}
    return {"unit": "batches", "ops": [op], "stages": []}


def _shown_inputs(op: Op) -> list[int]:
    return [number for child in op.inputs for number in ([child.id] if child.describe() else _shown_inputs(child))]


def _ops(plan: Plan) -> list[Record]:
    """The ops that `explain` shows, inputs first."""
    return [
        {"id": op.id, "name": op.describe(), "where": op.where, "inputs": _shown_inputs(op), "stage": _stage(plan, op)}
        for op in plan.ops
        if op.describe()
    ]


def _stage(plan: Plan, op: Op) -> int | None:
    return plan.stages.index(plan.stage_of[op.id]) if op.id in plan.stage_of else None


def _stages(plan: Plan) -> list[Record]:
    """`after` lists the stages whose rows reach this one."""
    return [
        {
            "user_code": stage.user_code,
            "after": sorted({_stage(plan, inner) for op in stage.ops for inner in op.walk()} - {None, number}),  # type: ignore[type-var]
            "remote": stage.remote,
            "replicas": stage.replicas or 1,
        }
        for number, stage in enumerate(plan.stages)
    ]


def _transforms(op: Op) -> list[Transform]:
    mapper = op.inner if isinstance(op, Watched) else op
    return [step.transform for step in mapper.steps] if isinstance(mapper, Apply) else []


def namesakes(plan: Plan | None, op_id: int, step: str) -> list[int]:
    """Where in a map the transforms of this name are. Two lambdas share one."""
    transforms = [] if plan is None or op_id == CONSUMER else _transforms(plan.ops[op_id])
    return [index for index, transform in enumerate(transforms) if transform.name == step]


def _draws(transform: Transform) -> bool:
    return any(inner.draws for inner, _ in transform.plain) if isinstance(transform, Fused) else transform.draws


def _repeatable(op: Op) -> bool:
    """Whether a cache can stand in for it."""
    if isinstance(op, Apply):
        return not any(map(_draws, _transforms(op)))
    if isinstance(op, Source):
        return not (op.user_code or op.home == Home.MEMORY or isinstance(op, Cached))
    return isinstance(op, Select) or (isinstance(op, View) and not op.joins and len(op.inputs) == 1)


def _cacheable(op: Op, index: int | None) -> str:
    """What a cache could hold of this step: "all" of its result, that of its "decode" phase, or nothing."""
    if op.user_code or not all(_repeatable(inner) for child in op.inputs for inner in child.walk()):
        return ""
    if index is None:
        return "all" if isinstance(op, Source) and _repeatable(op) else ""
    *earlier, transform = _transforms(op)[: index + 1]
    if any(map(_draws, earlier)):
        return ""
    return "all" if not _draws(transform) else "decode" if isinstance(transform, Fused) and transform.decode else ""


def _scaling(op: Op) -> str:
    """What can run more of an op at once."""
    if isinstance(op, Iterated):
        return "indexing"
    if isinstance(op, Stream | FlatMap):
        return "nothing"
    return "processes" if op.user_code and isinstance(op, Apply | PerBatch | Indexed) else "workers"


def step(plan: Plan | None, op_id: int, name: str, index: int | None) -> Record:
    """One transform of a map, a whole op of another kind, or the consumer's copy or push."""
    if plan is None or op_id == CONSUMER:
        own = {"op": CONSUMER, "step": name, "name": name, "where": "", "stage": None, "offloads": False}
        if plan is None or name != "copy":
            return own
        parts = [op.name for op in plan.ops if isinstance(op, Batch) and op.id not in plan.stage_of][-1:]
        parts += [finish.name for finish in plan.finishes.values()]
        offloads = any(not finish.offload for finish in plan.finishes.values())
        return own | {"name": f"copy({'+'.join(parts)})" if parts else name, "offloads": offloads}
    op = plan.ops[op_id]
    whole = index is None and name in ("", op.name)
    return {
        "op": op_id,
        "step": name,
        "name": (op.describe() or op.name) if whole else f"{op.name}({name})",
        "where": op.where,
        "stage": _stage(plan, op),
        "function": index is not None and type(_transforms(op)[index]) is Function,
        "scaling": _scaling(op),
        "cacheable": _cacheable(op, index),
        "below": [inner.id for inner in op.walk()],
        "source_rows": sum(len(inner) for inner in op.walk() if isinstance(inner, Source)),
    }
