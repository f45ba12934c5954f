"""Clips and whole videos, against a plain decode of every frame."""

import functools
import gc
import io
import threading
import tracemalloc
from fractions import Fraction

import av
import numpy as np
import pytest
from media_support import array, every_frame, movie, scene, tone, write_files, write_tar
from support import rows

import feedline as ds
from feedline import video, vision
from feedline.video import reading

COUNT = 40
KINDS = {
    "mp4": {},
    "index first": {"flags": {"movflags": "frag_keyframe+empty_moov"}},
    "open groups": {"x264-params": "open-gop=1:keyint=10:scenecut=0:b-adapt=0"},
    "intra refresh": {"x264-params": "intra-refresh=1:keyint=10"},
    "edit list": {"ticks": range(-5, COUNT - 5)},
    "h265": {"codec": "libx265"},
    "mkv with longer sound": {"kind": "matroska", "rate": Fraction(30000, 1001), "wave": tone(3)},
    "webm": {"kind": "webm", "codec": "libvpx-vp9", "cpu-used": "8"},
    "ts": {"kind": "mpegts", "rate": 30},
    "avi": {"kind": "avi", "codec": "mpeg4"},
    "avi with b-frames": {"kind": "avi"},
    "wmv": {"kind": "asf", "codec": "wmv2", "rate": 30},
    "raw": {"kind": "h264", "rate": 30},
}


@functools.cache
def made(name):
    """A file, and all its frames."""
    data = movie(scene(COUNT, (96, 128) if name == "h265" else (32, 48)), **KINDS[name])
    return data, every_frame(data)


def numbers_of(clip, frames):
    return [next(i for i, frame in enumerate(frames) if np.array_equal(one, frame)) for one in clip]


@pytest.fixture
def decoded(monkeypatch):
    """The times of all the frames that decoders give on this thread. Other tests' loaders may still work ahead."""
    times, plain = [], reading.Video._decoded

    def noting(self, packet):
        frames = plain(self, packet)
        times.extend(frame.pts for frame in frames if threading.current_thread() is threading.main_thread())
        return frames

    monkeypatch.setattr(reading.Video, "_decoded", noting)
    return times


@pytest.mark.parametrize("name", KINDS)
def test_clips_have_the_pixels_of_a_plain_decode(name, tmp_path):
    data, frames = made(name)
    write_files(tmp_path, {"a.mp4": data})
    starts = len(frames) - 9
    every = video.ClipDataset(tmp_path, 4, 3, starts // 2, sampling="even", shuffle=False)
    for index, (clip,) in enumerate(every):
        first = (starts - 1) * index // (starts // 2 - 1)
        np.testing.assert_array_equal(clip, frames[first : first + 10 : 3])
    whole, _, rates = video.read_video(tmp_path / "a.mp4")
    np.testing.assert_array_equal(whole, frames)
    assert rates["video_fps"] == float(KINDS[name].get("rate", 25))


@pytest.mark.parametrize("name", ["mp4", "index first", "open groups", "h265", "mkv with longer sound", "ts", "avi"])
def test_decoding_starts_at_the_key_frame_before_the_clip(name, decoded):
    data, frames = made(name)
    assert numbers_of(video.DecodeClip(2, sampling="even")(array(data)), frames) == [19, 20]
    assert len(decoded) <= 12


@pytest.mark.parametrize("name", ["mp4", "open groups", "ts"])
def test_frames_far_apart_and_packets_too_large_to_keep(name, monkeypatch):
    monkeypatch.setattr(reading, "_FAR", 0.1)
    monkeypatch.setattr(reading, "_MOST_KEPT", 0)
    data, frames = made(name)
    assert numbers_of(video.DecodeClip(5, 9, sampling="even")(data), frames) == [1, 10, 19, 28, 37]


def test_frames_that_none_refers_to_are_left_out(decoded):
    data = movie(scene(36), g="100", **{"x264-params": "b-adapt=0:bframes=3:b-pyramid=0:scenecut=0"})
    np.testing.assert_array_equal(video.DecodeClip(2, 32, sampling="even")(array(data)), every_frame(data)[[1, 33]])
    assert [time // 512 for time in decoded] == [0, 1, *range(4, 33, 4), 33]


def test_random_clips_reach_both_ends_and_say_when_they_are(tmp_path):
    data, frames = made("mp4")
    write_files(tmp_path, {"a.mp4": data})
    starts = set()
    for clip, times in video.ClipDataset(tmp_path, 3, 18, 24, with_times=True):
        starts.add((numbers := numbers_of(clip, frames))[0])
        assert np.diff(numbers).tolist() == [18, 18] and times.tolist() == [number / 25 for number in numbers]
    assert starts == {0, 1, 2, 3}


@pytest.mark.parametrize(
    ("arguments", "numbers"),
    [
        ({"frames": 4, "stride": None}, [5, 15, 25, 35]),
        ({"frames": 4, "fps": 5}, [10, 15, 20, 25]),
        ({"frames": 4, "fps": 12.5}, [16, 18, 20, 22]),
        ({"frames": 4, "stride": 13}, [0, 13, 26, 39]),
        ({"frames": 4, "stride": 21}, [0, 21, 39, 39]),
        ({"frames": 4, "stride": 21, "short": "loop"}, [0, 21, 2, 23]),
    ],
)
def test_which_frames(arguments, numbers):
    data, frames = made("mp4")
    assert numbers_of(video.DecodeClip(sampling="even", **arguments)(data), frames) == numbers


def test_a_random_frame_from_each_part():
    data, frames = made("mp4")
    draws = np.array([numbers_of(video.DecodeClip(4, None)(data), frames) for _ in range(5)])
    assert (draws // 10 == range(4)).all() and len(np.unique(draws % 10)) > 5


def test_a_short_video_may_be_a_bad_row_and_may_have_one_frame():
    with pytest.raises(ds.OpError, match="has 40 frames, and a clip needs 43"):
        video.DecodeClip(4, 14, short="error")(made("mp4")[0])
    still = movie(scene(1))
    np.testing.assert_array_equal(video.DecodeClip(3)(still), every_frame(still)[[0, 0, 0]])


@pytest.mark.parametrize("kind", ["mp4", "matroska"])
def test_with_a_variable_rate_a_frame_stays_until_the_next(kind):
    ticks = [*range(10), 15, 16, 17, 30, *range(31, 37)]
    data = movie(scene(len(ticks)), kind, ticks=ticks, bf="0")
    clip = video.DecodeClip(8, fps=5, sampling="even")(data)
    assert [ticks[number] for number in numbers_of(clip, every_frame(data))] == [0, 5, 9, 15, 17, 17, 30, 35]


@pytest.mark.parametrize("turn", [(90,), (180,), (-90,), (0, True), (90, True)])
def test_frames_come_upright(turn):
    data = movie(scene(3), turn=turn)
    expected = np.rot90(every_frame(data), turn[0] // 90, (1, 2))[:, :, :: -1 if turn[1:] else 1]
    np.testing.assert_array_equal(video.DecodeClip(3)(data), expected)
    np.testing.assert_array_equal(video.DecodeVideo()(data)[0], expected)


def test_frames_of_another_size_are_scaled_to_the_first():
    data = movie(scene(6), "h264") + movie(scene(6, (64, 96)), "h264")
    assert len({one.shape for one in video.DecodeClip(12)(data)}) == 1


def test_read_video_between_two_times(tmp_path):
    path = write_files(tmp_path, {"a.mp4": (data := movie(scene(COUNT), wave=tone(1.6, channels=2)))}) / "a.mp4"
    with av.open(io.BytesIO(data)) as container:
        track = np.concatenate([frame.to_ndarray() for frame in container.decode(audio=0)], axis=1)
    for times in [(2048, 4096), (2000, 4100), (0.16, 0.32, "sec"), (Fraction(3, 20), Fraction(1, 3), "sec")]:
        frames, sound, rates = video.read_video(path, *times)
        np.testing.assert_array_equal(frames, every_frame(data)[4:9])
        np.testing.assert_array_equal(sound, track[:, 4 * 640 : 9 * 640], strict=True)
        assert rates == {"video_fps": 25.0, "audio_fps": 16000}
    assert [one.shape for one in video.read_video(path, 9, None, "sec")[:2]] == [(0, 32, 48, 3), (2, 0)]
    np.testing.assert_array_equal(video.DecodeVideo()(array(data))[1], track)
    assert video.read_video_timestamps(path) == (list(range(0, 512 * COUNT, 512)), 25.0)
    assert video.read_video_timestamps(path, "sec")[0][:3] == [0, 0.04, 0.08]
    with pytest.raises(ValueError, match="end_pts must be at least start_pts"):
        video.read_video(path, 5, 4)
    with pytest.raises(RuntimeError, match=r"read_video: cannot read .*b\.mp4"):
        video.read_video(tmp_path / "b.mp4")


@pytest.mark.parametrize("name", ["mp4", "index first", "mkv with longer sound", "ts", "avi", "wmv"])
def test_a_cut_file_is_refused_wherever_the_clip_lies(name):
    data = made(name)[0]
    with pytest.raises(ds.OpError, match="the file is cut"):
        video.DecodeClip(1, sampling="even")(data[: len(data) * 9 // 10 - 1])


def test_a_damaged_frame_is_refused():
    data = bytearray(movie(scene(12, (96, 128)), crf="10"))
    data[3000:3400] = bytes(400)
    with pytest.raises(ds.OpError, match="damaged"):
        video.DecodeClip(12)(bytes(data))


def test_bad_files_are_named_and_follow_the_mode(tmp_path):
    data, _ = made("mp4")
    good = {f"{index}.mp4": data for index in range(4)}
    write_files(tmp_path, good | {"cut.mp4": data[:2000], "empty.mp4": b"", "page.mp4": "<html>Not found</html>"})
    clips = video.ClipDataset(tmp_path, 2, shuffle=False, with_path=True)
    with pytest.raises(ds.OpError, match=r"(?s)ClipDataset.*cut\.mp4.*the file is cut"):
        rows(clips)
    ds.config.set_error_samples_mode(ds.ErrorSamplesMode.SKIP)
    with clips.create_tuple_iterator() as iterator:
        assert [path.item() for _, path in iterator] == list(good)
        causes = {bad.origin.rpartition("/")[2].rstrip(")"): bad.cause for bad in iterator.bad_rows}
    assert "is empty" in causes["empty.mp4"] and "<html>" in causes["page.mp4"] and len(causes) == 3


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("list.m3u8", "#EXTM3U\n#EXT-X-TARGETDURATION:2\n#EXTINF:2,\n{}\n#EXT-X-ENDLIST\n"),
        ("list.ffconcat", "ffconcat version 1.0\nfile other.ts\n"),
    ],
)
def test_a_file_that_names_another_is_not_followed(name, text, tmp_path, monkeypatch):
    monkeypatch.chdir(write_files(tmp_path, {"other.ts": made("ts")[0], name: text.format(tmp_path / "other.ts")}))
    with av.open(name) as followed:  # as FFmpeg would
        assert next(followed.decode(video=0)).width == 48
    with pytest.raises(RuntimeError, match="expected a whole MP4"):
        video.read_video(name)


def test_limits_come_before_any_decoding(decoded, monkeypatch):
    data = bytearray(made("avi")[0].replace(b"\0\0\1\x20", b"\0\0\1\xb2"))  # only the container states a size
    at = data.index(b"strf") + 12
    data[at : at + 8] = np.array([15000, 15000], "<i4").tobytes()
    with pytest.raises(ds.OpError, match="the limit is 67,108,864 pixels"):
        video.DecodeClip()(bytes(data))
    with pytest.raises(ds.OpError, match=r"1,000,000 frames of 48 x 32 .* the limit is 4,294,967,296"):
        video.DecodeClip(10**6)(made("mp4")[0])
    monkeypatch.setattr(reading, "MOST_BYTES", 100_000)
    with pytest.raises(ds.OpError, match="40 frames of 48 x 32"):
        video.DecodeVideo()(made("mp4")[0])
    assert not decoded


def test_containers_are_closed_also_after_a_failure(monkeypatch):
    data, containers, plain = made("avi with b-frames")[0], [], av.open
    monkeypatch.setattr(av, "open", lambda *args, **kwargs: containers.append(plain(*args, **kwargs)) or containers[-1])
    video.DecodeVideo()(data)
    with pytest.raises(ds.OpError):
        video.DecodeClip(99, short="error")(data)
    assert len(containers) > 2 and not any(len(container.streams) for container in containers)


def test_memory_does_not_grow_with_a_videos_length(tmp_path):
    peaks = []
    for count in (24, 24, 960):
        data = movie(scene(count), preset="ultrafast", qp="0")
        clips = video.ClipDataset(write_tar(tmp_path / f"{count}.tar", {"a.mp4": data}), 4)
        len(clips), gc.collect(), tracemalloc.start()
        assert clips.output_shapes() == [[4, 32, 48, 3]]
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] < peaks[1] + len(data) / 4


def test_the_empty_frames_of_an_avi_file_do_not_count():
    data = movie(scene(30), "avi", "wmv2", 50, ticks=range(0, 60, 2))
    np.testing.assert_array_equal(video.DecodeClip(30)(data), every_frame(data))


def test_image_transforms_draw_once_for_a_clip(tmp_path):
    write_files(tmp_path, {"a.mp4": movie(scene(1))})
    augment = [vision.RandomResizedCrop(16), vision.RandomHorizontalFlip(), vision.RandAugment(), vision.ToTensor()]
    (clips,) = next(iter(video.ClipDataset(tmp_path, 3, clips_per_video=6).map(augment).batch(6)))
    assert clips.shape == (6, 3, 3, 16, 16) and (clips == clips[:, :1]).all() and len(np.unique(clips, axis=0)) == 6
    assert vision.read_video is video.read_video
