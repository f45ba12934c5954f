"""`preview`: from a dataset to the rows and the settings of a contact sheet."""

from collections.abc import Sequence
from typing import Any

from feedline.actors.plan.planner import plan_to_count
from feedline.api.pipeline import Pipeline
from feedline.ops import extensions
from feedline.ops.maps import Apply, Select
from feedline.ops.node import Node
from feedline.ops.transform import Transform
from feedline.ops.transforms.vision.normalize import Normalize, NormalizePad
from feedline.ops.transforms.vision.targets import WithTargets
from feedline.ops.transforms.vision.views import MultiView

_MOST_PIXELS = 1 << 27


def _last_normalizer(transforms: Sequence[Transform]) -> Transform | None:
    within = [inner for one in transforms for inner in (one.nested() if isinstance(one, WithTargets) else [one])]
    return next((one for one in reversed(within) if isinstance(one, Normalize | NormalizePad)), None)


def _normalizers(node: Node) -> dict[str, Any]:
    """The last transform that normalised each column."""
    found: dict[str, Any] = {}
    for child in node.inputs:
        found |= _normalizers(child)
    if isinstance(op := node.op, Select):
        found |= {new: found[old] for old, new in op.renamed.items() if old in found}
    elif isinstance(op, Apply):
        transforms, earlier = [step.transform for step in op.steps], found.get(op.reads[0])
        found[op.writes[0]] = _last_normalizer(transforms) or earlier
        for name, chain in zip(op.writes, transforms[-1].chains if isinstance(transforms[-1], MultiView) else ()):
            found[name] = _last_normalizer([*transforms[:-1], *(step.transform for step in chain)]) or earlier
    return found


def _drawers(node: Node) -> dict[str, Any]:
    """For each column that has one, the `preview_image` of the last op from `feedline.extend` that defines it."""
    found: dict[str, Any] = {}
    for child in node.inputs:
        found |= _drawers(child)
    if isinstance(op := node.op, Select):
        return {new: found[old] for old, new in op.pairs(node.inputs[0].columns) if old in found}
    if isinstance(op, Apply):
        own = [drawer for step in op.steps for drawer in _drawers_in(step.transform)]
        return found | dict.fromkeys(op.writes[:1], own[-1] if own else found.get(op.reads[0]))
    return found | dict(zip(node.columns, _drawers_in(op)))


def _drawers_in(op: Any) -> list[Any]:
    inner = [drawer for one in op.nested() for drawer in _drawers_in(one)] if isinstance(op, Transform) else []
    drawer = getattr(getattr(op, "declared", None), "preview_image", None)
    return inner if drawer is None or drawer.__module__ == extensions.__name__ else [drawer]


def preview(
    dataset: Pipeline, count: int, size: int, class_indexing: dict[str, Any], columns: Sequence[Any], box_format: str
) -> Any:
    """`columns` are the names, or None, of the columns with the images, the boxes and the labels."""
    from feedline.api.contact_sheet import Sheet, unbatched

    if count * size * size > _MOST_PIXELS:
        raise ValueError(f"preview: {count} images of size {size} are over {_MOST_PIXELS:,} pixels.")
    classes = {label[0] if isinstance(label, list) else label: name for name, label in class_indexing.items()}
    image, box, label = columns
    written = dataset._plan(plan_to_count).written
    drawers = {name: drawer for name, drawer in _drawers(written).items() if drawer}
    sheet = Sheet(size, image, box, label, box_format, classes, _normalizers(written), drawers)
    with dataset._look() as (names, batches):
        times = dataset._batchings()
        return sheet.draw((row for batch in batches for row in unbatched(dict(zip(names, batch)), times)), count)
