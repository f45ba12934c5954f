"""Painting over rectangles."""

import math
from collections.abc import Sequence
from typing import Annotated, Any, ClassVar, Literal

import numpy as np

from feedline.blocks.keys import Rng
from feedline.common.checks import ASCENDING, Positive, Probability, above, between, length
from feedline.ops.transform import is_pil, op
from feedline.ops.transforms.vision.image import Factor, Offset, Retouch, as_array, as_pixels, colour_of, like

Value = Annotated[float, between(0, 255)]
Paint = Value | Annotated[Sequence[Value], length(3)]


class _Lent(np.ndarray):
    """The argument of a direct call with `inplace=True`. A pipeline's own values are never edited."""


class _Eraser(Retouch):
    def accept(self, value: Any) -> Any:
        value = super().accept(value)
        if not getattr(self, "inplace", False):
            return value
        if is_pil(value) or not value.flags.writeable:
            raise TypeError(f"{self.name}: inplace=True needs a writable array.")
        return value.view(_Lent)

    @staticmethod
    def _canvas(image: Any, is_hwc: bool) -> tuple[np.ndarray, np.ndarray]:
        """The array to return, and a view of it as (height, width, channels)."""
        out = as_array(image).view(np.ndarray) if isinstance(image, _Lent) else as_array(image).copy()
        return out, np.atleast_3d(out) if is_hwc or out.ndim == 2 or is_pil(image) else out.transpose(1, 2, 0)

    @staticmethod
    def _result(image: Any, out: np.ndarray) -> Any:
        if not is_pil(image):
            return out
        as_pixels(image)  # refuses a mode that an array cannot carry
        return like(image, np.atleast_3d(out))


@op
class Erase(_Eraser):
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

    def apply(self, image: Any, rng: Rng) -> Any:
        out, canvas = self._canvas(image, True)
        region = canvas[self.top : self.top + self.height, self.left : self.left + self.width]
        if not region.size:
            raise ValueError(f"the corner {(self.top, self.left)} lies outside the image of {canvas.shape[:2]}.")
        region[...] = colour_of(self.value, canvas.shape[2])
        return self._result(image, out)


@op
class RandomErasing(_Eraser):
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
    sample: ClassVar[str] = "chw"
    example: ClassVar[dict[str, Any]] = {"value": "random"}

    def apply(self, image: Any, rng: Rng) -> Any:
        if rng.random() >= self.prob:
            return np.asarray(image) if isinstance(image, _Lent) else image
        out, canvas = self._canvas(image, False)
        full_height, full_width, channels = canvas.shape
        if channels > 4 >= full_width:
            raise ValueError(f"expected the shape (channels, height, width), got {out.shape}. Put HWC2CHW first.")
        if self.value == "random" and out.dtype.kind != "f":
            raise ValueError(f'value="random" needs a float image, got {out.dtype}. Put ToTensor or Normalize first.')
        for _ in range(self.max_attempts):
            area, ratio = full_height * full_width * rng.uniform(*self.scale), rng.uniform(*self.ratio)
            height, width = round(math.sqrt(area * ratio)), round(math.sqrt(area / ratio))
            if height < full_height and width < full_width:
                top, left = rng.integer(0, full_height - height), rng.integer(0, full_width - width)
                region = canvas[top : top + height, left : left + width]
                noise = self.value == "random"
                region[...] = rng.numpy().standard_normal(region.shape) if noise else colour_of(self.value, channels)
                break
        return self._result(image, out)


def span_around(centre: int, size: int) -> slice:
    return slice(max(0, centre - size // 2), centre - size // 2 + size)


@op
class CutOut(_Eraser):
    """Black out `num_patches` squares of side `length` around random pixels. They may stick out of the image.

    >>> int(CutOut(1)(np.ones((4, 4, 1))).sum())
    15
    """

    length: Positive
    num_patches: Positive = 1
    is_hwc: bool = True

    random: ClassVar[bool] = True
    example: ClassVar[dict[str, Any]] = {"length": 6, "num_patches": 2}

    def apply(self, image: Any, rng: Rng) -> Any:
        out, canvas = self._canvas(image, self.is_hwc)
        if self.length > min(canvas.shape[:2]):
            raise ValueError(f"a square of {self.length} is larger than the image of {canvas.shape[:2]}. Check is_hwc.")
        for _ in range(self.num_patches):
            canvas[tuple(span_around(rng.integer(0, side - 1), self.length) for side in canvas.shape[:2])] = 0
        return self._result(image, out)
