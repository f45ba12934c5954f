"""Transforms of each sample's level: gains, fades, distortion and quantisation."""

import math
from collections.abc import Callable
from typing import Annotated, Any

import numpy as np

from feedline.audio.base import AudioTransform, Count, Finite
from feedline.audio.filters import filtered
from feedline.audio.fourier import padded
from feedline.audio.utils import DensityFunction, FadeShape, GainType
from feedline.extend import Rng, between

Percent = Annotated[float, between(0, 100)]
_Levels = Annotated[int, between(2, 2**24)]


class Gain(AudioTransform):
    """Amplify by `gain_db` decibels, without clipping.

    >>> Gain(20)([0.5]).tolist()
    [5.0]
    """

    gain_db: Annotated[float, between(-700, 700)] = 1.0

    def compute(self, x: np.ndarray, rng: Rng) -> np.ndarray:
        return x * 10 ** (self.gain_db / 20)


class Vol(AudioTransform):
    """Amplify, and clip to -1 and 1.

    >>> Vol(4, GainType.POWER)([0.25, 0.75]).tolist()
    [0.5, 1.0]
    """

    gain: Finite
    gain_type: GainType = GainType.AMPLITUDE

    def prepare(self) -> None:
        if self.gain_type == GainType.DB:
            self.require(abs(self.gain) <= 700, f"gain must be between -700 and 700 decibels, got {self.gain}")
            self._factor = 10 ** (self.gain / 20)
        else:
            self.require(self.gain >= 0, f"gain is a ratio, so it must be at least 0, got {self.gain}")
            self._factor = math.sqrt(self.gain) if self.gain_type == GainType.POWER else self.gain

    def compute(self, x: np.ndarray, rng: Rng) -> np.ndarray:
        return (x * self._factor).clip(-1, 1)


_Curve = Callable[[np.ndarray], np.ndarray]
_FADES: dict[FadeShape, _Curve] = {  # the gain of a fade in, as it goes from 0 to 1
    FadeShape.LINEAR: lambda t: t,
    FadeShape.QUARTER_SINE: lambda t: np.sin(t * np.pi / 2),
    FadeShape.HALF_SINE: lambda t: np.sin(t * np.pi / 2) ** 2,
    FadeShape.LOGARITHMIC: lambda t: (np.log10(0.1 + t) + 1).clip(0, 1),
    FadeShape.EXPONENTIAL: lambda t: t * 2 ** (t - 1),
}


class Fade(AudioTransform):
    """Fade in over the first `fade_in_len` samples, and out over the last `fade_out_len`.

    >>> Fade(3, 2)(np.ones(6)).tolist()
    [0.0, 0.5, 1.0, 1.0, 1.0, 0.0]
    """

    fade_in_len: Count = 0
    fade_out_len: Count = 0
    fade_shape: FadeShape = FadeShape.LINEAR

    def compute(self, x: np.ndarray, rng: Rng) -> np.ndarray:
        if (longest := max(self.fade_in_len, self.fade_out_len)) > x.shape[-1]:
            raise ValueError(f"the fade takes {longest} samples, and the waveform has {x.shape[-1]}.")
        curve, result = _FADES[self.fade_shape], x.copy()
        result[..., : self.fade_in_len] *= curve(np.linspace(0, 1, self.fade_in_len))
        result[..., x.shape[-1] - self.fade_out_len :] *= curve(np.linspace(1, 0, self.fade_out_len))
        return result


class DCShift(AudioTransform):
    """Add `shift`, and clip to -1 and 1. Peaks are squeezed into the last `limiter_gain` instead, if that is given.

    >>> DCShift(0.5)([-0.25, 0.75]).tolist()
    [0.25, 1.0]
    """

    shift: Annotated[float, between(-2, 2)]
    limiter_gain: Annotated[float, between(0, 1)] | None = None

    def compute(self, x: np.ndarray, rng: Rng) -> np.ndarray:
        result = x + self.shift
        if self.limiter_gain and self.shift:
            sign, size = math.copysign(1, self.shift), abs(self.shift)
            over_knee = (sign * result - (1 - self.limiter_gain)).clip(0)
            result -= sign * over_knee * (size / (size + self.limiter_gain))
        return result.clip(-1, 1)


class Contrast(AudioTransform):
    """Make a waveform sound louder, by bending it along a sine. Even an amount of 0 does so.

    >>> Contrast(0)([0.0, 1.0]).tolist()
    [0.0, 1.0]
    """

    enhancement_amount: Percent = 75.0

    def compute(self, x: np.ndarray, rng: Rng) -> np.ndarray:
        angles = x * (math.pi / 2)
        return np.sin(angles + self.enhancement_amount / 750 * np.sin(4 * angles))


class Overdrive(AudioTransform):
    """Amplify by `gain` decibels into a soft clipper, and mix that in. `color` adds even harmonics."""

    gain: Percent = 20.0
    color: Percent = 20.0

    def compute(self, x: np.ndarray, rng: Rng) -> np.ndarray:
        driven = (x * 10 ** (self.gain / 20) + self.color / 200).clip(-1, 1)
        without_offset = filtered(driven - driven * driven * driven / 3, [1, -1], [1, -0.995])
        return (0.5 * x + 0.75 * without_offset).clip(-1, 1)


class Dither(AudioTransform):
    """Add about one step of noise, and round to the steps of 16-bit sound.

    `noise_shaping` takes each sample's error from the next sample, which moves the noise to high frequencies.

    >>> bool(abs(Dither()(np.zeros(100))).max() <= 2**-15)
    True
    """

    density_function: DensityFunction = DensityFunction.TPDF
    noise_shaping: bool = False

    random = True

    def compute(self, x: np.ndarray, rng: Rng) -> np.ndarray:
        generator, steps = rng.numpy(), x.astype(np.float64) * 2**15
        if self.density_function == DensityFunction.GPDF:
            noise = generator.normal(0, 0.5, x.shape)
        else:
            terms = 2 if self.density_function == DensityFunction.TPDF else 1
            noise = generator.uniform(-0.5, 0.5, (terms, *x.shape)).sum(0)
        if self.noise_shaping:  # rounding the running sum carries each error over
            return np.diff(padded(np.rint(steps.cumsum(-1) + noise), 1, 0)) / 2**15
        return np.rint(steps + noise) / 2**15


class MuLawEncoding(AudioTransform):
    """From samples between -1 and 1 to int32 codes from 0 to `quantization_channels - 1`, by the mu-law.

    >>> MuLawEncoding()([-1, 0, 1]).tolist()
    [0, 128, 255]
    """

    quantization_channels: _Levels = 256

    def apply(self, value: Any, rng: Rng) -> np.ndarray:
        x, mu = self.floats(value).clip(-1, 1), self.quantization_channels - 1
        return ((np.sign(x) * np.log1p(mu * np.abs(x)) / math.log1p(mu) + 1) / 2 * mu + 0.5).astype(np.int32)


class MuLawDecoding(AudioTransform):
    """The inverse of `MuLawEncoding`.

    >>> MuLawDecoding()([0, 255]).round(3).tolist()
    [-1.0, 1.0]
    """

    quantization_channels: _Levels = 256

    def apply(self, value: Any, rng: Rng) -> np.ndarray:
        return super().apply(value.astype(np.int32) if value.dtype == np.uint8 else value, rng)  # codes, and no file

    def compute(self, x: np.ndarray, rng: Rng) -> np.ndarray:
        mu = self.quantization_channels - 1
        bent = x / mu * 2 - 1
        return np.sign(bent) * np.expm1(np.abs(bent) * math.log1p(mu)) / mu
