"""`preview` of sound and of clips."""

import numpy as np
import pyarrow as pa
import pytest
from media_support import every_frame, movie, scene, sound, write_files
from pyarrow import parquet

import feedline as ds
from feedline import audio, transforms, video, vision

MELS = audio.MelSpectrogram(n_mels=64)


@pytest.mark.parametrize(
    ("chain", "height"),
    [
        ([], 0.25),
        ([audio.Decode()], 0.25),
        ([audio.Decode(), audio.Spectrogram(power=0)], 0.25),
        ([transforms.Compose([audio.Decode(), MELS, audio.AmplitudeToDB()]), lambda x: x[0] / 80], 0.535),
    ],
)
def test_a_tone_is_a_bright_line_at_its_pitch(chain, height, tmp_path):
    write_files(tmp_path, {"a.wav": sound(np.sin(np.arange(8000) * np.pi / 4)[None] / 2, kind="WAV")})
    sounds = audio.AudioDataset(tmp_path)
    sheet = (sounds.map(chain) if chain else sounds).rename("audio", "x").batch(1).preview(size=512)
    assert sheet.size == (528, 272)
    column = np.asarray(sheet.convert("L"))[8:-8, 264]
    assert abs(1 - column.argmax() / 256 - height) < 0.02


@pytest.mark.parametrize(
    "chain",
    [
        [],
        [vision.Normalize([100] * 3, [50] * 3), lambda clip: clip.transpose(0, 3, 1, 2)],
        [lambda clip: clip.transpose(3, 0, 1, 2)],
    ],
)
def test_a_clip_is_a_strip_of_its_frames(chain, tmp_path):
    write_files(tmp_path, {"a.mp4": (data := movie(scene(11)))})
    clips = video.ClipDataset(tmp_path, 11, clips_per_video=2)
    sheet = np.asarray((clips.map(chain) if chain else clips).batch(2).preview(size=48))
    assert sheet.shape == (8 + 2 * 40, 8 + 6 * 50 + 6, 3)
    for index, frame in enumerate(every_frame(data)[::2]):
        np.testing.assert_array_equal(sheet[48:80, 8 + 50 * index :][:, :48], frame)


def test_a_column_of_uneven_python_values_is_passed_over(tmp_path):
    table = {"audio": [sound(np.zeros((1, 800)))] * 2, "words": [[["a"], []], [["b", "c"]]]}
    parquet.write_table(pa.table(table), tmp_path / "t.parquet")
    sounds = ds.ParquetDataset(tmp_path / "t.parquet", as_python=["words"]).map(audio.Decode(), "audio")
    assert sounds.batch(2).preview(size=64).size == (152, 48)
