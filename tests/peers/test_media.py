"""Audio and video against MindSpore: every value of what tests/media has samples of, and the ways to read a video."""

import pickle
import subprocess

import audio_cases
import numpy as np
import pytest
from media_support import movie, scene, tone

from feedline import audio, video

SCRIPT = """
import pickle, sys
from mindspore.dataset import vision
import numpy as np

def plain(results):
    return [(one.shape, one.tolist()) if isinstance(one, np.ndarray) else one for one in results]

answers = [plain(eval(call, vars(vision) | {"np": np, "path": path})) for path, call in pickle.load(sys.stdin.buffer)]
with open(sys.argv[1], "wb") as file:
    pickle.dump(answers, file)
"""
FILES = {"mp4": {"wave": tone(1.6, channels=2)}, "mov": {}, "avi": {"codec": "mpeg4"}, "asf": {"codec": "wmv2"}}
CALLS = ["read_video(path)", "read_video(path, 0.21, 0.5, 'sec')", "DecodeVideo()(np.fromfile(path, np.uint8))"]
CALLS += ["read_video_timestamps(path)", "read_video_timestamps(path, 'sec')"]


def test_audio(mindspore_python, tmp_path):
    subprocess.run([mindspore_python, audio_cases.__file__, "mindspore", tmp_path / "theirs.npz"], check=True)
    theirs, ours = np.load(tmp_path / "theirs.npz"), audio_cases.results(audio, audio_cases.MINDSPORE)
    assert dict(theirs["names"]).items() <= audio_cases.outlines(audio).items()
    for case, tolerance in audio_cases.MINDSPORE.items():
        allowed = tolerance * abs(theirs[case]).max()
        np.testing.assert_allclose(ours[case], theirs[case], rtol=0, atol=allowed, err_msg=case, strict=True)


def test_video(mindspore_python, tmp_path):
    for kind, options in FILES.items():
        (tmp_path / f"a.{kind}").write_bytes(movie(scene(40), kind, **options))
    questions = [(str(tmp_path / f"a.{kind}"), call) for kind in FILES for call in CALLS]
    subprocess.run([mindspore_python, "-c", SCRIPT, tmp_path / "answers"], input=pickle.dumps(questions), check=True)
    for (path, call), theirs in zip(questions, pickle.loads((tmp_path / "answers").read_bytes()), strict=True):
        for ours, other in zip(eval(call, vars(video) | {"np": np, "path": path}), theirs, strict=True):
            if isinstance(ours, np.ndarray):
                allowed = 3 if ours.dtype == np.uint8 else 1e-5  # its FFmpeg is another, with another rounding
                np.testing.assert_allclose(ours, np.reshape(other[1], other[0]), atol=allowed, err_msg=f"{path} {call}")
            else:
                assert ours == pytest.approx(other), (path, call)
