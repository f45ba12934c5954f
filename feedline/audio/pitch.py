"""Stretching time without changing pitch, changing pitch without stretching time, and measuring pitch."""

import math
from typing import Annotated

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from feedline.audio.base import AudioTransform, Positive, as_complex, as_pairs
from feedline.audio.fourier import Stft, padded
from feedline.audio.resampling import resampler
from feedline.audio.utils import BorderType, Rate, Size, WindowType, require_small
from feedline.extend import Rng, Rule


def _stretched(spectra: np.ndarray, rate: float, bins: int) -> np.ndarray:
    """A phase vocoder: read the frames `rate` times as fast, and let each bin's phase turn as it did between them.

    The advance that is expected of a bin drops out: the hop stays the same, so only whole turns depend on it.
    """
    if bins != spectra.shape[-2]:
        raise ValueError(f"expected {bins} frequencies, got {spectra.shape[-2]}.")
    if rate == 1:
        return spectra
    require_small("the stretched spectrogram", spectra.size / rate)
    times = np.arange(math.ceil(spectra.shape[-1] / rate)) * rate
    frames, spectra = times.astype(np.int64), padded(spectra, 0, 2)
    sizes, angles = np.abs(spectra), np.angle(spectra)
    part = (times - frames).astype(sizes.dtype)
    turns = np.concatenate([angles[..., :1], np.diff(angles)[..., frames[:-1]]], axis=-1).cumsum(-1, np.float64)
    phases = (turns - 2 * np.pi * np.rint(turns / (2 * np.pi))).astype(sizes.dtype)
    return (sizes[..., frames] * (1 - part) + sizes[..., frames + 1] * part) * (np.cos(phases) + 1j * np.sin(phases))


class PhaseVocoder(AudioTransform):
    """Play a complex spectrogram (..., frequency, time, 2) `rate` times as fast, at the same pitch.

    `phase_advance` has a row per frequency. Its values change no result, since they only add whole turns to a phase.

    >>> PhaseVocoder(2, np.zeros((5, 1)))(np.ones((5, 8, 2))).shape
    (5, 4, 2)
    """

    rate: Positive
    phase_advance: Annotated[np.ndarray, Rule(lambda x: x.shape[1:] == (1,), "have the shape (frequency, 1)")]

    layout = ("frequency", "time", "2")
    cost = 5e-3

    def compute(self, x: np.ndarray, rng: Rng) -> np.ndarray:
        return as_pairs(_stretched(as_complex(x), self.rate, len(self.phase_advance)))


class TimeStretch(AudioTransform):
    """`PhaseVocoder` at `fixed_rate`, for the result of `Spectrogram(power=0)`. `hop_length` changes no result.

    >>> TimeStretch(fixed_rate=0.5)(np.ones((201, 8, 2))).shape
    (201, 16, 2)
    """

    hop_length: Size | None = None
    n_freq: Size = 201
    fixed_rate: Positive | None = None

    layout = PhaseVocoder.layout
    cost = PhaseVocoder.cost

    def compute(self, x: np.ndarray, rng: Rng) -> np.ndarray:
        return as_pairs(_stretched(as_complex(x), self.fixed_rate or 1, self.n_freq))


class PitchShift(AudioTransform):
    """Raise the pitch of (..., time) by `n_steps` of the `bins_per_octave`, and keep its length.

    `hop_length` is by default a quarter of `win_length`.

    >>> PitchShift(16000, 4)(np.zeros(2000)).shape
    (2000,)
    """

    sample_rate: Rate
    n_steps: float
    bins_per_octave: Annotated[int, Rule(bool, "not be 0")] = 12
    n_fft: Size = 512
    win_length: Size | None = None
    hop_length: Size | None = None
    window: WindowType = WindowType.HANN

    cost = 1e-2

    def prepare(self) -> None:
        self.require(abs(octaves := self.n_steps / self.bins_per_octave) <= 8, "the shift must be within 8 octaves")
        hop = self.hop_length or max(1, (self.win_length or self.n_fft) // 4)
        self._stft, self._rate = Stft(self, self.n_fft, self.win_length, hop, self.window), 2.0**-octaves

    def compute(self, x: np.ndarray, rng: Rng) -> np.ndarray:
        stft, length = self._stft, x.shape[-1]
        longer = stft.inverse(_stretched(stft.spectra(x), self._rate, stft.bins), max(1, round(length / self._rate)))
        wave = resampler(max(1, int(self.sample_rate / self._rate)), self.sample_rate)(longer)[..., :length]
        return padded(wave, 0, length - wave.shape[-1])


class DetectPitchFrequency(AudioTransform):
    """The pitch in hertz of each `frame_time` seconds, from the lag at which the signal is most like itself.

    Each result is the median of `win_length` frames, so the last `win_length // 2` frames have none.

    >>> DetectPitchFrequency(8000)(np.sin(np.arange(4000) * np.pi / 20))[0].item()
    200.0
    """

    sample_rate: Rate
    frame_time: Positive = 0.01
    win_length: Size = 30
    freq_low: Positive = 85
    freq_high: Positive = 3400

    cost = 2e-2

    def prepare(self) -> None:
        shortest, longest = (math.ceil(self.sample_rate / hertz) for hertz in (self.freq_high, self.freq_low))
        self.require(shortest < longest, "freq_low must be below freq_high and sample_rate")
        self._lags = range(shortest + 1, longest + 1)

    def _likeness(self, x: np.ndarray) -> np.ndarray:
        """(..., frame, lag): each frame's product with the stretch that much later, over that stretch's energy."""
        size = math.ceil(self.sample_rate * self.frame_time)
        count = math.ceil(x.shape[-1] / size)
        require_small("the correlations", x[..., 0].size * count * len(self._lags))
        wide = padded(x.astype(np.float64), 0, count * size + self._lags.stop - x.shape[-1])
        spans = sliding_window_view(wide, size + self._lags.stop, axis=-1)[..., ::size, :]
        frames, later = spans[..., :size], sliding_window_view(spans, size, axis=-1)[..., self._lags.start : -1, :]
        energies = (1e-9 + np.sqrt(np.einsum("...k,...k", later, later))) ** 2
        return np.einsum("...k,...lk->...l", frames, later) / energies

    def compute(self, x: np.ndarray, rng: Rng) -> np.ndarray:
        likeness = self._likeness(x)
        # Twice the period fits as well as the period does, so a lag in the lower half wins if it is nearly as good.
        short = likeness[..., : max(1, self._lags[-1] // 2 - self._lags.start + 1)]
        best = np.where(short.max(-1) > 0.99 * likeness.max(-1), short.argmax(-1), likeness.argmax(-1))
        middle = (self.win_length - 1) // 2
        if best.shape[-1] + middle < self.win_length:
            raise ValueError(f"the signal has {best.shape[-1]} frames, too few for a win_length of {self.win_length}.")
        require_small("the windows of the median", best.size * self.win_length)
        windows = sliding_window_view(padded(best, middle, 0, BorderType.EDGE), self.win_length, axis=-1)
        return self.sample_rate / (np.partition(windows, middle)[..., middle] + self._lags.start)
