"""The FLAC kernel gives back the samples that two encoders were given, and takes no damaged file."""

import io

import av
import numpy as np
import soundfile
from hypothesis import given, settings
from hypothesis import strategies as st
from media_support import sound, tone

from feedline.native import _audio


def by_libflac(samples, depth, rng):
    subtype = {8: "PCM_S8", 16: "PCM_16", 24: "PCM_24"}[depth]
    rate, level = rng.choice([16000, 11025, 37000, 37010]), rng.random()
    soundfile.write(file := io.BytesIO(), samples.T, rate, subtype, format="FLAC", compression_level=level)
    return file.getvalue()


def by_ffmpeg(samples, depth, rng):
    options = {"compression_level": rng.choice([0, 2, 5, 8, 12]), "frame_size": rng.choice([16, 192, 576, 1000, 4608])}
    options |= {"ch_mode": rng.choice(["indep", "left_side", "right_side", "mid_side"])}
    layout, form = {1: "mono", 2: "stereo", 3: "3.0", 8: "7.1"}[len(samples)], "s32" if depth == 24 else "s16"
    packed = samples.T.reshape(1, -1) if depth == 24 else (samples.T.reshape(1, -1) >> 16).astype(np.int16)
    with av.open(file := io.BytesIO(), "w", "flac") as container:
        stream = container.add_stream(
            "flac", 16000, {k: str(v) for k, v in options.items()}, layout=layout, format=form
        )
        frame = av.AudioFrame.from_ndarray(np.ascontiguousarray(packed), form, layout)
        frame.sample_rate, frame.pts = 16000, 0
        container.mux([*stream.encode(frame), *stream.encode()])
    return file.getvalue()


@settings(max_examples=50)
@given(st.integers(0, 2**32), st.sampled_from([by_libflac, by_ffmpeg]))
def test_the_samples_come_back(seed, encode):
    """Stretches of tones, silence, a constant, full noise, clicks and coarse steps bring out every kind of subframe."""
    rng = np.random.default_rng(seed)
    channels, depth = rng.choice([1, 1, 2, 2, 2, 3, 8]), rng.choice([8, 16, 16, 24])
    tones = tone(0.3, channels=channels, seed=seed) * 2.0
    noise = rng.uniform(-1, 1, tones.shape)
    kinds = [tones, tones[:1] + noise / 99, 0 * tones, 0 * tones - 1, noise, noise**999, np.round(tones * 16) / 16]
    kinds += [np.sign(tones), np.sin(np.arange(4800) / 30) + 0 * tones]
    wave = np.concatenate([kinds[kind][:, : rng.integers(1, 4800)] for kind in rng.integers(len(kinds), size=4)], 1)
    samples = np.floor(wave.clip(-1, 1 - 2**-24) * 2 ** (depth - 1)).astype(np.int32) << np.int32(32 - depth)
    out = np.empty(samples.shape, np.float32)
    assert _audio.decode_flac(encode(samples, depth, rng), out)
    np.testing.assert_array_equal(out, samples / 2**31)


def test_no_changed_byte_or_cut_passes():
    data, out = sound(tone(0.02, channels=2)), np.empty((2, 320), np.float32)
    assert _audio.decode_flac(data, out)
    for at in range(data.index(b"\xff\xf8", 42), len(data)):
        assert not _audio.decode_flac(data[:at], out)
        assert not _audio.decode_flac(data[:at] + bytes([data[at] ^ 1 << at % 8]) + data[at + 1 :], out)
