"""Painting over rectangles."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Any, ClassVar, Literal

import numpy as np

from feedline.blocks.keys import Rng
from feedline.common.checks import ASCENDING, Positive, Probability, above, between, length
from feedline.ops.tail import TorchDevice
from feedline.ops.transform import is_pil, op
from feedline.ops.transforms.vision.edit import BYTE, Code, Edit, Editor, Kind, Shape, shape_of, three
from feedline.ops.transforms.vision.image import Factor, Offset, as_array, as_pixels, colour_of, like

Value = Annotated[float, between(0, 255)]
Paint = Value | Annotated[Sequence[Value], length(3)]


@dataclass(slots=True)
class Patch(Edit):
    """A rectangle to paint, with a colour or else with standard normal noise from `seed`. It may stick out."""

    top: int
    left: int
    height: int
    width: int
    value: Any = 0
    seed: int | None = None

    def code(self, shape: Shape) -> Code | None:
        return Kind.PAINT, self.top, self.left, self.height, self.width, *three(self.value, shape)

    def _region(self, canvas: Any) -> Any:
        return canvas[..., max(0, self.top) : self.top + self.height, max(0, self.left) : self.left + self.width, :]

    def _paint(self, shape: tuple[int, ...]) -> np.ndarray:
        if self.seed is None:
            return np.array(colour_of(self.value, shape[-1]))
        return np.random.Generator(np.random.PCG64(self.seed)).standard_normal(shape)

    def paint(self, canvas: np.ndarray) -> None:
        """Edit an array of (..., height, width, channels). All frames get the same noise."""
        region = self._region(canvas)
        region[...] = self._paint(region.shape[-3:]).astype(canvas.dtype)

    def paint_on_torch(self, canvas: Any, dtype: np.dtype, device: TorchDevice) -> None:
        region = self._region(canvas)
        paint = self._paint(tuple(region.shape[-3:])).astype(dtype)
        region.copy_(device.send(paint) if self.seed is not None else device.constant((dtype, paint.tobytes()), paint))

    def general(self, image: Any) -> Any:
        self.paint(np.atleast_3d(out := image.copy()))
        return out


class _Lent(np.ndarray):
    """The argument of a direct call with `inplace=True`. A pipeline's own values are never edited."""


class Eraser(Editor):
    """A transform that paints patches. It takes (height, width, channels) if `is_hwc`, and otherwise channels first."""

    is_hwc = True
    offloads: ClassVar[bool] = False  # but as a part of an ending

    def accept(self, value: Any) -> Any:
        value = super().accept(value)
        if not getattr(self, "inplace", False):
            return value
        if is_pil(value) or not value.flags.writeable:
            raise TypeError(f"{self.name}: inplace=True needs a writable array.")
        return value.view(_Lent)

    @property
    def only_edits(self) -> bool:  # type: ignore[override]
        return self.is_hwc

    def patches(self, shape: Shape, dtype: np.dtype, rng: Rng) -> list[Patch]:
        raise NotImplementedError

    def edits(self, shape: Shape, rng: Rng) -> Sequence[Edit]:
        return self.patches(shape, np.dtype(np.uint8), rng)

    def apply(self, image: Any, rng: Rng) -> Any:
        if self.is_hwc and type(image) is np.ndarray and image.dtype == BYTE and image.ndim == 3:
            return Editor.apply(self, image, rng)

        def canvas(array: np.ndarray) -> np.ndarray:
            return (
                np.atleast_3d(array) if self.is_hwc or array.ndim == 2 or is_pil(image) else np.moveaxis(array, -3, -1)
            )

        out = as_array(image, stacked=True).view(np.ndarray)
        if not (patches := self.patches(shape_of(canvas(out)), out.dtype, rng)):
            return image if is_pil(image) else out
        out = out if isinstance(image, _Lent) else out.copy()
        for patch in patches:
            patch.paint(canvas(out))
        if not is_pil(image):
            return out
        as_pixels(image)  # refuses a mode that an array cannot carry
        return like(image, np.atleast_3d(out))


@op
class Erase(Eraser):
    """Paint a rectangle of a (height, width, channels) image with `value`: one number, or R, G and B.

    `inplace` edits the array of a direct call. In a pipeline it makes no difference.

    >>> Erase(0, 1, 1, 2, value=9)(np.array([[1, 2, 3, 4]])).tolist()
    [[1, 9, 9, 4]]
    """

    top: Offset
    left: Offset
    height: Positive
    width: Positive
    value: Paint = 0.0
    inplace: bool = False

    example: ClassVar[dict[str, Any]] = {"top": 1, "left": 2, "height": 5, "width": 6, "inplace": True}

    def patches(self, shape: Shape, dtype: np.dtype, rng: Rng) -> list[Patch]:
        if self.top >= shape.height or self.left >= shape.width:
            raise ValueError(f"the corner {(self.top, self.left)} lies outside the image of {shape[:2]}.")
        height, width = min(self.height, shape.height), min(self.width, shape.width)
        return [Patch(self.top, self.left, height, width, colour_of(self.value, shape.channels))]


@op
class RandomErasing(Eraser):
    """With probability `prob`, `Erase` a random rectangle of a (channels, height, width) array, as `ToTensor` gives.

    It covers a share `scale` of the area, and its height over its width lies in `ratio`. `value="random"` paints
    standard normal noise. After `max_attempts` rectangles that do not fit, the image stays as it is.

    >>> int(RandomErasing(1.0, scale=(0.25, 0.25), ratio=(1, 1))(np.ones((1, 4, 4))).sum())
    12
    """

    prob: Probability = 0.5
    scale: Annotated[Sequence[Factor], length(2), ASCENDING] = (0.02, 0.33)
    ratio: Annotated[Sequence[Annotated[Factor, above(0)]], length(2), ASCENDING] = (0.3, 3.3)
    value: Paint | Literal["random"] = 0
    inplace: bool = False
    max_attempts: Positive = 10

    random: ClassVar[bool] = True
    is_hwc = False
    sample: ClassVar[str] = "chw"
    example: ClassVar[dict[str, Any]] = {"value": "random"}

    def patches(self, shape: Shape, dtype: np.dtype, rng: Rng) -> list[Patch]:
        if rng.random() >= self.prob:
            return []
        full_height, full_width, _, channels = shape
        if channels > 4 >= full_width:
            found = channels, full_height, full_width
            raise ValueError(f"expected the shape (channels, height, width), got {found}. Put HWC2CHW first.")
        if self.value == "random" and dtype.kind != "f":
            raise ValueError(f'value="random" needs a float image, got {dtype}. Put ToTensor or Normalize first.')
        for _ in range(self.max_attempts):
            area, ratio = full_height * full_width * rng.uniform(*self.scale), self._ratio(rng)
            height, width = round(math.sqrt(area * ratio)), round(math.sqrt(area / ratio))
            if height < full_height and width < full_width:
                box = rng.integer(0, full_height - height), rng.integer(0, full_width - width), height, width
                noise = self.value == "random"
                return [Patch(*box, seed=rng.bits()) if noise else Patch(*box, colour_of(self.value, channels))]
        return []

    def _ratio(self, rng: Rng) -> float:
        return rng.uniform(*self.ratio)


@op
class CutOut(Eraser):
    """Black out `num_patches` squares of side `length` around random pixels. They may stick out of the image.

    >>> int(CutOut(1)(np.ones((4, 4, 1))).sum())
    15
    """

    length: Positive
    num_patches: Positive = 1
    is_hwc: bool = True

    random: ClassVar[bool] = True
    example: ClassVar[dict[str, Any]] = {"length": 6, "num_patches": 2}

    def patches(self, shape: Shape, dtype: np.dtype, rng: Rng) -> list[Patch]:
        if self.length > min(shape[:2]):
            raise ValueError(f"a square of {self.length} is larger than the image of {shape[:2]}. Check is_hwc.")
        corners = [[rng.integer(0, side - 1) - self.length // 2 for side in shape[:2]] for _ in range(self.num_patches)]
        return [Patch(top, left, self.length, self.length) for top, left in corners]
