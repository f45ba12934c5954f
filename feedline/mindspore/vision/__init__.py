"""`mindspore.dataset.vision`."""

from feedline.mindspore.vision import transforms, utils
from feedline.mindspore.vision.transforms import *  # noqa: F403
from feedline.mindspore.vision.utils import *  # noqa: F403

__all__ = []
__all__ += transforms.__all__
__all__ += utils.__all__
