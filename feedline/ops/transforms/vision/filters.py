"""Blurring and sharpening."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Any, ClassVar, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from feedline.blocks.keys import Rng
from feedline.common.checks import ASCENDING, Probability, Rule, above, between, length
from feedline.ops.transform import is_pil, op
from feedline.ops.transforms.vision.colour import Enhance, Enhancer
from feedline.ops.transforms.vision.edit import Code, Edit, Editor, Kind, Shape
from feedline.ops.transforms.vision.image import Factor, Factors, as_pixels, pair, saturated
from feedline.ops.transforms.vision.moves import Border, positions
from feedline.ops.transforms.vision.scaling import Taps, filtered

Odd = Annotated[int, between(1, 4095), Rule(lambda x: x % 2 == 1, "be odd")]

_SHARP = 0.01  # a sigma that blurs nothing


class Sharpness(Enhance):
    kind, pillows = Kind.SHARPNESS, "Sharpness"

    def code(self, shape: Shape) -> Code | None:
        return None if shape.pil else (self.kind, self.factor)

    def on_array(self, image: np.ndarray) -> np.ndarray:
        result = as_pixels(image).astype(np.result_type(image, np.float32))
        rows, inner = result[:-2] + result[1:-1] + result[2:], result[1:-1, 1:-1]
        smooth = (rows[:, :-2] + rows[:, 1:-1] + rows[:, 2:] + 4 * inner) / 13
        inner[...] = smooth + (inner - smooth) * self.factor
        return saturated(result, image.dtype)


class _Sharpener(Enhancer):
    offloads: ClassVar[bool] = False


@op
class AdjustSharpness(_Sharpener):
    """Multiply each value's distance from a smoothed image by `sharpness_factor`. 0 blurs, and 2 sharpens.

    >>> AdjustSharpness(0)(np.pad(np.uint8([[130]]), 1))[1].tolist()
    [0, 50, 0]
    """

    sharpness_factor: Factor

    example: ClassVar[dict[str, Any]] = {"sharpness_factor": 1.7}

    def edits(self, shape: Shape, rng: Rng) -> Sequence[Edit]:
        return [Sharpness(self.sharpness_factor)]


@op
class RandomAdjustSharpness(_Sharpener):
    """`AdjustSharpness(degree)` with probability `prob`.

    >>> RandomAdjustSharpness(0, prob=1.0)(np.pad(np.uint8([[130]]), 1))[1].tolist()
    [0, 50, 0]
    """

    degree: Factor
    prob: Probability = 0.5

    random: ClassVar[bool] = True
    example: ClassVar[dict[str, Any]] = {"degree": 1.7}

    def edits(self, shape: Shape, rng: Rng) -> Sequence[Edit]:
        return [Sharpness(self.degree)] if rng.random() < self.prob else []


@op
class RandomSharpness(_Sharpener):
    """`AdjustSharpness` by a factor drawn from the range `degrees`.

    >>> RandomSharpness((0, 0))(np.pad(np.uint8([[130]]), 1))[1].tolist()
    [0, 50, 0]
    """

    degrees: Factors = (0.1, 1.9)

    random: ClassVar[bool] = True

    def edits(self, shape: Shape, rng: Rng) -> Sequence[Edit]:
        return [Sharpness(rng.uniform(*self.degrees))]


class Gaussian(NamedTuple):
    size: int
    sigma: float

    def weights(self) -> np.ndarray:
        heights = np.exp(-0.5 * ((np.arange(self.size) - self.size // 2) / self.sigma) ** 2)
        return heights / heights.sum()

    def taps(self, length: int) -> Taps:
        at = positions(-(self.size // 2), length + self.size - 1, length, Border.REFLECT)
        return sliding_window_view(at, self.size), np.broadcast_to(self.weights(), (length, self.size))


@dataclass(slots=True)
class Blur(Edit):
    across: Gaussian
    down: Gaussian

    def code(self, shape: Shape) -> Code | None:
        return Kind.BLUR, *self.across, *self.down

    def general(self, image: Any) -> Any:
        if is_pil(image):
            return self.through_array(image)
        return filtered(image, self.down.taps(image.shape[0]), self.across.taps(image.shape[1]))


@op
class GaussianBlur(Editor):
    """Blur with a Gaussian kernel. `kernel_size` and `sigma` are each one number or (across, down).

    A `sigma` of None or 0 means `0.3 * ((kernel_size - 1) / 2 - 1) + 0.8`. The image is mirrored at its edges.

    >>> GaussianBlur(3)(np.array([[0, 0, 100, 0, 0]], np.uint8)).tolist()
    [[0, 24, 52, 24, 0]]
    """

    kernel_size: Odd | Annotated[Sequence[Odd], length(2)]
    sigma: Factor | Annotated[Sequence[Factor], length(2)] | None = None

    cost: ClassVar[float] = 5e-4
    example: ClassVar[dict[str, Any]] = {"kernel_size": (3, 5)}

    def edits(self, shape: Shape, rng: Rng) -> Sequence[Edit]:
        sigmas = self.sigma if isinstance(self.sigma, Sequence) else [self.sigma or 0] * 2
        axes = zip(pair(self.kernel_size), sigmas)
        return [Blur(*(Gaussian(size, max(sigma or ((size - 1) / 2 - 1) * 0.3 + 0.8, _SHARP)) for size, sigma in axes))]


@op
class RandomGaussianBlur(Editor):
    """With probability `prob`, `GaussianBlur` with one sigma for both axes, drawn from the range `sigma`.

    The kernel ends at four sigmas from its centre, if `kernel_size` reaches further.

    >>> RandomGaussianBlur(3, (0.8, 0.8))(np.array([[0, 0, 100, 0, 0]], np.uint8)).tolist()
    [[0, 24, 52, 24, 0]]
    """

    kernel_size: Odd | Annotated[Sequence[Odd], length(2)]
    sigma: Annotated[Sequence[Annotated[Factor, above(0)]], length(2), ASCENDING] = (0.1, 2.0)
    prob: Probability = 1.0

    random: ClassVar[bool] = True
    cost: ClassVar[float] = 3e-4
    example: ClassVar[dict[str, Any]] = {"kernel_size": 5}

    def edits(self, shape: Shape, rng: Rng) -> Sequence[Edit]:
        if rng.random() >= self.prob:
            return []
        sigma = max(rng.uniform(*self.sigma), _SHARP)
        return [Blur(*(Gaussian(min(size, 2 * int(4 * sigma + 0.5) + 1), sigma) for size in pair(self.kernel_size)))]
