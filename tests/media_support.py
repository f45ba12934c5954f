"""Made-up sound and video, as the bytes of files."""

import io
import tarfile
from fractions import Fraction

import av
import numpy as np
import soundfile
from support import picture


def tone(seconds=0.5, rate=16000, channels=1, seed=0):
    """(channels, time): a rising tone over noise, on the steps of 16-bit sound."""
    rng, time = np.random.default_rng(seed), np.arange(round(seconds * rate)) / rate
    pitches = rng.uniform(200, 600, (channels, 1))
    wave = 0.4 * np.sin(2 * np.pi * pitches * time * (1 + time / 4)) + rng.normal(0, 0.01, (channels, len(time)))
    return (np.rint(wave * 2**15) / 2**15).astype(np.float32)


def sound(wave, rate=16000, kind="FLAC", subtype=None):
    samples = wave if kind in ("MP3", "OGG") or subtype == "FLOAT" else (wave * 2**15).astype(np.int16)
    soundfile.write(file := io.BytesIO(), samples.T, rate, subtype, format=kind)
    return file.getvalue()


def scene(count, size=(32, 48), seed=0):
    """Frames of a pan, each with a bar at a place of its own."""
    wide = picture(size[0], size[1] + 64, seed)
    frames = np.stack([wide[:, index % 64 :][:, : size[1]] for index in range(count)])
    frames[np.arange(count), np.arange(count) % size[0], :] = 255
    return frames


def movie(frames, kind="mp4", codec="libx264", rate=25, ticks=None, turn=None, wave=None, flags=None, **options):
    """`ticks` are the frames' times in steps of 1 / rate. `turn` is the display's rotation and mirroring."""
    options |= {"x265-params": "log-level=none:keyint=12:pools=none"} if codec == "libx265" else {}
    with av.open(file := io.BytesIO(), "w", kind, options=flags) as container:
        stream = container.add_stream(codec, rate, {"g": "12"} | options, height=frames.shape[1], width=frames.shape[2])
        stream.codec_context.thread_count = 1
        if turn:
            stream.set_display_rotation(*turn)
        if wave is not None:
            track = container.add_stream("aac", 16000, layout=["mono", "stereo"][len(wave) - 1])
            samples = av.AudioFrame.from_ndarray(wave, "fltp", track.layout.name)
            samples.sample_rate, samples.pts = 16000, 0
            container.mux([*track.encode(samples), *track.encode()])
        for tick, pixels in zip(ticks or range(len(frames)), frames):
            frame = av.VideoFrame.from_ndarray(pixels, "rgb24")
            frame.pts, frame.time_base = tick, 1 / Fraction(rate)
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return file.getvalue()


def every_frame(data):
    """A plain decode from the start."""
    with av.open(io.BytesIO(data)) as container:
        return np.stack([frame.to_ndarray(format="rgb24", threads=1) for frame in container.decode(video=0)])


def array(data):
    return np.frombuffer(data, np.uint8)


def write_files(root, files):
    for name, data in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(data.encode() if isinstance(data, str) else data)
    return root


def write_tar(path, members):
    with tarfile.open(path, "w" if path.suffix == ".tar" else f"w:{path.suffix[1:]}") as tar:
        for name, data in members.items():
            (info := tarfile.TarInfo(name)).size = len(data)
            tar.addfile(info, io.BytesIO(data))
    return path
