"""The enums of the audio transforms, and the matrices that they use."""

import enum
from typing import Annotated

import numpy as np

from feedline.extend import at_least, between, checked

__all__ = [
    "BorderType",
    "DensityFunction",
    "FadeShape",
    "GainType",
    "Interpolation",
    "MelType",
    "Modulation",
    "NormMode",
    "NormType",
    "ResampleMethod",
    "ScaleType",
    "WindowType",
    "create_dct",
    "linear_fbanks",
    "melscale_fbanks",
]

MOST_VALUES = 2**28  # in one waveform, spectrogram or table: 1 GiB of float32

Size = Annotated[int, between(1, 2**20)]
Rate = Annotated[int, between(1, 2**22)]
Hertz = Annotated[float, at_least(0)]


def require_small(what: str, count: float) -> None:
    if count > MOST_VALUES:
        raise ValueError(f"{what} would have {count:,.0f} values; the limit is {MOST_VALUES:,}.")


class _Choice(str, enum.Enum):  # noqa: UP042 - a StrEnum would print without its class
    """A transform also takes a member's value, such as "hann"."""


class BorderType(_Choice):
    """How a signal goes on past its ends. `REFLECT` mirrors it about the last sample, and `SYMMETRIC` repeats that."""

    CONSTANT = "constant"
    EDGE = "edge"
    REFLECT = "reflect"
    SYMMETRIC = "symmetric"


class DensityFunction(_Choice):
    """The distribution of `Dither`'s noise: triangular, rectangular or Gaussian."""

    TPDF = "TPDF"
    RPDF = "RPDF"
    GPDF = "GPDF"


class FadeShape(_Choice):
    """The curve of a `Fade`."""

    QUARTER_SINE = "quarter_sine"
    HALF_SINE = "half_sine"
    LINEAR = "linear"
    LOGARITHMIC = "logarithmic"
    EXPONENTIAL = "exponential"


class GainType(_Choice):
    """What the gain of `Vol` is: a ratio of amplitudes, a ratio of powers, or decibels."""

    AMPLITUDE = "amplitude"
    POWER = "power"
    DB = "db"


class Interpolation(_Choice):
    """How `Flanger` reads between two samples."""

    LINEAR = "linear"
    QUADRATIC = "quadratic"


class MelType(_Choice):
    """The mel scale. HTK's is logarithmic throughout; Slaney's, which is librosa's default, is linear below 1 kHz."""

    HTK = "htk"
    SLANEY = "slaney"


class Modulation(_Choice):
    """The wave that sweeps the delay of `Flanger`."""

    SINUSOIDAL = "sinusoidal"
    TRIANGULAR = "triangular"


class NormMode(_Choice):
    """Whether a cosine transform is scaled to be orthonormal."""

    ORTHO = "ortho"
    NONE = "none"


class NormType(_Choice):
    """Whether mel filters have one area (`SLANEY`) or one height."""

    SLANEY = "slaney"
    NONE = "none"


class ResampleMethod(_Choice):
    """The window on the sinc filter of `Resample`: Hann's or Kaiser's."""

    SINC_INTERPOLATION = "sinc_interpolation"
    KAISER_WINDOW = "kaiser_window"


class ScaleType(_Choice):
    """Whether values are powers, with 10 dB to a decade, or magnitudes, with 20."""

    POWER = "power"
    MAGNITUDE = "magnitude"


class WindowType(_Choice):
    """The window of a short-time Fourier transform, in its periodic form. Kaiser's has a beta of 12."""

    BARTLETT = "bartlett"
    BLACKMAN = "blackman"
    HAMMING = "hamming"
    HANN = "hann"
    KAISER = "kaiser"


_KNEE, _LOG_STEP = 15.0, np.log(6.4) / 27  # Slaney's scale: the mels at 1 kHz, and the step of each mel above it


def _to_mels(hertz: float, scale: MelType) -> float:
    if scale == MelType.HTK:
        return 2595 * np.log10(1 + hertz / 700)
    return hertz * _KNEE / 1000 if hertz < 1000 else _KNEE + np.log(hertz / 1000) / _LOG_STEP


def _to_hertz(mels: np.ndarray, scale: MelType) -> np.ndarray:
    if scale == MelType.HTK:
        return 700 * (10 ** (mels / 2595) - 1)
    return np.where(mels < _KNEE, mels * 1000 / _KNEE, 1000 * np.exp((mels - _KNEE) * _LOG_STEP))


def _triangles(n_freqs: int, sample_rate: int, corners: np.ndarray) -> np.ndarray:
    """A column per filter, which rises from one corner to the next and falls to the one after that."""
    if not corners[0] < corners[-1]:
        raise ValueError(f"f_min must be below f_max, got {corners[0]:g} and {corners[-1]:g}.")
    require_small("the filter bank", n_freqs * len(corners))
    hertz, widths = np.linspace(0, sample_rate // 2, n_freqs)[:, None], np.diff(corners)
    return np.minimum((hertz - corners[:-2]) / widths[:-1], (corners[2:] - hertz) / widths[1:]).clip(0)


@checked
def melscale_fbanks(
    n_freqs: Size,
    f_min: Hertz,
    f_max: Hertz,
    n_mels: Size,
    sample_rate: Rate,
    norm: NormType = NormType.NONE,
    mel_type: MelType = MelType.HTK,
) -> np.ndarray:
    """Triangular filters that are evenly spaced in mels, as a float32 matrix (n_freqs, n_mels).

    >>> melscale_fbanks(201, 0, 8000, 80, 16000).shape
    (201, 80)
    """
    corners = _to_hertz(np.linspace(_to_mels(f_min, mel_type), _to_mels(f_max, mel_type), n_mels + 2), mel_type)
    bank = _triangles(n_freqs, sample_rate, corners)
    return (bank * 2 / (corners[2:] - corners[:-2]) if norm == NormType.SLANEY else bank).astype(np.float32)


@checked
def linear_fbanks(n_freqs: Size, f_min: Hertz, f_max: Hertz, n_filter: Size, sample_rate: Rate) -> np.ndarray:
    """Triangular filters that are evenly spaced in hertz, as a float32 matrix (n_freqs, n_filter).

    >>> linear_fbanks(5, 0, 4, 1, 8).ravel().tolist()
    [0.0, 0.5, 1.0, 0.5, 0.0]
    """
    return _triangles(n_freqs, sample_rate, np.linspace(f_min, f_max, n_filter + 2)).astype(np.float32)


@checked
def create_dct(n_mfcc: Size, n_mels: Size, norm: NormMode = NormMode.NONE) -> np.ndarray:
    """The cosine transform of type 2, as a float32 matrix (n_mels, n_mfcc).

    >>> create_dct(1, 4, NormMode.ORTHO).ravel().tolist()
    [0.5, 0.5, 0.5, 0.5]
    """
    require_small("the matrix", n_mfcc * n_mels)
    orders = np.arange(n_mfcc)
    scale = np.sqrt(np.where(orders, 2, 1) / n_mels) if norm == NormMode.ORTHO else 2
    return (scale * np.cos(np.pi / n_mels * np.outer(np.arange(n_mels) + 0.5, orders))).astype(np.float32)
