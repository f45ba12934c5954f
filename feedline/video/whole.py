"""MindSpore's ways to read a video: every frame between two times, with the sound."""

import contextlib
import math
import os
from collections.abc import Iterator
from typing import Annotated, Any, BinaryIO, Literal

import numpy as np

from feedline.extend import Rng, Rule, Transform, as_file, at_least, checked, open_path
from feedline.video.containers import open_container, pyav
from feedline.video.reading import MOST_BYTES, opened

_Time = Annotated[float, at_least(0)]
_SLACK = 1e-4  # the ticks by which a time that was given as a float may be off


def _sound(file: BinaryIO, start: float, end: float) -> tuple[np.ndarray, dict[str, int]]:
    """The first sound track between two times in seconds, as float32 (channels, time), and its rate by name."""
    with open_container(file) as container:
        if not container.streams.audio or (stream := container.streams.audio[0]).codec_context is None:
            return np.zeros((1, 0), np.float32), {}
        rate, pieces, kept = stream.rate, [np.zeros((stream.channels, 0), np.float32)], 0
        converter, at = pyav().AudioResampler("fltp", stream.layout, rate), None
        for frame in container.decode(stream):
            at = round((frame.time or 0) * rate) if at is None else at
            for samples in (one.to_ndarray() for one in converter.resample(frame)):
                first, stop = (round(min(max(time * rate - at, 0), samples.shape[1])) for time in (start, end))
                at += samples.shape[1]
                if first < stop:
                    pieces.append(samples[:, first:stop])
                    kept += pieces[-1].nbytes
            if kept > MOST_BYTES:
                raise ValueError(f"its sound is over the limit of {MOST_BYTES:,} bytes.")
            if at >= end * rate:
                break
    return np.concatenate(pieces, axis=1), {"audio_fps": rate}


def _read(file: BinaryIO, start: float = 0, end: float = math.inf, unit: str = "pts") -> tuple[Any, Any, Any]:
    with opened(file) as video:
        if unit == "sec":
            start, end = np.floor(float(start * video.second) + _SLACK), np.ceil(float(end * video.second) - _SLACK)
        shown = video.timestamps()
        times = [time for time in shown if start <= time <= end]
        frames = np.ascontiguousarray(video.frames_at(times))
        since = until = -math.inf
        if times:  # the sound is that under these frames, and at the video's ends all that there is
            later = next((time for time in shown if time > end), math.inf)
            second = float(video.second)
            since, until = since if times[0] == shown[0] else times[0] / second, later / second
        sound, rates = _sound(file, since, until)
        return frames, sound, {"video_fps": float(video.rate), **rates}


@contextlib.contextmanager
def _file_for(owner: str, filename: str | os.PathLike) -> Iterator[BinaryIO]:
    try:
        with open_path(filename) as file:
            yield file
    except (OSError, ValueError) as error:
        raise RuntimeError(f"{owner}: cannot read {filename}: {error}") from None


@checked
def read_video(
    filename: str | os.PathLike,
    start_pts: _Time = 0,
    end_pts: _Time | None = None,
    pts_unit: Literal["pts", "sec"] = "pts",
) -> tuple[np.ndarray, np.ndarray, dict[str, Any]]:
    """The frames that are shown from `start_pts` to `end_pts`, both included, the sound under them, and their rates.

    The frames are upright uint8 RGB (frames, height, width, 3), and the sound is float32 (channels, time). The dict has
    `video_fps`, and `audio_fps` if there is sound. Times are in the stream's ticks, or with "sec" in seconds, which are
    rounded outward to ticks.
    """
    if end_pts is not None and end_pts < start_pts:
        raise ValueError(f"read_video: end_pts must be at least start_pts, got {end_pts} and {start_pts}.")
    with _file_for("read_video", filename) as file:
        return _read(file, start_pts, math.inf if end_pts is None else end_pts, pts_unit)


@checked
def read_video_timestamps(
    filename: str | os.PathLike,
    pts_unit: Annotated[str, Rule(("pts", "sec").__contains__, 'be "pts" or "sec"', RuntimeError)] = "pts",
) -> tuple[list[Any], float]:
    """When each frame is shown, in the stream's ticks or with "sec" in seconds, and the frames per second."""
    with _file_for("read_video_timestamps", filename) as file, opened(file) as video:
        times = video.timestamps()
        return [float(time / video.second) for time in times] if pts_unit == "sec" else times, float(video.rate)


class DecodeVideo(Transform):
    """From the bytes of a video file to two columns: all its frames and all its sound, as `read_video` gives them."""

    random = False
    cost = 0.1

    def prepare(self) -> None:
        pyav()  # a missing package is no fault of a row

    def apply(self, value: Any, rng: Rng) -> tuple[np.ndarray, np.ndarray]:
        return _read(as_file(value))[:2]

    def preview_image(self, value: np.ndarray) -> np.ndarray:
        """The frames themselves, which makes them a strip."""
        return value
