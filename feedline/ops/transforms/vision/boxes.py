"""Transforms of an image together with its bounding boxes."""

import math
from collections.abc import Callable, Sequence
from typing import Any, ClassVar

import numpy as np

from feedline.blocks import values
from feedline.common.checks import Probability
from feedline.ops.transform import Transform, as_transform, is_pil, op
from feedline.ops.transforms.vision.borders import RandomCrop
from feedline.ops.transforms.vision.edit import Shape, shape_of
from feedline.ops.transforms.vision.geometry import (
    RandomHorizontalFlip,
    RandomResize,
    RandomResizedCrop,
    RandomVerticalFlip,
    Resize,
)
from feedline.ops.transforms.vision.image import ImageOp, as_array, as_pixels, like
from feedline.ops.transforms.vision.moves import Cut, Geometric, Mirror, Move, Scale

_OVERSHOOT = 0.05  # of a side. Annotations often reach a little past the edge; more means another format of box


def checked_boxes(boxes: Any, shape: Shape, others: Sequence[Any] = ()) -> np.ndarray:
    """A float copy of an image's boxes. `others` are the columns that have a value per box."""
    if isinstance(boxes, np.ndarray) and boxes.shape == (0,):
        boxes = boxes.reshape(0, 4)
    if np.ndim(boxes) != 2 or boxes.shape[1] < 4 or boxes.dtype.kind not in "iuf":
        raise ValueError(f"expected boxes of shape (count, 4 or more), got {values.describe(boxes)}.")
    boxes = boxes.astype(np.float64 if boxes.dtype == np.float64 else np.float32)
    across, down = max(1, _OVERSHOOT * shape.width), max(1, _OVERSHOOT * shape.height)
    for x, y, width, height in boxes[:, :4].tolist():
        if not (-across <= x <= x + width <= shape.width + across and -down <= y <= y + height <= shape.height + down):
            raise ValueError(
                f"the box ({x:g}, {y:g}, {width:g}, {height:g}) does not lie in an image {shape.width} wide and "
                f"{shape.height} high. A box is (x, y, width, height), in pixels."
            )
    for other in others:
        if np.shape(other)[:1] != (len(boxes),):
            raise ValueError(f"there are {len(boxes)} boxes, and a further column holds {values.describe(other)}.")
    return boxes


def _split(args: Sequence[Any]) -> tuple[Any, Shape, np.ndarray, list[np.ndarray]]:
    if len(args) < 2:
        raise ValueError('expected an image and its boxes. Name both columns, as in input_columns=["image", "bbox"].')
    image, boxes, *others = args
    return image, shape_of(image), checked_boxes(boxes, shape_of(image), others), others


def move_boxes(boxes: np.ndarray, move: Move, shape: Shape) -> Any:
    """Make boxes follow a move of an image of `shape`, in place. Returns which of them are still in the image."""
    corner, extent, size = boxes[:, :2], boxes[:, 2:4], np.array([shape.width, shape.height])
    after = np.array(move.after(shape)[1::-1])
    if isinstance(move, Mirror):
        axis = int(move.vertical)
        corner[:, axis] = size[axis] - corner[:, axis] - extent[:, axis]
        return slice(None)
    if isinstance(move, Scale):
        boxes[:, :4] *= np.tile(after / size, 2)
        return slice(None)
    if isinstance(move, Cut):
        end = (start := move.moved(corner, shape)) + extent
    else:
        corners = move.moved(corner + extent * np.array([[[0, 0]], [[0, 1]], [[1, 0]], [[1, 1]]]), shape)
        start, end = corners.min(axis=0), corners.max(axis=0)
    corner[:] = start = start.clip(0, after)
    extent[:] = end.clip(0, after) - start
    return (extent > 0).all(axis=1)


class _WithBoxes(Geometric):
    """Makes the boxes follow the moves of the transform that it is mixed into."""

    only_edits: ClassVar[bool] = False
    sample: ClassVar[str] = "boxes"

    def accept(self, value: Any) -> Any:
        return super().accept(np.array(value) if isinstance(value, list) else value)

    def remarks(self) -> list[str]:
        return [f"{self.name} runs row by row. WithTargets moves boxes with the fused kernel"]

    def apply(self, *args: Any) -> tuple[Any, ...]:
        image, shape, boxes, others = _split(args[:-1])
        for move in self.edits(shape, args[-1]):
            assert isinstance(move, Move)
            kept = move_boxes(boxes, move, shape)
            image, shape = move(image), move.after(shape)
            boxes, others = boxes[kept], [other[kept] for other in others]
        return image, boxes, *others


@op
class ResizeWithBBox(_WithBoxes, Resize):
    """`Resize` an image and its boxes, which are rows of (x, y, width, height, ...).

    >>> ResizeWithBBox(4)(np.zeros((8, 8, 3), np.uint8), np.array([[2, 4, 4, 2]]))[1].tolist()
    [[1.0, 2.0, 2.0, 1.0]]
    """


@op
class RandomResizeWithBBox(_WithBoxes, RandomResize):
    """`RandomResize` an image and its boxes, which are rows of (x, y, width, height, ...).

    >>> RandomResizeWithBBox(4)(np.zeros((8, 8, 3), np.uint8), np.array([[2, 4, 4, 2]]))[1].tolist()
    [[1.0, 2.0, 2.0, 1.0]]
    """


@op
class RandomCropWithBBox(_WithBoxes, RandomCrop):
    """`RandomCrop` an image and its boxes, which are rows of (x, y, width, height, ...).

    Boxes are cut to the crop. Those outside it are dropped, and so are their rows of any further column.

    >>> RandomCropWithBBox(4)(np.zeros((8, 8, 3), np.uint8), np.array([[0, 0, 8, 8]]))[1].tolist()
    [[0.0, 0.0, 4.0, 4.0]]
    """


@op
class RandomResizedCropWithBBox(_WithBoxes, RandomResizedCrop):
    """`RandomResizedCrop` an image and its boxes, which are rows of (x, y, width, height, ...).

    Boxes are cut to the crop. Those outside it are dropped, and so are their rows of any further column.

    >>> RandomResizedCropWithBBox(4)(np.zeros((8, 8, 3), np.uint8), np.array([[0, 0, 8, 8]]))[1].tolist()
    [[0.0, 0.0, 4.0, 4.0]]
    """


@op
class RandomHorizontalFlipWithBBox(_WithBoxes, RandomHorizontalFlip):
    """With probability `prob`, mirror an image and its boxes (x, y, width, height, ...) left to right.

    >>> RandomHorizontalFlipWithBBox(1.0)(np.zeros((8, 8, 3), np.uint8), np.array([[0, 1, 2, 3]]))[1].tolist()
    [[6.0, 1.0, 2.0, 3.0]]
    """


@op
class RandomVerticalFlipWithBBox(_WithBoxes, RandomVerticalFlip):
    """With probability `prob`, mirror an image and its boxes (x, y, width, height, ...) top to bottom.

    >>> RandomVerticalFlipWithBBox(1.0)(np.zeros((8, 8, 3), np.uint8), np.array([[0, 1, 2, 3]]))[1].tolist()
    [[0.0, 4.0, 2.0, 3.0]]
    """


@op
class BoundingBoxAugment(ImageOp):
    """Apply `transform` to the inside of each box (x, y, width, height, ...) with probability `ratio`.

    A result of another size is resized to its box. The boxes stay as they are.

    >>> BoundingBoxAugment(Invert(), 1.0)(np.zeros((1, 3), np.uint8), np.array([[1, 0, 1, 1]]))[0].tolist()
    [[0, 255, 0]]
    """

    transform: Callable[..., Any]
    ratio: Probability = 0.3

    random: ClassVar[bool] = True
    sample: ClassVar[str] = "boxes"
    example: ClassVar[dict[str, Any]] = {"transform": RandomVerticalFlip(), "ratio": 0.8}

    def validate(self) -> None:
        self._inner = as_transform(self.transform)

    def nested(self) -> Sequence[Transform]:
        return (self._inner,)

    def apply(self, *args: Any) -> tuple[Any, ...]:
        rng, (image, shape, boxes, _) = args[-1], _split(args[:-1])
        out = as_pixels(image).copy()
        for x, y, width, height in boxes[:, :4].tolist():
            top, left = max(0, math.floor(y)), max(0, math.floor(x))
            cut = Cut(top, left, min(int(y + height), shape.height) - top, min(int(x + width), shape.width) - left)
            if rng.random() >= self.ratio or min(cut.height, cut.width) <= 0:
                continue
            region = out[top : top + cut.height, left : left + cut.width]
            result = self._inner.apply(like(image, region.copy()), rng.child())
            result = result if is_pil(result) else as_array(result)
            patch = as_pixels(result if shape_of(result)[:2] == region.shape[:2] else Scale(*region.shape[:2])(result))
            if (patch.dtype, patch.shape) != (region.dtype, region.shape):
                raise ValueError(f"{self._inner.name} turned {values.describe(region)} into {values.describe(patch)}.")
            region[...] = patch
        return like(image, out), *args[1:-1]
