"""Video: clips for training, and whole files. Built on `feedline.extend`."""

from feedline.video.clips import ClipDataset, DecodeClip
from feedline.video.whole import DecodeVideo, read_video, read_video_timestamps

__all__ = ["ClipDataset", "DecodeClip", "DecodeVideo", "read_video", "read_video_timestamps"]
