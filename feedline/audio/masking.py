"""Masks over the frequencies or the frames of a spectrogram, as in SpecAugment."""

from typing import Annotated, Literal

import numpy as np

from feedline.audio.base import AudioTransform, Count
from feedline.extend import Rng, at_least

_FREQUENCY, _TIME = 1, 2


class _Masking(AudioTransform):
    layout = ("frequency", "time")
    cost = 3e-5

    def masked(self, x: np.ndarray, axis: int, start: int, width: int, value: float, rng: Rng) -> np.ndarray:
        """Where the transform is random, `start` is the earliest and `width` the greatest, for each channel anew."""
        result = x.copy()
        planes = result.reshape(-1, *x.shape[-2:])
        size = planes.shape[axis]
        if not self.random and start + width > size:
            raise ValueError(f"the mask ends at {start + width}, and the {self.layout[axis - 1]} axis at {size}.")
        room = max(0, size - start)
        for plane in planes if axis == _FREQUENCY else planes.swapaxes(1, 2):
            count = rng.integer(0, min(width, room)) if self.random else width
            first = start + rng.integer(0, room - count) if self.random else start
            plane[first : first + count] = value
        return result


class FrequencyMasking(_Masking):
    """Set `freq_mask_param` frequencies from `mask_start` on to `mask_value`. That mask is the same for every row.

    With `iid_masks`, each channel draws a width up to `freq_mask_param`, and a place from `mask_start` on.

    >>> FrequencyMasking(False, 1, 1)(np.ones((3, 1))).tolist()
    [[1.0], [0.0], [1.0]]
    """

    iid_masks: bool = False
    freq_mask_param: Count = 0
    mask_start: Count = 0
    mask_value: float = 0.0

    def prepare(self) -> None:
        self.random = self.iid_masks

    def compute(self, x: np.ndarray, rng: Rng) -> np.ndarray:
        return self.masked(x, _FREQUENCY, self.mask_start, self.freq_mask_param, self.mask_value, rng)


class TimeMasking(_Masking):
    """As `FrequencyMasking`, over frames.

    >>> TimeMasking(False, 2)(np.ones((1, 3))).tolist()
    [[0.0, 0.0, 1.0]]
    """

    iid_masks: bool = False
    time_mask_param: Count = 0
    mask_start: Count = 0
    mask_value: float = 0.0

    def prepare(self) -> None:
        self.random = self.iid_masks

    def compute(self, x: np.ndarray, rng: Rng) -> np.ndarray:
        return self.masked(x, _TIME, self.mask_start, self.time_mask_param, self.mask_value, rng)


class MaskAlongAxis(_Masking):
    """One fixed mask, over frequencies with an `axis` of 1 and over frames with 2.

    >>> MaskAlongAxis(1, 1, 7, 2)(np.ones((1, 3))).tolist()
    [[1.0, 7.0, 1.0]]
    """

    mask_start: Count
    mask_width: Annotated[int, at_least(1)]
    mask_value: float
    axis: Literal[1, 2]

    def compute(self, x: np.ndarray, rng: Rng) -> np.ndarray:
        return self.masked(x, self.axis, self.mask_start, self.mask_width, self.mask_value, rng)


class MaskAlongAxisIID(_Masking):
    """As `MaskAlongAxis`, with a width up to `mask_param` and a place that each channel draws.

    >>> bool(MaskAlongAxisIID(2, 0, 2)(np.ones((1, 5))).sum() >= 3)
    True
    """

    mask_param: Count
    mask_value: float
    axis: Literal[1, 2]

    random = True

    def compute(self, x: np.ndarray, rng: Rng) -> np.ndarray:
        return self.masked(x, self.axis, 0, self.mask_param, self.mask_value, rng)
