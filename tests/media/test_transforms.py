"""The audio transforms' values, against stored results of MindSpore and torchaudio, SciPy, and their definitions."""

from pathlib import Path

import audio_cases
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from media_support import tone
from scipy import signal

import feedline as ds
from feedline import audio

STORED = {peer: np.load(Path(__file__).parents[1] / "data" / "audio" / f"{peer}.npz") for peer in audio_cases.PEERS}
WAVE = tone(channels=2)


@pytest.mark.parametrize(
    ("peer", "case"), [(peer, case) for peer, cases in audio_cases.PEERS.items() for case in cases]
)
def test_stored_results_of_the_peers(peer, case):
    result, expected = audio_cases.results(audio, [case])[case], STORED[peer][case]
    found, axes = audio_cases.samples(result), result.ndim
    assert found[:axes].tolist() == expected[:axes].tolist() and result.dtype in (np.float32, np.int32)
    np.testing.assert_allclose(found, expected, rtol=0, atol=audio_cases.PEERS[peer][case] * expected[axes])


def test_names_arguments_and_defaults_are_mindspores():
    ours = audio_cases.outlines(audio)
    assert {name: ours.get(name) for name, _ in STORED["mindspore"]["names"]} == dict(STORED["mindspore"]["names"])


@given(st.sampled_from([2, 4, 6, 10, 14, 31, 48, 90, 250, 400, 512, 1000]), st.integers(1, 300), st.integers(0, 900))
def test_spectrograms_are_scipys(size, hop, more):
    wave, hop = WAVE[:, : size + more], min(hop, size)
    _, _, spectra = signal.stft(wave, 1, "hamming", size, size - hop, boundary=None, padded=False)
    spectra *= signal.get_window("hamming", size).sum()
    options = {"hop_length": hop, "window": "hamming", "center": False}
    powers, pairs = (audio.Spectrogram(size, power=power, **options)(wave) for power in (2, 0))
    np.testing.assert_allclose(np.sqrt(powers), abs(spectra), atol=2e-6 * abs(spectra).max())
    np.testing.assert_allclose(pairs[..., 0] + 1j * pairs[..., 1], spectra, atol=2e-6 * abs(spectra).max())


@pytest.mark.parametrize("options", [{}, {"n_fft": 255, "hop_length": 60, "pad": 9, "onesided": False}])
def test_a_spectrogram_can_be_undone(options):
    pairs = audio.Spectrogram(power=0, normalized=True, **options)(WAVE)
    np.testing.assert_allclose(audio.InverseSpectrogram(8000, normalized=True, **options)(pairs), WAVE, atol=1e-6)


@settings(max_examples=25)
@given(st.integers(320, 1920).map(lambda steps: 25 * steps), st.sampled_from([8000, 16000, 22050, 44100]))
def test_resampling_keeps_a_tone_and_drops_what_would_alias(old, new):
    def sine(hertz, rate):
        return np.sin(2 * np.pi * hertz * np.arange(-(-2000 * rate // old)) / rate)

    resample = audio.Resample(old, new, "kaiser_window", 32)
    too_high = sine(0.65 * new, old) * (0.65 * new < old / 2)
    np.testing.assert_allclose(resample(sine(1000, old) + too_high)[150:-150], sine(1000, new)[150:-150], atol=1e-2)


@given(st.integers(1, 6), st.floats(0.05, 0.9))
def test_filters_are_scipys(order, cutoff):
    b, a = signal.butter(order, cutoff)
    np.testing.assert_allclose(audio.LFilter(a, b)(WAVE), signal.lfilter(b, a, WAVE), atol=1e-6)


def peak(wave):
    return abs(np.fft.rfft(wave, 16000)).argmax()


def test_pitch_and_tempo_change_apart():
    wave = np.sin(2 * np.pi * 440 * np.arange(8000) / 16000)
    assert peak(audio.PitchShift(16000, 7)(wave)) == round(440 * 2 ** (7 / 12))
    slower = audio.InverseSpectrogram()(audio.TimeStretch(fixed_rate=0.5)(audio.Spectrogram(power=0)(wave)))
    assert (peak(slower), len(slower)) == (440, 16200)


@pytest.mark.parametrize("loudness", [1e-4, 1e4])
def test_the_inverse_mel_scale_gives_those_mels(loudness):
    mels = audio.MelSpectrogram(n_mels=40)(WAVE[0] * loudness)
    spectrogram = audio.InverseMelScale(201, 40)(mels)
    assert spectrogram.min() >= 0 and np.square(audio.MelScale(40)(spectrogram) - mels).sum() < 1e-4 * (mels**2).sum()


def test_griffin_lim_comes_near_its_spectrogram():
    magnitudes = audio.Spectrogram(hop_length=100, power=1)
    wave = audio.GriffinLim(hop_length=100, power=1, length=3950)(target := magnitudes(WAVE[0, :3950]))
    assert np.linalg.norm(magnitudes(wave) - target) < 0.15 * np.linalg.norm(target)


@pytest.mark.parametrize(
    ("op", "axis", "earliest"),
    [
        (audio.TimeMasking(True, 2, 1), 2, 1),
        (audio.FrequencyMasking(True, 2), 1, 0),
        (audio.MaskAlongAxisIID(2, 0, 2), 2, 0),
    ],
)
def test_random_masks_take_every_width_and_place(op, axis, earliest):
    masked = op(np.ones((300, 4, 4))) == 0
    lines = masked.all(3 - axis)
    assert (masked.any(3 - axis) == lines).all()
    runs = {tuple(range(start, start + width)) for width in range(3) for start in range(earliest, 5 - width)}
    assert {tuple(np.flatnonzero(line)) for line in lines} == runs


def test_a_random_mask_fits_a_short_spectrogram():
    assert set(audio.TimeMasking(True, 100)(np.ones((60, 1, 2))).sum((1, 2))) == {0, 1, 2}


@pytest.mark.parametrize(("density", "variance"), [("RPDF", 1 / 12 + 1 / 12), ("TPDF", 1 / 4), ("GPDF", 1 / 3)])
def test_dither(density, variance):
    wave = WAVE[0] * np.float64(0.777)
    plain, shaped = ((audio.Dither(density, shaping)(wave) - wave) * 2**15 for shaping in (False, True))
    assert np.allclose(np.sin(np.pi * (plain + wave * 2**15)), 0, atol=1e-6) and plain.var() == pytest.approx(
        variance, 0.1
    )
    low, high = (abs(np.fft.rfft(shaped))[band].mean() for band in (slice(400), slice(-400, None)))
    assert high > 5 * low


def test_a_limiter_keeps_peaks_apart():
    ramp = np.linspace(-1, 1, 21)
    shifted = audio.DCShift(-0.4, 0.05)(ramp)
    assert (np.diff(shifted) > 0).all() and np.allclose(shifted[[0, *range(5, 21)]], [-1, *ramp[5:] - 0.4])


def test_integers_become_float32_and_float64_stays():
    for dtype, result in [("i2", "f4"), ("f2", "f4"), ("f8", "f8")]:
        assert audio.MelSpectrogram()(np.ones(900, dtype)).dtype == audio.Gain()(np.ones(9, dtype)).dtype == result


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: audio.Spectrogram(400, 500), ValueError, "Spectrogram: win_length must be at most n_fft"),
        (lambda: audio.Spectrogram(window="han"), ValueError, "window must be a WindowType or in .*'hann'"),
        (lambda: audio.MelScale(f_min=9000), ValueError, "MelScale: f_min must be below f_max"),
        (lambda: audio.MFCC(n_mfcc=200), ValueError, "n_mfcc must be at most n_mels"),
        (lambda: audio.LowpassBiquad(8000, 5000), ValueError, "over half the sample rate"),
        (lambda: audio.Resample(beta=3), ValueError, "beta needs"),
        (lambda: audio.Resample(1, 4_000_000), ValueError, "needs over 16,777,216 weights"),
        (lambda: audio.Spectrogram()(np.zeros(999, np.uint8)), ds.OpError, "Put audio.Decode first"),
        (lambda: audio.Spectrogram(center=False)(np.zeros(9)), ds.OpError, "has 9 samples, and a frame needs 400"),
        (lambda: audio.Spectrogram(2**16, hop_length=1)(WAVE), ds.OpError, "the limit is 268,435,456"),
        (lambda: audio.MelScale()(WAVE), ds.OpError, "expected 201 frequencies"),
        (lambda: audio.TimeStretch()(audio.Spectrogram()(WAVE)), ds.OpError, r"\(\.\.\., frequency, time, 2\)"),
        (lambda: audio.FrequencyMasking(False, 2, 1)(WAVE), ds.OpError, "ends at 3, and the frequency axis at 2"),
        (lambda: audio.Fade(9000)(WAVE), ds.OpError, "the fade takes 9000 samples"),
    ],
)
def test_refusals(call, error, message):
    with pytest.raises(error, match=message):
        call()
