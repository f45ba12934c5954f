"""Finding where speech starts."""

import math
from collections.abc import Iterator

import numpy as np

from feedline.audio.base import AudioTransform, Finite, NotNegative, Positive
from feedline.audio.utils import Rate, require_small
from feedline.extend import Rng


def _taper(size: int) -> np.ndarray:
    return np.hanning(size + 1)[:-1] * 2 / math.sqrt(size)


class Vad(AudioTransform):
    """Cut the silence and the noise before the first speech in any channel of (..., time). Times are in seconds.

    `measure_freq` times a second it takes a spectrum, less a running estimate of the noise, and measures the power of
    its cepstrum at the pitches of a voice. Speech starts once that, smoothed over `trigger_time`, reaches
    `trigger_level`. Bursts within `search_time` before it that are at most `allowed_gap` apart are kept, and so is
    `pre_trigger_time` more. A waveform without speech is cut to its last `search_time` or so.
    """

    sample_rate: Rate
    trigger_level: Finite = 7.0
    trigger_time: NotNegative = 0.25
    search_time: NotNegative = 1.0
    allowed_gap: NotNegative = 0.25
    pre_trigger_time: NotNegative = 0.0
    boot_time: NotNegative = 0.35
    noise_up_time: NotNegative = 0.1
    noise_down_time: NotNegative = 0.01
    noise_reduction_amount: NotNegative = 1.35
    measure_freq: Positive = 20.0
    measure_duration: Positive | None = None
    measure_smooth_time: NotNegative = 0.4
    hp_filter_freq: Positive = 50.0
    lp_filter_freq: Positive = 6000.0
    hp_lifter_freq: Positive = 150.0
    lp_lifter_freq: Positive = 2000.0

    cost = 5e-3

    def prepare(self) -> None:
        rate = self.sample_rate
        self._span = int(rate * (self.measure_duration or 2 / self.measure_freq) + 0.5)
        self._period = int(rate / self.measure_freq + 0.5)
        self.require(self._span > 0 and self._period > 0, "a measurement and its period must last a sample or more")
        self._size = size = max(16, 1 << (self._span - 1).bit_length())
        require_small("a measurement", size)
        low, high = (int(hertz / rate * size + 0.5) for hertz in (self.hp_filter_freq, self.lp_filter_freq))
        self._band = slice(max(low, 1), min(high, size // 2))
        self.require(self._band.start < self._band.stop, "hp_filter_freq must be below lp_filter_freq")
        shortest, longest = rate / 2 / self.lp_lifter_freq, rate / 2 / self.hp_lifter_freq
        self._pitches = slice(math.ceil(shortest), min(math.floor(longest), size // 4))
        self.require(self._pitches.start < self._pitches.stop, "hp_lifter_freq must be below lp_lifter_freq")

    def _kept(self, seconds: float) -> float:
        """The part of a running mean with this time constant that outlasts one measurement."""
        return math.exp(-1 / (seconds * self.measure_freq)) if seconds else 0.0

    def _measures(self, channels: np.ndarray) -> Iterator[np.ndarray]:
        """For each period, how much each channel sounds like a voice: 0 or more, on a logarithmic scale."""
        band, booting_until = self._band, int(self.boot_time * self.measure_freq - 0.5)
        in_time, in_frequency = _taper(self._span), _taper(band.stop - band.start)
        spectrum = noise = np.zeros((len(channels), band.stop - band.start))
        for count, start in enumerate(range(0, channels.shape[1] - self._span + 1, self._period)):
            booting = count <= booting_until
            now = np.abs(np.fft.rfft(channels[:, start : start + self._span] * in_time, self._size))[:, band]
            spectrum = now + (spectrum - now) * (
                count / (count + 1) if booting else self._kept(self.measure_smooth_time)
            )
            power = spectrum**2
            kept = np.where(power > noise, self._kept(self.noise_up_time), self._kept(self.noise_down_time))
            noise = power if booting else power + (noise - power) * kept
            clean = np.sqrt((power - self.noise_reduction_amount * noise).clip(0)) * in_frequency
            voiced = np.abs(np.fft.rfft(clean, self._size // 2)[:, self._pitches]) ** 2
            yield (21 + np.log(voiced.mean(1).clip(1e-300))).clip(0)

    def _lead(self, latest_first: list[float], searched: int) -> int:
        """How many of a channel's measurements before the trigger belong to the speech."""
        gap = int(self.allowed_gap * self.measure_freq + 0.5)
        burst = silence = searched
        for back, measure in enumerate([*latest_first, 0.0][:searched]):
            if measure >= self.trigger_level and back <= burst + gap:
                burst = silence = back
            elif measure == 0 and burst >= silence:
                silence = back
        return max(0, min(silence, searched - 1))

    def compute(self, x: np.ndarray, rng: Rng) -> np.ndarray:
        searched, history = math.ceil(self.search_time * self.measure_freq), []
        level, lead, start = np.zeros(1), searched, x.shape[-1] - self._span
        for count, measures in enumerate(self._measures(x.reshape(-1, x.shape[-1]))):
            history.append(measures)
            level = measures + (level - measures) * self._kept(self.trigger_time)
            if (triggered := level >= self.trigger_level).any():
                channels = np.array(history[::-1]).T[triggered.argmax() :]
                lead, start = max(self._lead(one.tolist(), searched) for one in channels), count * self._period
                break
        return x[..., max(0, start - lead * self._period - int(self.pre_trigger_time * self.sample_rate + 0.5)) :]
