"""Transforms of an image together with its bounding boxes."""

import math
from collections.abc import Callable, Sequence
from typing import Any, ClassVar

import numpy as np

from feedline.blocks import values
from feedline.common.checks import Probability
from feedline.ops.transform import Transform, as_transform, is_pil, op
from feedline.ops.transforms.vision.borders import RandomCrop
from feedline.ops.transforms.vision.geometry import (
    RandomHorizontalFlip,
    RandomResize,
    RandomResizedCrop,
    RandomVerticalFlip,
    Resize,
    Upend,
)
from feedline.ops.transforms.vision.image import ImageOp, as_array, as_pixels, like
from feedline.ops.transforms.vision.moves import Cut, Geometric, Mirror, Scale, Shape, shape_of


def _split(args: Sequence[Any]) -> tuple[Any, Shape, np.ndarray, list[np.ndarray]]:
    """A row's image, its shape, a checked float copy of its boxes, and the columns that have a value per box."""
    if len(args) < 2:
        raise ValueError('expected an image and its boxes. Name both columns, as in input_columns=["image", "bbox"].')
    image, boxes, *others = args
    shape = shape_of(image)
    if isinstance(boxes, np.ndarray) and boxes.shape == (0,):
        boxes = boxes.reshape(0, 4)
    if np.ndim(boxes) != 2 or boxes.shape[1] < 4 or boxes.dtype.kind not in "iuf":
        raise ValueError(f"expected boxes of shape (count, 4 or more), got {values.describe(boxes)}.")
    boxes = boxes.astype(np.float64 if boxes.dtype == np.float64 else np.float32)
    for x, y, width, height in boxes[:, :4].tolist():
        # Annotations often overshoot by a fraction of a pixel.
        if not (-1 <= x <= x + width <= shape.width + 1 and -1 <= y <= y + height <= shape.height + 1):
            raise ValueError(
                f"the box ({x:g}, {y:g}, {width:g}, {height:g}) does not lie in an image {shape.width} wide and "
                f"{shape.height} high. A box is (x, y, width, height), in pixels."
            )
    for other in others:
        if np.shape(other)[:1] != (len(boxes),):
            raise ValueError(f"there are {len(boxes)} boxes, and a further column holds {values.describe(other)}.")
    return image, shape, boxes, others


class _WithBoxes(Geometric):
    """Makes the boxes follow the moves of the transform that it is mixed into."""

    folds: ClassVar[bool] = False
    sample: ClassVar[str] = "boxes"

    def accept(self, value: Any) -> Any:
        return super().accept(np.array(value) if isinstance(value, list) else value)

    def apply(self, *args: Any) -> tuple[Any, ...]:
        image, shape, boxes, others = _split(args[:-1])
        size = np.array([shape.width, shape.height])
        for move in self.moves(shape, args[-1]):
            image, corner, extent = move(image), boxes[:, :2], boxes[:, 2:4]
            if isinstance(move, Mirror):
                axis = int(isinstance(move, Upend))
                corner[:, axis] = size[axis] - corner[:, axis] - extent[:, axis]
                continue
            before, size = size, np.array([move.width, move.height])
            if isinstance(move, Scale):
                boxes[:, :4] *= np.tile(size / before, 2)
                continue
            start = corner - np.array([move.left, move.top])
            end = (start + extent).clip(0, size)
            corner[:] = start = start.clip(0, size)
            extent[:] = end - start
            kept = (extent > 0).all(axis=1)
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

    @property
    def keeps_rgb(self) -> bool:
        return True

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
            patch = as_pixels(Scale(*cut[2:])(result) if shape_of(result)[:2] != cut[2:] else result)
            if (patch.dtype, patch.shape) != (region.dtype, region.shape):
                raise ValueError(f"{self._inner.name} turned {values.describe(region)} into {values.describe(patch)}.")
            region[...] = patch
        return like(image, out), *args[1:-1]
