"""Sound as a picture, for `preview`."""

import numpy as np

_MOST_CHANNELS = 8  # a matrix with more rows is taken for a spectrogram
_HEIGHT, _WIDTH, _FRAME, _DECIBELS = 256, 512, 512, 80
_COLOURS = np.array([[0, 0, 12], [70, 20, 110], [185, 55, 100], [250, 140, 40], [255, 250, 190]])  # quiet to loud


def _powers(wave: np.ndarray) -> np.ndarray:
    """A frame for each column of the picture, however long the waveform is."""
    padded = np.pad(wave, _FRAME // 2)
    starts = np.linspace(0, len(wave), _WIDTH, dtype=np.int64)
    return np.abs(np.fft.rfft(padded[starts[:, None] + np.arange(_FRAME)] * np.hanning(_FRAME))).T ** 2


def picture_of(value: np.ndarray) -> np.ndarray:
    """The first channel of a waveform or a spectrogram in false colours: time to the right, and frequency upward."""
    x = np.nan_to_num(np.asarray(value, np.float64))
    if x.ndim > 2 and x.shape[-1] == 2:
        x = np.square(x).sum(-1)
    if x.ndim < 2 or (x.ndim == 2 and len(x) <= _MOST_CHANNELS):
        x = _powers(np.atleast_2d(x)[0])
    x = x.reshape(-1, *x.shape[-2:])[0]
    if x.min() >= 0:  # powers, and not yet decibels
        x = 10 * np.log10(np.maximum(x, (x.max() or 1) * 10 ** (-_DECIBELS / 10)))
    rows, columns = np.arange(_HEIGHT)[::-1] * x.shape[0] // _HEIGHT, np.arange(_WIDTH) * x.shape[1] // _WIDTH
    levels = (x[rows][:, columns] - x.min()) / (np.ptp(x) or 1) * (len(_COLOURS) - 1)
    return np.dstack([np.interp(levels, range(len(_COLOURS)), channel) for channel in _COLOURS.T]).astype(np.uint8)
