"""Blurring and sharpening."""

from collections.abc import Sequence
from typing import Annotated, Any, ClassVar

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from feedline.blocks.keys import Rng
from feedline.common.checks import Probability, Rule, between, length
from feedline.native import _augment
from feedline.ops.transform import is_pil, op
from feedline.ops.transforms.vision.borders import Border, positions
from feedline.ops.transforms.vision.colour import enhanced
from feedline.ops.transforms.vision.image import Factor, Factors, Retouch, as_pixels, like, pair, saturated
from feedline.ops.transforms.vision.scaling import Taps, filtered

Odd = Annotated[int, between(1, 4095), Rule(lambda x: x % 2 == 1, "be odd")]


def sharpness(image: Any, factor: float) -> Any:
    if is_pil(image):
        return enhanced("Sharpness", image, factor)
    pixels = as_pixels(image)
    if pixels.dtype == np.uint8:
        _augment.sharpen(pixels, factor, out := np.empty_like(pixels))
        return like(image, out)
    result = pixels.astype(np.result_type(pixels, np.float32))
    rows, inner = result[:-2] + result[1:-1] + result[2:], result[1:-1, 1:-1]
    smooth = (rows[:, :-2] + rows[:, 1:-1] + rows[:, 2:] + 4 * inner) / 13
    inner[...] = smooth + (inner - smooth) * factor
    return like(image, saturated(result, pixels.dtype))


@op
class AdjustSharpness(Retouch):
    """Multiply each value's distance from a smoothed image by `sharpness_factor`. 0 blurs, and 2 sharpens.

    >>> AdjustSharpness(0)(np.pad(np.uint8([[130]]), 1))[1].tolist()
    [0, 50, 0]
    """

    sharpness_factor: Factor

    example: ClassVar[dict[str, Any]] = {"sharpness_factor": 1.7}

    def apply(self, image: Any, rng: Rng) -> Any:
        return sharpness(image, self.sharpness_factor)


@op
class RandomAdjustSharpness(Retouch):
    """`AdjustSharpness(degree)` with probability `prob`.

    >>> RandomAdjustSharpness(0, prob=1.0)(np.pad(np.uint8([[130]]), 1))[1].tolist()
    [0, 50, 0]
    """

    degree: Factor
    prob: Probability = 0.5

    random: ClassVar[bool] = True
    example: ClassVar[dict[str, Any]] = {"degree": 1.7}

    def apply(self, image: Any, rng: Rng) -> Any:
        return sharpness(image, self.degree) if rng.random() < self.prob else image


@op
class RandomSharpness(Retouch):
    """`AdjustSharpness` by a factor drawn from the range `degrees`.

    >>> RandomSharpness((0, 0))(np.pad(np.uint8([[130]]), 1))[1].tolist()
    [0, 50, 0]
    """

    degrees: Factors = (0.1, 1.9)

    random: ClassVar[bool] = True

    def apply(self, image: Any, rng: Rng) -> Any:
        return sharpness(image, rng.uniform(*self.degrees))


def _gaussian(size: int, count: int, sigma: float) -> Taps:
    sigma = sigma or ((count - 1) / 2 - 1) * 0.3 + 0.8
    weights = np.exp(-0.5 * ((np.arange(count) - count // 2) / sigma) ** 2)
    source = sliding_window_view(positions(-(count // 2), size + count - 1, size, Border.REFLECT), count)
    return source, np.broadcast_to(weights / weights.sum(), source.shape)


@op
class GaussianBlur(Retouch):
    """Blur with a Gaussian kernel. `kernel_size` and `sigma` are each one number or (across, down).

    A `sigma` of None or 0 means `0.3 * ((kernel_size - 1) / 2 - 1) + 0.8`. The image is mirrored at its edges.

    >>> GaussianBlur(3)(np.array([[0, 0, 100, 0, 0]], np.uint8)).tolist()
    [[0, 24, 52, 24, 0]]
    """

    kernel_size: Odd | Annotated[Sequence[Odd], length(2)]
    sigma: Factor | Annotated[Sequence[Factor], length(2)] | None = None

    cost: ClassVar[float] = 5e-4
    example: ClassVar[dict[str, Any]] = {"kernel_size": (3, 5)}

    def apply(self, image: Any, rng: Rng) -> Any:
        pixels, (across, down) = as_pixels(image), pair(self.kernel_size)
        sigma = self.sigma if isinstance(self.sigma, Sequence) else [self.sigma or 0] * 2
        rows, columns = _gaussian(pixels.shape[0], down, sigma[1]), _gaussian(pixels.shape[1], across, sigma[0])
        return like(image, filtered(pixels, rows, columns))
