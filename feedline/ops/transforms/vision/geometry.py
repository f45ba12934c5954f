"""Crops, resizes and flips."""

import math
from collections.abc import Sequence
from dataclasses import field
from typing import Annotated, Any, ClassVar

from feedline.blocks.keys import Rng
from feedline.common.checks import ASCENDING, Positive, Probability, above, at_least, length
from feedline.ops.steps import Step
from feedline.ops.transform import Transform, is_pil, op
from feedline.ops.transforms.vision.decode import Decode
from feedline.ops.transforms.vision.edit import Shape
from feedline.ops.transforms.vision.fused import Fused
from feedline.ops.transforms.vision.image import Factor, Inter, Offset, Side, Size, pair
from feedline.ops.transforms.vision.moves import Cut, Geometric, Mirror, Move, Scale


class _Resizing(Geometric):
    def accept(self, value: Any) -> Any:
        if is_pil(value) and getattr(self, "interpolation", None) == Inter.AREA:
            raise TypeError(f"{self.name}: Inter.AREA works on arrays only, and this is a PIL image.")
        return super().accept(value)


def _scale(shape: Shape, size: int | Sequence[int], inter: Inter, antialias: bool = False) -> Scale:
    if isinstance(size, int):
        shorter = min(shape.height, shape.width)
        size = shape.height * size // shorter, shape.width * size // shorter
    return Scale(size[0], size[1], inter, antialias)


def cut_within(shape: Shape, top: int, left: int, height: int, width: int) -> Cut:
    cut = Cut(top, left, height, width)
    if not cut.inside(shape):
        raise ValueError(
            f"the crop {top, left, height, width} (top, left, height, width) leaves the image of {shape[:2]}."
        )
    return cut


@op
class Resize(_Resizing):
    """Resize to (height, width), or so that the shorter side is `size`.

    Arrays get OpenCV's result, and with `antialias` Pillow's to within one level. PIL images always get Pillow's.

    >>> Resize(4)(np.zeros((8, 16, 3), np.uint8)).shape
    (4, 8, 3)
    """

    size: Size
    interpolation: Inter = Inter.BILINEAR
    antialias: bool = field(default=False, kw_only=True)

    example: ClassVar[dict[str, Any]] = {"size": (9, 12)}

    def validate(self) -> None:
        if self.antialias and self.interpolation == Inter.NEAREST:
            raise ValueError(f"{self.name}: Inter.NEAREST cannot antialias.")

    def edits(self, shape: Shape, rng: Rng) -> Sequence[Move]:
        return [_scale(shape, self.size, self.interpolation, self.antialias)]


@op
class RandomResize(_Resizing):
    """`Resize` with a random interpolation: nearest, bilinear, bicubic or, for an array, area.

    >>> RandomResize(4)(np.zeros((8, 16, 3), np.uint8)).shape
    (4, 8, 3)
    """

    size: Size

    random: ClassVar[bool] = True
    cost: ClassVar[float] = 5e-4
    example: ClassVar[dict[str, Any]] = {"size": 9}

    def edits(self, shape: Shape, rng: Rng) -> Sequence[Move]:
        kinds = [Inter.NEAREST, Inter.BILINEAR, Inter.BICUBIC] + [Inter.AREA] * (not shape.pil)
        return [_scale(shape, self.size, rng.choice(kinds))]


@op
class RandomScale(_Resizing):
    """Resize by a factor drawn from the range `scale`, keeping the aspect ratio. `antialias` is as in `Resize`.

    >>> RandomScale((2, 2))(np.zeros((3, 4, 3), np.uint8)).shape
    (6, 8, 3)
    """

    scale: Annotated[Sequence[Annotated[Factor, above(0)]], length(2), ASCENDING] = (0.5, 2.0)
    interpolation: Inter = Inter.BILINEAR
    antialias: bool = field(default=False, kw_only=True)

    random: ClassVar[bool] = True

    def validate(self) -> None:
        Resize(1, self.interpolation, antialias=self.antialias)

    def edits(self, shape: Shape, rng: Rng) -> Sequence[Move]:
        factor = rng.uniform(*self.scale)
        height, width = max(1, round(shape.height * factor)), max(1, round(shape.width * factor))
        return [Scale(height, width, self.interpolation, self.antialias)]


@op
class Crop(Geometric):
    """Cut out `size` with its corner at `coordinates`, which are (top, left).

    >>> Crop((1, 0), (1, 2))(np.arange(9).reshape(3, 3)).tolist()
    [[3, 4]]
    """

    coordinates: Annotated[Sequence[Offset], length(2)]
    size: Size

    example: ClassVar[dict[str, Any]] = {"coordinates": (1, 2), "size": 8}

    def edits(self, shape: Shape, rng: Rng) -> Sequence[Move]:
        return [cut_within(shape, *pair(self.coordinates), *pair(self.size))]


@op
class ResizedCrop(_Resizing):
    """Cut out a region, and resize it to `size`: (height, width), or the side of a square.

    >>> ResizedCrop(0, 1, 1, 2, (1, 4), Inter.NEAREST)(np.arange(9).reshape(3, 3)).tolist()
    [[1, 1, 2, 2]]
    """

    top: Offset
    left: Offset
    height: Side
    width: Side
    size: Size
    interpolation: Inter = Inter.BILINEAR

    example: ClassVar[dict[str, Any]] = {"top": 1, "left": 2, "height": 12, "width": 15, "size": 8}

    def edits(self, shape: Shape, rng: Rng) -> Sequence[Move]:
        cut = cut_within(shape, self.top, self.left, self.height, self.width)
        return [cut, Scale(*pair(self.size), self.interpolation)]


@op
class CenterCrop(Geometric):
    """Cut `size` out of the centre. A smaller image is padded with black.

    >>> CenterCrop(1)(np.arange(9).reshape(3, 3)).tolist()
    [[4]]
    """

    size: Size

    example: ClassVar[dict[str, Any]] = {"size": 8}

    def edits(self, shape: Shape, rng: Rng) -> Sequence[Move]:
        height, width = pair(self.size)
        halve = round if shape.pil else math.floor
        return [Cut(halve((shape.height - height) / 2), halve((shape.width - width) / 2), height, width)]


@op
class RandomResizedCrop(_Resizing):
    """Cut out a random share `scale` of the area with a random aspect `ratio`, and resize it to `size`.

    After `max_attempts` crops that do not fit, it takes the largest central crop with an allowed ratio.

    >>> RandomResizedCrop(4)(np.zeros((8, 16, 3), np.uint8)).shape
    (4, 4, 3)
    """

    size: Size
    scale: Annotated[Sequence[Annotated[float, at_least(0)]], length(2), ASCENDING] = (0.08, 1.0)
    ratio: Annotated[Sequence[Annotated[float, above(0)]], length(2), ASCENDING] = (3 / 4, 4 / 3)
    interpolation: Inter = Inter.BILINEAR
    max_attempts: Positive = 10
    antialias: bool = field(default=False, kw_only=True)

    random: ClassVar[bool] = True
    example: ClassVar[dict[str, Any]] = {"size": 8}

    def validate(self) -> None:
        if self.scale[1] <= 0:
            raise ValueError(f"{self.name}: scale must reach above 0, got {self.scale}.")
        Resize(self.size, self.interpolation, antialias=self.antialias)
        self._log_ratio = math.log(self.ratio[0]), math.log(self.ratio[1])

    def _cut(self, full_height: int, full_width: int, rng: Rng) -> Cut:
        for _ in range(self.max_attempts):
            area = full_height * full_width * rng.uniform(*self.scale)
            ratio = math.exp(rng.uniform(*self._log_ratio))
            height, width = round(math.sqrt(area / ratio)), round(math.sqrt(area * ratio))
            if 0 < height <= full_height and 0 < width <= full_width:
                return Cut(rng.integer(0, full_height - height), rng.integer(0, full_width - width), height, width)
        height = max(1, min(full_height, round(full_width / self.ratio[0])))
        width = max(1, min(full_width, round(full_height * self.ratio[1])))
        return Cut((full_height - height) // 2, (full_width - width) // 2, height, width)

    def edits(self, shape: Shape, rng: Rng) -> Sequence[Move]:
        return [self._cut(shape.height, shape.width, rng), Scale(*pair(self.size), self.interpolation, self.antialias)]


@op
class RandomCropDecodeResize(RandomResizedCrop):
    """`Decode` and `RandomResizedCrop` in one. The two written apart give the same pixels, as fast.

    >>> RandomCropDecodeResize(4)(b"P5 2 1 255 \\x00\\x80").shape
    (4, 4, 3)
    """

    only_edits: ClassVar[bool] = False
    sample: ClassVar[str] = "encoded"

    def validate(self) -> None:
        super().validate()
        self._decode = Decode()
        self._crop = RandomResizedCrop(
            self.size, self.scale, self.ratio, self.interpolation, self.max_attempts, antialias=self.antialias
        )

    def flattened(self) -> Sequence[Transform]:
        return self._decode, self._crop

    def accept(self, value: Any) -> Any:
        return self._decode.accept(value)

    def apply(self, value: Any, rng: Rng) -> Any:
        return Fused(self._decode, [Step(self._crop, rng.op)]).apply(value, rng)


@op
class HorizontalFlip(Geometric):
    """Mirror left to right.

    >>> HorizontalFlip()(np.array([[1, 2]])).tolist()
    [[2, 1]]
    """

    def edits(self, shape: Shape, rng: Rng) -> Sequence[Move]:
        return [Mirror()]


@op
class RandomHorizontalFlip(HorizontalFlip):
    """Mirror left to right with probability `prob`.

    >>> RandomHorizontalFlip(1.0)(np.array([[1, 2]])).tolist()
    [[2, 1]]
    """

    prob: Probability = 0.5

    random: ClassVar[bool] = True

    def edits(self, shape: Shape, rng: Rng) -> Sequence[Move]:
        return super().edits(shape, rng) if rng.random() < self.prob else []


@op
class VerticalFlip(Geometric):
    """Mirror top to bottom.

    >>> VerticalFlip()(np.array([[1], [2]])).tolist()
    [[2], [1]]
    """

    def edits(self, shape: Shape, rng: Rng) -> Sequence[Move]:
        return [Mirror(vertical=True)]


@op
class RandomVerticalFlip(VerticalFlip):
    """Mirror top to bottom with probability `prob`.

    >>> RandomVerticalFlip(1.0)(np.array([[1], [2]])).tolist()
    [[2], [1]]
    """

    prob: Probability = 0.5

    random: ClassVar[bool] = True

    def edits(self, shape: Shape, rng: Rng) -> Sequence[Move]:
        return super().edits(shape, rng) if rng.random() < self.prob else []
