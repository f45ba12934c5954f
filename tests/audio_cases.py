"""Calls that feedline and a peer must answer alike. It needs only NumPy, so that the peer's Python can run it.

python tests/audio_cases.py PEER FILE [--samples]

With `--samples` it writes what tests/data/audio holds: some values of each of the peer's results.
"""

import enum
import functools
import importlib
import inspect
import sys

import numpy as np


@functools.cache
def inputs():
    rng, time = np.random.RandomState(0), np.arange(6000) / 16000
    voice = sum(np.sin(2 * np.pi * k * (140 * time + 60 * time**2)) / k for k in range(1, 12))
    wave = (np.stack([0.3 * voice, 0.2 * voice[::-1]]) + rng.normal(0, 0.02, (2, 6000))).astype(np.float32)
    speech = np.concatenate([np.zeros(24000), *[0.3 * voice] * 3]) + rng.normal(0, 0.002, 42000)
    return {
        "wave": wave,
        "loud": 2 * wave.clip(-0.5, 0.5),
        "speech": speech[None].astype(np.float32),
        "power": (rng.rand(2, 201, 30) ** 8 * [[[50]], [[0.01]]]).astype(np.float32),
        "pairs": rng.normal(0, 1, (2, 201, 30, 2)).astype(np.float32),
        "codes": np.arange(256, dtype=np.int32),
    }


def _each(template, values):
    return [template.replace("@", str(value)) for value in values]


_BORDERS = ["CONSTANT", "EDGE", "REFLECT", "SYMMETRIC"]
_FADES = ["QUARTER_SINE", "HALF_SINE", "LINEAR", "EXPONENTIAL"]

# By the greatest difference that is allowed, as a fraction of the result's greatest magnitude.
CASES = {
    0: [
        "FrequencyMasking(False, 20, 5, 1.0)(power)",
        "TimeMasking(False, 7, 3)(power)",
        "MaskAlongAxis(4, 9, 2.0, 1)(power)",
        "MaskAlongAxis(4, 9, 2.0, 2)(power)",
        "MuLawEncoding()(loud)",
        "MuLawEncoding(16)(loud)",
    ],
    1e-4: [
        "Spectrogram()(wave)",
        "Spectrogram(512, 300, 100, 7, power=1.0, normalized=True)(wave)",
        "Spectrogram(441, center=False)(wave)",
        "Spectrogram(60, onesided=False)(wave)",
        *_each("Spectrogram(window=WindowType.@)(wave)", ["BARTLETT", "BLACKMAN", "HAMMING", "KAISER"]),
        *_each("Spectrogram(pad_mode=BorderType.@)(wave)", _BORDERS),
        "InverseSpectrogram()(pairs)",
        "InverseSpectrogram(2500, 400, 300, 100, 10, WindowType.HAMMING, True)(pairs)",
        "GriffinLim(n_iter=2, momentum=0.0, rand_init=False)(power)",
        "SpectralCentroid(16000)(wave)",
        "ComplexNorm(1.5)(pairs)",
        "Angle()(pairs)",
        "Magphase(2.0)(pairs)",
        "MelScale(40)(power)",
        "MelScale(30, 22050, 50.0, 7000.0, 201, NormType.SLANEY, MelType.SLANEY)(power)",
        "MelSpectrogram(16000, 400, hop_length=160, n_mels=80)(wave)",
        "MelSpectrogram(16000, 512, 400, 128, 20.0, 7600.0, 3, 40, power=1.0, normalized=True)(wave)",
        "MFCC()(wave)",
        "MFCC(16000, 13, norm=NormMode.NONE, log_mels=True, melkwargs=mel)(wave)",
        "LFCC()(wave)",
        "LFCC(16000, 40, 13, 100.0, 7000.0, log_lf=True, speckwargs=stft)(wave)",
        "AmplitudeToDB()(power)",
        "AmplitudeToDB(ScaleType.MAGNITUDE, 2.0, 1e-5, 60.0)(power)",
        "DBToAmplitude(2.0, 0.5)(wave)",
        *_each("ComputeDeltas(7, BorderType.@)(power)", _BORDERS),
        "SlidingWindowCmn()(power)",
        "SlidingWindowCmn(40, 10, norm_vars=True)(pairs[..., 0])",
        "SlidingWindowCmn(41, center=True)(power)",
        *_each("Resample(@)(wave)", ["44100, 16000", "8000, 16000", "48000, 16000", "16000, 22050"]),
        "Resample(16000, 12000, ResampleMethod.KAISER_WINDOW, 16, 0.9, 8.0)(wave)",
        "PhaseVocoder(1.5, np.linspace(0, 9, 201, dtype='f4')[:, None])(pairs)",
        "DetectPitchFrequency(16000, win_length=5)(wave)",
        "DetectPitchFrequency(16000)(wave)",
        "LFilter([1.0, -0.5, 0.2], [0.9, 0.8, 0.1])(loud)",
        "LFilter([2.0, -0.5], [3.0, 2.0], False)(loud)",
        "Filtfilt([1.0, -0.5, 0.2], [0.3, 0.2, 0.1])(wave)",
        "Biquad(0.2, 0.3, 0.1, 1.5, -0.4, 0.2)(wave)",
        *_each(
            "@Biquad(16000, 900.0, 0.5)(wave)", ["Allpass", "Band", "Bandpass", "Bandreject", "Highpass", "Lowpass"]
        ),
        *_each("@Biquad(16000, 900.0, 0.5, True)(wave)", ["Band", "Bandpass"]),
        *_each("@Biquad(16000, 6.0)(wave)", ["Bass", "Treble"]),
        "EqualizerBiquad(16000, 500.0, -8.0)(wave)",
        *_each("DeemphBiquad(@)(wave)", [44100, 48000]),
        *_each("RiaaBiquad(@)(wave / 8)", [44100, 48000, 88200, 96000]),
        "Gain(5.0)(wave)",
        *_each("Vol(3.0, GainType.@)(wave)", ["AMPLITUDE", "POWER", "DB"]),
        *_each("Fade(4000, 3000, FadeShape.@)(wave)", _FADES),
        *_each("DCShift(@)(loud)", [0.3, -0.4]),
        "Contrast()(loud)",
        "Overdrive()(wave)",
        "MuLawDecoding()(codes)",
        "Phaser(16000)(wave)",
        "Phaser(4000, 0.6, 0.9, 5.0, 0.7, 2.0, False)(wave)",
        "Flanger(16000)(wave)",
        "Flanger(8000, 3.0, 5.0, 50.0, 60.0, 4.0, 40.0, Modulation.TRIANGULAR, Interpolation.QUADRATIC)(wave)",
        "create_dct(13, 40, NormMode.ORTHO)",
        "linear_fbanks(201, 50.0, 7000.0, 20, 16000)",
        "melscale_fbanks(201, 0.0, 8000.0, 40, 16000)",
    ],
    # MindSpore sums phases in float32.
    5e-3: [*_each("TimeStretch(fixed_rate=@)(pairs)", [0.75, 1.25]), *_each("PitchShift(16000, @)(wave)", [4, -12])],
}
MINDSPORE = {case: tolerance for tolerance, cases in CASES.items() for case in cases}
# Calls that `torchaudio.transforms` takes as they are.
TORCHAUDIO = dict.fromkeys(
    [
        "Vad(16000)(speech)",
        "Vad(16000, 5.0, pre_trigger_time=0.2, search_time=0.5, measure_freq=25.0)(speech)",
        "GriffinLim(n_iter=3, rand_init=False)(power)",
        "Fade(4000, 3000, 'logarithmic')(wave)",
        "MelSpectrogram(16000, 400, hop_length=160, n_mels=80)(Resample(44100, 16000)(wave))",
        "MFCC(16000, 13, melkwargs={'n_mels': 40, 'mel_scale': 'slaney', 'norm': 'slaney'})(wave)",
    ],
    1e-4,
)
PEERS = {"mindspore": MINDSPORE, "torchaudio": TORCHAUDIO}


def torchaudio_results():
    import torch
    import torchaudio

    names = vars(torchaudio.transforms) | {name: torch.from_numpy(one) for name, one in inputs().items()}
    return {case: eval(case, names).numpy() for case in TORCHAUDIO}


def results(audio, cases):
    names = {name: getattr(audio, name) for name in dir(audio)} | {"np": np}
    stft = {"n_fft": 256, "win_length": 200, "hop_length": 160, "pad": 0, "window": audio.WindowType.HAMMING}
    stft |= {"power": 2.0, "normalized": False, "center": True, "pad_mode": audio.BorderType.REFLECT, "onesided": True}
    mel = {"n_mels": 30, "f_min": 0.0, "f_max": 8000.0, "norm": audio.NormType.NONE, "mel_scale": audio.MelType.HTK}
    names |= {"stft": stft, "mel": stft | mel}  # MindSpore needs every key
    # Some of MindSpore's transforms change their input.
    return {case: np.asarray(eval(case, names, {name: one.copy() for name, one in inputs().items()})) for case in cases}


def samples(result):
    """Its shape, its greatest magnitude, its mean magnitude and 96 of its values."""
    places = np.random.RandomState(1).randint(result.size, size=96)
    return np.array([*result.shape, abs(result).max(), abs(result).mean(dtype=float), *result.flat[places]], np.float32)


def outline(value):
    if isinstance(value, enum.EnumMeta):
        return repr({name: member.value for name, member in value.__members__.items()})
    return repr([(one.name, one.default) for one in inspect.signature(value).parameters.values()])


def outlines(audio):
    public = {name: getattr(audio, name) for name in dir(audio) if not name.startswith("_")}
    return {name: outline(value) for name, value in public.items() if callable(value)}


if __name__ == "__main__":
    module = importlib.import_module("mindspore.dataset.audio") if sys.argv[1] == "mindspore" else None
    found = results(module, MINDSPORE) if module else torchaudio_results()
    found = {case: samples(one) if "--samples" in sys.argv else one for case, one in found.items()}
    np.savez_compressed(sys.argv[2], names=np.array(list(outlines(module).items())), **found)
