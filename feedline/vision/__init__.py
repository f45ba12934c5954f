"""Image transforms, their enums, and helpers for single images."""

from feedline.vision import transforms, utils
from feedline.vision.transforms import *  # noqa: F403
from feedline.vision.utils import *  # noqa: F403

__all__ = []
__all__ += transforms.__all__
__all__ += utils.__all__
