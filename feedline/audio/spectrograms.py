"""From waveforms to spectrograms, and back."""

from typing import Annotated, Any

import numpy as np

from feedline.audio.base import AudioTransform, Count, NotNegative, Positive, as_complex, as_pairs
from feedline.audio.fourier import Stft, padded
from feedline.audio.utils import BorderType, Rate, Size, WindowType
from feedline.extend import Rng, Rule, at_least


class Spectrogram(AudioTransform):
    """From (..., time) to the magnitudes (..., frequency, frame) of its short-time Fourier transform, to a `power`.

    A `power` of 0 gives the complex values, as (..., frequency, frame, 2). `win_length` is by default `n_fft`, and
    `hop_length` half of it. `pad` adds zeros at both ends, and `normalized` scales the window to an energy of 1.

    >>> Spectrogram(400, hop_length=160)(np.zeros((1, 16000))).shape
    (1, 201, 101)
    """

    n_fft: Size = 400
    win_length: Size | None = None
    hop_length: Size | None = None
    pad: Count = 0
    window: WindowType = WindowType.HANN
    power: NotNegative = 2.0
    normalized: bool = False
    center: bool = True
    pad_mode: BorderType = BorderType.REFLECT
    onesided: bool = True

    def prepare(self) -> None:
        self._stft = stft_of(self)

    def compute(self, x: np.ndarray, rng: Rng) -> np.ndarray:
        x = padded(x, self.pad, self.pad)
        result = self._stft.magnitudes(x, self.power) if self.power else self._stft.spectra(x)
        if not self.onesided:
            result = np.concatenate([result, result[..., (self.n_fft - 1) // 2 : 0 : -1, :].conj()], axis=-2)
        return result if self.power else as_pairs(result)


def stft_of(op: Any) -> Stft:
    """For a transform that has the arguments of `Spectrogram`."""
    return Stft(op, op.n_fft, op.win_length, op.hop_length, op.window, op.center, op.pad_mode, op.normalized)


class InverseSpectrogram(AudioTransform):
    """The waveform that `Spectrogram(power=0)` with these arguments was given, cut or padded to `length`.

    >>> InverseSpectrogram(1000)(Spectrogram(power=0)(np.ones(1000))).round(6).min().item()
    1.0
    """

    length: Count | None = None
    n_fft: Size = 400
    win_length: Size | None = None
    hop_length: Size | None = None
    pad: Count = 0
    window: WindowType = WindowType.HANN
    normalized: bool = False
    center: bool = True
    pad_mode: BorderType = BorderType.REFLECT
    onesided: bool = True

    layout = ("frequency", "time", "2")

    def prepare(self) -> None:
        self._stft = stft_of(self)

    def compute(self, x: np.ndarray, rng: Rng) -> np.ndarray:
        if not self.onesided and x.shape[-3] != self.n_fft:
            raise ValueError(f"with onesided=False there must be {self.n_fft} frequencies, got {x.shape[-3]}.")
        spectra = as_complex(x if self.onesided else x[..., : self._stft.bins, :, :])
        wave = self._stft.inverse(spectra, self.length + 2 * self.pad if self.length else None)
        return wave[..., self.pad : wave.shape[-1] - self.pad]


class GriffinLim(AudioTransform):
    """A waveform with the given `Spectrogram`, by the fast Griffin-Lim algorithm, from random phases or from zeros.

    >>> GriffinLim(n_iter=2)(np.ones((201, 6))).shape
    (1000,)
    """

    n_fft: Size = 400
    n_iter: Annotated[int, at_least(1)] = 32
    win_length: Size | None = None
    hop_length: Size | None = None
    window_type: WindowType = WindowType.HANN
    power: Positive = 2.0
    momentum: Annotated[float, Rule(lambda x: 0 <= x < 1, "be at least 0 and below 1")] = 0.99
    length: Count | None = None
    rand_init: bool = True

    layout = ("frequency", "time")
    cost = 0.1

    def prepare(self) -> None:
        self._stft = Stft(self, self.n_fft, self.win_length, self.hop_length, self.window_type)
        self.random = self.rand_init

    def compute(self, x: np.ndarray, rng: Rng) -> np.ndarray:
        if x.min() < 0:
            raise ValueError("expected magnitudes, and got negative values. Put DBToAmplitude first.")
        stft, magnitudes, frames = self._stft, x ** (1 / self.power), x.shape[-1]
        phases = np.exp(2j * np.pi * rng.numpy().random(x.shape, np.float32)) if self.rand_init else np.complex64(1)
        same_frames = (frames - 1) * stft.hop + self.n_fft % 2  # the least length that has as many
        length = min(max(self.length or 0, same_frames, 1), same_frames + stft.hop - 1)
        before: Any = 0
        for _ in range(self.n_iter):
            rebuilt = stft.spectra(stft.inverse(magnitudes * phases, length))
            phases, before = rebuilt - before * (self.momentum / (1 + self.momentum)), rebuilt
            phases /= np.abs(phases) + 1e-16
        return stft.inverse(magnitudes * phases, self.length or None)


class SpectralCentroid(AudioTransform):
    """Each frame's mean frequency in hertz, weighted by magnitude: from (..., time) to (..., 1, frame). Silence is 0.

    >>> SpectralCentroid(8000)(np.sin(np.arange(2000) * np.pi / 2))[0, 5].round().item()
    2000.0
    """

    sample_rate: Rate
    n_fft: Size = 400
    win_length: Size | None = None
    hop_length: Size | None = None
    pad: Count = 0
    window: WindowType = WindowType.HANN

    def prepare(self) -> None:
        self._stft = Stft(self, self.n_fft, self.win_length, self.hop_length, self.window)

    def compute(self, x: np.ndarray, rng: Rng) -> np.ndarray:
        magnitudes = self._stft.magnitudes(padded(x, self.pad, self.pad), 1)
        hertz, totals = np.linspace(0, self.sample_rate // 2, self._stft.bins)[:, None], magnitudes.sum(-2)
        return ((hertz * magnitudes).sum(-2) / np.where(totals, totals, 1))[..., None, :]


class ComplexNorm(AudioTransform):
    """The magnitudes of complex values (..., 2), to a `power`.

    >>> ComplexNorm()([[3, 4]]).tolist()
    [5.0]
    """

    power: NotNegative = 1.0

    layout = ("2",)

    def compute(self, x: np.ndarray, rng: Rng) -> np.ndarray:
        return np.hypot(x[..., 0], x[..., 1]) ** self.power


class Angle(AudioTransform):
    """The phases of complex values (..., 2), in radians.

    >>> Angle()([[1, 0]]).tolist()
    [0.0]
    """

    layout = ("2",)

    def compute(self, x: np.ndarray, rng: Rng) -> np.ndarray:
        return np.arctan2(x[..., 1], x[..., 0])


class Magphase(ComplexNorm):
    """`ComplexNorm` and `Angle`, as two columns.

    >>> [part.tolist() for part in Magphase(2)([[3, 0]])]
    [[9.0], [0.0]]
    """

    keeps_columns = False

    def apply(self, value: Any, rng: Rng) -> tuple[np.ndarray, np.ndarray]:
        return super().apply(value, rng), Angle().apply(value, rng)
