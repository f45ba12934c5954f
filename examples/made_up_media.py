"""Made-up recordings and videos in class folders, for the examples and the benchmarks."""

import av
import numpy as np
import soundfile
from PIL import Image


def utterance(seconds, rate, seed):
    """Syllables of a buzzing voice over faint noise. As FLAC it shrinks to about half, as read speech does."""
    rng, time = np.random.default_rng(seed), np.arange(int(seconds * rate)) / rate

    def wander(per_second, low, high):
        knots = rng.uniform(low, high, int(seconds * per_second) + 2)
        return np.interp(time * per_second, np.arange(len(knots)), knots)

    phase, formant = 2 * np.pi * np.cumsum(wander(3, 90, 240)) / rate, wander(6, 2, 12)
    voice = sum(np.sin(k * phase) / (1 + (k - formant) ** 2 / 4) for k in range(1, 17))
    hiss = rng.standard_normal(len(time)) * (0.002 + 0.03 * wander(8, -2, 1).clip(0))
    return (0.08 * voice * wander(6, -0.4, 1).clip(0) + hiss).astype(np.float32)


def write_recordings(root, count=24, seconds=(1, 6), rate=16000):
    for index, length in enumerate(np.random.default_rng(0).uniform(*seconds, count)):
        (folder := root / f"speaker{index % 3}").mkdir(parents=True, exist_ok=True)
        soundfile.write(folder / f"{index:03}.flac", utterance(length, rate, index), rate)
    return root


def write_video(path, frames, size, seed, photo=None):
    """A pan over a photograph or a pattern, with a moving square and grain, in H.264 with the encoder's defaults."""
    rng, (height, width) = np.random.default_rng(seed), size
    pattern = Image.fromarray(rng.integers(0, 256, (6, 8, 3), dtype=np.uint8))
    scene = np.asarray((Image.open(photo).convert("RGB") if photo else pattern).resize((2 * width, 2 * height)))
    grain = rng.integers(0, 12, (2 * height, width, 1), dtype=np.uint8)
    with av.open(str(path), "w") as container:
        stream = container.add_stream("libx264", 30, width=width, height=height)
        for index in range(frames):
            top, left = (int(side * (0.5 + 0.49 * np.sin(index / 60 + seed + side))) for side in size)
            pixels = scene[top : top + height, left : left + width].clip(0, 244)
            pixels += grain[rng.integers(height) :][:height]
            pixels[height // 3 : height // 2, 3 * index % width :][:, : height // 6] = 255
            container.mux(stream.encode(av.VideoFrame.from_ndarray(pixels, "rgb24")))
        container.mux(stream.encode())


def write_videos(root, count=6, frames=60, size=(96, 128), photos=()):
    for index in range(count):
        (folder := root / f"action{index % 3}").mkdir(parents=True, exist_ok=True)
        write_video(folder / f"{index:03}.mp4", frames, size, index, photos[index % len(photos)] if photos else None)
    return root
