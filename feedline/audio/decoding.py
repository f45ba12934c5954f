"""From the bytes of an audio file to a waveform."""

import functools
import io
import os
from dataclasses import KW_ONLY
from typing import Any, BinaryIO, Self

import numpy as np

from feedline.audio.base import AudioTransform, NotNegative, Positive
from feedline.audio.formats import whole
from feedline.audio.fourier import padded
from feedline.audio.resampling import resampler
from feedline.audio.utils import MOST_VALUES, Rate, require_small
from feedline.extend import Rng, as_file, import_extra
from feedline.native import _audio

_UNKNOWN = 2**63 - 1  # the length of a FLAC file that was written to a pipe
_BLOCK = 1 << 16
_MOST_TAGS = _SMALL_FILE = 1 << 24  # bytes
_SPEED_UP = 3  # about how many samples the FLAC kernel decodes in the time that libsndfile takes for one


@functools.cache
def _sound_file() -> Any:
    class Forward(import_extra("soundfile", "audio").SoundFile):  # type: ignore[misc]
        def seekable(self) -> bool:
            """`seek` works all the same. This spares the one after each read, which decodes a stretch again."""
            return False

    return Forward


class _Guarded:
    """A file for libsndfile, which would print a failure to read it, and take it for the file's end."""

    def __init__(self, file: BinaryIO) -> None:
        self._file: Any = file
        self.seek, self.tell = file.seek, file.tell
        self._failure: BaseException | None = None

    def readinto(self, buffer: Any) -> int:
        try:
            return 0 if self._failure else self._file.readinto(buffer)
        except BaseException as failure:
            self._failure = failure
            return 0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        if self._failure:
            raise self._failure


def _length(sound: Any) -> int:
    """The samples in each channel."""
    if sound.frames != _UNKNOWN:
        return int(sound.frames)
    length = 0
    while count := len(sound.read(_BLOCK, "int16")):
        require_small("the waveform", (length := length + count) * sound.channels)
    sound.seek(0)
    return length


def _whole_flac(file: BinaryIO, channels: int, length: int) -> np.ndarray | None:
    """By feedline's own kernel, or None for a file that it leaves to libsndfile."""
    position, out = file.tell(), np.empty((channels, length), np.float32)
    size = file.seek(0, os.SEEK_END)
    file.seek(0)
    data = file.read(min(size, out.nbytes + _MOST_TAGS))
    file.seek(position)
    return out if _audio.decode_flac(data, out) else None


def _samples(sound: Any, file: BinaryIO, start: int, stop: int, length: int) -> np.ndarray:
    """(channel, time). It also seeks to a FLAC file's end, so that a cut is noticed wherever the window lies."""
    if (stop - start) * sound.channels > MOST_VALUES:
        raise ValueError(
            f"it has {stop - start:,} samples in {sound.channels} channels, and the limit is {MOST_VALUES:,} in all. "
            "Decode a window of it, with duration."
        )
    if sound.format == "FLAC" and length <= min(_SPEED_UP * (stop - start), MOST_VALUES // sound.channels):
        if (channels := _whole_flac(file, sound.channels, length)) is not None:
            return channels[:, start:stop]
    if start:
        sound.seek(start)
    samples = sound.read(stop - start, "float32", always_2d=True)
    if len(samples) < stop - start or "reports a hole" in sound.extra_info:
        raise ValueError(f"the file is cut or damaged: it gave {len(samples):,} of {stop - start:,} samples.")
    if stop < length and sound.format == "FLAC":
        sound.seek(length - 1)
    return samples.T


class Decode(AudioTransform):
    """From the bytes of a WAV, AIFF, FLAC, MP3, Ogg Vorbis or Opus file to float32 (channels, time), within -1 and 1.

    `sample_rate` resamples as `Resample` does, and `mono` takes the mean of the channels. `duration` decodes only a
    window of so many seconds, at a random place unless `offset` gives its start. What the file lacks of it is zeros,
    or with `pad=False` left out. `with_rate` gives the sample rate as a second column. It needs `feedline[audio]`.

    >>> import soundfile
    >>> soundfile.write("stereo.flac", np.zeros((44100, 2)), 44100)
    >>> Decode(16000, mono=True, duration=0.5)(np.fromfile("stereo.flac", np.uint8)).shape
    (1, 8000)
    """

    sample_rate: Rate | None = None
    mono: bool = False
    _: KW_ONLY
    duration: Positive | None = None
    offset: NotNegative | None = None
    pad: bool = True
    with_rate: bool = False

    cost = 3e-3

    def prepare(self) -> None:
        _sound_file()  # a missing package is no fault of a row
        self.random, self.keeps_columns = self.duration is not None and self.offset is None, not self.with_rate

    def apply(self, value: Any, rng: Rng) -> Any:
        return self.read(as_file(value), rng)

    def read(self, file: BinaryIO, rng: Rng, segment: tuple[float, float] | None = None) -> Any:
        """Decode from an open file. `segment` is the start and length in seconds of the only part that counts."""
        if self.duration is None and segment is None and file.seek(0, os.SEEK_END) <= _SMALL_FILE:
            file.seek(0)
            file = io.BytesIO(file.read())  # one read, in place of many
        try:
            with _Guarded(file := whole(file)) as guarded, _sound_file()(guarded) as sound:
                rate = self.sample_rate or sound.samplerate
                wave = self._wave(sound, file, rate, rng, segment)
        except import_extra("soundfile", "audio").LibsndfileError as error:
            raise ValueError(f"the file is cut or damaged: {error.error_string}") from None
        return (wave, np.int32(rate)) if self.with_rate else wave

    def _window(self, total: int, rate: int, rng: Rng, segment: tuple[float, float] | None) -> tuple[int, int]:
        """The first sample and the number of samples, among the `total` that the recording has at the new rate."""
        first, end = (round(segment[0] * rate), round(sum(segment) * rate)) if segment else (0, total)
        if segment and not (0 <= first < min(end, total) and end <= total + rate // 10):  # tables round their times
            raise ValueError(
                f"the file lasts {total / rate:g} s, and has no {segment[1]:g} s from {segment[0]:g} s on."
            )
        end = min(end, total)
        wanted = end if self.duration is None else max(1, round(self.duration * rate))
        first += rng.integer(0, max(0, end - first - wanted)) if self.random else round((self.offset or 0) * rate)
        if first >= end:
            raise ValueError(f"it ends at {end / rate:g} s, so it has no samples from {first / rate:g} s on.")
        return first, min(wanted, end - first)

    def _wave(self, sound: Any, file: BinaryIO, rate: int, rng: Rng, segment: tuple[float, float] | None) -> np.ndarray:
        length, resampling = _length(sound), resampler(sound.samplerate, rate) if rate != sound.samplerate else None
        first, count = self._window(resampling.length(length) if resampling else length, rate, rng, segment)
        start, stop = resampling.inputs_of(first, count) if resampling else (first, first + count)
        channels = _samples(sound, file, start := max(start, 0), min(stop, length), length)
        if self.mono and len(channels) > 1:
            channels = functools.reduce(np.add, channels)[None] / np.float32(len(channels))
        wave = resampling.outputs(channels, first, count, start) if resampling else channels
        return padded(wave, 0, max(0, round(self.duration * rate) - count)) if self.duration and self.pad else wave
