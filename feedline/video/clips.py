"""Clips: a few frames of a video, on a regular grid of times."""

import itertools
import math
from collections.abc import Mapping
from dataclasses import KW_ONLY
from fractions import Fraction
from typing import Annotated, Any, BinaryIO, Literal

import numpy as np

from feedline.extend import FileReader, PerFileDataset, Rng, Transform, as_file, between, checked
from feedline.video.containers import pyav
from feedline.video.reading import opened

_READ = (".mp4", ".m4v", ".mov", ".3gp", ".mkv", ".webm", ".avi", ".wmv", ".ts", ".mts", ".m2ts", ".h264", ".h265")
_UNREAD = (".mpg", ".mpeg", ".flv", ".ogv")  # listed so that they are named as bad rows, and not passed over in silence
_Number = Annotated[int, between(1, 2**20)]


class DecodeClip(Transform):
    """From the bytes of a video file to a clip: upright uint8 RGB of shape (frames, height, width, 3).

    The video counts as having `fps` frames a second, by default its own rate, and the clip takes every `stride`-th of
    them. With a `stride` of None, it takes one from each of `frames` equal parts of the video. `sampling` places the
    clip, or the frame within each part, at random or evenly, which for one clip is in the middle. A video that is too
    `short` has its last frame repeated, loops, or is a bad row. `with_times` gives the frames' times in seconds as a
    second column. It needs `feedline[video]`.
    """

    frames: _Number = 16
    stride: _Number | None = 1
    _: KW_ONLY
    sampling: Literal["random", "even"] = "random"
    fps: Annotated[float, between(0.001, 10_000)] | None = None
    short: Literal["repeat", "loop", "error"] = "repeat"
    with_times: bool = False

    def prepare(self) -> None:
        pyav()  # a missing package is no fault of a row
        self.random, self.keeps_columns = self.sampling == "random", not self.with_times
        self.cost = 2e-3 * self.frames

    def _numbers(self, count: int, rng: Rng, part: int, parts: int) -> list[int]:
        """Which of the video's `count` frames make the clip."""
        step = self.stride or 1
        if (room := count - 1 - (self.frames - 1) * step) < 0:
            if self.short == "error":
                raise ValueError(f"the video has {count} frames, and a clip needs {count - room}.")
            numbers = range(0, self.frames * step, step)
            return [number % count if self.short == "loop" else min(number, count - 1) for number in numbers]
        if self.stride is None:
            ends = [index * count // self.frames for index in range(self.frames + 1)]
            if self.random:
                return [rng.integer(start, end - 1) for start, end in itertools.pairwise(ends)]
            return [start + (end - start) * (2 * part + 1) // (2 * parts) for start, end in itertools.pairwise(ends)]
        first = rng.integer(0, room) if self.random else room * part // (parts - 1) if parts > 1 else room // 2
        return list(range(first, first + self.frames * step, step))

    def read(self, file: BinaryIO, rng: Rng, part: int = 0, parts: int = 1) -> Any:
        """Decode from an open file. With even sampling, this is clip number `part` of `parts`."""
        with opened(file) as video:
            video.require_room(self.frames)
            rate = Fraction(self.fps).limit_denominator(1001) if self.fps else video.rate
            # Stored times are rounded, so each frame is looked for half a frame after it is due.
            step, half = video.second / rate, video.second / video.rate / 2
            count = math.ceil((video.last() - video.start + half) / step)
            numbers = self._numbers(count, rng, part, parts)
            clip = video.frames_at([video.start + math.floor(number * step + half) for number in numbers])
        return (clip, np.array(numbers) / float(rate)) if self.with_times else clip

    def apply(self, value: Any, rng: Rng) -> Any:
        return self.read(as_file(value), rng)

    def preview_image(self, value: np.ndarray) -> np.ndarray:
        """The frames themselves, which makes them a strip."""
        return value


class ClipReader(FileReader):
    """What `ClipDataset` does with each file."""

    decode: DecodeClip
    clips_per_video: _Number

    extensions = (*_READ, *_UNREAD)

    def prepare(self) -> None:
        self.rows_per_file, self.cost = self.clips_per_video, self.decode.cost

    def columns(self) -> list[str]:
        return ["video", "times"] if self.decode.with_times else ["video"]

    def read(self, file: BinaryIO, part: int, row: Mapping[str, Any], rng: Rng) -> Any:
        return self.decode.read(file, rng, part, self.clips_per_video)

    def preview_image(self, value: np.ndarray) -> np.ndarray:
        return self.decode.preview_image(value)


class ClipDataset(PerFileDataset):
    """Clips of the videos in a folder, a table of paths or tar shards, in the column `video`.

    Each video gives `clips_per_video` rows, which with even sampling reach from its start to its end. Only the part of
    a file that a clip needs is read. The clip's arguments are those of `DecodeClip`, and `with_times` adds the column
    `times`. `files` and the other arguments are those of `extend.PerFileDataset`.
    """

    @checked
    def __init__(
        self,
        files: Any,
        frames: _Number = 16,
        stride: _Number | None = 1,
        clips_per_video: _Number = 1,
        *,
        sampling: Literal["random", "even"] = "random",
        fps: float | None = None,
        short: Literal["repeat", "loop", "error"] = "repeat",
        with_times: bool = False,
        **options: Any,
    ) -> None:
        decode = DecodeClip(frames, stride, sampling=sampling, fps=fps, short=short, with_times=with_times)
        super().__init__(files, ClipReader(decode, clips_per_video), **options)
