"""The edits that move pixels: crops and borders, resizes and mirrors. Warps are in warps.py."""

import enum
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from feedline.ops.transform import is_pil
from feedline.ops.transforms.vision import scaling
from feedline.ops.transforms.vision.edit import Code, Edit, Editor, Kind, Shape, shape_of, three
from feedline.ops.transforms.vision.image import Inter, colour_of, require_small


class Border(enum.StrEnum):
    """What padding holds: a colour, the edge, or a mirror image without the edge (`REFLECT`) or with it.

    >>> Pad((2, 0), padding_mode=Border.REFLECT)(np.array([[1, 2, 3]])).tolist()
    [[3, 2, 1, 2, 3, 2, 1]]
    """

    CONSTANT = "constant"
    EDGE = "edge"
    REFLECT = "reflect"
    SYMMETRIC = "symmetric"


_BORDERS = list(Border)


def positions(start: int, count: int, size: int, border: Border) -> np.ndarray:
    """The pixels that show at `count` places from `start`, along an axis of `size` that has this border."""
    at = np.arange(start, start + count)
    if border in (Border.CONSTANT, Border.EDGE) or size == 1:
        return at.clip(0, size - 1)
    twice = border == Border.SYMMETRIC
    period = 2 * size - 2 + 2 * twice
    return np.minimum(at % period, period - twice - at % period)


class Move(Edit):
    """An edit that masks, boxes and keypoints follow. A point's (0, 0) is the top left corner of the first pixel."""

    __slots__ = ()

    def for_mask(self, fill: int) -> "Move":
        """The same move with no interpolation, and with `fill` where the image gets a colour."""
        return self

    def moved(self, points: np.ndarray, shape: Shape) -> np.ndarray:
        """Where some points (..., 2), each (x, y), land."""
        raise NotImplementedError


@dataclass(slots=True)
class Cut(Move):
    """A crop, which shows a border where it leaves the image."""

    top: int
    left: int
    height: int
    width: int
    border: Border = Border.CONSTANT
    fill: Any = 0

    def inside(self, shape: Shape) -> bool:
        return 0 <= self.top <= shape.height - self.height and 0 <= self.left <= shape.width - self.width

    def after(self, shape: Shape) -> Shape:
        return shape.sized(self.height, self.width)

    def code(self, shape: Shape) -> Code | None:
        box = Kind.CUT, self.top, self.left, self.height, self.width
        if self.inside(shape):
            return box
        require_small(self.height, self.width)
        if self.border != Border.CONSTANT:
            return *box, _BORDERS.index(self.border)
        return *box, 0, *three(self.fill, shape)

    def made(self, image: Any, shape: Shape) -> Any:
        if shape.pil or not self.inside(shape):
            return Move.made(self, image, shape)
        rows, columns = slice(self.top, self.top + self.height), slice(self.left, self.left + self.width)
        part = image[rows, columns] if image.ndim <= 3 else image[..., rows, columns, :]
        return part if 2 * part.size > image.size else part.copy()  # a view would keep the whole image in memory

    def general(self, image: Any) -> Any:
        shape = shape_of(image)
        require_small(self.height, self.width)
        if is_pil(image):
            out = image.crop((self.left, self.top, self.left + self.width, self.top + self.height))
            if not self.inside(shape):
                out.frombytes(self(np.asarray(image)).tobytes(), "raw", "1;8" if image.mode == "1" else image.mode)
            return out
        if self.border != Border.CONSTANT:
            rows = image.take(positions(self.top, self.height, shape.height, self.border), 0)
            return rows.take(positions(self.left, self.width, shape.width, self.border), 1)
        out = np.empty((self.height, self.width, *image.shape[2:]), image.dtype)
        colour = np.array(colour_of(self.fill, shape.channels)).astype(image.dtype)
        out.reshape(self.height, -1)[...] = np.tile(colour, self.width)
        top, left = max(0, self.top), max(0, self.left)
        part = image[top : max(0, self.top + self.height), left : max(0, self.left + self.width)]
        out[top - self.top :, left - self.left :][: part.shape[0], : part.shape[1]] = part
        return out

    def for_mask(self, fill: int) -> Move:
        return replace(self, fill=fill)

    def moved(self, points: np.ndarray, shape: Shape) -> np.ndarray:
        return points - np.array([self.left, self.top])


@dataclass(slots=True)
class Scale(Move):
    height: int
    width: int
    inter: Inter = Inter.BILINEAR
    antialias: bool = False

    def after(self, shape: Shape) -> Shape:
        return shape.sized(self.height, self.width)

    def code(self, shape: Shape) -> Code | None:
        require_small(self.height, self.width)
        way = scaling.native_way(shape, self.height, self.width, self.inter, self.antialias)
        return way and (Kind.SCALE, self.height, self.width, *way)

    def general(self, image: Any) -> Any:
        return scaling.resize(image, (self.height, self.width), self.inter, self.antialias)

    def for_mask(self, fill: int) -> Move:
        return _Pick(self.height, self.width)

    def moved(self, points: np.ndarray, shape: Shape) -> np.ndarray:
        return points * np.array([self.width / shape.width, self.height / shape.height])


class _Pick(Scale):
    """Takes the pixel under each new pixel's centre. `Inter.NEAREST` would shift a mask by half a pixel."""

    __slots__ = ()

    def code(self, shape: Shape) -> Code | None:
        return Kind.SCALE, self.height, self.width, scaling.Way.CENTRE

    def general(self, image: Any) -> Any:
        for axis, count in enumerate((self.height, self.width)):
            step = image.shape[axis] / count
            centres = np.cumsum([step / 2] + [step] * (count - 1))  # rounded as in the kernel, and in Pillow
            image = image.take(np.minimum(centres.astype(int), image.shape[axis] - 1), axis)
        return image


@dataclass(slots=True)
class Mirror(Move):
    """Left to right, or top to bottom if `vertical`."""

    vertical: bool = False

    def code(self, shape: Shape) -> Code | None:
        return (Kind.UPEND if self.vertical else Kind.MIRROR,)

    def general(self, image: Any) -> Any:
        return image.transpose(int(self.vertical)) if is_pil(image) else np.flip(image, 1 - self.vertical).copy()

    def moved(self, points: np.ndarray, shape: Shape) -> np.ndarray:
        return np.where([not self.vertical, self.vertical], np.array([shape.width, shape.height]) - points, points)


class Geometric(Editor):
    """A transform whose edits are all moves."""

    def apply(self, *args: Any) -> Any:
        """Several images, such as a stereo pair, move alike."""
        if len(args) == 2:
            return Editor.apply(self, *args)
        *images, rng = args
        shapes = [shape_of(image) for image in images]
        if any(shape[:2] != shapes[0][:2] for shape in shapes):
            raise ValueError(f"the images differ in size: {[shape[:2] for shape in shapes]}.")
        for move in self.edits(shapes[0], rng):
            images = [move(image) for image in images]
        return tuple(images)
