"""Effects that mix a waveform with an echo whose delay sweeps to and fro."""

import math
from typing import Annotated

import numpy as np

from feedline.audio.base import AudioTransform, per_signal
from feedline.audio.levels import Percent
from feedline.audio.utils import Interpolation, Modulation, Rate
from feedline.extend import Rng, between
from feedline.native import _audio


def _sweep(count: int, period: int, start: int, sinusoidal: bool) -> np.ndarray:
    """A wave between 0 and 1 that rises through 0.5 at the start of each period, from its sample `start` on."""
    turns = (np.arange(count) + start) % period / period
    return (np.sin(2 * np.pi * turns) + 1) / 2 if sinusoidal else np.abs(2 * ((turns + 0.75) % 1) - 1)


def _echo(x: np.ndarray, delays: np.ndarray, feedback: float, lag: bool, quadratic: bool = False) -> np.ndarray:
    def kernel(signal: np.ndarray, out: np.ndarray) -> None:
        _audio.delay_line(signal, delays, feedback, lag, quadratic, out)

    return per_signal(kernel, x, np.float64, x.shape[-1:])


class Phaser(AudioTransform):
    """Feed back `decay` of the sound, after a delay that sweeps up to `delay_ms`, `mod_speed` times a second."""

    sample_rate: Rate
    gain_in: Annotated[float, between(0, 1)] = 0.4
    gain_out: Annotated[float, between(0, 1e9)] = 0.74
    delay_ms: Annotated[float, between(0, 5)] = 3.0
    decay: Annotated[float, between(0, 0.99)] = 0.4
    mod_speed: Annotated[float, between(0.1, 2)] = 0.5
    sinusoidal: bool = True

    cost = 3e-3

    def compute(self, x: np.ndarray, rng: Rng) -> np.ndarray:
        longest = max(1, int(self.delay_ms / 1000 * self.sample_rate + 0.5))
        period = int(self.sample_rate / self.mod_speed + 0.5)
        sweep = _sweep(x.shape[-1], period, int(period / 4 + 0.5), self.sinusoidal)
        dry, delays = x * self.gain_in, longest - np.floor(sweep * (longest - 1) + 0.5)
        return ((dry + self.decay * _echo(dry, delays, self.decay, lag=False)) * self.gain_out).clip(-1, 1)


class Flanger(AudioTransform):
    """Mix (..., channel, time) with its echo, whose delay sweeps from `delay` over `depth` milliseconds.

    It sweeps `speed` times a second. `regen` is the feedback, `width` the echo's level, and `phase` the part of a
    sweep from one channel to the next, all in percent.
    """

    sample_rate: Rate
    delay: Annotated[float, between(0, 30)] = 0.0
    depth: Annotated[float, between(0, 10)] = 2.0
    regen: Annotated[float, between(-95, 95)] = 0.0
    width: Percent = 71.0
    speed: Annotated[float, between(0.1, 10)] = 0.5
    phase: Percent = 25.0
    modulation: Modulation = Modulation.SINUSOIDAL
    interpolation: Interpolation = Interpolation.LINEAR

    layout = ("channel", "time")
    cost = 3e-3

    def compute(self, x: np.ndarray, rng: Rng) -> np.ndarray:
        ends = self.delay, self.delay + self.depth
        shortest, longest = (math.floor(ms / 1000 * self.sample_rate + 0.5) for ms in ends)
        period, feedback, wet = max(1, int(self.sample_rate / self.speed)), self.regen / 100, self.width / 100
        echoes, quadratic = np.empty(x.shape), self.interpolation == Interpolation.QUADRATIC
        for channel in range(x.shape[-2]):
            start = int(period * 0.75 + 0.5) + int(channel * period * self.phase / 100 + 0.5)
            sweep = _sweep(x.shape[-1], period, start, self.modulation == Modulation.SINUSOIDAL)
            delays = shortest + sweep * (longest - shortest)
            echoes[..., channel, :] = _echo(x[..., channel, :], delays, feedback, True, quadratic)
        return ((x + echoes * wet * (1 - abs(feedback))) / (1 + wet)).clip(-1, 1)
