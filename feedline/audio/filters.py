"""Recursive filters. The designs are those of Robert Bristow-Johnson's Audio EQ Cookbook, unless they say otherwise."""

import math
from collections.abc import Sequence
from typing import Annotated, Literal

import numpy as np

from feedline.audio.base import AudioTransform, Finite, Positive, per_signal
from feedline.audio.utils import Rate
from feedline.extend import Rng, between
from feedline.native import _audio

Coefficients = Sequence[float]
_Gain = Annotated[float, between(-300, 300)]


def filtered(x: np.ndarray, b: Coefficients, a: Coefficients) -> np.ndarray:
    """Along the last axis, in float64: the filter with the numerator `b` and the denominator `a`."""
    above, below = np.array([b, a], np.float64) / a[0]
    return per_signal(lambda one, out: _audio.recursive_filter(below, above, one, out), x, np.float64, x.shape[-1:])


class LFilter(AudioTransform):
    """The difference equation with the denominator `a_coeffs` and the numerator `b_coeffs`, along the last axis.

    With `clamp`, the result is clipped to -1 and 1.

    >>> LFilter([1, -0.5], [1, 0])([1, 0, 0]).tolist()
    [1.0, 0.5, 0.25]
    """

    a_coeffs: Sequence[Finite]
    b_coeffs: Sequence[Finite]
    clamp: bool = True

    def prepare(self) -> None:
        self.require(len(self.a_coeffs) == len(self.b_coeffs), "a_coeffs and b_coeffs must be as long; pad one with 0")
        self.require(any(self.a_coeffs[:1]), "a_coeffs must start with a number other than 0")

    def _unclamped(self, x: np.ndarray) -> np.ndarray:
        return filtered(x, self.b_coeffs, self.a_coeffs)

    def compute(self, x: np.ndarray, rng: Rng) -> np.ndarray:
        return self._unclamped(x).clip(-1, 1) if self.clamp else self._unclamped(x)


class Filtfilt(LFilter):
    """`LFilter` forward and then backward, which shifts no phase. The ends are not padded.

    >>> Filtfilt([1, 0], [0.5, 0.5])([0, 1, 0]).tolist()
    [0.25, 0.5, 0.25]
    """

    def _unclamped(self, x: np.ndarray) -> np.ndarray:
        return super()._unclamped(super()._unclamped(x)[..., ::-1])[..., ::-1]


class _TwoPoles(AudioTransform):
    """Implement `design`."""

    def design(self) -> tuple[Coefficients, Coefficients]:
        """The numerator and the denominator."""
        raise NotImplementedError

    def prepare(self) -> None:
        self._design = self.design()

    def compute(self, x: np.ndarray, rng: Rng) -> np.ndarray:
        return filtered(x, *self._design).clip(-1, 1)


class Biquad(_TwoPoles):
    """A filter with two zeros and two poles. Like all the `Biquad` transforms, it clips its result to -1 and 1.

    >>> Biquad(0.5, 0.5, 0, 1, 0, 0)([1, 0, 0]).tolist()
    [0.5, 0.5, 0.0]
    """

    b0: Finite
    b1: Finite
    b2: Finite
    a0: Finite
    a1: Finite
    a2: Finite

    def design(self) -> tuple[Coefficients, Coefficients]:
        self.require(self.a0 != 0, "a0 must not be 0")
        return (self.b0, self.b1, self.b2), (self.a0, self.a1, self.a2)


class _Tuned(_TwoPoles):
    sample_rate: Rate

    def tuned(self, hertz: float, quality: float) -> tuple[float, float]:
        """The cosine of the frequency in radians per sample, and the cookbook's alpha, which sets the bandwidth."""
        self.require(2 * hertz <= self.sample_rate, f"{hertz} Hz is over half the sample rate of {self.sample_rate}")
        angle = 2 * math.pi * hertz / self.sample_rate
        return math.cos(angle), math.sin(angle) / (2 * quality)


def _poles(cos: float, alpha: float) -> Coefficients:
    return 1 + alpha, -2 * cos, 1 - alpha


def _shelf(cos: float, alpha: float, gain: float, high: bool) -> tuple[Coefficients, Coefficients]:
    """A high shelf is a low one with the frequency axis mirrored."""
    level, sign = 10 ** (gain / 40), -1 if high else 1
    plus, minus, cos, width = level + 1, level - 1, sign * cos, 2 * math.sqrt(level) * alpha
    b = plus - minus * cos + width, 2 * sign * (minus - plus * cos), plus - minus * cos - width
    a = plus + minus * cos + width, -2 * sign * (minus + plus * cos), plus + minus * cos - width
    return [level * one for one in b], a


class LowpassBiquad(_Tuned):
    """Pass what is below `cutoff_freq`.

    >>> LowpassBiquad(8000, 1000)(np.full(100, 0.5))[-1].round(3).item()
    0.5
    """

    cutoff_freq: Positive
    Q: Positive = 0.707

    def design(self) -> tuple[Coefficients, Coefficients]:
        cos, alpha = self.tuned(self.cutoff_freq, self.Q)
        return ((1 - cos) / 2, 1 - cos, (1 - cos) / 2), _poles(cos, alpha)


class HighpassBiquad(_Tuned):
    """Pass what is above `cutoff_freq`."""

    cutoff_freq: Positive
    Q: Positive = 0.707

    def design(self) -> tuple[Coefficients, Coefficients]:
        cos, alpha = self.tuned(self.cutoff_freq, self.Q)
        return ((1 + cos) / 2, -1 - cos, (1 + cos) / 2), _poles(cos, alpha)


class _Centred(_Tuned):
    central_freq: Positive
    Q: Positive = 0.707


class AllpassBiquad(_Centred):
    """Turn the phase around `central_freq`, and change no magnitude."""

    def design(self) -> tuple[Coefficients, Coefficients]:
        poles = _poles(*self.tuned(self.central_freq, self.Q))
        return poles[::-1], poles


class BandpassBiquad(_Centred):
    """Pass a band that is `central_freq / Q` wide. The gain at its centre is 1, or `Q` with `const_skirt_gain`."""

    const_skirt_gain: bool = False

    def design(self) -> tuple[Coefficients, Coefficients]:
        cos, alpha = self.tuned(self.central_freq, self.Q)
        gain = alpha * self.Q if self.const_skirt_gain else alpha
        return (gain, 0, -gain), _poles(cos, alpha)


class BandrejectBiquad(_Centred):
    """Stop a band that is `central_freq / Q` wide."""

    def design(self) -> tuple[Coefficients, Coefficients]:
        cos, alpha = self.tuned(self.central_freq, self.Q)
        return (1, -2 * cos, 1), _poles(cos, alpha)


class BandBiquad(_Centred):
    """A resonator without zeros. It keeps the level of a tone at `central_freq`, or with `noise` of white noise."""

    noise: bool = False

    def design(self) -> tuple[Coefficients, Coefficients]:
        cos, _ = self.tuned(self.central_freq, self.Q)
        a2 = math.exp(-2 * math.pi * self.central_freq / self.Q / self.sample_rate)
        a1 = -4 * a2 / (1 + a2) * cos
        if self.noise:
            return (math.sqrt(((1 + a2) ** 2 - a1**2) * (1 - a2) / (1 + a2)), 0, 0), (1, a1, a2)
        return (math.sqrt(1 + a1 * cos / (1 + a2)) * (1 - a2), 0, 0), (1, a1, a2)


class EqualizerBiquad(_Tuned):
    """Raise a band around `center_freq` by `gain` decibels."""

    center_freq: Positive
    gain: _Gain
    Q: Positive = 0.707

    def design(self) -> tuple[Coefficients, Coefficients]:
        (cos, alpha), level = self.tuned(self.center_freq, self.Q), 10 ** (self.gain / 40)
        return _poles(cos, alpha * level), _poles(cos, alpha / level)


class BassBiquad(_Tuned):
    """Raise what is below `central_freq` by `gain` decibels."""

    gain: _Gain
    central_freq: Positive = 100.0
    Q: Positive = 0.707

    def design(self) -> tuple[Coefficients, Coefficients]:
        return _shelf(*self.tuned(self.central_freq, self.Q), self.gain, high=False)


class TrebleBiquad(_Tuned):
    """Raise what is above `central_freq` by `gain` decibels."""

    gain: _Gain
    central_freq: Positive = 3000
    Q: Positive = 0.707

    def design(self) -> tuple[Coefficients, Coefficients]:
        return _shelf(*self.tuned(self.central_freq, self.Q), self.gain, high=True)


class DeemphBiquad(_Tuned):
    """Undo the pre-emphasis of a compact disc (IEC 60908), with a high shelf that is fitted to its curve."""

    sample_rate: Literal[44100, 48000]

    def design(self) -> tuple[Coefficients, Coefficients]:
        hertz, slope, gain = {44100: (5283, 0.4845, -9.477), 48000: (5356, 0.479, -9.62)}[self.sample_rate]
        level = 10 ** (gain / 40)
        quality = ((level + 1 / level) * (1 / slope - 1) + 2) ** -0.5
        return _shelf(*self.tuned(hertz, quality), gain, high=True)


_RIAA = {  # by sample rate: two zeros and two poles that are fitted to the curve
    44100: ((-0.2014898, 0.9233820), (0.7083149, 0.9924091)),
    48000: ((-0.1766069, 0.9321590), (0.7396325, 0.9931330)),
    88200: ((-0.1168735, 0.9648312), (0.8590646, 0.9964002)),
    96000: ((-0.1141486, 0.9676817), (0.8699137, 0.9966946)),
}


class RiaaBiquad(_TwoPoles):
    """The RIAA curve for playing vinyl records, with a gain of 1 at 1 kHz."""

    sample_rate: Literal[44100, 48000, 88200, 96000]

    def design(self) -> tuple[Coefficients, Coefficients]:
        b, a = (np.poly(roots) for roots in _RIAA[self.sample_rate])
        kilohertz = np.exp(2j * np.pi * 1000 / self.sample_rate)
        return (b * abs(np.polyval(a, kilohertz) / np.polyval(b, kilohertz))).tolist(), a.tolist()
