"""What the audio transforms share."""

import math
from collections.abc import Callable
from typing import Annotated, Any

import numpy as np

from feedline.audio.pictures import picture_of
from feedline.extend import Rng, Rule, Transform, above, at_least

Finite = Annotated[float, Rule(math.isfinite, "be finite")]
Positive = Annotated[Finite, above(0)]
NotNegative = Annotated[Finite, at_least(0)]
Count = Annotated[int, at_least(0)]


class AudioTransform(Transform):
    """Implement `compute`. Its input is float32 or float64, with the axes that `layout` names and any before them."""

    random = False
    keeps_columns = True
    cost = 5e-4
    layout = tuple[str, ...](["time"])

    def compute(self, x: np.ndarray, rng: Rng) -> Any:
        raise NotImplementedError

    def floats(self, value: Any) -> np.ndarray:
        array = np.asarray(value)
        encoded = array.dtype.kind == "S" or (array.dtype == np.uint8 and array.ndim == 1)
        fits = array.dtype.kind in "biuf" and array.ndim >= len(self.layout) and array.size
        if encoded or not fits or (self.layout[-1:] == ("2",) and array.shape[-1] != 2):
            wanted, advice = ", ".join(["...", *self.layout]), " Put audio.Decode first." * encoded
            raise ValueError(f"expected numbers of shape ({wanted}), got {array.dtype} of shape {array.shape}.{advice}")
        return array if array.dtype == np.float64 else array.astype(np.float32, copy=False)

    def apply(self, value: Any, rng: Rng) -> Any:
        x = self.floats(value)
        return self.compute(x, rng).astype(x.dtype, copy=False)

    def require(self, holds: bool, problem: str) -> None:
        """For `prepare`."""
        if not holds:
            raise ValueError(f"{type(self).__name__}: {problem}.")

    def preview_image(self, value: np.ndarray) -> np.ndarray:
        return picture_of(value)


def per_signal(kernel: Callable[..., None], x: np.ndarray, dtype: type, shape: tuple[int, ...], axes: int = 1) -> Any:
    """Call `kernel(signal, out)` for each signal in the last `axes` of `x`. Each `out` has the given shape."""
    signals: np.ndarray = np.ascontiguousarray(x, dtype).reshape(-1, *x.shape[-axes:])
    results: np.ndarray = np.empty((len(signals), *shape), dtype)
    for signal, out in zip(signals, results):
        kernel(signal, out)
    return results.reshape(*x.shape[:-axes], *shape)


def as_complex(pairs: np.ndarray) -> np.ndarray:
    return pairs[..., 0] + 1j * pairs[..., 1]


def as_pairs(numbers: np.ndarray) -> np.ndarray:
    return np.stack([numbers.real, numbers.imag], axis=-1)
