"""`mindspore.dataset.vision`."""

from feedline import vision as _plain
from feedline.mindspore.vision import transforms, utils
from feedline.mindspore.vision.transforms import *  # noqa: F403
from feedline.mindspore.vision.utils import *  # noqa: F403

__all__ = []
__all__ += transforms.__all__
__all__ += utils.__all__


def __getattr__(name: str) -> object:
    """The readers of videos, which load on first use."""
    return _plain.__getattr__(name)
