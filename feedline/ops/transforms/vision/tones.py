"""Transforms that map each channel's levels through a table."""

from collections.abc import Callable, Sequence
from typing import Annotated, Any, ClassVar

import numpy as np

from feedline.blocks import values
from feedline.blocks.keys import Rng
from feedline.common.checks import ASCENDING, Probability, Rule, between, length
from feedline.native import _augment
from feedline.ops.transform import is_pil, op
from feedline.ops.transforms.vision.image import Factor, Level, Retouch, as_array, as_pixels, like, pair, saturated

_LEVELS = np.arange(256)

Threshold = Annotated[float, between(0, 255)]
Bits = Annotated[int, between(1, 8)]


def as_bytes(image: Any, *channels: int) -> np.ndarray:
    pixels = as_pixels(image, *channels)
    if pixels.dtype != np.uint8:
        raise ValueError(
            f"expected a uint8 image, got {values.describe(as_array(image))}. Move it before Normalize or ToTensor."
        )
    return pixels


def _looked_up(image: Any, pixels: np.ndarray, tables: np.ndarray) -> Any:
    full = np.empty((pixels.shape[2], 256), np.uint8)
    full[:] = tables
    _augment.look_up(pixels, full, out := np.empty_like(pixels))
    return like(image, out)


def _by_histogram(image: Any, table: Callable[[np.ndarray], np.ndarray]) -> Any:
    pixels = as_bytes(image, 1, 3)
    _augment.histogram(pixels, counts := np.empty((pixels.shape[2], 256), np.int64))
    return _looked_up(image, pixels, np.clip([table(channel) for channel in counts], 0, 255))


def invert(image: Any) -> Any:
    pixels = as_pixels(image, 1, 3)
    return like(image, np.subtract(255, pixels, dtype=pixels.dtype))


def posterize(image: Any, bits: int) -> Any:
    return like(image, as_bytes(image) & (0xFF00 >> bits & 0xFF))


def solarize(image: Any, low: float, high: float = 255) -> Any:
    pixels = as_pixels(image, 1, 3)
    levels = _LEVELS if pixels.dtype == np.uint8 else pixels
    result = np.where((levels >= low) & (levels <= high), 255 - levels, levels)
    return _looked_up(image, pixels, result) if pixels.dtype == np.uint8 else like(image, result)


def auto_contrast(image: Any, cutoff: float = 0, ignore: Sequence[int] = ()) -> Any:
    def stretched(counts: np.ndarray) -> np.ndarray:
        counts[list(ignore)] = 0
        total = counts.sum()
        cut = int(total * cutoff // 100)
        low, high = counts.cumsum().searchsorted([cut + 1, total - cut])
        return _LEVELS * (255 / (high - low)) - low * (255 / (high - low)) if low < high else _LEVELS

    return _by_histogram(image, stretched)


def equalize(image: Any) -> Any:
    def flattened(counts: np.ndarray) -> np.ndarray:
        below, used = counts.cumsum(), counts[counts > 0]
        if is_pil(image):
            step = (below[-1] - used[-1]) // 255
            return (below - counts + step // 2) // step if step else _LEVELS
        if len(used) == 1:
            return _LEVELS
        return np.rint((below - used[0]).astype(np.float32) * (np.float32(255) / np.float32(below[-1] - used[0])))

    return _by_histogram(image, flattened)


@op
class Invert(Retouch):
    """`255 - image`.

    >>> Invert()(np.array([[0, 200]], np.uint8)).tolist()
    [[255, 55]]
    """

    def apply(self, image: Any, rng: Rng) -> Any:
        return invert(image)


@op
class RandomInvert(Invert):
    """`Invert` with probability `prob`.

    >>> RandomInvert(1.0)(np.array([[0, 200]], np.uint8)).tolist()
    [[255, 55]]
    """

    prob: Probability = 0.5

    random: ClassVar[bool] = True

    def apply(self, image: Any, rng: Rng) -> Any:
        return invert(image) if rng.random() < self.prob else image


@op
class Posterize(Retouch):
    """Keep the highest `bits` bits of a uint8 image.

    >>> Posterize(2)(np.array([[63, 200]], np.uint8)).tolist()
    [[0, 192]]
    """

    bits: Annotated[int, between(0, 8)]

    example: ClassVar[dict[str, Any]] = {"bits": 3}

    def apply(self, image: Any, rng: Rng) -> Any:
        return posterize(image, self.bits)


@op
class RandomPosterize(Retouch):
    """`Posterize` to a number of bits drawn from the range `bits`, both ends included.

    >>> RandomPosterize((2, 2))(np.array([[63, 200]], np.uint8)).tolist()
    [[0, 192]]
    """

    bits: Bits | Annotated[Sequence[Bits], length(2), ASCENDING] = (8, 8)

    random: ClassVar[bool] = True
    example: ClassVar[dict[str, Any]] = {"bits": (1, 8)}

    def apply(self, image: Any, rng: Rng) -> Any:
        return posterize(image, rng.integer(*pair(self.bits)))


@op
class Solarize(Retouch):
    """Invert the values in the range `threshold`. One number, or the same one twice, means from there up to 255.

    >>> Solarize(100)(np.array([[99, 100, 200]], np.uint8)).tolist()
    [[99, 155, 55]]
    """

    threshold: Threshold | Annotated[Sequence[Threshold], length(2), ASCENDING]

    example: ClassVar[dict[str, Any]] = {"threshold": (60, 120)}

    def _range(self, low: Any, high: Any, rng: Rng) -> Sequence[float]:
        return low, high

    def apply(self, image: Any, rng: Rng) -> Any:
        low, high = self.threshold if isinstance(self.threshold, Sequence) else (self.threshold, 255)
        return solarize(image, low) if low == high else solarize(image, *self._range(low, high, rng))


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


@op
class AutoContrast(Retouch):
    """Stretch each channel of a uint8 image to run from 0 to 255.

    The darkest and the lightest `cutoff` percent of the pixels do not count, nor do the values in `ignore`.

    >>> AutoContrast()(np.array([[10, 20, 61]], np.uint8)).tolist()
    [[0, 50, 255]]
    """

    cutoff: Annotated[float, Rule(lambda x: 0 <= x < 50, "be at least 0 and below 50")] = 0.0
    ignore: Level | Sequence[Level] | None = None

    def apply(self, image: Any, rng: Rng) -> Any:
        return auto_contrast(image, self.cutoff, [self.ignore] if isinstance(self.ignore, int) else self.ignore or ())


@op
class RandomAutoContrast(AutoContrast):
    """`AutoContrast` with probability `prob`.

    >>> RandomAutoContrast(prob=1.0)(np.array([[10, 20, 61]], np.uint8)).tolist()
    [[0, 50, 255]]
    """

    prob: Probability = 0.5

    random: ClassVar[bool] = True

    def apply(self, image: Any, rng: Rng) -> Any:
        return super().apply(image, rng) if rng.random() < self.prob else image


@op
class Equalize(Retouch):
    """Flatten the histogram of each channel of a uint8 image.

    >>> Equalize()(np.array([[10, 11, 12, 90]], np.uint8)).tolist()
    [[0, 85, 170, 255]]
    """

    def apply(self, image: Any, rng: Rng) -> Any:
        return equalize(image)


@op
class RandomEqualize(Equalize):
    """`Equalize` with probability `prob`.

    >>> RandomEqualize(1.0)(np.array([[10, 11, 12, 90]], np.uint8)).tolist()
    [[0, 85, 170, 255]]
    """

    prob: Probability = 0.5

    random: ClassVar[bool] = True

    def apply(self, image: Any, rng: Rng) -> Any:
        return equalize(image) if rng.random() < self.prob else image


@op
class AdjustGamma(Retouch):
    """`gain * image ** gamma`, where white is 1: that is 255 in a uint8 image, and 1.0 in a float one.

    >>> AdjustGamma(2)(np.array([[0, 128, 255]], np.uint8)).tolist()
    [[0, 64, 255]]
    """

    gamma: Factor
    gain: Annotated[float, between(-(2**24), 2**24)] = 1

    example: ClassVar[dict[str, Any]] = {"gamma": 0.7}

    def apply(self, image: Any, rng: Rng) -> Any:
        array = as_pixels(image, 1, 3) if is_pil(image) else as_array(image, stacked=True)
        white = np.iinfo(array.dtype).max if array.dtype.kind in "iu" else 1
        curve = self.gain * np.maximum((_LEVELS if white == 255 else array) / white, 0) ** self.gamma
        if white != 255:
            result = saturated(curve * white, array.dtype)
        else:
            flat = np.ascontiguousarray(array).reshape(len(array), -1, 1)
            result = _looked_up(flat, flat, np.clip(curve * 255.999, 0, 255)).reshape(array.shape)
        return like(image, result) if is_pil(image) else result
