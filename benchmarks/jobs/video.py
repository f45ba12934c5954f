"""Random clips of 16 frames, 4 apart, from 10 s of H.264 at 340 x 256: a crop to 224, a flip and Normalize."""

import random

from harness import loader
from jobs.audio import batches_of, made_up_media, repeated
from jobs.images import MEAN, STD

FRAMES, STRIDE, BATCH = 16, 4, 8
SPAN = (FRAMES - 1) * STRIDE + 1


def prepare(work, data):
    photos = sorted(data.glob("*/*"))[::8]
    repeated(made_up_media().write_videos(work / "made", 6, 300, (256, 340), photos), work / "videos", 2048)


@loader("feedline")
def feedline(work):
    from feedline import video, vision

    chain = [vision.RandomCrop(224), vision.RandomHorizontalFlip(), vision.Normalize(MEAN, STD), vision.HWC2CHW()]
    train = video.ClipDataset(work / "videos", FRAMES, STRIDE).map(chain, "video").batch(BATCH)
    while True:
        for clips, _ in train:
            yield len(clips)


def _pytorch(work, decode):
    import torch
    from torchvision.transforms import v2

    chain = [v2.RandomCrop(224), v2.RandomHorizontalFlip(), v2.ToDtype(torch.float32)]
    finish = v2.Compose([*chain, v2.Normalize(MEAN, STD, inplace=True)])
    return batches_of(work / "videos", lambda path: finish(decode(path)), ".mp4", BATCH)


@loader("media")
def torchcodec(work):
    from torchcodec.decoders import VideoDecoder

    def decode(path):
        decoder = VideoDecoder(path, seek_mode="approximate", num_ffmpeg_threads=1)
        first = random.randint(0, len(decoder) - SPAN)
        return decoder.get_frames_in_range(first, first + SPAN, STRIDE).data

    return _pytorch(work, decode)


@loader("media")
def pyav(work):
    import av
    import numpy as np
    import torch

    def decode(path):
        with av.open(path) as container:
            stream, converter, frames = container.streams.video[0], av.video.reformatter.VideoReformatter(), []
            stream.codec_context.thread_count = 1
            step = round(1 / stream.average_rate / stream.time_base)
            first = random.randint(0, stream.frames - SPAN) * step
            container.seek(first, stream=stream)
            for frame in container.decode(stream):
                if frame.pts >= first + len(frames) * STRIDE * step:
                    frames.append(converter.reformat(frame, format="rgb24", threads=1).to_ndarray())
                    if len(frames) == FRAMES:
                        break
        return torch.from_numpy(np.stack(frames)).permute(0, 3, 1, 2)

    return _pytorch(work, decode)
