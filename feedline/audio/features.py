"""Mel and linear filter banks, decibels, cepstra, and what speech recipes do to them."""

import enum
import math
from typing import Annotated, Any, Literal

import numpy as np

from feedline.audio.base import AudioTransform, Count, Finite, Positive, per_signal
from feedline.audio.fourier import padded
from feedline.audio.spectrograms import Spectrogram, stft_of
from feedline.audio.utils import (
    BorderType,
    Hertz,
    MelType,
    NormMode,
    NormType,
    Rate,
    ScaleType,
    Size,
    WindowType,
    create_dct,
    linear_fbanks,
    melscale_fbanks,
    require_small,
)
from feedline.extend import Rng, at_least, between
from feedline.native import _audio


def _mixed(matrix: np.ndarray, x: np.ndarray) -> np.ndarray:
    """`matrix.T @ x` in float32. A BLAS product would round differently from one number of threads to the next."""
    if x.shape[-2] != len(matrix):
        raise ValueError(f"expected {len(matrix)} frequencies on the last axis but one, got the shape {x.shape}.")
    weights = np.ascontiguousarray(matrix.T)
    require_small("the result", x[..., 0, :].size * len(weights))
    shape = len(weights), x.shape[-1]
    return per_signal(lambda one, out: _audio.weighted_sums(weights, one, out), x, np.float32, shape, axes=2)


def _band(op: Any) -> tuple[float, float]:
    """A transform's `f_min` and `f_max`, which is by default half its `sample_rate`."""
    low, high = op.f_min, op.f_max or op.sample_rate // 2
    op.require(low < high, f"f_min must be below f_max, got {low} and {high}")
    return low, high


def _mel_bank(op: Any, bins: int, scale: MelType) -> np.ndarray:
    return np.asfortranarray(melscale_fbanks(bins, *_band(op), op.n_mels, op.sample_rate, op.norm, scale))


class MelScale(AudioTransform):
    """From a spectrogram (..., n_stft, time) to (..., n_mels, time), through `melscale_fbanks`.

    >>> MelScale(40)(np.ones((201, 7))).shape
    (40, 7)
    """

    n_mels: Size = 128
    sample_rate: Rate = 16000
    f_min: Hertz = 0.0
    f_max: Hertz | None = None
    n_stft: Size = 201
    norm: NormType = NormType.NONE
    mel_type: MelType = MelType.HTK

    layout = ("frequency", "time")

    def prepare(self) -> None:
        self._bank = _mel_bank(self, self.n_stft, self.mel_type)

    def compute(self, x: np.ndarray, rng: Rng) -> np.ndarray:
        return _mixed(self._bank, x)


class InverseMelScale(AudioTransform):
    """A spectrogram without negative values whose `MelScale` is near the input, by gradient descent.

    The loss is the squared error as a fraction of the input's energy. `sgdargs` has the step `sgd_lr`, by default 0.1,
    and `sgd_momentum`, by default 0.9.

    >>> InverseMelScale(201, 40)(np.ones((40, 7))).shape
    (201, 7)
    """

    n_stft: Size
    n_mels: Size = 128
    sample_rate: Rate = 16000
    f_min: Hertz = 0.0
    f_max: Hertz | None = None
    max_iter: Annotated[int, at_least(1)] = 100000
    tolerance_loss: Positive = 1e-5
    tolerance_change: Positive = 1e-8
    sgdargs: dict[Literal["sgd_lr", "sgd_momentum"], Annotated[float, between(0, 1)]] | None = None
    norm: NormType = NormType.NONE
    mel_type: MelType = MelType.HTK

    layout = ("frequency", "time")
    cost = 0.05

    def prepare(self) -> None:
        self._bank = _mel_bank(self, self.n_stft, self.mel_type)

    def compute(self, x: np.ndarray, rng: Rng) -> np.ndarray:
        bank, options = self._bank, self.sgdargs or {}
        lr, momentum = options.get("sgd_lr", 0.1), options.get("sgd_momentum", 0.9)
        # Errors are shared out by these sums, so that one step size suits every bank and every loudness.
        areas, covers = (bank.sum(axis)[:, None].clip(1e-20) for axis in (0, 1))
        energy, before = np.square(x, dtype=np.float64).sum() or 1, math.inf
        estimate = _mixed(bank.T, x / areas) / covers
        velocity = np.zeros_like(estimate)
        for _ in range(self.max_iter):
            error = x - _mixed(bank, estimate)
            loss = np.square(error, dtype=np.float64).sum() / energy
            if not (loss >= self.tolerance_loss and abs(before - loss) >= self.tolerance_change):
                break
            velocity = momentum * velocity + lr * _mixed(bank.T, error / areas) / covers
            estimate, before = np.maximum(estimate + velocity, 0), loss
        return estimate.clip(0)


class MelSpectrogram(AudioTransform):
    """`Spectrogram` and then `MelScale`: from (..., time) to (..., n_mels, frame).

    >>> MelSpectrogram(16000, 400, hop_length=160, n_mels=80)(np.zeros((1, 16000))).shape
    (1, 80, 101)
    """

    sample_rate: Rate = 16000
    n_fft: Size = 400
    win_length: Size | None = None
    hop_length: Size | None = None
    f_min: Hertz = 0.0
    f_max: Hertz | None = None
    pad: Count = 0
    n_mels: Size = 128
    window: WindowType = WindowType.HANN
    power: Positive = 2.0
    normalized: bool = False
    center: bool = True
    pad_mode: BorderType = BorderType.REFLECT
    onesided: bool = True
    norm: NormType = NormType.NONE
    mel_scale: MelType = MelType.HTK

    def prepare(self) -> None:
        self.require(self.onesided, "onesided must be True, since mel filters end at half the sample rate")
        self._stft = stft_of(self)
        self._bank = _mel_bank(self, self._stft.bins, self.mel_scale)

    def compute(self, x: np.ndarray, rng: Rng) -> np.ndarray:
        return _mixed(self._bank, self._stft.magnitudes(padded(x, self.pad, self.pad), self.power))


class AmplitudeToDB(AudioTransform):
    """Decibels relative to `ref_value`, of values that are first raised to `amin`.

    Nothing is left more than `top_db` below the greatest value of its spectrogram, over all its channels.

    >>> AmplitudeToDB(top_db=30)([[100, 1, 0]]).round().tolist()
    [[20.0, 0.0, -10.0]]
    """

    stype: ScaleType = ScaleType.POWER
    ref_value: Positive = 1.0
    amin: Positive = 1e-10
    top_db: Annotated[float, at_least(0)] = 80.0

    layout = ("frequency", "time")
    cost = 1e-4

    def compute(self, x: np.ndarray, rng: Rng) -> np.ndarray:
        per_decade = 10 if self.stype == ScaleType.POWER else 20
        levels = x.clip(self.amin, np.inf)  # twice as fast as np.maximum
        np.log10(levels, out=levels)
        levels -= math.log10(max(self.ref_value, self.amin))
        levels *= per_decade
        peaks = levels.max(axis=(-3, -2, -1)[-x.ndim :], keepdims=True)
        return levels.clip(peaks - self.top_db, np.inf, out=levels)


class DBToAmplitude(AudioTransform):
    """`ref * 10 ** (power * x / 10)`: powers with a `power` of 1, and amplitudes with 0.5.

    >>> DBToAmplitude(1, 0.5)([20.0]).round(6).tolist()
    [10.0]
    """

    ref: Finite
    power: Finite

    def compute(self, x: np.ndarray, rng: Rng) -> np.ndarray:
        return self.ref * 10 ** (x * (self.power / 10))


def _plain(arguments: dict[str, Any] | None) -> dict[str, Any] | None:
    """With enums as their values, which a pipeline file can hold."""
    return arguments and {name: one.value if isinstance(one, enum.Enum) else one for name, one in arguments.items()}


def _cepstra(bands: np.ndarray, natural_log: bool, dct: np.ndarray, rng: Rng) -> np.ndarray:
    return _mixed(dct, np.log(bands + 1e-6) if natural_log else AmplitudeToDB().compute(bands, rng))


class MFCC(AudioTransform):
    """Mel cepstra (..., n_mfcc, frame): the cosine transform of a `MelSpectrogram(**melkwargs)` in decibels.

    `log_mels` takes `log(x + 1e-6)` instead of decibels.

    >>> MFCC(16000, 13, melkwargs={"n_mels": 40})(np.zeros(16000)).shape
    (13, 81)
    """

    sample_rate: Rate = 16000
    n_mfcc: Size = 40
    dct_type: Literal[2] = 2
    norm: NormMode = NormMode.ORTHO
    log_mels: bool = False
    melkwargs: dict[str, Any] | None = None

    def prepare(self) -> None:
        self.melkwargs = _plain(self.melkwargs)
        self._mels = MelSpectrogram(self.sample_rate, **self.melkwargs or {})
        self.require(self.n_mfcc <= self._mels.n_mels, f"n_mfcc must be at most n_mels, which is {self._mels.n_mels}")
        self._dct = create_dct(self.n_mfcc, self._mels.n_mels, self.norm)

    def compute(self, x: np.ndarray, rng: Rng) -> np.ndarray:
        return _cepstra(self._mels.compute(x, rng), self.log_mels, self._dct, rng)


class LFCC(AudioTransform):
    """As `MFCC`, with `linear_fbanks` on a `Spectrogram(**speckwargs)`.

    >>> LFCC(16000, 40, 13)(np.zeros(16000)).shape
    (13, 81)
    """

    sample_rate: Rate = 16000
    n_filter: Size = 128
    n_lfcc: Size = 40
    f_min: Hertz = 0.0
    f_max: Hertz | None = None
    dct_type: Literal[2] = 2
    norm: NormMode = NormMode.ORTHO
    log_lf: bool = False
    speckwargs: dict[str, Any] | None = None

    def prepare(self) -> None:
        self.speckwargs = _plain(self.speckwargs)
        self._spectrogram = inner = Spectrogram(**self.speckwargs or {})
        self.require(inner.onesided and inner.power > 0, "speckwargs needs onesided=True and a power above 0")
        self.require(self.n_lfcc <= self.n_filter, f"n_lfcc must be at most n_filter, which is {self.n_filter}")
        self._bank = linear_fbanks(inner.n_fft // 2 + 1, *_band(self), self.n_filter, self.sample_rate)
        self._dct = create_dct(self.n_lfcc, self.n_filter, self.norm)

    def compute(self, x: np.ndarray, rng: Rng) -> np.ndarray:
        return _cepstra(_mixed(self._bank, self._spectrogram.compute(x, rng)), self.log_lf, self._dct, rng)


class ComputeDeltas(AudioTransform):
    """The slope over time of the straight line that best fits each `win_length` frames.

    >>> ComputeDeltas(3)([[0, 2, 4, 6]]).tolist()
    [[1.0, 2.0, 2.0, 1.0]]
    """

    win_length: Annotated[int, between(3, 2**16)] = 5
    pad_mode: BorderType = BorderType.EDGE

    layout = ("frequency", "time")

    def compute(self, x: np.ndarray, rng: Rng) -> np.ndarray:
        reach, frames = (self.win_length - 1) // 2, x.shape[-1]
        wide, steps, total = padded(x, reach, reach, self.pad_mode), range(-reach, reach + 1), np.zeros_like(x)
        for step in steps:
            total += step * wide[..., reach + step :][..., :frames]
        return total / sum(step * step for step in steps)


class SlidingWindowCmn(AudioTransform):
    """Take from each frame of (..., time, feature) the mean of a window, and with `norm_vars` divide by its deviation.

    The window is the frame and the `cmn_window` before it, and at the start at least the first `min_cmn_window`. With
    `center` it is the `cmn_window` frames around it.

    >>> SlidingWindowCmn()([[1], [3]]).tolist()
    [[-1.0], [1.0]]
    """

    cmn_window: Annotated[int, between(1, 2**31)] = 600
    min_cmn_window: Annotated[int, between(0, 2**31)] = 100
    center: bool = False
    norm_vars: bool = False

    layout = ("time", "feature")

    def compute(self, x: np.ndarray, rng: Rng) -> np.ndarray:
        frames, times = x.shape[-2], np.arange(x.shape[-2])
        starts = (times - self.cmn_window // (2 if self.center else 1)).clip(0)
        ends = starts + self.cmn_window if self.center else np.maximum(times + 1, self.min_cmn_window)
        starts, ends = (starts - (ends - frames).clip(0)).clip(0), ends.clip(max=frames)

        def window_means(values: np.ndarray) -> np.ndarray:
            sums = np.insert(values.cumsum(-2), 0, 0, axis=-2)
            return (sums[..., ends, :] - sums[..., starts, :]) / (ends - starts)[:, None]

        exact = x.astype(np.float64) - x[..., :1, :]
        means = window_means(exact)
        if not self.norm_vars:
            return exact - means
        return (exact - means) / np.sqrt((window_means(exact**2) - means**2).clip(1e-10))
