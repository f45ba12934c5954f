"""`audio.Decode`: formats, windows, and files that are cut, strange or too large."""

import functools
import io
import sys
import wave as wave_module

import av
import numpy as np
import pytest
import soundfile
from hypothesis import given, settings
from hypothesis import strategies as st
from media_support import array, sound, tone, write_files
from support import rows

import feedline as ds
from feedline import audio

FORMATS = {
    "wav": ("WAV", "PCM_16"),
    "wav24": ("WAVEX", "PCM_24"),
    "float": ("WAV", "FLOAT"),
    "rf64": ("RF64", "PCM_16"),
    "aiff": ("AIFF", "PCM_16"),
    "flac": ("FLAC", "PCM_16"),
    "mp3": ("MP3", None),
    "vorbis": ("OGG", "VORBIS"),
    "opus": ("OGG", "OPUS"),
}
LOSSY = ("mp3", "vorbis", "opus")
WAVE = tone(1.5, 48000, 2)


@functools.cache
def made(name):
    return sound(WAVE, 48000, *FORMATS[name])


def by_ffmpeg(data):
    with av.open(io.BytesIO(data)) as container:
        return np.concatenate([frame.to_ndarray() for frame in container.decode(audio=0)], axis=1)


@pytest.mark.parametrize("name", FORMATS)
def test_formats(name):
    found, rate = audio.Decode(with_rate=True)(array(made(name)))
    assert (found.dtype, found.shape, rate) == (np.float32, WAVE.shape, 48000)
    if name in LOSSY:
        expected = by_ffmpeg(made(name))[:, : WAVE.shape[1]]
        np.testing.assert_allclose(found[:, : expected.shape[1]], expected, atol=2e-3)
    else:
        np.testing.assert_array_equal(found, WAVE)


def test_mono_is_the_mean_and_resampling_is_that_of_resample():
    expected = audio.Resample(48000, 22050)(WAVE.mean(0, keepdims=True))
    np.testing.assert_array_equal(audio.Decode(22050, mono=True)(made("flac")), expected, strict=True)


@settings(max_examples=40)
@given(st.sampled_from(list(FORMATS)), st.sampled_from([None, 16000, 44100]), st.floats(0, 1.49), st.floats(0.01, 0.3))
def test_a_window_is_that_slice_of_the_whole(name, rate, offset, duration):
    first, count = (round(seconds * (rate or 48000)) for seconds in (offset, duration))
    expected = audio.Decode(rate)(made(name))[:, first : first + count]
    found = audio.Decode(rate, duration=duration, offset=offset)(made(name))
    np.testing.assert_allclose(found[:, : expected.shape[1]], expected, rtol=0, atol=1e-3 * (name in LOSSY))
    assert found.shape == (2, count) and not found[:, expected.shape[1] :].any()
    assert audio.Decode(rate, duration=duration, offset=offset, pad=False)(made(name)).shape == expected.shape


def test_random_windows_reach_both_ends():
    ramp = sound(np.arange(12, dtype=np.float32)[None] / 16, 8, "WAV")
    windows = [audio.Decode(duration=1)(ramp)[0] * 16 for _ in range(60)]
    assert {tuple(window) for window in windows} == {tuple(range(first, first + 8)) for first in range(5)}


@pytest.mark.parametrize("kind", ["WAV", "FLAC"])
def test_a_window_reads_a_small_part_of_a_long_file(kind):
    class Counting(io.BytesIO):
        taken = 0

        def readinto(self, buffer):
            self.taken += (count := super().readinto(buffer))
            return count

    file = Counting(data := sound(np.tile(tone(10), 20), 16000, kind))
    assert audio.Decode(duration=0.5).read(file, ds.extend.Rng(1, 1)).shape == (1, 8000)
    assert 0 < file.taken < len(data) / 10


@pytest.mark.parametrize("window", [{}, {"duration": 0.05, "offset": 0}])
@pytest.mark.parametrize("name", FORMATS)
def test_a_cut_file_is_refused_wherever_the_window_lies(name, window):
    with pytest.raises(ds.OpError, match="the file is cut"):
        audio.Decode(**window)(made(name)[: len(made(name)) * 9 // 10])


@pytest.mark.parametrize("name", ["flac", *LOSSY])
def test_a_zeroed_stretch_is_refused(name):
    data, middle = bytearray(sound(tone(4, 48000), 48000, *FORMATS[name])), 9000
    data[middle : middle + 2000] = bytes(2000)
    with pytest.raises(ds.OpError, match="damaged"):
        audio.Decode()(bytes(data))


def mp3_without_a_header(wave, rate):
    """A variable bit rate, and no first frame that gives the length."""
    with av.open(io.BytesIO(sound(wave, rate, "MP3"))) as container:
        return b"".join(bytes(packet) for packet in container.demux())


@pytest.mark.parametrize(("rate", "channels"), [(44100, 2), (32000, 1), (16000, 1), (8000, 2)])
def test_an_mp3_that_does_not_state_its_length_is_read_to_its_end(rate, channels):
    data = mp3_without_a_header(np.pad(tone(0.3, rate, channels), [(0, 0), (0, 2 * rate)])[:, ::-1], rate)
    expected, tag = by_ffmpeg(data), b"ID3\3\0\0\0\0\1\0" + bytes(128)
    for file in (data, tag + bytes(20) + data + b"TAG" + bytes(125)):
        found = audio.Decode()(file)
        assert 0 <= expected.shape[1] - found.shape[1] <= 529  # the decoder's delay
        np.testing.assert_allclose(found, expected[:, -found.shape[1] :], atol=1e-3)
    with pytest.raises(ds.OpError, match="the file is cut"):
        audio.Decode()(data[:-15])


def test_files_that_were_joined_are_read_whole_or_refused():
    assert audio.Decode()(made("mp3") * 2).shape[1] >= 2 * WAVE.shape[1]
    with pytest.raises(ds.OpError, match="several Ogg streams"):
        audio.Decode()(made("vorbis") + sound(WAVE[:, :9000], 48000, "OGG"))


def test_files_that_were_written_to_a_pipe():
    wav, flac = bytearray(made("wav")), bytearray(made("flac"))
    wav[4:8] = wav[40:44] = b"\xff" * 4
    flac[22:26] = bytes(4)
    for data in (wav, flac):
        np.testing.assert_array_equal(audio.Decode()(bytes(data)), WAVE)
        np.testing.assert_array_equal(audio.Decode(duration=0.5, offset=1)(bytes(data)), WAVE[:, 48000:])


def test_eight_bits_from_the_standard_library():
    with wave_module.open(file := io.BytesIO(), "wb") as writer:
        writer.setparams((1, 1, 8000, 0, "NONE", ""))
        writer.writeframes(bytes([0, 128, 192]))
    assert audio.Decode()(file.getvalue()).tolist() == [[-1, 0, 0.5]]


@pytest.mark.parametrize(
    ("value", "message"),
    [
        (b"", "is empty"),
        (b"<html>Not found</html>", "expected a WAV, .* starts with b'<html>"),
        (b"#EXTM3U\nother.wav\n", "expected a WAV"),
        (b"fLaC", "cut or damaged"),
        (sound(np.zeros((1, 0), np.float32), kind="WAV"), "has no samples"),
        (np.zeros(9, np.float32), "expected the bytes of a file, got float32"),
        ("speech.wav", "expected the bytes of a file, got string"),
    ],
)
def test_what_is_no_recording(value, message):
    with pytest.raises(ds.OpError, match=f"Decode: .*{message}"):
        audio.Decode()(value)


def test_limits_come_before_any_decoding(monkeypatch):
    monkeypatch.setattr(soundfile.SoundFile, "read", None)
    endless = bytearray(made("flac"))
    endless[22:26] = b"\xff" * 4
    with pytest.raises(ds.OpError, match=r"4,294,967,295 samples in 2 channels, and the limit is 268,435,456"):
        audio.Decode()(bytes(endless))
    monkeypatch.undo()
    with pytest.raises(ds.OpError, match="the limit is 268,435,456"):
        audio.Decode(48000)(sound(np.zeros((1, 9000), np.float32), 1, "WAV"))
    with pytest.raises(ds.OpError, match="the limit is 268,435,456"):
        audio.Decode(duration=1e7)(made("wav"))


@pytest.mark.parametrize("in_a_map", [False, True])
def test_bad_files_are_named_and_follow_the_mode(in_a_map, tmp_path):
    write_files(tmp_path, {"a.wav": made("wav"), "b.wav": made("wav")[:9000], "c.FLAC": made("flac"), "d.mp3": "no"})
    waves = audio.AudioDataset(tmp_path, not in_a_map, shuffle=False, with_path=True)
    waves = waves.map(audio.Decode()) if in_a_map else waves
    with pytest.raises(ds.OpError, match=r"(?s)b\.wav.*the file is cut: it has 9,000 of its 288,044 bytes"):
        rows(waves)
    ds.config.set_error_samples_mode(ds.ErrorSamplesMode.SKIP)
    with waves.create_tuple_iterator() as iterator:
        assert [path.item() for _, path in iterator] == ["a.wav", "c.FLAC"]
        assert [bad.origin for bad in iterator.bad_rows] == [f"row 1 ({tmp_path}/b.wav)", f"row 3 ({tmp_path}/d.mp3)"]


def test_a_missing_extra_is_named_when_the_pipeline_is_built(monkeypatch):
    monkeypatch.setitem(sys.modules, "av", None)
    with pytest.raises(ModuleNotFoundError, match=r"pip install 'feedline\[video\]'"):
        ds.video.DecodeClip()


@pytest.mark.parametrize("name", ["wav", "vorbis"])
def test_a_failure_to_read_is_not_taken_for_damage(name):
    class Failing(io.BytesIO):
        def readinto(self, buffer):
            if self.tell() > 5000:
                raise OSError("the disk is gone")
            return super().readinto(buffer)

    with pytest.raises(OSError, match="the disk is gone"):
        audio.Decode(duration=9).read(Failing(made(name)), ds.extend.Rng(1, 1))
