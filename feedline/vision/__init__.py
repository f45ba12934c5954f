"""Image transforms, their enums, and helpers for single images."""

from feedline.vision import transforms, utils
from feedline.vision.transforms import *  # noqa: F403
from feedline.vision.utils import *  # noqa: F403

__all__ = []
__all__ += transforms.__all__
__all__ += utils.__all__


def __getattr__(name: str) -> object:
    """MindSpore has the readers of videos here. They load on first use."""
    if name in ("DecodeVideo", "read_video", "read_video_timestamps"):
        import importlib

        return getattr(importlib.import_module("feedline.video"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
