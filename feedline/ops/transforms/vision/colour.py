"""Brightness, contrast, saturation and hue."""

from collections.abc import Callable, Sequence
from typing import Annotated, Any, ClassVar

import numpy as np

from feedline.blocks.keys import Rng
from feedline.common.checks import ASCENDING, between, length
from feedline.native import _augment
from feedline.ops.transform import is_pil, op
from feedline.ops.transforms.vision.convert import from_hsv, grey, to_hsv
from feedline.ops.transforms.vision.image import Factor, Factors, Retouch, as_pixels, like, saturated

Turn = Annotated[float, between(-0.5, 0.5)]
Jitter = Factor | Annotated[Sequence[Factor], length(2), ASCENDING]

# The principal components of ImageNet's colours, as columns, each times its eigenvalue on a scale of 255.
_COMPONENTS = np.array([[-0.5675, 0.7192, 0.4009], [-0.5808, -0.0045, -0.8140], [-0.5836, -0.6948, 0.4203]])
_COMPONENTS *= [55.46, 4.794, 1.148]


def combined(a: np.ndarray, weight_a: float, b: np.ndarray, weight_b: float, offset: float = 0, out: Any = None) -> Any:
    """`a * weight_a + b * weight_b + offset` for contiguous arrays of one shape and dtype, in that dtype."""
    out = np.empty_like(a) if out is None else out
    if a.dtype in (np.uint8, np.float32):
        _augment.combine(a, weight_a, b, weight_b, offset, out)
    else:
        out[...] = saturated(a * np.float64(weight_a) + b * np.float64(weight_b) + offset, a.dtype)
    return out


def enhanced(kind: str, image: Any, factor: float) -> Any:
    from PIL import ImageEnhance

    return getattr(ImageEnhance, kind)(image).enhance(factor)


def brightness(image: Any, factor: float) -> Any:
    if is_pil(image):
        return enhanced("Brightness", image, factor)
    pixels = as_pixels(image, 1, 3)
    return like(image, combined(pixels, factor, pixels, 0))


def contrast(image: Any, factor: float) -> Any:
    if is_pil(image):
        return enhanced("Contrast", image, factor)
    pixels = as_pixels(image, 1, 3)
    return like(image, combined(pixels, factor, pixels, 0, (1 - factor) * grey(pixels)[1]))


def saturation(image: Any, factor: float) -> Any:
    if is_pil(image):
        return enhanced("Color", image, factor)
    pixels = as_pixels(image, 1, 3)
    if pixels.dtype != np.uint8 or pixels.shape[2] == 1:
        return like(image, combined(pixels, factor, grey(pixels)[0].repeat(pixels.shape[2], 2), 1 - factor))
    _augment.saturate(pixels, factor, out := np.empty_like(pixels))
    return out


def hue(image: Any, turn: float) -> Any:
    pixels = as_pixels(image, 1, 3)
    if pixels.shape[2] == 1:
        return image
    if is_pil(image):
        turned = [(level + int(turn * 255)) % 256 for level in range(256)]
        return image.convert("HSV").point(turned + 2 * [*range(256)]).convert("RGB")
    if pixels.dtype != np.uint8:
        return saturated(from_hsv(to_hsv(pixels) + np.array([turn, 0, 0])), pixels.dtype)
    _augment.turn_hue(pixels, turn, out := np.empty_like(pixels))
    return out


@op
class AdjustBrightness(Retouch):
    """Multiply by `brightness_factor`.

    >>> AdjustBrightness(2)(np.array([[10, 200]], np.uint8)).tolist()
    [[20, 255]]
    """

    brightness_factor: Factor

    example: ClassVar[dict[str, Any]] = {"brightness_factor": 1.3}

    def apply(self, image: Any, rng: Rng) -> Any:
        return brightness(image, self.brightness_factor)


@op
class AdjustContrast(Retouch):
    """Multiply each value's distance from the image's mean grey by `contrast_factor`.

    >>> AdjustContrast(2)(np.array([[90, 110]], np.uint8)).tolist()
    [[80, 120]]
    """

    contrast_factor: Factor

    example: ClassVar[dict[str, Any]] = {"contrast_factor": 1.3}

    def apply(self, image: Any, rng: Rng) -> Any:
        return contrast(image, self.contrast_factor)


@op
class AdjustSaturation(Retouch):
    """Multiply each value's distance from its pixel's grey by `saturation_factor`. 0 gives a grey image.

    >>> AdjustSaturation(0)(np.array([[[255, 0, 0]]], np.uint8)).tolist()
    [[[76, 76, 76]]]
    """

    saturation_factor: Factor

    example: ClassVar[dict[str, Any]] = {"saturation_factor": 1.3}

    def apply(self, image: Any, rng: Rng) -> Any:
        return saturation(image, self.saturation_factor)


@op
class AdjustHue(Retouch):
    """Move the hues round the colour wheel by `hue_factor` of a full turn.

    >>> AdjustHue(1 / 3)(np.array([[[255, 0, 0]]], np.uint8)).tolist()
    [[[0, 255, 0]]]
    """

    hue_factor: Turn

    example: ClassVar[dict[str, Any]] = {"hue_factor": 0.2}

    def apply(self, image: Any, rng: Rng) -> Any:
        return hue(image, self.hue_factor)


@op
class RandomColor(Retouch):
    """`AdjustSaturation` by a factor drawn from the range `degrees`.

    >>> RandomColor((0, 0))(np.array([[[255, 0, 0]]], np.uint8)).tolist()
    [[[76, 76, 76]]]
    """

    degrees: Factors = (0.1, 1.9)

    random: ClassVar[bool] = True

    def apply(self, image: Any, rng: Rng) -> Any:
        return saturation(image, rng.uniform(*self.degrees))


@op
class RandomColorAdjust(Retouch):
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
        self._changes: list[tuple[Callable[[Any, float], Any], Sequence[float]]] = []
        for change in (brightness, contrast, saturation, hue):
            span, (neutral, least) = getattr(self, change.__name__), (0, -0.5) if change is hue else (1, 0)
            span = span if isinstance(span, Sequence) else (max(least, neutral - span), neutral + span)
            if tuple(span) != (neutral, neutral):
                self._changes.append((change, span))

    def apply(self, image: Any, rng: Rng) -> Any:
        for change, span in sorted(self._changes, key=lambda _: rng.random()):
            image = change(image, rng.uniform(*span))
        return image


@op
class RandomLighting(Retouch):
    """Add one random colour to all pixels, along the principal components of ImageNet's colours, as AlexNet did.

    `alpha` is the standard deviation of each component's weight. White is taken to be 255.

    >>> RandomLighting(0.1)(np.full((2, 2, 3), 100, np.uint8)).shape
    (2, 2, 3)
    """

    alpha: Factor = 0.05

    random: ClassVar[bool] = True

    def apply(self, image: Any, rng: Rng) -> Any:
        pixels = as_pixels(image.convert("RGB") if is_pil(image) else image, 3)
        colour = (_COMPONENTS * rng.numpy().normal(0, self.alpha, 3)).sum(axis=1).astype(np.float32)
        rows = pixels.reshape(len(pixels), -1) + np.tile(colour, pixels.shape[1])
        return like(image, saturated(rows, pixels.dtype).reshape(pixels.shape))
