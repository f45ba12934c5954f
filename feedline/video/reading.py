"""The frames that a video shows at given times, with as little decoding as its format allows."""

import bisect
import contextlib
import functools
import itertools
import math
from collections.abc import Iterable, Iterator, Sequence
from fractions import Fraction
from typing import Any, BinaryIO, NamedTuple

import numpy as np

from feedline.video.containers import DECODING, MOST_PIXELS, open_container, pyav

MOST_BYTES = 2**32  # of the frames or the sound that one call gives

_FAR = 10  # seconds between two wanted frames from which the packets between them are not even read
_MOST_KEPT = 1 << 24  # bytes of packets that are kept for decoding; more are read again
_WITH_TIMES = ("mov", "matroska", "mpegts")  # the formats that say when each frame is shown


class _Missed(Exception):
    """Decoding from a key frame did not give a frame that the packets promised."""


class _Survey(NamedTuple):
    """When a stretch's key frames and all its frames are shown, and its packets unless they are too many to keep."""

    keys: list[int]
    shown: list[int]
    packets: list[Any] | None


def _latest(times: list[int], until: int) -> int:
    if not (past := bisect.bisect(times, until)):
        raise _Missed
    return times[past - 1]


def _upright(pixels: np.ndarray, matrix: Any) -> np.ndarray:
    """Frames as a display matrix shows them, to the nearest quarter turn. It takes (x, y) to (ax + cy, bx + dy)."""
    a, b, _, c, d = (1, 0, 0, 0, 1) if matrix is None else np.frombuffer(matrix, np.int32)[:5].tolist()
    if abs(b) > abs(a):
        pixels, a, d = pixels.swapaxes(-3, -2), c, b
    return pixels[..., :: -1 if d < 0 else 1, :: -1 if a < 0 else 1, :]


class Video:
    """The first video stream of a file. Times are in the stream's own ticks, of which `second` make a second.

    The first frame is shown at `start`. Where the packets do not say when they are shown, as in a raw stream or in AVI
    with B-frames, frame n is shown n / `rate` seconds after 0, and decoding always starts at the first.
    """

    def __init__(self, file: BinaryIO) -> None:
        self._file, self._av = file, pyav()
        self._container: Any = None
        self._stream: Any = None
        self._codec: Any = None

    def _rewind(self) -> None:
        """Open it anew, which unlike a seek reaches the very start in every format."""
        self.close()
        self._container = open_container(self._file)
        covers = self._av.stream.Disposition.attached_pic
        streams = [one for one in self._container.streams.video if not one.disposition & covers]
        if not streams or streams[0].codec_context is None:
            raise ValueError("the file has no video stream that FFmpeg can decode.")
        self._stream, self._codec = streams[0], streams[0].codec_context
        self._codec.options = dict(DECODING)
        for other in self._container.streams:
            if other.index != self._stream.index:
                other.discard = self._av.stream.Discard.all

    def _measure(self) -> None:
        self._rewind()
        stream, form = self._stream, self._container.format.name.partition(",")[0]
        self._form = form
        self.height, self.width = self._codec.height, self._codec.width
        if not 0 < self.height * self.width <= MOST_PIXELS:
            said = f"has {self.width} x {self.height} pixels" if self.width else "is damaged or too large"
            raise ValueError(f"a frame {said}; the limit is {MOST_PIXELS:,} pixels.")
        if (first := next(packets := self._from_key(), None)) is None:
            raise ValueError("the video has no key frame.")
        raw, self.second = form in ("h264", "hevc"), 1 / Fraction(stream.time_base)
        usual, mean = stream.guessed_rate, None if raw else stream.average_rate
        if form == "avi":  # its header counts the empty frames that fill the gaps between the real ones
            usual = mean = self.second / (math.gcd(*(one.dts - first.dts for one in itertools.islice(packets, 8))) or 1)
        if not (rate := usual if usual and (not mean or abs(usual - mean) < mean / 10) else mean):
            raise ValueError("the video does not state its frame rate.")
        self.rate = Fraction(rate)
        self._timed = first.pts is not None and (form in _WITH_TIMES or not (raw or self._codec.has_b_frames))
        self.start = max(first.pts, stream.start_time or 0) if self._timed else 0

    def close(self) -> None:
        if self._container is not None:
            self._container.close()
        self._container = self._stream = self._codec = None

    def _packets(self) -> Iterator[Any]:
        for packet in self._container.demux(self._stream):
            if packet.is_corrupt:
                raise ValueError(f"the file is cut or damaged at byte {packet.pos or 0:,}.")
            if packet.size:
                yield packet

    def _from_key(self) -> Iterator[Any]:
        return itertools.dropwhile(lambda packet: not packet.is_keyframe, self._packets())

    def _seek(self, time: int) -> Iterator[Any]:
        """The packets from a key frame that is shown at `time` or before. A seek may land late, so it backs up."""
        back = 0
        while self._timed and time - back > self.start - self.second:
            with contextlib.suppress(self._av.FFmpegError):
                self._container.seek(time - back, stream=self._stream)
                for packet in (packets := self._packets()):
                    if packet.is_keyframe and packet.pts is not None and packet.pts <= time:
                        return itertools.chain([packet], packets)
                    if packet.is_keyframe or (packet.dts or 0) > time:
                        break
            back = 2 * back or math.ceil(self.second / 2)
        self._rewind()
        return self._from_key()

    def _counted(self, number: int) -> int:
        return round(number * self.second / self.rate)

    def _times(self, packets: Iterable[Any]) -> Iterator[int]:
        if not self._timed:
            return (self._counted(number) for number, _ in enumerate(packets))
        return (one.pts for one in packets if not one.is_discard and one.pts is not None and one.pts >= self.start)

    def timestamps(self) -> list[int]:
        """When each frame is shown. It reads the whole file, and decodes nothing."""
        return sorted(self._times(self._seek(self.start)))

    def last(self) -> int:
        """When the last frame is shown. A header's duration may be rough, or that of the sound."""
        stream, step = self._stream, self.second / self.rate
        if self._form == "mov" and stream.frames and stream.frames * step == stream.duration:  # its index agrees
            return self.start + round(stream.duration - step)
        roughly = stream.duration or int((self._container.duration or 0) * self.second / self._av.time_base)
        return max(self._times(self._seek(self.start + max(roughly, 0))), default=self.start)

    def _decoded(self, packet: Any) -> list[Any]:
        """None drains the decoder."""
        frames = self._codec.decode(packet)
        if any(frame.is_corrupt for frame in frames):
            raise _Missed
        return frames

    def _survey(self, first: int, last: int) -> _Survey:
        """Go through the packets that are needed between two times. It decodes nothing."""
        keys, shown, kept, room = [], [], [], _MOST_KEPT
        for packet in self._seek(first):
            if packet.pts is None:
                raise _Missed
            if packet.dts is not None and packet.dts > last:  # no frame is shown before it is decoded
                break
            if packet.is_keyframe:
                keys.append(packet.pts)
            if not packet.is_discard:
                shown.append(packet.pts)
            if (room := room - packet.size) >= 0:
                kept.append(packet)
        return _Survey(keys, sorted(shown), kept if room >= 0 else None)

    def _picked(self, packets: Iterable[Any], key: int, wanted: set[int]) -> Iterator[Any]:
        """Decode from a key frame until the wanted packets have gone in, and leave out frames that none refers to."""
        waiting, codec = set(wanted), self._codec
        # In H.265, a higher temporal layer may refer to a frame that is marked as not referred to.
        unwanted = "NONREF" if codec.name == "h264" else "DEFAULT"
        codec.flush_buffers()
        for packet in itertools.dropwhile(lambda packet: packet.pts != key, packets):
            codec.skip_frame = "DEFAULT" if packet.pts in wanted else unwanted
            yield from self._decoded(packet)
            if not packet.is_discard:
                waiting.discard(packet.pts)
            if not waiting:
                break
        yield from self._decoded(None)

    def _by_seeking(self, times: Sequence[int]) -> Iterator[Any]:
        jumps = [at for at in range(1, len(times)) if times[at] - times[at - 1] > _FAR * self.second]
        for first, end in itertools.pairwise([0, *jumps, len(times)]):
            keys, shown, kept = self._survey(times[first], times[end - 1])
            places = {packet.pts: place for place, packet in enumerate(kept or ()) if packet.is_keyframe}
            on_screen = [_latest(shown, time) for time in times[first:end]]
            for key, group in itertools.groupby(on_screen, functools.partial(_latest, keys)):
                due = list(group)[::-1]
                packets = self._seek(key) if kept is None else kept[places[key] :]
                for frame in self._picked(packets, key, set(due)):
                    while due and due[-1] == frame.pts:
                        due.pop()
                        yield frame
                if due:
                    raise _Missed

    def _from_the_start(self, times: Sequence[int]) -> Iterator[Any]:
        self._rewind()
        frames = itertools.chain.from_iterable(map(self._decoded, itertools.chain(self._from_key(), [None])))
        on_screen, due = None, list(times)[::-1]
        for number, frame in enumerate(frames):
            shown = frame.pts if self._timed and frame.pts is not None else self.start + self._counted(number)
            while due and due[-1] < shown:
                due.pop()
                yield on_screen or frame
            if not due:
                return
            on_screen = frame
        if on_screen is None:
            raise _Missed
        yield from [on_screen] * len(due)

    def _pixels(self, frames: Iterator[Any], places: Sequence[int]) -> np.ndarray:
        """A frame of another size than the stream's first is scaled to that."""
        pixels = np.empty((len(places), self.height, self.width, 3), np.uint8)
        converter, matrix = self._av.video.reformatter.VideoReformatter(), None
        for place, frame in zip(places, frames):
            pixels[place] = converter.reformat(frame, self.width, self.height, "rgb24", threads=1).to_ndarray()
            if place == places[0] and (found := frame.side_data.get("DISPLAYMATRIX")):
                matrix = bytes(found)
        return _upright(pixels, matrix)

    def require_room(self, frames: int) -> None:
        if (size := frames * self.height * self.width * 3) > MOST_BYTES:
            raise ValueError(
                f"{frames:,} frames of {self.width} x {self.height} are {size:,} bytes; the limit is {MOST_BYTES:,}."
            )

    def frames_at(self, times: Sequence[int]) -> np.ndarray:
        """Upright uint8 RGB (frames, height, width, 3): for each time, the last frame that is shown at it or before."""
        self.require_room(len(times))
        if not times:
            return self.frames_at([self.start])[:0]
        places, ascending = sorted(range(len(times)), key=times.__getitem__), sorted(times)
        if self._timed:
            # Some key frames are no clean start, as with intra refresh. If the file is damaged, the rest fails too.
            with contextlib.suppress(_Missed, self._av.FFmpegError):
                return self._pixels(self._by_seeking(ascending), places)
        return self._pixels(self._from_the_start(ascending), places)


@contextlib.contextmanager
def opened(file: BinaryIO) -> Iterator[Video]:
    """The video in a file. Whatever FFmpeg finds wrong with it is a `ValueError`."""
    with contextlib.closing(Video(file)) as video:
        try:
            video._measure()
            yield video
        except _Missed:
            raise ValueError("the file is damaged: a frame cannot be decoded whole.") from None
        except pyav().FFmpegError as error:
            raise ValueError(f"the file is cut or damaged: {error.strerror}.") from None
