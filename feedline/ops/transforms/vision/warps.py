"""Rotations, affine maps and perspective. Arrays follow OpenCV's conventions, and PIL images are warped by Pillow."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Annotated, Any, ClassVar

import numpy as np

from feedline.blocks.keys import Rng
from feedline.common.checks import ASCENDING, Probability, Rule, above, between, length
from feedline.native import _image
from feedline.ops.transform import is_pil, op
from feedline.ops.transforms.vision.edit import Code, Edit, Kind, Shape, three
from feedline.ops.transforms.vision.image import (
    Factor,
    Fill,
    Inter,
    as_pixels,
    colour_of,
    like,
    pil_colour,
    require_small,
    saturated,
)
from feedline.ops.transforms.vision.moves import Geometric, Move

_TAPS = {Inter.NEAREST: 1, Inter.BILINEAR: 2, Inter.AREA: 2, Inter.BICUBIC: 4}
_PILLOW = {1: 0, 2: 2, 4: 3}  # by the number of taps

WarpInter = Annotated[Inter, Rule(lambda inter: inter in _TAPS, "be NEAREST, BILINEAR, BICUBIC or AREA")]
Number = Annotated[float, between(-(2**24), 2**24)]
Angle = Annotated[float, between(-180, 180)]
Share = Annotated[float, between(-1, 1)]
Degrees = Factor | Annotated[Sequence[Number], length(2), ASCENDING]
Point = Annotated[Sequence[Number], length(2)]
Corners = Annotated[Sequence[Point], length(4)]
_RANGES = Rule(lambda x: x[0] <= x[1] and x[-2] <= x[-1], "give each range as (smallest, largest)")


@dataclass(slots=True)
class Warp(Move):
    """`back` (3x3, flat) takes an output pixel to its place in the image, in OpenCV's coordinates or Pillow's."""

    back: Sequence[float]
    height: int
    width: int
    inter: Inter
    fill: Any

    def after(self, shape: Shape) -> Shape:
        return shape.sized(self.height, self.width)

    def code(self, shape: Shape) -> Code | None:
        if shape.pil:
            return None
        return Kind.WARP, self.height, self.width, _TAPS[self.inter], *three(self.fill, shape), *self.back

    def general(self, image: Any) -> Any:
        matrix, taps = np.array(self.back, np.float64), _TAPS[self.inter]
        if is_pil(image):
            kind, colour = 2 if matrix[6] or matrix[7] else 0, pil_colour(self.fill, image)
            return image.transform(image.size, kind, matrix[: 6 + kind], _PILLOW[taps], fillcolor=colour)
        pixels = as_pixels(image)
        fill = np.array(colour_of(self.fill, pixels.shape[2]))
        shape = self.height, self.width, pixels.shape[2]
        if taps == 1:  # moved as bytes, so that any dtype stays exact
            out = np.empty(shape, pixels.dtype)
            _image.warp(pixels.view(np.uint8), matrix, 1, fill.astype(out.dtype).view(np.uint8), out.view(np.uint8))
            return like(image, out)
        out = np.empty(shape, np.uint8 if pixels.dtype == np.uint8 else np.float32)
        _image.warp(pixels.astype(out.dtype, copy=False), matrix, taps, fill.astype(out.dtype), out)
        return like(image, out if out.dtype == pixels.dtype else saturated(out, pixels.dtype))

    def for_mask(self, fill: int) -> Move:
        return replace(self, inter=Inter.NEAREST, fill=fill)

    def moved(self, points: np.ndarray, shape: Shape) -> np.ndarray:
        forth = np.linalg.inv(np.reshape(self.back, (3, 3)))  # between the centres of pixels
        x, y = points[..., :1] - 0.5, points[..., 1:] - 0.5
        landed = x * forth[:, 0] + y * forth[:, 1] + forth[:, 2]
        return landed[..., :2] / landed[..., 2:] + 0.5


@dataclass(slots=True)
class _PillowTurn(Edit):
    degrees: float
    inter: Inter
    fill: Any
    expand: bool
    centre: Any

    def code(self, shape: Shape) -> None:
        return None

    def general(self, image: Any) -> Any:
        centre, colour = self.centre and tuple(self.centre), pil_colour(self.fill, image)
        return image.rotate(self.degrees, _PILLOW[_TAPS[self.inter]], self.expand, centre, fillcolor=colour)


def _cos_sin(degrees: float) -> tuple[float, float]:
    """Exact for right angles."""
    angle = math.radians(degrees % 360)
    return round(math.cos(angle), 15), round(math.sin(angle), 15)


def _about(linear: Sequence[float], source: Sequence[float], target: Sequence[float]) -> list[float]:
    """The 3x3 matrix with this linear part that takes the point `target` back to `source`."""
    a, b, c, d = linear
    return [a, b, source[0] - a * target[0] - b * target[1], c, d, source[1] - c * target[0] - d * target[1], 0, 0, 1]


def rotation(shape: Shape, degrees: float, inter: Inter, fill: Any, expand: bool = False, centre: Any = None) -> Edit:
    cos, sin = _cos_sin(degrees)
    height, width = float(shape.height), float(shape.width)
    if expand:
        height, width = abs(height * cos) + abs(width * sin), abs(width * cos) + abs(height * sin)
        require_small(round(height), round(width))
    if shape.pil:
        return _PillowTurn(degrees, inter, fill, expand, centre)
    source = centre if centre and not expand else ((shape.width - 1) / 2, (shape.height - 1) / 2)
    target = ((width - 1) / 2, (height - 1) / 2) if expand else source
    return Warp(_about((cos, -sin, sin, cos), source, target), round(height), round(width), inter, fill)


def affine(
    shape: Shape,
    inter: Inter,
    fill: Any,
    degrees: float = 0,
    shift: Sequence[float] = (0, 0),
    scale: float = 1,
    shear: Sequence[float] = (0, 0),
) -> Warp:
    """Shear along x, shear along y, turn clockwise and scale, all about the centre. Then shift by pixels."""
    height, width, pil, _ = shape
    cos, sin = _cos_sin(degrees)
    along_x, along_y = (math.tan(math.radians(angle)) for angle in shear)
    c, d = along_y * cos - sin, along_y * sin + cos
    linear = [entry / scale for entry in (cos + along_x * c, sin + along_x * d, c, d)]
    x, y = (width / 2, height / 2) if pil else ((width - 1) / 2, (height - 1) / 2)
    return Warp(_about(linear, (x, y), (x + shift[0], y + shift[1])), height, width, inter, fill)


def _homography(start: Sequence[Sequence[float]], end: Sequence[Sequence[float]]) -> list[float]:
    """The matrix that takes the `end` points back to the `start` points. It is empty if there is none."""
    equations = []
    for (u, v), (x, y) in zip(start, end):
        equations += [[x, y, 1, 0, 0, 0, -u * x, -u * y], [0, 0, 0, x, y, 1, -v * x, -v * y]]
    try:
        return [*np.linalg.solve(np.array(equations, float), np.array(start, float).ravel()).tolist(), 1]
    except np.linalg.LinAlgError:
        return []


def _draw(span: float | Sequence[float], rng: Rng) -> float:
    return rng.uniform(*span) if isinstance(span, Sequence) else rng.uniform(-span, span)


class _Warping(Geometric):
    offloads: ClassVar[bool] = False
    uses_pillow: ClassVar[bool] = True
    cost: ClassVar[float] = 5e-4


@op
class Rotate(_Warping):
    """Turn anticlockwise by `degrees` about `center`, which is (x, y). With `expand`, the result holds all the image.

    >>> Rotate(90, expand=True)(np.array([[1, 2]])).tolist()
    [[2], [1]]
    """

    degrees: Number
    resample: WarpInter = Inter.NEAREST
    expand: bool = False
    center: Annotated[Sequence[Number], length(2, error=ValueError)] | None = None
    fill_value: Fill = 0

    example: ClassVar[dict[str, Any]] = {"degrees": 30, "resample": Inter.BILINEAR}

    def _angle(self, rng: Rng) -> float:
        return self.degrees

    def edits(self, shape: Shape, rng: Rng) -> Sequence[Edit]:
        return [rotation(shape, self._angle(rng), self.resample, self.fill_value, self.expand, self.center)]


@op
class RandomRotation(Rotate):
    """`Rotate` by a random angle between `-degrees` and `degrees`, or in the range (smallest, largest).

    >>> RandomRotation((180, 180))(np.array([[1, 2]])).tolist()
    [[2, 1]]
    """

    degrees: Degrees  # type: ignore[assignment]

    random: ClassVar[bool] = True

    def _angle(self, rng: Rng) -> float:
        return _draw(self.degrees, rng)


@op
class Affine(_Warping):
    """Shear, turn clockwise and scale about the centre, then shift by `translate`: shares of the (width, height).

    `shear` is an angle along x, or the angles along x and y.

    >>> Affine(0, (0.25, 0), 1, 0)(np.array([[1, 2, 3, 4]])).tolist()
    [[0, 1, 2, 3]]
    """

    degrees: Angle
    translate: Annotated[Sequence[Share], length(2)]
    scale: Annotated[Factor, above(0)]
    shear: Angle | Annotated[Sequence[Angle], length(2)]
    resample: WarpInter = Inter.NEAREST
    fill_value: Fill = 0

    example: ClassVar[dict[str, Any]] = {"degrees": 20, "translate": (0.1, 0), "scale": 1.2, "shear": 5}

    def edits(self, shape: Shape, rng: Rng) -> Sequence[Edit]:
        height, width = shape[:2]
        shear = self.shear if isinstance(self.shear, Sequence) else (self.shear, 0)
        shift = self.translate[0] * width, self.translate[1] * height
        return [affine(shape, self.resample, self.fill_value, self.degrees, shift, self.scale, shear)]


@op
class RandomAffine(_Warping):
    """`Affine` with each argument drawn from a range (smallest, largest). A lone angle `a` means (-a, a).

    `translate` and `shear` are a range for x, or four numbers: the ranges for x and for y.

    >>> RandomAffine(0, translate=(0.25, 0.25))(np.array([[1, 2, 3, 4]])).tolist()
    [[0, 1, 2, 3]]
    """

    degrees: Degrees
    translate: Annotated[Sequence[Share], length(2, 4), _RANGES] | None = None
    scale: Annotated[Sequence[Factor], length(2), ASCENDING, Rule(lambda x: x[1] > 0, "reach above 0")] | None = None
    shear: Factor | Annotated[Sequence[Number], length(2, 4), _RANGES] | None = None
    resample: WarpInter = Inter.NEAREST
    fill_value: Fill = 0

    random: ClassVar[bool] = True
    example: ClassVar[dict[str, Any]] = {"degrees": 20, "translate": (-0.1, 0.1), "scale": (0.8, 1.2), "shear": 5}

    @staticmethod
    def _along_axes(spans: float | Sequence[float] | None, rng: Rng) -> tuple[float, float]:
        x, y = (spans[:2], spans[2:]) if isinstance(spans, Sequence) else (spans, None)
        return _draw(x or 0, rng), _draw(y or 0, rng)

    def edits(self, shape: Shape, rng: Rng) -> Sequence[Edit]:
        height, width = shape[:2]
        degrees, (x, y) = _draw(self.degrees, rng), self._along_axes(self.translate, rng)
        scale, shear = max(_draw(self.scale or (1, 1), rng), 1e-9), self._along_axes(self.shear, rng)
        return [affine(shape, self.resample, self.fill_value, degrees, (x * width, y * height), scale, shear)]


@op
class Perspective(_Warping):
    """Warp so that four `start_points`, each (x, y), land on the four `end_points`. The rest is black.

    >>> square = [[0, 0], [2, 0], [2, 2], [0, 2]]
    >>> Perspective(square, [[x + 1, y] for x, y in square], Inter.NEAREST)(np.array([[1, 2, 3]])).tolist()
    [[0, 1, 2]]
    """

    start_points: Corners
    end_points: Corners
    interpolation: WarpInter = Inter.BILINEAR

    example: ClassVar[dict[str, Any]] = {
        "start_points": [[0, 0], [23, 0], [23, 19], [0, 19]],
        "end_points": [[2, 1], [20, 3], [22, 18], [1, 15]],
    }

    def validate(self) -> None:
        self._back = _homography(self.start_points, self.end_points)
        for points in (self.start_points, self.end_points):
            corners = np.c_[np.array(points, float), np.ones(4)]
            if not self._back or any(abs(np.linalg.det(np.delete(corners, i, 0))) < 1e-9 for i in range(4)):
                raise ValueError(f"{self.name}: no perspective takes {self.start_points} to {self.end_points}.")

    def edits(self, shape: Shape, rng: Rng) -> Sequence[Edit]:
        return [Warp(self._back, shape.height, shape.width, self.interpolation, 0)]


@op
class RandomPerspective(_Warping):
    """With probability `prob`, pull each corner inwards by up to `distortion_scale` of half the width and height.

    >>> RandomPerspective(prob=1.0)(np.zeros((8, 8, 3), np.uint8)).shape
    (8, 8, 3)
    """

    distortion_scale: Probability = 0.5
    prob: Probability = 0.5
    interpolation: WarpInter = Inter.BICUBIC

    random: ClassVar[bool] = True

    def edits(self, shape: Shape, rng: Rng) -> Sequence[Edit]:
        height, width = shape[:2]
        if rng.random() >= self.prob:
            return []

        def pulled(at: int, size: int) -> int:
            return abs(at - rng.integer(0, int(self.distortion_scale * (size - 1) / 2)))

        start = [(0, 0), (width - 1, 0), (width - 1, height - 1), (0, height - 1)]
        back = _homography(start, [(pulled(x, width), pulled(y, height)) for x, y in start])
        return [Warp(back, height, width, self.interpolation, 0)] if back else []
