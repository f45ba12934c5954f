"""Brightness, contrast, saturation and hue."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Annotated, Any, ClassVar

import numpy as np

from feedline.blocks.keys import Rng
from feedline.common.checks import ASCENDING, between, length
from feedline.native import _image
from feedline.ops.transform import is_pil, op
from feedline.ops.transforms.vision.convert import from_hsv, grey, to_hsv
from feedline.ops.transforms.vision.edit import Code, Edit, Editor, Kind, Shape
from feedline.ops.transforms.vision.image import Factor, Factors, as_pixels, like, saturated

Turn = Annotated[float, between(-0.5, 0.5)]
Jitter = Factor | Annotated[Sequence[Factor], length(2), ASCENDING]

# The principal components of ImageNet's colours, as columns, each times its eigenvalue on a scale of 255.
_COMPONENTS = np.array([[-0.5675, 0.7192, 0.4009], [-0.5808, -0.0045, -0.8140], [-0.5836, -0.6948, 0.4203]])
_COMPONENTS *= [55.46, 4.794, 1.148]


def combined(a: np.ndarray, weight_a: float, b: np.ndarray, weight_b: float, offset: float = 0, out: Any = None) -> Any:
    """`a * weight_a + b * weight_b + offset` for contiguous arrays of one shape and dtype, in that dtype."""
    out = np.empty_like(a) if out is None else out
    if a.dtype in (np.uint8, np.float32):
        _image.combine(a, weight_a, b, weight_b, offset, out)
    else:
        out[...] = saturated(a * np.float64(weight_a) + b * np.float64(weight_b) + offset, a.dtype)
    return out


@dataclass(slots=True)
class Enhance(Edit):
    """Moves an image away from a duller one by `factor`, as the class `pillows` of `PIL.ImageEnhance` does."""

    factor: float

    kind: ClassVar[int]
    pillows: ClassVar[str]

    def code(self, shape: Shape) -> Code | None:
        return None if shape.pil or shape.channels not in (1, 3) else (self.kind, self.factor)

    def on_array(self, image: np.ndarray) -> np.ndarray:
        """For any dtype. Returns three axes."""
        raise NotImplementedError

    def general(self, image: Any) -> Any:
        if not is_pil(image):
            return like(image, self.on_array(image))
        from PIL import ImageEnhance

        return getattr(ImageEnhance, self.pillows)(image).enhance(self.factor)


class Brightness(Enhance):
    kind, pillows = Kind.BRIGHTNESS, "Brightness"

    def on_array(self, image: np.ndarray) -> np.ndarray:
        pixels = as_pixels(image, 1, 3)
        return combined(pixels, self.factor, pixels, 0)


class Contrast(Enhance):
    kind, pillows = Kind.CONTRAST, "Contrast"

    def on_array(self, image: np.ndarray) -> np.ndarray:
        pixels = as_pixels(image, 1, 3)
        return combined(pixels, self.factor, pixels, 0, (1 - self.factor) * grey(pixels).mean(dtype=np.float64))


class Saturation(Enhance):
    kind, pillows = Kind.SATURATION, "Color"

    def on_array(self, image: np.ndarray) -> np.ndarray:
        pixels = as_pixels(image, 1, 3)
        return combined(pixels, self.factor, grey(pixels).repeat(pixels.shape[2], 2), 1 - self.factor)


@dataclass(slots=True)
class Hue(Edit):
    turn: float

    def code(self, shape: Shape) -> Code | None:
        return None if shape.pil or shape.channels != 3 else (Kind.HUE, self.turn)

    def general(self, image: Any) -> Any:
        pixels = as_pixels(image, 1, 3)
        if pixels.shape[2] == 1:
            return image
        if is_pil(image):
            turned = [(level + int(self.turn * 255)) % 256 for level in range(256)]
            return image.convert("HSV").point(turned + 2 * [*range(256)]).convert("RGB")
        return saturated(from_hsv(to_hsv(pixels) + np.array([self.turn, 0, 0])), pixels.dtype)


@dataclass(slots=True)
class Tint(Edit):
    colour: np.ndarray  # float32, to add to each pixel

    def code(self, shape: Shape) -> Code | None:
        tables = saturated(np.arange(256, dtype=np.uint8) + self.colour[:, None], np.dtype(np.uint8))
        return (Kind.TABLE, tables.tobytes()) if shape.channels == 3 else None

    def general(self, image: Any) -> Any:
        if is_pil(image):
            return self.through_array(image.convert("RGB"))
        pixels = as_pixels(image, 3)
        rows = pixels.reshape(len(pixels), -1) + np.tile(self.colour, pixels.shape[1])
        return saturated(rows, pixels.dtype).reshape(pixels.shape)


class Enhancer(Editor):
    uses_pillow: ClassVar[bool] = True


@op
class AdjustBrightness(Enhancer):
    """Multiply by `brightness_factor`.

    >>> AdjustBrightness(2)(np.array([[10, 200]], np.uint8)).tolist()
    [[20, 255]]
    """

    brightness_factor: Factor

    example: ClassVar[dict[str, Any]] = {"brightness_factor": 1.3}

    def edits(self, shape: Shape, rng: Rng) -> Sequence[Edit]:
        return [Brightness(self.brightness_factor)]


@op
class AdjustContrast(Enhancer):
    """Multiply each value's distance from the image's mean grey by `contrast_factor`.

    >>> AdjustContrast(2)(np.array([[90, 110]], np.uint8)).tolist()
    [[80, 120]]
    """

    contrast_factor: Factor

    example: ClassVar[dict[str, Any]] = {"contrast_factor": 1.3}

    def edits(self, shape: Shape, rng: Rng) -> Sequence[Edit]:
        return [Contrast(self.contrast_factor)]


@op
class AdjustSaturation(Enhancer):
    """Multiply each value's distance from its pixel's grey by `saturation_factor`. 0 gives a grey image.

    >>> AdjustSaturation(0)(np.array([[[255, 0, 0]]], np.uint8)).tolist()
    [[[76, 76, 76]]]
    """

    saturation_factor: Factor

    example: ClassVar[dict[str, Any]] = {"saturation_factor": 1.3}

    def edits(self, shape: Shape, rng: Rng) -> Sequence[Edit]:
        return [Saturation(self.saturation_factor)]


@op
class AdjustHue(Enhancer):
    """Move the hues round the colour wheel by `hue_factor` of a full turn.

    >>> AdjustHue(1 / 3)(np.array([[[255, 0, 0]]], np.uint8)).tolist()
    [[[0, 255, 0]]]
    """

    hue_factor: Turn

    example: ClassVar[dict[str, Any]] = {"hue_factor": 0.2}

    def edits(self, shape: Shape, rng: Rng) -> Sequence[Edit]:
        return [Hue(self.hue_factor)]


@op
class RandomColor(Enhancer):
    """`AdjustSaturation` by a factor drawn from the range `degrees`.

    >>> RandomColor((0, 0))(np.array([[[255, 0, 0]]], np.uint8)).tolist()
    [[[76, 76, 76]]]
    """

    degrees: Factors = (0.1, 1.9)

    random: ClassVar[bool] = True

    def edits(self, shape: Shape, rng: Rng) -> Sequence[Edit]:
        return [Saturation(rng.uniform(*self.degrees))]


@op
class RandomColorAdjust(Enhancer):
    """Adjust brightness, contrast, saturation and hue by random amounts, in a random order.

    Each argument is a range (smallest, largest), or how far the amount may stray from leaving the image as it is.

    >>> RandomColorAdjust(brightness=(2, 2))(np.array([[[10, 20, 200]]], np.uint8)).tolist()
    [[[20, 40, 255]]]
    """

    brightness: Jitter = (1, 1)
    contrast: Jitter = (1, 1)
    saturation: Jitter = (1, 1)
    hue: Annotated[float, between(0, 0.5)] | Annotated[Sequence[Turn], length(2), ASCENDING] = (0, 0)

    random: ClassVar[bool] = True
    cost: ClassVar[float] = 3e-4
    example: ClassVar[dict[str, Any]] = {"brightness": 0.4, "contrast": 0.4, "saturation": 0.4, "hue": 0.1}

    def validate(self) -> None:
        self._changes: list[tuple[Callable[[float], Edit], Sequence[float]]] = []
        for change in (Brightness, Contrast, Saturation, Hue):
            span, (neutral, least) = getattr(self, change.__name__.lower()), (0, -0.5) if change is Hue else (1, 0)
            span = span if isinstance(span, Sequence) else (max(least, neutral - span), neutral + span)
            if tuple(span) != (neutral, neutral):
                self._changes.append((change, span))

    def edits(self, shape: Shape, rng: Rng) -> Sequence[Edit]:
        return [change(rng.uniform(*span)) for change, span in sorted(self._changes, key=lambda _: rng.random())]


@op
class RandomLighting(Editor):
    """Add one random colour to all pixels, along the principal components of ImageNet's colours, as AlexNet did.

    `alpha` is the standard deviation of each component's weight. White is taken to be 255.

    >>> RandomLighting(0.1)(np.full((2, 2, 3), 100, np.uint8)).shape
    (2, 2, 3)
    """

    alpha: Factor = 0.05

    random: ClassVar[bool] = True

    def edits(self, shape: Shape, rng: Rng) -> Sequence[Edit]:
        return [Tint((_COMPONENTS * rng.numpy().normal(0, self.alpha, 3)).sum(axis=1).astype(np.float32))]
