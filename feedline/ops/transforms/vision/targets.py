"""Masks, boxes and keypoints that move with their image."""

import copy
from collections.abc import Collection, Sequence
from typing import Annotated, Any, ClassVar, Literal

import numpy as np

from feedline.blocks import columns, keys, values
from feedline.blocks.columns import Column
from feedline.common.checks import NOT_EMPTY, length
from feedline.common.errors import Blame
from feedline.ops.steps import Step, fused, in_steps, numbered_steps
from feedline.ops.tail import TailOp
from feedline.ops.transform import Transform, op
from feedline.ops.transforms.general.compose import Members
from feedline.ops.transforms.vision.boxes import checked_boxes, move_boxes
from feedline.ops.transforms.vision.decode import Decode, decode_mask
from feedline.ops.transforms.vision.edit import Edit, Shape, drawn, shape_of
from feedline.ops.transforms.vision.fused import Fusing, editing
from feedline.ops.transforms.vision.geometry import RandomHorizontalFlip, RandomResizedCrop
from feedline.ops.transforms.vision.image import ImageOp, Offset
from feedline.ops.transforms.vision.kernel import Picture, Recipe, edited
from feedline.ops.transforms.vision.moves import Mirror, Move
from feedline.ops.transforms.vision.trailing import is_ending, with_deferred_ending

Target = Literal["mask", "masks", "boxes", "labels", "keypoints"]
Moves = list[tuple[Move, Shape]]  # each with the shape of the image before it


def _is_encoded(value: Any) -> bool:
    return isinstance(value, np.ndarray) and value.ndim <= 1 and values.kind(value) in ("uint8", "bytes")


def _moved_mask(mask: np.ndarray, moves: Moves, fill: int) -> np.ndarray:
    """Of shape (height, width[, channels]), or a stack of such with the channels."""
    picture, steps = Picture(mask, None), [move.for_mask(fill) for move, _ in moves]
    if picture.shape is None:
        for move in steps:
            mask = move(mask)
        return mask
    recipe = Recipe(picture.shape)
    for move in steps:
        recipe.add(move)
    return edited([picture], [[recipe]], None)[0][0]


@op
class WithTargets(ImageOp):
    """Apply `transforms` to an image, and make its masks, boxes and keypoints follow every crop, resize, flip and warp.

    The image is the first column, and `targets` says what each further one is:

    - "mask": an array of the image's height and width, or an image file with a class at each pixel. It takes the
      nearest pixel, and `mask_fill` where the image is padded.
    - "boxes": rows of (x, y, width, height, ...). They are cut to the image, and dropped once they are outside it.
    - "labels": anything with one entry per box, and "masks": (count, height, width), which get 0 for padding.
    - "keypoints": (count, points, 2 or 3), or (count, 3 * points) as COCO has them. A third value becomes 0 outside
      the image. A flip swaps the points that `flip_pairs` names, such as the left and the right eye.

    The last three lose their entries with the boxes. Colour changes and erasing touch the image alone. `transforms`
    may begin with `Decode`, and may end in `ToTensor`, `Normalize` and the like.

    >>> pad = WithTargets([Pad((1, 0))], ["mask", "boxes"], mask_fill=255)
    >>> [part.tolist() for part in pad(np.array([[9]]), np.array([[3]]), np.array([[0, 0, 1, 1]]))]
    [[[0, 9, 0]], [[255, 3, 255]], [[1.0, 0.0, 1.0, 1.0]]]
    """

    transforms: Members
    targets: Annotated[Sequence[Target], NOT_EMPTY]
    mask_fill: int = 0
    flip_pairs: Sequence[Annotated[Sequence[Offset], length(2)]] = ()

    sample: ClassVar[str] = "boxes"
    example: ClassVar[dict[str, Any]] = {
        "transforms": [RandomResizedCrop(16), RandomHorizontalFlip()],
        "targets": ["boxes"],
    }

    def validate(self) -> None:
        steps = numbered_steps(self.name, self.transforms)
        self.decode = first if type(first := steps[0].transform) is Decode else None
        self.head = editing(steps[bool(self.decode) :])
        self.ending = steps[bool(self.decode) + len(self.head) :]
        if not is_ending(self.ending):
            raise ValueError(
                f"{self.name}: it cannot tell how targets would follow {self.ending[0].transform.name} and what comes "
                "after it. If that moves no pixel, apply it to the image's column in a map of its own."
            )
        if any(step.transform.gives_pil for step in steps):
            raise ValueError(f"{self.name}: it works on arrays, not on PIL images.")
        if self.targets.count("boxes") > 1:
            raise ValueError(f'{self.name}: targets can have "boxes" once, as the others are dropped with those.')
        self._inner = [step.transform for step in steps]
        self.cost = sum(inner.cost for inner in self._inner)  # type: ignore[misc]

    def nested(self) -> Sequence[Transform]:
        return self._inner

    def accept(self, value: Any) -> Any:
        return np.frombuffer(value, np.uint8) if isinstance(value, bytes) else values.as_value(value)

    def edits(self, shape: Shape, key: int) -> list[tuple[Edit, Shape]]:
        found = []
        for transform, draw in self.head:
            try:
                for edit, before, shape in drawn(transform, shape, keys.Rng(key, draw)):  # noqa: B007, B020
                    found.append((edit, before))
            except ValueError as error:
                raise Blame(transform.name) from error
        return found

    def apply(self, *args: Any) -> tuple[Any, ...]:
        image, *targets, rng = args
        key = rng.bits()
        if self.decode is not None:
            image = in_steps([Step(self.decode)], [image], key)
        edits = self.edits(shape := shape_of(image), key)
        followed = self.follow(targets, shape, edits)
        for edit, _ in edits:
            image = edit(image)
        return in_steps(self.ending, [image], key), *followed

    def follow(self, targets: Sequence[Any], shape: Shape, edits: list[tuple[Edit, Shape]]) -> list[Any]:
        """A row's targets after the edits of its image, which had `shape`."""
        if len(targets) != len(self.targets):
            raise ValueError(f"expected an image and {len(self.targets)} more columns, got {len(targets)} more.")
        moves = [(edit, before) for edit, before in edits if isinstance(edit, Move)]
        given = list(zip(self.targets, targets))
        boxes: Any = None
        kept: Any = slice(None)
        if "boxes" in self.targets:
            per_box = [value for kind, value in given if kind not in ("boxes", "mask")]
            boxes = checked_boxes(targets[self.targets.index("boxes")], shape, per_box)
            kept = np.arange(len(boxes))
            for move, before in moves:
                inside = move_boxes(boxes, move, before)
                boxes, kept = boxes[inside], kept[inside]
        followed = []
        for kind, value in given:
            if kind == "mask":
                followed.append(_moved_mask(self._mask(value, shape), moves, self.mask_fill))
            elif kind == "masks":
                followed.append(self._instances(value[kept], shape, moves))
            elif kind == "keypoints":
                followed.append(self._keypoints(value[kept], moves))
            else:
                followed.append(boxes if kind == "boxes" else value[kept] if np.ndim(value) else value)
        return followed

    def _mask(self, value: Any, shape: Shape) -> np.ndarray:
        mask = decode_mask(value, bool(self.decode and self.decode.upright)) if _is_encoded(value) else value
        if np.shape(mask)[:2] != shape[:2] or mask.ndim > 3:
            raise ValueError(f"the image has the size {shape[:2]}, and its mask is {values.describe(mask)}.")
        if np.array(self.mask_fill).astype(mask.dtype) != self.mask_fill:
            raise ValueError(f"mask_fill is {self.mask_fill}, which a mask of {mask.dtype} cannot hold.")
        return mask

    def _instances(self, masks: np.ndarray, shape: Shape, moves: Moves) -> np.ndarray:
        if masks.shape[1:] != shape[:2]:
            raise ValueError(f"expected masks of shape (count, {shape[0]}, {shape[1]}), got {values.describe(masks)}.")
        if not len(masks):
            return np.empty((0, *(moves[-1][0].after(moves[-1][1]) if moves else shape)[:2]), masks.dtype)
        return _moved_mask(masks[..., None], moves, 0)[..., 0]

    def _keypoints(self, given: np.ndarray, moves: Moves) -> np.ndarray:
        axes = list(given.shape)
        flat = len(axes) == 2 and axes[1] % 3 == 0
        if given.dtype.kind not in "iuf" or not (flat or (len(axes) == 3 and axes[2] in (2, 3))):
            raise ValueError(
                "expected keypoints of shape (count, points, 2 or 3) or (count, 3 * points), "
                f"got {values.describe(given)}."
            )
        points = given.astype(np.float64).reshape([axes[0], axes[1] // 3, 3] if flat else axes)
        mirrored = np.arange(points.shape[1])
        for one, other in self.flip_pairs:
            if max(one, other) >= len(mirrored):
                raise ValueError(f"flip_pairs names point {max(one, other)}, and there are {len(mirrored)}.")
            mirrored[[one, other]] = other, one
        for move, before in moves:
            points[..., :2] = at = move.moved(points[..., :2], before)
            points[..., 2:][((at < 0) | (at > move.after(before)[1::-1])).any(axis=-1)] = 0
            if isinstance(move, Mirror):
                points = points[:, mirrored]
        return points.reshape(given.shape).astype(np.float64 if given.dtype == np.float64 else np.float32)

    def with_tails(self, outputs: Collection[int], offload: bool) -> tuple[Transform, dict[int, list[TailOp]]]:
        if 0 not in outputs:
            return self, {}
        deferring = copy.copy(self)
        deferring.ending, ops = with_deferred_ending(self.ending, offload)
        return deferring, {0: ops} if ops else {}

    def fused(self, decode: Decode | None, draw: int) -> Transform | None:
        return None if decode else _FusedTargets(self, draw)


class _FusedTargets(Fusing):
    def __init__(self, plain: WithTargets, draw: int) -> None:
        super().__init__(plain.decode, [Step(plain, draw)])
        self.plain = self.plain[-1:]  # it has its `Decode` within
        self._targets, self._draw, self._ending = plain, draw, fused(plain.ending)

    @property
    def name(self) -> str:
        return f"fused[{'+'.join(inner.name for inner in self._targets.nested())}, with targets]"

    def remarks(self) -> list[str]:
        return [remark for step in self._ending for remark in step.transform.remarks()]

    def native(self, pictures: list[Picture], others: Sequence[Column], rows: list[int]) -> Sequence[Column] | None:
        own = [keys.derive(row, self._draw, 0) for row in rows]
        recipes, followed = [], []
        for picture, key, targets in zip(pictures, own, zip(*map(columns.rows, others)), strict=True):
            assert picture.shape is not None
            edits = self._targets.edits(picture.shape, key)
            recipes.append(recipe := Recipe(picture.shape))
            if not all(recipe.add(edit) for edit, _ in edits):
                return None
            followed.append(self._targets.follow(targets, picture.shape, edits))
        (images,) = edited(pictures, [recipes], self.index)
        if self._ending:
            images = [in_steps(self._ending, [image], key) for image, key in zip(columns.rows(images), own)]
        return [images, *map(list, zip(*followed))]
