"""The short-time Fourier transform and its inverse."""

import functools
from collections.abc import Callable

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from feedline.audio.base import per_signal
from feedline.audio.utils import BorderType, WindowType, require_small
from feedline.native import _audio

_WINDOWS: dict[WindowType, Callable[[int], np.ndarray]] = {
    WindowType.BARTLETT: np.bartlett,
    WindowType.BLACKMAN: np.blackman,
    WindowType.HAMMING: np.hamming,
    WindowType.HANN: np.hanning,
    WindowType.KAISER: functools.partial(np.kaiser, beta=12.0),
}


def padded(x: np.ndarray, before: int, after: int, mode: BorderType = BorderType.CONSTANT) -> np.ndarray:
    """Along the last axis."""
    if not before + after:
        return x
    require_small("the padded signal", x[..., 0].size * (x.shape[-1] + before + after))
    return np.pad(x, [(0, 0)] * (x.ndim - 1) + [(before, after)], mode.value)


class Stft:
    """Frames of `n_fft` samples, `hop` apart. With `center`, frame t is centred on sample t * hop.

    Spectra have the axes (..., frequency, time). `owner` is the transform that errors name.
    """

    def __init__(
        self,
        owner: object,
        n_fft: int,
        win_length: int | None,
        hop_length: int | None,
        window: WindowType,
        center: bool = True,
        pad_mode: BorderType = BorderType.REFLECT,
        normalized: bool = False,
    ) -> None:
        if (width := win_length or n_fft) > n_fft:
            raise ValueError(f"{type(owner).__name__}: win_length must be at most n_fft, got {width} and {n_fft}.")
        self.size, self.hop, self.bins = n_fft, hop_length or max(1, width // 2), n_fft // 2 + 1
        self.margin, self.pad_mode = n_fft // 2 * center, pad_mode
        shape = _WINDOWS[window](width + 1)[:-1] if width > 1 else np.ones(1)
        shape = shape / np.sqrt(np.square(shape).sum()) if normalized else shape
        self.window = padded(shape, (n_fft - width) // 2, (n_fft - width + 1) // 2)

    def _extended(self, x: np.ndarray) -> tuple[np.ndarray, int]:
        """The signal with its margins, and its number of frames."""
        if x.shape[-1] + 2 * self.margin < self.size:
            raise ValueError(f"the signal has {x.shape[-1]} samples, and a frame needs {self.size}.")
        frames = (x.shape[-1] + 2 * self.margin - self.size) // self.hop + 1
        require_small("the spectrogram", x[..., 0].size * frames * self.bins)
        return padded(x, self.margin, self.margin, self.pad_mode), frames

    def spectra(self, x: np.ndarray) -> np.ndarray:
        """Complex, from 0 to half the sample rate."""
        frames = sliding_window_view(self._extended(x)[0], self.size, axis=-1)[..., :: self.hop, :]
        return np.fft.rfft(frames * self.window.astype(x.dtype)).swapaxes(-1, -2)

    def magnitudes(self, x: np.ndarray, power: float) -> np.ndarray:
        """`abs(spectra(x)) ** power`."""
        if x.dtype != np.float32 or not _audio.has_fast_transform(self.size):
            return np.abs(self.spectra(x)) ** power
        (signal, frames), window = self._extended(x), self.window.astype(np.float32)
        squares = per_signal(
            lambda one, out: _audio.power_spectra(one, self.hop, window, out), signal, np.float32, (self.bins, frames)
        )
        return squares if power == 2 else squares ** (power / 2)

    def _overlap_added(self, frames: np.ndarray) -> np.ndarray:
        """Frames (..., time, n_fft) summed at their places, in pieces of one hop, which do not overlap."""
        count, pieces = frames.shape[-2], -(-self.size // self.hop)
        require_small("the waveform", frames[..., 0, 0].size * (count + pieces) * self.hop)
        total = np.zeros((*frames.shape[:-2], count + pieces, self.hop), frames.dtype)
        for index in range(pieces):
            piece = frames[..., index * self.hop : (index + 1) * self.hop]
            total[..., index : index + count, : piece.shape[-1]] += piece
        return total.reshape(*frames.shape[:-2], -1)[..., : self.size + (count - 1) * self.hop]

    def inverse(self, spectra: np.ndarray, length: int | None = None) -> np.ndarray:
        """The signal whose spectra are nearest to these, cut or padded with zeros to `length`."""
        if spectra.shape[-2] != self.bins:
            raise ValueError(f"an n_fft of {self.size} needs {self.bins} frequencies, got {spectra.shape[-2]}.")
        frames = np.fft.irfft(spectra.swapaxes(-1, -2), self.size)
        window = self.window.astype(frames.dtype)
        signal = self._overlap_added(frames * window)
        weight = self._overlap_added(np.broadcast_to(window**2, frames.shape[-2:]))
        length = len(weight) - 2 * self.margin if length is None else length
        kept = (signal / np.where(weight > 1e-11, weight, np.inf))[..., self.margin : self.margin + length]
        return padded(kept, 0, length - kept.shape[-1])
