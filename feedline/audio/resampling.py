"""Changing the sample rate."""

import functools
import math
from fractions import Fraction
from typing import Annotated

import numpy as np

from feedline.audio.base import AudioTransform, Positive, per_signal
from feedline.audio.utils import ResampleMethod, require_small
from feedline.extend import Rng, above, between
from feedline.native import _audio

_KAISER_BETA = 14.769656459379492
_MOST_WEIGHTS = 2**24


class Resampler:
    """A windowed sinc filter with `width` zero crossings each way, that gives `ratio` samples for each one.

    Output i lies at input i / ratio. So a stretch of the outputs can be computed from a stretch of the inputs.
    """

    def __init__(self, ratio: Fraction, width: int = 6, rolloff: float = 0.99, beta: float | None = None) -> None:
        self.up, self.down = ratio.numerator, ratio.denominator
        cutoff = rolloff * min(1.0, float(ratio))
        self.reach = math.floor(width / cutoff)
        self.taps = -(-(2 * self.reach + 2) // _audio.LANES) * _audio.LANES
        if self.up * self.taps > _MOST_WEIGHTS:
            raise ValueError(f"resampling {self.down} samples to {self.up} needs over {_MOST_WEIGHTS:,} weights.")
        past_sample = np.arange(self.up)[:, None] * self.down % self.up / self.up
        crossings = (np.arange(self.taps) - self.reach - past_sample) * cutoff
        edge = (crossings / width).clip(-1, 1)
        window = np.cos(edge * np.pi / 2) ** 2 if beta is None else np.i0(beta * np.sqrt(1 - edge**2)) / np.i0(beta)
        self.table = (np.sinc(crossings) * window * cutoff * (abs(edge) < 1)).astype(np.float32)

    def length(self, inputs: int) -> int:
        return -(-inputs * self.up // self.down)

    def inputs_of(self, first: int, count: int) -> tuple[int, int]:
        """The range of inputs that some outputs depend on. It may reach past the signal's ends."""
        start, last = (output * self.down // self.up - self.reach for output in (first, first + count - 1))
        return start, last + self.taps

    def outputs(self, x: np.ndarray, first: int, count: int, offset: int = 0) -> np.ndarray:
        """`x` holds the inputs from `offset` on."""
        require_small("the resampled waveform", x[..., 0].size * count)

        def kernel(signal: np.ndarray, out: np.ndarray) -> None:
            _audio.resample(self.table, self.down, self.reach, signal, offset, first, out)

        return per_signal(kernel, x, np.float32, (count,))

    def __call__(self, x: np.ndarray) -> np.ndarray:
        return x if self.up == self.down else self.outputs(x, 0, self.length(x.shape[-1]))


@functools.lru_cache(16)
def resampler(old_rate: int, new_rate: int) -> Resampler:
    """That of `Resample(old_rate, new_rate)`."""
    return Resampler(Fraction(new_rate, old_rate))


class Resample(AudioTransform):
    """Change the sample rate of (..., time) with a sinc filter of `lowpass_filter_width` zero crossings each way.

    It cuts off at `rolloff` times half the lower rate. `beta` shapes Kaiser's window, and is by default about 14.77.

    >>> Resample(44100, 16000)(np.zeros((2, 44100))).shape
    (2, 16000)
    """

    orig_freq: Annotated[Positive, between(2**-8, 2**22)] = 16000
    new_freq: Annotated[Positive, between(2**-8, 2**22)] = 16000
    resample_method: ResampleMethod = ResampleMethod.SINC_INTERPOLATION
    lowpass_filter_width: Annotated[int, above(0)] = 6
    rolloff: Annotated[Positive, between(0, 1)] = 0.99
    beta: Annotated[float, between(0, 100)] | None = None

    def prepare(self) -> None:
        kaiser = self.resample_method == ResampleMethod.KAISER_WINDOW
        self.require(kaiser or self.beta is None, "beta needs resample_method=ResampleMethod.KAISER_WINDOW")
        beta = _KAISER_BETA if kaiser and self.beta is None else self.beta
        old, new = (Fraction(rate).limit_denominator(1000) for rate in (self.orig_freq, self.new_freq))
        self._resampler = Resampler(new / old, self.lowpass_filter_width, self.rolloff, beta)

    def compute(self, x: np.ndarray, rng: Rng) -> np.ndarray:
        return self._resampler(x)
