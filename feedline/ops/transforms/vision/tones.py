"""Transforms that map each channel's levels through a table."""

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Any, ClassVar

import numpy as np

from feedline.blocks import values
from feedline.blocks.keys import Rng
from feedline.common.checks import ASCENDING, Probability, Rule, between, length
from feedline.ops.transform import is_pil, op
from feedline.ops.transforms.vision.edit import MOST_CHANNELS, Code, Edit, Editor, Kind, Shape
from feedline.ops.transforms.vision.image import Factor, Level, as_array, as_pixels, like, pair, saturated

Threshold = Annotated[float, between(0, 255)]
Bits = Annotated[int, between(1, 8)]


def as_bytes(image: Any, *channels: int) -> np.ndarray:
    pixels = as_pixels(image, *channels)
    if pixels.dtype != np.uint8:
        raise ValueError(
            f"expected a uint8 image, got {values.describe(as_array(image))}. Move it before Normalize or ToTensor."
        )
    return pixels


class _OfBytes(Edit):
    """An edit of uint8 images alone."""

    __slots__ = ()
    channels: ClassVar[tuple[int, ...]] = (1, 3)

    def general(self, image: Any) -> Any:
        pixels = as_bytes(image, *self.channels)
        parts = [pixels[:, :, start : start + MOST_CHANNELS] for start in range(0, pixels.shape[2], MOST_CHANNELS)]
        return like(image, np.dstack([self(part) for part in parts]))


@dataclass(slots=True)
class Posterized(_OfBytes):
    bits: int

    channels = ()

    def code(self, shape: Shape) -> Code | None:
        return Kind.POSTERIZE, self.bits


@dataclass(slots=True)
class Stretched(_OfBytes):
    cutoff: float = 0
    ignore: Sequence[int] = ()

    def code(self, shape: Shape) -> Code | None:
        return (Kind.AUTO_CONTRAST, self.cutoff, bytes(self.ignore)) if shape.channels in self.channels else None


@dataclass(slots=True)
class Equalized(_OfBytes):
    as_pillow: bool

    def code(self, shape: Shape) -> Code | None:
        return (Kind.EQUALIZE, self.as_pillow) if shape.channels in self.channels else None


@dataclass(slots=True)
class Inverted(Edit):
    """The values from `low` to `high`, or all."""

    low: float = -math.inf
    high: float = math.inf

    def code(self, shape: Shape) -> Code | None:
        low, high = math.ceil(max(self.low, 0)), math.floor(min(self.high, 255))
        return (Kind.SOLARIZE, low, high) if shape.channels in (1, 3) else None

    def general(self, image: Any) -> Any:
        if is_pil(image):
            return self.through_array(image, 1, 3)
        pixels = as_pixels(image, 1, 3)
        if self.high == math.inf:
            return like(image, np.subtract(255, pixels, dtype=pixels.dtype))
        return like(image, np.where((pixels >= self.low) & (pixels <= self.high), 255 - pixels, pixels))


@dataclass
class Gamma(Edit):
    gamma: float
    gain: float

    def _curve(self, shares: np.ndarray) -> np.ndarray:
        return self.gain * np.maximum(shares, 0) ** self.gamma

    @functools.cached_property
    def table(self) -> np.ndarray:
        return np.clip(self._curve(np.arange(256) / 255) * 255.999, 0, 255).astype(np.uint8)

    def code(self, shape: Shape) -> Code | None:
        return Kind.TABLE, self.table.tobytes()

    def general(self, image: Any) -> Any:
        if is_pil(image):
            return self.through_array(image, 1, 3)
        if image.dtype == np.uint8:
            return self.table[image]
        white = np.iinfo(image.dtype).max if image.dtype.kind in "iu" else 1
        return saturated(self._curve(image / white) * white, image.dtype)


@op
class Invert(Editor):
    """`255 - image`.

    >>> Invert()(np.array([[0, 200]], np.uint8)).tolist()
    [[255, 55]]
    """

    def edits(self, shape: Shape, rng: Rng) -> Sequence[Edit]:
        return [Inverted()]


@op
class RandomInvert(Invert):
    """`Invert` with probability `prob`.

    >>> RandomInvert(1.0)(np.array([[0, 200]], np.uint8)).tolist()
    [[255, 55]]
    """

    prob: Probability = 0.5

    random: ClassVar[bool] = True

    def edits(self, shape: Shape, rng: Rng) -> Sequence[Edit]:
        return [Inverted()] if rng.random() < self.prob else []


@op
class Posterize(Editor):
    """Keep the highest `bits` bits of a uint8 image.

    >>> Posterize(2)(np.array([[63, 200]], np.uint8)).tolist()
    [[0, 192]]
    """

    bits: Annotated[int, between(0, 8)]

    example: ClassVar[dict[str, Any]] = {"bits": 3}

    def edits(self, shape: Shape, rng: Rng) -> Sequence[Edit]:
        return [Posterized(self.bits)]


@op
class RandomPosterize(Editor):
    """`Posterize` to a number of bits drawn from the range `bits`, both ends included.

    >>> RandomPosterize((2, 2))(np.array([[63, 200]], np.uint8)).tolist()
    [[0, 192]]
    """

    bits: Bits | Annotated[Sequence[Bits], length(2), ASCENDING] = (8, 8)

    random: ClassVar[bool] = True
    example: ClassVar[dict[str, Any]] = {"bits": (1, 8)}

    def edits(self, shape: Shape, rng: Rng) -> Sequence[Edit]:
        return [Posterized(rng.integer(*pair(self.bits)))]


@op
class Solarize(Editor):
    """Invert the values in the range `threshold`. One number, or the same one twice, means from there up to 255.

    >>> Solarize(100)(np.array([[99, 100, 200]], np.uint8)).tolist()
    [[99, 155, 55]]
    """

    threshold: Threshold | Annotated[Sequence[Threshold], length(2), ASCENDING]

    example: ClassVar[dict[str, Any]] = {"threshold": (60, 120)}

    def _range(self, low: Any, high: Any, rng: Rng) -> Sequence[float]:
        return low, high

    def edits(self, shape: Shape, rng: Rng) -> Sequence[Edit]:
        low, high = self.threshold if isinstance(self.threshold, Sequence) else (self.threshold, 255)
        return [Inverted(low, 255) if low == high else Inverted(*self._range(low, high, rng))]


@op
class RandomSolarize(Solarize):
    """`Solarize` a random part of the range `threshold`.

    >>> RandomSolarize((100, 150))(np.array([[99, 151]], np.uint8)).tolist()
    [[99, 151]]
    """

    threshold: Annotated[Sequence[Level], length(2, error=ValueError), ASCENDING] = (0, 255)

    random: ClassVar[bool] = True

    def _range(self, low: Any, high: Any, rng: Rng) -> Sequence[float]:
        return sorted([rng.integer(low, high), rng.integer(low, high)])


class _ByHistogram(Editor):
    offloads: ClassVar[bool] = False


@op
class AutoContrast(_ByHistogram):
    """Stretch each channel of a uint8 image to run from 0 to 255.

    The darkest and the lightest `cutoff` percent of the pixels do not count, nor do the values in `ignore`.

    >>> AutoContrast()(np.array([[10, 20, 61]], np.uint8)).tolist()
    [[0, 50, 255]]
    """

    cutoff: Annotated[float, Rule(lambda x: 0 <= x < 50, "be at least 0 and below 50")] = 0.0
    ignore: Level | Sequence[Level] | None = None

    def edits(self, shape: Shape, rng: Rng) -> Sequence[Edit]:
        return [Stretched(self.cutoff, [self.ignore] if isinstance(self.ignore, int) else list(self.ignore or ()))]


@op
class RandomAutoContrast(AutoContrast):
    """`AutoContrast` with probability `prob`.

    >>> RandomAutoContrast(prob=1.0)(np.array([[10, 20, 61]], np.uint8)).tolist()
    [[0, 50, 255]]
    """

    prob: Probability = 0.5

    random: ClassVar[bool] = True

    def edits(self, shape: Shape, rng: Rng) -> Sequence[Edit]:
        return super().edits(shape, rng) if rng.random() < self.prob else []


@op
class Equalize(_ByHistogram):
    """Flatten the histogram of each channel of a uint8 image.

    >>> Equalize()(np.array([[10, 11, 12, 90]], np.uint8)).tolist()
    [[0, 85, 170, 255]]
    """

    def edits(self, shape: Shape, rng: Rng) -> Sequence[Edit]:
        return [Equalized(shape.pil)]


@op
class RandomEqualize(Equalize):
    """`Equalize` with probability `prob`.

    >>> RandomEqualize(1.0)(np.array([[10, 11, 12, 90]], np.uint8)).tolist()
    [[0, 85, 170, 255]]
    """

    prob: Probability = 0.5

    random: ClassVar[bool] = True

    def edits(self, shape: Shape, rng: Rng) -> Sequence[Edit]:
        return [Equalized(shape.pil)] if rng.random() < self.prob else []


@op
class AdjustGamma(Editor):
    """`gain * image ** gamma`, where white is 1: that is 255 in a uint8 image, and 1.0 in a float one.

    >>> AdjustGamma(2)(np.array([[0, 128, 255]], np.uint8)).tolist()
    [[0, 64, 255]]
    """

    gamma: Factor
    gain: Annotated[float, between(-(2**24), 2**24)] = 1

    example: ClassVar[dict[str, Any]] = {"gamma": 0.7}

    def validate(self) -> None:
        self._edit = Gamma(self.gamma, self.gain)

    def edits(self, shape: Shape, rng: Rng) -> Sequence[Edit]:
        return [self._edit]
