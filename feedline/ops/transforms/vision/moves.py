"""Crops, resizes and mirrors as data, so that they can be done one by one or folded into one kernel call."""

from collections.abc import Sequence
from typing import Any, ClassVar, NamedTuple

import numpy as np

from feedline.blocks.keys import Rng
from feedline.native import _image
from feedline.ops.transform import is_pil
from feedline.ops.transforms.vision import scaling
from feedline.ops.transforms.vision.image import ImageOp, Inter, as_array, require_small, rows_contiguous


class Shape(NamedTuple):
    height: int
    width: int
    pil: bool = False


def shape_of(image: Any) -> Shape:
    if is_pil(image):
        return Shape(image.height, image.width, True)
    shape = as_array(image, stacked=True).shape
    return Shape(*(shape if len(shape) == 2 else shape[-3:-1]))


class Cut(NamedTuple):
    """A crop. What lies outside the image is black."""

    top: int
    left: int
    height: int
    width: int

    def inside(self, height: int, width: int) -> bool:
        return 0 <= self.top <= height - self.height and 0 <= self.left <= width - self.width

    def __call__(self, image: Any) -> Any:
        top, left, height, width = self
        require_small(height, width)
        if is_pil(image):
            return image.crop((left, top, left + width, top + height))
        full = shape_of(image)
        rest = () if image.ndim == 2 else (slice(None),)
        if not self.inside(full.height, full.width):
            rows = max(0, -top), max(0, top + height - full.height)
            columns = max(0, -left), max(0, left + width - full.width)
            image = np.pad(image, [(0, 0)] * (image.ndim - 3) + [rows, columns] + [(0, 0)] * len(rest))
            top, left = max(0, top), max(0, left)
        part = image[(..., slice(top, top + height), slice(left, left + width), *rest)]
        return part if 2 * part.size > image.size else part.copy()  # a view would keep the whole image in memory


class Scale(NamedTuple):
    height: int
    width: int
    inter: Inter = Inter.BILINEAR
    antialias: bool = False

    def __call__(self, image: Any) -> Any:
        return scaling.resize(image, (self.height, self.width), self.inter, self.antialias)


class Mirror(NamedTuple):
    """Left to right."""

    def __call__(self, image: Any) -> Any:
        if is_pil(image):
            return image.transpose(0)
        if image.dtype != np.uint8 or image.ndim > 3 or image[0, 0].size > 64:
            return np.ascontiguousarray(np.flip(image, 1 if image.ndim == 2 else -2))
        out = np.empty(image.shape, np.uint8)
        _image.flip(rows_contiguous(image), out)
        return out


Move = Cut | Scale | Mirror


class Geometric(ImageOp):
    """A transform that only says how to crop, resize and mirror. Runs of them fuse, with a `Decode` before them."""

    scales: ClassVar[bool] = False  # whether its moves may hold a `Scale`, of which there may be one
    mirrors: ClassVar[bool] = False
    folds: ClassVar[bool] = True  # whether the fused kernel knows its moves

    @property
    def keeps_rgb(self) -> bool:
        return True

    def moves(self, shape: Shape, rng: Rng) -> Sequence[Move]:
        raise NotImplementedError

    def apply(self, *args: Any) -> Any:
        """Several images, such as a photograph and its mask, move alike."""
        *images, rng = args
        shapes = [shape_of(image) for image in images]
        if any(shape[:2] != shapes[0][:2] for shape in shapes):
            raise ValueError(f"the images differ in size: {[shape[:2] for shape in shapes]}.")
        for move in self.moves(shapes[0], rng):
            images = [move(image) for image in images]
        return images[0] if len(images) == 1 else tuple(images)
