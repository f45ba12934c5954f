"""Every audio and video op keeps the contract, and is built on the public API alone."""

import ast
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from media_support import array, movie, scene, sound, tone, write_files
from support import digests

import feedline as ds
from feedline import audio, extend, video, vision

ROWS = 4
FILTER = [1, -0.5], [0.4, 0.1]
ARGUMENTS = {
    **dict.fromkeys(["AllpassBiquad", "BandBiquad", "BandpassBiquad", "BandrejectBiquad"], (16000, 900)),
    **dict.fromkeys(["HighpassBiquad", "LowpassBiquad"], (16000, 900)),
    **dict.fromkeys(["BassBiquad", "TrebleBiquad", "PitchShift"], (16000, 12)),
    **dict.fromkeys(["DeemphBiquad", "RiaaBiquad"], (48000,)),
    **dict.fromkeys(["Flanger", "Phaser", "SpectralCentroid", "Vad"], (16000,)),
    **dict.fromkeys(["FrequencyMasking", "TimeMasking"], (True, 5)),
    **dict.fromkeys(["Filtfilt", "LFilter"], FILTER),
    "Biquad": (0.2, 0.3, 0.1, 1.5, -0.4, 0.2),
    "DBToAmplitude": (1, 0.5),
    "DCShift": (0.2,),
    "DetectPitchFrequency": (16000, 0.01, 3),
    "EqualizerBiquad": (16000, 900, 3),
    "Fade": (100, 200, audio.FadeShape.HALF_SINE),
    "GriffinLim": (400, 2),
    "InverseMelScale": (400, 201, 16000, 0, None, 3),
    "MFCC": (16000, 13, 2, audio.NormMode.NONE, False, {"n_mels": 40, "window": audio.WindowType.HAMMING}),
    "MaskAlongAxis": (1, 2, 0, 1),
    "MaskAlongAxisIID": (5, 0, 2),
    "PhaseVocoder": (1.2, np.zeros((201, 1))),
    "Resample": (16000, 11025),
    "TimeStretch": (None, 201, 0.8),
    "Vol": (2,),
    "DecodeClip": (2, 3),
}
OPS = [
    kind
    for module in (audio, video)
    for kind in map(vars(module).get, module.__all__)
    if isinstance(kind, type) and issubclass(kind, extend.Transform)
]


def sample(kind, seed):
    wave = tone(0.1, channels=2, seed=seed)
    if kind in (video.DecodeClip, video.DecodeVideo):
        return array(movie(scene(8, seed=seed), preset="ultrafast"))
    if kind is audio.Decode:
        return array(sound(wave))
    return (
        wave
        if kind.layout[-1] == "time" and "frequency" not in kind.layout
        else audio.Spectrogram(power=2 * (kind.layout[-1] != "2"))(wave)
    )


def through(kind, name):
    op = kind(*ARGUMENTS.get(kind.__name__, ()))
    source = ds.NumpySlicesDataset({name: [sample(kind, seed) for seed in range(ROWS)]}, shuffle=False)
    return source.map(op, name, name if op.keeps_columns else [name, f"{name} too"]), op


@pytest.mark.parametrize("kind", OPS, ids=lambda kind: kind.__name__)
def test_an_op_is_random_only_if_it_says_so(kind):
    ds.config.set_executor("inline")
    dataset, op = through(kind, "x")
    assert (digests(dataset) != digests(dataset)) == op.random


def side_by_side(kinds):
    """Since starting a run takes longer than the ops do."""
    return ds.zip(tuple(through(kind, kind.__name__)[0] for kind in kinds))


@pytest.mark.parametrize("first", range(3))
def test_every_op(first):
    """tests/clients runs them on worker processes and on Ray."""
    extend.check_contract(side_by_side(OPS[first::3]), executors=["inline"])


def speech(root):
    write_files(root, {f"{index % 2}/{index}.flac": sound(tone(0.2 + index / 20, seed=index)) for index in range(8)})
    chain = [audio.MelSpectrogram(8000, n_mels=20), audio.AmplitudeToDB(), audio.TimeMasking(True, 5)]
    waves = audio.AudioDataset(root, audio.Decode(8000, duration=0.4, pad=False))
    return audio.batch_by_duration(waves.map(chain), 1, 40, window=5)


def clips(root):
    write_files(root, {f"{index}/a.mp4": movie(scene(20, seed=index)) for index in range(2)})
    augment = [vision.RandomResizedCrop(16), vision.Normalize([9], [7]), vision.HWC2CHW()]
    return video.ClipDataset(root, 2, 2, 3).map(augment).batch(2)


@pytest.mark.parametrize("build", [speech, clips])
def test_a_whole_job(build, tmp_path):
    extend.check_contract(build(tmp_path), executors=["inline"])


def test_a_state_fits_the_pipeline_from_json(tmp_path):
    ds.config.set_executor("inline")
    written = speech(tmp_path)
    with written.create_dict_iterator() as old, ds.deserialize(ds.serialize(written)).create_dict_iterator() as new:
        next(old)
        new.load_state_dict(old.state_dict())
        assert digests(new) == digests(old)


def test_the_modules_load_on_first_use_and_a_stored_pipeline_loads_them(tmp_path):
    stored = Path(__file__).parents[1] / "data" / "audio" / "pipeline.json"
    script = f"""
import sys, feedline as ds
assert not {{"feedline.audio", "feedline.video", "av", "soundfile"}} & sys.modules.keys()
ds.video.DecodeClip
assert "av" not in sys.modules
print(ds.deserialize(json_filepath={str(stored)!r}).output_shapes())
"""
    write_files(tmp_path, {"speech/a.flac": sound(tone(1))})
    done = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True)
    assert done.stdout == "[[1, 1, 20, 17], [1]]\n", done.stderr


@pytest.mark.parametrize("module", [audio, video])
def test_nothing_private_is_used(module):
    """Besides its own files and its own kernel, only the names that `feedline` and `feedline.extend` export."""
    allowed = {f"{public.__name__}.{name}" for public in (ds, extend) for name in public.__all__}
    allowed |= {"feedline.native._audio"} if module is audio else set()
    trees = [ast.parse(file.read_text("utf-8")) for file in Path(module.__file__).parent.rglob("*.py")]
    nodes = [node for tree in trees for node in ast.walk(tree)]
    used = {alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names}
    used |= {f"{node.module}.{one.name}" for node in nodes if isinstance(node, ast.ImportFrom) for one in node.names}
    outside = {name for name in used if name.startswith("feedline") and not name.startswith(f"{module.__name__}.")}
    assert "feedline.extend.Transform" in outside and outside <= allowed
    attributes = [node for node in nodes if isinstance(node, ast.Attribute)]
    own = {node.name for node in nodes if isinstance(node, ast.FunctionDef)}
    own |= {node.attr for node in attributes if isinstance(node.ctx, ast.Store)}
    assert {node.attr for node in attributes if node.attr[0] == "_" and node.attr[1] != "_"} <= own
